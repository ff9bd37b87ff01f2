#include "core/backends/cpu/round.h"

#include <algorithm>
#include <span>

#include "core/backends/cpu/parallel.h"
#include "core/backends/cpu/simd_rows.h"

namespace segreduce::cpu {
namespace {

template <typename From>
void RoundEach(std::span<const From> values, DType type, void* to) {
  const auto write = [&]<typename To>(To (*round)(double)) {
    std::ranges::transform(values, static_cast<To*>(to), [&](From value) {
      if constexpr (std::is_class_v<From>) {
        return round(ToFloat(value));
      } else {
        return round(value);
      }
    });
  };
  if (type == DType::kF16) return write(ToFloat16);
  if (type == DType::kBF16) return write(ToBFloat16);
  write(+[](double value) { return static_cast<float>(value); });
}

}  // namespace

void Round(const ArrayView& from, DType type, void* to, Pace& pace) {
  constexpr int64_t kElementsPerTask = 1 << 16;
  const int64_t elements = from.spec.elements();
  ParallelFor(DivideUp(elements, kElementsPerTask), [&](int64_t task) {
    const int64_t first = task * kElementsPerTask;
    const int64_t count = std::min(kElementsPerTask, elements - first);
    if (!pace.Allows(count)) return;
    void* const target = static_cast<std::byte*>(to) + first * SizeOf(type);
    VisitDType(from.spec.dtype, [&]<typename T>(T) {
      const std::span values(static_cast<const T*>(from.data) + first, count);
      if constexpr (std::is_same_v<T, float>) {
        RoundFloats(values, type, target);
      } else if constexpr (!std::is_integral_v<T>) {
        RoundEach(values, type, target);
      }
    });
  });
}

}  // namespace segreduce::cpu
