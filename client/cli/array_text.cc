#include "client/cli/array_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "absl/strings/str_replace.h"
#include "proto/status.h"

namespace segreduce::cli {
namespace {

constexpr int64_t kTextPieceBytes = 64 << 10;

// Gathers text, and passes it on in pieces.
class TextBuffer {
 public:
  explicit TextBuffer(const TextSink& sink) : sink_(sink) {}

  std::string& text() { return text_; }
  absl::Status Flush() { return sink_(std::exchange(text_, {})); }
  absl::Status FlushIfFull() {
    return std::ssize(text_) < kTextPieceBytes ? absl::OkStatus() : Flush();
  }

 private:
  const TextSink& sink_;
  std::string text_;
};

template <typename T>
std::string NumberAsText(T number) {
  return std::isnan(number) ? "nan" : fmt::format("{}", number);
}

template <typename T>
std::string NumberAsJson(T number) {
  if (std::is_integral_v<T>) return NumberAsText(number);
  if (!std::isfinite(number)) return fmt::format("\"{}\"", NumberAsText(number));
  // By way of its shortest text, or 0.1f would print as 0.10000000149011612.
  return Json(std::is_same_v<T, float> ? std::stod(NumberAsText(number)) : number).dump();
}

enum class Dialect : uint8_t { kPlain, kCsv, kJson };

std::string Escaped(const std::string& cell) {
  return Printable(absl::StrReplaceAll(cell, {{"\\", "\\\\"}}), SIZE_MAX);
}

std::string StringAs(Dialect dialect, const std::string& cell, bool is_binary) {
  if (dialect == Dialect::kPlain) return Escaped(cell);
  if (dialect == Dialect::kJson) return JsonText(is_binary ? Escaped(cell) : cell);
  if (cell.find_first_of(",\"\r\n") == cell.npos) return cell;
  return fmt::format("\"{}\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}));
}

// Writes an array's elements in order.
class ElementWriter {
 public:
  ElementWriter(const OutputArray& array, Dialect dialect)
      : source_(array.elements),
        texts_(array.texts),
        dialect_(dialect),
        unread_bytes_(source_.spec.bytes()) {}

  absl::Status WriteNext(TextBuffer& to) {
    if (texts_) {
      to.text() += StringAs(dialect_, texts_->cells[next_++], texts_->is_binary);
      return to.FlushIfFull();
    }
    if (next_ == piece_.size()) {
      piece_.resize(std::min(unread_bytes_, kTextPieceBytes));
      SEGREDUCE_RETURN_IF_ERROR(source_.read(piece_));
      unread_bytes_ -= std::ssize(piece_);
      next_ = 0;
    }
    to.text() += VisitDType(source_.spec.dtype, [&]<typename T>(T element) {
      std::memcpy(&element, &piece_[next_], sizeof(T));
      next_ += sizeof(T);
      if constexpr (std::is_arithmetic_v<T>) {
        return Format(element);
      } else {
        return Format(ToFloat(element));
      }
    });
    return to.FlushIfFull();
  }

 private:
  template <typename T>
  std::string Format(T number) const {
    return dialect_ == Dialect::kJson ? NumberAsJson(number) : NumberAsText(number);
  }

  const client::ArraySource& source_;
  const std::optional<TextColumn>& texts_;
  Dialect dialect_;
  int64_t unread_bytes_;
  std::vector<std::byte> piece_;
  size_t next_ = 0;
};

absl::Status WriteTable(const Output& output, char between_arrays, char between_columns,
                        const TextSink& sink) {
  const ArraySpec& spec = output.arrays[0].spec;
  for (const OutputArray& array : output.arrays) {
    if (array.spec.rows == spec.rows) continue;
    return Error(
        reason::kShapeMismatch,
        fmt::format("{} has {} rows and {} has {}, so they make no table; use --json or .npz",
                    output.arrays[0].name, spec.rows, array.name, array.spec.rows));
  }
  TextBuffer buffer(sink);
  std::string& text = buffer.text();
  if (output.arrays.size() > 1) {
    // Where nothing marks an array's end, each column needs a name.
    const bool names_columns = between_arrays == between_columns && spec.width > 1;
    for (const OutputArray& array : output.arrays) {
      for (int64_t column = 0; column < (names_columns ? spec.width : 1); ++column) {
        text += names_columns ? fmt::format("{}_{}", array.name, column) : array.name;
        text += between_arrays;
      }
    }
    text.back() = '\n';
  }
  std::vector<ElementWriter> writers;
  writers.reserve(output.arrays.size());
  const Dialect dialect = between_arrays == ',' ? Dialect::kCsv : Dialect::kPlain;
  for (const OutputArray& array : output.arrays) writers.emplace_back(array, dialect);
  for (int64_t row = 0; row < spec.rows; ++row) {
    for (ElementWriter& writer : writers) {
      for (int64_t column = 1; column <= spec.width; ++column) {
        SEGREDUCE_RETURN_IF_ERROR(writer.WriteNext(buffer));
        text += column < spec.width ? between_columns : between_arrays;
      }
    }
    text.back() = '\n';
  }
  return buffer.Flush();
}

// NOLINTNEXTLINE(misc-no-recursion): an array has at most 64 dimensions.
absl::Status WriteNestedLists(std::span<const int64_t> shape, ElementWriter& elements,
                              TextBuffer& to) {
  if (shape.empty()) return elements.WriteNext(to);
  to.text() += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) to.text() += ',';
    SEGREDUCE_RETURN_IF_ERROR(WriteNestedLists(shape.subspan(1), elements, to));
  }
  to.text() += ']';
  return absl::OkStatus();
}

// The members of an object, without its braces.
std::string MembersOf(const Json& object) {
  const std::string text = JsonText(object);
  return text.substr(1, text.size() - 2);
}

absl::Status WriteJsonArray(const OutputArray& array, TextBuffer& to) {
  to.text() += fmt::format(R"({{{},"values":)", MembersOf(ToJson(array)));
  ElementWriter elements(array, Dialect::kJson);
  SEGREDUCE_RETURN_IF_ERROR(WriteNestedLists(FullShape(array.spec, array.row_shape), elements, to));
  to.text() += '}';
  return absl::OkStatus();
}

}  // namespace

Json ToJson(const OutputArray& array) {
  Json json = ToJson(array.spec, array.row_shape);
  if (array.texts) json["type"] = array.texts->is_binary ? "bytes" : "text";
  return json;
}

absl::Status WritePlainText(const Output& output, const TextSink& sink) {
  return WriteTable(output, '\t', ' ', sink);
}

absl::Status WriteCsv(const Output& output, const TextSink& sink) {
  return WriteTable(output, ',', ',', sink);
}

absl::Status WriteTsv(const Output& output, const TextSink& sink) {
  return WriteTable(output, '\t', '\t', sink);
}

absl::Status WriteJson(const Output& output, const TextSink& sink) {
  TextBuffer buffer(sink);
  std::string& text = buffer.text();
  if (!output.report.is_null()) {
    text += R"({"results":{)";
    for (const OutputArray& array : output.arrays) {
      text += JsonText(array.name) + ':';
      SEGREDUCE_RETURN_IF_ERROR(WriteJsonArray(array, buffer));
      text += ',';
    }
    text.back() = '}';
    text += output.report.empty() ? "}" : fmt::format(",{}}}", MembersOf(output.report));
  } else {
    SEGREDUCE_RETURN_IF_ERROR(WriteJsonArray(output.arrays[0], buffer));
  }
  text += '\n';
  return buffer.Flush();
}

absl::Status PrintOutput(const Output& output, bool as_json) {
  return (as_json ? WriteJson : WritePlainText)(output, [](std::string_view text) {
    fmt::print("{}", text);
    return absl::OkStatus();
  });
}

}  // namespace segreduce::cli
