#pragma once

#include <cub/util_ptx.cuh>

#include "core/backends/cuda/kernels/merge_path.cuh"
#include "core/backends/cuda/kernels/tuning.h"
#include "core/ops/accumulator.h"

namespace segreduce::cuda {

// A tile's elements in shared memory. They arrive striped across lanes, as global memory wants, and
// leave as one run for each lane. Permuting the vectors of each 128-byte line keeps both free of
// bank conflicts. Padding would too, but a copy into a misaligned line takes more requests to L2.
template <typename T, int kPerLane>
struct Stage {
  static constexpr int kPerVector = 16 / sizeof(T);
  static constexpr int kVectorsPerLane = kPerLane / kPerVector;
  struct alignas(16) Run {
    T elements[kPerLane];
  };

  // At i + more, which have no bits in common. A constant `more` then costs almost nothing.
  __device__ uint4* Vector(unsigned i, unsigned more = 0) {
    const auto permute = [](unsigned at) { return at ^ (at >> 3 & 7); };
    return vectors + (permute(i) ^ (permute(more) & 7)) + (permute(more) & ~7U);
  }

  // A tile that starts within a line ends within one more.
  alignas(128) uint4 vectors[32 * kVectorsPerLane + 8];
};

// One warp's shared memory, and the reductions over the tile that it holds in registers.
template <typename Acc>
struct Tile {
  using Local = typename Acc::Local;
  static constexpr int kPerLane = ItemsPerLane(sizeof(typename Acc::Item), sizeof(Local));
  static constexpr int kItems = 32 * kPerLane;
  static constexpr int kRound = kItems;  // The most segments that one scan serves.
  static_assert(kItems <= kMaxRun && kPerLane + 6 <= kMaxChain);

  using ItemStage = Stage<typename Acc::Item, kPerLane>;
  using WeightStage = Stage<typename Acc::Real, kPerLane>;
  struct NoWeights {};
  struct alignas(kPerLane < 16 ? kPerLane : 16) Marks {
    uint32_t words[kPerLane / 4];
  };

  // One lane's share of the tile.
  struct Share {
    __device__ Local Add(const Acc& acc, const Local& local, int i) const {
      return acc.Add(local, items.elements[i], threadIdx.x * kPerLane + i,
                     Acc::kWeighted ? weights.elements[i] : 1);
    }

    typename ItemStage::Run items;
    typename WeightStage::Run weights;
  };

  __device__ void Init() { marks[threadIdx.x + 1] = {}; }

  // For a tile inside one segment. Lane 0 gets the result.
  __device__ static Local ReduceAll(const Acc& acc, const Share& share) {
    Local run = Acc::Start();
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) run = share.Add(acc, run, i);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      run = Acc::Merge(run, cub::ShuffleDown<32>(run, distance, 31, kWholeWarp));
    }
    return run;
  }

  // Asks Scan to end a run just before position `end`. A byte for each, since atomics on bits
  // would take turns.
  __device__ void Mark(int end) { reinterpret_cast<uint8_t*>(marks + 1)[end - 1] = 1; }

  // Reduces each run between marks, and clears the marks. Its cost is the same wherever they are.
  __device__ void Scan(const Acc& acc, const Share& share) {
    const int lane = threadIdx.x;
    const Marks mine = marks[lane + 1];
    marks[lane + 1] = {};
    Local* const my_states = states + lane * (kPerLane + 1) + 1;
    unsigned ends = 0;
#pragma unroll
    for (int i = 0; i < kPerLane / 4; ++i) {
      ends |= mine.words[i] * 0x01020408U >> 24 << 4 * i;  // Four bytes become four bits.
    }

    Local run = Acc::Start();
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      run = share.Add(acc, run, i);
      if (ends >> i & 1) {
        my_states[i] = run;
        run = Acc::Start();
      }
    }

    // What is left in `run` belongs to the first run that ends in a later lane.
    const unsigned closers = __ballot_sync(kWholeWarp, ends != 0);
    if (closers != kWholeWarp) {
      const int reach = __clz((closers | 1) << (31 - lane));
#pragma unroll
      for (int distance = 1; distance < 32; distance *= 2) {
        const Local earlier = cub::ShuffleUp<32>(run, distance, 0, kWholeWarp);
        if (distance <= reach) run = Acc::Merge(earlier, run);
      }
    }
    run = cub::ShuffleUp<32>(run, 1, 0, kWholeWarp);
    if (ends != 0 && lane > 0) {
      Local& first = my_states[__ffs(ends) - 1];
      first = Acc::Merge(run, first);
    }
  }

  // After Scan, for neighbouring marks.
  __device__ Local RunOf(unsigned begin, unsigned end) const {
    return begin < end ? states[end + (end - 1) / kPerLane] : Acc::Start();
  }

  ItemStage items;
  [[no_unique_address]] std::conditional_t<Acc::kWeighted, WeightStage, NoWeights> weights;
  Local states[32 * (kPerLane + 1)];  // A gap after each lane's keeps them in different banks.
  Marks marks[1 + 32];                // The first takes the mark for position 0, and is never read.
  uint16_t boundaries[kRound + 1];
};

}  // namespace segreduce::cuda
