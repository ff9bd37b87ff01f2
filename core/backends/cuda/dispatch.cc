#include "core/backends/cuda/dispatch.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/backends/cuda/method.h"
#include "core/backends/cuda/status.h"
#include "core/device/device.h"
#include "core/job/plan.h"
#include "core/ops/visit.h"

namespace segreduce::cuda {
namespace {

// Segments that a kernel cannot read in place are first turned into offsets, a slab at a time,
// since all at once could take more memory than the operands.
bool MayNeedSlabs(const Job& job) {
  const std::optional<ArrayView>& array = job.segments.array;
  return array && (job.segments.form != SegmentForm::kOffsets || SizeOf(array->spec.dtype) < 4);
}

struct ScratchPlan {
  ScratchPlan(const Job& job, const JobShape& shape) {
    const bool overlaps = job.segments.form == SegmentForm::kRanges;
    const double most_steps =
        double(shape.items) * (overlaps ? shape.segments : 1) + shape.segments;
    const double most_elements = most_steps * double(job.values.spec.width);
    carry_bytes = AlignUp(static_cast<int64_t>(std::min<double>(most_elements / 2, kCarryBytes)));
    if (!MayNeedSlabs(job)) return;
    int64_t job_bytes = shape.result_bytes;
    ForEachOperand(job, [&](auto, const ArrayView& array) { job_bytes += array.spec.bytes(); });
    slab_bytes = AlignUp(std::min(8 * (shape.segments + 1),
                                  std::min(kMinSlabBytes + job_bytes / 24, int64_t{1} << 30)));
    scan_bytes = AlignUp(ScanScratchBytes(slab_bytes / 4));
    origin_bytes = kDeviceAlignment;
  }

  int64_t FlagsOffset() const { return carry_bytes + slab_bytes + scan_bytes + origin_bytes; }

  int64_t carry_bytes = 0;
  int64_t slab_bytes = 0;
  int64_t scan_bytes = 0;
  int64_t origin_bytes = 0;
};

struct Task {
  Pass pass;
  Method method;
};

cudaError_t Launch(const Walk& walk, DType dtype, const Task& task, const Queue& queue) {
  const auto& [pass, method] = task;
  if (method.kernel == Kernel::kBlockSum) return LaunchBlockSums(walk, pass, queue);
  if (method.kernel == Kernel::kLengths) {
    void* counts = pass.outputs[static_cast<int>(Op::kCount)].data;
    return LaunchLengths(walk, static_cast<int64_t*>(counts), queue);
  }
  return VisitItemType(
      dtype, [&]<typename T>(T) { return LaunchPass<T>(walk, task.pass, task.method, queue); });
}

absl::Status LaunchAll(const Walk& walk, const ArrayView& values, std::span<const Task> tasks,
                       const Queue& queue) {
  constexpr std::string_view kDoing = "launching a reduction";
  for (const Task& task : tasks) {
    const bool may_doubt = SecondLook::Follows(task.pass, values.spec.dtype);
    if (may_doubt) {
      SEGREDUCE_CUDA_TRY(kDoing,
                         cudaMemsetAsync(walk.flags, 0, offsetof(Flags, stopped), queue.stream));
    }
    SEGREDUCE_CUDA_TRY(kDoing, Launch(walk, values.spec.dtype, task, queue));
    if (may_doubt) {
      SEGREDUCE_CUDA_TRY(
          kDoing, LaunchSecondLook({task.pass, values, walk.indices, walk.weights}, walk, queue));
    }
  }
  return absl::OkStatus();
}

// How a kernel gets at the segments.
enum class Access : uint8_t { kInPlace, kAsFixedLength, kByAnchors, kBySlabs };

Access AccessFor(const CheckedJob& checked, const ScratchPlan& plan, Method method) {
  const Job& job = checked.job();
  const int64_t segments = checked.shape().segments;
  if (IsScattered(checked)) {
    return method.kernel == Kernel::kRows ? Access::kBySlabs : Access::kInPlace;
  }
  if (checked.HasEqualLengths()) return Access::kAsFixedLength;
  if (job.segments.ends || !MayNeedSlabs(job)) return Access::kInPlace;
  if (job.segments.form != SegmentForm::kLengths) return Access::kBySlabs;
  const bool adds_up = method.kernel == Kernel::kNarrow || method == Method{Kernel::kShort, 1};
  return adds_up && SizeOf(job.segments.array->spec.dtype) >= 4 && segments >= kAnchorSpacing &&
                 8 * AnchorsFor(segments) <= plan.slab_bytes
             ? Access::kByAnchors
             : Access::kBySlabs;
}

// `entries` has the boundaries from number `first` on.
Boundaries BoundariesIn(const ArrayView& entries, int first) {
  const int bytes = SizeOf(entries.spec.dtype);
  return {static_cast<const std::byte*>(entries.data) - int64_t{first} * bytes, bytes == 4 ? 2 : 3};
}

Walk InPlace(const CheckedJob& job, Walk walk) {
  const std::optional<ArrayView>& array = job.job().segments.array;
  const std::optional<ArrayView>& ends = job.job().segments.ends;
  if (IsScattered(job)) {
    walk.begins = Integers(*array);
    walk.ends = Integers(*ends);
    return walk;
  }
  if (array) walk.boundaries = ends ? BoundariesIn(*ends, 1) : BoundariesIn(*array, 0);
  walk.boundaries.first = job.segments().highest() - job.segments().covered_items();
  return walk;
}

absl::Status ReduceByAnchors(const CheckedJob& job, Walk walk, const ScratchPlan& plan,
                             std::span<const Task> tasks, const Queue& queue) {
  const ArrayView& lengths = *job.job().segments.array;
  std::byte* slab = static_cast<std::byte*>(walk.carries) + plan.carry_bytes;
  auto* anchors = reinterpret_cast<int64_t*>(slab);
  SEGREDUCE_CUDA_TRY("adding up lengths", LaunchAnchors(Integers(lengths), walk.segments, anchors,
                                                        slab + plan.slab_bytes, queue));
  walk.boundaries = BoundariesIn(lengths, 1);
  walk.boundaries.anchors = anchors;
  return LaunchAll(walk, job.job().values, tasks, queue);
}

absl::Status ReduceBySlabs(const CheckedJob& job, Walk walk, const ScratchPlan& plan,
                           std::span<const Task> tasks, const Queue& queue) {
  const SegmentForm form = job.job().segments.form;
  const std::optional<ArrayView>& array = job.job().segments.array;
  const std::optional<ArrayView>& ends = job.job().segments.ends;
  std::byte* slab = static_cast<std::byte*>(walk.carries) + plan.carry_bytes;
  std::byte* scan = slab + plan.slab_bytes;
  std::byte* origin = scan + plan.scan_bytes;
  const int log_bytes = job.segments().covered_items() <= UINT32_MAX ? 2 : 3;
  const int64_t slab_segments = (plan.slab_bytes >> log_bytes) - 1;
  walk.boundaries = {slab, log_bytes};

  const auto set_origin = [&](const void* from, int bytes) {
    return cudaMemcpyAsync(origin, from, bytes, cudaMemcpyDeviceToDevice, queue.stream);
  };
  constexpr std::string_view kDoing = "adding up lengths";
  SEGREDUCE_CUDA_TRY(kDoing, cudaMemsetAsync(origin, 0, sizeof(int64_t), queue.stream));
  if (form == SegmentForm::kOffsets) {
    SEGREDUCE_CUDA_TRY(kDoing, set_origin(array->data, SizeOf(array->spec.dtype)));
  }

  for (int64_t first = 0; first < job.shape().segments; first += slab_segments) {
    const auto rest = [&](const ArrayView& all, int64_t skip = 0) {
      return Integers(all.Slice(first + skip, all.spec.rows));
    };
    walk.first_segment = first;
    walk.segments = std::min(slab_segments, job.shape().segments - first);
    if (form == SegmentForm::kRanges) {
      walk.begins = rest(*array);
    } else if (first > 0) {
      SEGREDUCE_CUDA_TRY(kDoing, set_origin(slab + (slab_segments << log_bytes), 1 << log_bytes));
    }
    const Lengths lengths{form == SegmentForm::kLengths ? Integers() : rest(*array),
                          ends ? rest(*ends) : rest(*array, form == SegmentForm::kOffsets),
                          walk.segments, origin};
    SEGREDUCE_CUDA_TRY(kDoing, LaunchBoundaries(lengths, slab, log_bytes, scan, queue));
    SEGREDUCE_RETURN_IF_ERROR(LaunchAll(walk, job.job().values, tasks, queue));
  }
  return absl::OkStatus();
}

absl::Status ReduceBy(Access access, const CheckedJob& job, Walk walk, const ScratchPlan& plan,
                      std::span<const Task> tasks, const Queue& queue) {
  switch (access) {
    case Access::kBySlabs:
      return ReduceBySlabs(job, walk, plan, tasks, queue);
    case Access::kByAnchors:
      return ReduceByAnchors(job, walk, plan, tasks, queue);
    case Access::kAsFixedLength:
      walk.boundaries.fixed_length = job.segments().longest();
      break;
    case Access::kInPlace:
      walk = InPlace(job, walk);
  }
  return LaunchAll(walk, job.job().values, tasks, queue);
}

}  // namespace

absl::StatusOr<Queue> MakeQueue(GpuIndex device, cudaStream_t stream) {
  Queue queue{{}, stream};
  SEGREDUCE_CUDA_TRY(
      "measuring shared memory",
      cudaDeviceGetAttribute(&queue.shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin,
                             device.number()));
  SEGREDUCE_CUDA_TRY("counting multiprocessors",
                     cudaDeviceGetAttribute(&queue.multiprocessors, cudaDevAttrMultiProcessorCount,
                                            device.number()));
  SEGREDUCE_CUDA_TRY("finding kernels for this GPU", FindKernels(&queue.overlaps_launches));
  return queue;
}

int64_t PlainScratchBytes(const Job& job, const JobShape& shape) {
  const ScratchPlan plan(job, shape);
  return plan.FlagsOffset() + AlignUp(sizeof(Flags));
}

absl::Status ReducePlain(const CheckedJob& checked, std::span<void* const> results, void* scratch,
                         const Queue& queue, Signals* signals) {
  const Job& job = checked.job();
  const JobShape& shape = checked.shape();
  if (shape.segments == 0) return absl::OkStatus();
  const ScratchPlan plan(job, shape);
  const Walk walk{
      .values = job.values.data,
      .value_bytes = job.values.spec.bytes(),
      .rows = job.values.spec.rows,
      .width = job.values.spec.width,
      .indices = job.indices ? Integers(job.indices->array) : Integers(),
      .bad_index = queue.bad_index,
      .weights = job.weights ? job.weights->data : nullptr,
      .boundaries = {.fixed_length = job.segments.fixed_length},
      .longest = checked.segments().longest(),
      .mean_length = double(checked.segments().covered_items()) / double(shape.segments),
      .segments = shape.segments,
      .most_steps = checked.segments().covered_items() + shape.segments,
      .carries = scratch,
      .carry_bytes = plan.carry_bytes,
      .flags = reinterpret_cast<Flags*>(static_cast<std::byte*>(scratch) + plan.FlagsOffset()),
      .signals = signals};
  if (walk.most_steps > kMaxSteps) {
    return Error(reason::kLimitExceeded, "the segments hold more than 2^44 items in all");
  }
  if (signals != nullptr) {
    SEGREDUCE_CUDA_TRY("launching a reduction",
                       cudaMemsetAsync(walk.flags, 0, sizeof(Flags), queue.stream));
  }
  std::map<Access, std::vector<Task>> tasks;
  for (Pass pass : PlanPasses(job, results)) {
    pass.doubted = &walk.flags->doubted;
    // A chunk's joins form a chain, and grow with the job. A short segment has few in any job.
    if (walk.most_steps > (int64_t{1} << 35) / walk.width) pass.longest_trusted = 1 << 17;
    const Method method = ChooseMethod(checked, pass, queue);
    tasks[AccessFor(checked, plan, method)].push_back({pass, method});
  }
  for (const auto& [access, its_tasks] : tasks) {
    SEGREDUCE_RETURN_IF_ERROR(ReduceBy(access, checked, walk, plan, its_tasks, queue));
  }
  return absl::OkStatus();
}

absl::StatusOr<Survey> Inspect(const Probe& probe, void* pinned, const Queue& queue) {
  auto* parts = static_cast<Survey*>(pinned);
  int count = 0;
  SEGREDUCE_CUDA_TRY("launching a check", LaunchSurvey(probe, parts, &count, queue));
  SEGREDUCE_CUDA_TRY("waiting for a check", cudaStreamSynchronize(queue.stream));
  return std::accumulate(parts, parts + count, Survey());
}

}  // namespace segreduce::cuda
