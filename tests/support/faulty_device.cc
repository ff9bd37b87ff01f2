#include "tests/support/faulty_device.h"

#include <atomic>

#include "core/base/error.h"

namespace segreduce {
namespace {

class FaultyDevice final : public Device {
 public:
  FaultyDevice(std::unique_ptr<Device> inner, DeviceInfo info, FaultHook hook, bool windows,
               MappingRule mapping)
      : inner_(std::move(inner)),
        info_(std::move(info)),
        hook_(std::move(hook)),
        windows_(windows),
        mapping_(std::move(mapping)) {}

  const DeviceInfo& info() const override { return info_; }
  absl::StatusOr<DeviceMemory> Allocate(int64_t bytes) override {
    SEGREDUCE_RETURN_IF_ERROR(Before(DeviceCall::kAllocate));
    return inner_->Allocate(bytes);
  }
  bool Grow(DeviceMemory& memory, int64_t bytes, int64_t new_bytes) override {
    return inner_->Grow(memory, bytes, new_bytes);
  }
  absl::Status CanMap(GpuIndex place) override {
    return mapping_ ? mapping_(info_.index, place) : inner_->CanMap(place);
  }
  absl::StatusOr<std::unique_ptr<AddressRange>> ReserveRange(
      int64_t bytes, std::span<const GpuIndex> users) override;
  HostMemory AllocateOnHost(int64_t bytes) override { return inner_->AllocateOnHost(bytes); }
  absl::StatusOr<std::unique_ptr<Stream>> NewStream(bool urgent) override;
  int64_t ScratchBytes(const Job& job, const JobShape& shape) const override {
    return inner_->ScratchBytes(job, shape);
  }
  int64_t LookupScratchBytes(const LookupJob& job, const LookupShape& shape) const override {
    return inner_->LookupScratchBytes(job, shape);
  }
  int64_t GroupScratchBytes(const GroupJob& job) const override {
    return inner_->GroupScratchBytes(job);
  }
  absl::StatusOr<HostMemory> PinHostMemory(std::byte* pages, int64_t bytes) override {
    SEGREDUCE_RETURN_IF_ERROR(Before(DeviceCall::kPinHostMemory));
    SEGREDUCE_ASSIGN_OR_RETURN(HostMemory pinned, inner_->PinHostMemory(pages, bytes));
    auto unpin = pinned.get_deleter();
    return HostMemory(pinned.release(), [this, unpin](std::byte* data) {
      Before(DeviceCall::kUnpinHostMemory).IgnoreError();
      unpin(data);
    });
  }
  bool Reaches(const void* host, int64_t bytes) const override {
    return inner_->Reaches(host, bytes);
  }

  bool windows() const { return windows_; }
  absl::Status Before(DeviceCall call) {
    if (lost_.load(std::memory_order_relaxed)) return Error(reason::kDeviceLost, "lost earlier");
    absl::Status status = hook_(info_.index, call);
    if (HasReason(status, reason::kDeviceLost)) lost_.store(true, std::memory_order_relaxed);
    return status;
  }

 private:
  std::unique_ptr<Device> inner_;
  DeviceInfo info_;
  FaultHook hook_;
  bool windows_;
  MappingRule mapping_;
  std::atomic<bool> lost_ = false;
};

class FaultyStream final : public Stream {
 public:
  FaultyStream(FaultyDevice& device, std::unique_ptr<Stream> inner)
      : device_(device), inner_(std::move(inner)) {}

  absl::Status Zero(void* to, int64_t bytes) override {
    SEGREDUCE_RETURN_IF_ERROR(device_.Before(DeviceCall::kZero));
    return inner_->Zero(to, bytes);
  }
  absl::Status Upload(void* to, const void* host, int64_t bytes) override {
    SEGREDUCE_RETURN_IF_ERROR(device_.Before(DeviceCall::kUpload));
    return inner_->Upload(to, host, bytes);
  }
  absl::Status UploadRows(void* to, const void* host, int64_t row_bytes,
                          std::span<const RowMove> moves) override {
    SEGREDUCE_RETURN_IF_ERROR(device_.Before(DeviceCall::kUploadRows));
    return inner_->UploadRows(to, host, row_bytes, moves);
  }
  absl::Status CopyFrom(void* to, GpuIndex source, const void* from, int64_t bytes) override {
    absl::Status status = device_.Before(DeviceCall::kCopyFrom);
    if (!status.ok()) return absl::IsDataLoss(status) ? absl::OkStatus() : status;
    return inner_->CopyFrom(to, source, from, bytes);
  }
  absl::StatusOr<Survey> Inspect(const Probe& probe) override {
    SEGREDUCE_RETURN_IF_ERROR(device_.Before(DeviceCall::kInspect));
    return inner_->Inspect(probe);
  }
  absl::Status Reduce(const CheckedJob& job, std::span<void* const> results,
                      void* scratch) override {
    SEGREDUCE_RETURN_IF_ERROR(device_.Before(DeviceCall::kReduce));
    return inner_->Reduce(job, results, scratch);
  }
  absl::Status Lookup(const CheckedLookup& lookup, void* result, BadId* bad,
                      void* scratch) override {
    SEGREDUCE_RETURN_IF_ERROR(device_.Before(DeviceCall::kLookup));
    return inner_->Lookup(lookup, result, bad, scratch);
  }
  absl::Status Group(const GroupJob& job, void* scratch,
                     const GroupingAllocator& allocate) override {
    SEGREDUCE_RETURN_IF_ERROR(device_.Before(DeviceCall::kGroup));
    return inner_->Group(job, scratch, allocate);
  }
  absl::Status Download(void* to, const void* from, int64_t bytes) override {
    SEGREDUCE_RETURN_IF_ERROR(device_.Before(DeviceCall::kDownload));
    return inner_->Download(to, from, bytes);
  }
  absl::Status Wait() override {
    absl::Status status = device_.Before(DeviceCall::kWait);
    status.Update(inner_->Wait());
    return status;
  }
  std::byte* Window() override { return device_.windows() ? inner_->Window() : nullptr; }
  void Observe(WorkObserver* observer) override { inner_->Observe(observer); }

 private:
  FaultyDevice& device_;
  std::unique_ptr<Stream> inner_;
};

class FaultyRange final : public AddressRange {
 public:
  FaultyRange(FaultyDevice& device, std::unique_ptr<AddressRange> inner)
      : device_(device), inner_(std::move(inner)) {}

  std::byte* data() const override { return inner_->data(); }
  absl::StatusOr<DeviceMemory> Back(int64_t offset, int64_t bytes, GpuIndex place) override {
    SEGREDUCE_RETURN_IF_ERROR(device_.Before(DeviceCall::kBack));
    return inner_->Back(offset, bytes, place);
  }

 private:
  FaultyDevice& device_;
  std::unique_ptr<AddressRange> inner_;
};

absl::StatusOr<std::unique_ptr<AddressRange>> FaultyDevice::ReserveRange(
    int64_t bytes, std::span<const GpuIndex> users) {
  SEGREDUCE_RETURN_IF_ERROR(Before(DeviceCall::kReserveRange));
  SEGREDUCE_ASSIGN_OR_RETURN(auto range, inner_->ReserveRange(bytes, users));
  return std::make_unique<FaultyRange>(*this, std::move(range));
}

absl::StatusOr<std::unique_ptr<Stream>> FaultyDevice::NewStream(bool urgent) {
  SEGREDUCE_RETURN_IF_ERROR(Before(DeviceCall::kNewStream));
  SEGREDUCE_ASSIGN_OR_RETURN(auto stream, inner_->NewStream(urgent));
  return std::make_unique<FaultyStream>(*this, std::move(stream));
}

}  // namespace

std::unique_ptr<Device> MakeFaultyDevice(std::unique_ptr<Device> inner, DeviceInfo info,
                                         FaultHook hook, bool windows, MappingRule mapping) {
  return std::make_unique<FaultyDevice>(std::move(inner), std::move(info), std::move(hook), windows,
                                        std::move(mapping));
}

}  // namespace segreduce
