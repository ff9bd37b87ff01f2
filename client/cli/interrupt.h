#pragma once

#include "absl/status/status.h"

namespace segreduce::cli {

// CANCELLED once SIGINT or SIGTERM has come. From the first call on, the first of those signals
// only sets this, so that a transfer can end as a failure does and remove its partial files and
// buffers. A second one ends the process at once.
absl::Status CheckInterrupt();

// Ends the process by the signal that was put off, if there was one.
void RaiseInterrupt();

}  // namespace segreduce::cli
