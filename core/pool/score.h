#pragma once

#include "core/device/device_info.h"

namespace segreduce {

// The memory bandwidth that earns one point.
inline constexpr double kBytesPerSecondPerPoint = 10e9;

// What a device can do. Each term is bounded, and higher is better.
struct Score {
  double bandwidth = 0;           // Up to 1,000.
  double compute_capability = 0;  // Up to 20.
  double multiprocessors = 0;     // Up to 10.
  double discrete = 0;            // 0 or 20.

  double total() const { return bandwidth + compute_capability + multiprocessors + discrete; }
};

Score ScoreOf(const DeviceInfo& info);

}  // namespace segreduce
