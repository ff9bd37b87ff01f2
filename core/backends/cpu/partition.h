#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "core/backends/cpu/pace.h"
#include "core/job/checked_job.h"

namespace segreduce::cpu {

struct Extent {
  int64_t begin;
  int64_t end;
};

// Of at least one. Unless they are scattered, each begins where the last one ended.
inline int64_t CountItems(std::span<const Extent> extents, bool scattered) {
  if (!scattered) return extents.back().end - extents.front().begin;
  int64_t items = 0;
  for (const auto [begin, end] : extents) items += end - begin;
  return items;
}

// A place in the walk over all segments and their items.
struct Cut {
  // Whether some of the segment's items come before it.
  bool splits() const { return item > extent.begin; }
  // The first segment that lies wholly after it, and where that begins if the segments adjoin.
  int64_t next_whole() const { return segment + splits(); }
  int64_t next_begin() const { return splits() ? extent.end : extent.begin; }

  int64_t segment;
  Extent extent;  // Of that segment. Empty past the last one.
  int64_t item;   // The first of its items that comes after the cut.
};

// Writes the extents of `count` segments from `first` on, in any form. Lengths need to be told
// where the first one begins.
void ReadExtents(const CheckedJob& job, int64_t first, int64_t begin, int count, Extent* extents);

// Cuts the walk into `chunks` parts with about equal numbers of items plus segments, and splits
// only long segments. Returns chunks + 1 cuts, which depend on the job alone, or fewer if `pace`
// stops it.
std::vector<Cut> Partition(const CheckedJob& job, int64_t chunks, Pace& pace);

// The state of this many columns fits in the first-level cache.
inline constexpr int kStripColumns = 256;

inline int StripColumns(const Job& job, int64_t first_column) {
  return static_cast<int>(std::min<int64_t>(kStripColumns, job.values.spec.width - first_column));
}

inline constexpr int kBatch = 256;

// Calls visit(first segment, extents, count) for the segments [first, last), kBatch at a time.
template <typename Visitor>
void ForEachBatch(const CheckedJob& job, int64_t first, int64_t last, int64_t begin, Pace& pace,
                  Visitor&& visit) {
  Extent extents[kBatch];
  for (; first < last; first += kBatch) {
    const int count = last - first < kBatch ? static_cast<int>(last - first) : kBatch;
    if (!pace.Allows(count)) return;
    ReadExtents(job, first, begin, count, extents);
    visit(first, extents, count);
    begin = extents[count - 1].end;
  }
}

}  // namespace segreduce::cpu
