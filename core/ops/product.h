#pragma once

#include <cmath>

#include "core/ops/accumulator.h"

namespace segreduce {

// prod. Floating products are f64 throughout: in f32, a part of the items can overflow or vanish
// where the whole does not.
template <typename T>
struct Product : Accumulator<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kProd>;
  using Real = typename Accumulator<T>::Real;
  static constexpr bool kInteger = Accumulator<T>::kInteger;

  struct Local {
    std::conditional_t<kInteger, uint64_t, double> product;
    uint32_t any;
  };
  using Total = Local;

  SEGREDUCE_SHARED static Local Start() { return {1, 0}; }
  SEGREDUCE_SHARED Local Add(const Local& local, T item, int, Real) const {
    if constexpr (kInteger) {
      return Merge(local, {this->SignExtend(item), 1});
    } else {
      const Real value = this->ToReal(item);
      return this->Skips(value) ? local : Merge(local, {value, 1});
    }
  }
  SEGREDUCE_SHARED static Local Merge(const Local& a, const Local& b) {
    return {a.product * b.product, a.any | b.any};
  }
  SEGREDUCE_SHARED static Total Widen(const Local& local, int64_t) { return local; }
  SEGREDUCE_SHARED static Total Join(const Total& a, const Total& b) { return Merge(a, b); }
  SEGREDUCE_SHARED void Finish(const Total& total, const Cell& cell) const {
    using Result = std::conditional_t<kInteger, uint64_t, Real>;
    this->Write(Op::kProd, cell, !total.any, static_cast<Result>(total.product));
    // A part that overflowed may have met a zero, or a part that vanished.
    if (!kInteger && std::isnan(double(total.product))) this->Doubt();
  }
};

}  // namespace segreduce
