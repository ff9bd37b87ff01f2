// A reduce as a lookup of one feature, once for each operation.

#include <algorithm>
#include <vector>

#include "core/backends/cuda/lookup_plan.h"
#include "core/backends/cuda/stages.h"
#include "core/backends/cuda/status.h"

namespace segreduce::cuda {
namespace {

// A lookup is planned on the host.
absl::StatusOr<std::vector<int64_t>> OffsetsOnHost(const CheckedJob& job, Primitives& device) {
  const BasicSegments<ArrayView>& segments = job.job().segments;
  const std::optional<ArrayView>& array = segments.array;
  std::vector<std::byte> bytes(array ? array->spec.bytes() : 0);
  Integers entries;
  if (array) {
    SEGREDUCE_RETURN_IF_ERROR(device.Download(bytes.data(), array->data, std::ssize(bytes)));
    entries = Integers({array->spec, bytes.data()});
  }
  std::vector<int64_t> offsets(job.shape().segments + 1);
  for (int64_t i = 0; i < std::ssize(offsets); ++i) {
    if (segments.form == SegmentForm::kOffsets) {
      offsets[i] = entries[i];
    } else if (i > 0) {
      offsets[i] = offsets[i - 1] + (entries ? entries[i - 1] : segments.fixed_length);
    }
  }
  return offsets;
}

CheckedLookup::Feature FeatureOf(const Job& job, Op op, std::span<const int64_t> offsets) {
  const int64_t first = offsets.front();
  const int64_t last = offsets.back();
  return {.table = job.values,
          .op = op,
          .padding = PaddingOf(job),
          .offsets = offsets,
          .ids = job.indices ? job.indices->array.Slice(first, last)
                             : ArrayView({DType::kU64, last - first}, nullptr),
          .weights = job.weights ? static_cast<const float*>(job.weights->data) + first : nullptr};
}

// Rounding it to the result's type gives the same value again.
float EmptyResult(const Operation& operation, DType values) {
  const uint64_t bits = *EmptyResultBits(operation, values);
  const DType type = ResultType(operation.op, values);
  if (type == DType::kF32) return BitCast<float>(static_cast<uint32_t>(bits));
  const auto half = static_cast<uint16_t>(bits);
  return type == DType::kF16 ? ToFloat(Float16{half}) : ToFloat(BFloat16{half});
}

}  // namespace

bool SuitsLookupKernel(const Job& job) {
  return IsRoundedType(job.values.spec.dtype) && job.values.spec.width > kLaneColumns &&
         job.segments.form != SegmentForm::kRanges &&
         std::ranges::all_of(job.operations, [](const Operation& operation) {
           const Op op = operation.op;
           return (op == Op::kSum || op == Op::kMean || op == Op::kMax) && !operation.skip_nan;
         });
}

int64_t AsLookupScratchBytes(const Job&, const JobShape& shape) {
  return AlignUp(sizeof(BadId)) + LookupScratchBytes(1, shape.segments, shape.items);
}

absl::StatusOr<bool> ReduceAsLookup(const CheckedJob& checked, const Workplace& place) {
  constexpr std::string_view kDoing = "launching a reduction";
  const Job& job = checked.job();
  const Queue& queue = place.device.queue();
  SEGREDUCE_ASSIGN_OR_RETURN(const std::vector<int64_t> offsets,
                             OffsetsOnHost(checked, place.device));
  Carver carver(place.scratch);
  auto* const bad = reinterpret_cast<BadId*>(carver.Take(sizeof(BadId)));  // There is none.
  for (size_t i = 0; i < job.operations.size(); ++i) {
    const Operation& operation = job.operations[i];
    const CheckedLookup::Feature feature = FeatureOf(job, operation.op, offsets);
    SEGREDUCE_ASSIGN_OR_RETURN(
        LookupPlan plan, PlanLookup({&feature, 1}, checked.shape().segments, carver.rest(), queue));
    plan.args.target = {.result = place.results[i],
                        .width = job.values.spec.width,
                        .type = ResultType(operation.op, job.values.spec.dtype),
                        .bad = bad,
                        .empty = EmptyResult(operation, job.values.spec.dtype),
                        .doubts = operation.op == Op::kMean};
    plan.args.signals = place.device.signals();
    // A copy from pageable memory has read it by the time that it returns.
    SEGREDUCE_CUDA_TRY(kDoing, cudaMemcpyAsync(carver.rest(), plan.image.data(), plan.image.size(),
                                               cudaMemcpyHostToDevice, queue.stream));
    SEGREDUCE_CUDA_TRY(kDoing, LaunchLookup(plan.args, queue));
    if (!plan.args.target.doubts) continue;
    Flags flags{};
    SEGREDUCE_RETURN_IF_ERROR(place.device.Download(&flags, plan.args.flags, sizeof(flags)));
    if (flags.doubted != 0) return false;
  }
  return true;
}

}  // namespace segreduce::cuda
