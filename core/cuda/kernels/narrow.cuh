#pragma once

#include "core/cuda/kernels/join.cuh"
#include "core/cuda/kernels/tile_loader.cuh"

namespace segreduce::cuda {

// One warp's way through one column of one chunk, a tile at a time. A tile in which no segment ends
// is a plain reduction. Any other takes three phases, none of which depends on the lengths:
//
//   Collect  reads the ends that fall in the tile, and marks them
//   Scan     reduces the run before each mark
//   Emit     gives each segment a lane, so that results are written side by side
//
// Positions within the chunk are below 2^30, so the low half of a boundary is all that is read.
template <typename Acc>
class ColumnWalker {
 public:
  using Total = typename Acc::Total;
  using Share = typename Tile<Acc>::Share;

  // `head` receives the first segment's part, or is null if nothing comes before this chunk.
  __device__ ColumnWalker(const Acc& acc, const Walk& walk, Tile<Acc>& tile, const Cut& from,
                          const Cut& to, Total* head)
      : acc_(acc),
        walk_(walk),
        tile_(tile),
        head_(head),
        segment_(from.segment),
        left_(static_cast<int>(to.segment - from.segment)),
        begin_(from.position),
        carry_(acc.Widen(Acc::Start(), 0)) {
    tile.Init();
    LookAhead(kSegmentsPerRound / 4);
  }

  // Takes in the positions [low, high) of the tile at `base`.
  __device__ void Consume(const Share& share, int64_t base, int low, int high) {
    if (low == 0 && high == Tile<Acc>::kItems && !EndsBy(base, high)) {
      carry_ = Acc::Join(carry_, acc_.Widen(Tile<Acc>::ReduceAll(acc_, share), base));
      return;
    }
    int count;
    do {
      __syncwarp();
      if (threadIdx.x == 0) {
        tile_.boundaries[0] = low;
        tile_.Mark(low);
        tile_.Mark(high);
      }
      count = Collect(static_cast<uint32_t>(base), high);
      const int64_t first = segment_;
      segment_ += count;
      left_ -= count;
      LookAhead(count);
      __syncwarp();
      tile_.Scan(acc_, share);
      __syncwarp();
      Emit(first, count, base);
      low = tile_.boundaries[count];
    } while (count == kSegmentsPerRound && EndsBy(base, high));

    const Total rest = acc_.Widen(tile_.RunOf(low, high), base);
    carry_ = count > 0 ? rest : Acc::Join(carry_, rest);
  }

  // Valid in lane 0.
  __device__ const Total& tail() const { return carry_; }

 private:
  __device__ const std::byte* AddressOfEnd(int i) const {
    return walk_.boundaries.data + ((segment_ + 1) << walk_.boundaries.log_bytes) +
           (i << walk_.boundaries.log_bytes);
  }

  // The low half of the end of the i-th segment from here.
  __device__ uint32_t End(int i) const {
    if (walk_.boundaries.data == nullptr) {
      return (uint32_t(segment_) + i + 1) * uint32_t(walk_.boundaries.fixed_length);
    }
    return __ldg(reinterpret_cast<const uint32_t*>(AddressOfEnd(i)));
  }

  __device__ bool EndsBy(int64_t base, int high) const {
    return left_ > 0 && next_end_ - static_cast<uint32_t>(base) <= high;
  }

  // Expects the next tile to have about as many segments as the last.
  __device__ void LookAhead(int count) {
    if (left_ > 0) next_end_ = End(0);
    const int ahead = (threadIdx.x + 1) * 128 >> walk_.boundaries.log_bytes;
    if (walk_.boundaries.data != nullptr && ahead < min(left_, count + 96)) {
      PrefetchToL2(AddressOfEnd(ahead));
    }
  }

  template <int kBatches>
  __device__ bool CollectBatches(uint32_t base, uint32_t high, int& count) {
    const int first = count + threadIdx.x;
    const int most = min(left_, kSegmentsPerRound);
    uint32_t ends[kBatches];
#pragma unroll
    for (int i = 0; i < kBatches; ++i) {
      ends[i] = first + 32 * i < most ? End(first + 32 * i) : base - 1;
    }
    unsigned inside;
#pragma unroll
    for (int i = 0; i < kBatches; ++i) {
      const uint32_t end = ends[i] - base;
      // Empty segments share a mark, which only one lane may write at a time.
      const bool marks = __shfl_up_sync(kWholeWarp, end, 1) != end || threadIdx.x == 0;
      __syncwarp();
      if (end <= high) {
        tile_.boundaries[first + 32 * i + 1] = end;
        if (marks) tile_.Mark(end);
      }
      inside = __ballot_sync(kWholeWarp, end <= high);
      count += __popc(inside);
    }
    return inside == kWholeWarp && count < most;
  }

  __device__ int Collect(uint32_t base, uint32_t high) {
    int count = 0;
    for (bool more = CollectBatches<1>(base, high, count); more;) {
      more = CollectBatches<4>(base, high, count);
    }
    return count;
  }

  __device__ void Emit(int64_t first, int count, int64_t base) {
    if (count == 0) return;
    const int64_t index = (walk_.first_segment + first) * walk_.width + threadIdx.y;
    if (threadIdx.x == 0) {  // Only the first segment can have begun before this tile.
      const int end = tile_.boundaries[1];
      const Total total =
          Acc::Join(carry_, acc_.Widen(tile_.RunOf(tile_.boundaries[0], end), base));
      if (head_ != nullptr) {
        *head_ = total;
      } else {
        acc_.Finish(total, Cell{index, begin_, base + end - begin_});
      }
    }
#pragma unroll 2
    for (int i = threadIdx.x + 1; i < count; i += 32) {
      const int begin = tile_.boundaries[i];
      const int end = tile_.boundaries[i + 1];
      FinishRun(acc_, tile_.RunOf(begin, end), base,
                Cell{index + i * blockDim.y, base + begin, end - begin});
    }
    head_ = nullptr;
    begin_ = base + tile_.boundaries[count];
    carry_ = acc_.Widen(Acc::Start(), 0);
  }

  const Acc& acc_;
  const Walk& walk_;
  Tile<Acc>& tile_;
  Total* head_;
  int64_t segment_;  // The open one.
  int left_;         // How many more segments end in this chunk.
  uint32_t next_end_ = 0;
  int64_t begin_;  // Of the open segment.
  Total carry_;    // Its items so far.
};

// For rows of a few columns. A block is one chunk, with a warp for each column. The next tile is
// always on its way to shared memory while this one is reduced from registers.
template <typename Acc>
__global__ void __launch_bounds__(32 * kNarrowMaxWidth, sizeof(typename Acc::Local) <= 8 ? 4 : 2)
    NarrowKernel(const __grid_constant__ Acc acc, const __grid_constant__ Walk walk,
                 const Carries<typename Acc::Total> carries) {
  constexpr int kItems = Tile<Acc>::kItems;
  extern __shared__ uint4 shared[];
  auto* tiles = reinterpret_cast<Tile<Acc>*>(shared);
  Tile<Acc>& tile = tiles[threadIdx.y];
  const int block = blockIdx.x;

  const MergePath path(walk, gridDim.x);
  Cut from;
  Cut to;
  path.FindTogether(block, block + 1, from, to);

  // Tiles start on whole cache lines.
  int low = from.position % (128 / sizeof(typename Acc::Item));
  int64_t base = from.position - low;
  int rest = static_cast<int>(to.position - base);
  TileLoader<Acc> loader(walk, tiles, from.segment);
  ColumnWalker<Acc> walker(acc, walk, tile, from, to,
                           block > 0 ? &carries.Head(block, threadIdx.y) : nullptr);
  loader.Start(base, low, min(rest, kItems));
  if (gridDim.x > 1 && threadIdx.x == 0 && threadIdx.y == 0) {
    carries.WriteSeam(walk, path, block, 1, from, to);
  }
  do {
    loader.Wait();
    __syncthreads();
    const auto share = tile.Read();
    __syncthreads();
    if (rest > kItems) loader.Start(base + kItems, 0, min(rest - kItems, kItems));
    walker.Consume(share, base, low, min(rest, kItems));
    low = 0;
    base += kItems;
    rest -= kItems;
  } while (rest > 0);
  if (gridDim.x > 1 && threadIdx.x == 0) carries.Tail(block, threadIdx.y) = walker.tail();
}

}  // namespace segreduce::cuda
