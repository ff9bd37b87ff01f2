// Shares a job's operations out among the stages that do them.

#include <algorithm>
#include <array>
#include <map>
#include <vector>

#include "core/stages/scratch.h"
#include "core/stages/stages.h"

namespace segreduce::stages {
namespace {

struct Stage {
  int64_t (*scratch_bytes)(const Job&, const JobShape&, BackendBytes);
  absl::Status (*reduce)(const CheckedJob&, const Workplace&);
};

// In the order of Technique.
constexpr std::array kStages = {
    Stage{AccumulatedScratchBytes, ReduceAccumulated},
    Stage{EndsScratchBytes, ReduceEnds},
    Stage{OrderedScratchBytes, ReduceOrdered},
    Stage{SoftmaxScratchBytes, ReduceSoftmax},
};

// Operations that share their work.
struct Share {
  const Stage* stage;
  std::vector<Operation> operations;
  std::vector<size_t> positions;
};

auto SharesOf(const Job& job) {
  std::map<std::pair<Technique, bool>, Share> shares;
  for (size_t i = 0; i < job.operations.size(); ++i) {
    const Operation& operation = job.operations[i];
    const Technique technique = InfoOf(operation.op).technique;
    Share& share = shares[{technique, technique != Technique::kAccumulate && operation.skip_nan}];
    share.stage = &kStages[static_cast<int>(technique)];
    share.operations.push_back(operation);
    share.operations.back().result_type.reset();
    share.positions.push_back(i);
  }
  return shares;
}

// Only a result for each item has any elements then.
absl::Status ReduceNoSegments(const CheckedJob& job, const Workplace& place) {
  const JobShape shape = UnroundedShape(job.job(), 0);
  for (size_t i = 0; i < shape.results.size(); ++i) {
    const ArraySpec& spec = shape.results[i];
    SEGREDUCE_RETURN_IF_ERROR(
        place.device.Each(spec.elements(), Fill{{place.results[i], SizeOf(spec.dtype)}, 0}));
  }
  return absl::OkStatus();
}

}  // namespace

int64_t ScratchBytes(const Job& job, const JobShape& shape, BackendBytes backend) {
  if (IsKeyed(job.segments.form)) return KeyedScratchBytes(job, shape, backend);
  if (OnlyAccumulates(job)) return AccumulatedScratchBytes(job, shape, backend);
  int64_t most = 0;
  Job part = job;
  for (const auto& [key, share] : SharesOf(job)) {
    part.operations = share.operations;
    most = std::max(
        most, share.stage->scratch_bytes(part, UnroundedShape(part, shape.segments), backend));
  }
  return most;
}

absl::Status Reduce(const CheckedJob& job, const Workplace& place) {
  if (job.kernel_checks_indices()) return absl::InternalError("the indices are not checked");
  if (job.shape().segments == 0) return ReduceNoSegments(job, place);
  if (IsKeyed(job.job().segments.form)) return ReduceKeyed(job, place);
  if (OnlyAccumulates(job.job())) return ReduceAccumulated(job, place);
  for (const auto& [key, share] : SharesOf(job.job())) {
    SEGREDUCE_ASSIGN_OR_RETURN(const CheckedJob part, WithOperations(job, share.operations));
    std::vector<void*> results;
    results.reserve(share.positions.size());
    for (const size_t position : share.positions) results.push_back(place.results[position]);
    SEGREDUCE_RETURN_IF_ERROR(share.stage->reduce(part, {results, place.scratch, place.device}));
  }
  return absl::OkStatus();
}

bool Inspects(const Job& job) {
  const SegmentForm form = job.segments.form;
  return form == SegmentForm::kIds || (form == SegmentForm::kGrouping && job.indices) ||
         (NeedsCompaction(job) && form != SegmentForm::kWindow);
}

}  // namespace segreduce::stages
