#include <algorithm>
#include <cub/device/device_radix_sort.cuh>

#include "core/backends/cuda/kernels/stage_launch.h"

namespace segreduce::cuda {
namespace {

constexpr int kDigitBits = 8;  // As in CUB.

// CUB refuses scratch memory that is too small.
template <typename Key, typename Payload>
cudaError_t Sort(const stages::Pairs& pairs, void* scratch, int* which, cudaStream_t stream) {
  cub::DoubleBuffer<Key> keys(static_cast<Key*>(pairs.keys[0]), static_cast<Key*>(pairs.keys[1]));
  cub::DoubleBuffer<Payload> payloads(static_cast<Payload*>(pairs.payloads[0]),
                                      static_cast<Payload*>(pairs.payloads[1]));
  size_t bytes = stages::SortScratchBytes(pairs.count);
  int done = 0;
  cudaError_t error = cudaSuccess;
  if (pairs.source_keys != nullptr) {
    // For more than one digit, this form of the call would want room for the pairs once more.
    done = std::min(pairs.key_bits, kDigitBits);
    error = cub::DeviceRadixSort::SortPairs(
        scratch, bytes, static_cast<const Key*>(pairs.source_keys), keys.Current(),
        static_cast<const Payload*>(pairs.source_payloads), payloads.Current(), pairs.count, 0,
        done, stream);
  }
  if (error == cudaSuccess && done < pairs.key_bits) {
    error = cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, payloads, pairs.count, done,
                                            pairs.key_bits, stream);
  }
  *which = keys.selector;
  return error;
}

template <typename Key>
auto SortFor(int payload_bytes) {
  return payload_bytes == 4 ? Sort<Key, uint32_t> : Sort<Key, uint64_t>;
}

}  // namespace

cudaError_t LaunchSort(const stages::Pairs& pairs, void* scratch, int* which, const Queue& queue) {
  const auto sort = pairs.key_bytes == 4 ? SortFor<uint32_t>(pairs.payload_bytes)
                                         : SortFor<uint64_t>(pairs.payload_bytes);
  return sort(pairs, scratch, which, queue.stream);
}

}  // namespace segreduce::cuda
