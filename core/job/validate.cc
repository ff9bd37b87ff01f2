#include "core/job/validate.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstring>
#include <string>

#include "core/base/error.h"
#include "core/job/shape.h"

namespace segreduce {
namespace {

class Host final : public Inspector {
 public:
  absl::StatusOr<Survey> Inspect(const Probe& probe) override {
    return SurveyOnHost(probe, 0, probe.count);
  }
  absl::Status Download(void* to, const void* from, int64_t bytes) override {
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }
};

int64_t ItemsOf(const Job& job) {
  return (job.indices ? job.indices->array : job.values).spec.rows;
}
int64_t EntriesOf(const Job& job) { return job.segments.array ? job.segments.array->spec.rows : 0; }

bool CoversAll(SegmentForm form) {
  return form == SegmentForm::kLengths || form == SegmentForm::kFixedLength;
}

// One element, fetched to be named in an error.
struct Entry {
  uint64_t value;
  std::string text;
};

absl::StatusOr<Entry> Fetch(Role role, const ArrayView& array, int64_t position,
                            Inspector& inspector) {
  const std::string_view field = NameOf(role);
  uint64_t bytes = 0;
  SEGREDUCE_RETURN_IF_ERROR(inspector.Download(&bytes, array.Slice(position, position + 1).data,
                                               SizeOf(array.spec.dtype)));
  const uint64_t value = Integers({array.spec, &bytes}).Unchecked(0);
  return Entry{value,
               IsSignedInteger(array.spec.dtype)
                   ? fmt::format("{}[{}] is {}", field, position, static_cast<int64_t>(value))
                   : fmt::format("{}[{}] is {}", field, position, value)};
}

absl::Status ExplainSegments(const Job& job, int64_t position, Inspector& inspector) {
  const SegmentForm form = job.segments.form;
  const std::optional<ArrayView>& array = job.segments.array;
  if (form == SegmentForm::kLengths) {
    SEGREDUCE_ASSIGN_OR_RETURN(const Entry length,
                               Fetch(Role::kLengths, *array, position, inspector));
    return Error(reason::kOffsetOutOfRange, length.text + ", which is negative");
  }
  const bool ranges = form == SegmentForm::kRanges;
  SEGREDUCE_ASSIGN_OR_RETURN(
      const Entry begin, ranges
                             ? Fetch(Role::kBegins, *array, position, inspector)
                             : Fetch(Role::kOffsets, *array, position - (position > 0), inspector));
  SEGREDUCE_ASSIGN_OR_RETURN(const Entry end,
                             ranges ? Fetch(Role::kEnds, *job.segments.ends, position, inspector)
                                    : Fetch(Role::kOffsets, *array, position, inspector));
  for (const Entry* entry : {&begin, &end}) {
    if (entry->value > static_cast<uint64_t>(ItemsOf(job))) {
      return Error(reason::kOffsetOutOfRange,
                   fmt::format("{}, outside [0, {}]", entry->text, ItemsOf(job)));
    }
  }
  return Error(reason::kOffsetsDecrease, fmt::format("{}, but {}", end.text, begin.text));
}

// Of indices or segment ids, which must all lie below `limit`.
absl::StatusOr<Survey> SurveyBelow(Role role, const ArrayView& array, int64_t limit,
                                   const Presence& presence, Inspector& inspector) {
  const bool indices = role == Role::kIndices;
  SEGREDUCE_ASSIGN_OR_RETURN(Survey survey,
                             inspector.Inspect({Probe::Kind::kIndices,
                                                Integers(array),
                                                {},
                                                array.spec.rows,
                                                uint64_t(limit),
                                                indices ? presence.padding : Padding(),
                                                presence}));
  if (survey.first_bad != Survey::kNone) {
    SEGREDUCE_ASSIGN_OR_RETURN(const Entry bad, Fetch(role, array, survey.first_bad, inspector));
    return Error(indices ? reason::kIndexOutOfRange : reason::kOffsetOutOfRange,
                 fmt::format("{}, outside [0, {})", bad.text, limit));
  }
  // From here on it is the least limit that they meet. An absent item's entry can be any number.
  const uint64_t needed = survey.highest < uint64_t(limit) ? survey.highest + 1 : limit;
  survey.highest = array.spec.rows == 0 ? 0 : needed;
  return survey;
}

absl::StatusOr<Survey> SurveyIds(const Job& job, Inspector& inspector) {
  SEGREDUCE_ASSIGN_OR_RETURN(
      Survey survey, SurveyBelow(Role::kSegmentIds, *job.segments.array, job.segments.num_segments,
                                 PresenceOf(job), inspector));
  survey.total = survey.longest = ItemsOf(job);
  return survey;
}

// The daemon's own are sound, but a program may pass the in-process API any bytes.
absl::StatusOr<Survey> SurveyGrouping(const Job& job, Inspector& inspector) {
  const GroupingShape& shape = job.segments.grouping;
  const void* const block = job.segments.array->data;
  if (reinterpret_cast<uintptr_t>(block) % sizeof(int64_t) != 0) {
    return Error(reason::kUnsupported, "grouping is not aligned to 8 bytes");
  }
  SEGREDUCE_ASSIGN_OR_RETURN(const Survey order,
                             inspector.Inspect({Probe::Kind::kIndices,
                                                Integers(shape.order().In(block)),
                                                {},
                                                shape.members,
                                                uint64_t(shape.items)}));
  SEGREDUCE_ASSIGN_OR_RETURN(const Survey offsets,
                             inspector.Inspect({Probe::Kind::kOffsets,
                                                Integers(shape.offsets().In(block)),
                                                {},
                                                shape.groups + 1,
                                                uint64_t(shape.members)}));
  if ((order + offsets).first_bad == Survey::kNone) return offsets;
  return Error(reason::kOffsetOutOfRange, "grouping has other bytes than it was made with");
}

Survey SurveyWindows(int64_t window, int64_t items) {
  const auto longest = static_cast<uint64_t>(std::min(window, items));
  using Wide = __uint128_t;
  const Wide total = Wide{longest} * items - Wide{longest} * (longest - 1) / 2;
  return {.highest = uint64_t(items),
          .total = uint64_t(std::min<Wide>(total, UINT64_MAX)),
          .longest = longest,
          .jumps = true};
}

// For offsets, ranges and lengths.
absl::StatusOr<Survey> SurveyExtents(const Job& job, Inspector& inspector) {
  const BasicSegments<ArrayView>& segments = job.segments;
  const SegmentForm form = segments.form;
  const auto items = static_cast<uint64_t>(ItemsOf(job));
  const Probe probe{form == SegmentForm::kOffsets  ? Probe::Kind::kOffsets
                    : form == SegmentForm::kRanges ? Probe::Kind::kRanges
                                                   : Probe::Kind::kLengths,
                    Integers(*segments.array),
                    segments.ends ? Integers(*segments.ends) : Integers(),
                    segments.array->spec.rows, items};
  SEGREDUCE_ASSIGN_OR_RETURN(const Survey survey, inspector.Inspect(probe));
  if (survey.first_bad != Survey::kNone) return ExplainSegments(job, survey.first_bad, inspector);
  if (form != SegmentForm::kLengths || survey.total == items) return survey;
  return Error(reason::kShapeMismatch,
               fmt::format("lengths add up to {}{}, but there are {} items", survey.total,
                           survey.total == UINT64_MAX ? " or more" : "", items));
}

absl::StatusOr<Survey> SurveySegments(const Job& job, Inspector& inspector) {
  switch (job.segments.form) {
    case SegmentForm::kFixedLength:
      return Survey{.total = uint64_t(ItemsOf(job)),
                    .longest = uint64_t(job.segments.fixed_length)};
    case SegmentForm::kWindow:
      return SurveyWindows(job.segments.window, ItemsOf(job));
    case SegmentForm::kIds:
      return SurveyIds(job, inspector);
    case SegmentForm::kGrouping:
      return SurveyGrouping(job, inspector);
    case SegmentForm::kOffsets:
    case SegmentForm::kRanges:
    case SegmentForm::kLengths:
      break;
  }
  return SurveyExtents(job, inspector);
}

}  // namespace

struct Validator {
  static SegmentFacts Segments(const Job& job, const Survey& survey) {
    SegmentFacts facts;
    facts.form_ = job.segments.form;
    facts.entries_ = EntriesOf(job);
    facts.covered_items_ = static_cast<int64_t>(std::min<uint64_t>(survey.total, INT64_MAX));
    facts.highest_ = static_cast<int64_t>(CoversAll(facts.form_) ? survey.total : survey.highest);
    facts.longest_ = static_cast<int64_t>(survey.longest);
    facts.contiguous_ = !survey.jumps;
    facts.excused_ = survey.excused;
    facts.grouping_ = job.segments.grouping;
    return facts;
  }
  static IndexFacts Indices(int64_t entries, const Survey& survey, const Padding& padding) {
    IndexFacts facts;
    facts.entries_ = entries;
    facts.rows_needed_ = static_cast<int64_t>(survey.highest);
    facts.excused_ = survey.excused;
    facts.padding_ = padding;
    return facts;
  }
  static CheckedJob Checked(Job job, JobShape shape, const SegmentFacts& segments) {
    return {std::move(job), std::move(shape), segments};
  }
  static void LeaveIndices(CheckedJob& job) { job.kernel_checks_indices_ = true; }
};

bool SegmentFacts::Prove(const Job& job) const {
  if (job.segments.form != form_ || EntriesOf(job) != entries_) return false;
  if (form_ == SegmentForm::kIds) return highest_ <= job.segments.num_segments;
  if (form_ == SegmentForm::kGrouping) return grouping_ == job.segments.grouping;
  if (form_ == SegmentForm::kWindow) {
    return highest_ == ItemsOf(job) && longest_ == std::min(job.segments.window, highest_);
  }
  return CoversAll(form_) ? highest_ == ItemsOf(job) : highest_ <= ItemsOf(job);
}

bool IndexFacts::Prove(const Job& job) const {
  return job.indices && ItemsOf(job) == entries_ && rows_needed_ <= job.values.spec.rows &&
         padding_ == PaddingOf(job);
}

Inspector& HostInspector() {
  static Host host;
  return host;
}

absl::StatusOr<SegmentFacts> CheckSegments(const Job& job, Inspector& inspector) {
  SEGREDUCE_ASSIGN_OR_RETURN(const Survey survey, SurveySegments(job, inspector));
  return Validator::Segments(job, survey);
}

absl::StatusOr<IndexFacts> CheckIndices(const Job& job, Inspector& inspector) {
  SEGREDUCE_ASSIGN_OR_RETURN(const Survey survey,
                             SurveyBelow(Role::kIndices, job.indices->array, job.values.spec.rows,
                                         PresenceOf(job), inspector));
  return Validator::Indices(ItemsOf(job), survey, PaddingOf(job));
}

absl::StatusOr<IndexFacts> CheckIndices(const ArrayView& indices, int64_t rows,
                                        Inspector& inspector, const Padding& padding) {
  SEGREDUCE_ASSIGN_OR_RETURN(
      const Survey survey,
      SurveyBelow(Role::kIndices, indices, rows, {Integers(indices), padding}, inspector));
  return Validator::Indices(indices.spec.rows, survey, padding);
}

absl::StatusOr<CheckedJob> Certify(Job job, const SegmentFacts& segments,
                                   const std::optional<IndexFacts>& indices) {
  SEGREDUCE_ASSIGN_OR_RETURN(JobShape shape, ShapeOf(job));
  if (!segments.Prove(job) || (job.indices && !(indices && indices->Prove(job)))) {
    return absl::InternalError("the checked segments or indices are not this job's");
  }
  if (WorkOf(job, shape, segments.covered_items()) == INT64_MAX) {
    return Error(reason::kLimitExceeded, "the job's work does not fit in 63 bits");
  }
  return Validator::Checked(std::move(job), std::move(shape), segments);
}

bool LoadsEveryIndex(const Job& job, const SegmentFacts& segments) {
  const SegmentForm form = job.segments.form;
  const auto reads_items = [](const Operation& operation) { return operation.op != Op::kCount; };
  const bool plain_items = !job.values.spec.quantized() && !PaddingOf(job).present && !job.where &&
                           !(job.weights && job.weights->spec.width > 1);
  return job.indices && plain_items && job.values.spec.elements() > 0 && ItemsOf(job) > 0 &&
         (CoversAll(form) || form == SegmentForm::kOffsets) &&
         segments.covered_items() == ItemsOf(job) && OnlyAccumulates(job) &&
         std::ranges::none_of(job.operations, &Operation::absolute) &&
         std::ranges::any_of(job.operations, reads_items);
}

absl::StatusOr<CheckedJob> CertifyButIndices(Job job, const SegmentFacts& segments) {
  if (!LoadsEveryIndex(job, segments)) {
    return absl::InternalError("this job's indices cannot be left to its kernel");
  }
  const IndexFacts assumed = Validator::Indices(ItemsOf(job), {}, {});
  SEGREDUCE_ASSIGN_OR_RETURN(CheckedJob checked, Certify(std::move(job), segments, assumed));
  Validator::LeaveIndices(checked);
  return checked;
}

absl::StatusOr<CheckedJob> CheckJob(Job job, Inspector& inspector) {
  SEGREDUCE_RETURN_IF_ERROR(ShapeOf(job).status());
  SEGREDUCE_ASSIGN_OR_RETURN(const SegmentFacts segments, CheckSegments(job, inspector));
  std::optional<IndexFacts> indices;
  if (job.indices) {
    SEGREDUCE_ASSIGN_OR_RETURN(indices, CheckIndices(job, inspector));
  }
  return Certify(std::move(job), segments, indices);
}

absl::StatusOr<CheckedJob> WithOperations(const CheckedJob& checked,
                                          std::vector<Operation> operations) {
  if (checked.kernel_checks_indices()) return absl::InternalError("the indices are not checked");
  Job job = checked.job();
  job.operations = std::move(operations);
  SEGREDUCE_ASSIGN_OR_RETURN(JobShape shape, ShapeOf(job));
  return Validator::Checked(std::move(job), std::move(shape), checked.segments());
}

absl::StatusOr<CheckedJob> CertifyAsGather(Job job, const CheckedJob& grouped) {
  const BasicSegments<ArrayView>& own = grouped.job().segments;
  const auto is = [&](const ArrayView* array, const GroupingShape::Part& part) {
    return array != nullptr && array->spec == part.spec &&
           array->data == part.In(own.array->data).data;
  };
  if (own.form != SegmentForm::kGrouping ||
      !is(FindOperand(job, Role::kOffsets), own.grouping.offsets()) ||
      !is(FindOperand(job, Role::kIndices), own.grouping.order())) {
    return absl::InternalError("the checked grouping is not this job's");
  }
  const SegmentFacts& facts = grouped.segments();
  const SegmentFacts segments = Validator::Segments(job, {.highest = uint64_t(facts.highest()),
                                                          .total = uint64_t(facts.covered_items()),
                                                          .longest = uint64_t(facts.longest())});
  return Certify(
      std::move(job), segments,
      Validator::Indices(own.grouping.members, {.highest = uint64_t(own.grouping.items)}, {}));
}

}  // namespace segreduce
