#include <fmt/format.h>

#include "client/cli/array_text.h"
#include "client/cli/commands.h"
#include "client/cli/inputs.h"
#include "client/cli/output_file.h"
#include "client/cli/print.h"
#include "client/cli/sources.h"
#include "client/cli/tick_text.h"
#include "proto/labels.h"

namespace segreduce::cli {
namespace {

// It takes the column's strings, and views its numbers.
absl::StatusOr<OutputArray> KeyArray(std::string name, LabelColumn& column, int64_t groups) {
  using Kind = LabelColumn::Kind;
  OutputArray array{.name = std::move(name), .spec = {column.dtype, groups}};
  if (column.kind == Kind::kNumbers) {
    array.elements = SourceOf(ArrayView(array.spec, column.elements.data()));
  } else if (column.kind == Kind::kTexts || column.kind == Kind::kBlobs) {
    array.texts = TextColumn{std::move(column.strings), column.kind == Kind::kBlobs};
  } else {
    SEGREDUCE_ASSIGN_OR_RETURN(array.texts.emplace().cells, TicksAsText(column));
  }
  return array;
}

}  // namespace

absl::Status Group(const Session& session, const GroupArguments& arguments) {
  SEGREDUCE_ASSIGN_OR_RETURN(const auto client, session.NewClient());
  InputLoader loader(client);
  client::GroupCall call;
  SEGREDUCE_ASSIGN_OR_RETURN(call.keys, loader.Load(arguments.keys));
  if (arguments.where) {
    SEGREDUCE_ASSIGN_OR_RETURN(call.where, loader.Load(*arguments.where, {DType::kU8}));
  }
  ProgressBar bar;
  client::GroupOptions options = arguments.options;
  if (options.name.starts_with('@')) options.name.erase(0, 1);
  options.progress = bar.callback();
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Buffer buffer, client.Group(call, options));
  PrintNewBuffer(buffer, session.json);
  return absl::OkStatus();
}

absl::Status ListGroups(const Session& session, const std::string& buffer,
                        const std::string& output) {
  SEGREDUCE_ASSIGN_OR_RETURN(const auto client, session.NewClient());
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Buffer grouping, FindBuffer(client, buffer));
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Groups groups, client.DownloadGroups(grouping));
  SEGREDUCE_ASSIGN_OR_RETURN(const auto label_bytes, groups.labels.As<uint8_t>());
  Output table{.report = Json::object()};
  std::vector<LabelColumn> labels;
  if (label_bytes.empty()) {
    table.arrays.push_back({"key", groups.keys.spec(), {}, SourceOf(groups.keys)});
  } else {
    SEGREDUCE_ASSIGN_OR_RETURN(labels, DecodeLabels(label_bytes, groups.keys.view()));
  }
  for (size_t i = 0; i < labels.size(); ++i) {
    const std::string name = labels.size() > 1 ? fmt::format("key_{}", i) : "key";
    SEGREDUCE_ASSIGN_OR_RETURN(table.arrays.emplace_back(),
                               KeyArray(name, labels[i], groups.keys.spec().rows));
  }
  table.arrays.push_back({"size", groups.sizes.spec(), {}, SourceOf(groups.sizes)});
  if (output.empty()) return PrintOutput(table, session.json);

  SEGREDUCE_RETURN_IF_ERROR(OutputFile(output).Write(table));
  Json results = Json::object();
  for (const OutputArray& array : table.arrays) results[array.name] = ToJson(array);
  if (session.json) PrintResults(results, table.report);
  return absl::OkStatus();
}

}  // namespace segreduce::cli
