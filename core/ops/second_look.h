#pragma once

#include <cmath>
#include <cstdint>

#include "core/array/integers.h"
#include "core/ops/accumulator.h"
#include "core/ops/extended.h"
#include "core/ops/pass.h"

namespace segreduce {

// Works out again, slowly and in Extended arithmetic, the means, variances and products that a pass
// doubted: those that it left infinite or NaN. It takes any type at run time, so it compiles once.
class SecondLook {
 public:
  struct State {
    int64_t count;
    double special;   // The infinities and NaNs, added up; 0 if there are none.
    Extended first;   // mean: Σ w·x. var: Σ (x - pivot). prod: the product, or nothing yet.
    Extended second;  // mean: Σ w. var: Σ (x - pivot)².
    Extended pivot;
  };

  // An element, as a sum of two doubles, since one cannot hold every 64-bit integer.
  struct Element {
    double value;
    double rest = 0;
  };

  // Whether the accumulator of `pass` may call Doubt.
  static bool Follows(const Pass& pass, DType values) {
    if (pass.family == Family::kMoments) return !IsSmallInteger(values);
    return !IsInteger(values) && (pass.Wants(Op::kMean) || pass.Wants(Op::kProd));
  }

  SecondLook(const Pass& pass, const ArrayView& values, Integers indices, const void* weights)
      : pass_(pass),
        op_(pass.Wants(Op::kMean)   ? Op::kMean
            : pass.Wants(Op::kProd) ? Op::kProd
            : pass.Wants(Op::kVar)  ? Op::kVar
                                    : Op::kStd),
        dtype_(values.spec.dtype),
        wide_results_(ResultType(Op::kMean, dtype_) == DType::kF64),
        values_(values.data),
        integers_(IsInteger(dtype_) ? Integers(values) : Integers()),
        rows_(values.spec.rows),
        width_(values.spec.width),
        indices_(indices),
        weights_(weights) {}

  // `cell` is a position in the results.
  SEGREDUCE_SHARED bool Doubted(int64_t cell) const {
    return !std::isfinite(RealAt(pass_.outputs[static_cast<int>(op_)].data, cell));
  }

  // A bit for each of kCount cells that lie `stride` apart, and are doubted and before `end`.
  template <int kCount>
  SEGREDUCE_SHARED uint32_t DoubtedAmong(int64_t first, int stride, int64_t end) const {
    const void* const results = pass_.outputs[static_cast<int>(op_)].data;
    return wide_results_
               ? NotFinite<kCount>(static_cast<const double*>(results), first, stride, end)
               : NotFinite<kCount>(static_cast<const float*>(results), first, stride, end);
  }

  // Whether no further item can change the result.
  SEGREDUCE_SHARED bool Settled(const State& state) const {
    return std::isnan(state.special) && weights_ == nullptr;
  }

  SEGREDUCE_SHARED void Add(State& state, int64_t item, int64_t column) const {
    AddElement(state, item, ElementAt(item, column));
  }
  SEGREDUCE_SHARED Element ElementAt(int64_t item, int64_t column) const {
    // The pass has reported any index that it was left to check, but it ran on.
    const uint64_t row = indices_ ? indices_.Unchecked(item) : item;
    return Load(static_cast<int64_t>(row < rows_ ? row : 0) * width_ + column);
  }

  // For values that are not stored as plain elements, or weights that are not one for each item.
  SEGREDUCE_SHARED void AddElement(State& state, int64_t weight_at, Element element) const {
    const auto [value, rest] = element;
    if (pass_.skip_nan && std::isnan(value)) return;
    const bool finite = std::isfinite(value);
    if (op_ == Op::kMean) {
      const double weight = weights_ != nullptr ? RealAt(weights_, weight_at) : 1;
      if (std::isfinite(weight)) {
        state.second = state.second + Extended::Of(weight);
        if (finite) state.first = state.first + Extended::Of(weight) * Extended::Of(value);
        if (!finite) state.special += weight * value;
      } else {
        state.special = NAN;
        state.pivot = Extended::Of(1);  // Such weights never add up to 0.
      }
    } else if (op_ == Op::kProd) {
      const Extended factor = Extended::Of(finite ? value : std::copysign(1.0, value));
      state.first = state.count == 0 ? factor : state.first * factor;
      if (!finite) state.special += std::abs(value);
    } else if (!finite) {
      state.special = NAN;
    } else {
      if (state.count == 0) state.pivot = Extended::Of(value, rest);
      const Extended distance = Extended::Of(value, rest) - state.pivot;
      if (distance.sign() != 0) {
        state.first = state.first + distance;
        state.second = state.second + distance * distance;
      }
    }
    ++state.count;
  }

  SEGREDUCE_SHARED State Join(const State& a, const State& b) const {
    if (a.count == 0) return b;
    if (b.count == 0) return a;
    State both{a.count + b.count, a.special + b.special, {}, {}, a.pivot};
    if (op_ == Op::kMean) {
      both.first = a.first + b.first;
      both.second = a.second + b.second;
      both.pivot = a.pivot + b.pivot;
    } else if (op_ == Op::kProd) {
      both.first = a.first * b.first;
    } else {
      const Extended shift = b.pivot - a.pivot;
      const Extended moved = b.first + Extended::Of(double(b.count)) * shift;
      both.first = a.first + moved;
      both.second = a.second + b.second + shift * (b.first + moved);
    }
    return both;
  }

  SEGREDUCE_SHARED void Finish(const State& state, int64_t cell) const {
    const bool empty = state.count == 0;
    const bool special = state.special != 0;
    if (op_ == Op::kMean) {
      const bool weightless = state.second.sign() == 0;
      return Write(op_, cell, weightless && state.pivot.sign() == 0,
                   special || weightless ? state.special * state.second.sign()
                                         : state.first.Over(state.second).value());
    }
    if (op_ == Op::kProd) {
      return Write(op_, cell, empty,
                   special ? state.special * state.first.sign() : state.first.value());
    }
    const int64_t freedom = state.count - pass_.ddof;
    const bool defined = !special && freedom > 0;
    const Extended count = Extended::Of(double(state.count));
    const Extended excess = count * state.second - state.first * state.first;
    const Extended variance = defined && excess.sign() > 0
                                  ? excess.Over(count * Extended::Of(double(freedom)))
                                  : Extended::Of(0);
    if (pass_.Wants(Op::kVar)) Write(Op::kVar, cell, empty, defined ? variance.value() : NAN);
    if (pass_.Wants(Op::kStd))
      Write(Op::kStd, cell, empty, defined ? variance.Root().value() : NAN);
  }

 private:
  template <int kCount, typename Real>
  SEGREDUCE_SHARED static uint32_t NotFinite(const Real* numbers, int64_t first, int stride,
                                             int64_t end) {
    Real batch[kCount];
    for (int i = 0; i < kCount; ++i, first += stride) batch[i] = first < end ? numbers[first] : 0;
    uint32_t bits = 0;
    for (int i = 0; i < kCount; ++i) bits |= uint32_t{!std::isfinite(batch[i])} << i;
    return bits;
  }

  SEGREDUCE_SHARED Element Load(int64_t i) const {
    if (integers_) {
      const uint64_t bits = integers_.Unchecked(i);
      const uint64_t high = bits & ~uint64_t{UINT32_MAX};
      return {integers_.is_signed() ? double(static_cast<int64_t>(high)) : double(high),
              double(bits & UINT32_MAX)};
    }
    if (dtype_ == DType::kF16) return {ToFloat(static_cast<const Float16*>(values_)[i])};
    if (dtype_ == DType::kBF16) return {ToFloat(static_cast<const BFloat16*>(values_)[i])};
    return {RealAt(values_, i)};
  }

  // Of an array with the type of the results.
  SEGREDUCE_SHARED double RealAt(const void* array, int64_t i) const {
    return wide_results_ ? static_cast<const double*>(array)[i]
                         : static_cast<const float*>(array)[i];
  }

  SEGREDUCE_SHARED void Write(Op op, int64_t cell, bool empty, double result) const {
    const Output& output = pass_.outputs[static_cast<int>(op)];
    if (wide_results_) {
      static_cast<double*>(output.data)[cell] = empty ? BitCast<double>(output.empty_bits) : result;
    } else {
      static_cast<float*>(output.data)[cell] =
          empty ? BitCast<float>(static_cast<uint32_t>(output.empty_bits)) : float(result);
    }
  }

  Pass pass_;
  Op op_;
  DType dtype_;
  bool wide_results_;
  const void* values_;
  Integers integers_;
  uint64_t rows_;
  int64_t width_;
  Integers indices_;
  const void* weights_;
};

}  // namespace segreduce
