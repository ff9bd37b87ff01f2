#pragma once

#include <cstdint>
#include <string>

#include "tests/core/contract/numbers.h"

namespace segreduce::testing {

// A valid case with about `elements` items times columns, drawn from the seed alone. It crosses
// operations, segment forms and shapes, widths, gathers and weights, and favours sizes at the edges
// of tiles.
Case RandomCase(DType dtype, int64_t elements, uint64_t seed);

std::string Describe(const Case& job);

}  // namespace segreduce::testing
