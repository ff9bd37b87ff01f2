#include "client/cli/inputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/cli/interrupt.h"
#include "core/files/npy.h"

namespace segreduce::cli {
namespace {

// Larger files stream through a temporary buffer.
constexpr int64_t kLargestFileInMemoryBytes = 16 << 20;

template <typename T>
std::optional<T> Parse(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

absl::StatusOr<std::vector<Scalar>> ParseList(std::string text) {
  absl::StripAsciiWhitespace(&text);
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  std::vector<std::string> items = absl::StrSplit(text, ',');
  if (items.back().empty()) items.pop_back();
  std::vector<Scalar> numbers;
  for (std::string& item : items) {
    absl::StripAsciiWhitespace(&item);
    const std::optional<Scalar> number = ParseNumber(item);
    if (!number) {
      return absl::InvalidArgumentError(
          fmt::format("'{}' is neither a file nor a list: its item {}, '{}', is not a number", text,
                      numbers.size(), item));
    }
    numbers.push_back(*number);
  }
  return numbers;
}

DType TypeOf(const std::vector<Scalar>& numbers) {
  bool negative = false;
  bool past_i64 = false;
  for (const Scalar& number : numbers) {
    if (std::holds_alternative<double>(number)) return DType::kF64;
    past_i64 |= std::holds_alternative<uint64_t>(number);
    negative |= std::holds_alternative<int64_t>(number) && std::get<int64_t>(number) < 0;
  }
  return !past_i64 ? DType::kI64 : negative ? DType::kF64 : DType::kU64;
}

template <typename T>
std::vector<std::byte> Packed(const std::vector<Scalar>& numbers) {
  std::vector<std::byte> bytes(numbers.size() * sizeof(T));
  for (size_t i = 0; i < numbers.size(); ++i) {
    const T value = std::visit([](auto number) { return static_cast<T>(number); }, numbers[i]);
    std::memcpy(&bytes[i * sizeof(T)], &value, sizeof(T));
  }
  return bytes;
}

}  // namespace

std::optional<Scalar> ParseNumber(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (const auto number = Parse<int64_t>(text)) return *number;
  if (const auto number = Parse<uint64_t>(text)) return *number;
  return Parse<double>(text);
}

absl::StatusOr<client::Buffer> FindBuffer(const client::Client& client, std::string_view text) {
  const std::string key(text.substr(text.starts_with('@') ? 1 : 0));
  absl::StatusOr<client::Buffer> named = client.GetBuffer(key);
  if (!HasReason(named.status(), reason::kBufferNotFound)) return named;
  absl::StatusOr<client::Buffer> by_id = client.GetBuffer(BufferKey::Id(key));
  // For what looks like an id, the daemon can tell that it is from an earlier start.
  const bool like_id = key.size() > 32 && key.find_first_not_of("0123456789abcdef-") == key.npos;
  return by_id.ok() || like_id ? by_id : named;
}

absl::StatusOr<client::BufferRows> FindRows(const client::Client& client, std::string_view text) {
  const size_t open = text.rfind('[');
  const size_t colon = text.find(':', open);
  if (!text.ends_with(']') || colon == text.npos) return FindBuffer(client, text);
  const std::string_view first = text.substr(open + 1, colon - open - 1);
  const std::string_view last = text.substr(colon + 1, text.size() - colon - 2);
  const std::optional<int64_t> begin = first.empty() ? 0 : Parse<int64_t>(first);
  const std::optional<int64_t> end = Parse<int64_t>(last);
  if (!begin || (!end && !last.empty())) {
    return absl::InvalidArgumentError(
        fmt::format("'{}' is not a range of rows such as [10:20]", text.substr(open)));
  }
  SEGREDUCE_ASSIGN_OR_RETURN(client::Buffer buffer, FindBuffer(client, text.substr(0, open)));
  return client::BufferRows(std::move(buffer), *begin, end);
}

absl::StatusOr<client::Input> InputLoader::Load(const std::string& text,
                                                std::optional<DType> floating_type) {
  if (text.starts_with('@')) return FindRows(client_, text);
  const absl::StatusOr<std::vector<Scalar>> numbers = ParseList(text);
  if (numbers.ok()) return FromList(*numbers, floating_type);
  std::error_code ignored;
  const bool like_list = text.find(',') != text.npos && !text.ends_with(".npy");
  if (like_list && !std::filesystem::exists(text, ignored)) return numbers.status();
  return FromFile(text);
}

client::Input InputLoader::FromList(const std::vector<Scalar>& numbers,
                                    std::optional<DType> floating_type) {
  const DType dtype = floating_type.value_or(TypeOf(numbers));
  arrays_.push_back(IsInteger(dtype)       ? Packed<uint64_t>(numbers)
                    : dtype == DType::kF32 ? Packed<float>(numbers)
                                           : Packed<double>(numbers));
  return ArrayView({dtype, std::ssize(numbers)}, arrays_.back().data());
}

absl::StatusOr<client::Input> InputLoader::FromFile(const std::string& path) {
  SEGREDUCE_ASSIGN_OR_RETURN(const std::shared_ptr<ArrayReader> reader, OpenNpy(path));
  if (reader->spec().bytes() > kLargestFileInMemoryBytes) {
    return client::ArraySource{reader->spec(), [reader](std::span<std::byte> to) {
                                 SEGREDUCE_RETURN_IF_ERROR(CheckInterrupt());
                                 return reader->Read(to);
                               }};
  }
  SEGREDUCE_ASSIGN_OR_RETURN(arrays_.emplace_back(), ReadAll(*reader));
  return ArrayView(reader->spec(), arrays_.back().data());
}

}  // namespace segreduce::cli
