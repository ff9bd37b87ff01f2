#include "proto/wire.h"

#include <fmt/format.h>
#include <google/protobuf/io/coded_stream.h>

#include <string>

#include "core/reduce/error.h"

namespace segreduce {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

bool Walk(CodedInputStream& input, const Descriptor& type, int64_t& fields_left);

bool WalkDelimited(CodedInputStream& input, const FieldDescriptor* field, int64_t& fields_left) {
  int bytes = 0;
  if (!input.ReadVarintSizeAsInt(&bytes)) return false;
  if (field != nullptr && field->is_packable()) fields_left -= bytes;
  if (field == nullptr || field->message_type() == nullptr) return input.Skip(bytes);
  // No message of ours contains itself, so the schema bounds the depth.
  const CodedInputStream::Limit outer = input.PushLimit(bytes);
  const bool whole = Walk(input, *field->message_type(), fields_left);
  input.PopLimit(outer);
  return whole;
}

// False if the bytes are malformed or `fields_left` turns negative.
bool Walk(CodedInputStream& input, const Descriptor& type, int64_t& fields_left) {
  while (const uint32_t tag = input.ReadTag()) {
    --fields_left;
    bool whole = false;
    uint64_t ignored = 0;
    switch (tag & 7) {
      case kVarint:
        whole = input.ReadVarint64(&ignored);
        break;
      case kFixed64:
        whole = input.Skip(8);
        break;
      case kFixed32:
        whole = input.Skip(4);
        break;
      case kDelimited:
        whole = WalkDelimited(input, type.FindFieldByNumber(int(tag >> 3)), fields_left);
        break;
      default:  // Groups, which proto3 does not have.
        break;
    }
    if (!whole || fields_left < 0) return false;
  }
  return input.ConsumedEntireMessage();
}

}  // namespace

absl::Status CheckFieldCount(google::protobuf::io::ZeroCopyInputStream& bytes,
                             const Descriptor& type, int64_t max_fields) {
  CodedInputStream input(&bytes);
  int64_t fields_left = max_fields;
  if (Walk(input, type, fields_left)) return absl::OkStatus();
  if (fields_left >= 0) return Malformed(type);
  return Error(reason::kLimitExceeded, fmt::format("the {} has more than {} fields and list entries",
                                                   std::string(type.name()), max_fields));
}

absl::Status Malformed(const Descriptor& type) {
  return Error(reason::kMalformedMessage,
               fmt::format("the request is no valid {}", std::string(type.full_name())));
}

}  // namespace segreduce
