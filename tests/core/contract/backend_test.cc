#include "tests/core/contract/backend_test.h"

#include <array>

#include "absl/strings/match.h"
#include "core/backends/cpu/cpu_backend.h"
#include "core/backends/cuda/cuda_backend.h"
#include "core/base/error.h"
#include "core/job/shape.h"
#include "tests/core/contract/oracle.h"
#include "tests/core/contract/random_case.h"
#include "tests/support/gpu.h"

namespace segreduce::testing {
namespace {

absl::StatusOr<CheckedJob> CheckAsThePoolDoes(const Job& job, Stream& stream) {
  if (!job.indices || !stream.ChecksIndices()) return CheckJob(job, stream);
  SEGREDUCE_RETURN_IF_ERROR(ShapeOf(job).status());
  SEGREDUCE_ASSIGN_OR_RETURN(const SegmentFacts segments, CheckSegments(job, stream));
  return LoadsEveryIndex(job, segments) ? CertifyButIndices(job, segments) : CheckJob(job, stream);
}

}  // namespace

void BackendTest::SetUp() {
  if (GetParam().starts_with("cpu")) {
    device_ = std::move(OpenCpuDevices({}).front());
  } else {
    auto inventory = OpenCudaDevices({});
    // A GPU that is there but does not open, as after a fault, is a failure.
    if (!absl::StartsWith(inventory.status().message(), "GPU ") && !inventory.ok()) {
      SEGREDUCE_NO_GPU(inventory.status().message());
    }
    ASSERT_EQ(inventory.status(), absl::OkStatus());
    device_ = std::move(inventory->devices.front());
  }
  stream_ = device_->NewStream(/*urgent=*/false).value();
}

void BackendTest::TearDown() {
  if (stream_) {
    EXPECT_EQ(stream_->Wait(), absl::OkStatus());
  }
}

std::byte* BackendTest::Allocate(int64_t bytes) {
  if (GetParam().ends_with("_in_pieces")) return AllocateInPieces(bytes);
  return memory_.emplace_back(device_->Allocate(bytes).value()).get();
}

std::byte* BackendTest::AllocateInPieces(int64_t bytes) {
  const GpuIndex index = device_->info().index;
  const int64_t before_edge = AlignUp(bytes / 3);
  const int64_t half = WholePages(std::max(bytes, kDeviceAlignment));
  AddressRange& range =
      *ranges_.emplace_back(device_->ReserveRange(2 * half, std::array{index}).value());
  memory_.push_back(range.Back(0, half, index).value());
  memory_.push_back(range.Back(half, half, kHostPlace).value());
  return range.data() + half - before_edge;
}

ArrayView BackendTest::Upload(const Numbers& array, int shift) {
  const int64_t lead =
      shift * (array.spec.quantized() ? kQuantizedRowAlignment : SizeOf(array.spec.dtype));
  std::byte* data = Allocate(lead + array.spec.stored_bytes()) + lead;
  EXPECT_EQ(stream_->Upload(data, array.bytes.data(), array.spec.stored_bytes()), absl::OkStatus());
  return {array.spec, data};
}

absl::StatusOr<std::vector<Numbers>> BackendTest::Reduce(const Job& job) {
  SEGREDUCE_ASSIGN_OR_RETURN(const CheckedJob checked, CheckAsThePoolDoes(job, *stream_));
  std::vector<Numbers> results(checked.shape().results.begin(), checked.shape().results.end());
  std::vector<void*> addresses;
  for (Numbers& result : results) {
    // Garbage, so that a result that is never written cannot pass.
    std::ranges::fill(result.bytes, std::byte{0x5a});
    addresses.push_back(const_cast<void*>(Upload(result).data));
  }
  void* scratch = Allocate(device_->ScratchBytes(job, checked.shape()));
  SEGREDUCE_RETURN_IF_ERROR(stream_->Reduce(checked, addresses, scratch));
  for (size_t i = 0; i < results.size(); ++i) {
    SEGREDUCE_RETURN_IF_ERROR(
        stream_->Download(results[i].bytes.data(), addresses[i], results[i].spec.bytes()));
  }
  return results;
}

absl::StatusOr<std::vector<Numbers>> BackendTest::Run(const Case& job, int shift) {
  SEGREDUCE_RETURN_IF_ERROR(stream_->Wait());
  memory_.clear();
  ranges_.clear();
  return Reduce(MapOperands(job, [&](const Numbers& array) {
    return Upload(array, &array == FindOperand(job, Role::kGrouping) ? 8 * shift : shift);
  }));
}

absl::StatusOr<CaseSegments> BackendTest::RunGroup(const BasicGroupJob<Numbers>& job, int shift) {
  const GroupJob placed =
      MapOperands(job, [&](const Numbers& array) { return Upload(array, shift); });
  SEGREDUCE_ASSIGN_OR_RETURN(const GroupingShape largest, LargestGroupingOf(placed));
  GroupingShape shape;
  void* memory = nullptr;
  const auto allocate = [&](const GroupingShape& found) {
    shape = found;
    EXPECT_LE(shape.spec().rows, largest.spec().rows);
    Numbers garbage(shape.spec());
    std::ranges::fill(garbage.bytes, std::byte{0x5a});
    return memory = const_cast<void*>(Upload(garbage).data);
  };
  SEGREDUCE_RETURN_IF_ERROR(
      stream_->Group(placed, Allocate(device_->GroupScratchBytes(placed)), allocate));
  Numbers block(shape.spec());
  SEGREDUCE_RETURN_IF_ERROR(stream_->Download(block.bytes.data(), memory, block.spec.bytes()));
  return CaseSegments::Grouped(block, shape);
}

absl::StatusOr<Numbers> BackendTest::RunLookup(const LookupCase& job, int shift,
                                               const std::vector<int64_t>& features) {
  SEGREDUCE_RETURN_IF_ERROR(stream_->Wait());
  memory_.clear();
  ranges_.clear();
  LookupJob placed = MapOperands(job, [&](const Numbers& array) { return Upload(array, shift); });
  placed.bags = job.bags.view();
  SEGREDUCE_ASSIGN_OR_RETURN(const Bags bags, Bags::Check(placed));
  std::vector<FeaturePlace> places;
  for (const int64_t f : features) {
    const int64_t first = bags.FirstId(f);
    places.push_back({f, placed.features[f].table.data, placed.indices.Slice(first, first).data,
                      placed.weights ? placed.weights->Slice(first, first).data : nullptr});
  }
  SEGREDUCE_ASSIGN_OR_RETURN(const CheckedLookup checked,
                             features.empty() ? CheckedLookup::Make(placed, bags)
                                              : CheckedLookup::Make(placed, bags, places));
  Numbers result(checked.result());
  std::ranges::fill(result.bytes, std::byte{0x5a});
  void* const address = const_cast<void*>(Upload(result, shift).data);
  auto* const report = static_cast<BadId*>(const_cast<void*>(Upload(I32({1, 0, 2, 3})).data));
  void* const scratch = Allocate(device_->LookupScratchBytes(placed, ShapeOf(placed).value()));
  SEGREDUCE_RETURN_IF_ERROR(stream_->Lookup(checked, address, report, scratch));
  BadId bad;
  SEGREDUCE_RETURN_IF_ERROR(stream_->Download(&bad, report, sizeof(bad)));
  SEGREDUCE_RETURN_IF_ERROR(StatusOf(bad, placed, bags));
  SEGREDUCE_RETURN_IF_ERROR(stream_->Download(result.bytes.data(), address, result.spec.bytes()));
  return result;
}

void BackendTest::Check(const Case& job) {
  SCOPED_TRACE(Describe(job));
  const auto results = Run(job);
  ASSERT_EQ(results.status(), absl::OkStatus());
  ASSERT_EQ(FirstMistake(job, *results), "");
  ASSERT_TRUE(Run(job, /*shift=*/1) == results) << "the operands' alignment changed the bits";
}

void BackendTest::Check(const LookupCase& job) {
  SCOPED_TRACE(Describe(job));
  const auto result = RunLookup(job);
  ASSERT_EQ(result.status(), absl::OkStatus());
  ASSERT_EQ(FirstMistake(job, *result), "");
  ASSERT_TRUE(RunLookup(job, /*shift=*/1) == result) << "the operands' alignment changed the bits";
}

}  // namespace segreduce::testing
