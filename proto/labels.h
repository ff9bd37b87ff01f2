#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/array/array.h"

// Reads the Labels of group.proto, which say what a grouping's keys stand for.
namespace segreduce {

// A column of keys, with an entry for each group.
struct LabelColumn {
  enum class Kind : uint8_t { kNumbers, kMoments, kDurations, kTexts, kBlobs };

  Kind kind = Kind::kNumbers;
  // Numbers, bools as u8, or the i64 ticks of times.
  DType dtype = DType::kU8;
  std::vector<std::byte> elements;
  std::string time_unit;             // As NumPy writes it. Not checked.
  std::vector<std::string> strings;  // Texts or blobs. Not checked to be UTF-8.
};

// Any client may have written `labels`, so this trusts nothing. Failures are UNSUPPORTED.
absl::StatusOr<std::vector<LabelColumn>> DecodeLabels(std::span<const uint8_t> labels,
                                                      const ArrayView& keys);

}  // namespace segreduce
