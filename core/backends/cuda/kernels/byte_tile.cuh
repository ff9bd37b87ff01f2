#pragma once

#include "core/backends/cuda/kernels/tile.cuh"
#include "core/ops/sums.h"
#include "core/ops/whole_moments.h"

namespace segreduce::cuda {

template <typename Acc>
concept AddsBytes = std::is_same_v<Acc, Sum<uint8_t>> || std::is_same_v<Acc, WholeMoments<uint8_t>>;

// Sums of bytes are exact, so a run's is the difference of two running sums. One instruction adds
// the four bytes of a word, or their squares, and no end needs a mark.
template <AddsBytes Acc>
struct Tile<Acc> {
  using Local = typename Acc::Local;
  static constexpr bool kSquares = !std::is_same_v<Local, uint32_t>;
  static constexpr int kPerLane = kSummedBytesPerLane;
  static constexpr int kItems = 32 * kPerLane;
  static constexpr int kRound = 1024;
  static constexpr int kWords = kPerLane / 4;  // Of a lane.
  static_assert(kItems <= kMaxRun);

  using ItemStage = Stage<uint8_t, kPerLane>;
  struct Share {
    // With its sign bits flipped, as the accumulators want.
    __device__ uint32_t Word(const Acc& acc, int i) const {
      uint32_t word;
      memcpy(&word, items.elements + 4 * i, sizeof(word));
      return word ^ static_cast<uint32_t>(acc.SignBit()) * 0x01010101U;
    }

    typename ItemStage::Run items;
  };

  struct Sums {
    __device__ Sums With(uint32_t word) const {
      return {__dp4a(word, 0x01010101U, sum), kSquares ? __dp4a(word, word, squares) : 0};
    }
    __device__ Sums operator+(Sums other) const {
      return {sum + other.sum, squares + other.squares};
    }
    __device__ Sums operator-(Sums other) const {
      return {sum - other.sum, squares - other.squares};
    }
    __device__ Local Of(uint32_t count) const {
      if constexpr (kSquares) {
        return {count, sum, squares};
      } else {
        return sum;
      }
    }

    uint32_t sum;
    uint32_t squares;
  };

  __device__ void Init() {}
  __device__ void Mark(int) {}

  __device__ static Local ReduceAll(const Acc& acc, const Share& share) {
    Sums all = SumsOf(acc, share);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      all = all + Sums{__shfl_xor_sync(kWholeWarp, all.sum, distance),
                       kSquares ? __shfl_xor_sync(kWholeWarp, all.squares, distance) : 0};
    }
    return all.Of(kItems);
  }

  __device__ void Scan(const Acc& acc, const Share& share) {
    const Sums own = SumsOf(acc, share);
    Sums before = Sums{RunningSum(own.sum), kSquares ? RunningSum(own.squares) : 0} - own;
    const int first = threadIdx.x * (kWords + 1);
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      Keep(first + i, share.Word(acc, i), before);
      before = before.With(share.Word(acc, i));
    }
    if (threadIdx.x == 31) Keep(kEntries - 1, 0, before);
  }

  __device__ Local RunOf(unsigned begin, unsigned end) const {
    return (SumsBefore(end) - SumsBefore(begin)).Of(end - begin);
  }

  __device__ static Sums SumsOf(const Acc& acc, const Share& share) {
    Sums sums{};
#pragma unroll
    for (int i = 0; i < kWords; ++i) sums = sums.With(share.Word(acc, i));
    return sums;
  }
  __device__ void Keep(int entry, uint32_t word, Sums before) {
    words_and_sums[entry] = {word, before.sum};
    if constexpr (kSquares) squares[entry] = before.squares;
  }
  __device__ Sums SumsBefore(unsigned position) const {
    const unsigned entry = position / 4 + position / kPerLane;
    const auto [word, sum] = words_and_sums[entry];
    return Sums{sum, kSquares ? squares[entry] : 0}.With(word & ~(~0U << position % 4 * 8));
  }

  // A gap after each lane's keeps them in different banks. The last is for the tile's end.
  static constexpr int kEntries = 32 * (kWords + 1) + 1;

  ItemStage items;
  uint2 words_and_sums[kEntries];  // The sums are of all earlier words, as are the squares.
  uint32_t squares[kSquares ? kEntries : 1];
  uint16_t boundaries[kRound + 1];
};

}  // namespace segreduce::cuda
