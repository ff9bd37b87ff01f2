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

// For a vector that may pass the `end` of its array. The hardware can copy less than a vector, but
// compute-sanitizer takes that for a read of all of it.
__device__ inline void StartCopyUpTo(uint4* to, const uint4* from, const void* end) {
  if (from + 1 <= end) return StartCopy(to, from);
  auto* byte = reinterpret_cast<uint8_t*>(to);
#pragma unroll 1
  for (const auto* at = reinterpret_cast<const uint8_t*>(from); at < end; ++at) *byte++ = *at;
}

}  // namespace segreduce::cuda
