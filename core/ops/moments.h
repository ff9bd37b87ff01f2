#pragma once

#include <cmath>
#include <limits>

#include "core/ops/accumulator.h"
#include "core/ops/quotient.h"

namespace segreduce {

// For factors of one sign. It never underflows to 0, so squares that add up to 0 prove the items
// equal.
template <typename Number>
SEGREDUCE_SHARED Number NonzeroProduct(Number a, Number b) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Number) == 4) return __fmul_ru(a, b);
  if constexpr (sizeof(Number) == 8) return __dmul_ru(a, b);
#else
  const Number product = a * b;
  return product == 0 && a != 0 && b != 0 ? std::numeric_limits<Number>::denorm_min() : product;
#endif
}

// Items in f64, measured from a pivot among them, so that values far from zero lose nothing and no
// step divides. Merging moves the pivot to the mean, so an outlier can cost only one run's digits.
struct alignas(16) ShiftedSums {
  // No square of a distance between integers, or between f32 values, underflows.
  template <bool kMayUnderflow, bool kMayBeFirst = true>
  SEGREDUCE_SHARED ShiftedSums With(double value, bool present) const {
    if (!present) return *this;
    const double origin = kMayBeFirst && count == 0 ? value : pivot;
    const double distance = value - origin;
    const double square = kMayUnderflow ? NonzeroProduct(distance, distance) : distance * distance;
    return {count + 1, origin, sum + distance, squares + square};
  }
  SEGREDUCE_SHARED ShiftedSums About(double center) const {
    const double shift = pivot - center;
    const double moved = sum + count * shift;
    return {count, center, moved, squares + shift * (sum + moved)};
  }
  SEGREDUCE_SHARED friend ShiftedSums operator+(ShiftedSums a, ShiftedSums b) {
    if (a.count == 0) a.pivot = b.pivot;
    if (b.count == 0) b.pivot = a.pivot;
    const double count = a.count + b.count;
    const double center =
        a.pivot + (a.sum + b.About(a.pivot).sum) * RoughInverse(count == 0 ? 1 : count);
    const bool differ = a.pivot != b.pivot || a.squares != 0 || b.squares != 0;
    a = a.About(center);
    b = b.About(center);
    const double squares = a.squares + b.squares;
    return {count, center, a.sum + b.sum,
            squares == 0 && differ ? std::numeric_limits<double>::denorm_min() : squares};
  }
  SEGREDUCE_SHARED ShiftedSums Widened() const { return *this; }
  SEGREDUCE_SHARED bool AllEqual() const { return squares == 0; }
  SEGREDUCE_SHARED double Deviations() const { return squares - sum * Quotient(sum, count); }

  double count;
  double pivot;
  double sum;      // Of item - pivot.
  double squares;  // Of the same.
};

// Items in f32, which has no digits to spare for that: Welford's update and Chan's merge, on the
// distances from a pivot.
struct alignas(16) RunningMean {
  // Free of branches, which would cost a GPU more than the arithmetic does.
  template <bool kMayUnderflow, bool kMayBeFirst = true>
  SEGREDUCE_SHARED RunningMean With(float value, bool present) const {
    const float origin = (kMayBeFirst & present & (count == 0)) ? value : pivot;
    const float step = present ? value - origin - mean : 0;
    const float share = RoughInverse(count + 1);
    return {present ? count + 1 : count, origin, mean + step * share,
            deviations + NonzeroProduct(step, step - step * share)};
  }
  SEGREDUCE_SHARED friend RunningMean operator+(RunningMean a, const RunningMean& b) {
    if (a.count == 0) a.pivot = b.pivot;
    const float count = a.count + b.count;
    const float step = b.count == 0 ? 0 : (b.pivot - a.pivot) + (b.mean - a.mean);
    const float share = a.count == 0 ? 1 : b.count * RoughInverse(count);
    return {count, a.pivot, a.mean + step * share,
            a.deviations + b.deviations + NonzeroProduct(step, step * (share * a.count))};
  }
  SEGREDUCE_SHARED ShiftedSums Widened() const {
    const double sum = double{count} * mean;
    return {count, pivot, sum, deviations + sum * mean};
  }
  SEGREDUCE_SHARED bool AllEqual() const { return deviations == 0; }
  SEGREDUCE_SHARED float Deviations() const { return deviations; }

  float count;
  float pivot;
  float mean;        // Of item - pivot.
  float deviations;  // From the mean, squared and added up.
};

// var and std. Without kMaySkip, a compiler knows most counts.
template <typename T, bool kMaySkip>
struct Moments : Accumulator<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kVar, Op::kStd>;
  using Real = typename Accumulator<T>::Real;
  using Local = std::conditional_t<sizeof(Real) == 4, RunningMean, ShiftedSums>;
  using Total = ShiftedSums;

  SEGREDUCE_SHARED static Local Start() { return {}; }
  SEGREDUCE_SHARED Local Add(const Local& local, T item, int, Real) const {
    return AddIf(true, local, item);
  }
  SEGREDUCE_SHARED Local AddIf(bool present, const Local& local, T item) const {
    const Real value = this->ToReal(item);
    return local.template With<!std::is_integral_v<T>>(
        value, present && !(kMaySkip && this->Skips(value)));
  }
  // For a count of at least 1. Columns then share what follows from it.
  SEGREDUCE_SHARED Local AddAfter(Local local, T item, int count) const
    requires(!kMaySkip)
  {
    local.count = Real(count);
    return local.template With<!std::is_integral_v<T>, false>(this->ToReal(item), true);
  }
  SEGREDUCE_SHARED static Local Merge(const Local& a, const Local& b) { return a + b; }
  SEGREDUCE_SHARED static Total Widen(const Local& local, int64_t) { return local.Widened(); }
  SEGREDUCE_SHARED static Total Join(const Total& a, const Total& b) { return a + b; }

  SEGREDUCE_SHARED void Finish(const Total& total, const Cell& cell) const {
    FinishLocal(total, cell, sizeof(Real) == 4 || cell.length <= this->pass.longest_trusted);
  }
  template <typename State>
  SEGREDUCE_SHARED void FinishLocal(const State& state, const Cell& cell,
                                    bool trusted = true) const {
    using Number = decltype(state.count);
    const Number freedom = state.count - Number(this->pass.ddof);
    const Number deviations = state.Deviations();
    Number variance = freedom <= 0      ? Number(NAN)
                      : deviations <= 0 ? 0
                                        : Quotient(deviations, freedom);
    if (!trusted || !Trusts(state, deviations)) {
      variance = NAN;
      this->Doubt();
    }
    const bool empty = state.count == 0;
    if (this->Wants(Op::kVar)) this->Write(Op::kVar, cell, empty, Real(variance));
    if (this->Wants(Op::kStd)) this->Write(Op::kStd, cell, empty, Real(RootOf(variance)));
  }

  // Whether nothing can have overflowed, underflowed or been rounded too much on the way.
  template <typename Number>
  SEGREDUCE_SHARED bool Trusts(const auto& state, Number deviations) const {
    const Number count = state.count;
    if constexpr (Accumulator<T>::kInteger) {
      // An integer past 2^53 is rounded as it is read, which only a wide spread hides.
      return sizeof(T) < 8 || count <= 1 || std::abs(state.pivot) < 0x1p52 ||
             count * state.pivot * state.pivot <= 0x1p22 * deviations;
    } else {
      using Limits = std::numeric_limits<Real>;
      constexpr Number kLeast = 64 * Limits::min();
      constexpr Number kMost = Limits::max() / 2;
      return state.AllEqual() | ((deviations >= count * kLeast) & (deviations <= kMost));
    }
  }
};

}  // namespace segreduce
