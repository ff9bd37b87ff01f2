#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/cli/print.h"
#include "client/cpp/client.h"

// Arrays as text, a piece at a time, so that they need not fit in memory.
namespace segreduce::cli {

// A string for each row.
struct TextColumn {
  std::vector<std::string> cells;
  bool is_binary = false;  // JSON has no form for bytes, so it has them as plain text does.
};

struct OutputArray {
  std::string name;
  ArraySpec spec;
  std::vector<int64_t> row_shape;                  // Empty unless it has more than two dimensions.
  client::ArraySource elements;                    // These may be of a wider type than `spec` says.
  std::optional<TextColumn> texts = std::nullopt;  // In place of `elements`.
};

// A download's one array, or a call's results, which have the same width.
struct Output {
  std::vector<OutputArray> arrays;
  Json report;  // What JSON says of a call after its results. Null for a download.
};

// Its type and shape.
Json ToJson(const OutputArray& array);

using TextSink = std::function<absl::Status(std::string_view text)>;

// One line for each row, after a line of names if there are several arrays. Plain text has tabs
// between the arrays, and spaces between a row's elements. CSV quotes a string that
// needs it. The others write a backslash as \\, and a control character or a stray byte as \xNN.
absl::Status WritePlainText(const Output& output, const TextSink& sink);
absl::Status WriteCsv(const Output& output, const TextSink& sink);
absl::Status WriteTsv(const Output& output, const TextSink& sink);
// JSON has no NaN or infinity, so those are the strings "nan", "inf" and "-inf".
absl::Status WriteJson(const Output& output, const TextSink& sink);

// To standard output.
absl::Status PrintOutput(const Output& output, bool as_json);

}  // namespace segreduce::cli
