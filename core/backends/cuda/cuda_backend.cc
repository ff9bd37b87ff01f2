#include "core/backends/cuda/cuda_backend.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "core/backends/cuda/address_range.h"
#include "core/backends/cuda/allocator.h"
#include "core/backends/cuda/cuda_stream.h"
#include "core/backends/cuda/lookup_plan.h"
#include "core/backends/cuda/reduce.h"

namespace segreduce {
namespace cuda {
namespace {

std::string UuidText(const cudaUUID_t& uuid) {
  const auto part = [&](int begin, int end) {
    const auto* bytes = reinterpret_cast<const unsigned char*>(uuid.bytes);
    return fmt::format("{:02x}", fmt::join(bytes + begin, bytes + end, ""));
  };
  return fmt::format("GPU-{}-{}-{}-{}-{}", part(0, 4), part(4, 6), part(6, 8), part(8, 10),
                     part(10, 16));
}

// Of the current device, which is `index`.
absl::StatusOr<DeviceInfo> Describe(GpuIndex index) {
  constexpr std::string_view kDoing = "describing the device";
  cudaDeviceProp properties{};
  int memory_khz = 0;
  int driver_version = 0;
  size_t free_bytes = 0;
  size_t total_bytes = 0;
  SEGREDUCE_CUDA_TRY(kDoing, cudaGetDeviceProperties(&properties, index.number()));
  SEGREDUCE_CUDA_TRY(
      kDoing, cudaDeviceGetAttribute(&memory_khz, cudaDevAttrMemoryClockRate, index.number()));
  SEGREDUCE_CUDA_TRY(kDoing, cudaDriverGetVersion(&driver_version));
  SEGREDUCE_CUDA_TRY(kDoing, cudaMemGetInfo(&free_bytes, &total_bytes));
  return DeviceInfo{.index = index,
                    .uuid = UuidText(properties.uuid),
                    .name = properties.name,
                    // Two transfers for each cycle.
                    .bandwidth_bytes_per_second = 2e3 * memory_khz * properties.memoryBusWidth / 8,
                    .compute_capability = 10 * properties.major + properties.minor,
                    .multiprocessors = properties.multiProcessorCount,
                    .discrete = properties.integrated == 0,
                    .driver_version = driver_version,
                    // The rest is for kernels loaded later, and for the pool's gaps.
                    .default_budget_bytes = static_cast<int64_t>(free_bytes / 10 * 9),
                    .available_bytes = static_cast<int64_t>(free_bytes),
                    .loss_is_fatal = true};
}

// What is pinned for one device is pinned for all. It is never destroyed, as a device may outlast
// static objects.
RegisteredMemory& Registered() {
  static auto& registered = *new RegisteredMemory;
  return registered;
}

// Getting a GiB back from the driver takes a millisecond, which is as long as a sort that needs it.
int64_t SpareBytes(const DeviceInfo& info) {
  return std::max<int64_t>(info.available_bytes / 32, 512 << 20);
}

class CudaDevice final : public Device {
 public:
  CudaDevice(DeviceInfo info, PoolOwner pool, StreamOwner stream, PinnedOwner pinned,
             bool uses_host_addresses)
      : info_(std::move(info)),
        uses_host_addresses_(uses_host_addresses),
        allocator_(info_.index, std::move(pool), std::move(stream), SpareBytes(info_)),
        pieces_(std::move(pinned)) {}

  const DeviceInfo& info() const override { return info_; }
  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override {
    return allocator_.Allocate(bytes);
  }
  absl::Status CanMap(GpuIndex place) override { return cuda::CanMap(info_.index, place); }
  absl::StatusOr<std::unique_ptr<AddressRange>> ReserveRange(
      int64_t bytes, std::span<const GpuIndex> users) override {
    return cuda::ReserveRange(info_.index, bytes, users);
  }
  HostMemory AllocateOnHost(int64_t bytes) override {
    const bool fits = bytes > kHostPieceBytes / 8 && bytes <= kHostPieceBytes;
    HostMemory piece = fits ? pieces_.Borrow() : nullptr;
    return piece ? std::move(piece) : Device::AllocateOnHost(bytes);
  }
  absl::StatusOr<std::unique_ptr<Stream>> NewStream(bool urgent) override {
    return NewCudaStream(info_.index, urgent, pieces_, Registered());
  }
  int64_t ScratchBytes(const Job& job, const JobShape& shape) const override {
    return cuda::ScratchBytes(job, shape);
  }
  int64_t GroupScratchBytes(const GroupJob& job) const override {
    return cuda::GroupScratchBytes(job);
  }
  int64_t LookupScratchBytes(const LookupJob& job, const LookupShape& shape) const override {
    return cuda::LookupScratchBytes(std::ssize(job.features), shape.batch, job.indices.spec.rows);
  }
  absl::StatusOr<HostMemory> PinHostMemory(std::byte* pages, int64_t bytes) override {
    return Registered().Register(info_.index, pages, bytes);
  }
  bool Reaches(const void* host, int64_t bytes) const override {
    return uses_host_addresses_ && Registered().Holds(host, bytes);
  }

  void Share(GpuIndex peer) { allocator_.Share(peer); }

 private:
  DeviceInfo info_;
  bool uses_host_addresses_;  // Whether its kernels see registered memory where the host does.
  Allocator allocator_;
  PinnedPool pieces_;
};

absl::StatusOr<std::unique_ptr<CudaDevice>> Open(GpuIndex index) {
  SEGREDUCE_RETURN_IF_ERROR(Select(index));
  SEGREDUCE_RETURN_IF_ERROR(MakeQueue(index, nullptr).status());
  SEGREDUCE_ASSIGN_OR_RETURN(DeviceInfo info, Describe(index));
  SEGREDUCE_ASSIGN_OR_RETURN(PoolOwner pool, NewPool(index));
  SEGREDUCE_ASSIGN_OR_RETURN(StreamOwner stream, NewStreamHandle(/*urgent=*/true));
  SEGREDUCE_ASSIGN_OR_RETURN(PinnedOwner pinned, NewPinned(PinnedPool::kBytes));
  int uses_host_addresses = 0;
  SEGREDUCE_CUDA_TRY(
      "describing the device",
      cudaDeviceGetAttribute(&uses_host_addresses, cudaDevAttrCanUseHostPointerForRegisteredMem,
                             index.number()));
  return std::make_unique<CudaDevice>(std::move(info), std::move(pool), std::move(stream),
                                      std::move(pinned), uses_host_addresses != 0);
}

}  // namespace
}  // namespace cuda

absl::StatusOr<CudaInventory> OpenCudaDevices(std::span<const GpuIndex> indices) {
  int count = 0;
  if (const absl::Status status = cuda::ToStatus(cudaGetDeviceCount(&count), "looking for GPUs");
      !status.ok()) {
    return Error(reason::kBackendUnavailable, std::string(status.message()));
  }
  std::vector<GpuIndex> wanted(indices.begin(), indices.end());
  for (int i = 0; indices.empty() && i < count; ++i) wanted.emplace_back(i);

  CudaInventory inventory;
  std::vector<std::unique_ptr<cuda::CudaDevice>> opened;
  for (const GpuIndex index : wanted) {
    if (index.number() < 0 || index.number() >= count) {
      return Error(reason::kUnknownDevice,
                   fmt::format("there is no GPU {}; CUDA sees {}", index.number(), count));
    }
    if (auto device = cuda::Open(index); device.ok()) {
      opened.push_back(*std::move(device));
    } else {
      inventory.left_out.push_back(
          fmt::format("GPU {}: {}", index.number(), std::string(device.status().message())));
    }
  }
  if (opened.empty() || (!indices.empty() && !inventory.left_out.empty())) {
    return Error(reason::kBackendUnavailable, fmt::to_string(fmt::join(inventory.left_out, "; ")));
  }
  for (const auto& device : opened) {
    for (const auto& peer : opened) {
      if (peer != device) device->Share(peer->info().index);
    }
  }
  inventory.devices.assign(std::make_move_iterator(opened.begin()),
                           std::make_move_iterator(opened.end()));
  return inventory;
}

}  // namespace segreduce
