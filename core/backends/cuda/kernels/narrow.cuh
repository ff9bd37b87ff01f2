#pragma once

#include "core/backends/cuda/kernels/byte_tile.cuh"
#include "core/backends/cuda/kernels/join.cuh"
#include "core/backends/cuda/kernels/segment_ends.cuh"
#include "core/backends/cuda/kernels/stop.cuh"
#include "core/backends/cuda/kernels/tile_loader.cuh"

namespace segreduce::cuda {

// One warp's way through one chunk, a tile at a time. A tile in which no segment ends
// is a plain reduction. Any other takes three phases, none of which depends on the lengths:
//
//   Collect  reads the ends that fall in the tile, and marks them
//   Scan     reduces the run before each mark
//   Emit     gives each segment a lane, so that results are written side by side
template <typename Acc>
class ColumnWalker {
 public:
  using Total = typename Acc::Total;
  using Share = typename Tile<Acc>::Share;

  __device__ ColumnWalker(const Acc& acc, const Walk& walk, const Carries<Total>& carries,
                          Tile<Acc>& tile, const MergePath<true>& path, const Cut& from,
                          const Cut& to)
      : acc_(acc),
        walk_(walk),
        carries_(carries),
        tile_(tile),
        ends_(walk.boundaries, path, from, to),
        at_seam_(blockIdx.x > 0),
        begin_(from.position),
        carry_(Nothing()) {
    tile.Init();
  }

  // Takes in the positions [low, high) of the tile at `base`.
  __device__ void Consume(const Share& share, int64_t base, int low, int high) {
    if (high - low == Tile<Acc>::kItems && !ends_.EndsBy(base, high)) {
      carry_ = Acc::Join(carry_, acc_.Widen(Tile<Acc>::ReduceAll(acc_, share), base));
      return;
    }
    int count;
    do {
      const int64_t first = ends_.segment();
      count = Collect(base, low, high);
      tile_.Scan(acc_, share);
      __syncwarp();
      if (count == 0) {
        carry_ = Acc::Join(carry_, acc_.Widen(tile_.RunOf(low, high), base));
        return;
      }
      Emit(first, count, base);
      low = tile_.boundaries[count];
      begin_ = base + low;
      carry_ = Nothing();
    } while (count == Tile<Acc>::kRound && ends_.EndsBy(base, high));
    carry_ = acc_.Widen(tile_.RunOf(low, high), base);
  }

  // Valid in lane 0.
  __device__ const Total& tail() const { return carry_; }

 private:
  __device__ Total Nothing() const { return acc_.Widen(Acc::Start(), 0); }

  __device__ int Collect(int64_t base, int low, int high) {
    __syncwarp();
    if (threadIdx.x == 0) {
      tile_.boundaries[0] = low;
      tile_.Mark(low);
      tile_.Mark(high);
    }
    const int count =
        ends_.TakeUpTo(base, high, Tile<Acc>::kRound, [&](int i, uint32_t end, bool taken) {
          // Empty segments share a mark, which only one lane may write at a time.
          const bool repeats = (__shfl_up_sync(kWholeWarp, end, 1) == end) & (threadIdx.x > 0);
          __syncwarp();
          if (taken) tile_.boundaries[i + 1] = end;
          if (taken & !repeats) tile_.Mark(end);
        });
    __syncwarp();
    return count;
  }

  __device__ void Emit(int64_t first, int count, int64_t base) {
    const int lane = threadIdx.x;
    const int64_t index = walk_.first_segment + first;
    // Where there are several batches, the first is cut short so that the others fill whole lines.
    const int lead =
        count <= 32 ? count : 32 - (static_cast<unsigned>(walk_.first_segment + first) & 31);
    if (lane < lead) {  // Only lane 0's segment can have begun before this tile.
      const int begin = tile_.boundaries[lane];
      const int end = tile_.boundaries[lane + 1];
      const Total total =
          Acc::Join(lane == 0 ? carry_ : Nothing(), acc_.Widen(tile_.RunOf(begin, end), base));
      const int64_t start = lane == 0 ? begin_ : base + begin;
      if (at_seam_ && lane == 0) {
        carries_.Head(blockIdx.x, 0) = total;
      } else {
        acc_.Finish(total, Cell{index + lane, start, base + end - start});
      }
    }
    at_seam_ = false;
#pragma unroll 1
    for (int i = lead + lane; i < count; i += 32) {
      const int begin = tile_.boundaries[i];
      const int end = tile_.boundaries[i + 1];
      FinishRun(acc_, tile_.RunOf(begin, end), base, Cell{index + i, base + begin, end - begin});
    }
  }

  const Acc& acc_;
  const Walk& walk_;
  const Carries<Total>& carries_;
  Tile<Acc>& tile_;
  SegmentEnds ends_;
  bool at_seam_;   // Whether the open segment may have begun in an earlier block.
  int64_t begin_;  // Of the open segment.
  Total carry_;    // Its items so far.
};

// For one column whose items lie in order. A block is one warp with one chunk. The next tile is
// always on its way to shared memory while this one is reduced from registers.
template <typename Acc>
__global__ void __launch_bounds__(NarrowThreadsResident(sizeof(Tile<Acc>),
                                                        sizeof(typename Acc::Local)),
                                  1)
    NarrowKernel(const __grid_constant__ Acc acc, const __grid_constant__ Walk walk,
                 const __grid_constant__ Carries<typename Acc::Total> carries) {
  constexpr int kItems = Tile<Acc>::kItems;
  __shared__ Tile<Acc> tile;
  const int block = blockIdx.x;

  LetNextKernelStart();
  const MergePath<true> path(walk, gridDim.x);
  Cut from;
  Cut to;
  path.FindTogether(block, block + 1, from, to);

  // Tiles start on whole cache lines.
  int low = from.position % (128 / sizeof(typename Acc::Item));
  int64_t base = from.position - low;
  int rest = static_cast<int>(to.position - base);
  const TileLoader items(walk.values, tile.items);
  const auto start = [&](int64_t at, int high) {
    const int64_t count = static_cast<uint64_t>(walk.value_bytes) / sizeof(typename Acc::Item);
    items.Start(at, high, count);
    if constexpr (Acc::kWeighted) TileLoader(walk.weights, tile.weights).Start(at, high, count);
    __pipeline_commit();
  };
  start(base, min(rest, kItems));
  ColumnWalker<Acc> walker(acc, walk, carries, tile, path, from, to);
  if (gridDim.x > 1 && threadIdx.x == 0) {
    carries.WriteSeam(walk, path, block, from, to);
  }
  do {
    __pipeline_wait_prior(0);
    __syncwarp();
    if (WarpStopped(walk)) break;
    typename Tile<Acc>::Share share{items.Read()};
    if constexpr (Acc::kWeighted) share.weights = TileLoader(walk.weights, tile.weights).Read();
    __syncwarp();
    if (rest > kItems) start(base + kItems, min(rest - kItems, kItems));
    walker.Consume(share, base, low, min(rest, kItems));
    low = 0;
    base += kItems;
    rest -= kItems;
  } while (rest > 0);
  if (gridDim.x > 1 && threadIdx.x == 0) carries.Tail(block, 0) = walker.tail();
}

}  // namespace segreduce::cuda
