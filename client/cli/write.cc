// Changes the rows of a buffer.

#include <fmt/format.h>

#include "client/cli/commands.h"
#include "client/cli/inputs.h"
#include "client/cli/print.h"

namespace segreduce::cli {
namespace {

// In the buffer's type. As many numbers as it is wide are one row, even without brackets.
absl::StatusOr<LocalArray> RowsFor(const client::Buffer& buffer, const std::string& text,
                                   InputLoader& loader) {
  absl::StatusOr<LoadedArray> loaded = loader.LoadLocal(text, buffer.spec.dtype);
  SEGREDUCE_RETURN_IF_ERROR(loaded.status());
  const auto make_row = [&](auto& rows) {
    if (rows.spec.rank == 1 && rows.spec.rows == buffer.spec.width) {
      rows.spec = buffer.spec.WithRows(1);
    }
  };
  std::visit(make_row, loaded->array);
  return std::move(loaded->array);
}

}  // namespace

absl::Status Write(const Session& session, const WriteArguments& arguments) {
  SEGREDUCE_ASSIGN_OR_RETURN(const auto client, session.NewClient());
  SEGREDUCE_ASSIGN_OR_RETURN(const client::BufferRows target, FindRows(client, arguments.buffer));
  // All the rows are checked before any is sent, so that a refused write changes nothing.
  InputLoader loader(client, InputLoader::LargeFiles::kRead);
  SEGREDUCE_ASSIGN_OR_RETURN(const LocalArray loaded,
                             RowsFor(target.buffer, arguments.rows, loader));
  const auto& rows = std::get<ArrayView>(loaded);
  ProgressBar bar;
  const client::TransferOptions options{.progress = bar.callback()};
  if (arguments.indices) {
    if (target.begin != 0 || target.end) {
      return absl::InvalidArgumentError("--indices goes with a whole buffer, not a range of rows");
    }
    SEGREDUCE_ASSIGN_OR_RETURN(const LoadedArray indices, loader.LoadLocal(*arguments.indices));
    const auto write = arguments.add ? &client::Client::AddIndexed : &client::Client::WriteIndexed;
    SEGREDUCE_RETURN_IF_ERROR(
        (client.*write)(target.buffer, std::get<ArrayView>(indices.array), rows, options));
  } else {
    SEGREDUCE_ASSIGN_OR_RETURN(const ArraySpec range, target.Spec());
    if (target.end && range.rows != rows.spec.rows) {
      return Error(reason::kShapeMismatch, fmt::format("the range has {} rows, but {} are given",
                                                       range.rows, rows.spec.rows));
    }
    const auto write = arguments.add ? &client::Client::Add : &client::Client::Write;
    SEGREDUCE_RETURN_IF_ERROR((client.*write)(target.buffer, target.begin, rows, options));
  }
  if (session.json) PrintJson(ToJson(target.buffer));
  return absl::OkStatus();
}

absl::Status Append(const Session& session, const std::string& buffer, const std::string& rows) {
  SEGREDUCE_ASSIGN_OR_RETURN(const auto client, session.NewClient());
  SEGREDUCE_ASSIGN_OR_RETURN(client::Buffer target, FindBuffer(client, buffer));
  InputLoader loader(client);
  SEGREDUCE_ASSIGN_OR_RETURN(const LocalArray loaded, RowsFor(target, rows, loader));
  ProgressBar bar;
  const client::TransferOptions options{.progress = bar.callback()};
  const auto send = [&](const auto& array) { return client.Append(target, array, options); };
  SEGREDUCE_ASSIGN_OR_RETURN(const int64_t first_row, std::visit(send, loaded));
  if (session.json) {
    PrintJson({{"first_row", first_row}, {"buffer", ToJson(target)}});
  } else {
    fmt::print("{}\n", first_row);
  }
  return absl::OkStatus();
}

}  // namespace segreduce::cli
