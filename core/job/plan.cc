#include "core/job/plan.h"

#include <algorithm>
#include <optional>

#include "core/ops/accumulator.h"

namespace segreduce {
namespace {

// A sum may, and a mean must not.
bool MayWrap(DType dtype) { return IsInteger(dtype) && !IsSmallInteger(dtype); }

Family FamilyOf(Op op, bool skip_nan, const Job& job) {
  switch (op) {
    case Op::kSum:
    case Op::kMean:
      if (job.weights) return Family::kWeighted;
      return skip_nan || (op == Op::kMean && MayWrap(job.values.spec.dtype)) ? Family::kTally
                                                                             : Family::kSum;
    case Op::kProd:
      return Family::kProduct;
    case Op::kMin:
    case Op::kMax:
      return Family::kExtreme;
    case Op::kArgMin:
    case Op::kArgMax:
      return Family::kArgExtreme;
    case Op::kVar:
    case Op::kStd:
      return Family::kMoments;
    case Op::kLogSumExp:
      return Family::kLogSumExp;
    default:  // Of those that have an accumulator, count is left.
      break;
  }
  return skip_nan ? Family::kTally : Family::kLength;
}

// The family that does the work of both passes at once, if there is one.
std::optional<Family> Fuse(const Pass& a, const Pass& b) {
  if (a.skip_nan != b.skip_nan || a.ddof != b.ddof) return std::nullopt;
  if (a.family == b.family && a.largest == b.largest) return a.family;
  const auto [low, high] = std::minmax(a.family, b.family);
  if (low == Family::kLength && (high == Family::kSum || high == Family::kTally ||
                                 high == Family::kWeighted || high == Family::kSummary)) {
    return high;
  }
  const auto in_summary = [](Family family) {
    return family == Family::kSum || family == Family::kExtreme || family == Family::kSummary;
  };
  if (!a.skip_nan && in_summary(low) && in_summary(high)) return Family::kSummary;
  return std::nullopt;
}

}  // namespace

std::vector<Pass> PlanPasses(const Job& job, std::span<void* const> results) {
  const DType dtype = job.values.spec.dtype;
  std::vector<Pass> passes;
  const auto add = [&](const Operation& operation, void* result) {
    const bool skip_nan = operation.skip_nan && !IsInteger(dtype);
    const Family family = FamilyOf(operation.op, skip_nan, job);
    const Pass alone{family,
                     skip_nan,
                     IsSignedInteger(dtype),
                     operation.op == Op::kMax || operation.op == Op::kArgMax,
                     0,
                     family == Family::kMoments ? operation.ddof : 0};
    const int slot = static_cast<int>(operation.op);
    auto pass = std::ranges::find_if(passes, [&](const Pass& other) {
      return (other.wanted >> slot & 1) == 0 && Fuse(other, alone);
    });
    if (pass == passes.end()) pass = passes.insert(pass, alone);
    pass->family = *Fuse(*pass, alone);
    pass->wanted |= 1U << slot;
    pass->outputs[slot] = {result, *EmptyResultBits(operation, dtype)};
  };
  // Counts go last, to ride on whatever pass the others need.
  for (const bool counts : {false, true}) {
    for (size_t i = 0; i < results.size(); ++i) {
      if ((job.operations[i].op == Op::kCount) == counts) add(job.operations[i], results[i]);
    }
  }
  return passes;
}

}  // namespace segreduce
