#pragma once

#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "core/job/validate.h"
#include "core/ops/pass.h"
#include "core/stages/steps.h"

namespace segreduce::stages {

// Keys and what they carry, each of 4 or 8 bytes, with as much room again for the sort.
struct Pairs {
  int64_t count;
  int key_bits;  // No key has a higher one set.
  int key_bytes;
  int payload_bytes;
  void* keys[2];
  void* payloads[2];
  // If set, the pairs are still here, and there is at least one bit to sort by.
  const void* source_keys = nullptr;
  const void* source_payloads = nullptr;
};

// One pass over segments that overlap. tree.h has the method.
struct TreeJob {
  Pass pass;
  ArrayView values;
  Items items;
  int64_t item_count;
  Edges begins;
  Edges ends;
  int64_t segments;
  int64_t longest;
  bool slides;  // Whether the segments are windows, of `longest` items.
  TreeShape shape;
  void* nodes;
};

// Quantiles of runs that do not overlap, from their unsorted keys.
struct Selection {
  static constexpr int kMostQuantiles = 4;

  Runs runs;
  int64_t longest;
  const void* keys;     // Of 4 bytes each, or of 8 if they have more bits.
  int key_bits;         // A multiple of 8.
  bool holds_elements;  // Whether `keys` are still the elements, which are as large.
  bool may_have_nan;
  int quantile_count = 0;
  Quantile quantiles[kMostQuantiles] = {};
};

// A softmax whose result is f32.
struct Normalization {
  Items items;
  int64_t item_count;
  bool skip_nan;
  bool plain;  // Whether the items are the f32 values as they lie, and all are present.
  Edges begins;
  int64_t segments;
  int64_t first;  // Where the segments begin and end.
  int64_t last;
  float* result;
};

constexpr int64_t NormalizeScratchBytes(int64_t items) { return 4096 + items / 2; }
constexpr int64_t AddUpScratchBytes(int64_t count) { return 16384 + count / 16; }
constexpr int64_t SortScratchBytes(int64_t count) { return 65536 + count; }

// What the stages need of a backend, for one call on one stream. Work happens in the order asked
// for, perhaps later. After an error, what it was to write is unspecified and must not be read.
class Primitives : public Inspector {
 public:
  virtual absl::Status Each(int64_t count, const Step& step) = 0;
  // Writes 0, and then the running total after each of `counts`, in 4 or 8 bytes.
  virtual absl::Status AddUp(const ArrayView& counts, IntegersOut totals, void* scratch) = 0;
  // Sorts the first keys and payloads, keeping the order of equal keys. Says which now hold them.
  virtual absl::StatusOr<int> Sort(const Pairs& pairs, void* scratch) = 0;
  // A backend may have a quicker way for many short runs than two calls of Sort. It sorts each
  // where it lies among the keys, which have 4 or 8 bytes. No two overlap.
  virtual int64_t longest_run_to_sort() const { return 1; }
  virtual absl::Status SortRuns(const Runs& /*runs*/, IntegersOut /*keys*/) {
    return absl::OkStatus();
  }
  // It may also find quantiles without a sort, in the scratch memory of one.
  virtual bool selects() const { return false; }
  virtual absl::Status Select(const Selection& /*selection*/, void* /*scratch*/) {
    return absl::OkStatus();
  }
  // And it may have a softmax of its own for some jobs. Says whether it took this one.
  virtual absl::StatusOr<bool> Normalize(const Normalization& /*job*/, void* /*scratch*/) {
    return false;
  }
  // Calls RunTree, or RunTreeAgain, with a launcher of its own.
  virtual absl::Status ReduceByTree(const TreeJob& job, bool second_look) = 0;
  // For offsets, ranges, lengths or a fixed length, with no `where`, one weight for each item, and
  // operations that have accumulators. It ignores their result_type and absolute.
  virtual absl::Status Reduce(const CheckedJob& job, std::span<void* const> results,
                              void* scratch) = 0;
};

// The scratch memory of a backend's Primitives::Reduce.
using BackendBytes = int64_t (*)(const Job&, const JobShape&);

}  // namespace segreduce::stages
