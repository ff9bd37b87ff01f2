#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "client/cpp/options.h"

namespace segreduce::client {

// Deals the blocks of one transfer to several threads, one for each connection.
class Lanes {
 public:
  // Moves the bytes [begin, end).
  using Move = absl::FunctionRef<absl::Status(int lane, int64_t begin, int64_t end)>;

  Lanes(int64_t total_bytes, int64_t block_bytes) : total_(total_bytes), block_(block_bytes) {}

  // Returns the first failure, after which no block starts. An empty transfer has one empty block.
  absl::Status Run(int most_lanes, const Progress& progress, Move move);

  // Runs `step` for [begin, end) once the steps for all earlier bytes have run. This is how a
  // source or sink sees its bytes in order.
  absl::Status InOrder(int64_t begin, int64_t end, absl::FunctionRef<absl::Status()> step);

 private:
  void RunLane(int lane, const Progress& progress, Move move);

  const int64_t total_;
  const int64_t block_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t dealt_ = 0;
  int64_t ordered_ = 0;
  int64_t done_ = 0;
  absl::Status status_;
};

}  // namespace segreduce::client
