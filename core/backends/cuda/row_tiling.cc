#include "core/backends/cuda/kernels/row_tiling.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "core/ops/accumulator.h"

namespace segreduce::cuda {
namespace {

constexpr int WholeCopies(int bytes) { return int(DivideUp(bytes, kCopyBytes)) * kCopyBytes; }

// What the driver and the kernel itself take of each block's shared memory.
constexpr int kReservedBytes = 1024;
constexpr int kStaticBytes = 256;

// An item's additions: those of its run, a tree over the runs, and one with the segment's start.
constexpr int kLongestRun = kMaxChain - std::bit_width(unsigned{kRowThreads});

int LeastWidthToSpread(const RowJob& job, const Tuning& tuning) {
  if (job.mean_length > tuning.row_most_middling_mean) return tuning.row_least_width_to_spread;
  if (job.mean_length > tuning.row_most_short_mean)
    return tuning.row_least_width_to_spread_if_middling;
  if (job.small_results) return tuning.row_least_width_to_spread_if_short_and_small;
  // Few lanes write short stretches, which costs more than it saves where each row is a result.
  const bool gains = job.local_bytes <= 4 && job.item_bytes > 1 && job.mean_length > 1;
  return gains ? tuning.row_least_width_to_spread_if_short : tuning.row_least_width_to_spread;
}

}  // namespace

RowTiling::RowTiling(const RowJob& job, const GpuModel& gpu) {
  const Tuning& tuning = gpu.tuning;
  const bool spreads = CanSpreadLanes(job.item_bytes, job.local_bytes) &&
                       job.width >= LeastWidthToSpread(job, tuning);
  lane_columns = spreads ? kLaneSpread : 1;
  strips = int(DivideUp(job.width, int64_t{kRowThreads} * lane_columns));
  strip_columns = int(DivideUp(job.width, strips));
  lanes = int(DivideUp(strip_columns, lane_columns));
  groups = kRowThreads / lanes;

  by_rows = job.gathers || strips > 1;
  const int row_bytes = strip_columns * job.item_bytes;
  const double span_bytes = by_rows ? row_bytes : job.mean_length * row_bytes;
  unit = span_bytes >= tuning.row_least_bytes_for_lines     ? kLineBytes
         : span_bytes >= tuning.row_least_bytes_for_sectors ? kSectorBytes
                                                            : kCopyBytes;
  if (!by_rows && !job.scattered) unit = kLineBytes;
  pitch = by_rows ? int(DivideUp(row_bytes + unit - job.item_bytes, unit)) * unit : row_bytes;
  if (by_rows) {
    copies_per_row = Divisor(int(DivideUp(row_bytes + kCopyBytes - job.item_bytes, kCopyBytes)));
  }
  // A range starts within one unit, and its last copy ends within another.
  const int gap_bytes = by_rows ? 0 : 2 * unit;

  // Scattered ranges each cost shared memory, so there is room for about as many as will come.
  const int bytes_per_row = pitch + job.weight_bytes + (by_rows ? 10 : 0);
  const int bytes_per_end = !job.scattered ? 0 : 10 + gap_bytes;
  const double likely_ends =
      tuning.row_tile_bytes / (job.mean_length * bytes_per_row + bytes_per_end + 1);
  most_ends = job.scattered ? std::clamp(int(likely_ends) + 8, 8, kRowMostEnds) : kRowMostEnds;
  const int room =
      tuning.row_tile_bytes - std::min(most_ends * bytes_per_end, tuning.row_tile_bytes * 15 / 16);
  int run = std::clamp(room / bytes_per_row / groups, 1, kMaxRun / groups - 1);
  if (!job.exact) run = std::min(run, kLongestRun);
  // An odd length spreads the groups of a warp over the banks of shared memory.
  if (lanes < 32) run = (run - 1) | 1;
  run_rows = Divisor(run);
  most_rows = run * groups;
  tiny_rows = tuning.row_tiny_rows;
  // Where segments are about as long as runs, sharing them would cost more than it evens out.
  const int runs = job.mean_length <= 1.5 * run && groups > tuning.row_few_groups ? 2 : 1;
  long_rows = std::min(runs * run, job.exact ? kMaxRun : kMaxChain);

  const int ranges = job.scattered ? most_ends + 1 : 0;
  // A lane that is past the strip's end reads a little beyond the last row.
  int taken = WholeCopies(most_rows * pitch + ranges * gap_bytes) + unit + 2 * kCopyBytes;
  const auto take = [&](int bytes) { return std::exchange(taken, taken + WholeCopies(bytes)); };
  at.carry = take(lanes * lane_columns * job.total_bytes);
  at.partials = take(groups > 1 ? kRowThreads * lane_columns * job.local_bytes : 0);
  at.sources = take(by_rows ? 8 * most_rows : 0);
  at.firsts = take(8 * ranges);
  at.weights = take(most_rows * job.weight_bytes);
  at.ends = take(2 * (most_ends + 2));
  at.listed = take(2 * std::min(most_ends, most_rows / (tiny_rows + 1)));
  at.places = take(2 * (by_rows ? most_rows : ranges));
  at.end = taken;

  // Blocks come in whole waves. Further ones even out their times, but leave more to join.
  const int resident =
      std::clamp((gpu.shared_bytes + kReservedBytes) / (at.end + kReservedBytes + kStaticBytes), 1,
                 RowBlocksResident(lane_columns * job.local_bytes));
  const int wave = gpu.multiprocessors * resident;
  const bool skewed = double(job.longest) > 16 * job.mean_length;
  const int waves =
      std::clamp(tuning.row_carry_bytes / (wave * strip_columns * job.total_bytes),
                 skewed ? tuning.row_least_waves_if_skewed : 1, tuning.row_most_waves);
  most_chunks = wave * waves / strips;
}

}  // namespace segreduce::cuda
