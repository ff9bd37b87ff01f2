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
};

// Runs before each call, on the caller's thread, and may block. An error is returned in place of
// the call, except that a Wait still waits.
using FaultHook = std::function<absl::Status(GpuIndex, DeviceCall)>;

// Passes calls on to `inner` unless `hook` fails them. After one DEVICE_LOST every call fails so.
// The device describes itself with `info`.
std::unique_ptr<Device> MakeFaultyDevice(std::unique_ptr<Device> inner, DeviceInfo info,
                                         FaultHook hook);

}  // namespace segreduce
