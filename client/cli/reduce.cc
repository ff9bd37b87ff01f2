#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "client/cli/commands.h"
#include "client/cli/inputs.h"
#include "client/cli/output_file.h"
#include "client/cli/print.h"

namespace segreduce::cli {
namespace {

using client::Segments;

absl::StatusOr<std::vector<Operation>> OperationsOf(const ReduceArguments& arguments) {
  const std::optional<Scalar> fill = arguments.fill ? ParseNumber(*arguments.fill) : std::nullopt;
  if (arguments.fill && !fill) {
    return absl::InvalidArgumentError(fmt::format("--fill '{}' is not a number", *arguments.fill));
  }
  std::vector<Operation> operations;
  for (const std::string& name : arguments.operations) {
    if (std::ranges::count(arguments.operations, name) > 1) {
      return absl::InvalidArgumentError(fmt::format("--op {} is given twice", name));
    }
    operations.push_back({*ParseOp(name), fill, arguments.skip_nan, arguments.ddof});
  }
  return operations;
}

absl::StatusOr<Segments> SegmentsOf(const ReduceArguments& arguments, InputLoader& loader) {
  if (arguments.offsets) {
    SEGREDUCE_ASSIGN_OR_RETURN(const client::Input offsets, loader.Load(*arguments.offsets));
    return Segments::Offsets(offsets);
  }
  if (arguments.lengths) {
    SEGREDUCE_ASSIGN_OR_RETURN(const client::Input lengths, loader.Load(*arguments.lengths));
    return Segments::Lengths(lengths);
  }
  if (arguments.ranges.empty()) return Segments::FixedLength(arguments.fixed_length);
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Input begins, loader.Load(arguments.ranges[0]));
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Input ends, loader.Load(arguments.ranges[1]));
  return Segments::Ranges(begins, ends);
}

DType TypeOf(const client::Input& input) {
  if (const auto* rows = std::get_if<client::BufferRows>(&input)) return rows->buffer.spec.dtype;
  if (const auto* source = std::get_if<client::ArraySource>(&input)) return source->spec.dtype;
  return std::get<ArrayView>(input).spec.dtype;
}

absl::StatusOr<client::Call> CallOf(const ReduceArguments& arguments, InputLoader& loader) {
  client::Call call;
  SEGREDUCE_ASSIGN_OR_RETURN(call.operations, OperationsOf(arguments));
  // Weights need floating values, and a list has no type of its own.
  const auto list_type = arguments.weights ? std::optional(DType::kF64) : std::nullopt;
  SEGREDUCE_ASSIGN_OR_RETURN(call.values, loader.Load(arguments.values, list_type));
  SEGREDUCE_ASSIGN_OR_RETURN(call.segments, SegmentsOf(arguments, loader));
  if (arguments.indices) {
    SEGREDUCE_ASSIGN_OR_RETURN(const client::Input indices, loader.Load(*arguments.indices));
    call.indices.emplace(indices);
  }
  if (arguments.weights) {
    const DType type = ResultType(Op::kMean, TypeOf(call.values));
    SEGREDUCE_ASSIGN_OR_RETURN(call.weights, loader.Load(*arguments.weights, type));
  }
  return call;
}

void PrintReport(const Json& results, const client::Execution& execution) {
  Json report = {{"results", results}};
  report.update(ToJson(execution));
  PrintJson(report);
}

}  // namespace

absl::Status Reduce(const Session& session, const ReduceArguments& arguments) {
  const std::vector<std::string>& names = arguments.operations;
  OutputFile file(arguments.output);
  if (!arguments.output.empty() && names.size() > 1 && !file.is_archive()) {
    return absl::InvalidArgumentError("with several --op, --output must end in .npz");
  }
  SEGREDUCE_ASSIGN_OR_RETURN(const auto client,
                             client::Client::Create(session.addresses, session.options));
  InputLoader loader(client);
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Call call, CallOf(arguments, loader));
  ProgressBar bar;
  client::CallOptions options = arguments.options;
  options.progress = bar.callback();
  Json results = Json::object();

  if (arguments.keep) {
    SEGREDUCE_ASSIGN_OR_RETURN(const auto reply, client.ReduceAndKeep(call, options));
    for (size_t i = 0; i < names.size(); ++i) {
      results[names[i]] = ToJson(reply.results[i]);
      if (!session.json) fmt::print("{}\t@{}\n", names[i], reply.results[i].id);
    }
    if (session.json) PrintReport(results, reply.execution);
  } else if (!arguments.output.empty()) {
    const auto open = [&](size_t i, const ArraySpec& spec) {
      results[names[i]] = ToJson(spec);
      return file.Add(names[i], spec);
    };
    SEGREDUCE_ASSIGN_OR_RETURN(const auto execution, client.ReduceInto(call, open, options));
    SEGREDUCE_RETURN_IF_ERROR(file.Finish());
    if (session.json) PrintReport(results, execution);
  } else {
    SEGREDUCE_ASSIGN_OR_RETURN(const auto reply, client.Reduce(call, options));
    if (session.json) {
      for (size_t i = 0; i < names.size(); ++i) results[names[i]] = ToJson(reply.results[i]);
      PrintReport(results, reply.execution);
    } else {
      if (names.size() > 1) fmt::print("{}\n", fmt::join(names, "\t"));
      PrintRows(reply.results);
    }
  }
  return absl::OkStatus();
}

}  // namespace segreduce::cli
