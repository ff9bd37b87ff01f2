#pragma once

#include <chrono>
#include <string>

#include "absl/status/status.h"

namespace segreduce::client {

using Deadline = std::chrono::system_clock::time_point;

// gRPC's retry policy for the unary calls that are safe to repeat, as a service config's
// "methodConfig" member.
std::string RetryPolicyJson();

// The same policy for what gRPC cannot repeat: a stream that resumes where it broke, and a call
// that moves to another address.
class Backoff {
 public:
  Backoff(bool enabled, Deadline deadline) : enabled_(enabled), deadline_(deadline) {}

  // Waits, and returns true, if `status` is worth another attempt.
  bool Again(const absl::Status& status);
  // For an attempt that made progress before it failed.
  void Reset() { attempts_ = 1; }

 private:
  bool enabled_;
  Deadline deadline_;
  int attempts_ = 1;
};

// Whether the daemon itself is gone or going, rather than busy.
bool IsDaemonGone(const absl::Status& status);

std::string NewRequestId();

// The same code and reason, with another message.
absl::Status Reworded(const absl::Status& status, const std::string& message);

}  // namespace segreduce::client
