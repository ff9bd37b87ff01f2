#pragma once

#include "core/cuda/kernels/async_copy.cuh"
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
    if (base + kItems <= walk_.vector_rows) {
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
  static constexpr int kItems = Tile<Acc>::kItems;

  template <typename AnyStage, typename T>
  __device__ static void CopyVectors(AnyStage& stage, const T* from, int high) {
    const uint4* vectors = reinterpret_cast<const uint4*>(from) + threadIdx.x;
    const int room = high - threadIdx.x * AnyStage::kPerVector;
#pragma unroll
    for (int i = 0; i < 32 * AnyStage::kVectorsPerLane; i += 32) {
      if (i * AnyStage::kPerVector < room) StartCopy(stage.Vector(threadIdx.x, i), vectors + i);
    }
  }

  __device__ void CopyItem(int column, int at, int64_t item) const {
    const int64_t row = walk_.indices ? walk_.indices[item] : item;
    StartCopy(tiles_[column].items.Element(at),
              static_cast<const Item*>(walk_.values) + row * blockDim.y + column);
    if constexpr (Acc::kWeighted) {
      StartCopy(tiles_[column].weights.Element(at), static_cast<const Real*>(walk_.weights) + item);
    }
  }

  // Neighbouring threads take neighbouring elements, whichever warp's column those are.
  __device__ void CopyRows(int64_t first_item, int low, int high) const {
    const unsigned thread = threadIdx.y * 32 + threadIdx.x;
    const int first = __fdividef(thread + 0.5F, blockDim.y);
    const int column = thread - first * blockDim.y;
    if (!Acc::kWeighted && !walk_.indices && low == 0 && high == kItems) {
      const Item* from = static_cast<const Item*>(walk_.values) + first_item * blockDim.y + thread;
#pragma unroll
      for (int i = 0; i < kItems; i += 32, from += 32 * blockDim.y) {
        StartCopy(tiles_[column].items.Element(first, i), from);
      }
      return;
    }
#pragma unroll 4
    for (int at = low + first; at < high; at += 32) CopyItem(column, at, first_item + at);
  }

  // Lists the ranges in the tile, 32 at a time, and copies them whenever the list is full or done.
  __device__ void CopyRanges(int64_t base, int low, int high) {
    const int lane = threadIdx.x;
    auto& table = tiles_[threadIdx.y].ranges;
    int listed = 0;
    for (bool more = true; more;) {
      const int64_t segment = min(segment_ + lane, walk_.segments);
      const int64_t begin = LaterBoundaryAt(walk_.boundaries, segment) - base;
      const int64_t end =
          LaterBoundaryAt(walk_.boundaries, min(segment + 1, walk_.segments)) - base;
      const int64_t shift = walk_.begins[min(segment, walk_.segments - 1)] - begin;
      if (const int64_t ahead = segment_ + 64 + 16 * lane; lane < 4 && ahead < walk_.segments) {
        PrefetchToL2(walk_.boundaries.data + (ahead << walk_.boundaries.log_bytes));
        PrefetchToL2(static_cast<const std::byte*>(walk_.begins.data()) +
                     ahead * walk_.begins.bytes());
      }
      // Empty ranges at the very end wait for the next tile: this block may not own them.
      const unsigned done = __ballot_sync(kWholeWarp, end <= high && begin < high);
      segment_ += __popc(done);
      more = done == kWholeWarp;
      const int from = min(max(begin, int64_t{low}), int64_t{high});
      const int to = min(end, int64_t{high});
      if (__any_sync(kWholeWarp, lane == 0 && to - from == kItems)) {
        return CopyRows(__shfl_sync(kWholeWarp, shift, 0), low, high);
      }

      if (listed == 0) table.starts[lane] = 0;
      __syncwarp();
      const unsigned present = __ballot_sync(kWholeWarp, from < to);
      if (from < to) {
        table.shifts[listed + __popc(present & ~(kWholeWarp << lane))] = shift;
        atomicOr(&table.starts[from / 32], 1U << from % 32);
      }
      listed += __popc(present);
      if (more && listed + 32 <= table.kRanges) continue;
      __syncwarp();
      const int stop = __shfl_sync(kWholeWarp, to, 31);
      if (Acc::kWeighted || walk_.indices) {
        ForEachListed<1>(
            stop, [&](int first, int64_t item) { CopyItem(threadIdx.y, first + lane, item); });
      } else {
        const Item* values = static_cast<const Item*>(walk_.values) + threadIdx.y;
        ForEachListed<8>(stop, [&](int first, int64_t item) {
          StartCopy(tiles_[threadIdx.y].items.Element(lane, first), values + item * blockDim.y);
        });
      }
      __syncwarp();
      listed = 0;
    }
  }

  // Calls copy(first, item) for each listed position first + lane below `stop`. A position finds
  // its range by counting those that start by it.
  template <int kUnroll, typename Copy>
  __device__ void ForEachListed(int stop, Copy copy) const {
    const int lane = threadIdx.x;
    const auto& table = tiles_[threadIdx.y].ranges;
    int started = -1;
#pragma unroll kUnroll
    for (int first = 0; first < kItems; first += 32) {
      const unsigned starts = table.starts[first / 32];
      const int range = started + __popc(starts << (31 - lane));
      if (range >= 0 && first + lane < stop) copy(first, table.shifts[range] + (first + lane));
      started += __popc(starts);
    }
  }

  const Walk& walk_;
  Tile<Acc>* tiles_;
  int64_t segment_;  // The first range that may reach into the next tile.
};

}  // namespace segreduce::cuda
