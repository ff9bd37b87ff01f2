#pragma once

#include <cmath>
#include <limits>

#include "core/ops/accumulator.h"
#include "core/ops/quotient.h"
#include "core/ops/two_sum.h"

namespace segreduce {

// A sum of Reals that stays within the contract's bound however many there are.
template <typename Real>
struct LongSum;

template <>
struct LongSum<float> {
  SEGREDUCE_SHARED LongSum operator+(const LongSum& other) const { return {sum + other.sum}; }
  SEGREDUCE_SHARED double value() const { return sum; }

  double sum;
};

// There is no wider type, so each addition's rounding error is kept.
template <>
struct LongSum<double> {
  SEGREDUCE_SHARED LongSum operator+(const LongSum& other) const {
    const double total = sum + other.sum;
    return {total, error + other.error + ErrorOfSum(sum, other.sum, total)};
  }
  // An infinite sum makes the error NaN.
  SEGREDUCE_SHARED double value() const { return error - error == 0 ? sum + error : sum; }

  double sum;
  double error;
};

// sum, mean and count of floating items, none of which is skipped.
template <typename T>
struct Sum : Accumulator<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kSum, Op::kMean, Op::kCount>;
  using Local = typename Accumulator<T>::Real;
  using Total = LongSum<Local>;

  SEGREDUCE_SHARED static Local Start() { return 0; }
  SEGREDUCE_SHARED Local Add(Local sum, T item, int, Local) const {
    return sum + this->ToReal(item);
  }
  SEGREDUCE_SHARED static Local Merge(Local a, Local b) { return a + b; }
  SEGREDUCE_SHARED static Total Widen(Local sum, int64_t) { return {sum}; }
  SEGREDUCE_SHARED static Total Join(const Total& a, const Total& b) { return a + b; }
  SEGREDUCE_SHARED void Finish(const Total& total, const Cell& cell) const {
    FinishLocal(total.value(), cell);
  }
  template <typename Number>
  SEGREDUCE_SHARED void FinishLocal(Number sum, const Cell& cell) const {
    const bool empty = cell.length == 0;
    if (this->Wants(Op::kSum)) this->Write(Op::kSum, cell, empty, Local(sum));
    if (this->Wants(Op::kMean)) {
      this->Write(Op::kMean, cell, empty, Local(Quotient(sum, Number(cell.length))));
      if (!std::isfinite(sum)) this->Doubt();
    }
    if (this->Wants(Op::kCount)) this->Write(Op::kCount, cell, false, cell.length);
  }
};

// sum and count of integers, and the mean of small ones. Flipping a signed item's top bit adds a
// constant to it, which Finish takes off again, so no item needs its sign extended.
template <IntegerElement T>
struct Sum<T> : Accumulator<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kSum, Op::kMean, Op::kCount>;
  using Local = std::conditional_t<sizeof(T) <= 2, uint32_t, uint64_t>;
  using Total = uint64_t;

  SEGREDUCE_SHARED uint32_t Bias() const { return static_cast<uint32_t>(this->SignBit()); }

  SEGREDUCE_SHARED static Local Start() { return 0; }
  SEGREDUCE_SHARED Local Add(Local sum, T item, int, double) const { return sum + (item ^ Bias()); }
  SEGREDUCE_SHARED static Local Merge(Local a, Local b) { return a + b; }
  SEGREDUCE_SHARED static Total Widen(Local sum, int64_t) { return sum; }
  SEGREDUCE_SHARED static Total Join(Total a, Total b) { return a + b; }
  SEGREDUCE_SHARED void Finish(Total total, const Cell& cell) const {
    const uint64_t sum = total - static_cast<uint64_t>(cell.length) * Bias();
    if (this->Wants(Op::kSum)) this->Write(Op::kSum, cell, cell.length == 0, sum);
    if (kSmallInteger<T> && this->Wants(Op::kMean)) {
      const double mean = Quotient(double(static_cast<int64_t>(sum)), double(cell.length));
      this->Write(Op::kMean, cell, cell.length == 0, mean);
    }
    if (this->Wants(Op::kCount)) this->Write(Op::kCount, cell, false, cell.length);
  }
};

// sum, mean and count in floating arithmetic, of the items that are not skipped.
template <typename T, bool kHasWeights>
struct Tally : Accumulator<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kSum, Op::kMean, Op::kCount>;
  using Real = typename Accumulator<T>::Real;
  static constexpr bool kWeighted = kHasWeights;

  // Without weights, the count is the total weight.
  template <typename Number, typename Count>
  struct State {
    Number sums[kWeighted ? 2 : 1];  // Of w * x, then of w.
    Count count;
  };
  using Local = State<Real, int32_t>;
  using Total = State<LongSum<Real>, int64_t>;

  SEGREDUCE_SHARED static Local Start() { return {}; }
  SEGREDUCE_SHARED Local Add(const Local& local, T item, int, Real weight) const {
    const Real value = this->ToReal(item);
    if (this->Skips(value)) return local;
    // Weights of both signs may cancel, so a negative one leaves the mean to the second look.
    if constexpr (kWeighted) return Merge(local, {{weight * value, weight < 0 ? NAN : weight}, 1});
    return Merge(local, {{value}, 1});
  }
  SEGREDUCE_SHARED static Local Merge(const Local& a, const Local& b) { return Join(a, b); }
  SEGREDUCE_SHARED static Total Widen(const Local& local, int64_t) {
    Total total{{{local.sums[0]}}, local.count};
    if constexpr (kWeighted) total.sums[1] = {local.sums[1]};
    return total;
  }
  template <typename AnyState>
  SEGREDUCE_SHARED static AnyState Join(const AnyState& a, const AnyState& b) {
    AnyState both{{a.sums[0] + b.sums[0]}, a.count + b.count};
    if constexpr (kWeighted) both.sums[1] = a.sums[1] + b.sums[1];
    return both;
  }
  SEGREDUCE_SHARED void Finish(const Total& total, const Cell& cell) const {
    Conclude(total.sums[0].value(), total.sums[kWeighted].value(), total.count, cell);
  }
  SEGREDUCE_SHARED void FinishLocal(const Local& local, const Cell& cell) const {
    Conclude(local.sums[0], local.sums[kWeighted], local.count, cell);
  }

  template <typename Number, typename Count>
  SEGREDUCE_SHARED void Conclude(Number sum, Number weights, Count count, const Cell& cell) const {
    if (this->Wants(Op::kSum)) this->Write(Op::kSum, cell, count == 0, Real(sum));
    if (this->Wants(Op::kMean)) {
      const Number weight = kWeighted ? weights : Number(count);
      const Real mean = Real(!kWeighted ? Quotient(sum, weight) : weight == 0 ? 0 : sum / weight);
      // What the products lost by underflow shows only in a tiny sum with small weights.
      const bool vanishes = kWeighted && weight < Number(count) &&
                            std::abs(sum) < Number(count) * std::numeric_limits<Real>::min();
      const bool doubts = !Accumulator<T>::kInteger && weight != 0 &&
                          (vanishes || !std::isfinite(mean) || !std::isfinite(weight));
      this->Write(Op::kMean, cell, weight == 0, doubts ? Real(NAN) : mean);
      if (doubts) this->Doubt();
    }
    if (this->Wants(Op::kCount)) this->Write(Op::kCount, cell, false, int64_t{count});
  }
};

}  // namespace segreduce
