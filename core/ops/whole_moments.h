#pragma once

#include <cmath>

#include "core/ops/accumulator.h"
#include "core/ops/quotient.h"

namespace segreduce {

// var and std of 8- and 16-bit integers. Their sums and squares are exact, so nothing is doubted.
template <typename T>
struct WholeMoments : Accumulator<T> {
  static_assert(kSmallInteger<T>);
  static constexpr uint32_t kResults = kOpBits<Op::kVar, Op::kStd>;

  template <typename Number, typename Square>
  struct State {
    Number count;
    Number sum;
    Square squares;
  };
  using Local = State<uint32_t, Unsigned<4 * sizeof(T)>>;
  using Total = State<uint64_t, __uint128_t>;

  SEGREDUCE_SHARED static Local Start() { return {}; }
  SEGREDUCE_SHARED Local Add(const Local& local, T item, int, double) const {
    // Flipping the sign bit shifts all items alike.
    const uint32_t value = item ^ static_cast<uint32_t>(this->SignBit());
    return Merge(local, {1, value, decltype(local.squares){value} * value});
  }
  SEGREDUCE_SHARED static Local Merge(const Local& a, const Local& b) { return Join(a, b); }
  SEGREDUCE_SHARED static Total Widen(const Local& local, int64_t) {
    return {local.count, local.sum, local.squares};
  }
  template <typename AnyState>
  SEGREDUCE_SHARED static AnyState Join(const AnyState& a, const AnyState& b) {
    return {a.count + b.count, a.sum + b.sum, a.squares + b.squares};
  }

  SEGREDUCE_SHARED void Finish(const Total& total, const Cell& cell) const {
    const __uint128_t spread = total.squares * total.count - __uint128_t{total.sum} * total.sum;
    Conclude(double(total.count),
             double(uint64_t(spread >> 64)) * 0x1p64 + double(uint64_t(spread)), cell);
  }
  SEGREDUCE_SHARED void FinishLocal(const Local& local, const Cell& cell) const {
    const uint64_t spread = uint64_t{local.squares} * local.count - uint64_t{local.sum} * local.sum;
    Conclude(local.count, double(spread), cell);
  }

  // `spread` is the count times the squared deviations.
  SEGREDUCE_SHARED void Conclude(double count, double spread, const Cell& cell) const {
    const double divisor = count * (count - double(this->pass.ddof));
    const double variance = divisor <= 0 ? double(NAN) : Quotient(spread, divisor);
    if (this->Wants(Op::kVar)) this->Write(Op::kVar, cell, count == 0, variance);
    if (this->Wants(Op::kStd)) this->Write(Op::kStd, cell, count == 0, RootOf(variance));
  }
};

}  // namespace segreduce
