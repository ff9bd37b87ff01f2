#include "core/backends/cuda/allocator.h"

#include <algorithm>

namespace segreduce::cuda {
namespace {

constexpr int64_t kMaxRecentBytes = 256 << 10;
constexpr size_t kMaxRecentBlocks = 32;

}  // namespace

Allocator::~Allocator() {
  for (const Block& block : recent_) Free(block);
  cudaStreamSynchronize(stream_.get());
}

absl::StatusOr<DeviceMemory> Allocator::Allocate(int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  SEGREDUCE_ASSIGN_OR_RETURN(std::byte * data, Obtain(bytes));
  return DeviceMemory(data, [this, bytes](std::byte* block) { Recycle({block, bytes}); });
}

void Allocator::Share(GpuIndex peer) {
  int possible = 0;
  if (pool_ && cudaDeviceCanAccessPeer(&possible, peer.number(), device_.number()) == cudaSuccess &&
      possible != 0) {
    const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, peer.number()},
                                   cudaMemAccessFlagsProtReadWrite};
    cudaMemPoolSetAccess(pool_.get(), &access, 1);
  }
  cudaGetLastError();  // Without access, copies still work, by way of the host.
}

absl::StatusOr<std::byte*> Allocator::Obtain(int64_t bytes) {
  {
    const MutexLock lock(mutex_);
    if (const auto block = std::ranges::find(recent_, bytes, &Block::bytes);
        block != recent_.end()) {
      std::byte* data = block->data;
      recent_.erase(block);
      return data;
    }
  }
  SEGREDUCE_RETURN_IF_ERROR(Select(device_));
  void* data = nullptr;
  if (pool_) {
    SEGREDUCE_CUDA_TRY("allocating",
                       cudaMallocFromPoolAsync(&data, bytes, pool_.get(), stream_.get()));
    SEGREDUCE_CUDA_TRY("allocating", cudaStreamSynchronize(stream_.get()));
  } else {
    SEGREDUCE_CUDA_TRY("allocating", cudaMalloc(&data, bytes));
  }
  return static_cast<std::byte*>(data);
}

void Allocator::Recycle(Block block) {
  if (block.bytes <= kMaxRecentBytes) {
    const MutexLock lock(mutex_);
    recent_.push_front(block);
    if (recent_.size() <= kMaxRecentBlocks) return;
    block = recent_.back();
    recent_.pop_back();
  }
  Free(block);
}

// A failure here means a lost device, which the next call on it reports.
void Allocator::Free(Block block) {
  cudaSetDevice(device_.number());
  if (pool_) {
    cudaFreeAsync(block.data, stream_.get());
    freed_bytes_ += block.bytes;
  } else {
    cudaFree(block.data);
  }
  if (freed_bytes_ > spare_bytes_) {
    freed_bytes_ = 0;
    uint64_t used_bytes = 0;
    cudaStreamSynchronize(stream_.get());
    cudaMemPoolGetAttribute(pool_.get(), cudaMemPoolAttrUsedMemCurrent, &used_bytes);
    cudaMemPoolTrimTo(pool_.get(), used_bytes + spare_bytes_);
  }
  cudaGetLastError();
}

}  // namespace segreduce::cuda
