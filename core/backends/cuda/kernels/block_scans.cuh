#pragma once

#include <cub/util_ptx.cuh>

#include "core/backends/cuda/kernels/merge_path.cuh"

// Totals over a whole block of kThreads, each of which has a stretch of one sequence.
namespace segreduce::cuda {

template <typename T>
struct Neighbours {
  T before;
  T after;
  bool open_before;  // Whether no mark was met on the way.
  bool open_after;
};

// Marks cut the sequence. Gives what
// comes before the thread's stretch and after it, as far as the nearest marks. `head` and `tail`
// are the stretch's parts before its first mark and after its last.
template <int kThreads, typename T, typename Join>
__device__ Neighbours<T> JoinNeighbours(bool marked, T head, T tail, T nothing, Join join) {
  constexpr int kWarps = kThreads / 32;
  __shared__ T heads[kWarps];
  __shared__ T tails[kWarps];
  __shared__ bool warps_marked[kWarps];
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  const unsigned marks = __ballot_sync(kWholeWarp, marked);
  const int back = __clz((marks | 1) << (31 - lane));
  const int ahead = __ffs((marks | 1U << 31) >> lane) - 1;
#pragma unroll
  for (int apart = 1; apart < 32; apart *= 2) {
    const T earlier = cub::ShuffleUp<32>(tail, apart, 0, kWholeWarp);
    const T later = cub::ShuffleDown<32>(head, apart, 31, kWholeWarp);
    if (apart <= back) tail = join(earlier, tail);
    if (apart <= ahead) head = join(head, later);
  }
  if (lane == 0) heads[warp] = head, warps_marked[warp] = marks != 0;
  if (lane == 31) tails[warp] = tail;
  Neighbours<T> found{cub::ShuffleUp<32>(tail, 1, 0, kWholeWarp),
                      cub::ShuffleDown<32>(head, 1, 31, kWholeWarp),
                      (marks & ~(kWholeWarp << lane)) == 0, marks >> lane >> 1 == 0};
  if (lane == 0) found.before = nothing;
  if (lane == 31) found.after = nothing;
  __syncthreads();
#pragma unroll 1
  for (int other = warp - 1; found.open_before && other >= 0; --other) {
    found.before = join(tails[other], found.before);
    found.open_before = !warps_marked[other];
  }
#pragma unroll 1
  for (int other = warp + 1; found.open_after && other < kWarps; ++other) {
    found.after = join(found.after, heads[other]);
    found.open_after = !warps_marked[other];
  }
  return found;
}

// Gives each of a thread's places the total of its segment's part of the tile.
template <int kThreads, int kPerThread, typename Join>
__device__ void SpreadTotals(const float (&values)[kPerThread], unsigned marks, float nothing,
                             Join join, float (&totals)[kPerThread]) {
  float tail = nothing;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    totals[i] = tail = marks >> i & 1 ? values[i] : join(tail, values[i]);
  }
#pragma unroll
  for (int i = kPerThread - 2; i >= 0; --i) {
    if ((marks >> (i + 1) & 1) == 0) totals[i] = totals[i + 1];
  }
  const auto around =
      JoinNeighbours<kThreads>(marks != 0, marks & 1 ? nothing : totals[0], tail, nothing, join);
  const unsigned in_head = ~marks & (marks - 1);
  const unsigned in_tail = marks == 0 ? ~0U : ~0U << (31 - __clz(marks));
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    if (in_head >> i & 1) totals[i] = join(around.before, totals[i]);
    if (in_tail >> i & 1) totals[i] = join(totals[i], around.after);
  }
}

// Every thread gets the result.
template <int kThreads, int kPerThread, typename Join>
__device__ float JoinAll(const float (&values)[kPerThread], Join join) {
  __shared__ float parts[kThreads / 32];
  float all = values[0];
#pragma unroll
  for (int i = 1; i < kPerThread; ++i) all = join(all, values[i]);
#pragma unroll
  for (int apart = 1; apart < 32; apart *= 2)
    all = join(all, __shfl_xor_sync(kWholeWarp, all, apart));
  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = all;
  __syncthreads();
  all = parts[0];
#pragma unroll
  for (int warp = 1; warp < kThreads / 32; ++warp) all = join(all, parts[warp]);
  return all;
}

}  // namespace segreduce::cuda
