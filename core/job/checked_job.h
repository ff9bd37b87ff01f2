#pragma once

#include <cstdint>
#include <utility>

#include "core/job/job.h"

namespace segreduce {

// Defined by validate.cc, which is thereby the only code that can make the types below.
struct Validator;

// What the check of a job's segments learned. It holds until those arrays are written, so it can be
// cached with them.
class SegmentFacts {
 public:
  // Whether these facts prove `job`'s segments valid, given that its arrays have the same contents
  // as those that were checked. If not, check again for the error.
  bool Prove(const Job& job) const;

  // The lengths of all segments, added up. Saturates at INT64_MAX.
  int64_t covered_items() const { return covered_items_; }
  // The highest position at which a segment ends. For ids, no present item's is as high as this.
  int64_t highest() const { return highest_; }
  int64_t longest() const { return longest_; }
  // Whether each segment begins where the last one ended. Only ranges may not.
  bool contiguous() const { return contiguous_; }
  // Whether they hold only beside the mask and the padding that the checked job had.
  bool excused() const { return excused_; }

 private:
  friend struct Validator;
  SegmentFacts() = default;

  SegmentForm form_{};
  int64_t entries_ = 0;
  int64_t covered_items_ = 0;
  int64_t highest_ = 0;
  int64_t longest_ = 0;
  bool contiguous_ = true;
  bool excused_ = false;
  GroupingShape grouping_;
};

// Likewise for indices.
class IndexFacts {
 public:
  bool Prove(const Job& job) const;
  bool excused() const { return excused_; }

 private:
  friend struct Validator;
  IndexFacts() = default;

  int64_t entries_ = 0;
  int64_t rows_needed_ = 0;
  Padding padding_;
  bool excused_ = false;
};

// A job that meets the whole contract. Kernels take nothing else: one stray access would end the
// CUDA context, and every client's buffers with it.
class CheckedJob {
 public:
  const Job& job() const { return job_; }
  const JobShape& shape() const { return shape_; }
  const SegmentFacts& segments() const { return segments_; }
  // Whether there are segments, and they adjoin from item 0 on and are all as long as the longest.
  bool HasEqualLengths() const {
    const int64_t items = segments_.covered_items();
    return segments_.contiguous() && segments_.highest() == items && shape_.segments > 0 &&
           items / shape_.segments == segments_.longest();
  }
  // Whether segment i is item i.
  bool HasSingles() const { return segments_.longest() == 1 && HasEqualLengths(); }
  // The one exception: see CertifyButIndices.
  bool kernel_checks_indices() const { return kernel_checks_indices_; }

 private:
  friend struct Validator;
  CheckedJob(Job job, JobShape shape, const SegmentFacts& segments)
      : job_(std::move(job)), shape_(std::move(shape)), segments_(segments) {}

  Job job_;
  JobShape shape_;
  SegmentFacts segments_;
  bool kernel_checks_indices_ = false;
};

}  // namespace segreduce
