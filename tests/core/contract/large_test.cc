// Sizes at which 32-bit positions, f32 counts and single slabs of segments give out.

#include <gmock/gmock.h>

#include "tests/core/contract/backend_test.h"

namespace segreduce::testing {
namespace {

using ::testing::ElementsAre;
using ViewSegments = BasicSegments<ArrayView>;

class Large : public BackendTest {
 protected:
  template <typename T>
  ArrayView Filled(const ArraySpec& spec, T value) {
    std::byte* data = Allocate(spec.bytes());
    const std::vector<T> block((1 << 22) / sizeof(T), value);
    for (int64_t at = 0; at < spec.bytes(); at += 1 << 22) {
      EXPECT_EQ(
          stream_->Upload(data + at, block.data(), std::min<int64_t>(1 << 22, spec.bytes() - at)),
          absl::OkStatus());
    }
    return {spec, data};
  }

  template <typename T>
  void Set(const ArrayView& array, int64_t element, T value) {
    T* data = static_cast<T*>(const_cast<void*>(array.data));
    EXPECT_EQ(stream_->Upload(data + element, &value, sizeof(T)), absl::OkStatus());
  }
};
SEGREDUCE_ON_BOTH_BACKENDS(Large);

TEST_P(Large, OnesSumExactlyPastTheReachOfAnF32Counter) {
  const ArrayView ones = Filled({DType::kF32, 1 << 25}, 1.0F);
  const auto results =
      Reduce({ones, ViewSegments::FixedLength(1 << 25), {{Op::kSum}, {Op::kMean}}}).value();
  EXPECT_EQ(results[0][0], 1 << 25);
  EXPECT_EQ(results[1][0], 1);
}

TEST_P(Large, ArgMinPastPosition2To31) {
  constexpr int64_t kPosition = (int64_t{1} << 31) + 12345;
  const ArrayView values = Filled({DType::kI8, kPosition + 1000}, int8_t{5});
  Set(values, kPosition, int8_t{-5});
  const ArrayView offsets = Upload({DType::kU32, {0, 7, kPosition + 500, kPosition + 1000}});
  EXPECT_THAT(
      Reduce({values, ViewSegments::Offsets(offsets), {{Op::kArgMin}}}).value()[0].elements(),
      ElementsAre(0, kPosition - 7, 0));
}

TEST_P(Large, RowsTimesWidthPast2To31) {
  constexpr int64_t kRows = (1 << 24) + 3;
  const ArrayView values = Filled({DType::kU8, kRows, 128, 2}, uint8_t{1});
  Set(values, kRows * 128 - 1, uint8_t{11});
  const Numbers sums = Reduce({values, ViewSegments::FixedLength(kRows), {{Op::kSum}}}).value()[0];
  EXPECT_EQ(sums[0], kRows);
  EXPECT_EQ(sums[127], kRows + 10);
  const ArrayView indices = Upload(I32({kRows - 1, kRows - 1}));
  EXPECT_EQ(Reduce({values, ViewSegments::FixedLength(2), {{Op::kSum}}, indices}).value()[0][127],
            22);
}

TEST_P(Large, PositionsPast2To32) {
  if (GetParam() == "cpu") GTEST_SKIP() << "needs 4 GiB of memory";
  constexpr int64_t kItems = (int64_t{1} << 32) + 5000;
  const ArrayView values = Filled({DType::kU8, kItems}, uint8_t{1});
  Set(values, kItems - 2, uint8_t{3});
  const ArrayView offsets = Upload({DType::kI64, {0, 10, kItems - 5003, kItems - 4990, kItems}});
  const ArrayView lengths = Upload({DType::kI64, {10, kItems - 5013, 13, 4990}});
  for (const ViewSegments& segments :
       {ViewSegments::Offsets(offsets), ViewSegments::Lengths(lengths),
        ViewSegments::Ranges(offsets.Slice(0, 4), offsets.Slice(1, 5))}) {
    const auto results = Reduce({values, segments, {{Op::kSum}, {Op::kArgMax}}}).value();
    EXPECT_THAT(results[0].elements(), ElementsAre(10, kItems - 5013, 13, 4992));
    EXPECT_THAT(results[1].elements(), ElementsAre(0, 0, 0, 4988));
  }
  std::vector<Number> many(40, 100);
  many[20] = kItems - 3900;
  const ViewSegments grouped = ViewSegments::Lengths(Upload({DType::kI64, many}));
  many.back() += 2;
  EXPECT_EQ(Reduce({values, grouped, {{Op::kSum}}}).value()[0].elements(), many);
  const ViewSegments overlapping = ViewSegments::Ranges(offsets.Slice(0, 3), offsets.Slice(2, 5));
  EXPECT_THAT(Reduce({values, overlapping, {{Op::kSum}}}).value()[0].elements(),
              ElementsAre(kItems - 5003, kItems - 5000, 5005));
}

// Only in a job this large does one GPU thread take hundreds of a segment's items.
TEST_P(Large, ManySumsOfHundredsOfItemsMeetTheirBound) {
  constexpr int64_t kRows = 10'000'000;
  constexpr int64_t kWidth = 32;
  const ArrayView values = Filled({DType::kF32, kRows, kWidth, 2}, 0x1p-24F);
  Set(values, 0, 1.0F);
  const ArrayView indices = Filled({DType::kI32, kRows}, int32_t{1});
  Set(indices, 0, int32_t{0});
  for (const Job& job : {Job{values, ViewSegments::FixedLength(500), {{Op::kSum}}},
                         Job{values, ViewSegments::FixedLength(250), {{Op::kSum}}, indices}}) {
    const int64_t length = job.segments.fixed_length;
    const auto results = Reduce(job).value();
    EXPECT_NEAR(double(results[0][0]), 1 + (length - 1) * 0x1p-24, 1e-5);
    EXPECT_EQ(results[0][kRows / length * kWidth - 1], length * 0x1p-24);
  }
}

TEST_P(Large, MoreSegmentsThanOneSlab) {
  constexpr int64_t kSegments = 40'000'000;
  const ArrayView values = Filled({DType::kU8, 2 * kSegments}, uint8_t{1});
  Set(values, 2 * kSegments - 3, uint8_t{9});
  const ArrayView twos = Filled({DType::kU8, kSegments}, uint8_t{2});
  const ArrayView ends = Filled({DType::kI32, kSegments}, int32_t{4});
  Set(ends, kSegments - 2, int32_t{kSegments});
  const ArrayView indices = Filled({DType::kI32, kSegments}, int32_t{0});
  Set(indices, kSegments - 1, int32_t{2 * kSegments - 3});
  // Equal lengths would need no slabs.
  Set(twos, 0, uint8_t{1});
  Set(twos, 1, uint8_t{3});
  for (const Job& job : {Job{values, ViewSegments::Lengths(twos), {{Op::kMax}}},
                         Job{values, ViewSegments::Ranges(twos, ends), {{Op::kMax}}, indices}}) {
    const Numbers highest = Reduce(job).value()[0];
    EXPECT_EQ(highest[kSegments - 2], 9);
    EXPECT_EQ(std::ranges::count(highest.bytes, std::byte{1}), kSegments - 1);
  }
}

}  // namespace
}  // namespace segreduce::testing
