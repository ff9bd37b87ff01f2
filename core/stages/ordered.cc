// median, quantile and nunique, which all read one sort of the items' keys. A backend may find the
// first two without it.

#include <algorithm>
#include <bit>
#include <optional>

#include "core/stages/sorted_keys.h"

namespace segreduce::stages {
namespace {

// As LoadKey numbers them.
int64_t HighestRunNumber(const JobShape& shape, int64_t columns) {
  return columns * (shape.segments + 2);
}

ArraySpec KeysSpec(const ElementType& type, const RankedSlabs& slabs) {
  return {type.key_bits() <= 32 ? DType::kU32 : DType::kU64, slabs.entries()};
}

ArraySpec PayloadsSpec(const JobShape& shape, const RankedSlabs& slabs) {
  return PositionsSpec(slabs.entries(),
                       std::max(slabs.entries() + 1, HighestRunNumber(shape, slabs.columns())));
}

class Ordering {
 public:
  Ordering(const Job& job, const JobShape& shape, Carver& carver)
      : job_(job),
        shape_(shape),
        slabs_(job, shape, job.operations[0].skip_nan, carver),
        memory_(job, shape, slabs_, carver) {
    if (MayOverlap(job.segments.form)) wavelet_.emplace(job, slabs_, memory_, carver);
  }

  absl::Status Run(const SegmentFacts& facts, const Workplace& place) const {
    return slabs_.ForEach(place.device, [&](const Runs& runs) {
      if (!facts.contiguous()) return wavelet_->Answer(runs, place);
      if (place.device.selects() && !CountsDistinct()) return Select(runs, facts.longest(), place);
      SEGREDUCE_ASSIGN_OR_RETURN(const int which, SortEachRun(runs, facts.longest(), place.device));
      return ReadSorted(runs, memory_.keys[which].in(), place);
    });
  }

 private:
  bool CountsDistinct() const {
    return std::ranges::count(job_.operations, Op::kNUnique, &Operation::op) > 0;
  }

  absl::Status Select(const Runs& runs, int64_t longest, const Workplace& place) const {
    const ArraySpec& values = job_.values.spec;
    const bool in_place = values.width == 1 && SizeOf(values.dtype) >= 4 && !values.quantized() &&
                          !job_.indices && !runs.slab.ranks;
    if (!in_place) {
      SEGREDUCE_RETURN_IF_ERROR(place.device.Each(
          runs.slab.entries(), LoadKey{runs, Items(job_), memory_.keys[0].out()}));
    }
    Selection selection{.runs = runs,
                        .longest = longest,
                        .keys = in_place ? job_.values.data : memory_.keys[0].data,
                        .key_bits = memory_.type.key_bits(),
                        .holds_elements = in_place,
                        .may_have_nan = MayHaveNaN(job_)};
    for (size_t i = 0; i < job_.operations.size(); ++i) {
      int& count = selection.quantile_count;
      selection.quantiles[count++] = QuantileOf(job_.operations[i], values.dtype, place.results[i]);
      if (count < Selection::kMostQuantiles && i + 1 < job_.operations.size()) continue;
      SEGREDUCE_RETURN_IF_ERROR(place.device.Select(selection, memory_.scratch));
      count = 0;
    }
    return absl::OkStatus();
  }

  // Says which keys hold them.
  absl::StatusOr<int> SortEachRun(const Runs& runs, int64_t longest, Primitives& device) const {
    const int64_t entries = runs.slab.entries();
    LoadKey load{runs, Items(job_), memory_.keys[0].out()};
    if (longest <= device.longest_run_to_sort()) {
      SEGREDUCE_RETURN_IF_ERROR(device.Each(entries, load));
      SEGREDUCE_RETURN_IF_ERROR(device.SortRuns(runs, load.keys));
      return 0;
    }
    // By key, and then back into the runs. That takes one time whatever their lengths.
    load.run_numbers = memory_.positions[0].out();
    SEGREDUCE_RETURN_IF_ERROR(device.Each(entries, load));
    const Pairs pairs = memory_.AsPairs(entries);
    SEGREDUCE_ASSIGN_OR_RETURN(const int first, device.Sort(pairs, memory_.scratch));
    const auto highest = uint64_t(HighestRunNumber(shape_, runs.slab.columns));
    const Pairs swapped{entries,
                        static_cast<int>(std::bit_width(highest)),
                        pairs.payload_bytes,
                        pairs.key_bytes,
                        {pairs.payloads[first], pairs.payloads[1 - first]},
                        {pairs.keys[first], pairs.keys[1 - first]}};
    SEGREDUCE_ASSIGN_OR_RETURN(const int second, device.Sort(swapped, memory_.scratch));
    return first ^ second;
  }

  absl::Status ReadSorted(const Runs& runs, const Integers& keys, const Workplace& place) const {
    Primitives& device = place.device;
    if (CountsDistinct()) {
      const int64_t entries = runs.slab.entries();
      SEGREDUCE_RETURN_IF_ERROR(device.Each(entries, MarkFirst{keys, memory_.flag_bytes()}));
      SEGREDUCE_RETURN_IF_ERROR(memory_.CountFlags(entries, device));
    }
    for (size_t i = 0; i < job_.operations.size(); ++i) {
      const Operation& operation = job_.operations[i];
      void* const result = place.results[i];
      SEGREDUCE_RETURN_IF_ERROR(device.Each(
          runs.count(),
          operation.op == Op::kNUnique
              ? Step(CountDistinct{runs, memory_.counts.in(), static_cast<int64_t*>(result)})
              : ReadQuantile{runs, QuantileOf(operation, job_.values.spec.dtype, result), keys,
                             MayHaveNaN(job_)}));
    }
    return absl::OkStatus();
  }

  const Job& job_;
  const JobShape& shape_;
  const RankedSlabs slabs_;
  const KeyMemory memory_;
  std::optional<Wavelet> wavelet_;
};

}  // namespace

KeyMemory::KeyMemory(const Job& job, const JobShape& shape, const RankedSlabs& slabs,
                     Carver& carver)
    : type(job.values.spec.dtype),
      keys{NewArray(KeysSpec(type, slabs), carver), NewArray(KeysSpec(type, slabs), carver)},
      positions{NewArray(PayloadsSpec(shape, slabs), carver),
                NewArray(PayloadsSpec(shape, slabs), carver)},
      flags({DType::kU8, slabs.entries()}, carver),
      counts(PositionsSpec(slabs.entries() + 1, slabs.entries()), carver),
      scratch(carver.Take(SortScratchBytes(slabs.entries()))) {}

Pairs KeyMemory::AsPairs(int64_t count) const {
  return {count,
          type.key_bits(),
          keys[0].out().bytes,
          positions[0].out().bytes,
          {keys[0].data, keys[1].data},
          {positions[0].data, positions[1].data}};
}

absl::Status KeyMemory::CountFlags(int64_t count, Primitives& device) const {
  static_assert(AddUpScratchBytes(0) <= SortScratchBytes(0));
  return device.AddUp(flags.view().Slice(0, count), counts.out(), scratch);
}

Quantile QuantileOf(const Operation& operation, DType values, void* result) {
  return {operation.op == Op::kQuantile ? operation.q.value_or(0) : 0.5,
          operation.interpolation,
          ElementType(values),
          *EmptyResultBits(operation, values),
          {result, SizeOf(ResultType(operation.op, values))}};
}

bool MayHaveNaN(const Job& job) {
  return !job.operations[0].skip_nan && !IsInteger(job.values.spec.dtype);
}

int64_t OrderedScratchBytes(const Job& job, const JobShape& shape, BackendBytes) {
  Carver carver(nullptr);
  const Ordering ordering(job, shape, carver);
  return carver.taken_bytes();
}

absl::Status ReduceOrdered(const CheckedJob& job, const Workplace& place) {
  Carver carver(place.scratch);
  return Ordering(job.job(), job.shape(), carver).Run(job.segments(), place);
}

}  // namespace segreduce::stages
