// The choice of a kernel, which needs no GPU.

#include "core/backends/cuda/method.h"

#include <gtest/gtest.h>

#include <vector>

#include "core/job/plan.h"
#include "core/job/validate.h"

namespace segreduce::cuda {
namespace {

constexpr GpuModel kH100{132, 227 << 10};

struct Shape {
  DType dtype = DType::kF32;
  int64_t width = 1;
  Operation operation = {Op::kSum};
  int64_t length = 16;
  int64_t longest = 0;  // Of the first segment, if that is longer.
  int64_t segments = 1000;
  bool reversed = false;  // As ranges.
  bool gathers = false;
};

// A checked job whose values are never read.
class Sketch {
 public:
  explicit Sketch(const Shape& shape) {
    for (int64_t i = 0; i < shape.segments; ++i) {
      offsets_.push_back(offsets_.back() + std::max(shape.length, i == 0 ? shape.longest : 0));
    }
    const int64_t items = offsets_.back();
    Job job{{{shape.dtype, items, shape.width, 2}, nullptr},
            BasicSegments<ArrayView>::Offsets(offsets_),
            {shape.operation}};
    if (shape.reversed) {
      std::ranges::reverse(offsets_);
      const ArrayView all(offsets_);
      job.segments = BasicSegments<ArrayView>::Ranges(all.Slice(1, shape.segments + 1),
                                                      all.Slice(0, shape.segments));
    }
    if (shape.gathers) job.indices.emplace(indices_ = std::vector<uint8_t>(items));
    job_ = CheckJob(job, HostInspector()).value();
  }

  const CheckedJob& job() const { return *job_; }
  Pass pass() const { return PlanPasses(job_->job(), std::array<void*, 1>{}).at(0); }

 private:
  std::vector<int64_t> offsets_ = {0};
  std::vector<uint8_t> indices_;
  std::optional<CheckedJob> job_;
};

Kernel KernelFor(const Shape& shape) {
  const Sketch sketch(shape);
  return ChooseMethod(sketch.job(), sketch.pass(), kH100).kernel;
}

TEST(ChooseMethod, GivesEachKernelItsKindOfJob) {
  EXPECT_EQ(KernelFor({}), Kernel::kNarrow);
  EXPECT_EQ(KernelFor({.operation = {Op::kCount}}), Kernel::kLengths);
  EXPECT_EQ(KernelFor({.operation = {Op::kVar}}), Kernel::kShort);
  EXPECT_EQ(KernelFor({.length = 4096}), Kernel::kBlockSum);
  EXPECT_EQ(KernelFor({.operation = {Op::kVar}, .longest = 100'000}), Kernel::kNarrow);
  EXPECT_EQ(KernelFor({.dtype = DType::kU8, .operation = {Op::kVar}}), Kernel::kNarrow);
  EXPECT_EQ(KernelFor({.reversed = true}), Kernel::kShort);
  EXPECT_EQ(KernelFor({.longest = 1000, .reversed = true}), Kernel::kUneven);
  EXPECT_EQ(KernelFor({.length = 100'000, .reversed = true}), Kernel::kRows);
  EXPECT_EQ(KernelFor({.width = 9, .length = 1}), Kernel::kSingles);
  EXPECT_EQ(KernelFor({.length = 1, .reversed = true}), Kernel::kShort);
  EXPECT_EQ(KernelFor({.length = 1, .gathers = true}), Kernel::kRows);
  EXPECT_EQ(KernelFor({.gathers = true}), Kernel::kRows);
  EXPECT_EQ(KernelFor({.width = 2}), Kernel::kRows);
}

TEST(ChooseMethod, GivesALongJobOnlyKernelsThatCanStop) {
  const Shape shape{.length = 8192, .segments = 1 << 20};
  EXPECT_TRUE(IsLong(Sketch(shape).job()));
  EXPECT_EQ(KernelFor(shape), Kernel::kNarrow);
  EXPECT_EQ(KernelFor({.width = 1 << 14, .length = 1, .segments = 1 << 20}), Kernel::kRows);
  EXPECT_FALSE(IsLong(Sketch({.length = 4096, .segments = 1 << 20}).job()));
}

}  // namespace
}  // namespace segreduce::cuda
