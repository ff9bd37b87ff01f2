#pragma once

#include <google/protobuf/descriptor.h>
#include <google/protobuf/io/zero_copy_stream.h>

#include <cstdint>

#include "absl/status/status.h"

namespace segreduce {

// A field takes two bytes on the wire and up to 64 once parsed, so a message of legal size can
// still exhaust memory. This counts the fields of a serialised message, at any depth, without
// keeping any, and refuses more than `max_fields`. Each byte of a packed list counts as one.
absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& bytes,
                             const google::protobuf::Descriptor& type, int64_t max_fields);

// The error for bytes that are no message of this type.
absl::Status Malformed(const google::protobuf::Descriptor& type);

}  // namespace segreduce
