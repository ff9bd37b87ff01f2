// Every kernel that a long job can get must be able to stop.

#include "core/api/in_process.h"
#include "core/backends/cuda/dispatch.h"
#include "core/backends/cuda/method.h"
#include "core/job/plan.h"
#include "tests/core/cuda/gpu_fixture.h"

namespace segreduce {
namespace {

using cuda::Kernel;

TEST_F(OnGpu, EachKernelHeedsAStopAndIsOtherwiseUnchangedByWatching) {
  constexpr int kElements = 1 << 26;
  const auto values = Make(std::vector<float>(kElements, 1));
  const auto ranges = [&](int count, int length, int first_length) {
    std::vector<int> ends(count, length);
    ends[0] = first_length;
    return DeviceSegments::Ranges(Make(std::vector<int>(count, 0)), Make(ends));
  };
  const auto indices = Make(std::vector<uint8_t>(1 << 28, 1));
  const std::vector<std::pair<Kernel, DeviceJob>> jobs = {
      {Kernel::kNarrow, {indices, DeviceSegments::FixedLength(1 << 20), {{Op::kSum}}}},
      {Kernel::kShort, {values, DeviceSegments::FixedLength(8), {{Op::kVar}}}},
      {Kernel::kUneven, {values, ranges(1 << 22, 64, 1000), {{Op::kSum}}}},
      {Kernel::kUneven, {values, ranges(1 << 16, 1 << 13, kElements), {{Op::kSum}}}},
      {Kernel::kRows, {Rows(values, 64), ranges(64, 1 << 20, 1), {{Op::kSum}}}},
      {Kernel::kRows, {values, ranges(1 << 12, 1 << 16, kElements), {{Op::kSum}}}},
      {Kernel::kRows,
       {Rows(values, 64), DeviceSegments::FixedLength(16), {{Op::kSum}}, indices.first(1 << 24)}}};
  const cuda::Queue queue = cuda::MakeQueue(GpuIndex(0), stream_.get()).value();
  const cuda::PinnedOwner pinned = cuda::NewPinned(sizeof(cuda::Signals)).value();
  auto* const signals = reinterpret_cast<cuda::Signals*>(pinned.get());

  for (const auto& [kernel, job] : jobs) {
    SCOPED_TRACE(static_cast<int>(kernel));
    const CheckedJob checked = CheckOnDevice(job, stream_.get()).value();
    const Pass pass = PlanPasses(job, std::array<void*, 1>{}).at(0);
    ASSERT_EQ(cuda::ChooseMethod(checked, pass, queue).kernel, kernel);
    const auto scratch = Make(std::vector<char>(cuda::PlainScratchBytes(job, checked.shape())));
    const auto run = [&](cuda::Signals* watched) {
      const auto results =
          Make(std::vector<int>(checked.shape().results[0].bytes() / sizeof(int), -1));
      const std::array<void*, 1> addresses = {results.data()};
      // Past the stages, which would take these ranges from their kernels.
      EXPECT_EQ(cuda::ReducePlain(checked, addresses, scratch.data(), queue, watched),
                absl::OkStatus());
      return Read(results);
    };
    const std::vector<int> whole = run(nullptr);
    *signals = {};
    EXPECT_TRUE(run(signals) == whole);
    EXPECT_EQ(signals->advanced, 1U);
    *signals = {.stop = 1};
    EXPECT_FALSE(run(signals) == whole);
  }
}

}  // namespace
}  // namespace segreduce
