#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/device/device.h"
#include "core/job/operand.h"
#include "core/job/validate.h"
#include "core/pool/exec/bound_operands.h"

namespace segreduce {

// A job whose buffers have been looked up, and what is known so far of its segments and indices.
// It pins the buffers.
class BoundJob {
 public:
  // Checks all that needs no element. `skip_nulls` is that of ReduceSettings.
  static absl::StatusOr<BoundJob> Bind(const BasicJob<Operand>& job, bool skip_nulls,
                                       const std::string& tenant, BufferTable& table);

  const BasicJob<BoundOperand>& inputs() const { return inputs_; }
  // The same job, with each input's `array`.
  const Job& outline() const { return outline_; }
  const JobShape& shape() const { return shape_; }
  // Each once, in the order in which to lock them.
  BufferList buffers() const { return buffers_; }
  // Those of the values' buffer, or none.
  const BufferTraits& traits() const;
  int64_t inline_bytes() const { return inline_bytes_; }

  // Known once the segments are checked.
  std::optional<int64_t> covered_items() const {
    if (!segment_facts_) return std::nullopt;
    return segment_facts_->covered_items();
  }
  // About how much memory traffic the job causes. It is a guess until the segments are checked.
  double TouchedBytes() const;
  // From the first to the last byte of one of its buffers that an operand has.
  ByteRange BytesRead(const ResidentBuffer& buffer) const;
  // Whether its work is at most `limit`, as far as is known. A gathered row counts as a cache line.
  bool WorkIsWithin(int64_t limit) const;
  // Ranges that nobody has read yet may overlap without limit.
  bool WorkIsBounded() const {
    return segment_facts_ || outline_.segments.form != SegmentForm::kRanges;
  }

  // Takes its own copies of the inline arrays that it checks, if a client could change them.
  void CopyCheckedArrays();
  // The three steps to a checked job. The last two need the buffers locked for reading.
  absl::Status CheckInlineArrays();
  void RecallFacts();
  // `placed` is the job on a device. Only what is still unknown is checked there, and
  // the indices by the kernel if it can.
  absl::StatusOr<CheckedJob> FinishChecks(Job placed, Stream& device);

 private:
  BoundJob() = default;

  // Where the operands of one check are.
  struct Checked {
    int operands = 0;
    int resident = 0;
    // If they are all resident, the buffer that caches what the check learns, and under what.
    ResidentBuffer* cache = nullptr;
    FactKey key;
  };
  Checked Locate(ElementCheck check) const;

  BasicJob<BoundOperand> inputs_;
  Job outline_;
  JobShape shape_;
  std::vector<BufferPin> buffers_;
  std::vector<std::unique_ptr<std::byte[]>> copies_;
  int64_t inline_bytes_ = 0;
  std::optional<SegmentFacts> segment_facts_;
  std::optional<IndexFacts> index_facts_;
};

}  // namespace segreduce
