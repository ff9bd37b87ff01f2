#include "client/cli/interrupt.h"

#include <atomic>
#include <csignal>
#include <mutex>

namespace segreduce::cli {
namespace {

std::atomic<int> received = 0;

void PutOff(int number) {
  received = number;
  std::signal(number, SIG_DFL);
}

}  // namespace

absl::Status CheckInterrupt() {
  static std::once_flag installed;
  std::call_once(installed, [] {
    for (const int number : {SIGINT, SIGTERM}) {
      if (std::signal(number, PutOff) == SIG_IGN) std::signal(number, SIG_IGN);
    }
  });
  return received == 0 ? absl::OkStatus() : absl::CancelledError("interrupted");
}

void RaiseInterrupt() {
  if (received != 0) std::raise(received);
}

}  // namespace segreduce::cli
