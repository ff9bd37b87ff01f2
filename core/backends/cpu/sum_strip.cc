#include "core/backends/cpu/sum_strip.h"

#include <algorithm>

#include "core/backends/cpu/prefetch.h"
#include "core/backends/cpu/simd_sum.h"

namespace segreduce::cpu {
namespace {

constexpr int kSumSlot = static_cast<int>(Op::kSum);
constexpr int64_t kItemsPerPace = 1 << 18;

}  // namespace

bool SumStrip::Runs(const Pass& pass, const Job& job) {
  const ArraySpec& values = job.values.spec;
  return pass.family == Family::kSum && pass.wanted == 1U << kSumSlot &&
         values.dtype == DType::kF32 && values.width == 1 && !values.quantized() && !job.indices;
}

SumStrip::SumStrip(const Pass& pass, const CheckedJob& job, int64_t, Pace& pace)
    : values_(static_cast<const float*>(job.job().values.data), job.job().values.spec.rows),
      scattered_(!job.segments().contiguous()),
      singles_(job.HasSingles()),
      sums_(static_cast<float*>(pass.outputs[kSumSlot].data)),
      empty_(BitCast<float>(static_cast<uint32_t>(pass.outputs[kSumSlot].empty_bits))),
      pace_(pace) {}

void SumStrip::Reduce(Extent extent, Total* total) const {
  *total = 0;
  for (int64_t at = extent.begin; at < extent.end; at += kItemsPerPace) {
    const int64_t end = std::min(at + kItemsPerPace, extent.end);
    if (!pace_.Allows(end - at)) return;
    *total += SumOf(values_, {at, end});
  }
}

void SumStrip::Finish(int64_t segment, Extent extent, const Total* total) const {
  sums_[segment] = extent.begin == extent.end ? empty_ : static_cast<float>(*total);
}

void SumStrip::Complete(int64_t first, std::span<const Extent> extents) const {
  const int64_t items = CountItems(extents, scattered_);
  if (items > kItemsPerPace) {
    for (const Extent& extent : extents) {
      Total total = 0;
      Reduce(extent, &total);
      Finish(first++, extent, &total);
    }
    return;
  }
  if (!pace_.Allows(items)) return;
  if (singles_) {
    // Adding to zero turns -0 into 0, as every other sum does.
    std::ranges::transform(values_.subspan(extents.front().begin, items), sums_ + first,
                           [](float value) { return 0.0F + value; });
    return;
  }
  const int64_t filled = CountFilled(extents);
  if (filled == std::ssize(extents)) return SumFilled(extents, items, sums_ + first);

  // The empty ones are set aside without a branch, which would be mispredicted.
  uint32_t places[kBatch];
#pragma GCC unroll 4
  for (size_t i = 0, next = 0; i < extents.size(); ++i) {
    places[next] = i;
    next += size_t{extents[i].begin != extents[i].end};
  }
  Extent kept[kBatch];
  for (int i = 0; i < filled; ++i) kept[i] = extents[places[i]];
  float sums[kBatch];
  SumFilled(std::span(kept, filled), items, sums);
  std::fill_n(sums_ + first, extents.size(), empty_);
  for (int i = 0; i < filled; ++i) sums_[first + places[i]] = sums[i];
}

void SumStrip::SumFilled(std::span<const Extent> extents, int64_t items, float* sums) const {
  for (size_t i = 0; scattered_ && i < extents.size(); ++i) {
    PrefetchLine(reinterpret_cast<const std::byte*>(values_.data() + extents[i].begin));
  }
  SumEach(values_, extents, items, sums);
}

}  // namespace segreduce::cpu
