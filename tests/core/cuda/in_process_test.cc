#include <cuda.h>
#include <gmock/gmock.h>
#include <segreduce/core.h>

#include <thread>

#include "core/api/locate.h"
#include "core/backends/cuda/allocator.h"
#include "core/backends/cuda/status.h"
#include "tests/core/cuda/gpu_fixture.h"

namespace segreduce {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

TEST_F(OnGpu, DeviceForAddressKnowsEachKindOfPointer) {
  const auto expect = [](const void* address, MemoryKind kind, std::optional<GpuIndex> device) {
    const auto info = DeviceForAddress(address);
    ASSERT_EQ(info.status(), absl::OkStatus());
    EXPECT_EQ(info->kind, kind);
    EXPECT_EQ(info->device, device);
  };
  const std::vector<int> plain(1000);
  expect(Make(plain).data(), MemoryKind::kDevice, GpuIndex(0));
  expect(&Make(plain)[777], MemoryKind::kDevice, GpuIndex(0));
  expect(cuda::NewPinned(64).value().get(), MemoryKind::kPinned, std::nullopt);
  expect(Make(plain, /*managed=*/true).data(), MemoryKind::kManaged, std::nullopt);
  expect(plain.data(), MemoryKind::kHost, std::nullopt);
  EXPECT_EQ(ReasonOf(DeviceForAddress(nullptr).status()), "NOT_DEVICE_MEMORY");
}

TEST_F(OnGpu, ACheckedJobRunsManyTimesIntoResultsAtAnyAlignment) {
  for (const bool managed : {false, true}) {
    const DeviceJob job{Rows(Make(std::vector<float>(64000, 2), managed), 16),
                        DeviceSegments::Lengths(Make<int16_t>({1, 3, 3996}, managed)),
                        {{Op::kSum}}};
    const auto checked = CheckOnDevice(job, stream_.get());
    ASSERT_EQ(checked.status(), absl::OkStatus());
    for (const int shift : {0, 1}) {
      const auto sums = Make(std::vector<float>(48 + shift), managed).subspan(shift);
      ASSERT_EQ(ReduceOnDevice(*checked, {sums}, stream_.get()), absl::OkStatus());
      const std::vector<float> got = Read(sums);
      EXPECT_THAT((std::vector{got[0], got[31], got[47]}), ElementsAre(2, 6, 7992));
    }
  }
}

TEST_F(OnGpu, MistakesAreRefusedAndChangeNothing) {
  const std::vector<float> host = {1, 2};
  const auto values = Make(host);
  const auto sums = Make<float>({-1});
  const auto refusal = [&](ArrayView array, int end, const std::vector<ResultView>& results) {
    const DeviceJob job{array, DeviceSegments::Offsets(Make<int>({0, end})), {{Op::kSum}}};
    return ReduceOnDevice(job, results, stream_.get()).ToString();
  };
  EXPECT_THAT(refusal(host, 2, {sums}), HasSubstr("values is in plain host memory"));
  EXPECT_THAT(refusal(values, 3, {sums}), HasSubstr("offsets[1] is 3"));
  EXPECT_THAT(refusal(values, 2, {values}), HasSubstr("results[0] is f32[2]"));
  EXPECT_THAT(refusal(values, 2, {}), HasSubstr("0 results for 1 operations"));
  EXPECT_THAT(Read(sums), ElementsAre(-1));
}

TEST_F(OnGpu, TheCallersOwnErrorIsNotReportedAsOurs) {
  const DeviceJob job{
      Make<float>({1, 2}), DeviceSegments::Offsets(Make<int>({0, 2})), {{Op::kSum}}};
  const auto sums = Make<float>({-1});
  void* huge = nullptr;
  ASSERT_EQ(cudaMalloc(&huge, size_t{1} << 50), cudaErrorMemoryAllocation);
  EXPECT_EQ(ReduceOnDevice(job, {sums}, stream_.get()), absl::OkStatus());
  EXPECT_THAT(Read(sums), ElementsAre(3));
}

// With several GPUs, a context that appeared on such a thread would be on GPU 0.
TEST_F(OnGpu, AThreadWithoutAContextIsLeftWithoutOne) {
  const DeviceJob job{
      Make<float>({1, 2}), DeviceSegments::Offsets(Make<int>({0, 2})), {{Op::kSum}}};
  const auto sums = Make<float>({-1});
  void* function = nullptr;
  ASSERT_EQ(cudaGetDriverEntryPointByVersion("cuCtxGetCurrent", &function, 12000, 0), cudaSuccess);
  std::thread([&] {
    EXPECT_EQ(DeviceForAddress(sums.data()).value().device, GpuIndex(0));
    EXPECT_EQ(ReduceOnDevice(job, {sums}, stream_.get()), absl::OkStatus());
    CUcontext context = nullptr;
    EXPECT_EQ(reinterpret_cast<decltype(&cuCtxGetCurrent)>(function)(&context), CUDA_SUCCESS);
    EXPECT_EQ(context, nullptr);
  }).join();
  EXPECT_THAT(Read(sums), ElementsAre(3));
}

TEST_F(OnGpu, ACheckedJobCanBeCapturedAndACheckLeavesTheCaptureAlone) {
  constexpr int kCount = 1 << 20;
  const auto values = Make(std::vector<float>(kCount, 1));
  const DeviceJob job{values, DeviceSegments::Lengths(Make<int>({3, kCount - 3})), {{Op::kMean}}};
  const CheckedJob checked = CheckOnDevice(job, stream_.get()).value();
  const auto means = Make<float>({-1, -1});

  ASSERT_EQ(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_EQ(ReasonOf(ReduceOnDevice(job, {means}, stream_.get())), "UNSUPPORTED");
  EXPECT_EQ(ReduceOnDevice(checked, {means}, stream_.get()), absl::OkStatus());
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream_.get(), &graph), cudaSuccess);
  const cuda::Owner<cudaGraph_t, cudaGraphDestroy> graph_owner(graph);
  cudaGraphExec_t replay = nullptr;
  ASSERT_EQ(cudaGraphInstantiate(&replay, graph), cudaSuccess);
  const cuda::Owner<cudaGraphExec_t, cudaGraphExecDestroy> replay_owner(replay);
  EXPECT_THAT(Read(means), ElementsAre(-1, -1));

  for (const float value : {2.0F, 0x1p127F, 5.0F}) {  // The sum of the second overflows.
    const auto fresh = Make(std::vector<float>(kCount, value));
    cudaMemcpyAsync(values.data(), fresh.data(), fresh.size_bytes(), cudaMemcpyDefault,
                    stream_.get());
    ASSERT_EQ(cudaGraphLaunch(replay, stream_.get()), cudaSuccess);
    EXPECT_THAT(Read(means), ElementsAre(value, value));
  }
}

TEST_F(OnGpu, AReduceTakesQuantizedValuesPaddingAndAResultType) {
  const DeviceJob job{.values = Quantized({0, 15, 30, 0}, 2),
                      .segments = DeviceSegments::FixedLength(3),
                      .operations = {{.op = Op::kMean, .result_type = DType::kF16}},
                      .indices = Make<int>({0, -1, 1}),
                      .padding_index = int64_t{-1}};
  const auto means = Make(std::vector<Float16>(2));
  ASSERT_EQ(ReduceOnDevice(job, {means}, stream_.get()), absl::OkStatus());
  EXPECT_EQ(ToFloat(Read(means)[0]), 15);
  EXPECT_EQ(ToFloat(Read(means)[1]), 7.5);
}

TEST_F(OnGpu, ALookupTakesItsBagsFromEitherMemoryAndNamesItsMistakes) {
  const std::vector<int> lengths = {2, 0, 1, 2};
  DeviceLookup lookup{
      .features = {{Rows(Make<float>({1, 2, 4}), 1)}, {Quantized({0, 15, 30, 0}, 2), Op::kMax}},
      .indices = Make<int>({0, 2, 1, 0, 1})};
  const auto pooled = Make(std::vector<float>(6, -1));
  for (const ArrayView bags : {ArrayView(lengths), ArrayView(Make(lengths))}) {
    lookup.bags = bags;
    EXPECT_EQ(LookupOnDevice(lookup, pooled, stream_.get()), absl::OkStatus());
    EXPECT_THAT(Read(pooled), ElementsAre(5, 30, 0, 0, 30, 15));
  }
  const auto refusal = [&](std::span<float> result) {
    return LookupOnDevice(lookup, result, stream_.get()).ToString();
  };
  EXPECT_THAT(refusal(pooled.first(5)), HasSubstr("result is f32[5]"));
  lookup.indices = Make<int>({0, 2, 1, 2, 1});
  EXPECT_THAT(refusal(pooled), HasSubstr("indices[3] is 2, outside [0, 2) (feature 1, sample 1)"));
  lookup.bags = Make<int>({2, -1, 1, 2});
  EXPECT_THAT(refusal(pooled), HasSubstr("lengths[1] is -1"));
  lookup.features[0].table = Rows(lengths, 1);
  lookup.features[0].table.spec.dtype = DType::kF32;
  EXPECT_THAT(refusal(pooled), HasSubstr("features[0].table is in plain host memory"));
}

TEST_F(OnGpu, AQueuedLookupLeavesItsBadIdOnTheDeviceAndCannotBeCaptured) {
  const std::vector<int> lengths = {2};
  DeviceLookup lookup{.features = {{Rows(Make<float>({1, 2}), 1)}}, .bags = lengths};
  const auto pooled = Make<float>({-1});
  const auto bad = Make(std::vector<BadId>(1));
  const auto run = [&](const std::vector<int>& ids) {
    lookup.indices = Make(ids);
    const Bags bags = Bags::Check(lookup).value();
    EXPECT_EQ(LookupOnDevice(lookup, bags, pooled, bad.data(), stream_.get()), absl::OkStatus());
    return StatusOf(Read(bad)[0], lookup, bags);
  };
  EXPECT_THAT(run({0, 7}).ToString(), HasSubstr("indices[1] is 7"));
  EXPECT_EQ(run({0, 1}), absl::OkStatus());
  EXPECT_THAT(Read(pooled), ElementsAre(3));

  ASSERT_EQ(cudaStreamBeginCapture(stream_.get(), cudaStreamCaptureModeGlobal), cudaSuccess);
  EXPECT_EQ(ReasonOf(LookupOnDevice(lookup, pooled, stream_.get())), "UNSUPPORTED");
  cudaGraph_t graph = nullptr;
  ASSERT_EQ(cudaStreamEndCapture(stream_.get(), &graph), cudaSuccess);
  cudaGraphDestroy(graph);
}

TEST_F(OnGpu, TheAllocatorWorksWithoutAMemoryPool) {
  cuda::Allocator allocator(GpuIndex(0), nullptr, cuda::NewStreamHandle(true).value(), 0);
  for (const int64_t bytes : {0, 256, 256, 1 << 30}) {
    const DeviceMemory memory = allocator.Allocate(bytes).value();
    EXPECT_EQ(DeviceForAddress(memory.get()).value().kind, MemoryKind::kDevice);
    EXPECT_EQ(cudaMemset(memory.get(), 1, bytes), cudaSuccess);
  }
  EXPECT_EQ(ReasonOf(allocator.Allocate(int64_t{1} << 50).status()), "DEVICE_MEMORY_FULL");
}

TEST_F(OnGpu, AnUnlistedErrorSparesAContextThatStillAnswers) {
  EXPECT_EQ(ReasonOf(cuda::ToStatus(cudaErrorNotSupported, "")), "INTERNAL");
  EXPECT_EQ(ReasonOf(cuda::ToStatus(cudaErrorECCUncorrectable, "")), "DEVICE_LOST");
}

// One GPU cannot show a mix, so these addresses are placed by a table.
TEST(CommonDevice, NamesTheArrayThatIsElsewhere) {
  const std::array<int, 4> slots = {};
  const std::array<AddressInfo, 4> places = {{{MemoryKind::kManaged},
                                              {MemoryKind::kDevice, GpuIndex(5)},
                                              {MemoryKind::kDevice, GpuIndex(2)},
                                              {MemoryKind::kPinned}}};
  const auto common = [&](int first, int second) {
    const std::array<cuda::NamedArray, 2> arrays = {
        {{"values", std::span(slots).subspan(first, 1)},
         {"offsets", std::span(slots).subspan(second, 1)}}};
    return cuda::CommonDevice(arrays, [&](const void* address) {
      return places[static_cast<const int*>(address) - slots.data()];
    });
  };
  EXPECT_EQ(common(0, 1).value(), GpuIndex(5));
  EXPECT_EQ(common(0, 0).value(), std::nullopt);
  EXPECT_EQ(common(1, 2).status(),
            Error(reason::kMixedDevices, "offsets is on GPU 2, but values is on GPU 5"));
  EXPECT_EQ(ReasonOf(common(1, 3).status()), "NOT_DEVICE_MEMORY");
}

TEST(CommonDevice, RefusesQuantizedRowsThatAreNotAligned) {
  alignas(16) const std::array<std::byte, 32> memory = {};
  const auto common = [&](int shift) {
    const cuda::NamedArray rows{"values", {{DType::kF32, 1, 4, 2, Storage::kInt8}, &memory[shift]}};
    return cuda::CommonDevice({&rows, 1},
                              [](const void*) { return AddressInfo{MemoryKind::kManaged}; })
        .status();
  };
  EXPECT_EQ(common(16), absl::OkStatus());
  EXPECT_THAT(common(8).ToString(), HasSubstr("must start at a multiple of 16 bytes"));
}

// The rules that need no address are checked before CUDA is asked anything.
TEST(LookupOnDevice, RefusesAWrongShapeWithoutAGpu) {
  std::vector<float> floats = {1, 2};
  const std::vector<int> ids = {0}, lengths = {1};
  const DeviceLookup lookup{.features = {{Rows(floats, 1)}}, .indices = ids, .bags = lengths};
  EXPECT_EQ(LookupOnDevice(lookup, std::span(floats), nullptr),
            Error(reason::kShapeMismatch, "result is f32[2], but its operation gives f32[1, 1]"));
}

TEST(CudaErrors, FaultsLoseTheDeviceAndRefusalsSpareIt) {
  EXPECT_EQ(ReasonOf(cuda::ToStatus(cudaErrorMemoryAllocation, "")), "DEVICE_MEMORY_FULL");
  EXPECT_EQ(ReasonOf(cuda::ToStatus(cudaErrorInvalidValue, "")), "INTERNAL");
  for (const cudaError_t error :
       {cudaErrorIllegalAddress, cudaErrorMisalignedAddress, cudaErrorAssert,
        cudaErrorLaunchFailure, cudaErrorECCUncorrectable, cudaErrorUnknown}) {
    EXPECT_EQ(ReasonOf(cuda::ToStatus(error, "")), "DEVICE_LOST") << error;
  }
}

TEST_F(OnGpu, GroupsKeysAndReducesByThem) {
  const GroupJob keys{Make(std::vector<int>{70, -3, 70, 5})};
  const auto block = Make(std::vector<uint8_t>(LargestGroupingOf(keys)->spec().rows));
  EXPECT_FALSE(GroupOnDevice(keys, block.first(8), stream_.get()).ok());
  const GroupingShape shape = GroupOnDevice(keys, block, stream_.get()).value();
  const std::span distinct(reinterpret_cast<int64_t*>(&block[shape.keys().begin]), shape.groups);
  EXPECT_EQ(Read(distinct), (std::vector<int64_t>{-3, 5, 70}));

  const auto sums = Make(std::vector<float>(3));
  const DeviceJob job{Make(std::vector<float>{1, 2, 4, 8}),
                      DeviceSegments::Grouped(block.first(shape.spec().rows), shape),
                      {{Op::kSum}}};
  ASSERT_EQ(ReduceOnDevice(job, {sums}, stream_.get()), absl::OkStatus());
  EXPECT_EQ(Read(sums), (std::vector<float>{2, 8, 5}));
}

}  // namespace
}  // namespace segreduce
