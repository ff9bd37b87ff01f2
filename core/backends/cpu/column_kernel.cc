#include "core/backends/cpu/column_kernel.h"

#include <algorithm>
#include <bit>

#include "core/backends/cpu/lanes.h"
#include "core/ops/visit.h"

namespace segreduce::cpu {
namespace {

// A lane has the state of one column. Narrow rows that adjoin go several at a time, each in lanes
// of its own, so they fill the same vectors as wide rows do.
constexpr int kLanes = kStripColumns;
// A segment with so few columns and elements is quicker without vectors.
constexpr int kFewColumns = 8;
constexpr int kFewElements = 32;
static_assert(kLanes * kMaxChain <= kMaxRun);

struct LaneLayout : ColumnKernel::Layout {
  explicit LaneLayout(const ColumnKernel::Layout& layout)
      : ColumnKernel::Layout(layout),
        most_rows(row_stride == columns ? std::bit_floor(unsigned(kLanes / columns)) : 1),
        longest_run(most_rows * (kMaxChain - std::countr_zero(unsigned(most_rows)))) {
    for (int lane = 0; lane < most_rows * columns; ++lane) row_of[lane] = lane / columns;
  }

  // Merging the lanes costs about as much as a few steps do.
  int RowsAtOnce(int count) const {
    return std::clamp<int>(std::bit_floor(unsigned(count) / 4), 1, most_rows);
  }

  int most_rows;
  int longest_run;  // Each halving of the lanes is one more addition in an item's chain.
  int row_of[kLanes] = {};
};

template <typename Acc>
using LanesOf = Lanes<typename Acc::Local, kLanes>;

// Leaves each column's state for a run of items in the first lanes.
template <typename Acc>
[[gnu::always_inline]] inline void RunInLanes(const Acc& shared, bool skip_nan,
                                              const LaneLayout& layout, const ItemRows& rows,
                                              LanesOf<Acc>* __restrict lanes) {
  using Real = typename Acc::Real;
  Acc acc = shared;  // No store can change a copy, so its fields stay in registers.
  acc.pass.skip_nan = skip_nan;
  const auto count = static_cast<int>(rows.items.end - rows.items.begin);
  const int columns = layout.columns;
  const int step = layout.RowsAtOnce(count);
  const auto* const items = reinterpret_cast<const typename Acc::Item*>(rows.first);
  for (int lane = 0; lane < step * columns; ++lane) lanes->Set(lane, Acc::Start());
  for (int at = 0; at < count; at += step) {
    const auto* const next = items + at * layout.row_stride;
    const int used = std::min(step, count - at) * columns;
    Real spread[kLanes];
    const Real* weights = spread;
    if constexpr (Acc::kWeighted) {
      const Real* const by_row = static_cast<const Real*>(layout.weights) + rows.items.begin + at;
      if (columns == 1) weights = by_row;
      for (int lane = 0; columns > 1 && lane < used; ++lane) {
        spread[lane] = by_row[layout.row_of[lane]];
      }
    }
    for (int lane = 0; lane < used; ++lane) {
      lanes->Set(lane, acc.Add(lanes->Get(lane), next[lane], at + layout.row_of[lane],
                               Acc::kWeighted ? weights[lane] : 1));
    }
  }
  for (int left = step; left > 1; left /= 2) {
    const int half = left / 2 * columns;
#ifndef __clang__
#pragma GCC ivdep
#endif
    for (int lane = 0; lane < half; ++lane) {
      lanes->Set(lane, Acc::Merge(lanes->Get(lane), lanes->Get(lane + half)));
    }
  }
}

template <typename Acc>
using RunFunction = void(const Acc&, const LaneLayout&, const ItemRows&, LanesOf<Acc>*);

// Only a loop that knows whether it skips is vectorised.
#ifdef __x86_64__
// Without FMA, so that both versions give the same bits.
template <typename Acc, bool kSkipsNan>
[[gnu::target("avx2"), gnu::flatten]] void RunInVectors(const Acc& acc, const LaneLayout& layout,
                                                        const ItemRows& rows,
                                                        LanesOf<Acc>* __restrict lanes) {
  RunInLanes(acc, kSkipsNan, layout, rows, lanes);
}
bool HasVectors() { return __builtin_cpu_supports("avx2"); }
#else
template <typename Acc, bool kSkipsNan>
[[gnu::flatten]] void RunInVectors(const Acc& acc, const LaneLayout& layout, const ItemRows& rows,
                                   LanesOf<Acc>* __restrict lanes) {
  RunInLanes(acc, kSkipsNan, layout, rows, lanes);
}
bool HasVectors() { return true; }
#endif

template <typename Acc>
[[gnu::cold]] void RunWithoutVectors(const Acc& acc, const LaneLayout& layout, const ItemRows& rows,
                                     LanesOf<Acc>* lanes) {
  RunInLanes(acc, acc.pass.skip_nan, layout, rows, lanes);
}

template <typename Acc>
RunFunction<Acc>* ChooseRun(const Pass& pass) {
  using T = typename Acc::Item;
  constexpr bool kMaySkip = !Acc::kInteger && !std::is_same_v<Acc, Sum<T>> &&
                            !std::is_same_v<Acc, Summary<T>> &&
                            !std::is_same_v<Acc, Moments<T, false>>;
  if (!HasVectors()) return RunWithoutVectors<Acc>;
  return pass.skip_nan ? RunInVectors<Acc, kMaySkip> : RunInVectors<Acc, false>;
}

template <typename Acc>
class KernelOf final : public ColumnKernel {
 public:
  KernelOf(const Acc& acc, const Layout& layout) : acc_(acc), layout_(layout) {}

  int64_t longest_run() const override { return layout_.longest_run; }

  void Clear(Total* totals) const override {
    std::fill_n(Typed(totals), layout_.columns, acc_.Widen(Acc::Start(), 0));
  }

  void Add(const ItemRows& rows, Total* totals) const override {
    LanesOf<Acc> lanes;
    for (int64_t base = rows.items.begin; base < rows.items.end; base += layout_.longest_run) {
      const int64_t skipped = (base - rows.items.begin) * layout_.row_stride;
      run_(acc_, layout_,
           {rows.first + skipped * sizeof(Item),
            {base, std::min(base + layout_.longest_run, rows.items.end)}},
           &lanes);
      for (int c = 0; c < layout_.columns; ++c) {
        Typed(totals)[c] = Acc::Join(Typed(totals)[c], acc_.Widen(lanes.Get(c), base));
      }
    }
  }

  void Join(Total* totals, const Total* more) const override {
    for (int c = 0; c < layout_.columns; ++c) {
      Typed(totals)[c] = Acc::Join(Typed(totals)[c], Typed(more)[c]);
    }
  }

  void Finish(const Total* totals, Cell cell, int64_t first_present) const override {
    for (int c = 0; c < layout_.columns; ++c, ++cell.index) {
      typename Acc::Total total = Typed(totals)[c];
      if constexpr (Acc::kInteger && std::is_same_v<Acc, ArgExtreme<Item>>) {
        // A key of 0 would stand for the segment's first item, but that may be padding.
        if (total.key == 0) total = {1, first_present};
      }
      acc_.Finish(total, cell);
    }
  }

  void Complete(std::span<const ItemRows> segments, int64_t index) const override {
    const Layout& layout = layout_;
    if (layout.result_width > 1) return CompleteAs(layout, segments, index);
    CompleteAs({1, 1, 1, layout.weights}, segments, index);
  }

 private:
  using Item = typename Acc::Item;
  using Local = typename Acc::Local;
  static_assert(sizeof(typename Acc::Total) <= sizeof(Total));

  static auto* Typed(Total* totals) { return reinterpret_cast<typename Acc::Total*>(totals); }
  static const auto* Typed(const Total* totals) {
    return reinterpret_cast<const typename Acc::Total*>(totals);
  }

  // The layout is a copy, which no result can overwrite. One column's is a constant.
  [[gnu::always_inline]] void CompleteAs(const Layout layout, std::span<const ItemRows> segments,
                                         int64_t index) const {
    const Acc acc = acc_;
    LanesOf<Acc> lanes;
    for (const ItemRows rows : segments) {
      const auto [begin, end] = rows.items;
      const bool few =
          layout.columns < kFewColumns && (end - begin) * layout.columns <= kFewElements;
      if (!few) run_(acc_, layout_, ItemRows(rows), &lanes);
      for (int c = 0; c < layout.columns; ++c) {
        const Cell cell{index + c, begin, end - begin};
        if constexpr (std::is_same_v<Local, RunningMean>) {
          acc.Finish(few ? ShiftedAlone(acc, layout, rows, c) : lanes.Get(c).Widened(), cell);
        } else {
          FinishRun(acc, few ? RunAlone(acc, layout, rows, c) : lanes.Get(c), begin, cell);
        }
      }
      index += layout.result_width;
    }
  }

  [[gnu::always_inline]] static Local RunAlone(const Acc& acc, const Layout& layout,
                                               const ItemRows& rows, int column) {
    const auto* const items = reinterpret_cast<const Item*>(rows.first);
    const auto* const weights = static_cast<const typename Acc::Real*>(layout.weights);
    Local local = Acc::Start();
    for (int at = 0; at < rows.items.end - rows.items.begin; ++at) {
      local = acc.Add(local, items[at * layout.row_stride + column], at,
                      Acc::kWeighted ? weights[rows.items.begin + at] : 1);
    }
    return local;
  }

  // Each of Welford's updates waits for the last. In f64, plain sums are as accurate and twice as
  // fast.
  [[gnu::always_inline]] static ShiftedSums ShiftedAlone(const Acc& acc, const Layout& layout,
                                                         const ItemRows& rows, int column) {
    const auto* const items = reinterpret_cast<const Item*>(rows.first);
    ShiftedSums sums{};
    for (int at = 0; at < rows.items.end - rows.items.begin; ++at) {
      const auto value = acc.ToReal(items[at * layout.row_stride + column]);
      sums = sums.With</*kMayUnderflow=*/false>(value, !acc.Skips(value));
    }
    return sums;
  }

  const Acc acc_;
  const LaneLayout layout_;
  RunFunction<Acc>* const run_ = ChooseRun<Acc>(acc_.pass);
};

}  // namespace

std::unique_ptr<ColumnKernel> ColumnKernel::Make(const Pass& pass, DType type,
                                                 const Layout& layout) {
  std::unique_ptr<ColumnKernel> kernel;
  VisitItemType(type, [&]<typename T>(T) {
    VisitAccumulator<T>(pass, [&]<typename Acc>(const Acc& acc) {
      kernel = std::make_unique<KernelOf<Acc>>(acc, layout);
    });
  });
  return kernel;
}

}  // namespace segreduce::cpu
