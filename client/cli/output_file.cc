#include "client/cli/output_file.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>

#include "absl/strings/ascii.h"
#include "client/cli/interrupt.h"
#include "client/cli/sources.h"
#include "client/cli/zip_archive.h"
#include "core/files/atomic_file.h"

namespace segreduce::cli {
namespace {

absl::Status CannotWrite(const std::filesystem::path& path, const char* why) {
  return BadFile(path, fmt::format("cannot be written: {}", why));
}

}  // namespace

struct OutputFile::Format {
  std::string_view extension;
  absl::Status (*write_text)(const Output&, const TextSink&);  // Null for the archive.
};

OutputFile::OutputFile(std::filesystem::path path) : path_(std::move(path)) {
  static constexpr std::array<Format, 5> kFormats = {{{".npz", nullptr},
                                                      {".csv", WriteCsv},
                                                      {".tsv", WriteTsv},
                                                      {".txt", WritePlainText},
                                                      {".json", WriteJson}}};
  const std::string extension = absl::AsciiStrToLower(path_.extension().string());
  for (const Format& format : kFormats) {
    if (format.extension == extension) format_ = &format;
  }
}

OutputFile::~OutputFile() {
  writers_.clear();
  std::error_code ignored;
  if (!staging_.empty()) std::filesystem::remove_all(staging_, ignored);
}

absl::Status OutputFile::CheckHolds(size_t arrays) const {
  if (arrays <= 1 || format_ != nullptr) return absl::OkStatus();
  return absl::InvalidArgumentError(
      "for several arrays, --output must end in .npz, .csv, .tsv, .txt or .json");
}

absl::StatusOr<client::ArraySink> OutputFile::Add(const std::string& name, const ArraySpec& spec,
                                                  const std::vector<int64_t>& row_shape) {
  SEGREDUCE_RETURN_IF_ERROR(CheckInterrupt());
  if (format_ != nullptr && staging_.empty()) {
    std::string pattern = path_.parent_path() / ".segreduce-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) return CannotWrite(path_, std::strerror(errno));
    staging_ = pattern;
  }
  output_.arrays.push_back({name, spec, row_shape});
  SEGREDUCE_ASSIGN_OR_RETURN(
      auto writer, CreateNpy(format_ != nullptr ? StagedPath(name) : path_, spec, row_shape));
  NpyWriter* added = writers_.emplace_back(std::move(writer)).get();
  return [added](std::span<const std::byte> next) {
    SEGREDUCE_RETURN_IF_ERROR(CheckInterrupt());
    return added->Append(next);
  };
}

absl::Status OutputFile::Finish(const Json& report) {
  for (const auto& writer : writers_) SEGREDUCE_RETURN_IF_ERROR(writer->Finish());
  if (format_ == nullptr) return absl::OkStatus();
  if (format_->write_text == nullptr) return WriteArchive();
  output_.report = report;
  for (OutputArray& array : output_.arrays) {
    SEGREDUCE_ASSIGN_OR_RETURN(const std::shared_ptr<ArrayReader> reader,
                               OpenNpy(StagedPath(array.name)));
    array.elements = SourceOf(reader);
  }
  return WriteText(output_);
}

absl::Status OutputFile::Write(const Output& output) {
  SEGREDUCE_RETURN_IF_ERROR(CheckHolds(output.arrays.size()));
  if (format_ != nullptr && format_->write_text != nullptr) {
    // So that from here an interrupt leaves no partial file.
    SEGREDUCE_RETURN_IF_ERROR(CheckInterrupt());
    return WriteText(output);
  }
  for (const OutputArray& array : output.arrays) {
    if (array.texts) {
      return absl::InvalidArgumentError(
          fmt::format("{} has strings or times, so --output must end in .csv, .tsv, .txt or .json",
                      array.name));
    }
    SEGREDUCE_ASSIGN_OR_RETURN(const client::ArraySink sink,
                               Add(array.name, array.spec, array.row_shape));
    std::vector<std::byte> bytes(array.spec.bytes());
    if (bytes.empty()) continue;
    SEGREDUCE_RETURN_IF_ERROR(array.elements.read(bytes));
    SEGREDUCE_RETURN_IF_ERROR(sink(bytes));
  }
  return Finish();
}

absl::Status OutputFile::WriteText(const Output& output) const {
  AtomicFile file(path_);
  SEGREDUCE_RETURN_IF_ERROR(file.Open());
  SEGREDUCE_RETURN_IF_ERROR(
      format_->write_text(output, [&file](std::string_view text) { return file.Append(text); }));
  return file.Commit();
}

// libzip writes to a file of its own, and renames that when it closes.
absl::Status OutputFile::WriteArchive() const {
  SEGREDUCE_ASSIGN_OR_RETURN(ZipArchive archive, OpenZip(path_, ZIP_CREATE | ZIP_TRUNCATE));
  zip_t* const zip = archive.get();
  const auto add = [&](const OutputArray& array) {
    const std::filesystem::path staged = StagedPath(array.name);
    zip_source_t* source = zip_source_file(zip, staged.c_str(), 0, 0);
    const zip_int64_t index = source ? zip_file_add(zip, staged.filename().c_str(), source, 0) : -1;
    if (index < 0) zip_source_free(source);
    return index >= 0 && zip_set_file_compression(zip, index, ZIP_CM_STORE, 0) == 0;
  };
  if (!std::ranges::all_of(output_.arrays, add) || zip_close(zip) != 0) {
    return CannotWrite(path_, zip_strerror(zip));
  }
  std::ignore = archive.release();  // zip_close has freed it.
  return absl::OkStatus();
}

}  // namespace segreduce::cli
