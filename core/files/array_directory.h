#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include "absl/status/status.h"
#include "core/files/array_reader.h"

namespace segreduce {

// Calls `visit` for each array in the .npy and .safetensors files of `directory`, in order of name:
// "stem" for the first kind and "stem/tensor" for the second. Calls `warn` for each tensor, and
// each other entry that is not hidden, that it skips. Stops at the first failure, its own or
// `visit`'s, whose message then names the file.
absl::Status ForEachArrayIn(
    const std::filesystem::path& directory,
    const std::function<absl::Status(const std::string& name, ArrayReader& reader)>& visit,
    const std::function<void(const std::string& message)>& warn);

}  // namespace segreduce
