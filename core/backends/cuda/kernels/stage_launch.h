#pragma once

#include <cstdint>

#include "core/array/array.h"
#include "core/backends/cuda/kernels/launch.h"
#include "core/stages/primitives.h"

// The kernels of the stages. But for the tree's, which can be stopped, each takes a time in
// proportion to arrays that are on the device.
namespace segreduce::cuda {

cudaError_t LaunchStep(int64_t count, const stages::Step& step, const Queue& queue);

// As stages::Primitives::Sort, for at least one pair and one bit.
cudaError_t LaunchSort(const stages::Pairs& pairs, void* scratch, int* which, const Queue& queue);

// As stages::Primitives::Select.
cudaError_t LaunchSelection(const stages::Selection& selection, void* scratch, const Queue& queue);

// Each column's blocks read whole rows, so wider ones are better left to the stage's own steps.
inline constexpr int kMostSoftmaxColumns = 16;
cudaError_t LaunchSoftmax(const stages::Normalization& job, void* scratch, const Queue& queue);

struct TreeWatch {
  Flags* flags;
  Signals* signals;  // Null unless the job is watched.
};

// T is one of VisitItemType's.
template <typename T>
cudaError_t LaunchTree(const stages::TreeJob& job, const TreeWatch& watch, const Queue& queue);
cudaError_t LaunchTreeAgain(const stages::TreeJob& job, const TreeWatch& watch, const Queue& queue);

// Writes [count, width] values, from `first_column` on, of the first rows of a quantised table or
// of those at checked `indices`.
cudaError_t LaunchDequantize(const ArrayView& table, const Integers& indices, int64_t count,
                             int64_t first_column, int64_t width, float* to, const Queue& queue);

// Rounds floating elements to f16, bf16 or f32.
cudaError_t LaunchRounding(const ArrayView& from, DType to_type, void* to, const Queue& queue);

}  // namespace segreduce::cuda
