#include "core/pool/exec/bound_lookup.h"

#include <fmt/format.h>

#include <array>

#include "core/base/error.h"

namespace segreduce {

absl::StatusOr<BoundLookup> BoundLookup::Bind(const BasicLookupJob<Operand>& job,
                                              const std::string& tenant, BufferTable& table) {
  // In the order of MapOperands.
  const std::array roles = {Role::kIndices,
                            job.form == SegmentForm::kOffsets ? Role::kOffsets : Role::kLengths,
                            Role::kWeights};
  std::vector<const Operand*> operands;
  operands.reserve(job.features.size() + roles.size());
  for (const BasicFeature<Operand>& feature : job.features) {
    if (!std::holds_alternative<BufferSlice>(feature.table)) {
      return Error(reason::kUnsupported, TableField(operands.size()) + " must be a buffer");
    }
    operands.push_back(&feature.table);
  }
  operands.push_back(&job.indices);
  operands.push_back(&job.bags);
  if (job.weights) operands.push_back(&*job.weights);
  const auto field_of = [&](size_t position) -> std::string {
    const size_t features = job.features.size();
    return position < features ? TableField(position) : NameOf(roles.at(position - features));
  };
  SEGREDUCE_ASSIGN_OR_RETURN(BoundOperands found, BindOperands(operands, field_of, tenant, table));
  for (size_t i = 0; i < operands.size(); ++i) {
    // Naming each of many tables would slow every call.
    if (!CheckIsArray(found.operands[i], "").ok())
      return CheckIsArray(found.operands[i], field_of(i));
  }

  BoundLookup bound;
  bound.buffers = std::move(found.buffers);
  auto next = found.operands.begin();
  bound.inputs = MapOperands(job, [&](const Operand&) { return *next++; });
  bound.outline = MapOperands(bound.inputs, [](const BoundOperand& input) { return input.array; });
  SEGREDUCE_ASSIGN_OR_RETURN(bound.shape, ShapeOf(bound.outline));
  return bound;
}

std::string TableField(size_t feature) { return fmt::format("features[{}].table", feature); }

}  // namespace segreduce
