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

  struct Local {
    double product;
    uint32_t any;
  };
  using Total = Local;

  SEGREDUCE_SHARED static Local Start() { return {1, 0}; }
  SEGREDUCE_SHARED Local Add(const Local& local, T item, int, Real) const {
    const Real value = this->ToReal(item);
    return this->Skips(value) ? local : Merge(local, {value, 1});
  }
  SEGREDUCE_SHARED static Local Merge(const Local& a, const Local& b) {
    return {a.product * b.product, a.any | b.any};
  }
  SEGREDUCE_SHARED static Total Widen(const Local& local, int64_t) { return local; }
  SEGREDUCE_SHARED static Total Join(const Total& a, const Total& b) { return Merge(a, b); }
  SEGREDUCE_SHARED void Finish(const Total& total, const Cell& cell) const {
    this->Write(Op::kProd, cell, !total.any, static_cast<Real>(total.product));
    // A part that overflowed may have met a zero, or a part that vanished.
    if (std::isnan(total.product)) this->Doubt();
  }
};

// Integers wrap, and none is skipped.
template <IntegerElement T>
struct Product<T> : Accumulator<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kProd>;
  using Local = uint64_t;
  using Total = Local;

  SEGREDUCE_SHARED static Local Start() { return 1; }
  SEGREDUCE_SHARED Local Add(Local product, T item, int, double) const {
    return product * this->SignExtend(item);
  }
  SEGREDUCE_SHARED static Local Merge(Local a, Local b) { return a * b; }
  SEGREDUCE_SHARED static Total Widen(Local product, int64_t) { return product; }
  SEGREDUCE_SHARED static Total Join(Total a, Total b) { return a * b; }
  SEGREDUCE_SHARED void Finish(Total product, const Cell& cell) const {
    this->Write(Op::kProd, cell, cell.length == 0, product);
  }
};

}  // namespace segreduce
