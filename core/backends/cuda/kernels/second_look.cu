// The second look, in three sizes: a lane takes a short cell and a warp a longer one. The longest
// are cut into pieces for a second kernel. Both kernels end at once if nothing was doubted.

#include <algorithm>
#include <cub/util_ptx.cuh>
#include <cuda/atomic>

#include "core/backends/cuda/kernels/launch.h"
#include "core/backends/cuda/kernels/merge_path.cuh"
#include "core/backends/cuda/kernels/overlap.cuh"
#include "core/backends/cuda/kernels/stop.cuh"

namespace segreduce::cuda {
namespace {

using State = SecondLook::State;

constexpr int kThreads = 128;
constexpr int kBlocksPerMultiprocessor = 4;
constexpr int kCellsInFlight = 24;
constexpr int kMostForLane = 64;
constexpr int kMostPiecesOfCell = 4096;  // One warp joins them.

// Their order in the list is chance, but a cell's pieces lie together and depend on its length
// alone, so results repeat.
struct Piece {
  int64_t cell;
  int number;
  unsigned finished;  // In a cell's first piece, how many of them are.
  State state;
};

struct Pieces {
  // A cell has fewer than 2 * length / threshold pieces, so they always fit.
  explicit Pieces(const Walk& walk)
      : list(static_cast<Piece*>(walk.carries)),
        threshold(std::max<int64_t>(
            1024,
            1 + static_cast<int64_t>(2.0 * double(walk.most_steps) * double(walk.width) /
                                     std::max<int64_t>(walk.carry_bytes / sizeof(Piece), 1)))) {}

  __device__ int64_t ItemsIn(int64_t length) const {
    return max(threshold, length / kMostPiecesOfCell);
  }
  __device__ int CountOf(int64_t length) const {
    return static_cast<int>((length - 1) / ItemsIn(length) + 1);
  }

  Piece* list;
  int64_t threshold;  // The longest cell that is not cut.
};

// Wherever the pass's own kernel took the segments from.
__device__ Extent ItemsOf(const Walk& walk, int64_t segment) {
  if (walk.ends) return ExtentOf(walk, segment);
  const int64_t begin = AnyBoundaryAt(walk.boundaries, segment);
  const int64_t end = AnyBoundaryAt(walk.boundaries, segment + 1);
  return walk.begins ? Extent{walk.begins[segment], walk.begins[segment] + end - begin}
                     : Extent{begin, end};
}

__device__ __noinline__ State ReduceEvery(int step, const SecondLook& look, const Walk& walk,
                                          Extent extent, int64_t column) {
  State state{};
  for (int64_t item = extent.begin; item < extent.end; item += step) {
    look.Add(state, item, column);
    if (look.Settled(state) || Stopped(walk)) break;
  }
  return state;
}

// Lane 0 gets the result.
__device__ __noinline__ State JoinLanes(const SecondLook& look, State state) {
#pragma unroll 1
  for (int distance = 1; distance < 32; distance *= 2) {
    state = look.Join(state, cub::ShuffleDown<32>(state, distance, 31, kWholeWarp));
  }
  return state;
}

__device__ __noinline__ void Finish(const SecondLook& look, const Walk& walk, const State& state,
                                    int64_t cell) {
  look.Finish(state, walk.first_segment * walk.width + cell);
}

// For a whole warp, whose lanes have neighbouring cells.
__device__ void Redo(const SecondLook& look, const Walk& walk, const Pieces& pieces, int64_t cell,
                     bool doubted) {
  const int lane = threadIdx.x % 32;
  const Extent extent =
      doubted ? ItemsOf(walk, walk.width == 1 ? cell : cell / walk.width) : Extent{};
  const int64_t length = extent.end - extent.begin;
  // An empty segment's result is often NaN, but never wrong.
  if (length > 0 && length <= kMostForLane) {
    Finish(look, walk, ReduceEvery(1, look, walk, extent, cell % walk.width), cell);
  }
  for (unsigned rest = __ballot_sync(kWholeWarp, length > kMostForLane); rest != 0;
       rest &= rest - 1) {
    const int owner = __ffs(rest) - 1;
    const int64_t its_cell = cell - lane + owner;
    const auto [begin, end] = cub::ShuffleIndex<32>(extent, owner, kWholeWarp);
    if (end - begin <= pieces.threshold) {
      const State state =
          JoinLanes(look, ReduceEvery(32, look, walk, {begin + lane, end}, its_cell % walk.width));
      if (lane == 0) Finish(look, walk, state, its_cell);
    } else {
      const int count = pieces.CountOf(end - begin);
      const unsigned first =
          __shfl_sync(kWholeWarp, lane == 0 ? atomicAdd(&walk.flags->listed, count) : 0, 0);
      for (int i = lane; i < count; i += 32) pieces.list[first + i] = {its_cell, i};
    }
  }
}

// One NaN is enough to start it, so it must pass over the other cells at the speed of memory.
__global__ void __launch_bounds__(kThreads)
    CellKernel(const __grid_constant__ SecondLook look, const __grid_constant__ Walk walk,
               const Pieces pieces) {
  LetNextKernelStart();
  AwaitLastKernel();
  if (walk.flags->doubted == 0) return;
  const int64_t base = walk.first_segment * walk.width;
  const int64_t cells = walk.segments * walk.width;
  const int stride = gridDim.x * kThreads;
  for (int64_t first = blockIdx.x * kThreads + threadIdx.x; first - threadIdx.x % 32 < cells;
       first += kCellsInFlight * stride) {
    const uint32_t doubted = look.DoubtedAmong<kCellsInFlight>(base + first, stride, base + cells);
    if (WarpStopped(walk, /*certain=*/true)) return;
    if (!__any_sync(kWholeWarp, doubted != 0)) continue;
#pragma unroll 1
    for (int i = 0; i < kCellsInFlight; ++i) {
      if (__any_sync(kWholeWarp, doubted >> i & 1))
        Redo(look, walk, pieces, first + i * stride, doubted >> i & 1);
    }
  }
}

// A warp takes one piece. The last to finish one of a cell's joins them.
__global__ void __launch_bounds__(kThreads)
    PieceOfCellKernel(const __grid_constant__ SecondLook look, const __grid_constant__ Walk walk,
                      const Pieces pieces) {
  AwaitLastKernel();
  const int lane = threadIdx.x % 32;
  for (unsigned task = (blockIdx.x * kThreads + threadIdx.x) / 32; task < walk.flags->listed;
       task += gridDim.x * kThreads / 32) {
    if (WarpStopped(walk, /*certain=*/true)) return;
    Piece& piece = pieces.list[task];
    const auto [begin, end] = ItemsOf(walk, piece.cell / walk.width);
    const int64_t items = pieces.ItemsIn(end - begin);
    const int64_t from = begin + piece.number * items;
    State state = JoinLanes(look, ReduceEvery(32, look, walk, {from + lane, min(from + items, end)},
                                              piece.cell % walk.width));
    const int count = pieces.CountOf(end - begin);
    Piece* const first = &piece - piece.number;
    bool last = false;
    if (lane == 0) {
      piece.state = state;
      ::cuda::atomic_ref<unsigned, ::cuda::thread_scope_device> finished(first->finished);
      last = finished.fetch_add(1, ::cuda::memory_order_acq_rel) == count - 1;
    }
    __syncwarp();
    if (!__any_sync(kWholeWarp, last)) continue;
    state = {};
    for (int i = lane; i < count; i += 32) state = look.Join(state, first[i].state);
    state = JoinLanes(look, state);
    if (lane == 0) Finish(look, walk, state, piece.cell);
  }
}

}  // namespace

cudaError_t LaunchSecondLook(const SecondLook& look, const Walk& walk, const Queue& queue) {
  const Pieces pieces(walk);
  const int most_blocks = queue.multiprocessors * kBlocksPerMultiprocessor;
  const int64_t blocks = std::min<int64_t>(walk.segments * walk.width / kThreads + 1, most_blocks);
  const cudaError_t error =
      LaunchOverlapped(CellKernel, blocks, kThreads, queue, look, walk, pieces);
  if (error != cudaSuccess || walk.longest <= pieces.threshold) return error;
  return LaunchOverlapped(PieceOfCellKernel, most_blocks, kThreads, queue, look, walk, pieces);
}

}  // namespace segreduce::cuda
