#include "core/backends/cpu/simd_sum.h"

#include <algorithm>

// Highway compiles this file once for each instruction set, and picks one at run time.
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backends/cpu/simd_sum.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace segreduce::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, 8>;
constexpr auto kLanes = static_cast<int64_t>(hn::MaxLanes(Tag()));

// Up to one vector of items, and zeros. A mask costs less than a mispredicted loop.
HWY_INLINE hn::Vec<Tag> LoadPart(std::span<const float> values, int64_t begin, int64_t count) {
  const Tag tag;
  if (HWY_LIKELY(begin + kLanes <= std::ssize(values))) {
    return hn::IfThenElseZero(hn::FirstN(tag, count), hn::LoadU(tag, values.data() + begin));
  }
  float padded[8] = {};
  std::copy_n(values.data() + begin, count, padded);
  return hn::LoadU(tag, padded);
}

// At most 32 additions for each lane of each vector.
constexpr int64_t kRunItems = 64 * kLanes;

// A vector whose lanes add up to the sum of a run.
HWY_INLINE hn::Vec<Tag> PartsOf(std::span<const float> values, int64_t at, int64_t end) {
  const Tag tag;
  auto even = hn::Zero(tag);
  auto odd = hn::Zero(tag);
  for (; at + 2 * kLanes < end; at += 2 * kLanes) {
    even = hn::Add(even, hn::LoadU(tag, &values[at]));
    odd = hn::Add(odd, hn::LoadU(tag, &values[at + kLanes]));
  }
  const int64_t first = std::min(end - at, kLanes);
  return hn::Add(hn::Add(even, LoadPart(values, at, first)),
                 hn::Add(odd, LoadPart(values, at + first, end - at - first)));
}

HWY_NOINLINE double SumOf(std::span<const float> values, Extent extent) {
  double total = 0;
  for (int64_t at = extent.begin; at < extent.end; at += kRunItems) {
    const auto parts = PartsOf(values, at, std::min(extent.end, at + kRunItems));
    total += hn::GetLane(hn::SumOfLanes(Tag(), parts));
  }
  return total;
}

constexpr int kGroup = 4;

// Adds up the lanes of each of four vectors, for about the cost of doing two alone.
HWY_INLINE void StoreSums(const hn::Vec<Tag> (&parts)[kGroup], float* sums) {
#if HWY_TARGET == HWY_SCALAR
  for (int i = 0; i < kGroup; ++i) sums[i] = hn::GetLane(parts[i]);
#else
  const Tag tag;
  const auto fold = [&](auto units, auto a, auto b) HWY_ATTR {
    const auto low = hn::InterleaveLower(units, hn::BitCast(units, a), hn::BitCast(units, b));
    const auto high = hn::InterleaveUpper(units, hn::BitCast(units, a), hn::BitCast(units, b));
    return hn::Add(hn::BitCast(tag, low), hn::BitCast(tag, high));
  };
  const auto all = fold(hn::Repartition<uint64_t, Tag>(), fold(tag, parts[0], parts[1]),
                        fold(tag, parts[2], parts[3]));
#if HWY_MAX_BYTES > 16
  const hn::Half<Tag> half;
  hn::StoreU(hn::Add(hn::LowerHalf(half, all), hn::UpperHalf(half, all)), half, sums);
#else
  hn::StoreU(all, tag, sums);
#endif
#endif
}

// The first kVectors are masked, which costs less than a mispredicted branch. `last_start` is the
// last position from which they can be loaded.
template <int kVectors>
HWY_INLINE hn::Vec<Tag> PartsOfShort(std::span<const float> values, int64_t last_start,
                                     const Extent& extent) {
  const Tag tag;
  const hn::RebindToSigned<Tag> ints;
  const int64_t begin = extent.begin;
  const int64_t length = extent.end - begin;
  if (HWY_UNLIKELY(begin > last_start || length > kRunItems)) {
    const auto sum = static_cast<float>(HWY_NAMESPACE::SumOf(values, extent));
    return hn::IfThenElseZero(hn::FirstN(tag, 1), hn::Set(tag, sum));
  }
  const auto count = hn::Set(ints, static_cast<int32_t>(length));
  auto parts = hn::Zero(tag);
#pragma GCC unroll 4
  for (int i = 0; i < kVectors; ++i) {
    const float* const from = values.data() + begin + i * kLanes;
    const auto present = hn::RebindMask(tag, hn::Lt(hn::Iota(ints, i * kLanes), count));
    parts = hn::Add(parts, hn::IfThenElseZero(present, hn::LoadU(tag, from)));
  }
  if (HWY_LIKELY(length <= kVectors * kLanes)) return parts;
  return hn::Add(parts, PartsOf(values, begin + kVectors * kLanes, extent.end));
}

template <int kVectors>
HWY_NOINLINE void SumInGroups(std::span<const float> values, std::span<const Extent> extents,
                              float* results) {
  const int64_t last_start = std::ssize(values) - kVectors * kLanes;
  size_t first = 0;
  for (; first + kGroup <= extents.size(); first += kGroup) {
    hn::Vec<Tag> parts[kGroup];
#pragma GCC unroll 4
    for (int i = 0; i < kGroup; ++i) {
      parts[i] = PartsOfShort<kVectors>(values, last_start, extents[first + i]);
    }
    StoreSums(parts, results + first);
  }
  for (; first < extents.size(); ++first) {
    results[first] = static_cast<float>(HWY_NAMESPACE::SumOf(values, extents[first]));
  }
}

void SumEach(std::span<const float> values, std::span<const Extent> extents, int64_t items,
             float* results) {
  // Uniform lengths reach twice their mean.
  const int64_t eighths = 8 * items / (std::max<int64_t>(std::ssize(extents), 1) * kLanes);
  if (eighths < 6) return SumInGroups<1>(values, extents, results);
  if (eighths < 11) return SumInGroups<2>(values, extents, results);
  SumInGroups<4>(values, extents, results);
}

int64_t CountFilled(std::span<const Extent> extents) {
  int64_t filled = 0;
  for (const Extent& extent : extents) filled += int64_t{extent.begin != extent.end};
  return filled;
}

}  // namespace segreduce::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace segreduce::cpu {

HWY_EXPORT(SumOf);
HWY_EXPORT(SumEach);
HWY_EXPORT(CountFilled);

double SumOf(std::span<const float> values, Extent extent) {
  return HWY_DYNAMIC_DISPATCH(SumOf)(values, extent);
}

void SumEach(std::span<const float> values, std::span<const Extent> extents, int64_t items,
             float* results) {
  HWY_DYNAMIC_DISPATCH(SumEach)(values, extents, items, results);
}

int64_t CountFilled(std::span<const Extent> extents) {
  return HWY_DYNAMIC_DISPATCH(CountFilled)(extents);
}

}  // namespace segreduce::cpu
#endif
