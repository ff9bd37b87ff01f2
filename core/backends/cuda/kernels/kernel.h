#pragma once

#include <cstdint>

#include "core/backends/cuda/kernels/tuning.h"

// What the choice of a kernel and its launch share. It needs no CUDA.
namespace segreduce::cuda {

struct GpuModel {
  int multiprocessors;
  int shared_bytes;  // The most that a block can have.
  Tuning tuning = {};
};

enum class Kernel : uint8_t { kNarrow, kShort, kUneven, kRows, kSingles, kBlockSum, kLengths };

struct Method {
  bool operator==(const Method&) const = default;

  Kernel kernel;
  int lanes = 0;  // Of the short and uneven kernels, for each segment.
};

}  // namespace segreduce::cuda
