#pragma once

#include <memory>

#include "core/device/device.h"

namespace segreduce::cuda {

// A CUDA stream with pinned staging memory of its own, through which all host bytes pass.
absl::StatusOr<std::unique_ptr<Stream>> NewCudaStream(GpuIndex device, bool urgent);

}  // namespace segreduce::cuda
