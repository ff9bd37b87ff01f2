#include "core/pool/exec/bound_job.h"

#include <array>
#include <cstring>

#include "core/base/error.h"
#include "core/job/shape.h"
#include "core/pool/schedule/placement.h"

namespace segreduce {
namespace {

// Takes a grouping's shape from its buffer, whatever the caller said.
absl::Status ResolveGrouping(BasicJob<BoundOperand>& job) {
  absl::Status status;
  ForEachRole(job, [&](const RoleInfo& role, const BoundOperand& input) {
    if (role.role != Role::kGrouping) return status.Update(CheckIsArray(input, role.name));
    if (input.buffer != nullptr && input.buffer->traits.grouping) {
      job.segments.grouping = *input.buffer->traits.grouping;
    } else {
      status.Update(Error(reason::kUnsupported, "grouping is an array; Group makes a grouping"));
    }
  });
  return status;
}

}  // namespace

absl::StatusOr<BoundJob> BoundJob::Bind(const BasicJob<Operand>& job, bool skip_nulls,
                                        const std::string& tenant, BufferTable& table) {
  std::vector<const Operand*> operands;
  std::array<std::string_view, kRoles.size()> fields;
  operands.reserve(fields.size());
  ForEachOperand(job, [&](std::string_view field, const Operand& operand) {
    fields[operands.size()] = field;
    operands.push_back(&operand);
  });
  const auto field_of = [&](size_t position) { return std::string(fields[position]); };
  SEGREDUCE_ASSIGN_OR_RETURN(BoundOperands found, BindOperands(operands, field_of, tenant, table));

  BoundJob bound;
  bound.buffers_ = std::move(found.buffers);
  auto next = found.operands.begin();
  bound.inputs_ = MapOperands(job, [&](const Operand&) { return *next++; });
  SEGREDUCE_RETURN_IF_ERROR(ResolveGrouping(bound.inputs_));
  if (skip_nulls && bound.traits().has_nulls) {
    for (Operation& operation : bound.inputs_.operations) operation.skip_nan = true;
  }

  bound.outline_ =
      MapOperands(bound.inputs_, [](const BoundOperand& input) { return input.array; });
  SEGREDUCE_ASSIGN_OR_RETURN(bound.shape_, ShapeOf(bound.outline_));
  ForEachOperand(bound.inputs_, [&](std::string_view, const BoundOperand& input) {
    bound.inline_bytes_ += input.inline_bytes();
  });
  return bound;
}

const BufferTraits& BoundJob::traits() const {
  static const BufferTraits none;
  return inputs_.values.buffer != nullptr ? inputs_.values.buffer->traits : none;
}

ByteRange BoundJob::BytesRead(const ResidentBuffer& buffer) const {
  ByteRange range{INT64_MAX, 0};
  ForEachOperand(inputs_, [&](std::string_view, const BoundOperand& input) {
    if (input.buffer != &buffer) return;
    const int64_t begin = input.first_row * input.array.spec.stored_row_bytes();
    range = {std::min(range.begin, begin),
             std::max(range.end, begin + input.array.spec.stored_bytes())};
  });
  return range;
}

double BoundJob::TouchedBytes() const {
  const int64_t work = WorkOf(outline_, shape_, covered_items().value_or(shape_.items));
  const ArraySpec& values = outline_.values.spec;
  auto bytes = static_cast<double>(work) / static_cast<double>(values.width) *
               static_cast<double>(values.stored_row_bytes());
  ForEachRole(outline_, [&](const RoleInfo& role, const ArrayView& array) {
    if (role.role != Role::kValues) bytes += static_cast<double>(array.spec.bytes());
  });
  return bytes + static_cast<double>(shape_.result_bytes);
}

bool BoundJob::WorkIsWithin(int64_t limit) const {
  const int64_t items = covered_items().value_or(shape_.items);
  if (!ReadsAreCostly(outline_)) return WorkOf(outline_, shape_, items) <= limit;
  const double work =
      GatherWork(ReadsOf(outline_, shape_, items), shape_.segments, outline_.values.spec.width);
  return work * static_cast<double>(outline_.operations.size()) <= static_cast<double>(limit);
}

void BoundJob::CopyCheckedArrays() {
  ForEachRole(inputs_, [&](const RoleInfo& role, BoundOperand& input) {
    if (role.check == ElementCheck::kNone || input.inline_bytes() == 0) return;
    const int64_t bytes = input.array.spec.bytes();
    std::byte* const copy =
        copies_.emplace_back(std::make_unique_for_overwrite<std::byte[]>(bytes)).get();
    std::memcpy(copy, input.array.data, bytes);
    input.array.data = copy;
    FindOperand(outline_, role.role)->data = copy;
  });
}

absl::Status BoundJob::CheckInlineArrays() {
  // A bad index or id passes if its item is absent, so what says that must be on the host too.
  const bool mask_here = Locate(ElementCheck::kEither).resident == 0;
  const bool indices_here = Locate(ElementCheck::kIndices).resident == 0;
  const bool presence_here = mask_here && (indices_here || !PaddingOf(outline_).present);
  if (Locate(ElementCheck::kSegments).resident == 0 &&
      (presence_here || outline_.segments.form != SegmentForm::kIds)) {
    SEGREDUCE_ASSIGN_OR_RETURN(segment_facts_, CheckSegments(outline_, HostInspector()));
  }
  if (inputs_.indices && indices_here && mask_here) {
    SEGREDUCE_ASSIGN_OR_RETURN(index_facts_, CheckIndices(outline_, HostInspector()));
  }
  return absl::OkStatus();
}

void BoundJob::RecallFacts() {
  if (const Checked segments = Locate(ElementCheck::kSegments); segments.cache != nullptr) {
    segment_facts_ = segments.cache->segment_facts.Find(segments.key, outline_);
  }
  if (const Checked indices = Locate(ElementCheck::kIndices); indices.cache != nullptr) {
    index_facts_ = indices.cache->index_facts.Find(indices.key, outline_);
  }
}

absl::StatusOr<CheckedJob> BoundJob::FinishChecks(Job placed, Stream& device) {
  if (!segment_facts_) {
    SEGREDUCE_ASSIGN_OR_RETURN(segment_facts_, CheckSegments(placed, device));
    const Checked segments = Locate(ElementCheck::kSegments);
    if (segments.cache != nullptr && !segment_facts_->excused()) {
      segments.cache->segment_facts.Add(segments.key, *segment_facts_);
    }
  }
  if (inputs_.indices && !index_facts_) {
    if (device.ChecksIndices() && LoadsEveryIndex(placed, *segment_facts_)) {
      return CertifyButIndices(std::move(placed), *segment_facts_);
    }
    SEGREDUCE_ASSIGN_OR_RETURN(index_facts_, CheckIndices(placed, device));
    const Checked indices = Locate(ElementCheck::kIndices);
    if (indices.cache != nullptr && !index_facts_->excused()) {
      indices.cache->index_facts.Add(indices.key, *index_facts_);
    }
  }
  return Certify(std::move(placed), *segment_facts_, index_facts_);
}

BoundJob::Checked BoundJob::Locate(ElementCheck check) const {
  Checked checked;
  ForEachRole(inputs_, [&](const RoleInfo& role, const BoundOperand& input) {
    if (role.check != check) return;
    ++checked.operands;
    if (input.buffer == nullptr) return;
    ResidentBuffer& buffer = *input.buffer;
    if (checked.resident == 0) checked.cache = &buffer;
    checked.key.at(checked.resident++) = {buffer.version, input.first_row, input.array.spec.rows};
  });
  if (checked.resident < checked.operands) checked.cache = nullptr;
  return checked;
}

}  // namespace segreduce
