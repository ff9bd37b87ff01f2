#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "core/array/array.h"
#include "core/job/grouping.h"

namespace segreduce::client {

// The time to live of a buffer that stays until it is deleted.
inline constexpr std::chrono::nanoseconds kForever = std::chrono::nanoseconds::max();

// What Client::Group made of some keys.
struct Grouping {
  GroupingShape shape;
  // Where the daemon says that these parts begin in the buffer.
  int64_t offsets_begin = 0;
  int64_t keys_begin = 0;
  int64_t labels_begin = 0;
};

// Describes an array that stays on a daemon. Copying or dropping this does nothing there.
struct Buffer {
  std::string id;
  std::string name;  // Empty if it has none.
  ArraySpec spec;
  std::string server;        // The daemon that holds it.
  std::vector<int> devices;  // Those that held a copy, or a piece, when this was fetched.
  std::chrono::nanoseconds ttl = kForever;
  bool preloaded = false;
  // Calls then use whichever buffer has the name at that time, and so see a replacement.
  bool follows_name = false;
  // As they were uploaded; see UploadOptions.
  bool has_nulls = false;
  std::vector<int64_t> row_shape;
  Storage storage = Storage::kPlain;
  bool durable = false;
  std::optional<Grouping> grouping = std::nullopt;
  int64_t host_bytes = 0;  // What was in host memory when this was fetched.
};

// The rows [begin, end) of a buffer. Without an end, up to its last row.
struct BufferRows {
  BufferRows(Buffer buffer, int64_t begin = 0, std::optional<int64_t> end = std::nullopt)
      : buffer(std::move(buffer)), begin(begin), end(end) {}

  // The type and shape of these rows, or INDEX_OUT_OF_RANGE.
  absl::StatusOr<ArraySpec> Spec() const;

  Buffer buffer;
  int64_t begin;
  std::optional<int64_t> end;
};

}  // namespace segreduce::client
