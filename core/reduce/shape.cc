#include "core/reduce/shape.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "core/reduce/error.h"

namespace segreduce {
namespace {

absl::Status CheckSpec(const ArraySpec& spec, std::string_view field) {
  if (spec.rows < 0 || spec.width < 1 || (spec.rank == 1 && spec.width != 1)) {
    return Error(reason::kShapeMismatch,
                 fmt::format("{} is {}; it needs a whole number of rows, each at least 1 wide",
                             field, ToString(spec)));
  }
  const int64_t most_elements = kMaxArrayBytes / SizeOf(spec.dtype);
  if (spec.width > most_elements || spec.rows > most_elements / spec.width) {
    return Error(reason::kShapeMismatch,
                 fmt::format("{} is {}, whose size overflows", field, ToString(spec)));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> CountSegments(const BasicSegments<ArrayView>& segments, int64_t items) {
  const bool fixed = segments.form == SegmentForm::kFixedLength;
  const bool ranges = segments.form == SegmentForm::kRanges;
  if (segments.array.has_value() == fixed || segments.ends.has_value() != ranges) {
    return Error(reason::kMissingField, "segments must have exactly the arrays of their form");
  }
  if (fixed) {
    if (segments.fixed_length > 0 && items % segments.fixed_length == 0) {
      return items / segments.fixed_length;
    }
    return Error(reason::kShapeMismatch,
                 fmt::format("fixed_length is {}; it must be positive and divide the {} items",
                             segments.fixed_length, items));
  }
  const int64_t count = segments.array->spec.rows;
  if (ranges && segments.ends->spec.rows != count) {
    return Error(reason::kShapeMismatch,
                 fmt::format("ranges has {} begins but {} ends", count, segments.ends->spec.rows));
  }
  if (segments.form != SegmentForm::kOffsets) return count;
  if (count > 0) return count - 1;
  return Error(reason::kShapeMismatch, "offsets is empty; N segments need N + 1 offsets");
}

absl::Status CheckWeights(const ArraySpec& weights, DType values, int64_t items) {
  if (IsInteger(values)) {
    return Error(reason::kUnsupported,
                 fmt::format("weights need floating values, not {}", NameOf(values)));
  }
  const ArraySpec wanted{ResultType(Op::kSum, values), items};
  if (weights == wanted) return absl::OkStatus();
  return Error(weights.dtype == wanted.dtype ? reason::kShapeMismatch : reason::kUnsupported,
               fmt::format("weights is {}, but {} items of {} need {}", ToString(weights), items,
                           NameOf(values), ToString(wanted)));
}

absl::Status CheckOperation(const Job& job, size_t position) {
  const Operation& operation = job.operations[position];
  const DType values = job.values.spec.dtype;
  const auto refuse = [&](std::string_view why) {
    return Error(reason::kUnsupported,
                 fmt::format("operations[{}] ({}) {}", position, NameOf(operation.op), why));
  };
  if (job.weights && !InfoOf(operation.op).allows_weights) return refuse("takes no weights");
  if (operation.ddof < 0) return refuse(fmt::format("has a negative ddof, {}", operation.ddof));
  if (EmptyResultBits(operation, values)) return absl::OkStatus();
  return refuse(
      fmt::format("has fill {}, which its {} result cannot hold exactly",
                  std::visit([](auto fill) { return fmt::to_string(fill); }, *operation.fill),
                  NameOf(ResultType(operation.op, values))));
}

}  // namespace

absl::StatusOr<ArraySpec> MakeArraySpec(DType dtype, std::span<const int64_t> shape,
                                        std::string_view field) {
  if (shape.size() != 1 && shape.size() != 2) {
    return Error(reason::kShapeMismatch,
                 fmt::format("{} has {} dimensions; its shape must be [n] or [n, width]", field,
                             shape.size()));
  }
  const ArraySpec spec{dtype, shape[0], shape.size() == 2 ? shape[1] : 1,
                       static_cast<int>(shape.size())};
  SEGREDUCE_RETURN_IF_ERROR(CheckSpec(spec, field));
  return spec;
}

absl::Status CheckIntegral(const ArraySpec& spec, std::string_view field) {
  if (!IsInteger(spec.dtype)) {
    return Error(
        reason::kOffsetTypeNotIntegral,
        fmt::format("{} has type {}; it needs an integer type", field, NameOf(spec.dtype)));
  }
  if (spec.rank == 1) return absl::OkStatus();
  return Error(reason::kShapeMismatch,
               fmt::format("{} is {}; it must have one dimension", field, ToString(spec)));
}

absl::StatusOr<JobShape> ShapeOf(const Job& job) {
  absl::Status status;
  ForEachOperand(job, [&](std::string_view field, const ArrayView& array) {
    status.Update(CheckSpec(array.spec, field));
    if (field != "values" && field != "weights") status.Update(CheckIntegral(array.spec, field));
  });
  SEGREDUCE_RETURN_IF_ERROR(status);

  const ArraySpec& values = job.values.spec;
  JobShape shape;
  shape.items = job.indices ? job.indices->array.spec.rows : values.rows;
  SEGREDUCE_ASSIGN_OR_RETURN(shape.segments, CountSegments(job.segments, shape.items));
  if (job.weights) {
    SEGREDUCE_RETURN_IF_ERROR(CheckWeights(job.weights->spec, values.dtype, shape.items));
  }
  if (job.operations.empty()) return Error(reason::kMissingField, "operations is empty");
  for (size_t i = 0; i < job.operations.size(); ++i) {
    SEGREDUCE_RETURN_IF_ERROR(CheckOperation(job, i));
    const ArraySpec result{ResultType(job.operations[i].op, values.dtype), shape.segments,
                           values.width, values.rank};
    if (result.rows > (kMaxArrayBytes - shape.result_bytes) / result.row_bytes()) {
      return Error(reason::kLimitExceeded,
                   fmt::format("results of {} are larger than any memory", ToString(result)));
    }
    shape.results.push_back(result);
    shape.result_bytes += result.bytes();
  }
  return shape;
}

std::string ToString(const ArraySpec& spec) {
  return fmt::format("{}[{}]", NameOf(spec.dtype), fmt::join(spec.shape(), ", "));
}

}  // namespace segreduce
