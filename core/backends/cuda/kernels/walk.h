#pragma once

#include <cstdint>

#include "core/array/integers.h"

namespace segreduce::cuda {

// Where each segment begins, and the last one ends: 4- or 8-byte offsets, or multiples of a length.
struct Boundaries {
  const std::byte* data = nullptr;
  int log_bytes = 0;
  int64_t fixed_length = 0;
  int64_t first = -1;  // The first boundary, if the host knows it; then `data` need not hold it.
  // Only for the narrow kernel, and the short one with one lane. If set, `data` has each boundary's
  // distance from the one before, and these are the boundaries 0, kAnchorSpacing, and so on.
  const int64_t* anchors = nullptr;
};

inline constexpr int kAnchorSpacing = 16;

inline bool HoldsVectors(const void* data) { return reinterpret_cast<uintptr_t>(data) % 16 == 0; }

// No chunk may have 2^30 steps, and the carries of 2^14 chunks always fit.
inline constexpr int64_t kMaxSteps = int64_t{1} << 44;

// In scratch memory. The first two are zeroed before each pass that may need a second look.
struct Flags {
  unsigned doubted;
  unsigned listed;  // The second look's pieces.
  unsigned stopped;
};

// In pinned host memory, between a long job's kernels and their Watcher.
struct Signals {
  unsigned advanced;
  unsigned stop;
};

// What the kernels need of a checked job. They go through its segments in order, one step for each
// item and one for each segment's end, and cut those steps into equal chunks (a merge path). So no
// shape of segments, not even millions of empty ones, gives one block more work than another.
struct Walk {
  const void* values;
  int64_t value_bytes;
  int64_t rows;
  int64_t width;
  Integers indices;
  unsigned* bad_index;  // As in Queue.
  const void* weights;

  Boundaries boundaries;
  // Only for ranges that are scattered. For the row kernel, `boundaries` lays them end to end.
  Integers begins;
  Integers ends;
  int64_t longest;
  double mean_length;
  int64_t segments;
  int64_t first_segment;  // In the results.
  int64_t most_steps;     // The device knows the exact number.

  void* carries;
  int64_t carry_bytes;
  Flags* flags;
  Signals* signals;  // Null unless the job is watched.
};

}  // namespace segreduce::cuda
