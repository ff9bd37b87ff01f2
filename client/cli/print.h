#pragma once

#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "client/cpp/client.h"

namespace segreduce::cli {

using Json = nlohmann::ordered_json;

void PrintJson(const Json& json);
// `records` is a list of objects: as JSON, or else as a table of the members in `columns`.
void PrintRecords(bool as_json, const Json& records, const std::vector<std::string>& columns);
// One line for each row: tabs between the arrays, and spaces between a row's elements.
void PrintRows(std::span<const client::HostArray> arrays);

Json ToJson(const ArraySpec& spec);
// JSON has no NaN or infinity, so those are the strings "nan", "inf" and "-inf".
Json ToJson(const client::HostArray& array);
Json ToJson(const client::Buffer& buffer);
Json ToJson(const client::Execution& execution);

// Draws on standard error, if that is a terminal, and clears its line when it goes.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { Clear(); }

  client::Progress callback();

 private:
  void Clear();

  bool drawn_ = false;
};

}  // namespace segreduce::cli
