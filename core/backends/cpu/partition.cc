#include "core/backends/cpu/partition.h"

#include <algorithm>

#include "core/array/integers.h"
#include "core/backends/cpu/parallel.h"

namespace segreduce::cpu {
namespace {

// Calls visit(pointer to `array`'s element `first`), typed, so that its loop has no switch in it.
template <typename Visitor>
void VisitIntegers(const ArrayView& array, int64_t first, Visitor&& visit) {
  VisitDType(array.spec.dtype, [&]<typename T>(T) {
    if constexpr (std::is_integral_v<T>) {
      visit(static_cast<const std::make_unsigned_t<T>*>(array.data) + first);
    }
  });
}

// Equal lengths need no reading.
SegmentForm FormToRead(const CheckedJob& job) {
  return job.HasEqualLengths() ? SegmentForm::kFixedLength : job.job().segments.form;
}

// For forms in which boundary(i) is where segment i begins and segment i - 1 ends.
template <typename Boundary>
Cut Search(Boundary boundary, int64_t segments, int64_t step) {
  const int64_t target = boundary(0) + step;
  int64_t low = 0;
  for (int64_t high = segments - 1; low < high;) {
    const int64_t middle = low + (high - low + 1) / 2;
    if (boundary(middle) + middle <= target) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return {low, {boundary(low), boundary(low + 1)}, target - low};
}

// For the other forms. All threads add up blocks of segments, and one walks those that hold a cut.
std::vector<Cut> CutsByWalking(const CheckedJob& job, int64_t chunks, int64_t steps, Pace& pace) {
  constexpr int64_t kBlockSegments = 8 * kBatch;
  const int64_t count = job.shape().segments;
  const auto walk = [&](int64_t block, int64_t begin, const auto& visit) {
    const int64_t first = block * kBlockSegments;
    ForEachBatch(job, first, std::min(count, first + kBlockSegments), begin, pace, visit);
  };
  std::vector<int64_t> block_items(DivideUp(count, kBlockSegments));
  ParallelFor(std::ssize(block_items), [&](int64_t block) {
    int64_t items = 0;
    walk(block, 0, [&](int64_t, const Extent* all, int n) {
      for (int i = 0; i < n; ++i) items += all[i].end - all[i].begin;
    });
    block_items[block] = items;
  });

  std::vector<Cut> cuts;
  int64_t ahead = 0;  // Steps from this segment's start to the next cut.
  int64_t begin = 0;
  for (int64_t block = 0; block < std::ssize(block_items); begin += block_items[block++]) {
    if (ahead >= block_items[block] + kBlockSegments) {
      ahead -= block_items[block] + kBlockSegments;
      continue;
    }
    walk(block, begin, [&](int64_t first, const Extent* all, int n) {
      for (int i = 0; i < n; ++i) {
        const int64_t length = all[i].end - all[i].begin;
        for (; ahead <= length && std::ssize(cuts) < chunks; ahead += steps) {
          cuts.push_back({first + i, all[i], all[i].begin + ahead});
        }
        ahead -= length + 1;
      }
    });
  }
  return cuts;
}

}  // namespace

void ReadExtents(const CheckedJob& job, int64_t first, int64_t begin, int count, Extent* extents) {
  const auto& array = job.job().segments.array;
  const int64_t fixed_length = job.segments().longest();
  switch (FormToRead(job)) {
    case SegmentForm::kOffsets:
      return VisitIntegers(*array, first, [&](const auto* offsets) {
        for (int i = 0; i < count; ++i) extents[i] = {int64_t(offsets[i]), int64_t(offsets[i + 1])};
      });
    case SegmentForm::kRanges:
      VisitIntegers(*array, first, [&](const auto* begins) {
        for (int i = 0; i < count; ++i) extents[i].begin = begins[i];
      });
      return VisitIntegers(*job.job().segments.ends, first, [&](const auto* range_ends) {
        for (int i = 0; i < count; ++i) extents[i].end = range_ends[i];
      });
    case SegmentForm::kLengths:
      return VisitIntegers(*array, first, [&](const auto* lengths) {
        for (int i = 0; i < count; ++i) {
          extents[i] = {begin, begin + int64_t(lengths[i])};
          begin = extents[i].end;
        }
      });
    default:  // The stages leave no other form than a fixed length.
      for (int64_t i = 0, at = first * fixed_length; i < count; ++i, at += fixed_length) {
        extents[i] = {at, at + fixed_length};
      }
  }
}

std::vector<Cut> Partition(const CheckedJob& job, int64_t chunks, Pace& pace) {
  const SegmentForm form = FormToRead(job);
  const int64_t count = job.shape().segments;
  const int64_t steps = (job.segments().covered_items() + count) / chunks;
  std::vector<Cut> cuts;
  if (chunks == 1) {
    ReadExtents(job, 0, 0, 1, &cuts.emplace_back().extent);
    cuts[0].item = cuts[0].extent.begin;
  } else if (form == SegmentForm::kOffsets || form == SegmentForm::kFixedLength) {
    const Integers offsets =
        form == SegmentForm::kOffsets ? Integers(*job.job().segments.array) : Integers();
    const auto boundary = [&](int64_t i) {
      return offsets ? offsets[i] : i * job.segments().longest();
    };
    for (int64_t i = 0; i < chunks; ++i) cuts.push_back(Search(boundary, count, i * steps));
  } else {
    cuts = CutsByWalking(job, chunks, steps, pace);
  }
  for (Cut& cut : cuts) {
    if (cut.extent.end - cut.extent.begin < steps / 4) cut.item = cut.extent.begin;
  }
  cuts.push_back({count, {0, 0}, 0});
  return cuts;
}

}  // namespace segreduce::cpu
