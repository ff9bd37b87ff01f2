#pragma once

#include <atomic>
#include <chrono>

namespace segreduce {

// A clock that stands still until a test moves it. Thread-safe.
class StepClock {
 public:
  std::chrono::steady_clock::time_point Now() const {
    return std::chrono::steady_clock::time_point(
        std::chrono::nanoseconds(nanoseconds_.load(std::memory_order_relaxed)));
  }
  void Advance(std::chrono::nanoseconds time) {
    nanoseconds_.fetch_add(time.count(), std::memory_order_relaxed);
  }

 private:
  // Relaxed, so that reading the time hides no race from ThreadSanitizer.
  std::atomic<int64_t> nanoseconds_ = 1'000'000'000;
};

}  // namespace segreduce
