#include "tests/core/contract/numbers.h"

#include <cstring>

namespace segreduce::testing {

Numbers::Numbers(DType dtype, const std::vector<Number>& elements, int64_t width)
    : Numbers(width == 0 ? ArraySpec{dtype, std::ssize(elements)}
                         : ArraySpec{dtype, std::ssize(elements) / width, width, 2}) {
  VisitDType(dtype, [&]<typename T>(T element) {
    for (size_t i = 0; i < elements.size(); ++i) {
      if constexpr (std::is_same_v<T, Float16>) {
        element = ToFloat16(static_cast<double>(elements[i]));
      } else if constexpr (std::is_same_v<T, BFloat16>) {
        element = ToBFloat16(static_cast<double>(elements[i]));
      } else {
        element = static_cast<T>(elements[i]);
      }
      std::memcpy(&bytes[i * sizeof(T)], &element, sizeof(T));
    }
  });
}

Number Numbers::operator[](int64_t i) const {
  return VisitDType(spec.dtype, [&]<typename T>(T element) -> Number {
    std::memcpy(&element, &bytes[i * sizeof(T)], sizeof(T));
    if constexpr (std::is_arithmetic_v<T>) {
      return element;
    } else {
      return ToFloat(element);
    }
  });
}

std::vector<Number> Numbers::elements() const {
  std::vector<Number> all(spec.elements());
  for (int64_t i = 0; i < spec.elements(); ++i) all[i] = (*this)[i];
  return all;
}

}  // namespace segreduce::testing
