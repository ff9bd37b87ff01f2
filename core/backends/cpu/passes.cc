#include "core/backends/cpu/passes.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/backends/cpu/parallel.h"
#include "core/backends/cpu/partition.h"
#include "core/backends/cpu/pooled_strip.h"
#include "core/backends/cpu/strip.h"
#include "core/backends/cpu/sum_strip.h"
#include "core/job/plan.h"
#include "core/ops/second_look.h"

namespace segreduce::cpu {
namespace {

constexpr int64_t kElementsPerTask = 1 << 16;
constexpr int64_t kMaxCutTasks = 256;

// A task is one strip of columns between two cuts. It finishes the segments that it holds whole,
// and leaves totals for the two that its cuts run through, which are then joined in order.
template <typename AnyStrip>
void RunPass(const Pass& pass, const CheckedJob& job, const std::vector<Cut>& cuts, int64_t strips,
             Pace& pace) {
  using Totals = std::vector<typename AnyStrip::Total>;
  const int64_t chunks = std::ssize(cuts) - 1;
  std::vector<Totals> heads(chunks * strips);  // Of each task's items of its first cut's segment,
  std::vector<Totals> tails(heads.size());     // and of its second's.

  ParallelFor(chunks * strips, [&](int64_t task) {
    const int64_t column = task % strips * kStripColumns;
    AnyStrip strip(pass, job, column, pace);
    const auto reduce = [&](Extent extent, Totals& totals) {
      totals.resize(StripColumns(job.job(), column));
      strip.Reduce(extent, totals.data());
    };
    const Cut& from = cuts[task / strips];
    const Cut& to = cuts[task / strips + 1];
    if (from.segment == to.segment) return reduce({from.item, to.item}, tails[task]);
    if (from.splits()) reduce({from.item, from.extent.end}, heads[task]);
    ForEachBatch(job, from.next_whole(), to.segment, from.next_begin(), pace,
                 [&](int64_t first, const Extent* extents, int count) {
                   strip.Complete(first, {extents, extents + count});
                 });
    if (to.splits()) reduce({to.extent.begin, to.item}, tails[task]);
  });
  if (std::ranges::none_of(cuts, &Cut::splits)) return;

  ParallelFor(strips, [&](int64_t which) {
    AnyStrip strip(pass, job, which * kStripColumns, pace);
    for (int64_t chunk = 1; chunk < chunks; ++chunk) {
      const Cut& from = cuts[chunk];
      if (!from.splits()) continue;
      const int64_t task = chunk * strips + which;
      auto* const before = tails[task - strips].data();
      if (from.segment == cuts[chunk + 1].segment) {
        strip.Join(tails[task].data(), before);
      } else {
        strip.Join(before, heads[task].data());
        strip.Finish(from.segment, from.extent, before);
      }
    }
  });
}

// In the same tasks, but a segment goes whole to the task in which it begins.
void LookAgain(const Pass& pass, const CheckedJob& checked, const std::vector<Cut>& cuts,
               int64_t strips, Pace& pace) {
  const Job& job = checked.job();
  const int64_t width = job.values.spec.width;
  const SecondLook look(pass, job.values, job.indices ? Integers(job.indices->array) : Integers(),
                        job.weights ? job.weights->data : nullptr);
  const Items items(job);
  const ArraySpec& values = job.values.spec;
  const auto add = [&](SecondLook::State& state, int64_t item, int64_t column) {
    if (items.IsAbsent(item)) return;
    if (!values.quantized()) return look.Add(state, item, column);
    const void* const row = job.values.Slice(items.RowOf(item), items.RowOf(item) + 1).data;
    look.AddElement(state, item,
                    {DequantizedValue(values.storage, row, values.stored_row_bytes(), column)});
  };
  const auto redo = [&](int64_t segment, Extent extent, int64_t column) {
    constexpr int64_t kItemsPerPace = 1 << 14;
    SecondLook::State state{};
    for (int64_t item = extent.begin; item < extent.end && !look.Settled(state); ++item) {
      if ((item - extent.begin + 1) % kItemsPerPace == 0 && !pace.Allows(kItemsPerPace)) return;
      add(state, item, column);
    }
    look.Finish(state, segment * width + column);
  };
  ParallelFor((std::ssize(cuts) - 1) * strips, [&](int64_t task) {
    const int64_t chunk = task / strips;
    const int64_t first_column = task % strips * kStripColumns;
    const int64_t columns = StripColumns(job, first_column);
    const Cut& from = cuts[chunk];
    const auto redo_batch = [&](int64_t first, const Extent* extents, int count) {
      int64_t elements = 0;
      for (int i = 0; i < count; ++i) {
        for (int64_t column = first_column; column < first_column + columns; ++column) {
          if (!look.Doubted((first + i) * width + column)) continue;
          redo(first + i, extents[i], column);
          elements += extents[i].end - extents[i].begin;
          if (elements > kElementsPerTask && !pace.Allows(std::exchange(elements, 0))) return;
        }
      }
    };
    ForEachBatch(checked, from.next_whole(), cuts[chunk + 1].next_whole(), from.next_begin(), pace,
                 redo_batch);
  });
}

void WriteLengths(const CheckedJob& job, const Pass& pass, Pace& pace) {
  const int64_t width = job.job().values.spec.width;
  auto* counts = static_cast<int64_t*>(pass.outputs[static_cast<int>(Op::kCount)].data);
  const Items items(job.job());
  ForEachBatch(job, 0, job.shape().segments, 0, pace,
               [&](int64_t, const Extent* extents, int count) {
                 for (int i = 0; i < count; ++i) {
                   counts = std::fill_n(counts, width, items.CountPresent(extents[i], pace));
                 }
               });
}

}  // namespace

void RunPasses(const CheckedJob& job, std::span<void* const> results, Pace& pace) {
  const ArraySpec& values = job.job().values.spec;
  const int64_t strips = DivideUp(values.width, kStripColumns);
  const int64_t steps = job.segments().covered_items() + job.shape().segments;
  const int64_t chunks = std::min(steps * values.width / kElementsPerTask, kMaxCutTasks) / strips;
  const std::vector<Cut> cuts = Partition(job, std::max<int64_t>(chunks, 1), pace);
  for (Pass pass : PlanPasses(job.job(), results)) {
    if (pace.stopped()) break;
    unsigned doubted = 0;
    pass.doubted = &doubted;
    if (pass.family == Family::kLength) {
      WriteLengths(job, pass, pace);
    } else if (SumStrip::Runs(pass, job.job())) {
      RunPass<SumStrip>(pass, job, cuts, strips, pace);
    } else if (PooledStrip::Runs(pass, job)) {
      RunPass<PooledStrip>(pass, job, cuts, strips, pace);
    } else {
      RunPass<Strip>(pass, job, cuts, strips, pace);
    }
    if (doubted != 0) LookAgain(pass, job, cuts, strips, pace);
  }
}

}  // namespace segreduce::cpu
