#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "proto/labels.h"

namespace segreduce::cli {

// A column of moments in ISO 8601, or of lengths of time such as 90s, 2d or 3M. The whole column
// has the fewest digits that keep each entry exact, so midnights alone are dates.
absl::StatusOr<std::vector<std::string>> TicksAsText(const LabelColumn& column);

}  // namespace segreduce::cli
