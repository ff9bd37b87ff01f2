#pragma once

#include "core/backends/cuda/kernels/merge_path.cuh"
#include "core/stages/primitives.h"

// What the two ways to find a run's quantiles share: select_short.cuh and select_long.cuh.
namespace segreduce::cuda {

using stages::Selection;

inline constexpr int kSelectThreads = 256;
inline constexpr int kKeysPerLane = 16;
inline constexpr int kLongestShortRun = 32 * kKeysPerLane;
inline constexpr int kPieceKeys = 1 << 15;  // What one block takes of a long run.

inline constexpr int kDigitBits = 8;
inline constexpr int kDigits = 1 << kDigitBits;
// A quantile lies between two ranks.
inline constexpr int kMostTargets = 2 * Selection::kMostQuantiles;

using Count = unsigned long long;  // NOLINT(google-runtime-int): CUDA's atomics.

// The search for the key of one rank.
struct Target {
  uint64_t prefix;  // The digits found so far, in their places.
  int64_t rank;     // Among the keys that begin with them.
};

// What the pieces of one run share. It starts as zeros.
struct Meeting {
  Count counts[kMostTargets][kDigits];
  Target targets[kMostTargets];
  unsigned finished;
  unsigned has_nan;
};

// The long runs, in an order that is chance and changes no result.
struct Backlog {
  struct Piece {
    int64_t run;
    int number;
    int meeting;
  };
  struct Sizes {
    unsigned pieces;
    unsigned meetings;
  };

  __device__ void List(int64_t run, int64_t length) const {
    const int count = static_cast<int>((length - 1) / kPieceKeys + 1);
    const unsigned first = atomicAdd(&sizes->pieces, count);
    const int meeting = count > 1 ? atomicAdd(&sizes->meetings, 1) : 0;
    for (int i = 0; i < count; ++i) pieces[first + i] = {run, i, meeting};
  }

  Sizes* sizes;
  Meeting* meetings;
  Piece* pieces;
};

template <typename Key>
__device__ Key KeyFrom(const Selection& selection, Key entry) {
  return selection.holds_elements ? selection.quantiles[0].type.KeyOfWord(entry) : entry;
}

__device__ inline void WriteQuantile(const Selection& selection, const stages::Quantile& quantile,
                                     int64_t run, uint64_t low, uint64_t high, double share,
                                     bool has_nan) {
  quantile.Write(selection.runs.CellOf(run), selection.may_have_nan && has_nan
                                                 ? double(NAN)
                                                 : quantile.type.Between(low, high, share));
}

}  // namespace segreduce::cuda
