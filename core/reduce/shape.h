#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "core/reduce/job.h"

namespace segreduce {

// No array, and no job's results together, may be larger. Sums of many such sizes fit in 64 bits.
inline constexpr int64_t kMaxArrayBytes = int64_t{1} << 56;

// Checks the rank, the signs and the size of a shape from outside. Errors name `field`.
absl::StatusOr<ArraySpec> MakeArraySpec(DType dtype, std::span<const int64_t> shape,
                                        std::string_view field);

// Refuses an array that cannot hold positions: one of a floating type, or of rank 2.
absl::Status CheckIntegral(const ArraySpec& spec, std::string_view field);

// Checks every rule that needs no element, and reads none.
absl::StatusOr<JobShape> ShapeOf(const Job& job);

// Such as "f32[100, 8]".
std::string ToString(const ArraySpec& spec);

}  // namespace segreduce
