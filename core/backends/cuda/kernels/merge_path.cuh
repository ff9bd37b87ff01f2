#pragma once

#include <cstdint>
#include <cub/warp/warp_scan.cuh>

#include "core/backends/cuda/kernels/walk.h"

namespace segreduce::cuda {

inline constexpr unsigned kWholeWarp = ~0U;

// Over a whole warp, up to and with this lane's.
__device__ inline uint32_t RunningSum(uint32_t number) {
  cub::WarpScan<uint32_t>::TempStorage unused;  // A whole warp needs only shuffles.
  cub::WarpScan<uint32_t>(unused).InclusiveSum(number, number);
  return number;
}

// For i > 0, or boundaries in a slab.
__device__ inline int64_t LaterBoundaryAt(const Boundaries& boundaries, int64_t i) {
  if (boundaries.log_bytes == 2) {
    return __ldg(reinterpret_cast<const uint32_t*>(boundaries.data) + i);
  }
  if (boundaries.log_bytes == 3) {
    return __ldg(reinterpret_cast<const int64_t*>(boundaries.data) + i);
  }
  return i * boundaries.fixed_length;
}

__device__ inline int64_t BoundaryAt(const Boundaries& boundaries, int64_t i) {
  if (i == 0 && boundaries.first >= 0) return boundaries.first;
  return LaterBoundaryAt(boundaries, i);
}

__device__ inline int64_t AnyBoundaryAt(const Boundaries& boundaries, int64_t i) {
  if (boundaries.anchors == nullptr) return BoundaryAt(boundaries, i);
  int64_t boundary = __ldg(boundaries.anchors + static_cast<uint64_t>(i) / kAnchorSpacing);
#pragma unroll 1
  for (; i % kAnchorSpacing != 0; --i) boundary += LaterBoundaryAt(boundaries, i);
  return boundary;
}

struct Extent {
  int64_t begin;
  int64_t end;
};

// Empty past the last segment.
__device__ inline Extent ExtentOf(const Walk& walk, int64_t segment) {
  if (segment >= walk.segments) return {};
  if (walk.begins) return {walk.begins[segment], walk.ends[segment]};
  return {BoundaryAt(walk.boundaries, segment), LaterBoundaryAt(walk.boundaries, segment + 1)};
}

// A place in the walk: within or at the end of `segment`, and just before the item at `position`.
struct Cut {
  int64_t segment;
  int64_t position;
};

// The walk, cut into chunks of equal steps.
template <bool kMayHaveAnchors>
class MergePath {
 public:
  __device__ MergePath(const Walk& walk, int64_t chunks)
      : walk_(walk),
        origin_(Boundary(0)),
        steps_(StepOf(walk.segments)),
        chunk_steps_((steps_ + chunks - 1) / chunks) {}

  __device__ int64_t Boundary(int64_t i) const {
    return kMayHaveAnchors ? AnyBoundaryAt(walk_.boundaries, i) : BoundaryAt(walk_.boundaries, i);
  }

  // The step at which a segment begins.
  __device__ int64_t StepOf(int64_t segment) const { return Boundary(segment) - origin_ + segment; }
  __device__ int64_t FirstStepOf(int64_t chunk) const { return min(chunk * chunk_steps_, steps_); }
  __device__ int64_t ChunkOf(const Cut& cut) const {
    return (cut.position - origin_ + cut.segment) / chunk_steps_;
  }

  // A whole warp's search for two cuts. Each half tries 16 places at once, since what a search
  // costs is the number of loads that wait for each other.
  __device__ void FindTogether(int64_t from_chunk, int64_t to_chunk, Cut& from, Cut& to) const {
    const int lane = threadIdx.x % 32;
    const int64_t step = FirstStepOf(lane < 16 ? from_chunk : to_chunk);
    int64_t low = 0;
    // Powers of 16 make all blocks try the same places first, so those stay in the cache.
    for (int shift = (63 - __clzll(walk_.segments)) & ~3; shift >= 0; shift -= 4) {
      const int64_t guess = low + (int64_t{lane % 16} << shift);
      const bool reached = guess <= walk_.segments && StepOf(guess) <= step;
      const unsigned votes = __ballot_sync(kWholeWarp, reached) >> (lane & 16) & 0xffff;
      low += int64_t{__popc(votes) - 1} << shift;
    }
    const int64_t position = origin_ + step - low;
    from = {__shfl_sync(kWholeWarp, low, 0), __shfl_sync(kWholeWarp, position, 0)};
    to = {__shfl_sync(kWholeWarp, low, 16), __shfl_sync(kWholeWarp, position, 16)};
  }

 private:
  const Walk& walk_;
  int64_t origin_;
  int64_t steps_;
  int64_t chunk_steps_;
};

}  // namespace segreduce::cuda
