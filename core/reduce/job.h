#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "core/reduce/array.h"
#include "core/reduce/operation.h"

namespace segreduce {

enum class SegmentForm : uint8_t { kOffsets, kRanges, kLengths, kFixedLength };

// An array of positions or counts. Making one from floating elements does not compile; an array
// whose type is known only at run time is refused when the job is checked.
template <typename Array>
struct Integral {
  template <typename From>
    requires std::is_constructible_v<Array, const From&>
  Integral(const From& from) : array(from) {
    if constexpr (requires { typename ElementOf<From>; }) {
      static_assert(IntegerElement<ElementOf<From>>,
                    "offsets, ranges, lengths and indices must have an integer type");
    }
  }

  Array array;
};

// `Array` says where an operand is: ArrayView for memory, Operand for what a call can name.
template <typename Array>
struct BasicSegments {
  static BasicSegments Offsets(Integral<Array> offsets) {
    return {SegmentForm::kOffsets, std::move(offsets.array)};
  }
  static BasicSegments Ranges(Integral<Array> begins, Integral<Array> ends) {
    return {SegmentForm::kRanges, std::move(begins.array), std::move(ends.array)};
  }
  static BasicSegments Lengths(Integral<Array> lengths) {
    return {SegmentForm::kLengths, std::move(lengths.array)};
  }
  static BasicSegments FixedLength(int64_t length) {
    return {.form = SegmentForm::kFixedLength, .fixed_length = length};
  }

  SegmentForm form = SegmentForm::kFixedLength;
  std::optional<Array> array = std::nullopt;  // The offsets, begins or lengths.
  std::optional<Array> ends = std::nullopt;
  int64_t fixed_length = 0;
};

// One segmented reduction, as its caller states it. Nothing here has been checked.
template <typename Array>
struct BasicJob {
  Array values;
  BasicSegments<Array> segments;
  std::vector<Operation> operations;
  std::optional<Integral<Array>> indices = std::nullopt;
  std::optional<Array> weights = std::nullopt;
};

using Job = BasicJob<ArrayView>;

// Calls visit(field name, array) for each operand that the job has, values first.
template <typename AnyJob, typename Visitor>
void ForEachOperand(AnyJob& job, Visitor&& visit) {
  visit("values", job.values);
  if (job.segments.array) {
    const SegmentForm form = job.segments.form;
    visit(form == SegmentForm::kOffsets  ? "offsets"
          : form == SegmentForm::kRanges ? "ranges.begins"
                                         : "lengths",
          *job.segments.array);
  }
  if (job.segments.ends) visit("ranges.ends", *job.segments.ends);
  if (job.indices) visit("indices", job.indices->array);
  if (job.weights) visit("weights", *job.weights);
}

// The same job with convert(array) for each operand, called in the order of ForEachOperand.
template <typename Array, typename Converter>
auto MapOperands(const BasicJob<Array>& job, Converter&& convert) {
  using To = std::invoke_result_t<Converter, const Array&>;
  BasicJob<To> mapped{convert(job.values),
                      {.form = job.segments.form, .fixed_length = job.segments.fixed_length},
                      job.operations};
  if (job.segments.array) mapped.segments.array = convert(*job.segments.array);
  if (job.segments.ends) mapped.segments.ends = convert(*job.segments.ends);
  if (job.indices) mapped.indices.emplace(convert(job.indices->array));
  if (job.weights) mapped.weights = convert(*job.weights);
  return mapped;
}

// What the types and shapes of a job's operands imply.
struct JobShape {
  int64_t items = 0;
  int64_t segments = 0;
  std::vector<ArraySpec> results;  // One for each operation.
  int64_t result_bytes = 0;
};

}  // namespace segreduce
