#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace segreduce::cuda {

// Every number that was chosen by measuring, on an H100. Changing one changes the order of
// additions, and so the last bits of results. A step is one item or one segment's end.
struct Tuning {
  int narrow_warps_per_multiprocessor = 160;
  int narrow_min_steps = 1024;
  // A job this small runs in one block, which saves the launch that joins blocks.
  int narrow_lone_steps = 4096;

  // Lengths are similar if the longest is at most this many times the mean.
  int most_skew = 4;

  int short_steps_per_thread = 54;
  int short_items_per_lane = 32;  // At most, on average.
  // Scattered ranges want more lanes, until they are so long that instructions bound them.
  int short_items_per_lane_of_ranges = 8;
  int short_least_mean_bound_by_instructions = 48;

  int uneven_most_mean = 16384;
  int uneven_least_mean_for_teams = 48;
  int uneven_least_threshold = 256;
  int uneven_thresholds_per_multiprocessor = 4096;
  int piece_blocks_per_multiprocessor = 64;

  int block_sum_least_mean = 2048;

  int row_tile_bytes = 23 << 10;
  int row_tiny_rows = 8;
  int row_few_groups = 4;  // With more, a segment must fill two runs to be shared among them.
  int row_least_width_to_spread = 32;
  // Spread lanes make more groups. Short segments gain by that, but middling ones leave some idle.
  int row_least_width_to_spread_if_short = 9;
  int row_least_width_to_spread_if_short_and_small = 3;
  int row_least_width_to_spread_if_middling = 65;
  int row_most_short_mean = 20;
  int row_most_middling_mean = 512;
  // Of a row or range that gets the room to keep its place in a sector, or in a line.
  int row_least_bytes_for_sectors = 256;
  int row_least_bytes_for_lines = 4096;
  // Waves of resident blocks. Those past the least must fit their carries in so many bytes.
  int row_least_waves_if_skewed = 2;
  int row_most_waves = 4;
  int row_carry_bytes = 4 << 20;
};

inline constexpr int kBatchesInFlight = 7;  // Of 32 segments' ends.

// Larger tiles spread their fixed cost thinner, but leave room in shared memory for fewer warps.
constexpr int ItemsPerLane(size_t item_bytes, size_t state_bytes) {
  if (state_bytes <= 4) return 32;
  return item_bytes == 1 || state_bytes <= 16 ? 16 : 8;
}

inline constexpr int kSummedBytesPerLane = 64;

// Sets the registers for each thread. Where shared memory allows few warps, they may have more.
constexpr int NarrowThreadsResident(size_t tile_bytes, size_t state_bytes) {
  return tile_bytes < 9000 ? 768 : state_bytes <= 4 ? 640 : 512;
}

inline constexpr int kShortThreads = 256;
inline constexpr int kShortInFlight = 8;

// The compiler rejects a launch bound that the GPU cannot meet.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || \
    __CUDA_ARCH__ / 100 == 10
inline constexpr int kShortMostBlocks = 2048 / kShortThreads;
#else
inline constexpr int kShortMostBlocks = (__CUDA_ARCH__ < 800 ? 1024 : 1536) / kShortThreads;
#endif

// Short of registers, the compiler holds some loads back until the first have been added.
constexpr int ShortBlocksResident(size_t item_bytes, size_t state_bytes) {
  if (item_bytes == 8) return std::min(state_bytes <= 16 ? 5 : 3, kShortMostBlocks);
  return std::min(state_bytes <= 4 ? 8 : state_bytes <= 16 ? 6 : 4, kShortMostBlocks);
}

// Many items need a second state to stay accurate, and a large one has no registers for that.
constexpr int ShortMostPerLane(size_t state_bytes) { return state_bytes <= 8 ? 512 : 59; }

inline constexpr int kTeamLanes = 8;
inline constexpr int kMostForTeams = 8;  // While more ranges are unfinished, each keeps its lane.
inline constexpr int kThresholdsPerPiece = 4;
inline constexpr int kMostPiecesOfRange = 16384;  // Roughly, since one warp joins them.

constexpr int UnevenBlocksResident(size_t item_bytes, size_t state_bytes) {
  if (state_bytes > 16) return 2;
  return std::min(state_bytes > 8 || item_bytes == 8 ? 4 : 5, kShortMostBlocks);
}

inline constexpr int kSinglesThreads = 256;
constexpr int SinglesPerThread(size_t item_bytes) {
  return item_bytes == 1 ? 16 : item_bytes == 2 ? 8 : 4;
}

// CUB adds in f32 throughout, so each of a block's threads may take only a few dozen items.
inline constexpr int kBlockSumLongest = 12288;

inline constexpr int kRowThreads = 128;
inline constexpr int kRowMostEnds = 1024;  // In a tile.

// A lane with several columns shares the cost of each segment among them. Large items need no help.
inline constexpr int kLaneSpread = 4;
constexpr bool CanSpreadLanes(size_t item_bytes, size_t state_bytes) {
  return item_bytes <= 4 && state_bytes <= 16;
}
constexpr int RowBlocksResident(size_t lane_state_bytes) {
  return lane_state_bytes <= 16 ? 8 : lane_state_bytes <= 32 ? 7 : 6;
}

inline constexpr int kJoinThreads = 512;
inline constexpr int64_t kCarryBytes = 32 << 20;
inline constexpr int64_t kMinSlabBytes = 64 << 20;

}  // namespace segreduce::cuda
