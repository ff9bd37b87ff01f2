#include <cmath>
#include <random>
#include <thread>

#include "core/reduce/shape.h"
#include "tests/core/contract/backend_test.h"
#include "tests/core/contract/oracle.h"
#include "tests/core/contract/random_case.h"

namespace segreduce::testing {
namespace {

class Property : public BackendTest {
 protected:
  void Check(const Case& job) {
    SCOPED_TRACE(Describe(job));
    const auto results = Run(job);
    ASSERT_EQ(results.status(), absl::OkStatus());
    ASSERT_EQ(FirstMistake(job, *results), "");
    ASSERT_TRUE(Run(job, /*shift=*/1) == results) << "the operands' alignment changed the bits";
  }

  void CheckRandom(std::initializer_list<DType> dtypes, int cases, int64_t elements) {
    for (const DType dtype : dtypes) {
      for (int i = 0; i < cases; ++i) {
        const uint64_t seed = elements * 1000 + static_cast<int>(dtype) * cases + i;
        ASSERT_NO_FATAL_FAILURE(Check(RandomCase(dtype, elements, seed))) << "seed " << seed;
      }
    }
  }

  void CheckAllSizes(std::initializer_list<DType> dtypes) {
    CheckRandom(dtypes, 60, 300);
    CheckRandom(dtypes, 90, 12000);
    CheckRandom(dtypes, 5, 400000);
  }
};
SEGREDUCE_ON_BOTH_BACKENDS(Property);

TEST_P(Property, HalfFloats) { CheckAllSizes({DType::kF16, DType::kBF16}); }
TEST_P(Property, Floats) { CheckAllSizes({DType::kF32}); }
TEST_P(Property, Doubles) { CheckAllSizes({DType::kF64}); }
TEST_P(Property, Bytes) { CheckAllSizes({DType::kI8, DType::kU8}); }
TEST_P(Property, Shorts) { CheckAllSizes({DType::kI16, DType::kU16}); }
TEST_P(Property, Ints) { CheckAllSizes({DType::kI32, DType::kU32}); }
TEST_P(Property, Longs) { CheckAllSizes({DType::kI64, DType::kU64}); }

// Each small item is lost when added to the first, which is a plain running sum's worst case.
TEST_P(Property, SumsMeetTheirBoundOnHostileData) {
  for (const auto& [dtype, small] : {std::pair{DType::kF32, 0x1p-24L}, {DType::kF64, 0x1p-53L}}) {
    for (const int width : {1, 3, 16}) {
      std::vector<Number> values(96000 * width, small);
      std::fill_n(values.begin(), width, 1);
      Check({{dtype, values, width},
             CaseSegments::Ranges(I32({0, 0, 0}), I32({96000, 400, 2000})),
             {{Op::kSum}}});
      Check({{dtype, values, width}, CaseSegments::FixedLength(12000), {{Op::kSum}}});
    }
  }
}

// Segments of similar lengths have kernels of their own, which random cases seldom reach.
TEST_P(Property, SegmentsOfSimilarLengths) {
  std::mt19937 random(3);
  for (const int mean : {3, 40, 450, 3000}) {
    for (const int width : {1, 3, 40}) {
      std::vector<Number> offsets = {2};
      while (offsets.back() * width < 30000 + 10 * mean) {
        offsets.push_back(offsets.back() + (random() % 9 == 0 ? 0 : random() % (2 * mean)));
      }
      std::vector<Number> values((static_cast<size_t>(offsets.back()) + 1) * width);
      for (Number& value : values) value = Number(random() % 2000) / 8 - 100;
      const std::vector<Number> begins(offsets.rbegin() + 1, offsets.rend());
      const std::vector<Number> ends(offsets.rbegin(), offsets.rend() - 1);
      for (const DType dtype : {DType::kF32, DType::kF64}) {
        for (const CaseSegments& segments :
             {CaseSegments::Offsets(I32(offsets)), CaseSegments::Ranges(I32(begins), I32(ends))}) {
          Check({{dtype, values, width},
                 segments,
                 {{Op::kSum, 7.0}, {Op::kMean}, {Op::kCount}, {Op::kVar}, {Op::kArgMax}}});
        }
      }
    }
  }
}

TEST_P(Property, VarianceSurvivesAnOutlierThatComesFirst) {
  std::mt19937 random(1);
  for (const DType dtype : {DType::kF32, DType::kF64}) {
    std::vector<Number> values(200000);
    for (Number& value : values) value = 5000 + Number(random() % 1000) / 1000;
    values[0] = 0;
    Check({{dtype, values}, CaseSegments::Ranges(I32({0, 0}), I32({200000, 500})), {{Op::kVar}}});
  }
}

TEST_P(Property, AHundredRunsBesideOtherLoadGiveTheSameBits) {
  std::mt19937 random(2);
  std::vector<Number> values(1 << 19);
  for (Number& value : values) value = std::ldexp(Number(random()) - 2e9, -int(random() % 40));
  const auto stream = device_->NewStream(/*urgent=*/true).value();
  for (const int width : {1, 32}) {
    const Case job{{DType::kF32, values, width},
                   CaseSegments::Offsets(I32({0, 3, 700, 701, Number(values.size()) / width})),
                   {{Op::kSum}, {Op::kVar}}};
    const Job placed = MapOperands(job, [&](const Numbers& array) { return Upload(array); });
    const auto first = Reduce(placed);
    ASSERT_EQ(first.status(), absl::OkStatus());

    const CheckedJob other = CheckJob(placed, *stream_).value();
    const std::vector<void*> results = {Allocate(4096), Allocate(4096)};
    void* scratch = Allocate(device_->ScratchBytes(placed, other.shape()));
    const std::jthread load([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        EXPECT_EQ(stream->Reduce(other, results, scratch), absl::OkStatus());
        EXPECT_EQ(stream->Wait(), absl::OkStatus());
      }
    });
    for (int run = 0; run < 100; ++run) ASSERT_TRUE(Reduce(placed) == first) << "run " << run;
  }
}

TEST_P(Property, ScratchIsASmallShareOfTheJob) {
  const int64_t rows = int64_t{1} << 34;
  const ArrayView bytes({DType::kU8, rows}, nullptr);
  for (const auto& segments :
       {BasicSegments<ArrayView>::Lengths(bytes), BasicSegments<ArrayView>::Ranges(bytes, bytes),
        BasicSegments<ArrayView>::FixedLength(1)}) {
    const Job job{bytes, segments, {{Op::kMin}}};
    EXPECT_LT(device_->ScratchBytes(job, ShapeOf(job).value()), 2 * rows / 20 + (100 << 20));
  }
}

}  // namespace
}  // namespace segreduce::testing
