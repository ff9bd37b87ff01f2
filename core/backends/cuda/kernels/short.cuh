#pragma once

#include <cub/util_ptx.cuh>

#include "core/backends/cuda/kernels/merge_path.cuh"
#include "core/backends/cuda/kernels/stop.cuh"
#include "core/backends/cuda/kernels/tuning.h"
#include "core/ops/accumulator.h"

namespace segreduce::cuda {

// One lane's part of a segment: every `lanes`th item, and at most kMost.
template <int kMost, typename Acc>
__device__ typename Acc::Local ReduceLane(const Acc& acc, const Walk& walk, int64_t begin,
                                          int length, int lane, int lanes) {
  using Item = typename Acc::Item;
  // Adding in stretches, and then adding those, keeps each item's chain of additions short.
  // Merging the lanes makes it five longer.
  constexpr int kStretch = 32;
  constexpr bool kStretches = kMost + 5 > kMaxChain;
  static_assert(kStretch + kMost / kStretch + 5 <= kMaxChain && 32 * kMost <= kMaxRun);

  const auto* items = static_cast<const Unsigned<sizeof(Item)>*>(walk.values) + begin + lane;
  const auto* weights = static_cast<const typename Acc::Real*>(walk.weights) + begin;
  auto earlier = Acc::Start();
  auto local = Acc::Start();
#pragma unroll 1
  for (int at = lane; at < length; at += kShortInFlight * lanes) {
    Unsigned<sizeof(Item)> batch[kShortInFlight] = {};
    typename Acc::Real batch_weights[kShortInFlight] = {};
#pragma unroll
    for (int i = 0; i < kShortInFlight; ++i, items += lanes) {
      if (i * lanes >= length - at) continue;
      batch[i] = __ldg(items);
      if (Acc::kWeighted) batch_weights[i] = __ldg(weights + at + i * lanes);
    }
    if (kStretches && (at & (kStretch * lanes - 1)) == lane) {
      earlier = Acc::Merge(earlier, local);
      local = Acc::Start();
    }
#pragma unroll
    for (int i = 0; i < kShortInFlight; ++i) {
      const bool present = i * lanes < length - at;
      if constexpr (requires { acc.AddIf(present, local, Item{}); }) {
        local = acc.AddIf(present, local, BitCast<Item>(batch[i]));
      } else if (present) {
        local = acc.Add(local, BitCast<Item>(batch[i]), at + i * lanes, batch_weights[i]);
      }
    }
  }
  return kStretches ? Acc::Merge(earlier, local) : local;
}

// The first of the lanes gets the result.
template <typename Acc>
__device__ typename Acc::Local MergeLanes(typename Acc::Local local, int lanes) {
#pragma unroll 1
  for (int distance = 1; distance < lanes; distance *= 2) {
    local = Acc::Merge(local, cub::ShuffleDown<32>(local, distance, 31, kWholeWarp));
  }
  return local;
}

// A segment's extent, from loads that need not have ended yet. If the boundaries have anchors, each
// lane of the warp has the segment after its neighbour's.
class PendingExtent {
 public:
  __device__ PendingExtent(const Walk& walk, int64_t segment) {
    const Boundaries& all = walk.boundaries;
    if (all.anchors == nullptr) {
      loaded_ = ExtentOf(walk, segment);
    } else if (segment < walk.segments) {
      loaded_ = {__ldg(all.anchors + (segment >> 5) * (32 / kAnchorSpacing)),
                 LaterBoundaryAt(all, segment + 1)};
    }
  }

  // For a whole warp.
  __device__ Extent Get(const Walk& walk) const {
    if (walk.boundaries.anchors == nullptr) return loaded_;
    const int64_t end = loaded_.begin + RunningSum(static_cast<uint32_t>(loaded_.end));
    return {end - loaded_.end, end};
  }

 private:
  Extent loaded_{};  // Or the warp's anchor, and the segment's length.
};

// For one column in segments that are all short and of similar lengths, which need no balancing.
template <typename Acc>
__global__ void __launch_bounds__(kShortThreads, ShortBlocksResident(sizeof(typename Acc::Item),
                                                                     sizeof(typename Acc::Local)))
    ShortKernel(const __grid_constant__ Acc acc, const __grid_constant__ Walk walk, int lanes) {
  constexpr int kMost = ShortMostPerLane(sizeof(typename Acc::Local));
  const int thread = blockIdx.x * kShortThreads + threadIdx.x;
  const int lane = thread % lanes;
  const int stride = gridDim.x * kShortThreads / lanes;
  if (WarpStopped(walk, /*certain=*/true)) return;
  int64_t segment = thread / lanes;
  PendingExtent next(walk, segment);
  for (; __any_sync(kWholeWarp, segment < walk.segments) && !WarpStopped(walk); segment += stride) {
    const auto [begin, end] = next.Get(walk);
    const int length = static_cast<int>(end - begin);
    next = {walk, segment + stride};
    const auto local =
        MergeLanes<Acc>(ReduceLane<kMost>(acc, walk, begin, length, lane, lanes), lanes);
    if (lane == 0 && segment < walk.segments) {
      FinishRun(acc, local, begin, Cell{walk.first_segment + segment, begin, length});
    }
  }
}

}  // namespace segreduce::cuda
