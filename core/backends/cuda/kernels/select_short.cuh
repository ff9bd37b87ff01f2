#pragma once

#include "core/backends/cuda/kernels/selection.cuh"

// Quantiles of short runs, which teams of 1 to 32 lanes sort in their registers.
namespace segreduce::cuda {

// Class c has runs of up to 8 << c keys. The first two get one lane.
inline constexpr int kClasses = 7;
inline constexpr int kMostRunsOfBlock = 1024;

// Orders each pair of keys whose places differ by `mask`.
template <typename Key, int kCount>
__device__ void OrderPairs(Key (&keys)[kCount], int mask) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i > (i ^ mask)) continue;
    const Key low = min(keys[i], keys[i ^ mask]);
    keys[i ^ mask] = max(keys[i], keys[i ^ mask]);
    keys[i] = low;
  }
}

// A bitonic sort. Each merge starts by pairing mirrored places, so every step sorts upwards.
template <typename Key, int kCount>
__device__ void SortTeam(Key (&keys)[kCount], int lanes) {
  const auto merge_in_lane = [&](int from) {
#pragma unroll
    for (int apart = kCount / 2; apart > 0; apart /= 2) {
      if (apart <= from) OrderPairs(keys, apart);
    }
  };
  const auto trade = [&](int lane_mask, int apart, int place_mask) {
    const bool keeps_low = (threadIdx.x & apart) == 0;
    Key theirs[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      theirs[i] = __shfl_xor_sync(kWholeWarp, keys[i ^ place_mask], lane_mask);
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      keys[i] = keeps_low ? min(keys[i], theirs[i]) : max(keys[i], theirs[i]);
    }
  };
#pragma unroll
  for (int size = 2; size <= kCount; size *= 2) {
    OrderPairs(keys, size - 1);
    merge_in_lane(size / 4);
  }
#pragma unroll 1
  for (int size = 2; size <= lanes; size *= 2) {
    trade(size - 1, size / 2, kCount - 1);
#pragma unroll 1
    for (int apart = size / 4; apart > 0; apart /= 2) trade(apart, apart, 0);
    merge_in_lane(kCount / 2);
  }
}

// For a whole warp. A team with a length of 0 only keeps step.
template <typename Key, int kCount>
__device__ void SelectByTeams(const Selection& selection, Key (*sorted)[kSelectThreads], int lanes,
                              int64_t run, int64_t begin, int length) {
  const int lane = threadIdx.x & (lanes - 1);
  const Key* const entries = static_cast<const Key*>(selection.keys) + begin + lane;
  Key keys[kCount] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (i * lanes < length - lane) keys[i] = __ldg(entries + i * lanes);
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    keys[i] = i * lanes < length - lane ? KeyFrom(selection, keys[i]) : ~Key{0};
  }
  SortTeam(keys, lanes);
  __syncwarp();
#pragma unroll
  for (int i = 0; i < kCount; ++i) sorted[i][threadIdx.x] = keys[i];
  __syncwarp();
  if (lane > 0 || length == 0) return;
  const auto key = [&](unsigned rank) {
    return sorted[rank % kCount][threadIdx.x + rank / kCount];
  };
#pragma unroll 1
  for (int i = 0; i < selection.quantile_count; ++i) {
    const stages::Quantile& quantile = selection.quantiles[i];
    const auto [low, high, share] = quantile.In(length);
    WriteQuantile(selection, quantile, run, key(low), key(high), share,
                  quantile.type.IsNaN(key(length - 1)));
  }
}

template <typename Key>
__device__ void AnswerAtOnce(const Selection& selection, int64_t run, int64_t begin, bool empty) {
  const Key key = empty ? 0 : KeyFrom(selection, static_cast<const Key*>(selection.keys)[begin]);
#pragma unroll 1
  for (int i = 0; i < selection.quantile_count; ++i) {
    const stages::Quantile& quantile = selection.quantiles[i];
    if (empty) {
      quantile.to.Store(selection.runs.CellOf(run), quantile.empty_bits);
    } else {
      WriteQuantile(selection, quantile, run, key, key, 0, quantile.type.IsNaN(key));
    }
  }
}

// A block groups its runs by the size of team that they need, so that its warps stay full. It puts
// the long ones off.
template <typename Key>
__global__ void __launch_bounds__(kSelectThreads, sizeof(Key) == 4 ? 4 : 2)
    SelectShortKernel(const __grid_constant__ Selection selection, const Backlog backlog,
                      int runs_per_block) {
  __shared__ Key sorted[kKeysPerLane][kSelectThreads];
  __shared__ int counts[kClasses];
  __shared__ uint16_t lists[(kClasses + 1) / 2][kMostRunsOfBlock];  // One from each end.
  const auto listed = [&](int size, int i) -> uint16_t& {
    return lists[size / 2][size % 2 == 0 ? i : kMostRunsOfBlock - 1 - i];
  };
  const stages::Runs& runs = selection.runs;
  const int64_t first = int64_t{blockIdx.x} * runs_per_block;
  const auto own = static_cast<int>(min(runs.count() - first, int64_t{runs_per_block}));
  if (threadIdx.x < kClasses) counts[threadIdx.x] = 0;
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < own; i += kSelectThreads) {
    const int64_t begin = runs.Begin(first + i);
    const int64_t length = runs.End(first + i) - begin;
    if (length <= 1) {
      AnswerAtOnce<Key>(selection, first + i, begin, length == 0);
    } else if (length > kLongestShortRun) {
      backlog.List(first + i, length);
    } else {
      const int size = 32 - __clz(static_cast<int>(length - 1) / (kKeysPerLane / 2));
      listed(size, atomicAdd(counts + size, 1)) = i;
    }
  }
  __syncthreads();

  // Warps take turns through all the lists, starting with the costliest.
  int task = threadIdx.x / 32;
#pragma unroll 1
  for (int size = kClasses - 1; size >= 0; --size) {
    const int log_lanes = max(size - 1, 0);
    const int tasks = ((counts[size] << log_lanes) + 31) / 32;
#pragma unroll 1
    for (; task < tasks; task += kSelectThreads / 32) {
      const int i = (task * 32 + threadIdx.x % 32) >> log_lanes;
      const int64_t run = first + listed(size, min(i, counts[size] - 1));
      const int64_t begin = runs.Begin(run);
      const int length = i < counts[size] ? static_cast<int>(runs.End(run) - begin) : 0;
      if (size == 0) {
        SelectByTeams<Key, kKeysPerLane / 2>(selection, sorted, 1, run, begin, length);
      } else {
        SelectByTeams<Key, kKeysPerLane>(selection, sorted, 1 << log_lanes, run, begin, length);
      }
    }
    task -= tasks;
  }
}

}  // namespace segreduce::cuda
