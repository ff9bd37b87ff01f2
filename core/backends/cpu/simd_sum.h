#pragma once

#include <cstdint>
#include <span>

#include "core/backends/cpu/partition.h"

namespace segreduce::cpu {

// f32 sums of one column, in vectors that are picked at run time.

double SumOf(std::span<const float> values, Extent extent);

// `items` is the extents' total length. An empty one gives 0.
void SumEach(std::span<const float> values, std::span<const Extent> extents, int64_t items,
             float* results);

// Those that are not empty.
int64_t CountFilled(std::span<const Extent> extents);

}  // namespace segreduce::cpu
