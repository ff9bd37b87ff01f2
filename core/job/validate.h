#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "core/job/checked_job.h"
#include "core/job/survey.h"
#include "core/job/work.h"

namespace segreduce {

// Looks at arrays where they are, so that resident ones never travel to be checked.
class Inspector {
 public:
  virtual ~Inspector() = default;
  virtual absl::StatusOr<Survey> Inspect(const Probe& probe) = 0;
  // Copies to host memory, and returns when the bytes are there.
  virtual absl::Status Download(void* to, const void* from, int64_t bytes) = 0;
};

// For arrays in host memory, at any alignment. Thread-safe.
Inspector& HostInspector();

// These read only the segments' arrays, or only the indices, but for a look at whether the item of
// a bad id or index is absent. The job has passed ShapeOf.
absl::StatusOr<SegmentFacts> CheckSegments(const Job& job, Inspector& inspector);
absl::StatusOr<IndexFacts> CheckIndices(const Job& job, Inspector& inspector);
absl::StatusOr<IndexFacts> CheckIndices(const ArrayView& indices, int64_t rows,
                                        Inspector& inspector, const Padding& padding = {});

// Joins a job to what was learned from its arrays, or from copies of them. Fails with INTERNAL if
// the facts do not prove it.
absl::StatusOr<CheckedJob> Certify(Job job, const SegmentFacts& segments,
                                   const std::optional<IndexFacts>& indices);

// Whether the job is a gather that needs no stage, and whose passes load every index.
bool LoadsEveryIndex(const Job& job, const SegmentFacts& segments);
// As Certify, for such a job. Only a Stream that ChecksIndices takes the result.
absl::StatusOr<CheckedJob> CertifyButIndices(Job job, const SegmentFacts& segments);

// ShapeOf, both checks and Certify, for a job whose arrays are in one place.
absl::StatusOr<CheckedJob> CheckJob(Job job, Inspector& inspector);

// The same job with other operations. It reads nothing.
absl::StatusOr<CheckedJob> WithOperations(const CheckedJob& checked,
                                          std::vector<Operation> operations);

// For a job that has a grouping's order as its indices, and the grouping's offsets as its own. What
// was checked of `grouped` proves it, so this reads nothing.
absl::StatusOr<CheckedJob> CertifyAsGather(Job job, const CheckedJob& grouped);

}  // namespace segreduce
