// Sums segments of an array that is already on a GPU, on the program's own stream.

#include <cuda_runtime_api.h>
#include <segreduce/core.h>

#include <iostream>
#include <span>
#include <vector>

namespace {

// Stands in for whatever put the program's data on the GPU.
template <typename T>
std::span<T> ToDevice(const std::vector<T>& host) {
  void* data = nullptr;
  cudaMalloc(&data, host.size() * sizeof(T));
  cudaMemcpy(data, host.data(), host.size() * sizeof(T), cudaMemcpyHostToDevice);
  return {static_cast<T*>(data), host.size()};
}

}  // namespace

int main() {
  cudaStream_t stream = nullptr;
  if (const cudaError_t error = cudaStreamCreate(&stream); error != cudaSuccess) {
    std::cerr << "no GPU: " << cudaGetErrorString(error) << '\n';
    return 77;
  }
  const std::span<float> values = ToDevice<float>({1, 2, 3, 4, 5});
  const std::span<int> offsets = ToDevice<int>({0, 2, 5});
  const std::span<float> sums = ToDevice<float>({0, 0});

  const absl::Status status =
      segreduce::ReduceOnDevice({.values = values,
                                 .segments = segreduce::DeviceSegments::Offsets(offsets),
                                 .operations = {{segreduce::Op::kSum}}},
                                {sums}, stream);
  if (!status.ok()) {
    std::cerr << status << '\n';
    return 1;
  }

  std::vector<float> host(sums.size());
  cudaMemcpyAsync(host.data(), sums.data(), sums.size_bytes(), cudaMemcpyDeviceToHost, stream);
  cudaStreamSynchronize(stream);
  std::cout << "sums: " << host[0] << ' ' << host[1] << '\n';
}
