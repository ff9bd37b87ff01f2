// A GPU cuts its work into tiles, teams and pieces. These cases lie on both sides of each edge.

#include <fmt/format.h>

#include <numeric>
#include <random>

#include "tests/core/contract/backend_test.h"
#include "tests/core/contract/oracle.h"

namespace segreduce::testing {
namespace {

class Tiles : public BackendTest {
 protected:
  Numbers Draw(DType dtype, Number items, int width = 0, int kinds = 100, Number step = 1) {
    std::vector<Number> values(static_cast<size_t>(items) * std::max(width, 1));
    for (Number& value : values) value = Number(random_() % kinds) * step;
    return {dtype, values, width};
  }

  static Number Sum(const std::vector<Number>& lengths) {
    return std::reduce(lengths.begin(), lengths.end());
  }
  static CaseSegments Lengths(const std::vector<Number>& lengths) {
    return CaseSegments::Lengths(I32(lengths));
  }
  static CaseSegments Reversed(const std::vector<Number>& lengths) {
    std::vector<Number> ends(lengths.size());
    std::vector<Number> begins(lengths.size());
    std::inclusive_scan(lengths.begin(), lengths.end(), ends.rbegin());
    std::exclusive_scan(lengths.begin(), lengths.end(), begins.rbegin(), Number{0});
    return CaseSegments::Ranges(I32(begins), I32(ends));
  }

  std::mt19937 random_{1};
};
SEGREDUCE_ON_BOTH_BACKENDS(Tiles);

TEST_P(Tiles, OfOneColumnAtEveryPlaceInALine) {
  const std::vector<Number> lengths = {5, 1019, 0, 2100, 1};
  for (const DType dtype : {DType::kU8, DType::kF16, DType::kF32, DType::kF64}) {
    const Case job{Draw(dtype, Sum(lengths)), Lengths(lengths), {{Op::kSum}, {Op::kArgMax}}};
    const std::vector<Numbers> aligned = Run(job).value();
    ASSERT_EQ(FirstMistake(job, aligned), "");
    for (int shift = 1; shift * SizeOf(dtype) < 128; shift += 3) {
      ASSERT_TRUE(Run(job, shift).value() == aligned) << NameOf(dtype) << " at " << shift;
    }
  }
}

TEST_P(Tiles, OfRowsOfEachLayout) {
  const std::vector<Number> lengths = {0, 1, 8, 9, 55, 56, 57, 0, 64, 65, 3, 400, 2};
  for (const int width : {2, 3, 9, 31, 32, 33, 65, 128, 129, 257, 512, 513}) {
    for (const DType dtype : {DType::kI8, DType::kBF16, DType::kF32, DType::kU64}) {
      const Numbers values = Draw(dtype, Sum(lengths), width);
      const Numbers indices = Draw(DType::kI32, Sum(lengths), 0, int(Sum(lengths)));
      Check({values, Lengths(lengths), {{Op::kMean}, {Op::kStd}}});
      Check({values, Reversed(lengths), {{Op::kArgMin}}});
      Check({values, CaseSegments::FixedLength(4), {{Op::kSum}}});
      Check({values, CaseSegments::FixedLength(2), {{Op::kMin}}});
      Check({values, Reversed(lengths), {{Op::kMax}}, indices});
    }
  }
}

TEST_P(Tiles, OfRowsWithMoreEndsThanATileHolds) {
  std::vector<Number> lengths(9000);
  for (size_t i = 0; i < lengths.size(); ++i) lengths[i] = i % 3000 == 0 ? 5000 : i / 3000;
  const Numbers values = Draw(DType::kF16, Sum(lengths), 3);
  const Numbers weights = Draw(DType::kF32, Sum(lengths), 0, 4);
  Check({values, Lengths(lengths), {{Op::kSum}}, {}, weights});
  Check({values, Reversed(lengths), {{Op::kSum}}, {}, weights});
}

TEST_P(Tiles, OfBytesWithEndsAtEveryPlaceInAWord) {
  std::vector<Number> lengths = {2048, 1, 2047, 0, 4097, 63, 64, 65};
  for (int i = 0; i < 5000; ++i) lengths.push_back(i < 2500 ? i % 2 : i % 7);
  for (const auto& [dtype, step] : {std::pair{DType::kU8, 2}, {DType::kI8, -1}}) {
    const Numbers values = Draw(dtype, Sum(lengths), 0, 128, step);
    Check({values, Lengths(lengths), {{Op::kSum}, {Op::kMean}, {Op::kVar}}});
  }
}

TEST_P(Tiles, OfScatteredRangesOfOneColumn) {
  std::vector<Number> similar(300);
  std::vector<Number> sparse = {255, 256, 257, 1024, 1025, 40'000};
  for (size_t i = 0; i < similar.size(); ++i) similar[i] = 1 + i % 31;
  for (int i = 0; i < 700; ++i) sparse.push_back(i < 64 || i % 10 == 0 ? i % 63 : 0);
  for (const std::vector<Number>& lengths : {similar, sparse, {0, 3, 300, 90, 1, 0, 0, 2000}}) {
    for (const DType dtype : {DType::kI8, DType::kF16, DType::kF64}) {
      Check(
          {Draw(dtype, Sum(lengths)), Reversed(lengths), {{Op::kSum}, {Op::kArgMin}, {Op::kVar}}});
    }
    const Numbers weights = Draw(DType::kF32, Sum(lengths), 0, 4);
    Check({Draw(DType::kF32, Sum(lengths)), Reversed(lengths), {{Op::kMean}}, {}, weights});
  }
}

TEST_P(Tiles, OfShortLengthsThatWarpsAddUp) {
  for (const int count : {15, 16, 31, 32, 33, 300'001}) {
    std::vector<Number> lengths(count);
    for (Number& length : lengths) length = Number(random_() % 5);
    const Numbers values = Draw(DType::kF32, Sum(lengths));
    Check({values, Lengths(lengths), {{Op::kSum}, {Op::kVar}}});
    Check({values, CaseSegments::Lengths(Numbers(DType::kI64, lengths)), {{Op::kMean}}});
  }
}

TEST_P(Tiles, OfSegmentsOfOneItem) {
  for (const auto& [items, width] : {std::pair{4096, 1}, {4097, 1}, {1500, 7}}) {
    for (const DType dtype : {DType::kI8, DType::kBF16, DType::kF64}) {
      std::vector<Number> values = Draw(dtype, items, width, 100, -1).elements();
      if (!IsInteger(dtype)) values[9] = values.back() = kNaN;
      Check({{dtype, values, width},
             Lengths(std::vector<Number>(items, 1)),
             {{Op::kMean},
              {Op::kProd},
              {Op::kStd},
              {.op = Op::kArgMax, .skip_nan = true},
              {Op::kMin}}});
    }
  }
}

// The values are NaN, so that the second look follows the bad index too.
TEST_P(Tiles, OfAGatherRefuseABadIndexAnywhere) {
  constexpr int kItems = 20'000;
  const Numbers values(DType::kF32, std::vector<Number>(600, kNaN), 2);
  for (const auto& [dtype, bad] : {std::pair{DType::kI8, -1.0L},
                                   {DType::kU16, 300},
                                   {DType::kI32, -1},
                                   {DType::kU32, 4e9L},
                                   {DType::kI64, 0x1p40L}}) {
    for (const int at : {0, 10'001, kItems - 1}) {
      std::vector<Number> indices(kItems, 5);
      indices[at] = bad;
      const absl::Status status =
          Run({values, Lengths({1, 0, kItems - 2, 1}), {{Op::kMean}}, Numbers(dtype, indices)})
              .status();
      EXPECT_EQ(ReasonOf(status), reason::kIndexOutOfRange.name);
      EXPECT_EQ(status.message(),
                fmt::format("indices[{}] is {}, outside [0, 300)", at, static_cast<int64_t>(bad)));
    }
  }
  Check({values, Lengths({2}), {{Op::kMean}}, I32({0, 299})});
}

TEST_P(Tiles, OfAGatherNeverFollowAnUncheckedIndex) {
  const Job job{Upload(F32({1, 2})),
                BasicSegments<ArrayView>::FixedLength(1),
                {{Op::kSum}},
                Upload(I32({1 << 30}))};
  const CheckedJob left = CertifyButIndices(job, CheckSegments(job, *stream_).value()).value();
  void* const result = Allocate(sizeof(float));
  absl::Status status =
      stream_->Reduce(left, {&result, 1}, Allocate(device_->ScratchBytes(job, left.shape())));
  status.Update(stream_->Wait());
  EXPECT_EQ(status.message(), stream_->ChecksIndices() ? "indices[0] is 1073741824, outside [0, 2)"
                                                       : "the indices are not checked");
}

TEST_P(Tiles, OfSmallIntegersWhoseSquaresAreLargest) {
  constexpr int kItems = 70'000;
  for (const auto& [dtype, low, high] : {std::tuple{DType::kU8, 254, 255},
                                         {DType::kI16, -32768, 32767},
                                         {DType::kU16, 65534, 65535}}) {
    std::vector<Number> values(2 * kItems, high);
    values[7] = low;
    for (const int width : {1, 2}) {
      Check({{dtype, values, width},
             Lengths({9, Number(values.size()) / width - 9}),
             {{Op::kVar}, {Op::kMean}}});
    }
  }
}

// Few kinds of value make ties, and many make the two ranks of a quantile part early.
TEST_P(Tiles, OfQuantiles) {
  const std::vector<Number> lengths = {0,   1,   2,   8,   9,     16,    17,    32,   33,
                                       256, 257, 512, 513, 32768, 32769, 70000, 1000, 3};
  std::vector<Operation> operations = {{Op::kMedian}};
  for (const double q : {0.0, 0.01, 0.333, 0.99, 1.0})
    operations.push_back({.op = Op::kQuantile, .q = q});
  const Number items = Sum(lengths);
  for (const Numbers& values :
       {Draw(DType::kU8, items, 0, 3), Draw(DType::kI16, items, 2, 30000, -1),
        Draw(DType::kF32, items, 0, 1 << 24, -0.37),
        Draw(DType::kI64, items, 0, 1 << 30, 0x1p33L - 1)}) {
    Check({values, Lengths(lengths), operations});
  }
  std::vector<Number> holed = Draw(DType::kF32, items).elements();
  for (const int at : {2, 600, 2000, 100'000}) holed[at] = kNaN;
  Check({F32(holed), Lengths(lengths), {{Op::kMedian}, {.op = Op::kMedian, .skip_nan = true}}});
}

// Values that lie close together take a short cut.
TEST_P(Tiles, OfSoftmaxes) {
  const std::vector<Number> lengths = {4095, 1, 4096, 0, 15, 17, 9000, 3, 3, 0, 8000, 1};
  for (const Number step : {0.2L, 30.0L}) {
    for (const int width : {1, 3, 16, 17}) {
      std::vector<Number> values = Draw(DType::kF32, Sum(lengths), width, 100, step).elements();
      Check({{DType::kF32, values, width}, Lengths(lengths), {{Op::kSoftmax}}});
      std::fill_n(values.begin() + 8300 * width, 4096 * width, -kInf);
      values[20000 * width] = kNaN;
      values[5000 * width] = kInf;
      Check({{DType::kBF16, values, width},
             Lengths(lengths),
             {{Op::kSoftmax}, {.op = Op::kSoftmax, .skip_nan = true}}});
    }
  }
}

// The bound on a softmax is absolute, so a few large items give each segment results that show.
TEST_P(Tiles, OfSoftmaxesThatCrossMany) {
  const std::vector<Number> lengths = {1'000'000, 48'576, 5, 2'200'000, 40'000};
  std::vector<Number> values = Draw(DType::kF32, Sum(lengths), 0, 9).elements();
  for (size_t i = 0; i < values.size(); i += 19'997) values[i] = 19 + i % 3;
  Check({F32(values), Lengths(lengths), {{Op::kSoftmax}, {Op::kLogSumExp}}});
}

TEST_P(Tiles, OfALogSumExpWhoseLargestItemKeepsRising) {
  std::vector<Number> values(2'000'000);
  for (size_t i = 0; i < values.size(); ++i) values[i] = Number(i) * 1e-6L - 15;
  Check({F32(values), Lengths({Number(values.size())}), {{Op::kLogSumExp}}});
}

}  // namespace
}  // namespace segreduce::testing
