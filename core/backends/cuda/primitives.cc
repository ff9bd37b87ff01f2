#include "core/backends/cuda/primitives.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <vector>

#include "core/backends/cuda/kernels/stage_launch.h"
#include "core/backends/cuda/stages.h"
#include "core/backends/cuda/status.h"
#include "core/ops/visit.h"
#include "core/stages/stages.h"

namespace segreduce::cuda {
namespace {

constexpr int64_t kMostPerScan = int64_t{1} << 30;  // CUB counts in an int.
static_assert(kDeviceAlignment + ScanScratchBytes(0) <= stages::AddUpScratchBytes(0));
static_assert(kDeviceAlignment + ScanScratchBytes(kMostPerScan) <=
              stages::AddUpScratchBytes(kMostPerScan));

}  // namespace

bool HasPlainItems(const Job& job) {
  return !job.values.spec.quantized() && !PaddingOf(job).present;
}

int64_t Primitives::ScratchBytes(const Job& job, const JobShape& shape) {
  if (HasPlainItems(job)) return PlainScratchBytes(job, shape);
  const int64_t long_way = PaddingOf(job).present
                               ? stages::CompactedScratchBytes(job, shape, ScratchBytes)
                               : QuantizedScratchBytes(job, shape);
  if (!SuitsLookupKernel(job)) return long_way;
  const bool may_doubt = std::ranges::count(job.operations, Op::kMean, &Operation::op) > 0;
  return std::max(AsLookupScratchBytes(job, shape), may_doubt ? long_way : 0);
}

absl::Status Primitives::Reduce(const CheckedJob& job, std::span<void* const> results,
                                void* scratch) {
  if (HasPlainItems(job.job())) return ReducePlain(job, results, scratch, queue_, signals_);
  if (SuitsLookupKernel(job.job())) {
    SEGREDUCE_ASSIGN_OR_RETURN(const bool accurate, ReduceAsLookup(job, {results, scratch, *this}));
    if (accurate) return absl::OkStatus();
  }
  if (PaddingOf(job.job()).present) return stages::ReduceCompacted(job, {results, scratch, *this});
  return ReduceQuantized(job, {results, scratch, *this});
}

absl::StatusOr<Survey> Primitives::Inspect(const Probe& probe) {
  int count = 0;
  SEGREDUCE_CUDA_TRY("launching a check",
                     LaunchSurvey(probe, reinterpret_cast<Survey*>(own_), &count, queue_));
  std::vector<Survey> parts(count);
  SEGREDUCE_RETURN_IF_ERROR(Download(parts.data(), own_, count * int64_t{sizeof(Survey)}));
  return std::accumulate(parts.begin(), parts.end(), Survey());
}

absl::Status Primitives::Wait() {
  SEGREDUCE_CUDA_TRY("waiting for a stage", cudaStreamSynchronize(queue_.stream));
  if (signals_ == nullptr) return absl::OkStatus();
  std::atomic_ref(signals_->advanced).store(1);
  // What a stopped kernel left must steer nothing.
  if (std::atomic_ref(signals_->stop) == 0) return absl::OkStatus();
  return absl::CancelledError("the call was given up");
}

absl::Status Primitives::Download(void* to, const void* from, int64_t bytes) {
  constexpr std::string_view kDoing = "downloading";
  // Wait first, or the copy would hold the driver's staging memory while the kernels run.
  SEGREDUCE_RETURN_IF_ERROR(Wait());
  SEGREDUCE_CUDA_TRY(kDoing, cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, queue_.stream));
  return ToStatus(cudaStreamSynchronize(queue_.stream), kDoing);
}

// Some kernels neither show progress nor heed a stop, so a watched job does both between them.
absl::Status Primitives::WaitIfWatched() { return signals_ == nullptr ? absl::OkStatus() : Wait(); }

absl::Status Primitives::Each(int64_t count, const stages::Step& step) {
  SEGREDUCE_RETURN_IF_ERROR(WaitIfWatched());
  return ToStatus(LaunchStep(count, step, queue_), "launching a stage");
}

absl::Status Primitives::AddUp(const ArrayView& counts, stages::IntegersOut totals, void* scratch) {
  constexpr std::string_view kDoing = "adding up lengths";
  Carver carver(scratch);
  void* const origin = carver.Take(sizeof(int64_t));
  SEGREDUCE_CUDA_TRY(kDoing, cudaMemsetAsync(totals.data, 0, totals.bytes, queue_.stream));
  for (int64_t first = 0; first < counts.spec.rows; first += kMostPerScan) {
    void* const to = static_cast<std::byte*>(totals.data) + first * totals.bytes;
    SEGREDUCE_CUDA_TRY(
        kDoing, cudaMemcpyAsync(origin, to, totals.bytes, cudaMemcpyDeviceToDevice, queue_.stream));
    const Lengths lengths{{},
                          Integers(counts.Slice(first, counts.spec.rows)),
                          std::min(counts.spec.rows - first, kMostPerScan),
                          origin};
    SEGREDUCE_CUDA_TRY(
        kDoing, LaunchBoundaries(lengths, to, totals.bytes == 4 ? 2 : 3, carver.rest(), queue_));
  }
  return absl::OkStatus();
}

absl::StatusOr<int> Primitives::Sort(const stages::Pairs& pairs, void* scratch) {
  int which = 0;
  if (pairs.count == 0 || pairs.key_bits == 0) return which;
  SEGREDUCE_CUDA_TRY("sorting keys", LaunchSort(pairs, scratch, &which, queue_));
  return which;
}

absl::Status Primitives::Select(const stages::Selection& selection, void* scratch) {
  SEGREDUCE_RETURN_IF_ERROR(WaitIfWatched());
  return ToStatus(LaunchSelection(selection, scratch, queue_), "selecting quantiles");
}

absl::StatusOr<bool> Primitives::Normalize(const stages::Normalization& job, void* scratch) {
  if (job.items.width > kMostSoftmaxColumns) return false;
  SEGREDUCE_RETURN_IF_ERROR(WaitIfWatched());
  SEGREDUCE_CUDA_TRY("launching a softmax", LaunchSoftmax(job, scratch, queue_));
  return true;
}

absl::Status Primitives::ReduceByTree(const stages::TreeJob& job, bool second_look) {
  constexpr std::string_view kDoing = "launching a reduction";
  const TreeWatch watch{reinterpret_cast<Flags*>(own_ + AlignUp(kSurveyBytes)), signals_};
  if (signals_ != nullptr) {
    SEGREDUCE_CUDA_TRY(kDoing, cudaMemsetAsync(watch.flags, 0, sizeof(Flags), queue_.stream));
  }
  if (second_look) return ToStatus(LaunchTreeAgain(job, watch, queue_), kDoing);
  return ToStatus(VisitItemType(job.values.spec.dtype,
                                [&]<typename T>(T) { return LaunchTree<T>(job, watch, queue_); }),
                  kDoing);
}

}  // namespace segreduce::cuda
