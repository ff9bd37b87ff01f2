#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

#include "core/backends/cuda/kernels/kernel.h"
#include "core/backends/cuda/kernels/walk.h"
#include "core/job/survey.h"
#include "core/ops/second_look.h"

// What nvcc compiles, as seen from the rest; stage_launch.h has more. Each function queues work on
// a stream of the current device.
namespace segreduce::cuda {

struct Queue : GpuModel {
  cudaStream_t stream;
  bool overlaps_launches;
  // Set to 1 by a gather that meets an index outside its rows. Null if all indices come checked.
  unsigned* bad_index = nullptr;
};

// Runs the kernel that ChooseMethod chose, unless it is one of the two below. T is one of
// VisitItemType's.
template <typename T>
cudaError_t LaunchPass(const Walk& walk, const Pass& pass, Method method, const Queue& queue);

// Sums one f32 column with CUB, which gives each segment a block.
cudaError_t LaunchBlockSums(const Walk& walk, const Pass& pass, const Queue& queue);

// Writes each segment's length to every column of `counts`.
cudaError_t LaunchLengths(const Walk& walk, int64_t* counts, const Queue& queue);

// After a pass on the same walk, whose carries it overwrites.
cudaError_t LaunchSecondLook(const SecondLook& look, const Walk& walk, const Queue& queue);

// Lengths to be laid end to end: ends[i] - begins[i], or ends[i] if there are no begins.
struct Lengths {
  Integers begins;
  Integers ends;
  int64_t count;
  void* origin;  // The first boundary, in device memory.
};

constexpr int64_t ScanScratchBytes(int64_t count) { return 8192 + count / 16; }

// Writes count + 1 boundaries of 1 << log_bytes bytes each.
cudaError_t LaunchBoundaries(const Lengths& lengths, void* boundaries, int log_bytes, void* scratch,
                             const Queue& queue);

constexpr int64_t AnchorsFor(int64_t count) { return count / kAnchorSpacing + 1; }

// Writes Boundaries::anchors for at least kAnchorSpacing lengths, of 4 or 8 bytes each.
cudaError_t LaunchAnchors(const Integers& lengths, int64_t count, int64_t* anchors, void* scratch,
                          const Queue& queue);

struct LookupArgs;

// After the upload of its plan's image.
cudaError_t LaunchLookup(const LookupArgs& args, const Queue& queue);

inline constexpr int kMaxSurveyParts = 1024;

// Writes `*count` surveys, at most kMaxSurveyParts, that add up to the probe's.
cudaError_t LaunchSurvey(const Probe& probe, Survey* parts, int* count, const Queue& queue);

// Copies row i of `from` to row rows[i] of `to`.
cudaError_t LaunchScatter(void* to, const void* from, const int64_t* rows, int64_t count,
                          int64_t row_bytes, const Queue& queue);

// Succeeds if this build has code for the current device, and says whether that code lets one
// kernel start before the last has ended.
cudaError_t FindKernels(bool* overlaps_launches);

}  // namespace segreduce::cuda
