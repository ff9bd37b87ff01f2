// How the row kernel cuts a job into tiles, which needs no GPU.

#include "core/backends/cuda/kernels/row_tiling.h"

#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <random>

#include "core/ops/accumulator.h"

namespace segreduce::cuda {
namespace {

RowJob Draw(std::mt19937& random) {
  const auto spread = [&](int bits) { return std::exp2(bits * double(random() % 1000) / 1000); };
  const int item_bytes = 1 << random() % 4;
  const double mean = spread(20) / 4;
  return {.width = std::llround(spread(17)),
          .mean_length = mean,
          .longest = std::llround(mean * spread(10)) + 1,
          .gathers = random() % 2 == 0,
          .scattered = random() % 2 == 0,
          .item_bytes = item_bytes,
          .weight_bytes = random() % 4 == 0 ? std::max(item_bytes, 4) : 0,
          .local_bytes = 4 << random() % 4,
          .total_bytes = 8 << random() % 3,
          .exact = item_bytes <= 2 && random() % 2 == 0,
          .small_results = item_bytes <= 2 && random() % 2 == 0};
}

TEST(RowTilings, CoverEveryColumnAndStayWithinTheKernelsBounds) {
  std::mt19937 random(1);
  for (int round = 0; round < 200'000; ++round) {
    SCOPED_TRACE(round);
    const RowJob job = Draw(random);
    const RowTiling tiling(job, {132, 227 << 10});
    ASSERT_GE(int64_t{tiling.strips} * tiling.strip_columns, job.width);
    ASSERT_LT(int64_t{tiling.strips - 1} * tiling.strip_columns, job.width);
    ASSERT_GE(tiling.lanes * tiling.lane_columns, tiling.strip_columns);
    ASSERT_GE(tiling.groups, 1);
    ASSERT_LE(tiling.lanes * tiling.groups, kRowThreads);
    // A block gets no more unless it asks.
    ASSERT_LE(tiling.at.end + kLineBytes, 48 << 10);
    ASSERT_GE(tiling.most_rows, 1);
    ASSERT_LT(tiling.most_rows, kMaxRun);
    ASSERT_GE(tiling.long_rows, tiling.run_rows.value);
    if (!job.exact) {
      ASSERT_LE(tiling.long_rows, kMaxChain);
      ASSERT_LE(tiling.run_rows.value + std::bit_width(unsigned(tiling.groups)), kMaxChain);
    }
  }
}

TEST(RowTilings, DivideExactly) {
  for (int value = 1; value <= kMaxRun; ++value) {
    const Divisor divisor(value);
    for (const int number : {value - 1, value, 32767 / value * value - 1, 32767}) {
      ASSERT_EQ(uint64_t{2} * number * divisor.factor >> 32, number / value) << value;
    }
  }
}

}  // namespace
}  // namespace segreduce::cuda
