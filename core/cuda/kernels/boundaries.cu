#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>

#include <algorithm>
#include <cub/device/device_scan.cuh>

#include "core/cuda/kernels/launch.h"
#include "core/cuda/kernels/merge_path.cuh"

namespace segreduce::cuda {
namespace {

constexpr int kThreads = 256;

// The origin, then each length.
template <typename T>
struct Increment {
  __host__ __device__ T operator()(int i) const {
    if (i == 0) return lengths.origin ? lengths.origin[0] : 0;
    return lengths.ends[i - 1] - (lengths.begins ? lengths.begins[i - 1] : 0);
  }

  Lengths lengths;
};

template <typename T>
cudaError_t Scan(const Lengths& lengths, T* boundaries, void* scratch, cudaStream_t stream) {
  size_t bytes = ScanScratchBytes(lengths.count);
  return cub::DeviceScan::InclusiveSum(
      scratch, bytes,
      thrust::make_transform_iterator(thrust::counting_iterator<int>(0), Increment<T>{lengths}),
      boundaries, static_cast<int>(lengths.count + 1), stream);
}

__global__ void LengthsKernel(const __grid_constant__ Walk walk, int64_t* counts) {
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < walk.segments * walk.width;
       i += gridDim.x * kThreads) {
    const int64_t segment = walk.width == 1 ? i : i / walk.width;
    counts[i] = BoundaryAt(walk.boundaries, segment + 1) - BoundaryAt(walk.boundaries, segment);
  }
}

}  // namespace

cudaError_t LaunchBoundaries(const Lengths& lengths, void* boundaries, int log_bytes, void* scratch,
                             const Queue& queue) {
  return log_bytes == 2 ? Scan(lengths, static_cast<uint32_t*>(boundaries), scratch, queue.stream)
                        : Scan(lengths, static_cast<uint64_t*>(boundaries), scratch, queue.stream);
}

cudaError_t LaunchLengths(const Walk& walk, int64_t* counts, const Queue& queue) {
  const int64_t blocks =
      std::min<int64_t>(walk.segments * walk.width / kThreads + 1, queue.multiprocessors * 32);
  LengthsKernel<<<blocks, kThreads, 0, queue.stream>>>(walk,
                                                       counts + walk.first_segment * walk.width);
  return cudaGetLastError();
}

}  // namespace segreduce::cuda
