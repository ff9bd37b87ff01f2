#include "client/cli/operations.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "absl/strings/str_split.h"
#include "client/cli/number_list.h"
#include "core/base/error.h"
#include "proto/status.h"

namespace segreduce::cli {
namespace {

struct OptionRow {
  std::string_view name;
  std::string_view takes;
  bool (*set)(std::string_view value, Operation& to);
};

bool SetFlag(std::string_view value, bool& to) {
  to = value.empty() || value == "true";
  return to || value == "false";
}

constexpr std::array kOptionRows = {
    OptionRow{"q", "a number",
              [](std::string_view value, Operation& to) {
                const std::optional<Scalar> q = ParseNumber(value);
                if (q) to.q = std::visit([](auto number) { return double(number); }, *q);
                return q.has_value();
              }},
    OptionRow{"interpolation", "linear, lower or higher",
              [](std::string_view value, Operation& to) {
                const auto* row =
                    std::ranges::find(kInterpolations, value, &InterpolationInfo::name);
                if (row != kInterpolations.end()) to.interpolation = row->interpolation;
                return row != kInterpolations.end();
              }},
    OptionRow{"fill", "a number",
              [](std::string_view value, Operation& to) {
                to.fill = ParseNumber(value);
                return to.fill.has_value();
              }},
    OptionRow{"ddof", "a whole number",
              [](std::string_view value, Operation& to) {
                const std::optional<int64_t> ddof = ParseAs<int64_t>(value);
                to.ddof = ddof.value_or(0);
                return ddof.has_value();
              }},
    OptionRow{"out-dtype", "f16, bf16 or f32",
              [](std::string_view value, Operation& to) {
                const auto* row = std::ranges::find(kDTypes, value, &DTypeInfo::name);
                if (row == kDTypes.end() || !IsRoundedType(row->dtype)) return false;
                to.result_type = row->dtype;
                return true;
              }},
    OptionRow{"skip-nan", "true or false",
              [](std::string_view value, Operation& to) { return SetFlag(value, to.skip_nan); }},
    OptionRow{"absolute", "true or false",
              [](std::string_view value, Operation& to) { return SetFlag(value, to.absolute); }},
};

}  // namespace

absl::Status SetOption(std::string_view name, std::string_view value, Operation& operation) {
  std::string spelled(name);
  std::ranges::replace(spelled, '_', '-');
  const auto* row = std::ranges::find(kOptionRows, spelled, &OptionRow::name);
  if (row == kOptionRows.end()) {
    std::string known;
    for (const OptionRow& other : kOptionRows) known += fmt::format(" {}", other.name);
    return absl::InvalidArgumentError(
        fmt::format("'{}' is no option of an operation; those are{}", Printable(name), known));
  }
  if (row->set(value, operation)) return absl::OkStatus();
  return absl::InvalidArgumentError(
      fmt::format("{} '{}' is not {}", row->name, Printable(value), row->takes));
}

absl::Status CheckIsRead(std::string_view name, std::span<const Operation> operations) {
  const auto has = [&](Op op) { return std::ranges::count(operations, op, &Operation::op) > 0; };
  if (name == "q" && !has(Op::kQuantile)) {
    return absl::InvalidArgumentError("q goes only with quantile");
  }
  if (name == "interpolation" && !has(Op::kQuantile) && !has(Op::kMedian)) {
    return absl::InvalidArgumentError("interpolation goes only with median and quantile");
  }
  return absl::OkStatus();
}

absl::StatusOr<Operation> ParseOperation(std::string_view word, const Operation& defaults) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(word), ':');
  const std::optional<Op> op = ParseOp(parts[0]);
  if (!op) return absl::InvalidArgumentError(Printable(parts[0]) + " is no operation");
  Operation operation = defaults;
  operation.op = *op;
  operation.absolute = defaults.absolute && GivesPosition(*op);
  for (size_t i = 1; i < parts.size(); ++i) {
    const std::pair<std::string, std::string> option =
        absl::StrSplit(parts[i], absl::MaxSplits('=', 1));
    SEGREDUCE_RETURN_IF_ERROR(SetOption(option.first, option.second, operation));
    SEGREDUCE_RETURN_IF_ERROR(CheckIsRead(option.first, {&operation, 1}));
  }
  return operation;
}

}  // namespace segreduce::cli
