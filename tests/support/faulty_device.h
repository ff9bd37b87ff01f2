#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "core/device/device.h"

namespace segreduce {

enum class DeviceCall : uint8_t {
  kAllocate,
  kNewStream,
  kZero,
  kUpload,
  kUploadRows,
  kCopyFrom,
  kInspect,
  kReduce,
  kDownload,
  kWait,
  kLookup,
  kPinHostMemory,
  kGroup,
  kReserveRange,
  kBack,
  kUnpinHostMemory,  // It cannot fail.
};

// Runs before each call, on the caller's thread, and may block. An error is returned in place of
// the call, except that a Wait still waits, and that DATA_LOSS drops a CopyFrom in silence.
using FaultHook = std::function<absl::Status(GpuIndex, DeviceCall)>;

// Whether the first may map the second, as Device::CanMap says it.
using MappingRule = std::function<absl::Status(GpuIndex, GpuIndex)>;

// Passes calls on to `inner` unless `hook` fails them. After one DEVICE_LOST every call fails so.
// The device describes itself with `info`. Without `windows`, its streams have none.
std::unique_ptr<Device> MakeFaultyDevice(std::unique_ptr<Device> inner, DeviceInfo info,
                                         FaultHook hook, bool windows = true,
                                         MappingRule mapping = nullptr);

}  // namespace segreduce
