#pragma once

#include <cuda/atomic>

#include "core/backends/cuda/kernels/async_copy.cuh"
#include "core/backends/cuda/kernels/short.cuh"

// For one column in scattered ranges of any lengths. Each lane of a warp starts on a range of its
// own, and teams of lanes finish the few that last longer. The longest ranges are put off, and cut
// into pieces for a second kernel.
namespace segreduce::cuda {

// The ranges that were put off. Their order in the list is chance, but each one's pieces depend on
// its length alone and are joined in a fixed order, so results repeat.
template <typename Total>
struct LongRanges {
  struct alignas(16) Piece {
    int64_t segment;
    int number;
  };

  // A range has at most length / threshold pieces, so they always fit.
  LongRanges(const Walk& walk, int64_t least_threshold) {
    constexpr int64_t kSlotBytes = sizeof(Piece) + sizeof(Total) + sizeof(unsigned);
    const int64_t slots = (walk.carry_bytes - int64_t{sizeof(Piece)}) / kSlotBytes;
    threshold = std::max(least_threshold, walk.most_steps / (slots + 1) + 1);
    listed = static_cast<unsigned*>(walk.carries);
    pieces = static_cast<Piece*>(walk.carries) + 1;
    totals = reinterpret_cast<Total*>(pieces + slots);
    finished = reinterpret_cast<unsigned*>(totals + slots);
  }

  __device__ int64_t ItemsPerPiece(int64_t length) const {
    return (max(kThresholdsPerPiece * threshold, length / kMostPiecesOfRange) + 255) &
           ~int64_t{255};
  }
  __device__ int PiecesOf(int64_t length) const {
    return static_cast<int>(DivideUp(length, ItemsPerPiece(length)));
  }

  // For a whole warp. Lists the segment of each lane that gives a length.
  __device__ void List(int64_t segment, int64_t length) const {
    const int count = length > 0 ? PiecesOf(length) : 0;
    const unsigned first = count > 0 ? atomicAdd(listed, count) : 0;
    if (count > 0) finished[first] = 0;
    for (unsigned rest = __ballot_sync(kWholeWarp, count > 0); rest != 0; rest &= rest - 1) {
      const auto [its_segment, its_first, its_count] =
          cub::ShuffleIndex<32>(Entry{segment, first, count}, __ffs(rest) - 1, kWholeWarp);
#pragma unroll 1
      for (int i = threadIdx.x % 32; i < its_count; i += 32)
        pieces[its_first + i] = {its_segment, i};
    }
  }

  struct Entry {
    int64_t segment;
    unsigned first;
    int count;
  };

  int64_t threshold;  // The longest range that is not put off.
  unsigned* listed;
  Piece* pieces;
  Total* totals;
  unsigned* finished;  // How many of a range's pieces are, at its first.
};

struct alignas(16) Portion {
  int64_t begin;
  int length;
};

// For a whole warp, in which `unfinished` are the lanes that bring a portion. The first few of
// those each get a team of lanes. Cuts each portion down to what was reduced of it.
template <typename Acc>
__device__ typename Acc::Local ReduceByTeams(const Acc& acc, const Walk& walk, unsigned unfinished,
                                             Portion& portion) {
  constexpr int kTeams = 32 / kTeamLanes;
  constexpr int kMostPerLane = 32;
  __shared__ Portion portions[kShortThreads];
  Portion* const ours = portions + (threadIdx.x & ~31U);
  const int lane = threadIdx.x % 32;
  // The finished come last, so that a spare team finds an empty portion.
  const int before = __popc(unfinished & ~(kWholeWarp << lane));
  const int rank = portion.length > 0 ? before : 31 - (lane - before);
  portion.length = rank < kTeams ? min(portion.length, kMostPerLane * kTeamLanes) : 0;
  ours[rank] = portion;
  __syncwarp();
  const auto [begin, length] = ours[lane / kTeamLanes];
  __syncwarp();
  // Otherwise each batch of loads would wait for memory in turn.
  if (const int ahead = lane % kTeamLanes * kMostPerLane; ahead < length) {
    PrefetchToL2(static_cast<const typename Acc::Item*>(walk.values) + begin + ahead);
  }
  auto local = ReduceLane<kMostPerLane>(acc, walk, begin, length, lane % kTeamLanes, kTeamLanes);
#pragma unroll(sizeof(local) <= 8 ? 5 : 1)
  for (int distance = 1; distance < kTeamLanes; distance *= 2) {
    local = Acc::Merge(local, cub::ShuffleDown<32>(local, distance, 31, kWholeWarp));
  }
  return cub::ShuffleIndex<32>(local, rank % kTeams * kTeamLanes, kWholeWarp);
}

// For a whole warp, each of whose lanes may bring some items.
template <typename Acc>
__device__ typename Acc::Total ReduceInRounds(const Acc& acc, const Walk& walk, Portion rest) {
  auto total = acc.Widen(Acc::Start(), 0);
  while (const unsigned unfinished = __ballot_sync(kWholeWarp, rest.length > 0)) {
    if (WarpStopped(walk)) break;
    Portion portion = rest;
    typename Acc::Local local;
    if (__popc(unfinished) > kMostForTeams) {
      portion.length = min(rest.length, kShortInFlight);
      local = ReduceLane<kShortInFlight>(acc, walk, rest.begin, portion.length, 0, 1);
    } else {
      local = ReduceByTeams(acc, walk, unfinished, portion);
    }
    if (portion.length > 0) total = Acc::Join(total, acc.Widen(local, rest.begin));
    rest.begin += portion.length;
    rest.length -= portion.length;
  }
  return total;
}

// One lane in every `lanes` brings a range.
template <typename Acc>
__global__ void __launch_bounds__(kShortThreads, UnevenBlocksResident(sizeof(typename Acc::Item),
                                                                      sizeof(typename Acc::Local)))
    UnevenKernel(const __grid_constant__ Acc acc, const __grid_constant__ Walk walk,
                 const __grid_constant__ LongRanges<typename Acc::Total> long_ranges, int lanes) {
  const int thread = blockIdx.x * kShortThreads + threadIdx.x;
  const bool brings = thread % lanes == 0;
  const int stride = gridDim.x * kShortThreads / lanes;
  if (WarpStopped(walk, /*certain=*/true)) return;
  int64_t segment = thread / lanes;
  Extent next = ExtentOf(walk, segment);
  for (; __any_sync(kWholeWarp, segment < walk.segments) && !WarpStopped(walk); segment += stride) {
    const auto [begin, end] = next;
    next = ExtentOf(walk, segment + stride);
    const bool put_off = end - begin > long_ranges.threshold;
    if (__any_sync(kWholeWarp, put_off))
      long_ranges.List(segment, put_off && brings ? end - begin : 0);
    const bool owns = brings && !put_off && segment < walk.segments;
    const auto total = ReduceInRounds(acc, walk, {begin, owns ? static_cast<int>(end - begin) : 0});
    if (owns) acc.Finish(total, Cell{segment, begin, end - begin});
  }
}

// Lane 0 gets the result.
template <typename Acc>
__device__ typename Acc::Total ReduceByWarp(const Acc& acc, const Walk& walk, int64_t begin,
                                            int64_t end) {
  constexpr int kMost = ShortMostPerLane(sizeof(typename Acc::Local));
  auto total = acc.Widen(Acc::Start(), 0);
#pragma unroll 1
  for (; begin < end && !WarpStopped(walk); begin += 32 * kMost) {
    const auto part = ReduceLane<kMost>(acc, walk, begin, min(end - begin, int64_t{32} * kMost),
                                        threadIdx.x % 32, 32);
    total = Acc::Join(total, acc.Widen(MergeLanes<Acc>(part, 32), begin));
  }
  return total;
}

// A warp takes one piece. The last to finish one of a range's joins them all.
template <typename Acc>
__global__ void __launch_bounds__(kShortThreads, UnevenBlocksResident(sizeof(typename Acc::Item),
                                                                      sizeof(typename Acc::Local)))
    PieceKernel(const __grid_constant__ Acc acc, const __grid_constant__ Walk walk,
                const __grid_constant__ LongRanges<typename Acc::Total> long_ranges) {
  const int lane = threadIdx.x % 32;
  const unsigned listed = *long_ranges.listed;
  for (unsigned piece = (blockIdx.x * kShortThreads + threadIdx.x) / 32; piece < listed;
       piece += gridDim.x * kShortThreads / 32) {
    if (WarpStopped(walk, /*certain=*/true)) return;
    const auto [segment, number] = long_ranges.pieces[piece];
    const auto [begin, end] = ExtentOf(walk, segment);
    const int64_t items = long_ranges.ItemsPerPiece(end - begin);
    const int64_t from = begin + number * items;
    auto total = ReduceByWarp(acc, walk, from, min(from + items, end));

    if (end - begin > items) {
      const int count = long_ranges.PiecesOf(end - begin);
      const unsigned first = piece - number;
      bool last = false;
      if (lane == 0) {
        long_ranges.totals[piece] = total;
        ::cuda::atomic_ref<unsigned, ::cuda::thread_scope_device> finished(
            long_ranges.finished[first]);
        last = finished.fetch_add(1, ::cuda::memory_order_acq_rel) == count - 1;
      }
      __syncwarp();
      if (!__any_sync(kWholeWarp, last)) continue;
      total = acc.Widen(Acc::Start(), 0);
#pragma unroll(sizeof(total) <= 16 ? 4 : 1)
      for (int i = lane; i < count; i += 32)
        total = Acc::Join(total, long_ranges.totals[first + i]);
#pragma unroll 1
      for (int distance = 1; distance < 32; distance *= 2) {
        total = Acc::Join(total, cub::ShuffleDown<32>(total, distance, 31, kWholeWarp));
      }
    }
    if (lane == 0) acc.Finish(total, Cell{segment, begin, end - begin});
  }
}

}  // namespace segreduce::cuda
