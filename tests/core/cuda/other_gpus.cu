// Compiled, never run, for GPUs that hold fewer threads than the default build's. A launch bound
// that is too high for them would otherwise fail only in a release build.

#include "core/backends/cuda/kernels/launch_pass.cuh"

namespace segreduce::cuda {

// The smallest state has the highest bounds.
using Smallest = Sum<float>;
template cudaError_t LaunchNarrow(const Smallest&, const Walk&, const Queue&);
template cudaError_t LaunchRows(const Smallest&, const Walk&, const Queue&);
template cudaError_t LaunchShort(const Smallest&, const Walk&, int, const Queue&);

}  // namespace segreduce::cuda
