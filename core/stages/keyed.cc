// A reduce by key becomes one by offsets: a stable sort, or a grouping, gives the items' order, and
// whatever has an entry for each item is taken in that order.

#include <algorithm>
#include <bit>
#include <optional>

#include "core/stages/scratch.h"
#include "core/stages/stages.h"

namespace segreduce::stages {
namespace {

bool IsPerItem(const Operation& operation) {
  return InfoOf(operation.op).technique == Technique::kNormalize;
}

// The operand that a sort can carry in place of the order, because no other needs that.
std::optional<Role> CarriedRole(const Job& job) {
  const bool needs_order = job.weights || job.where ||
                           std::ranges::any_of(job.operations, [](const Operation& operation) {
                             return operation.absolute || IsPerItem(operation);
                           });
  const ArraySpec& spec = (job.indices ? job.indices->array : job.values).spec;
  if (job.segments.form != SegmentForm::kIds || needs_order || spec.width != 1 ||
      spec.quantized() || SizeOf(spec.dtype) < 4) {
    return std::nullopt;
  }
  return job.indices ? Role::kIndices : Role::kValues;
}

struct Sorted {
  ArrayView payloads;  // The order, or else the carried operand.
  ArrayView offsets;
};

class IdSort {
 public:
  IdSort(const Job& job, const JobShape& shape, Carver& carver)
      : job_(job),
        shape_(shape),
        carried_(CarriedRole(job) ? FindOperand(job, *CarriedRole(job)) : nullptr),
        keys_{NewArray(PositionsSpec(shape.items, shape.segments), carver),
              NewArray(PositionsSpec(shape.items, shape.segments), carver)},
        payloads_{NewArray(PayloadSpec(), carver), NewArray(PayloadSpec(), carver)},
        offsets_(PositionsSpec(shape.segments + 1, shape.items), carver),
        scratch_(carver.Take(SortScratchBytes(shape.items))) {}

  Sorted Outline() const { return {payloads_[0].view(), offsets_.view()}; }

  // An absent item whose id is out of range comes after all segments.
  absl::StatusOr<Sorted> Run(const SegmentFacts& facts, Primitives& device) const {
    const uint64_t most =
        facts.excused() ? shape_.segments : std::max<int64_t>(facts.highest() - 1, 0);
    const ArrayView& ids = *job_.segments.array;
    Pairs pairs{shape_.items,
                static_cast<int>(std::bit_width(most)),
                keys_[0].out().bytes,
                payloads_[0].out().bytes,
                {keys_[0].data, keys_[1].data},
                {payloads_[0].data, payloads_[1].data}};
    if (most > 0 && !facts.excused() && carried_ != nullptr && IsAligned(*carried_) &&
        SizeOf(ids.spec.dtype) == pairs.key_bytes && IsAligned(ids)) {
      pairs.source_keys = ids.data;
      pairs.source_payloads = carried_->data;
    } else {
      const Integers carried = carried_ != nullptr ? Integers(*carried_) : Integers();
      SEGREDUCE_RETURN_IF_ERROR(device.Each(
          shape_.items,
          MakePair{Integers(ids), 0, most, {}, carried, keys_[0].out(), payloads_[0].out()}));
    }
    SEGREDUCE_ASSIGN_OR_RETURN(const int which, device.Sort(pairs, scratch_));
    SEGREDUCE_RETURN_IF_ERROR(device.Each(
        shape_.segments + 1, FindOffset{keys_[which].in(), shape_.items, offsets_.out()}));
    return Sorted{payloads_[which].view(), offsets_.view()};
  }

 private:
  ArraySpec PayloadSpec() const {
    return carried_ != nullptr ? carried_->spec : PositionsSpec(shape_.items, shape_.items);
  }

  const Job& job_;
  const JobShape& shape_;
  const ArrayView* const carried_;
  const NewArray keys_[2];
  const NewArray payloads_[2];
  const NewArray offsets_;
  void* const scratch_;
};

class Reordering {
 public:
  Reordering(const Job& job, const JobShape& shape, Carver& carver) : job_(job) {
    if (job.segments.form == SegmentForm::kIds) sort_.emplace(job, shape, carver);
    const int64_t items = sort_ ? shape.items : job.segments.grouping.members;
    for (const Operation& operation : job.operations) {
      const int64_t rows = IsPerItem(operation) ? items : 0;
      item_results_.emplace_back(ResultSpec(operation.op, job.values.spec, rows), carver);
    }
    if (CarriedRole(job)) return;
    for (const Role role : {Role::kIndices, Role::kWeights, Role::kWhere}) {
      if (const ArrayView* array = FindOperand(job, role)) {
        followers_.emplace_back(role, NewArray(array->spec.WithRows(items), carver));
      }
    }
  }

  // Right in its types and shapes. For a grouping it is the real thing.
  Sorted Outline() const {
    if (sort_) return sort_->Outline();
    const GroupingShape& shape = job_.segments.grouping;
    const void* const block = job_.segments.array->data;
    if (block == nullptr) return {{shape.order().spec, nullptr}, {shape.offsets().spec, nullptr}};
    return {shape.order().In(block), shape.offsets().In(block)};
  }

  absl::StatusOr<Sorted> Run(const SegmentFacts& facts, Primitives& device) const {
    SEGREDUCE_ASSIGN_OR_RETURN(const Sorted sorted, sort_ ? sort_->Run(facts, device) : Outline());
    for (const auto& [role, array] : followers_) {
      SEGREDUCE_RETURN_IF_ERROR(
          device.Each(array.spec.elements(),
                      Gather{Integers(sorted.payloads), Integers(*FindOperand(job_, role)),
                             array.spec.width, array.out()}));
    }
    return sorted;
  }

  Job InOrder(const Sorted& sorted) const {
    Job job = Unrounded(job_);
    job.segments = BasicSegments<ArrayView>::Offsets(sorted.offsets);
    SetOperand(job, CarriedRole(job_).value_or(Role::kIndices), sorted.payloads);
    for (const auto& [role, array] : followers_) SetOperand(job, role, array.view());
    for (Operation& operation : job.operations) operation.absolute = false;
    return job;
  }

  // Where the job in order leaves its results.
  std::vector<void*> Results(std::span<void* const> last) const {
    std::vector<void*> results(last.begin(), last.end());
    for (size_t i = 0; i < results.size(); ++i) {
      if (IsPerItem(job_.operations[i])) results[i] = item_results_[i].data;
    }
    return results;
  }

  // Puts positions, and results for each item, back in the input's order.
  absl::Status Restore(const Sorted& sorted, const JobShape& shape, const Workplace& place) const {
    const Integers order(sorted.payloads);
    const int64_t members = sorted.payloads.spec.rows;
    const int64_t width = job_.values.spec.width;
    for (size_t i = 0; i < job_.operations.size(); ++i) {
      const int64_t cells = shape.results[i].elements();
      if (job_.operations[i].absolute) {
        SEGREDUCE_RETURN_IF_ERROR(
            place.device.Each(cells, MakeAbsolute{{Integers(sorted.offsets)},
                                                  order,
                                                  members,
                                                  width,
                                                  static_cast<int64_t*>(place.results[i])}));
      } else if (IsPerItem(job_.operations[i])) {
        const IntegersOut to{place.results[i], item_results_[i].out().bytes};
        SEGREDUCE_RETURN_IF_ERROR(place.device.Each(cells, Fill{to, 0}));
        SEGREDUCE_RETURN_IF_ERROR(
            place.device.Each(members * width, Scatter{order, item_results_[i].in(), width, to}));
      }
    }
    return absl::OkStatus();
  }

 private:
  const Job& job_;
  std::optional<IdSort> sort_;
  std::vector<NewArray> item_results_;  // One for each operation, and empty for most.
  std::vector<std::pair<Role, NewArray>> followers_;
};

}  // namespace

int64_t KeyedScratchBytes(const Job& job, const JobShape& shape, BackendBytes backend) {
  Carver carver(nullptr);
  const Reordering reordering(job, shape, carver);
  const Job inner = reordering.InOrder(reordering.Outline());
  return carver.taken_bytes() + ScratchBytes(inner, UnroundedShape(inner, shape.segments), backend);
}

absl::Status ReduceKeyed(const CheckedJob& checked, const Workplace& place) {
  const Job& job = checked.job();
  Primitives& device = place.device;
  Carver carver(place.scratch);
  const Reordering reordering(job, checked.shape(), carver);
  SEGREDUCE_ASSIGN_OR_RETURN(const Sorted sorted, reordering.Run(checked.segments(), device));
  const bool proven = job.segments.form == SegmentForm::kGrouping && !job.indices;
  SEGREDUCE_ASSIGN_OR_RETURN(const CheckedJob inner,
                             proven ? CertifyAsGather(reordering.InOrder(sorted), checked)
                                    : CheckJob(reordering.InOrder(sorted), device));
  SEGREDUCE_RETURN_IF_ERROR(
      Reduce(inner, {reordering.Results(place.results), carver.rest(), device}));
  return reordering.Restore(sorted, checked.shape(), place);
}

}  // namespace segreduce::stages
