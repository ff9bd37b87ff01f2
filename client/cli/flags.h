#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/cli/number_list.h"
#include "client/cli/times.h"
#include "client/cpp/buffer.h"
#include "proto/status.h"

// The kinds of flag that commands share.
namespace segreduce::cli {

template <typename Duration>
CLI::Option* AddSeconds(CLI::App& app, const std::string& flag, Duration& to,
                        const std::string& help) {
  const auto store = [&to, flag](const std::string& text) {
    const double seconds = ParseSeconds(text).value_or(0);
    if (!(seconds > 0)) {
      throw CLI::ValidationError(
          flag,
          fmt::format(
              "'{}' is not a positive number of seconds, or a time such as 500ms, 1h30m or 2d",
              Printable(text)));
    }
    constexpr double kCenturySeconds = 3.2e9;
    to = seconds > kCenturySeconds
             ? client::kForever
             : std::chrono::ceil<std::chrono::nanoseconds>(std::chrono::duration<double>(seconds));
  };
  return app.add_option_function<std::string>(flag, store, help)->type_name("TIME");
}

// CLI11 alone would read 010 as octal, and cut a number that is too large. `to` holds every number
// from `least` to `most`.
template <typename Integer>
CLI::Option* AddWhole(CLI::App& app, const std::string& flag, Integer& to, const std::string& help,
                      int64_t least, int64_t most = INT64_MAX) {
  const auto store = [&to, flag, least, most](const std::string& text) {
    const std::optional<int64_t> value = ParseAs<int64_t>(text);
    if (!value || *value < least || *value > most) {
      throw CLI::ValidationError(flag, fmt::format("'{}' is not a whole number from {} to {}",
                                                   Printable(text), least, most));
    }
    const int64_t number = *value;
    to = number;
  };
  return app.add_option_function<std::string>(flag, store, help)->type_name("INT");
}

// Calls take(word) for each of the flag's words, in lower case. Commas may part them too.
inline CLI::Option* AddWords(CLI::App& app, const std::string& flag, const std::string& help,
                             const std::function<void(const std::string&)>& take) {
  const auto store = [flag, take](const std::vector<std::string>& lists) {
    const std::string all = absl::AsciiStrToLower(fmt::to_string(fmt::join(lists, ",")));
    const std::vector<std::string> words =
        absl::StrSplit(all, absl::ByAnyChar(",; "), absl::SkipEmpty());
    if (words.empty()) throw CLI::ValidationError(flag, "needs a value");
    for (const std::string& word : words) take(word);
  };
  return app.add_option_function<std::vector<std::string>>(flag, store, help);
}

// The names that a flag takes.
template <typename T>
struct Choices {
  std::string Listed() const { return fmt::to_string(fmt::join(names, ", ")); }

  T Parse(const std::string& flag, const std::string& word) const {
    const auto found = std::ranges::find(names, absl::AsciiStrToLower(word));
    if (found != names.end()) return values[found - names.begin()];
    throw CLI::ValidationError(flag, fmt::format("{} is not one of {}", Printable(word), Listed()));
  }

  std::vector<std::string_view> names;
  std::vector<T> values;
};

// Those rows of a table such as kOps whose `column` is wanted.
template <typename Table, typename Row, typename T>
Choices<T> ChoicesOf(const Table& table, T Row::* column,
                     std::type_identity_t<bool (*)(T)> wanted = nullptr) {
  Choices<T> choices;
  for (const Row& row : table) {
    if (wanted != nullptr && !wanted(row.*column)) continue;
    choices.names.push_back(row.name);
    choices.values.push_back(row.*column);
  }
  return choices;
}

template <typename Target, typename T>
CLI::Option* AddChoice(CLI::App& app, const std::string& flag, Target& to, const std::string& help,
                       const Choices<T>& choices) {
  const auto store = [&to, flag, choices](const std::string& word) {
    to = choices.Parse(flag, word);
  };
  return app.add_option_function<std::string>(flag, store, help + ": " + choices.Listed())
      ->type_name("NAME");
}

}  // namespace segreduce::cli
