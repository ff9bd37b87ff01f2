#pragma once

#include <atomic>
#include <cstdint>
#include <deque>

#include "core/backends/cuda/handles.h"
#include "core/base/mutex.h"
#include "core/device/device.h"

namespace segreduce::cuda {

// One device's memory, from a stream-ordered pool on a stream that does nothing else. So neither
// allocating nor freeing waits for a kernel, as cudaMalloc and cudaFree would. With a null pool it
// uses those after all. Thread-safe.
class Allocator {
 public:
  // Free memory beyond about `spare_bytes` goes back to the driver, for other processes.
  Allocator(GpuIndex device, PoolOwner pool, StreamOwner stream, int64_t spare_bytes)
      : device_(device),
        pool_(std::move(pool)),
        stream_(std::move(stream)),
        spare_bytes_(spare_bytes) {}
  ~Allocator();

  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes);

  // Lets `peer` copy from and to this memory directly, if the hardware can.
  void Share(GpuIndex peer);

 private:
  struct Block {
    std::byte* data;
    int64_t bytes;
  };

  absl::StatusOr<std::byte*> Obtain(int64_t bytes);
  void Recycle(Block block);
  void Free(Block block);

  GpuIndex device_;
  PoolOwner pool_;
  StreamOwner stream_;
  const int64_t spare_bytes_;
  std::atomic<int64_t> freed_bytes_ = 0;  // Since the pool was last trimmed.

  Mutex mutex_;
  // Small calls repeat their sizes, and reusing a block spares them three trips into the driver.
  std::deque<Block> recent_ SEGREDUCE_GUARDED_BY(mutex_);
};

}  // namespace segreduce::cuda
