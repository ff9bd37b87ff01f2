#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace grpc {
class ClientContext;
class Status;
}  // namespace grpc

namespace segreduce {

namespace v1 {
class Failure;
}  // namespace v1

// Keys of trailing metadata.
inline constexpr char kReasonKey[] = "segreduce-reason";
inline constexpr char kAppliedMessagesKey[] = "segreduce-applied-messages";
inline constexpr char kAppliedBytesKey[] = "segreduce-applied-bytes";

// gRPC may triple a message to encode it, and clients drop a call whose metadata passes 8 KiB.
inline constexpr size_t kMaxErrorMessageBytes = 1024;

// `text` as valid UTF-8 of at most `max_bytes`, with control characters and stray bytes as \xNN.
std::string Printable(std::string_view text, size_t max_bytes = kMaxErrorMessageBytes);

// The value of segreduce-reason: empty if the status has no reason beyond its code.
std::string WireReason(const absl::Status& status);

// The code and the printable message. The sender adds WireReason(status) under kReasonKey.
grpc::Status ToGrpc(const absl::Status& status);
// The outcome of a call that has finished, with the reason from its trailing metadata.
absl::Status FromGrpc(const grpc::Status& status, const grpc::ClientContext& context);

void Encode(const absl::Status& status, v1::Failure* to);
// Never OK: a code that is no failure becomes UNKNOWN.
absl::Status Decode(const v1::Failure& failure);

}  // namespace segreduce
