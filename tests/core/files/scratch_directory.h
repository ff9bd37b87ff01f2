#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <vector>

#include "core/files/array_reader.h"
#include "tests/support/status_matchers.h"

namespace segreduce {

// A fixture with an empty directory of its own.
class ScratchDirectory : public testing::Test {
 protected:
  ScratchDirectory() { std::filesystem::create_directories(directory_); }
  ~ScratchDirectory() override { std::filesystem::remove_all(directory_); }

  std::filesystem::path Save(const std::string& name, const std::string& bytes) const {
    std::ofstream(directory_ / name, std::ios::binary) << bytes;
    return directory_ / name;
  }
  static std::string Load(const std::filesystem::path& path) {
    std::ifstream file(path, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  const std::filesystem::path directory_ =
      std::filesystem::path(testing::TempDir()) / ("segreduce-files-" + std::to_string(getpid()));
};

template <typename T>
std::string BytesOf(const std::vector<T>& elements) {
  return {reinterpret_cast<const char*>(elements.data()), elements.size() * sizeof(T)};
}

inline std::string Contents(ArrayReader& reader) { return BytesOf(Must(ReadAll(reader))); }

}  // namespace segreduce
