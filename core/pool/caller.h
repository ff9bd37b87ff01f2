#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "core/pool/options.h"

namespace segreduce {

// Who calls, and for how long the answer is wanted. A call that is given up before its turn fails
// with DEADLINE_EXCEEDED or CANCELLED, and never reaches a device.
struct Caller {
  std::string tenant;  // Empty where there are no tenants.
  // For the tenant's buffers, drafts included. Each counts once, however many copies it has.
  int64_t quota_bytes = INT64_MAX;
  TimePoint deadline = TimePoint::max();
  // Polled on the calling thread, never under a lock of the pool.
  std::function<bool()> cancelled = nullptr;
};

}  // namespace segreduce
