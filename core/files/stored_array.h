#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "core/files/array_reader.h"
#include "core/files/input_file.h"

namespace segreduce {

// How an array lies in a file.
struct StoredArray {
  DType dtype = DType::kF32;
  std::vector<int64_t> shape;
  int64_t offset_bytes = 0;
  bool is_bool = false;
  bool big_endian = false;
  bool fortran_order = false;  // The first index varies fastest.
};

// Flattens a shape of any rank. The failure's message completes "<the array> ...".
absl::StatusOr<ArraySpec> FlatSpecOf(const StoredArray& array);

// Fails if the shape is no array's, or if the file is too short for it.
absl::StatusOr<std::unique_ptr<ArrayReader>> OpenStoredArray(std::shared_ptr<InputFile> file,
                                                             StoredArray array);

}  // namespace segreduce
