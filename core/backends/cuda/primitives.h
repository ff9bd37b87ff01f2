#pragma once

#include "core/backends/cuda/dispatch.h"
#include "core/stages/scratch.h"

namespace segreduce::cuda {

// Queues the stages' work on a stream. Inspect and Download wait for it, and in a watched job
// others.
class Primitives final : public stages::Primitives {
 public:
  // `own` is kOwnBytes of device memory, which only Inspect and ReduceByTree touch. The kernels
  // use `signals`, if there are any.
  Primitives(const Queue& queue, Signals* signals, std::byte* own)
      : queue_(queue), signals_(signals), own_(own) {}

  static constexpr int64_t kOwnBytes = AlignUp(kSurveyBytes) + AlignUp(sizeof(Flags));
  // The scratch memory of Reduce.
  static int64_t ScratchBytes(const Job& job, const JobShape& shape);

  const Queue& queue() const { return queue_; }
  Signals* signals() const { return signals_; }

  absl::StatusOr<Survey> Inspect(const Probe& probe) override;
  absl::Status Download(void* to, const void* from, int64_t bytes) override;
  absl::Status Each(int64_t count, const stages::Step& step) override;
  absl::Status AddUp(const ArrayView& counts, stages::IntegersOut totals, void* scratch) override;
  absl::StatusOr<int> Sort(const stages::Pairs& pairs, void* scratch) override;
  bool selects() const override { return true; }
  absl::Status Select(const stages::Selection& selection, void* scratch) override;
  absl::StatusOr<bool> Normalize(const stages::Normalization& job, void* scratch) override;
  absl::Status ReduceByTree(const stages::TreeJob& job, bool second_look) override;
  absl::Status Reduce(const CheckedJob& job, std::span<void* const> results,
                      void* scratch) override;

 private:
  absl::Status Wait();
  absl::Status WaitIfWatched();

  const Queue& queue_;
  Signals* const signals_;
  std::byte* const own_;
};

// Whether the kernels of dispatch.cc can read the job's items as they are.
bool HasPlainItems(const Job& job);

}  // namespace segreduce::cuda
