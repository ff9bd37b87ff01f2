#pragma once

#include <algorithm>

#include "core/backends/cuda/kernels/launch.h"
#include "core/backends/cuda/kernels/narrow.cuh"
#include "core/backends/cuda/kernels/rows.cuh"
#include "core/backends/cuda/kernels/short.cuh"
#include "core/backends/cuda/kernels/singles.cuh"
#include "core/backends/cuda/kernels/uneven.cuh"
#include "core/ops/visit.h"

namespace segreduce::cuda {

template <typename Acc>
Carries<typename Acc::Total> CarriesFor(const Walk& walk, int64_t wanted_blocks) {
  using Result = Carries<typename Acc::Total>;
  const int64_t room = walk.carry_bytes / Result::BytesPerBlock(walk.width);
  return Result(walk, static_cast<int>(std::max<int64_t>(std::min(wanted_blocks, room), 1)));
}

template <typename Acc>
cudaError_t LaunchJoin(const Acc& acc, const Walk& walk,
                       const Carries<typename Acc::Total>& carries, const Queue& queue) {
  const cudaError_t error = cudaGetLastError();
  if (error != cudaSuccess || carries.blocks == 1) return error;
  return LaunchOverlapped(JoinKernel<Acc>, DivideUp(carries.blocks * walk.width, kJoinThreads),
                          kJoinThreads, queue, acc, walk, carries);
}

template <typename Acc>
cudaError_t LaunchNarrow(const Acc& acc, const Walk& walk, const Queue& queue) {
  const Tuning& tuning = queue.tuning;
  int64_t blocks =
      std::min<int64_t>(walk.most_steps / tuning.narrow_min_steps,
                        queue.multiprocessors * tuning.narrow_warps_per_multiprocessor);
  blocks = std::max(blocks, DivideUp(walk.most_steps, int64_t{1} << 30));
  const auto carries =
      CarriesFor<Acc>(walk, walk.most_steps > tuning.narrow_lone_steps ? blocks : 1);
  NarrowKernel<<<carries.blocks, 32, 0, queue.stream>>>(acc, walk, carries);
  return LaunchJoin(acc, walk, carries, queue);
}

inline int64_t BlocksOfLanes(const Walk& walk, int lanes, const Queue& queue) {
  const int64_t threads = std::clamp<int64_t>(walk.most_steps / queue.tuning.short_steps_per_thread,
                                              queue.multiprocessors * 2048, int64_t{1} << 30);
  return DivideUp(std::min(threads + 1, walk.segments * lanes), kShortThreads);
}

template <typename Acc>
cudaError_t LaunchShort(const Acc& acc, const Walk& walk, int lanes, const Queue& queue) {
  const int64_t blocks = BlocksOfLanes(walk, lanes, queue);
  ShortKernel<<<blocks, kShortThreads, 0, queue.stream>>>(acc, walk, lanes);
  return cudaGetLastError();
}

template <typename Acc>
cudaError_t LaunchUneven(const Acc& acc, const Walk& walk, int lanes, const Queue& queue) {
  const Tuning& tuning = queue.tuning;
  const int64_t share =
      walk.most_steps / (queue.multiprocessors * tuning.uneven_thresholds_per_multiprocessor);
  const LongRanges<typename Acc::Total> long_ranges(
      walk, std::clamp<int64_t>(share, tuning.uneven_least_threshold, 1 << 30));
  const bool puts_off = walk.longest > long_ranges.threshold;
  if (puts_off) cudaMemsetAsync(long_ranges.listed, 0, sizeof(unsigned), queue.stream);
  const int64_t blocks = BlocksOfLanes(walk, lanes, queue);
  UnevenKernel<<<blocks, kShortThreads, 0, queue.stream>>>(acc, walk, long_ranges, lanes);
  if (puts_off) {
    const int64_t warps = walk.most_steps / long_ranges.threshold;
    PieceKernel<<<std::min<int64_t>(DivideUp(32 * warps, kShortThreads),
                                    queue.multiprocessors * tuning.piece_blocks_per_multiprocessor),
                  kShortThreads, 0, queue.stream>>>(acc, walk, long_ranges);
  }
  return cudaGetLastError();
}

template <typename Acc>
cudaError_t LaunchSingles(const Acc& acc, const Walk& walk, const Queue& queue) {
  using Item = typename Acc::Item;
  const int64_t count = walk.segments * walk.width;
  SinglesKernel<<<DivideUp(count, kSinglesThreads * SinglesPerThread(sizeof(Item))),
                  kSinglesThreads, 0, queue.stream>>>(acc, static_cast<const Item*>(walk.values),
                                                      count);
  return cudaGetLastError();
}

template <typename Acc, int kColumns>
auto RowKernelFor(const RowTiling& tiling) {
  return tiling.by_rows ? RowKernel<Acc, kColumns, true> : RowKernel<Acc, kColumns, false>;
}

template <typename Acc>
cudaError_t LaunchRows(const Acc& acc, const Walk& walk, const Queue& queue) {
  using Item = typename Acc::Item;
  using Local = typename Acc::Local;
  const RowTiling tiling({.width = walk.width,
                          .mean_length = walk.mean_length,
                          .longest = walk.longest,
                          .gathers = static_cast<bool>(walk.indices),
                          .scattered = static_cast<bool>(walk.begins),
                          .item_bytes = sizeof(Item),
                          .weight_bytes = Acc::kWeighted ? int{sizeof(typename Acc::Real)} : 0,
                          .local_bytes = sizeof(Local),
                          .total_bytes = sizeof(typename Acc::Total),
                          .exact = kSmallInteger<Item> && !std::is_same_v<Acc, LogSumExp<Item>>,
                          .small_results = sizeof(Item) <= 2 && std::is_same_v<Acc, Extreme<Item>>},
                         queue);
  const auto carries = CarriesFor<Acc>(
      walk, std::min<int64_t>(DivideUp(walk.most_steps, tiling.most_rows + 1), tiling.most_chunks));
  constexpr int kSpread = CanSpreadLanes(sizeof(Item), sizeof(Local)) ? kLaneSpread : 1;
  const auto kernel =
      tiling.lane_columns == 1 ? RowKernelFor<Acc, 1>(tiling) : RowKernelFor<Acc, kSpread>(tiling);
  kernel<<<carries.blocks * tiling.strips, kRowThreads, tiling.at.end, queue.stream>>>(
      acc, walk, carries, tiling);
  return LaunchJoin(acc, walk, carries, queue);
}

template <typename T>
cudaError_t LaunchPass(const Walk& walk, const Pass& pass, Method method, const Queue& queue) {
  cudaError_t error = cudaErrorInvalidValue;
  VisitAccumulator<T>(pass, [&]<typename Acc>(const Acc& acc) {
    if (method.kernel == Kernel::kNarrow) error = LaunchNarrow(acc, walk, queue);
    if (method.kernel == Kernel::kShort) error = LaunchShort(acc, walk, method.lanes, queue);
    if (method.kernel == Kernel::kUneven) error = LaunchUneven(acc, walk, method.lanes, queue);
    if (method.kernel == Kernel::kSingles) error = LaunchSingles(acc, walk, queue);
    if (method.kernel == Kernel::kRows) error = LaunchRows(acc, walk, queue);
  });
  return error;
}

}  // namespace segreduce::cuda
