#pragma once

#include <cmath>

#include "core/base/portable.h"

// A division and a root for a GPU, whose own have a branch for rare operands. Tiny segments make
// those common, and a branch keeps a thread's columns from overlapping. Each refines the hardware's
// estimate until a result that can be exact is.
namespace segreduce {

// Right to about 1e-7, for a number within the range of f32 that is far from both of its ends.
template <typename Number>
SEGREDUCE_SHARED Number RoughInverse(Number number) {
#ifdef __CUDA_ARCH__
  float inverse;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(float(number)));
  return inverse;
#else
  return 1 / number;
#endif
}

// For a divisor that is far from both ends of the range, as counts are. A dividend that is not
// finite may give NaN.
template <typename Number>
SEGREDUCE_SHARED Number Quotient(Number dividend, Number divisor) {
#ifdef __CUDA_ARCH__
  Number inverse;
  if constexpr (sizeof(Number) == 4) {
    inverse = RoughInverse(divisor);
  } else {
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(divisor));
    const Number miss = fma(-divisor, inverse, 1.0);
    inverse = fma(inverse, fma(miss, miss, miss), inverse);
  }
  const Number guess = dividend * inverse;
  return fma(fma(-guess, divisor, dividend), inverse, guess);
#else
  return dividend / divisor;
#endif
}

// For 0, NaN, or a positive number that is normal.
template <typename Number>
SEGREDUCE_SHARED Number RootOf(Number square) {
#ifdef __CUDA_ARCH__
  Number inverse;
  if constexpr (sizeof(Number) == 4) {
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(inverse) : "f"(square));
  } else {
    asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(inverse) : "d"(square));
    const Number miss = fma(-square * inverse, inverse, 1.0);
    inverse = fma(inverse * miss, fma(miss, 0.375, 0.5), inverse);
  }
  const Number guess = square * inverse;
  return square == 0 ? 0 : fma(fma(-guess, guess, square), inverse / 2, guess);
#else
  return std::sqrt(square);
#endif
}

}  // namespace segreduce
