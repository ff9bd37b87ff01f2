#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "core/base/error.h"
#include "core/device/address_range.h"
#include "core/device/device_info.h"
#include "core/job/checked_lookup.h"
#include "core/job/validate.h"

namespace segreduce {

// Allocations are aligned to this, and so must be the results and the scratch of a reduce.
inline constexpr int64_t kDeviceAlignment = 256;

constexpr int64_t AlignUp(int64_t bytes) {
  return (bytes + kDeviceAlignment - 1) / kDeviceAlignment * kDeviceAlignment;
}

inline constexpr int64_t kWindowBytes = 64 << 10;

// Like DeviceMemory, for host memory that a Device has handed out.
using HostMemory = DeviceMemory;
inline constexpr int64_t kHostPieceBytes = 1 << 20;

struct RowMove {
  int64_t from_row;
  int64_t to_row;
};

// Gives a grouping its memory on the device, once its size is known.
using GroupingAllocator = std::function<absl::StatusOr<void*>(const GroupingShape&)>;

// Follows work that takes long. Its methods are called on any thread, and on several at once.
class WorkObserver {
 public:
  virtual ~WorkObserver() = default;
  // Some of the work is done, so the device does not hang.
  virtual void Advanced() = 0;
  // An error stops the work soon and leaves its results unspecified. It comes back from the call
  // that queued the work, or from the next one that waits.
  virtual absl::Status Wanted() = 0;
};

// An ordered queue of work on one device. One thread uses it at a time, though not always the same
// one. A method may return before its work is done, but never while it still needs host memory.
// Inspect, Download and Wait return after all earlier work.
//
// DEVICE_MEMORY_FULL fails one call. DEVICE_LOST means that the device is unusable from now on, and
// may report the fault of earlier work, even another stream's.
class Stream : public Inspector {
 public:
  virtual absl::Status Zero(void* to, int64_t bytes) = 0;
  virtual absl::Status Upload(void* to, const void* host, int64_t bytes) = 0;
  // Copies row `from_row` of `host` to row `to_row` of `to`, for each move. The caller has checked
  // the rows, and no two moves have the same `to_row`.
  virtual absl::Status UploadRows(void* to, const void* host, int64_t row_bytes,
                                  std::span<const RowMove> moves) = 0;
  // Copies to this device from another of the same backend, peer to peer where that is possible.
  virtual absl::Status CopyFrom(void* to, GpuIndex source, const void* from, int64_t bytes) = 0;
  // Writes every byte of each result. The operands are on this device, aligned to their elements,
  // and `scratch` has Device::ScratchBytes(job) bytes.
  virtual absl::Status Reduce(const CheckedJob& job, std::span<void* const> results,
                              void* scratch) = 0;
  // Whether Reduce takes what CertifyButIndices makes. The error for a bad index is that of
  // CheckIndices, and comes from the next call that waits.
  virtual bool ChecksIndices() const { return false; }
  // Writes `bad`, and unless that reports an id, every byte of `result`, which it never reads. Each
  // id is loaded once. A feature's bits do not depend on the others. The operands and both outputs
  // are aligned to their types, on this device, in the Window or in pinned host memory. `scratch`
  // has Device::LookupScratchBytes bytes.
  virtual absl::Status Lookup(const CheckedLookup& /*lookup*/, void* /*result*/, BadId* /*bad*/,
                              void* /*scratch*/) {
    return Error(reason::kUnsupported, "this backend has no lookups");
  }
  // Sorts the keys, and writes every byte of their grouping. The job has passed LargestGroupingOf,
  // its operands are on this device, and `scratch` has Device::GroupScratchBytes bytes. It calls
  // `allocate` once, before it returns.
  virtual absl::Status Group(const GroupJob& /*job*/, void* /*scratch*/,
                             const GroupingAllocator& /*allocate*/) {
    return Error(reason::kUnsupported, "this backend has no groupings");
  }
  virtual absl::Status Wait() = 0;
  // kWindowBytes of aligned host memory that kernels can use as if it were the device's, or null.
  // Each access is slow, but a tiny job saves its copies. Touch it only while the stream is idle.
  virtual std::byte* Window() { return nullptr; }
  // Has Reduce, Lookup, Group and Inspect report to `observer`, or to nobody. Only while the stream
  // is idle.
  virtual void Observe(WorkObserver* /*observer*/) {}
};

// A GPU, or a CPU in its place. Thread-safe. Errors are those of Stream.
class Device {
 public:
  virtual ~Device() = default;

  virtual const DeviceInfo& info() const = 0;
  // Usable at once on any stream. The memory holds its last user's bytes. Zero bytes are fine.
  virtual absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) = 0;
  // Enlarges idle memory without copying its bytes, if the device can. Its address may change.
  virtual bool Grow(DeviceMemory& /*memory*/, int64_t /*bytes*/, int64_t /*new_bytes*/) {
    return false;
  }
  // Whether its work may use a range's pieces in `place`: itself, a peer or the host. If not, why.
  virtual absl::Status CanMap(GpuIndex /*place*/) {
    return Error(reason::kUnsupported, "this backend has no virtual memory");
  }
  // Whole pages, for `users`, which are devices of this backend. To each, the pieces count as its
  // own.
  virtual absl::StatusOr<std::unique_ptr<AddressRange>> ReserveRange(
      int64_t /*bytes*/, std::span<const GpuIndex> /*users*/) {
    return Device::CanMap(kHostPlace);
  }
  // Somewhere to Download to. Up to kHostPieceBytes, it may spare the device a copy on the way.
  virtual HostMemory AllocateOnHost(int64_t bytes) {
    return {new std::byte[bytes], std::default_delete<std::byte[]>()};
  }
  // Costly: make a few and keep them. An urgent stream's kernels go ahead of the others'.
  virtual absl::StatusOr<std::unique_ptr<Stream>> NewStream(bool urgent) = 0;
  // From the job's types and shapes alone. Does not touch the device.
  virtual int64_t ScratchBytes(const Job& job, const JobShape& shape) const = 0;
  // Likewise. It is enough for any of the job's features, whatever their bags.
  virtual int64_t LookupScratchBytes(const LookupJob& /*job*/, const LookupShape& /*shape*/) const {
    return 0;
  }
  virtual int64_t GroupScratchBytes(const GroupJob& /*job*/) const { return 0; }
  // Pins a caller's whole pages, for every device of this backend, until the result is dropped;
  // that does not free them. Copies to and from them are then direct, so an Upload may read them
  // until the next wait, and a Lookup may use them at the same address. Costly. Pin them once.
  // After an error they are still good as ordinary host memory.
  virtual absl::StatusOr<HostMemory> PinHostMemory(std::byte* pages, int64_t /*bytes*/) {
    return HostMemory(pages, [](std::byte*) {});
  }
  // Whether a Lookup may use this host memory where it is. Cheap, and does not touch the device.
  virtual bool Reaches(const void* /*host*/, int64_t /*bytes*/) const { return false; }
};

}  // namespace segreduce
