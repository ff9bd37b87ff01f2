#pragma once

#include <cmath>
#include <cstdint>

#include "core/array/dtype.h"
#include "core/base/portable.h"

namespace segreduce::stages {

// Makes sense of elements' bits by a type that is chosen at run time, so that a step compiles once.
//
// An element's key is an unsigned number that sorts as the element does. Both zeros have one key,
// and so do all NaNs, which is the highest.
class ElementType {
 public:
  ElementType() : ElementType(DType::kF32) {}
  explicit ElementType(DType dtype)
      : dtype_(dtype),
        is_integer_(IsInteger(dtype)),
        key_bits_(is_integer_ || dtype == DType::kF64 ? 8 * SizeOf(dtype) : 32),
        top_(uint64_t{1} << (key_bits_ - 1)),
        bias_(IsSignedInteger(dtype) ? top_ : 0) {}

  int key_bits() const { return key_bits_; }
  // Whether a floating result is f64.
  SEGREDUCE_SHARED bool is_wide() const { return is_integer_ || dtype_ == DType::kF64; }

  SEGREDUCE_SHARED uint64_t KeyOf(uint64_t bits) const {
    if (is_integer_) return bits ^ bias_;
    return is_wide() ? KeyOfWord(bits) : KeyOfWord(BitCast<uint32_t>(FloatOf(bits)));
  }
  // For an element that is as large as its key.
  template <typename Word>
  SEGREDUCE_SHARED Word KeyOfWord(Word bits) const {
    constexpr Word kTop = Word{1} << (8 * sizeof(Word) - 1);
    constexpr auto kInfinity = static_cast<Word>(sizeof(Word) == 8 ? 0x7ffULL << 52 : 0xff << 23);
    if (is_integer_) return bits ^ static_cast<Word>(bias_);
    const Word size = bits & (kTop - 1);
    return size > kInfinity ? ~Word{0} : bits >= kTop ? kTop - size : kTop + size;
  }
  // For a type that is not wide.
  SEGREDUCE_SHARED float FloatOf(uint64_t bits) const {
    if (dtype_ == DType::kF16) return ToFloat(Float16{uint16_t(bits)});
    return BitCast<float>(uint32_t(dtype_ == DType::kBF16 ? bits << 16 : bits));
  }
  SEGREDUCE_SHARED bool IsNaN(uint64_t key) const { return !is_integer_ && key == nan(); }

  // The number that is `share`, below 1, of the way from one key's to that of one no lower.
  SEGREDUCE_SHARED double Between(uint64_t low, uint64_t high, double share) const {
    if (is_integer_) return BetweenIntegers(low, high - low, share);
    const double a = RealOf(low);
    const double b = RealOf(high);
    if (low == high || share == 0) return a;
    if (std::isinf(a) || std::isinf(b)) return a + b;
    if (std::isinf(b - a)) return a * (1 - share) + b * share;
    return share < 0.5 ? a + (b - a) * share : b - (b - a) * (1 - share);
  }

  // The first key's number less the second's, which is no lower. NaN unless that one is finite.
  SEGREDUCE_SHARED double Below(uint64_t key, uint64_t highest) const {
    if (is_integer_) return -double(highest - key);
    return std::isfinite(RealOf(highest)) ? RealOf(key) - RealOf(highest) : double(NAN);
  }

 private:
  SEGREDUCE_SHARED uint64_t nan() const { return top_ | (top_ - 1); }

  SEGREDUCE_SHARED double RealOf(uint64_t key) const {
    const uint64_t bits = key < top_ ? top_ | (top_ - key) : key - top_;
    return dtype_ == DType::kF64 ? BitCast<double>(bits) : BitCast<float>(uint32_t(bits));
  }

  // The whole part is found in integers, so that large neighbours of both signs cancel exactly.
  SEGREDUCE_SHARED double BetweenIntegers(uint64_t low, uint64_t distance, double share) const {
    const auto scaled = static_cast<uint64_t>(share * 0x1p64);
    const __uint128_t step = __uint128_t{distance} * scaled;
    const uint64_t whole = low + uint64_t(step >> 64) - bias_;
    const double rest =
        double(uint64_t(step)) * 0x1p-64 + double(distance) * (share - double(scaled) * 0x1p-64);
    return (bias_ != 0 ? double(static_cast<int64_t>(whole)) : double(whole)) + rest;
  }

  DType dtype_;
  bool is_integer_;
  int key_bits_;
  uint64_t top_;
  uint64_t bias_;
};

}  // namespace segreduce::stages
