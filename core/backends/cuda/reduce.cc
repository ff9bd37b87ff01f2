#include "core/backends/cuda/reduce.h"

#include <vector>

#include "core/backends/cuda/kernels/stage_launch.h"
#include "core/backends/cuda/stages.h"
#include "core/backends/cuda/status.h"
#include "core/stages/stages.h"

namespace segreduce::cuda {
namespace {

// A result that lies in scratch memory until it is rounded.
struct Rounding {
  size_t operation;
  ArraySpec spec;
  void* data;
};

std::vector<Rounding> PlanRoundings(const Job& job, const JobShape& shape, Carver& carver) {
  std::vector<Rounding> roundings;
  for (size_t i = 0; i < job.operations.size(); ++i) {
    ArraySpec spec = shape.results[i];
    spec.dtype = ResultType(job.operations[i].op, job.values.spec.dtype);
    if (spec != shape.results[i]) roundings.push_back({i, spec, carver.Take(spec.bytes())});
  }
  return roundings;
}

bool MayWait(const Job& job) {
  return stages::Inspects(job) ||
         (!HasPlainItems(job) && job.segments.form != SegmentForm::kWindow);
}

int64_t OwnBytes(const Job& job) {
  return MayOverlap(job.segments.form) || MayWait(job) ? Primitives::kOwnBytes : 0;
}

absl::Status RefuseCapture(const Queue& queue) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  SEGREDUCE_CUDA_TRY("looking at the stream", cudaStreamIsCapturing(queue.stream, &status));
  if (status == cudaStreamCaptureStatusNone) return absl::OkStatus();
  return Error(
      reason::kUnsupported,
      "a reduce with padding_index, quantised values, where, heads, segment ids, or indices "
      "beside a grouping waits for the stream, which is being captured");
}

}  // namespace

int64_t ScratchBytes(const Job& job, const JobShape& shape) {
  Carver carver(nullptr);
  PlanRoundings(job, shape, carver);
  return carver.taken_bytes() + OwnBytes(job) +
         stages::ScratchBytes(job, shape, Primitives::ScratchBytes);
}

absl::Status Reduce(const CheckedJob& job, std::span<void* const> results, void* scratch,
                    const Queue& queue, Signals* signals) {
  if (job.shape().result_bytes == 0) return absl::OkStatus();
  if (MayWait(job.job())) SEGREDUCE_RETURN_IF_ERROR(RefuseCapture(queue));
  Carver carver(scratch);
  const std::vector<Rounding> roundings = PlanRoundings(job.job(), job.shape(), carver);
  Primitives primitives(queue, signals, carver.Take(OwnBytes(job.job())));
  const auto reduce = [&](std::span<void* const> to) {
    return job.kernel_checks_indices() && queue.bad_index != nullptr
               ? ReducePlain(job, to, carver.rest(), queue, signals)
               : stages::Reduce(job, {to, carver.rest(), primitives});
  };
  if (roundings.empty()) return reduce(results);

  std::vector<void*> unrounded(results.begin(), results.end());
  for (const Rounding& rounding : roundings) unrounded[rounding.operation] = rounding.data;
  SEGREDUCE_RETURN_IF_ERROR(reduce(unrounded));
  for (const auto& [operation, spec, data] : roundings) {
    SEGREDUCE_CUDA_TRY("rounding a result",
                       LaunchRounding({spec, data}, job.shape().results[operation].dtype,
                                      results[operation], queue));
  }
  return absl::OkStatus();
}

int64_t GroupScratchBytes(const GroupJob& job) {
  return Primitives::kOwnBytes + stages::GroupScratchBytes(job, Primitives::ScratchBytes);
}

absl::Status Group(const GroupJob& job, void* scratch, const GroupingAllocator& allocate,
                   const Queue& queue) {
  Carver carver(scratch);
  Primitives primitives(queue, nullptr, carver.Take(Primitives::kOwnBytes));
  return stages::Group(job, carver.rest(), allocate, primitives);
}

}  // namespace segreduce::cuda
