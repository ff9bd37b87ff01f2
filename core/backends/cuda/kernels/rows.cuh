#pragma once

#include <utility>

#include "core/backends/cuda/kernels/join.cuh"
#include "core/backends/cuda/kernels/row_tile.cuh"
#include "core/backends/cuda/kernels/stop.cuh"

namespace segreduce::cuda {

// One thread's part in reducing a tile. Its group takes a segment at a time, so neighbouring
// threads write neighbouring results. The groups of a warp wait for each other, and so segments
// are taken with others of their kind:
//
//   tiny    as they come
//   longer  from a list, after those
//   long    from that list too, but only up to a multiple of run_rows. Every group has reduced one
//           run of the tile by then, and a tree has merged the runs of each such segment.
template <typename Acc, int kColumns, bool kByRows>
class RowReducer {
 public:
  using Item = typename Acc::Item;
  using Local = typename Acc::Local;
  using Total = typename Acc::Total;
  using Tile = RowTile<Item, typename Acc::Real, kByRows>;

  __device__ RowReducer(const Acc& acc, const Walk& walk, const RowTiling& tiling,
                        const Carries<Total>& carries, const Tile& tile, int block,
                        int64_t first_column, int columns)
      : acc_(acc),
        walk_(walk),
        tiling_(tiling),
        carries_(carries),
        tile_(tile),
        block_(block),
        group_(threadIdx.x / tiling.lanes),
        lane_(threadIdx.x - group_ * tiling.lanes),
        lane_place_(Held(lane_ * sizeof(Item))),
        column_bytes_(Held(tiling.lanes * sizeof(Item))),
        pitch_(Held(tiling.pitch)),
        column_(first_column + lane_),
        reach_(columns - lane_),
        at_seam_(block > 0) {
    if (!KeepsCarry()) return;
#pragma unroll
    for (int c = 0; c < kColumns; ++c) Carry(c) = acc.Widen(Acc::Start(), 0);
  }

  // For the whole block. `listed` is in shared memory, and starts as 0.
  __device__ void Reduce(int& listed) {
    auto* const list = Tile::template Shared<uint16_t>(tiling_.at.listed);
    const bool active = group_ < tiling_.groups;
    const int64_t first_cell = (walk_.first_segment + tile_.at().segment) * walk_.width + column_;
#pragma unroll 1
    for (int segment = 1 + group_; active && segment < tile_.closed(); segment += tiling_.groups) {
      const int begin = tile_.Boundary(segment);
      const int end = tile_.Boundary(segment + 1);
      if (end - begin <= tiling_.tiny_rows) {
        Finish(ReduceRows</*kAtOnce=*/1>(segment, begin, end), first_cell, segment, begin, end);
      } else if (lane_ == 0) {
        list[atomicAdd(&listed, 1)] = segment;
      }
    }
    ReduceRuns();
    if (KeepsCarry()) ReduceEdges(first_cell);
#pragma unroll 1
    for (int i = group_; active && i < listed; i += tiling_.groups) {
      const int segment = list[i];
      const int begin = tile_.Boundary(segment);
      const int end = tile_.Boundary(segment + 1);
      Finish(ReduceSegment(segment, begin, end), first_cell, segment, begin, end);
    }
  }

  __device__ void LeaveTail() const {
    if (!KeepsCarry()) return;
#pragma unroll 1
    for (int c = 0; c < kColumns && Has(c); ++c) {
      carries_.Tail(block_, column_ + c * tiling_.lanes) = Carry(c);
    }
  }

 private:
  static constexpr int kRowsAtOnce = (sizeof(Local) > 8 ? 4 : 8) / (kColumns > 1 ? 2 : 1);
  static constexpr bool kCounts = requires(Acc acc) { acc.AddAfter(Local{}, Item{}, 1); };
  struct Locals {
    Local of[kColumns];
  };

  __device__ bool Has(int c) const {
    return kColumns == 1 ? reach_ > 0 : c * tiling_.lanes < reach_;
  }
  // The last group has the least of the list to do.
  __device__ bool KeepsCarry() const { return group_ == tiling_.groups - 1; }
  // The open segment's rows in earlier tiles.
  __device__ Total& Carry(int c) const {
    return Tile::template Shared<Total>(tiling_.at.carry)[c * tiling_.lanes + lane_];
  }
  __device__ Local& Partial(int c, int group) const {
    return Tile::template Shared<Local>(
        tiling_.at.partials)[c * kRowThreads + group * tiling_.lanes + lane_];
  }

  template <int kAtOnce>
  __device__ Locals ReduceRows(int segment, int begin, int end) const {
    Locals locals;
#pragma unroll
    for (Local& local : locals.of) local = Acc::Start();
    int row = begin;
    int next_place = kByRows ? 0 : tile_.OriginOf(segment) + begin * pitch_ + lane_place_;
    const auto add_row = [&](bool is_first) {
      const int place = kByRows ? tile_.PlaceOf(row) + lane_place_ : next_place;
      const typename Acc::Real weight = Acc::kWeighted ? tile_.WeightOf(row) : 1;
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const Item item = *Tile::template Shared<Item>(place + c * column_bytes_);
        if constexpr (kCounts) {
          if (!is_first) {
            locals.of[c] = acc_.AddAfter(locals.of[c], item, row - begin);
            continue;
          }
        }
        locals.of[c] = acc_.Add(locals.of[c], item, row, weight);
      }
      next_place += pitch_;
      ++row;
    };
    if (kCounts && row < end) add_row(true);
#pragma unroll 1
    while (kAtOnce > 1 && row <= end - kAtOnce) {
#pragma unroll
      for (int i = 0; i < kAtOnce; ++i) add_row(false);
    }
#pragma unroll 1
    while (row < end) add_row(false);
    return locals;
  }

  __device__ void MergePartials(Locals& locals, int group) const {
#pragma unroll
    for (int c = 0; c < kColumns; ++c) locals.of[c] = Acc::Merge(locals.of[c], Partial(c, group));
  }

  // Leaves the sum of a long segment's runs as the partial of the first. Ends with a barrier.
  __device__ void ReduceRuns() const {
    const int run = tiling_.run_rows.value;
    if (tiling_.groups == 1 || walk_.longest <= tiling_.long_rows) return __syncthreads();
    const int first = group_ * run;
    const int segment = tile_.SegmentOf(first);
    const int begin = tile_.Boundary(segment);
    const int end = tile_.Boundary(segment + 1);
    const int rank = Divide(first - begin, tiling_.run_rows);
    bool holds = first < end && end - begin > tiling_.long_rows;
    Locals locals = ReduceRows<kRowsAtOnce>(segment, first, holds ? min(first + run, end) : 0);
#pragma unroll 1
    for (int apart = 1;; apart *= 2) {
      const bool merges = holds && (rank & apart) == 0 && first + apart * run < end;
      if (holds && !merges) {
#pragma unroll
        for (int c = 0; c < kColumns; ++c) Partial(c, group_) = locals.of[c];
      }
      holds = merges;
      if (!__syncthreads_or(merges)) return;
      if (merges) MergePartials(locals, group_ + apart);
    }
  }

  __device__ Locals ReduceSegment(int segment, int begin, int end) const {
    const int run = tiling_.run_rows.value;
    const bool is_long = end - begin > tiling_.long_rows;
    const int first_run = Divide(begin + run - 1, tiling_.run_rows);
    Locals locals = ReduceRows<kRowsAtOnce>(segment, begin, is_long ? first_run * run : end);
    if (is_long) MergePartials(locals, first_run);
    return locals;
  }

  __device__ void Finish(const Locals& locals, int64_t first_cell, int segment, int begin,
                         int end) const {
    const Cell cell{first_cell + segment * walk_.width, begin, end - begin};
    FinishEach(locals, cell, std::make_integer_sequence<int, kOpSlots>());
  }

  // Asks once for all columns what is wanted, and has the compiler drop the accumulator's asking.
  template <int... kSlots>
  __device__ void FinishEach(const Locals& locals, const Cell& cell,
                             std::integer_sequence<int, kSlots...>) const {
    (FinishOne<static_cast<Op>(kSlots)>(locals, cell), ...);
  }
  template <Op kOp>
  __device__ void FinishOne(const Locals& locals, Cell cell) const {
    if constexpr ((Acc::kResults & kOpBits<kOp>) != 0) {
      if (!acc_.Wants(kOp)) return;
      Acc only = acc_;
      only.pass.wanted = kOpBits<kOp>;
      only.pass.largest = kOp == Op::kMax;
#pragma unroll
      for (int c = 0; c < kColumns; ++c, cell.index += tiling_.lanes) {
        if (Has(c)) FinishRun(only, locals.of[c], 0, cell);
      }
    }
  }

  // The first segment, and then the open one if that is another.
  __device__ void ReduceEdges(int64_t first_cell) {
    const int64_t base = tile_.at().position;
#pragma unroll 1
    for (int segment = 0;; segment = tile_.closed()) {
      const int end = tile_.Boundary(segment + 1);
      const Locals locals = ReduceSegment(segment, tile_.Boundary(segment), end);
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        const Total more = acc_.Widen(locals.of[c], base);
        Carry(c) = segment == 0 ? Acc::Join(Carry(c), more) : more;
      }
      if (segment == tile_.closed()) return;
#pragma unroll 1
      for (int c = 0; c < kColumns && Has(c); ++c) {
        const int apart = c * tiling_.lanes;
        if (at_seam_) {
          carries_.Head(block_, column_ + apart) = Carry(c);
        } else {
          acc_.Finish(Carry(c),
                      Cell{first_cell + apart, tile_.begin(), base + end - tile_.begin()});
        }
      }
      at_seam_ = false;
    }
  }

  const Acc& acc_;
  const Walk& walk_;
  const RowTiling& tiling_;
  const Carries<Total>& carries_;
  const Tile& tile_;
  const int block_;
  const int group_;
  const int lane_;
  const int lane_place_;
  const int column_bytes_;  // Between two of a lane's columns.
  const int pitch_;
  const int64_t column_;  // The lane's first.
  const int reach_;       // From there to the strip's end.
  bool at_seam_;          // Whether the open segment may have begun in an earlier block.
};

// A block takes one strip of one chunk, a tile at a time. While it waits for one, the other blocks
// of its multiprocessor work on theirs.
template <typename Acc, int kColumns, bool kByRows>
__global__ void __launch_bounds__(kRowThreads,
                                  RowBlocksResident(kColumns * sizeof(typename Acc::Local)))
    RowKernel(const __grid_constant__ Acc acc, const __grid_constant__ Walk walk,
              const __grid_constant__ Carries<typename Acc::Total> carries,
              const __grid_constant__ RowTiling tiling) {
  using Reducer = RowReducer<Acc, kColumns, kByRows>;
  __shared__ int listed;
  const int block = blockIdx.x / tiling.strips;
  const int64_t first_column = int64_t{tiling.strip_columns} * (blockIdx.x % tiling.strips);
  const int columns = min(walk.width - first_column, int64_t{tiling.strip_columns});

  LetNextKernelStart();
  const MergePath<false> path(walk, carries.blocks);
  Cut from;
  Cut to;
  path.FindTogether(block, block + 1, from, to);
  if (carries.blocks > 1 && first_column == 0 && threadIdx.x == 0) {
    carries.WriteSeam(walk, path, block, from, to);
  }
  typename Reducer::Tile tile(walk, tiling, first_column, columns, from, to,
                              path.Boundary(from.segment));
  Reducer reducer(acc, walk, tiling, carries, tile, block, first_column, columns);
  bool certain = true;
  do {
    if (__syncthreads_or(Stopped(walk, certain))) break;
    certain = false;
    if (threadIdx.x == 0) listed = 0;
    tile.Load(Acc::kWeighted);
    reducer.Reduce(listed);
  } while (tile.Advance());
  if (carries.blocks > 1) reducer.LeaveTail();
}

}  // namespace segreduce::cuda
