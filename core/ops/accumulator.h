#pragma once

#include <cstdint>
#include <type_traits>

#include "core/array/half.h"
#include "core/base/portable.h"
#include "core/ops/pass.h"

// An accumulator states one family of operations for both backends, at two levels:
//
//   kResults                      the operations that it can finish, as kOpBits
//   Local                         cheap state, for a run of at most kMaxRun items
//   Start()                       the Local of no items
//   Add(local, item, at, weight)  one more item, which comes after the others; `at` is its position
//                                 in the run
//   AddIf(present, local, item)   optional, where that is cheaper than a branch around Add
//   AddAfter(local, item, count)  optional, where it helps to know that `local` has `count` items
//   Merge(local, local)
//   Total                         state that stays accurate at any length
//   Widen(local, base)            for a run that starts at position `base`
//   Join(total, total)
//   Finish(total, cell)           writes the pass's results
//
// Merge and Join are commutative but for rounding. A backend fixes their order from the job alone,
// which is what makes results repeat bit for bit.

namespace segreduce {

inline constexpr int kMaxRun = 16384;
// The most additions that an item may go through within a Local. Each costs an f32 sum up to 6e-8
// of the 1e-5 that the contract allows.
inline constexpr int kMaxChain = 64;

// One column of one segment.
struct Cell {
  int64_t index;  // In each result.
  int64_t begin;
  int64_t length;
};

template <int kBytes>
using Unsigned = std::conditional_t<
    kBytes == 1, uint8_t,
    std::conditional_t<kBytes == 2, uint16_t, std::conditional_t<kBytes == 4, uint32_t, uint64_t>>>;

// Integers so small that their sums cannot overflow.
inline constexpr int kSmallIntegerBytes = 2;
template <typename T>
inline constexpr bool kSmallInteger = std::is_integral_v<T> && sizeof(T) <= kSmallIntegerBytes;
inline bool IsSmallInteger(DType dtype) {
  return IsInteger(dtype) && SizeOf(dtype) <= kSmallIntegerBytes;
}

template <Op... kEach>
inline constexpr uint32_t kOpBits = ((1U << static_cast<int>(kEach)) | ...);

// T is a floating type, or an unsigned one that also stands for its signed twin.
template <typename T>
struct Accumulator {
  using Item = T;
  static constexpr bool kInteger = std::is_integral_v<T>;
  static constexpr bool kWeighted = false;
  // The type of a floating result, and of a weight.
  using Real = std::conditional_t<kInteger || sizeof(T) == 8, double, float>;

  SEGREDUCE_SHARED uint64_t SignBit() const {
    return uint64_t{pass.is_signed} << (8 * sizeof(T) - 1);
  }
  SEGREDUCE_SHARED uint64_t SignExtend(T item) const {
    if constexpr (sizeof(T) < 4) {  // A GPU takes two instructions for each on 64 bits.
      const auto sign = static_cast<int32_t>(SignBit());
      return int64_t{(item ^ sign) - sign};
    }
    return sizeof(T) == 8 ? item : (item ^ SignBit()) - SignBit();
  }

  SEGREDUCE_SHARED Real ToReal(T item) const {
    if constexpr (kInteger && sizeof(T) < 8) {  // AVX2 converts only i32 to f64.
      const uint32_t top = sizeof(T) == 4 && !pass.is_signed ? 1U << 31 : 0;
      const auto sign = static_cast<uint32_t>(SignBit());
      return Real(static_cast<int32_t>(((item ^ sign) - sign) ^ top)) + top;
    } else if constexpr (kInteger) {
      return pass.is_signed ? Real(static_cast<int64_t>(item)) : Real(item);
    } else if constexpr (std::is_floating_point_v<T>) {
      return item;
    } else {
      return ToFloat(item);
    }
  }

  SEGREDUCE_SHARED bool Skips(Real value) const {
    return !kInteger && pass.skip_nan && value != value;  // NOLINT(misc-redundant-expression)
  }

  SEGREDUCE_SHARED bool Wants(Op op) const { return pass.Wants(op); }

  // Has SecondLook replace the pass's results that are not finite.
  SEGREDUCE_SHARED void Doubt() const {
#ifdef __CUDA_ARCH__
    *pass.doubted = 1;
#else
    if (__atomic_load_n(pass.doubted, __ATOMIC_RELAXED) == 0) {
      __atomic_store_n(pass.doubted, 1, __ATOMIC_RELAXED);
    }
#endif
  }

  template <typename Result>
  SEGREDUCE_SHARED void Write(Op op, const Cell& cell, bool empty, Result result) const {
    const Output& output = pass.outputs[static_cast<int>(op)];
    const auto fill = BitCast<Result>(static_cast<Unsigned<sizeof(Result)>>(output.empty_bits));
    static_cast<Result*>(output.data)[cell.index] = empty ? fill : result;
  }

  Pass pass;
};

// Finishes a segment that lies within one run.
template <typename Acc>
SEGREDUCE_SHARED void FinishRun(const Acc& acc, const typename Acc::Local& local, int64_t base,
                                const Cell& cell) {
  if constexpr (requires { acc.FinishLocal(local, cell); }) {
    acc.FinishLocal(local, cell);
  } else {
    acc.Finish(acc.Widen(local, base), cell);
  }
}

}  // namespace segreduce
