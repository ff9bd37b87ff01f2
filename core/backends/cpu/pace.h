#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"
#include "core/base/mutex.h"
#include "core/device/device.h"

namespace segreduce::cpu {

// Consults a call's observer whenever a thread has done a few milliseconds' worth of work.
// Thread-safe.
class Pace {
 public:
  explicit Pace(WorkObserver* observer) : observer_(observer) {}

  // Before a piece of work. False if the call has been given up.
  bool Allows(int64_t elements) {
    if (observer_ == nullptr) return true;
    // A shared count would pass between the cores' caches at every call.
    thread_local int64_t unreported = 0;
    unreported += elements;
    if (unreported >= kElementsPerReport) {
      unreported = 0;
      Report();
    }
    return !stopped();
  }
  bool stopped() const { return stopped_.load(std::memory_order_relaxed); }

  absl::Status status() const {
    const MutexLock lock(mutex_);
    return status_;
  }

 private:
  static constexpr int64_t kElementsPerReport = 1 << 20;

  [[gnu::noinline]] void Report() {
    if (stopped()) return;
    observer_->Advanced();
    const absl::Status wanted = observer_->Wanted();
    if (wanted.ok()) return;
    const MutexLock lock(mutex_);
    status_ = wanted;
    stopped_ = true;
  }

  WorkObserver* const observer_;
  std::atomic<bool> stopped_ = false;
  mutable Mutex mutex_;
  absl::Status status_ SEGREDUCE_GUARDED_BY(mutex_);
};

}  // namespace segreduce::cpu
