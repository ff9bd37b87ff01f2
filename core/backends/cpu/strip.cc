#include "core/backends/cpu/strip.h"

#include <algorithm>

namespace segreduce::cpu {

Strip::Strip(const Pass& pass, const CheckedJob& job, int64_t first_column, Pace& pace)
    : pace_(pace),
      items_(job.job()),
      scattered_(!job.segments().contiguous()),
      width_(job.job().values.spec.width),
      first_column_(first_column),
      columns_(StripColumns(job.job(), first_column)),
      stage_(job.job(), first_column, columns_),
      kernel_(ColumnKernel::Make(pass, job.job().values.spec.dtype,
                                 {columns_, stage_.row_stride(), width_,
                                  job.job().weights ? job.job().weights->data : nullptr})) {}

// Halving a long extent keeps each chain of joins short. Padding may cost a join for each item.
void Strip::Reduce(Extent extent, Total* totals) {
  const int64_t length = extent.end - extent.begin;
  if (length > (items_.padded() ? 1 << 11 : 1 << 16) && !pace_.stopped()) {
    const int64_t middle = extent.begin + length / 2;
    Total more[kStripColumns];
    Reduce({extent.begin, middle}, totals);
    Reduce({middle, extent.end}, more);
    return Join(totals, more);
  }
  kernel_->Clear(totals);
  if (pace_.Allows(length * columns_)) Add(extent, totals);
}

void Strip::Add(Extent extent, Total* totals) {
  Extent runs[kBatch];
  ItemRows staged[kBatch];
  while (extent.begin < extent.end) {
    int count = 0;
    for (int64_t room = stage_.room(); count < kBatch && room > 0 && extent.begin < extent.end;) {
      const Extent run = runs[count++] = items_.FirstRun(extent, room);
      room -= run.end - run.begin;
      extent.begin = run.end;
    }
    stage_.Add(std::span(runs, count), INT64_MAX, staged);
    stage_.Fill();
    for (const ItemRows& rows : std::span(staged, count)) kernel_->Add(rows, totals);
  }
}

void Strip::Finish(int64_t segment, Extent extent, const Total* totals) const {
  const int64_t present = items_.CountPresent(extent, pace_);
  if (pace_.stopped()) return;
  kernel_->Finish(totals, {segment * width_ + first_column_, extent.begin, present},
                  items_.FirstRun(extent, 0).begin);
}

void Strip::Complete(int64_t first, std::span<const Extent> extents) {
  if (scattered_) {
    for (const Extent& extent : extents) stage_.Prefetch(extent);
  }
  for (int64_t i = 0; i < std::ssize(extents) && !pace_.stopped();) {
    if (const int64_t done = items_.padded() ? 0 : CompleteShort(first + i, extents.subspan(i))) {
      i += done;
    } else {
      Total totals[kStripColumns];
      Reduce(extents[i], totals);
      Finish(first + i, extents[i], totals);
      ++i;
    }
  }
}

int64_t Strip::CompleteShort(int64_t first, std::span<const Extent> extents) {
  ItemRows segments[kBatch];
  const int count = stage_.Add(extents, kernel_->longest_run(), segments);
  if (count == 0) return 0;
  stage_.Fill();
  const int64_t items = CountItems(extents.first(count), scattered_);
  if (pace_.Allows((items + count) * columns_)) {
    kernel_->Complete(std::span(segments, count), first * width_ + first_column_);
  }
  return count;
}

}  // namespace segreduce::cpu
