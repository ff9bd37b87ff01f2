#pragma once

#include <cstddef>
#include <cstdint>

namespace segreduce::cuda {

// Every number that was chosen by measuring, on an H100. Changing one changes the order of
// additions, and so the last bits of results. A step is one item or one segment's end.
struct Tuning {
  // Rows up to this wide go to the narrow kernel, one warp to a column, if its tiles fit.
  int narrow_width = 8;
  int narrow_warps_per_multiprocessor = 160;
  int narrow_min_steps = 1024;
  // A job this small runs in one block, which saves the launch that joins blocks.
  int narrow_lone_steps = 4096;

  int wide_blocks_per_multiprocessor = 24;
  int wide_min_steps = 32;
};

inline constexpr int kNarrowMaxWidth = 8;
inline constexpr int kBatchesInFlight = 7;  // Of 32 segments' ends.

// Larger tiles spread their fixed cost thinner, but leave room in shared memory for fewer warps.
constexpr int ItemsPerLane(size_t item_bytes, size_t state_bytes) {
  if (state_bytes <= 4) return 32;
  return item_bytes == 1 || state_bytes <= 16 ? 16 : 8;
}

inline constexpr int kWideThreads = 128;
inline constexpr int kWideBlocksResident = 6;
inline constexpr int kRowsInFlight = 8;

// One 16-byte load for each row, or less where the totals would not fit in shared memory.
constexpr int ColumnsPerThread(size_t item_bytes, size_t total_bytes) {
  int columns = 8;
  while (columns > 1 && (columns * item_bytes > 16 || columns * total_bytes > 64)) columns /= 2;
  return columns;
}

inline constexpr int kJoinThreads = 512;
inline constexpr int64_t kCarryBytes = 32 << 20;
inline constexpr int64_t kMinSlabBytes = 32 << 20;

}  // namespace segreduce::cuda
