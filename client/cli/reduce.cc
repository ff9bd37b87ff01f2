#include <fmt/format.h>

#include <algorithm>

#include "client/cli/commands.h"
#include "client/cli/inputs.h"
#include "client/cli/operations.h"
#include "client/cli/output_file.h"
#include "client/cli/print.h"
#include "client/cli/sources.h"
#include "core/job/shape.h"
#include "proto/status.h"

namespace segreduce::cli {
namespace {

using client::Segments;

absl::StatusOr<std::vector<Operation>> OperationsOf(const ReduceArguments& arguments) {
  Operation defaults = arguments.defaults;
  for (const auto& [name, text] : {std::pair{"fill", arguments.fill},
                                   {"q", arguments.q},
                                   {"interpolation", arguments.interpolation}}) {
    if (const absl::Status set = text ? SetOption(name, *text, defaults) : absl::OkStatus();
        !set.ok()) {
      return absl::InvalidArgumentError("--" + std::string(set.message()));
    }
  }
  std::vector<Operation> operations;
  for (const std::string& word : arguments.operations) {
    if (std::ranges::count(arguments.operations, word) > 1) {
      return absl::InvalidArgumentError(fmt::format("--op {} is given twice", Printable(word)));
    }
    SEGREDUCE_ASSIGN_OR_RETURN(Operation operation, ParseOperation(word, defaults));
    // Beside other results, positions and counts stay whole.
    const bool stays_whole =
        arguments.operations.size() > 1 && InfoOf(operation.op).result == ResultRule::kPosition;
    if (!operation.result_type && !stays_whole) operation.result_type = arguments.out_dtype;
    operations.push_back(operation);
  }
  if (arguments.q) SEGREDUCE_RETURN_IF_ERROR(CheckIsRead("q", operations));
  if (arguments.interpolation) SEGREDUCE_RETURN_IF_ERROR(CheckIsRead("interpolation", operations));
  if (defaults.absolute && std::ranges::none_of(operations, GivesPosition, &Operation::op)) {
    return absl::InvalidArgumentError("--absolute goes only with argmin and argmax");
  }
  return operations;
}

// Null for a buffer, whose shape cannot be changed.
ArraySpec* LocalSpecOf(client::Input& input) {
  if (auto* source = std::get_if<client::ArraySource>(&input)) return &source->spec;
  auto* array = std::get_if<ArrayView>(&input);
  return array != nullptr ? &array->spec : nullptr;
}

// Makes a segment of each row of the indices, and flattens them, their weights and their mask.
absl::StatusOr<Segments> SegmentsOfRows(client::Call& call) {
  ArraySpec* const indices = LocalSpecOf(call.indices->array);
  if (indices == nullptr || indices->rank != 2) {
    return Error(reason::kMissingField,
                 "give --offsets, --ranges, --lengths, --fixed-length, --segment-ids, --by or "
                 "--window, unless --indices is a "
                 "file or list with a row for each segment");
  }
  const ArraySpec rows = *indices;
  for (ArraySpec* spec : {indices, call.weights ? LocalSpecOf(*call.weights) : nullptr,
                          call.where ? LocalSpecOf(*call.where) : nullptr}) {
    if (spec != nullptr && spec->shape() == rows.shape()) *spec = {spec->dtype, spec->elements()};
  }
  return Segments::FixedLength(rows.width);
}

// The highest id plus one. The ids are no source.
absl::StatusOr<int64_t> CountSegments(const client::Client& client, const client::Input& ids) {
  const auto* rows = std::get_if<client::BufferRows>(&ids);
  SEGREDUCE_ASSIGN_OR_RETURN(const ArraySpec spec,
                             rows != nullptr ? rows->Spec() : std::get<ArrayView>(ids).spec);
  SEGREDUCE_RETURN_IF_ERROR(CheckIntegral(spec, NameOf(Role::kSegmentIds)));
  if (spec.rows == 0) return 0;
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Reply reply,
                             client.Reduce({ids, Segments::FixedLength(spec.rows), {{Op::kMax}}}));
  const uint64_t highest = Integers(reply.results[0].view()).Unchecked(0);
  if (IsSignedInteger(spec.dtype) && highest > INT64_MAX) return 0;
  return static_cast<int64_t>(std::min<uint64_t>(highest, INT64_MAX - 1)) + 1;
}

absl::StatusOr<Segments> SegmentsOf(const ReduceArguments& arguments, const client::Client& client,
                                    InputLoader& loader, client::Call& call) {
  if (arguments.segment_ids) {
    const WantedType type{.read_twice = !arguments.num_segments};
    SEGREDUCE_ASSIGN_OR_RETURN(const client::Input ids, loader.Load(*arguments.segment_ids, type));
    if (arguments.num_segments) return Segments::Ids(ids, *arguments.num_segments);
    SEGREDUCE_ASSIGN_OR_RETURN(const int64_t count, CountSegments(client, ids));
    return Segments::Ids(ids, count);
  }
  if (arguments.by) {
    SEGREDUCE_ASSIGN_OR_RETURN(const client::Buffer grouping, FindBuffer(client, *arguments.by));
    return client::GroupedBy(grouping);
  }
  if (arguments.window) return Segments::Window(*arguments.window);
  if (arguments.offsets) {
    SEGREDUCE_ASSIGN_OR_RETURN(const client::Input offsets, loader.Load(*arguments.offsets));
    return Segments::Offsets(offsets);
  }
  if (arguments.lengths) {
    SEGREDUCE_ASSIGN_OR_RETURN(const client::Input lengths, loader.Load(*arguments.lengths));
    return Segments::Lengths(lengths);
  }
  if (arguments.fixed_length) return Segments::FixedLength(*arguments.fixed_length);
  if (arguments.ranges.empty()) return SegmentsOfRows(call);
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Input begins, loader.Load(arguments.ranges[0]));
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Input ends, loader.Load(arguments.ranges[1]));
  return Segments::Ranges(begins, ends);
}

DType TypeOf(const client::Input& input) {
  if (const auto* rows = std::get_if<client::BufferRows>(&input)) return rows->buffer.spec.dtype;
  if (const auto* source = std::get_if<client::ArraySource>(&input)) return source->spec.dtype;
  return std::get<ArrayView>(input).spec.dtype;
}

absl::StatusOr<client::Call> CallOf(const ReduceArguments& arguments, const client::Client& client,
                                    InputLoader& loader) {
  client::Call call;
  SEGREDUCE_ASSIGN_OR_RETURN(call.operations, OperationsOf(arguments));
  // Weights need floating values, and a list has no type of its own.
  const auto list_type = arguments.weights ? std::optional(DType::kF64) : std::nullopt;
  SEGREDUCE_ASSIGN_OR_RETURN(call.values, loader.Load(arguments.values, {list_type}));
  if (arguments.indices) {
    SEGREDUCE_ASSIGN_OR_RETURN(const client::Input indices, loader.Load(*arguments.indices));
    call.indices.emplace(indices);
  }
  if (arguments.padding.size() > 1) {
    return absl::InvalidArgumentError("a reduce has only one --padding-index");
  }
  if (!arguments.padding.empty()) call.padding_index = arguments.padding[0];
  if (arguments.weights) {
    const DType type = ResultType(Op::kMean, TypeOf(call.values));
    SEGREDUCE_ASSIGN_OR_RETURN(
        call.weights, loader.Load(*arguments.weights, {.of_list = type, .may_round = true}));
  }
  if (arguments.where) {
    SEGREDUCE_ASSIGN_OR_RETURN(call.where, loader.Load(*arguments.where, {DType::kU8}));
  }
  SEGREDUCE_ASSIGN_OR_RETURN(call.segments, SegmentsOf(arguments, client, loader, call));
  return call;
}

}  // namespace

absl::Status Reduce(const Session& session, const ReduceArguments& arguments) {
  const std::vector<std::string>& names = arguments.operations;
  OutputFile file(arguments.output);
  if (!arguments.output.empty()) SEGREDUCE_RETURN_IF_ERROR(file.CheckHolds(names.size()));
  SEGREDUCE_ASSIGN_OR_RETURN(const auto client, session.NewClient());
  InputLoader loader(client);
  SEGREDUCE_ASSIGN_OR_RETURN(const client::Call call, CallOf(arguments, client, loader));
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
    if (session.json) PrintResults(results, ToJson(reply.execution));
  } else if (!arguments.output.empty()) {
    const auto open = [&](size_t i, const ArraySpec& spec) {
      const std::vector<int64_t> row_shape = RowShapeFor(spec, call.values);
      results[names[i]] = ToJson(spec, row_shape);
      return file.Add(names[i], spec, row_shape);
    };
    SEGREDUCE_ASSIGN_OR_RETURN(const auto execution, client.ReduceInto(call, open, options));
    SEGREDUCE_RETURN_IF_ERROR(file.Finish(ToJson(execution)));
    if (session.json) PrintResults(results, ToJson(execution));
  } else {
    SEGREDUCE_ASSIGN_OR_RETURN(const auto reply, client.Reduce(call, options));
    Output output{.report = ToJson(reply.execution)};
    for (size_t i = 0; i < names.size(); ++i) {
      const ArraySpec& spec = reply.results[i].spec();
      output.arrays.push_back(
          {names[i], spec, RowShapeFor(spec, call.values), SourceOf(reply.results[i])});
    }
    return PrintOutput(output, session.json);
  }
  return absl::OkStatus();
}

}  // namespace segreduce::cli
