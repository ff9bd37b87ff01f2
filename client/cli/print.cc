#include "client/cli/print.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <cmath>

#include "proto/status.h"

namespace segreduce::cli {
namespace {

// Calls visit(element i), widening 16-bit floats.
template <typename Visitor>
auto VisitElement(const client::HostArray& array, int64_t i, Visitor visit) {
  return VisitDType(array.spec().dtype, [&]<typename T>(T) {
    const T element = static_cast<const T*>(array.view().data)[i];
    if constexpr (std::is_arithmetic_v<T>) {
      return visit(element);
    } else {
      return visit(ToFloat(element));
    }
  });
}

std::string TextOf(const client::HostArray& array, int64_t i) {
  return VisitElement(array, i, [](auto element) {
    return std::isnan(element) ? "nan" : fmt::format("{}", element);
  });
}

Json JsonOf(const client::HostArray& array, int64_t i) {
  return VisitElement(array, i, [&]<typename T>(T element) -> Json {
    if (!std::isfinite(element)) return TextOf(array, i);
    // By way of its shortest text, or 0.1f would print as 0.10000000149011612.
    if (std::is_same_v<T, float>) return std::stod(TextOf(array, i));
    return element;
  });
}

std::string CellOf(const Json& value) {
  if (value.is_null()) return "-";
  return value.is_string() ? Printable(value.get<std::string>()) : value.dump();
}

double InSeconds(std::chrono::nanoseconds duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace

void PrintJson(const Json& json) {
  fmt::print("{}\n", json.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace));
}

void PrintRecords(bool as_json, const Json& records, const std::vector<std::string>& columns) {
  if (as_json) return PrintJson(records);
  std::vector<std::vector<std::string>> table = {columns};
  for (const Json& record : records) {
    std::vector<std::string>& cells = table.emplace_back();
    for (const std::string& column : columns) cells.push_back(CellOf(record.at(column)));
  }
  for (size_t column = 0; column + 1 < columns.size(); ++column) {
    size_t width = 0;
    for (const auto& cells : table) width = std::max(width, cells[column].size());
    for (auto& cells : table) cells[column] = fmt::format("{:{}}", cells[column], width);
  }
  for (const auto& cells : table) fmt::print("{}\n", fmt::join(cells, "  "));
}

void PrintRows(std::span<const client::HostArray> arrays) {
  const ArraySpec& spec = arrays[0].spec();
  for (int64_t row = 0; row < spec.rows; ++row) {
    std::string line;
    for (const client::HostArray& array : arrays) {
      for (int64_t column = 0; column < spec.width; ++column) {
        if (!line.empty()) line += column == 0 ? '\t' : ' ';
        line += TextOf(array, row * spec.width + column);
      }
    }
    fmt::print("{}\n", line);
  }
}

Json ToJson(const ArraySpec& spec) {
  return {{"type", NameOf(spec.dtype)}, {"shape", spec.shape()}};
}

Json ToJson(const client::HostArray& array) {
  const ArraySpec& spec = array.spec();
  Json json = ToJson(spec);
  Json& values = json["values"] = Json::array();
  for (int64_t row = 0; row < spec.rows; ++row) {
    Json& list = spec.rank == 1 ? values : values.emplace_back(Json::array());
    for (int64_t column = 0; column < spec.width; ++column) {
      list.push_back(JsonOf(array, row * spec.width + column));
    }
  }
  return json;
}

Json ToJson(const client::Buffer& buffer) {
  return {{"id", buffer.id},
          {"name", buffer.name.empty() ? Json() : Json(buffer.name)},
          {"type", NameOf(buffer.spec.dtype)},
          {"shape", buffer.spec.shape()},
          {"bytes", buffer.spec.bytes()},
          {"ttl_seconds", buffer.ttl == client::kForever ? Json() : Json(InSeconds(buffer.ttl))},
          {"preloaded", buffer.preloaded},
          {"devices", buffer.devices},
          {"server", buffer.server}};
}

Json ToJson(const client::Execution& execution) {
  return {{"device", execution.device},
          {"device_uuid", execution.device_uuid},
          {"seconds",
           {{"queue", InSeconds(execution.queue)},
            {"transfer", InSeconds(execution.transfer)},
            {"kernel", InSeconds(execution.kernel)},
            {"total", InSeconds(execution.total)}}}};
}

client::Progress ProgressBar::callback() {
  if (isatty(STDERR_FILENO) == 0) return nullptr;
  return [this](int64_t done_bytes, int64_t total_bytes) {
    if (done_bytes == total_bytes) return Clear();
    constexpr int kCells = 40;
    fmt::print(stderr, "\r[{:{}}] {} of {} MiB",
               std::string(kCells * done_bytes / total_bytes, '#'), kCells, done_bytes >> 20,
               total_bytes >> 20);
    drawn_ = true;
  };
}

void ProgressBar::Clear() {
  if (std::exchange(drawn_, false)) std::fputs("\r\033[K", stderr);
}

}  // namespace segreduce::cli
