#include "core/backends/cuda/method.h"

#include <algorithm>
#include <bit>

#include "core/job/validate.h"
#include "core/ops/visit.h"

namespace segreduce::cuda {
namespace {

// Of a job with one column.
struct Traits {
  Traits(const CheckedJob& checked, const Pass& pass)
      : item_bytes(SizeOf(checked.job().values.spec.dtype)),
        items(checked.segments().covered_items()),
        mean(items / checked.shape().segments),
        longest(checked.segments().longest()),
        lengths(checked.job().segments.form == SegmentForm::kLengths),
        scattered(IsScattered(checked)),
        adds_bytes(item_bytes == 1 &&
                   (pass.family == Family::kSum || pass.family == Family::kMoments)),
        exponentials(pass.family == Family::kLogSumExp),
        plain_sum(pass.family == Family::kSum && !IsInteger(checked.job().values.spec.dtype)) {
    VisitItemType(checked.job().values.spec.dtype, [&]<typename T>(T) {
      VisitAccumulator<T>(
          pass, [&]<typename Acc>(const Acc&) { state_bytes = sizeof(typename Acc::Local); });
    });
  }

  int item_bytes;
  int state_bytes = 0;
  int64_t items;
  int64_t mean;
  int64_t longest;
  bool lengths;
  bool scattered;
  bool adds_bytes;
  bool exponentials;
  bool plain_sum;
};

// Whether the short kernel beats a balanced one on segments of similar lengths. It loads one
// element at a time and scans nothing, so it suits large items and costly states.
bool ShortIsFaster(const Traits& job) {
  if (job.adds_bytes) return false;
  if (job.exponentials) return job.mean >= 16;
  const bool light = job.plain_sum && job.item_bytes >= 4 && job.mean < 8;
  return job.mean >= (job.lengths ? 1 : 2) && (job.state_bytes > 8 || light);
}

// The lanes for each segment, or 0 if no number will do.
int ShortLanes(const Traits& job, const GpuModel& gpu) {
  if (job.longest / gpu.tuning.most_skew > job.mean) return 0;
  // The busiest lane must finish well within the time of the whole job.
  const int64_t most_per_lane = std::clamp<int64_t>(job.items / (gpu.multiprocessors * 4096), 32,
                                                    ShortMostPerLane(job.state_bytes));
  const int64_t needed = (job.longest + most_per_lane - 1) / most_per_lane;
  if (needed > 32) return 0;
  const bool bound_by_instructions = (job.item_bytes < 4 || job.state_bytes > 8) &&
                                     job.mean >= gpu.tuning.short_least_mean_bound_by_instructions;
  const int64_t wanted = 1 + job.mean / (job.scattered && !bound_by_instructions
                                             ? gpu.tuning.short_items_per_lane_of_ranges
                                             : gpu.tuning.short_items_per_lane);
  return static_cast<int>(std::bit_ceil<unsigned>(std::clamp<int64_t>(wanted, needed, 32)));
}

Method ForScattered(const Traits& job, const GpuModel& gpu) {
  if (job.mean > gpu.tuning.uneven_most_mean) return {Kernel::kRows};
  if (const int lanes = ShortLanes(job, gpu); lanes > 0) return {Kernel::kShort, lanes};
  // Where most ranges are long, a warp takes so few that teams start on them at once.
  return {Kernel::kUneven,
          job.mean >= gpu.tuning.uneven_least_mean_for_teams ? 32 / kMostForTeams : 1};
}

}  // namespace

bool IsLong(const CheckedJob& checked) {
  const Job& job = checked.job();
  const int64_t work = WorkOf(job, checked.shape(), checked.segments().covered_items());
  const int64_t width = job.values.spec.width;
  return work > (ReadsAreCostly(job) && width < 16 ? kLongWork / 16 * width : kLongWork);
}

bool IsScattered(const CheckedJob& job) {
  const auto& ends = job.job().segments.ends;
  return ends && (!job.segments().contiguous() || SizeOf(ends->spec.dtype) < 4);
}

Method ChooseMethod(const CheckedJob& job, const Pass& pass, const GpuModel& gpu) {
  if (pass.family == Family::kLength) return {Kernel::kLengths};
  // Neither this kernel nor CUB's can be stopped.
  if (job.HasSingles() && !IsScattered(job) && !job.job().indices && !job.job().weights &&
      !IsLong(job)) {
    return {Kernel::kSingles};
  }
  if (job.job().values.spec.width > 1 || job.job().indices) return {Kernel::kRows};
  const Traits traits(job, pass);
  if (traits.plain_sum && traits.item_bytes == 4 &&
      traits.mean >= gpu.tuning.block_sum_least_mean && traits.longest <= kBlockSumLongest &&
      !IsLong(job)) {
    return {Kernel::kBlockSum};
  }
  if (traits.scattered) return ForScattered(traits, gpu);
  const int lanes = ShortIsFaster(traits) ? ShortLanes(traits, gpu) : 0;
  return {lanes > 0 ? Kernel::kShort : Kernel::kNarrow, lanes};
}

}  // namespace segreduce::cuda
