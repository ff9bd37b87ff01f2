#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "client/cpp/buffer.h"
#include "client/cpp/host_array.h"
#include "core/job/job.h"

namespace segreduce::client {

// A span, a vector, Rows(...), a buffer, some of its rows, or a source. Memory is only viewed: it
// must outlive the call.
using Input = std::variant<ArrayView, BufferRows, ArraySource>;
using Segments = BasicSegments<Input>;
using Call = BasicJob<Input>;
using GroupCall = BasicGroupJob<Input>;

// A segment for each group of a buffer that Client::Group made.
inline Segments GroupedBy(const Buffer& buffer) {
  return Segments::Grouped(BufferRows(buffer), buffer.grouping.value_or(Grouping()).shape);
}

struct Groups {
  HostArray keys;   // Ascending. i64, or u64 if they came in an unsigned type.
  HostArray sizes;  // i64
  // u8, as GroupCall had them, or empty. From Python they are the Labels of group.proto.
  HostArray labels;
};

// Where a call ran, and where its time went inside the daemon.
struct Execution {
  std::string peer;  // Such as "ipv4:127.0.0.1:50051" or "local:/run/segreduce/socket".
  int device = 0;
  std::string device_uuid;
  std::chrono::nanoseconds queue{};
  std::chrono::nanoseconds transfer{};
  std::chrono::nanoseconds kernel{};
  std::chrono::nanoseconds total{};
};

template <typename Result>
struct BasicReply {
  std::vector<Result> results;  // One for each operation, in order.
  Execution execution;
  std::vector<int64_t> row_shape;  // That of the values, if they are a buffer that has one.
};
using Reply = BasicReply<HostArray>;
using KeptReply = BasicReply<Buffer>;

}  // namespace segreduce::client
