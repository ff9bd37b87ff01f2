#include "core/cuda/method.h"

#include <algorithm>
#include <bit>

#include "core/reduce/accumulators/visit.h"

namespace segreduce::cuda {
namespace {

struct Traits {
  Traits(const CheckedJob& checked, const Pass& pass)
      : width(checked.job().values.spec.width),
        item_bytes(SizeOf(checked.job().values.spec.dtype)),
        elements(checked.segments().covered_items() * width),
        mean(checked.segments().covered_items() / checked.shape().segments),
        longest(checked.segments().longest()),
        scattered(!checked.segments().contiguous()),
        plain_sum(pass.family == Family::kSum && !IsInteger(checked.job().values.spec.dtype)) {
    VisitItemType(checked.job().values.spec.dtype, [&]<typename T>(T) {
      VisitAccumulator<T>(
          pass, [&]<typename Acc>(const Acc&) { state_bytes = sizeof(typename Acc::Local); });
    });
  }

  int64_t width;
  int item_bytes;
  int state_bytes = 0;
  int64_t elements;
  int64_t mean;
  int64_t longest;
  bool scattered;
  bool plain_sum;
};

// Whether the short kernel beats a balanced one on segments of similar lengths. It loads one
// element at a time and scans nothing, so it suits large items and costly states.
bool ShortIsFaster(const Traits& job) {
  if (job.width > kNarrowMaxWidth) {
    return job.item_bytes == 8 || (job.item_bytes == 4 && job.mean >= 16);
  }
  if (job.scattered || job.width > 1) return true;
  return job.mean >= 2 &&
         (job.state_bytes >= 16 || (job.plain_sum && job.item_bytes >= 4 && job.mean < 8));
}

// The lanes for each column of a segment, or 0 if no number will do.
int ShortLanes(const Traits& job, const Queue& queue) {
  const Tuning& tuning = queue.tuning;
  const int skew = job.scattered ? tuning.short_skew_of_ranges : tuning.short_skew;
  if (job.width > kShortMaxWidth || job.longest / skew > job.mean) return 0;
  // The busiest lane must finish well within the time of the whole job.
  const int64_t most_per_lane = std::clamp<int64_t>(job.elements / (queue.multiprocessors * 4096),
                                                    32, ShortMostPerLane(job.state_bytes));
  const int64_t needed = (job.longest + most_per_lane - 1) / most_per_lane;
  // A warp's loads are contiguous only while it spans whole rows, or has one lane for each column.
  const int64_t most = std::bit_ceil<unsigned>(std::max<int64_t>(32 / job.width, 1));
  if (needed > most) return 0;
  const int64_t lanes = std::clamp(1 + job.mean / tuning.short_items_per_lane, needed, most);
  return static_cast<int>(std::bit_ceil<unsigned>(lanes));
}

}  // namespace

Method ChooseMethod(const CheckedJob& job, const Pass& pass, const Queue& queue) {
  if (pass.family == Family::kLength) return {Kernel::kLengths};
  const auto& ends = job.job().segments.ends;
  // Only the balanced kernels gather, or follow ranges that have been laid end to end.
  if (job.job().indices || (ends && SizeOf(ends->spec.dtype) < 4)) return {};

  const Traits traits(job, pass);
  if (traits.plain_sum && traits.item_bytes == 4 && traits.width == 1 &&
      traits.mean >= queue.tuning.block_sum_least_mean && traits.longest <= kBlockSumLongest) {
    return {Kernel::kBlockSum};
  }
  const int lanes = ShortIsFaster(traits) ? ShortLanes(traits, queue) : 0;
  return {lanes > 0 ? Kernel::kShort : Kernel::kBalanced, lanes};
}

}  // namespace segreduce::cuda
