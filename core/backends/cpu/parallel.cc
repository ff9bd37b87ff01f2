#include "core/backends/cpu/parallel.h"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>

namespace segreduce::cpu {

void ParallelFor(int64_t count, const std::function<void(int64_t)>& task) {
#ifdef __SANITIZE_THREAD__
  // The distribution's oneTBB is not built for ThreadSanitizer, which would miss its ordering.
  for (int64_t i = 0; i < count; ++i) task(i);
#else
  if (count == 1) return task(0);
  // Isolation keeps a waiting caller from picking up another call's larger tasks.
  tbb::this_task_arena::isolate([&] { tbb::parallel_for(int64_t{0}, count, task); });
#endif
}

absl::Status InRuns(int64_t count, int64_t run, int64_t work, Pace& pace,
                    absl::FunctionRef<void(int64_t, int64_t)> task) {
  if (count == 0) return absl::OkStatus();
  ParallelFor(DivideUp(count, run), [&](int64_t i) {
    const int64_t end = std::min(count, (i + 1) * run);
    if (pace.Allows((end - i * run) * work)) task(i * run, end);
  });
  return pace.status();
}

}  // namespace segreduce::cpu
