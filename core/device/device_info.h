#pragma once

#include <cstdint>
#include <string>

#include "core/device/gpu_index.h"

namespace segreduce {

// What inventory learns about a device. It never changes afterwards.
struct DeviceInfo {
  GpuIndex index{0};
  std::string uuid;  // "GPU-..." as NVIDIA's tools print it, or "CPU-<index>".
  std::string name;
  double bandwidth_bytes_per_second = 0;
  int compute_capability = 0;  // 90 for 9.0; 0 for a CPU.
  int multiprocessors = 0;
  bool discrete = false;
  int driver_version = 0;  // For the log only.
  // How much the pool may use when no limit is given.
  int64_t default_budget_bytes = 0;
  // How much was free at inventory. No budget may be larger.
  int64_t available_bytes = 0;
  // Whether losing this device leaves the whole process unfit to go on, as CUDA's faults do.
  bool loss_is_fatal = false;
};

}  // namespace segreduce
