#pragma once

#include "core/backends/cuda/kernels/tuning.h"
#include "core/ops/accumulator.h"

namespace segreduce::cuda {

// For segments of one item each, without weights. Result i then follows from element i, whatever
// the width, and the compiler drops most of the accumulator.
template <typename Acc>
__global__ void __launch_bounds__(kSinglesThreads)
    SinglesKernel(const __grid_constant__ Acc acc, const typename Acc::Item* items, int64_t count) {
  using Item = typename Acc::Item;
  using Bits = Unsigned<sizeof(Item)>;
  constexpr int kEach = SinglesPerThread(sizeof(Item));
  const auto load = [&](int64_t i) { return __ldg(reinterpret_cast<const Bits*>(items) + i); };
  const auto finish = [&](int64_t i, Bits item) {
    FinishRun(acc, acc.Add(Acc::Start(), BitCast<Item>(item), 0, 1), 0, Cell{i, 0, 1});
  };
  const int64_t first = int64_t{blockIdx.x} * (kSinglesThreads * kEach) + threadIdx.x;
  if (blockIdx.x + 1 == gridDim.x) {
#pragma unroll 1
    for (int64_t i = first; i < count; i += kSinglesThreads) finish(i, load(i));
    return;
  }
  Bits batch[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i) batch[i] = load(first + i * kSinglesThreads);
#pragma unroll
  for (int i = 0; i < kEach; ++i) finish(first + i * kSinglesThreads, batch[i]);
}

}  // namespace segreduce::cuda
