#pragma once

#include <cuda_pipeline_primitives.h>

#include <cstdint>

namespace segreduce::cuda {

__device__ inline void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

// Starts a copy from global to shared memory.
// Do not add an L2 cache hint: ptxas before 13.4 can turn one into an illegal instruction.
template <typename T>
__device__ void StartCopy(T* to, const T* from) {
  __pipeline_memcpy_async(to, from, sizeof(T));
}

// With no branch, since each stretch of code with copies in it begins with a few idle cycles.
__device__ inline void StartCopyIf(bool wanted, uint4* to, const uint4* from) {
#if __CUDA_ARCH__ >= 800
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %2, 0; @p cp.async.cg.shared.global [%0], [%1], 16; }"
      :
      : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))), "l"(from), "r"(uint32_t{wanted})
      : "memory");
#else
  if (wanted) StartCopy(to, from);
#endif
}

// It reads only the first `bytes`, so it stays within an array that ends there.
__device__ inline void StartCopyOfBytes(uint4* to, const uint4* from, int bytes) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :
               : "r"(static_cast<uint32_t>(__cvta_generic_to_shared(to))), "l"(from), "r"(bytes)
               : "memory");
#else
  if (bytes == sizeof(uint4)) return StartCopy(to, from);
#pragma unroll 1
  for (int i = 0; i < bytes; ++i) {
    reinterpret_cast<uint8_t*>(to)[i] = reinterpret_cast<const uint8_t*>(from)[i];
  }
#endif
}

}  // namespace segreduce::cuda
