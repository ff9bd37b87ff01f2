#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "client/cpp/host_array.h"
#include "core/files/npy.h"

namespace segreduce::cli {

// A .npy file of one array or, if the path ends in .npz, an archive of several. Nothing changes at
// the path until Finish succeeds.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path) : path_(std::move(path)) {}
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  bool is_archive() const { return path_.extension() == ".npz"; }
  absl::StatusOr<client::ArraySink> Add(const std::string& name, const ArraySpec& spec);
  absl::Status Finish();

 private:
  absl::Status WriteArchive() const;

  const std::filesystem::path path_;
  // An archive's members wait here, beside it, since they may not fit in memory.
  std::filesystem::path staging_;
  std::vector<std::string> members_;
  std::vector<std::unique_ptr<NpyWriter>> writers_;
};

}  // namespace segreduce::cli
