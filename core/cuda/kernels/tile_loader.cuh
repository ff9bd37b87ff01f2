#pragma once

#include <cuda_pipeline_primitives.h>

#include "core/cuda/kernels/tile.cuh"

namespace segreduce::cuda {

// Starts the copy of a tile into shared memory, from wherever its items are. The tile looks the
// same afterwards whichever way it came, so the alignment of an operand never changes a result.
template <typename Acc>
class TileLoader {
 public:
  using Item = typename Acc::Item;
  using Real = typename Acc::Real;

  __device__ TileLoader(const Walk& walk, Tile<Acc>* tiles, int64_t first_segment)
      : walk_(walk), tiles_(tiles), segment_(first_segment) {}

  // Loads the positions [low, high) of the tile at `base`, for all of the block's columns.
  __device__ void Start(int64_t base, int low, int high) {
    const bool whole_vectors = walk_.width == 1 && !walk_.indices && !walk_.begins &&
                               base + Tile<Acc>::kItems <= walk_.rows && IsAligned(walk_.values) &&
                               IsAligned(walk_.weights);
    if (whole_vectors) {
      CopyVectors(tiles_->items, static_cast<const Item*>(walk_.values) + base, high);
      if constexpr (Acc::kWeighted) {
        CopyVectors(tiles_->weights, static_cast<const Real*>(walk_.weights) + base, high);
      }
    } else if (walk_.begins) {
      CopyRanges(base, low, high);
    } else {
      CopyRows(base, low, high);
    }
    __pipeline_commit();
  }

  __device__ static void Wait() { __pipeline_wait_prior(0); }

 private:
  __device__ static bool IsAligned(const void* data) {
    return reinterpret_cast<uintptr_t>(data) % 16 == 0;
  }

  template <typename AnyStage, typename T>
  __device__ static void CopyVectors(AnyStage& stage, const T* from, int high) {
#pragma unroll
    for (int i = 0; i < AnyStage::kVectorsPerLane; ++i) {
      const int vector = 32 * i + threadIdx.x;
      if (vector * AnyStage::kPerVector < high) {
        __pipeline_memcpy_async(stage.Vector(vector), from + vector * AnyStage::kPerVector, 16);
      }
    }
  }

  template <typename T>
  __device__ static void Copy(T* to, const T* from) {
    if constexpr (sizeof(T) >= 4) {
      __pipeline_memcpy_async(to, from, sizeof(T));
    } else {
      *to = BitCast<T>(__ldg(reinterpret_cast<const Unsigned<sizeof(T)>*>(from)));
    }
  }

  __device__ void CopyItem(int column, int at, int64_t item) const {
    const int64_t row = walk_.indices ? walk_.indices[item] : item;
    Copy(tiles_[column].items.Element(at),
         static_cast<const Item*>(walk_.values) + row * walk_.width + column);
    if constexpr (Acc::kWeighted) {
      Copy(tiles_[column].weights.Element(at), static_cast<const Real*>(walk_.weights) + item);
    }
  }

  // Neighbouring threads take neighbouring elements, whichever warp's column those are.
  __device__ void CopyRows(int64_t base, int low, int high) const {
    const unsigned thread = threadIdx.y * 32 + threadIdx.x;
    const int first = __fdividef(thread + 0.5F, blockDim.y);
    const int column = thread - first * blockDim.y;
    if (!Acc::kWeighted && !walk_.indices && low == 0 && high == Tile<Acc>::kItems) {
      const Item* from = static_cast<const Item*>(walk_.values) + base * walk_.width + thread;
#pragma unroll
      for (int i = 0; i < Tile<Acc>::kPerLane; ++i) {
        Copy(tiles_[column].items.Element(first + 32 * i), from + 32 * i * blockDim.y);
      }
      return;
    }
#pragma unroll 4
    for (int at = low + first; at < high; at += 32) CopyItem(column, at, base + at);
  }

  __device__ void CopyRanges(int64_t base, int low, int high) {
    const int lane = threadIdx.x;
    for (unsigned done = kWholeWarp; done == kWholeWarp; segment_ += __popc(done)) {
      const int64_t segment = segment_ + lane;
      int64_t begin = high;
      int64_t end = high + 1;
      int64_t shift = 0;  // From a position in the tile to its item.
      if (segment < walk_.segments) {
        begin = BoundaryAt(walk_.boundaries, segment) - base;
        end = BoundaryAt(walk_.boundaries, segment + 1) - base;
        shift = walk_.begins[segment] - begin;
      }
      // Empty ranges at the very end wait for the next tile: this block may not own them.
      done = __ballot_sync(kWholeWarp, end <= high && begin < high);
      const int from = min(max(begin, int64_t{low}), int64_t{high});
      const int to = min(end, int64_t{high});
      const bool is_long = to - from > kShortRange;
#pragma unroll 1
      for (int at = from; at < to && !is_long; ++at) CopyItem(threadIdx.y, at, at + shift);
      for (unsigned rest = __ballot_sync(kWholeWarp, is_long); rest != 0; rest &= rest - 1) {
        const int owner = __ffs(rest) - 1;
        const int its_to = __shfl_sync(kWholeWarp, to, owner);
        const int64_t its_shift = __shfl_sync(kWholeWarp, shift, owner);
#pragma unroll 1
        for (int at = __shfl_sync(kWholeWarp, from, owner) + lane; at < its_to; at += 32) {
          CopyItem(threadIdx.y, at, at + its_shift);
        }
      }
    }
  }

  const Walk& walk_;
  Tile<Acc>* tiles_;
  int64_t segment_;  // The first range that may reach into the next tile.
};

}  // namespace segreduce::cuda
