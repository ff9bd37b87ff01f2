// The CUDA backend behind a C interface, for Python to time beside its peers in one process.
// Everything runs on the default stream of GPU 0, and any failure ends the process.

#include <chrono>
#include <cstdlib>
#include <iostream>
#include <span>

#include "core/backends/cuda/handles.h"
#include "core/backends/cuda/lookup_plan.h"
#include "core/backends/cuda/reduce.h"
#include "core/job/validate.h"

namespace segreduce {
namespace {

struct BenchArray {
  const char* dtype;  // Null for an operand that the job lacks.
  const void* data;
  int64_t rows;
  int64_t width;
};

std::optional<ArrayView> ViewOf(const BenchArray& array) {
  if (array.dtype == nullptr) return std::nullopt;
  return ArrayView(
      {ParseDType(array.dtype).value(), array.rows, array.width, array.width > 1 ? 2 : 1},
      array.data);
}

void Require(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status << '\n';
  std::abort();
}

template <typename T>
T Require(absl::StatusOr<T> outcome) {
  Require(outcome.status());
  return *std::move(outcome);
}

class Bench final : public Inspector {
 public:
  Bench() { queue.bad_index = reinterpret_cast<unsigned*>(bad_id.get()); }

  absl::StatusOr<Survey> Inspect(const Probe& probe) override {
    return cuda::Inspect(probe, pinned_.get(), queue);
  }
  absl::Status Download(void* to, const void* from, int64_t bytes) override {
    return cuda::ToStatus(cudaMemcpy(to, from, bytes, cudaMemcpyDefault), "downloading");
  }

  cuda::Queue queue = Require(cuda::MakeQueue(GpuIndex(0), nullptr));
  std::optional<CheckedJob> job;
  cuda::LookupArgs lookup{};
  cuda::Owner<void*, cudaFree> lookup_scratch;
  cuda::PinnedOwner bad_id = Require(cuda::NewPinned(sizeof(BadId)));  // As in the daemon.

 private:
  cuda::PinnedOwner pinned_ = Require(cuda::NewPinned(cuda::kSurveyBytes));
};

Bench& Current() {
  static auto& bench = *new Bench;
  return bench;
}

}  // namespace

extern "C" {

// Checks a job, and keeps it for the calls below. `arrays` are the values, the segments' two
// arrays, the indices and the weights. Returns the bytes of scratch that it needs.
int64_t Prepare(const BenchArray* arrays, int64_t form, int64_t fixed_length, const char** ops,
                bool skip_nan) {
  Job job{*ViewOf(arrays[0]),
          {static_cast<SegmentForm>(form), ViewOf(arrays[1]), ViewOf(arrays[2]), fixed_length}};
  if (const auto indices = ViewOf(arrays[3])) job.indices.emplace(*indices);
  job.weights = ViewOf(arrays[4]);
  for (; *ops != nullptr; ++ops) {
    job.operations.push_back({.op = ParseOp(*ops).value(), .skip_nan = skip_nan});
  }
  Current().job = Require(CheckJob(job, Current()));
  if (const SegmentFacts segments = Current().job->segments(); LoadsEveryIndex(job, segments)) {
    Current().job = Require(CertifyButIndices(job, segments));
  }
  return cuda::ScratchBytes(job, Current().job->shape());
}

void CheckSegmentsAgain() { Require(CheckSegments(Current().job->job(), Current())); }

// Includes the check of the indices, if there are any.
void Reduce(void* const* results, void* scratch) {
  const Job& job = Current().job->job();
  if (job.indices && !Current().job->kernel_checks_indices()) {
    Require(CheckIndices(job.indices->array, job.values.spec.rows, Current()));
  }
  Require(cuda::Reduce(*Current().job, {results, job.operations.size()}, scratch, Current().queue));
}

// Readies sums over `tables` for Lookup. Only the offsets are in host memory. Returns the seconds
// that the host spent on checking and planning.
double PrepareLookup(const BenchArray* tables, int count, const char* storage,
                     const BenchArray* ids, const BenchArray* offsets, void* result) {
  Bench& bench = Current();
  LookupJob job{.indices = *ViewOf(*ids), .form = SegmentForm::kOffsets, .bags = *ViewOf(*offsets)};
  for (const BenchArray& table : std::span(tables, count)) {
    job.features.push_back({*ViewOf(table)});
    job.features.back().table.spec.storage = ParseStorage(storage).value();
  }
  const LookupShape shape = Require(ShapeOf(job));
  void* scratch = nullptr;
  Require(cuda::ToStatus(
      cudaMalloc(&scratch, cuda::LookupScratchBytes(count, shape.batch, ids->rows)), "allocating"));
  bench.lookup_scratch.reset(scratch);

  const auto start = std::chrono::steady_clock::now();
  const CheckedLookup checked = Require(CheckedLookup::Make(job, Require(Bags::Check(job))));
  const cuda::LookupPlan plan =
      Require(cuda::PlanLookup(checked.features(), shape.batch, scratch, bench.queue));
  const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start;

  Require(cuda::ToStatus(
      cudaMemcpy(scratch, plan.image.data(), plan.image.size(), cudaMemcpyDefault), "uploading"));
  bench.lookup = plan.args;
  bench.lookup.target = {result, shape.result.width, shape.result.dtype,
                         reinterpret_cast<BadId*>(bench.bad_id.get())};
  return spent.count();
}

// The kernel, which includes the check of the ids.
void Lookup() {
  Require(cuda::ToStatus(cuda::LaunchLookup(Current().lookup, Current().queue), "launching"));
}

}  // extern "C"
}  // namespace segreduce
