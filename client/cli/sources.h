#pragma once

#include <cstring>
#include <memory>
#include <utility>

#include "client/cli/interrupt.h"
#include "client/cpp/host_array.h"
#include "core/files/array_reader.h"

namespace segreduce::cli {

// Stops at an interrupt.
inline client::ArraySource SourceOf(const std::shared_ptr<ArrayReader>& reader) {
  return {reader->spec(), [reader](std::span<std::byte> to) {
            SEGREDUCE_RETURN_IF_ERROR(CheckInterrupt());
            return reader->Read(to);
          }};
}

// The elements must outlive the source.
inline client::ArraySource SourceOf(const ArrayView& array) {
  const auto* next = static_cast<const std::byte*>(array.data);
  return {array.spec, [next](std::span<std::byte> to) mutable {
            std::memcpy(to.data(), std::exchange(next, next + to.size()), to.size());
            return absl::OkStatus();
          }};
}

inline client::ArraySource SourceOf(const client::HostArray& array) {
  return SourceOf(array.view());
}

}  // namespace segreduce::cli
