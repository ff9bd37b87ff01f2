#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "client/cli/array_text.h"
#include "core/files/npy.h"

namespace segreduce::cli {

// A file in the format that its extension names: .npz, .csv, .tsv, .txt, .json, or else .npy.
// Nothing changes at the path until Finish succeeds.
class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  // Fails if the format has no room for so many.
  absl::Status CheckHolds(size_t arrays) const;
  absl::StatusOr<client::ArraySink> Add(const std::string& name, const ArraySpec& spec,
                                        const std::vector<int64_t>& row_shape);
  // `report` is that of Output.
  absl::Status Finish(const Json& report = nullptr);
  // In place of Add and Finish, for arrays that are at hand.
  absl::Status Write(const Output& output);

 private:
  struct Format;

  std::filesystem::path StagedPath(const std::string& name) const {
    return staging_ / (name + ".npy");
  }
  absl::Status WriteArchive() const;
  absl::Status WriteText(const Output& output) const;

  const std::filesystem::path path_;
  const Format* format_ = nullptr;  // Null for .npy.
  // For any other format the arrays wait here, beside the file, since they may not fit in memory.
  std::filesystem::path staging_;
  Output output_;
  std::vector<std::unique_ptr<NpyWriter>> writers_;
};

}  // namespace segreduce::cli
