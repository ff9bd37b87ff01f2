#pragma once

#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "core/backends/cuda/kernels/merge_path.cuh"
#include "core/backends/cuda/kernels/overlap.cuh"
#include "core/backends/cuda/kernels/tuning.h"
#include "core/ops/accumulator.h"

namespace segreduce::cuda {

// The segment that is open where a block begins.
struct alignas(16) Seam {
  int64_t segment;
  int64_t begin;
  int64_t length;
  int first_block;  // The one in which the segment began.
  int closes;       // Whether the segment ends in this block.
};

// What blocks leave of the segments that they share. A block's head is its part of the segment at
// its seam, if that ends in the block; its tail is its part of the segment that is open at its end.
template <typename Total>
struct Carries {
  static constexpr int64_t BytesPerBlock(int64_t width) {
    return sizeof(Seam) + 2 * width * sizeof(Total);
  }

  Carries(const Walk& walk, int blocks)
      : blocks(blocks),
        seams(static_cast<Seam*>(walk.carries)),
        heads(reinterpret_cast<Total*>(seams + blocks)),
        tails(heads + blocks * walk.width) {}

  __device__ Total& Head(int block, int64_t column) const { return heads[column * blocks + block]; }
  __device__ Total& Tail(int block, int64_t column) const { return tails[column * blocks + block]; }

  __device__ void WriteSeam(const Walk& walk, const auto& path, int block, const Cut& from,
                            const Cut& to) const {
    Seam seam{from.segment, 0, 0, block, from.segment < to.segment};
    if (from.segment < walk.segments) {
      seam.begin = path.Boundary(from.segment);
      seam.length = path.Boundary(from.segment + 1) - seam.begin;
      seam.first_block = static_cast<int>(path.ChunkOf({from.segment, seam.begin}));
    }
    seams[block] = seam;
  }

  int blocks;
  Seam* seams;
  Total* heads;
  Total* tails;
};

// Finishes the segment at each seam, by a segmented scan of the tails. One thread stands for one
// column of one block.
template <typename Acc>
__global__ void __launch_bounds__(kJoinThreads)
    JoinKernel(const __grid_constant__ Acc acc, const __grid_constant__ Walk walk,
               const Carries<typename Acc::Total> carries) {
  using Total = typename Acc::Total;
  struct Run {
    Total total;
    int restarts;
  };
  using Reduce = cub::BlockReduce<Total, kJoinThreads>;
  using Scan = cub::BlockScan<Run, kJoinThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Reduce::TempStorage reduce_storage;
  __shared__ typename Scan::TempStorage scan_storage;
  LetNextKernelStart();
  AwaitLastKernel();

  const Total nothing = acc.Widen(Acc::Start(), 0);
  const int first = blockIdx.x * kJoinThreads;
  const int at = first + threadIdx.x;
  const int block = at % carries.blocks;
  const int column = at / carries.blocks;
  const int first_block = first % carries.blocks;
  const int earlier = first_block - carries.seams[first_block].first_block;
  const Seam seam = column < walk.width ? carries.seams[block] : Seam{};
  Run run{column < walk.width ? carries.tails[at] : nothing, seam.closes || block == 0};
  const Total head = seam.closes && block > 0 ? carries.heads[at] : nothing;
  if (!__syncthreads_or(seam.closes)) return;

  // The first segment here may have begun any number of blocks back.
  Total before = nothing;
#pragma unroll 8
  for (int i = first - earlier + threadIdx.x; i < first; i += kJoinThreads) {
    before = Acc::Join(before, carries.tails[i]);
  }
  before = Reduce(reduce_storage).Reduce(before, [](Total a, Total b) { return Acc::Join(a, b); });
  if (threadIdx.x == 0 && !run.restarts) run.total = Acc::Join(before, run.total);

  Scan(scan_storage).ExclusiveScan(run, run, [](const Run& a, const Run& b) {
    return b.restarts ? b : Run{Acc::Join(a.total, b.total), a.restarts};
  });
  if (seam.closes && block > 0) {
    acc.Finish(
        Acc::Join(threadIdx.x == 0 ? before : run.total, head),
        Cell{(walk.first_segment + seam.segment) * walk.width + column, seam.begin, seam.length});
  }
}

}  // namespace segreduce::cuda
