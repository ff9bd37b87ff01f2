#pragma once

#include "core/backends/cuda/kernels/kernel.h"
#include "core/job/checked_job.h"
#include "core/ops/pass.h"

namespace segreduce::cuda {

// Whether the segments are ranges whose ends cannot be read as offsets, as those that were cut from
// one array of offsets can.
bool IsScattered(const CheckedJob& job);

inline constexpr int64_t kLongWork = int64_t{1} << 33;  // Elements.

// Whether the job could take more than a few hundredths of a second, and so must be able to stop.
bool IsLong(const CheckedJob& job);

// Picks the fastest kernel for a pass, from what the check of the segments learned. Addresses have
// no say, since the choice decides the last bits of the results.
Method ChooseMethod(const CheckedJob& job, const Pass& pass, const GpuModel& gpu);

}  // namespace segreduce::cuda
