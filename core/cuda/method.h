#pragma once

#include "core/cuda/kernels/launch.h"
#include "core/reduce/checked_job.h"

namespace segreduce::cuda {

// Picks the fastest kernel for a pass, from what the check of the segments learned. Addresses have
// no say, since the choice decides the last bits of the results.
Method ChooseMethod(const CheckedJob& job, const Pass& pass, const Queue& queue);

}  // namespace segreduce::cuda
