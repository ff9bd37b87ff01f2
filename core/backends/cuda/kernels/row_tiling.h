#pragma once

#include <cstddef>
#include <cstdint>

#include "core/backends/cuda/kernels/kernel.h"

// How the row kernel cuts a job into tiles. It needs no CUDA.
namespace segreduce::cuda {

// What the cuts follow from. Addresses have no say, since the cuts decide the last bits.
struct RowJob {
  int64_t width;
  double mean_length;
  int64_t longest;
  bool gathers;
  bool scattered;
  int item_bytes;
  int weight_bytes;  // 0 without weights.
  int local_bytes;
  int total_bytes;
  bool exact;                  // Whether a Local loses nothing, however many additions it takes.
  bool small_results = false;  // Of one or two bytes.
};

// Divides numbers below 2^15 with one multiplication.
struct Divisor {
  Divisor() = default;
  explicit Divisor(int value) : value(value), factor(((1U << 31) - 1) / value + 1) {}

  int value = 1;
  uint32_t factor = 1U << 31;
};

// The bytes that one asynchronous copy moves. Global and shared addresses are multiples of it.
inline constexpr int kCopyBytes = 16;
// Copies are up to 8% slower unless both addresses have the same place in a line, or at least in a
// sector.
inline constexpr int kLineBytes = 128;
inline constexpr int kSectorBytes = 32;

struct RowTiling {
  RowTiling(const RowJob& job, const GpuModel& gpu);

  // A block takes a strip of the columns. Each group of its threads spans that strip.
  int strips;
  int strip_columns;
  int lane_columns;  // 1 or kLaneSpread. A lane's columns lie `lanes` apart.
  int lanes;
  int groups;

  // Whether each row is copied alone, to a place of its own. Else a segment's rows adjoin.
  bool by_rows;
  int pitch;  // From one row of a tile to the next, in bytes.
  // A row or range lies as far into a unit of this many bytes as it does in global memory.
  int unit;
  Divisor copies_per_row;
  int most_rows;
  int most_ends;
  int tiny_rows;
  int long_rows;  // A longer segment is shared among the groups, in runs.
  Divisor run_rows;
  int most_chunks;

  // Where each part of shared memory begins. The items come first.
  struct {
    int carry, partials, sources, firsts, weights, ends, listed, places, end;
  } at{};
};

}  // namespace segreduce::cuda
