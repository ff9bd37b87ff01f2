#include <gmock/gmock.h>

#include <cmath>
#include <random>
#include <tuple>

#include "core/base/error.h"
#include "core/device/gpu_index.h"
#include "core/job/plan.h"
#include "core/job/shape.h"
#include "core/job/validate.h"

namespace segreduce {
namespace {

using S = BasicSegments<ArrayView>;

static_assert(!std::is_convertible_v<int, GpuIndex> && !std::is_convertible_v<GpuIndex, int>);
static_assert(!std::is_default_constructible_v<SegmentFacts>);
static_assert(!std::is_constructible_v<CheckedJob, Job, JobShape, SegmentFacts>);
static_assert(kDTypeOf<long long> == DType::kI64 && kDTypeOf<Float16> == DType::kF16);

TEST(Halves, EveryValueSurvivesARoundTrip) {
  for (int pattern = 0; pattern < 1 << 16; ++pattern) {
    const auto bits = static_cast<uint16_t>(pattern);
    const float half = ToFloat(Float16{bits});
    const float brain = ToFloat(BFloat16{bits});
    ASSERT_TRUE(std::isnan(half) ? (bits & 0x7fff) > 0x7c00 : ToFloat16(half).bits == bits) << bits;
    ASSERT_TRUE(std::isnan(brain) || ToBFloat16(brain).bits == bits) << bits;
  }
}

TEST(Halves, RoundToTheNearestAndThenToEven) {
  EXPECT_EQ(ToFloat(Float16{0x7bff}), 65504);
  EXPECT_EQ(ToFloat(ToFloat16(2051)), 2052);
  EXPECT_EQ(ToFloat(ToFloat16(2049.000001)), 2050);
  EXPECT_EQ(ToFloat(ToFloat16(65520)), INFINITY);
  EXPECT_EQ(ToFloat(ToBFloat16(-1e300)), -INFINITY);
  EXPECT_EQ(ToFloat(ToFloat16(0x1p-25)), 0);
}

// The host surveys whole blocks at once, but must find what the rule for each entry finds.
TEST(SurveyOnHost, AgreesWithItsProbe) {
  std::mt19937 random(1);
  const auto facts = [](const Survey& s) { return std::tuple(s.highest, s.total, s.longest); };
  const auto compare = [&]<typename T>(T, Probe::Kind kind) {
    std::vector<T> entries(random() % 3000 + 1);
    for (size_t i = 0; i < entries.size(); ++i) {
      entries[i] = kind == Probe::Kind::kOffsets ? 3 * i + random() % 3 : random() % 9000;
    }
    const std::array<T, 4> odd = {T(-1), T(-2), 0, 9001};
    const int64_t count = std::ssize(entries);
    const int64_t place = random() % 2 == 0 ? 1023 + random() % 2 : random();
    entries[place % count] = odd[random() % 4];
    const Padding padding =
        Padding::For(random() % 2 == 0 ? int64_t{-1} : int64_t{9001}, kDTypeOf<T>);
    const Probe probe{kind, Integers(entries), {}, count, 9000, padding};
    const int64_t begin = random() % 2;
    Survey expected;
    for (int64_t i = begin; i < count; ++i) expected = expected + probe(i);
    const Survey got = SurveyOnHost(probe, begin, count);
    EXPECT_EQ(got.first_bad, expected.first_bad);
    EXPECT_TRUE(got.first_bad != Survey::kNone || facts(got) == facts(expected));
  };
  for (int round = 0; round < 40; ++round) {
    for (const auto kind : {Probe::Kind::kOffsets, Probe::Kind::kLengths, Probe::Kind::kIndices}) {
      compare(int32_t{}, kind);
      compare(uint32_t{}, kind);
      compare(int64_t{}, kind);
      compare(uint64_t{}, kind);
    }
  }
}

TEST(Fill, AnIntegerResultHoldsItExactlyOrNotAtAll) {
  EXPECT_EQ(EmptyResultBits({Op::kMin, -128.0}, DType::kI8), 0x80);
  EXPECT_EQ(EmptyResultBits({Op::kSum, UINT64_MAX}, DType::kU8), UINT64_MAX);
  for (const Scalar fill : {Scalar(0x1p63), Scalar(NAN), Scalar(INFINITY), Scalar(UINT64_MAX)}) {
    EXPECT_EQ(EmptyResultBits({Op::kSum, fill}, DType::kI8), std::nullopt);
  }
}

TEST(Shapes, ThoseThatOverflowOrHaveNoWidthAreRefused) {
  for (const std::vector<int64_t>& shape : std::vector<std::vector<int64_t>>{
           {}, {1, 1, 1}, {-1}, {3, 0}, {INT64_MAX}, {1L << 32, 1L << 32}, {0, INT64_MAX}}) {
    EXPECT_EQ(ReasonOf(MakeArraySpec(DType::kF32, shape, "values").status()), "SHAPE_MISMATCH");
  }
  const std::vector<float> five(5);
  EXPECT_EQ(ReasonOf(ShapeOf({Rows(five, 2), S::FixedLength(1), {{Op::kSum}}}).status()),
            "SHAPE_MISMATCH");
  const ArrayView no_rows({DType::kU8, 0, 1L << 55, 2}, nullptr);
  EXPECT_EQ(ReasonOf(ShapeOf({no_rows, S::Offsets(std::vector{0, 0}), {{Op::kSum}}}).status()),
            "LIMIT_EXCEEDED");
}

TEST(Facts, ProveOnlyJobsWithEnoughItemsAndRows) {
  const std::vector<float> values(4);
  const std::vector<int> positions = {0, 3};
  Job job{values, S::Offsets(positions), {{Op::kSum}}};
  const SegmentFacts segments = CheckSegments(job, HostInspector()).value();
  const IndexFacts indices = CheckIndices(positions, 4, HostInspector()).value();
  job.values.spec.rows = 3;
  EXPECT_TRUE(Certify(job, segments, std::nullopt).ok());
  job.values.spec.rows = 2;
  EXPECT_FALSE(Certify(job, segments, std::nullopt).ok());

  job.indices.emplace(positions);
  for (const int rows : {3, 4}) {
    job.values.spec.rows = rows;
    EXPECT_EQ(indices.Prove(job), rows == 4);
  }
}

TEST(Facts, LeaveIndicesOnlyToAKernelThatLoadsThemAll) {
  const std::vector<float> values(4);
  const std::vector<int> indices = {0, 1, 99};
  const std::vector<int> all = {0, 3};
  const std::vector<int> some = {0, 2};
  const std::vector<int> twice = {0, 0};
  const std::vector<int> ends = {1, 2};
  const std::vector<uint8_t> mask = {1, 1, 0};
  const auto leaves = [](const Job& job) {
    const auto checked = CertifyButIndices(job, CheckSegments(job, HostInspector()).value());
    return checked.ok() && checked->kernel_checks_indices();
  };
  const Job plain{values, S::Offsets(all), {{Op::kCount}, {Op::kSum}}, indices};
  EXPECT_TRUE(leaves(plain));
  std::vector<Job> others(8, plain);
  others[0].segments = S::Offsets(some);
  others[1].segments = S::Ranges(twice, ends);
  others[2].operations = {{Op::kCount}};
  others[3].operations = {{Op::kSum}, {Op::kMedian}};
  others[4].operations = {{.op = Op::kArgMax, .absolute = true}};
  others[5].where = mask;
  others[6].padding_index = int64_t{99};
  others[7].values.spec.rows = 0;
  for (size_t i = 0; i < others.size(); ++i) EXPECT_FALSE(leaves(others[i])) << i;
}

// A GPU's survey does.
TEST(Facts, HoldWhenASurveyTakesPaddingForTheHighestIndex) {
  struct Generous final : Inspector {
    absl::StatusOr<Survey> Inspect(const Probe&) override { return Survey{.highest = UINT64_MAX}; }
    absl::Status Download(void*, const void*, int64_t) override { return absl::OkStatus(); }
  } inspector;
  const std::vector<float> values(4);
  const std::vector<int> indices = {-1, 3};
  Job job{values, S::FixedLength(2), {{Op::kSum}}, indices, std::nullopt, int64_t{-1}};
  const IndexFacts facts = CheckIndices(indices, 4, inspector, PaddingOf(job)).value();
  EXPECT_TRUE(facts.Prove(job));
  job.values.spec.rows = 3;
  EXPECT_FALSE(facts.Prove(job));
}

TEST(Passes, OperationsShareAReadWhereTheyCan) {
  const auto passes = [](std::vector<Operation> operations) {
    const std::vector<float> values(1);
    std::vector<void*> results(operations.size(), &operations);
    return PlanPasses({values, S::FixedLength(1), operations}, results).size();
  };
  EXPECT_EQ(passes({{Op::kCount}, {Op::kMin}, {Op::kMean}, {Op::kMax}, {Op::kSum}}), 1);
  EXPECT_EQ(passes({{Op::kVar}, {Op::kStd}}), 1);
  EXPECT_EQ(passes({{Op::kVar}, {.op = Op::kStd, .ddof = 1}}), 2);
  EXPECT_EQ(passes({{Op::kSum}, {Op::kSum, 1.0}}), 2);
}

}  // namespace
}  // namespace segreduce
