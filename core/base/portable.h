#pragma once

#include <cstdint>

// Marks code that both backends run, so that each rule of the contract is written once.
#ifdef __CUDACC__
#define SEGREDUCE_SHARED __host__ __device__ __forceinline__
#define SEGREDUCE_SHARED_NOINLINE __host__ __device__ __noinline__
#else
#define SEGREDUCE_SHARED [[gnu::always_inline]] inline
#define SEGREDUCE_SHARED_NOINLINE [[gnu::noinline]]
#endif

namespace segreduce {

// std::bit_cast, for device code too.
template <typename To, typename From>
SEGREDUCE_SHARED To BitCast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  return __builtin_bit_cast(To, from);
}

SEGREDUCE_SHARED constexpr int64_t DivideUp(int64_t size, int64_t each) {
  return (size + each - 1) / each;
}

}  // namespace segreduce
