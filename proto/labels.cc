#include "proto/labels.h"

#include <climits>
#include <string_view>

#include "core/array/integers.h"
#include "core/base/error.h"
#include "proto/convert.h"
#include "segreduce/v1/group.pb.h"

namespace segreduce {
namespace {

using Kind = LabelColumn::Kind;

// Each key's place among a column's entries.
absl::StatusOr<std::vector<uint64_t>> PlacesOf(const ArrayView& keys, uint64_t stride,
                                               uint64_t entries) {
  if (keys.spec.rows > 0 && (stride == 0 || entries == 0)) {
    return absl::InvalidArgumentError("a column has no stride or no entries");
  }
  const Integers numbers(keys);
  std::vector<uint64_t> places(keys.spec.rows);
  for (int64_t i = 0; i < keys.spec.rows; ++i) places[i] = numbers.Unchecked(i) / stride % entries;
  return places;
}

absl::StatusOr<LabelColumn> PickNumbers(const v1::Array& message, uint64_t stride,
                                        const ArrayView& keys) {
  SEGREDUCE_ASSIGN_OR_RETURN(const ArrayView entries, Decode(message, "a column"));
  if (entries.spec.rank != 1) return absl::InvalidArgumentError("a column has two dimensions");
  SEGREDUCE_ASSIGN_OR_RETURN(const auto places, PlacesOf(keys, stride, entries.spec.rows));
  LabelColumn column{.dtype = entries.spec.dtype};
  const int64_t entry_bytes = ArraySpec{column.dtype, 1}.bytes();
  for (const uint64_t place : places) {
    const std::byte* entry = static_cast<const std::byte*>(entries.data) + place * entry_bytes;
    column.elements.insert(column.elements.end(), entry, entry + entry_bytes);
  }
  return column;
}

absl::StatusOr<LabelColumn> PickTimes(const v1::Labels::Times& message, uint64_t stride,
                                      const ArrayView& keys) {
  SEGREDUCE_ASSIGN_OR_RETURN(LabelColumn column, PickNumbers(message.ticks(), stride, keys));
  if (column.dtype != DType::kI64) return absl::InvalidArgumentError("ticks are not i64");
  column.kind = message.durations() ? Kind::kDurations : Kind::kMoments;
  column.time_unit = message.unit();
  return column;
}

absl::StatusOr<LabelColumn> PickStrings(const v1::Labels::Strings& message, Kind kind,
                                        uint64_t stride, const ArrayView& keys) {
  SEGREDUCE_ASSIGN_OR_RETURN(const ArrayView lengths, Decode(message.lengths(), "lengths"));
  if (lengths.spec.dtype != DType::kI64) return absl::InvalidArgumentError("lengths are not i64");
  std::vector<std::string_view> entries;
  std::string_view rest = message.data();
  for (int64_t i = 0; i < lengths.spec.rows; ++i) {
    const uint64_t length = Integers(lengths).Unchecked(i);
    if (length > rest.size()) return absl::InvalidArgumentError("a string ends past the data");
    entries.push_back(rest.substr(0, length));
    rest.remove_prefix(length);
  }
  SEGREDUCE_ASSIGN_OR_RETURN(const auto places, PlacesOf(keys, stride, entries.size()));
  LabelColumn column{.kind = kind};
  for (const uint64_t place : places) column.strings.emplace_back(entries[place]);
  return column;
}

absl::StatusOr<LabelColumn> PickColumn(const v1::Labels::Column& column, const ArrayView& keys) {
  const uint64_t stride = column.stride();
  if (column.has_numbers()) return PickNumbers(column.numbers(), stride, keys);
  if (column.has_bools()) return PickNumbers(column.bools(), stride, keys);
  if (column.has_times()) return PickTimes(column.times(), stride, keys);
  if (column.has_texts()) return PickStrings(column.texts(), Kind::kTexts, stride, keys);
  if (column.has_blobs()) return PickStrings(column.blobs(), Kind::kBlobs, stride, keys);
  return absl::InvalidArgumentError("a column is of an unknown kind");
}

absl::Status BadLabels(const std::string& why) {
  return Error(reason::kUnsupported, "the grouping's labels cannot be read: " + why);
}

}  // namespace

absl::StatusOr<std::vector<LabelColumn>> DecodeLabels(std::span<const uint8_t> labels,
                                                      const ArrayView& keys) {
  v1::Labels message;
  if (labels.size() > INT_MAX ||
      !message.ParseFromArray(labels.data(), static_cast<int>(labels.size()))) {
    return BadLabels("they are no Labels message");
  }
  if (message.columns().empty()) return BadLabels("they have no columns");
  std::vector<LabelColumn> decoded;
  for (const v1::Labels::Column& column : message.columns()) {
    absl::StatusOr<LabelColumn> picked = PickColumn(column, keys);
    if (!picked.ok()) return BadLabels(std::string(picked.status().message()));
    decoded.push_back(*std::move(picked));
  }
  return decoded;
}

}  // namespace segreduce
