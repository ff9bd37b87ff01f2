#pragma once

#include <cmath>
#include <initializer_list>

#include "core/ops/accumulator.h"

namespace segreduce {

// exp(-distance). A GPU's quick f32 one errs in proportion to the distance, by which the result
// counts for exponentially less.
template <typename Real>
SEGREDUCE_SHARED Real Decay(Real distance) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(Real) == 4) {
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(distance) : "f"(distance * -float(M_LOG2E)));
    return distance;
  }
#endif
  return std::exp(-distance);
}

// logsumexp. The sum is of exp(item - largest), so nothing overflows, and it is 0 only for no item.
template <typename T>
struct LogSumExp : Accumulator<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kLogSumExp>;
  using Real = typename Accumulator<T>::Real;

  template <typename Number>
  struct State {
    Real largest;
    Number sum;
  };
  using Local = State<Real>;
  using Total = State<double>;

  SEGREDUCE_SHARED static Local Start() { return {-INFINITY, 0}; }
  SEGREDUCE_SHARED Local Add(const Local& local, T item, int, Real) const {
    const Real value = this->ToReal(item);
    return this->Skips(value) ? local : Merge(local, {value, 1});
  }
  SEGREDUCE_SHARED static Local Merge(const Local& a, const Local& b) { return Join(a, b); }
  SEGREDUCE_SHARED static Total Widen(const Local& local, int64_t) {
    return {local.largest, local.sum};
  }
  // A total may be scaled any number of times. Only steps that leave it most of its weight let
  // their errors pile up, and for those a short series is exact enough.
  template <typename Number>
  SEGREDUCE_SHARED static Number ScaleFor(Number distance) {
    if constexpr (sizeof(Number) > sizeof(Real)) {
      Number series = 0;
      for (const double inverse :
           {1 / 5040.0, 1 / 720.0, 1 / 120.0, 1 / 24.0, 1 / 6.0, 0.5, 1.0, 1.0}) {
        series = inverse - series * distance;
      }
      return distance < 0.25 ? series : Decay(Real(distance));
    }
    return Decay(distance);
  }
  // A NaN makes the sum NaN, and that stays.
  template <typename Number>
  SEGREDUCE_SHARED static State<Number> Join(const State<Number>& a, const State<Number>& b) {
    // Equal infinities have no difference.
    const Number scale =
        ScaleFor(a.largest == b.largest ? 0 : std::abs(Number{a.largest} - b.largest));
    const bool rises = a.largest < b.largest;
    return {rises ? b.largest : a.largest,
            (rises ? a.sum : b.sum) * scale + (rises ? b.sum : a.sum)};
  }
  SEGREDUCE_SHARED void Finish(const Total& total, const Cell& cell) const {
    FinishLocal({total.largest, Real(total.sum)}, cell);
  }
  SEGREDUCE_SHARED void FinishLocal(const Local& local, const Cell& cell) const {
    this->Write(Op::kLogSumExp, cell, local.sum == 0, local.largest + std::log(local.sum));
  }
};

}  // namespace segreduce
