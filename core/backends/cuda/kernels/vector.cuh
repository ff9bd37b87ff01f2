#pragma once

namespace segreduce::cuda {

template <typename T, int kCount>
struct alignas(sizeof(T) * kCount < 16 ? sizeof(T) * kCount : 16) Vector {
  T elements[kCount];
};

}  // namespace segreduce::cuda
