#include "client/cli/output_file.h"

#include <fmt/format.h>
#include <zip.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "client/cli/interrupt.h"

namespace segreduce::cli {
namespace {

absl::Status CannotWrite(const std::filesystem::path& path, const char* why) {
  return Error(reason::kBadFile, fmt::format("{}: {}", path.string(), why));
}

}  // namespace

OutputFile::~OutputFile() {
  writers_.clear();
  std::error_code ignored;
  if (!staging_.empty()) std::filesystem::remove_all(staging_, ignored);
}

absl::StatusOr<client::ArraySink> OutputFile::Add(const std::string& name, const ArraySpec& spec) {
  SEGREDUCE_RETURN_IF_ERROR(CheckInterrupt());
  if (is_archive() && staging_.empty()) {
    std::string pattern = path_.parent_path() / ".segreduce-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) return CannotWrite(path_, std::strerror(errno));
    staging_ = pattern;
  }
  members_.push_back(name + ".npy");
  SEGREDUCE_ASSIGN_OR_RETURN(auto writer,
                             CreateNpy(is_archive() ? staging_ / members_.back() : path_, spec));
  NpyWriter* added = writers_.emplace_back(std::move(writer)).get();
  return [added](std::span<const std::byte> next) {
    SEGREDUCE_RETURN_IF_ERROR(CheckInterrupt());
    return added->Append(next);
  };
}

absl::Status OutputFile::Finish() {
  for (const auto& writer : writers_) SEGREDUCE_RETURN_IF_ERROR(writer->Finish());
  return is_archive() ? WriteArchive() : absl::OkStatus();
}

// libzip writes to a file of its own, and renames that when it closes.
absl::Status OutputFile::WriteArchive() const {
  int code = 0;
  zip_t* archive = zip_open(path_.c_str(), ZIP_CREATE | ZIP_TRUNCATE, &code);
  if (archive == nullptr) {
    zip_error_t error;
    zip_error_init_with_code(&error, code);
    absl::Status status = CannotWrite(path_, zip_error_strerror(&error));
    zip_error_fini(&error);
    return status;
  }
  const auto add = [&](const std::string& member) {
    zip_source_t* source = zip_source_file(archive, (staging_ / member).c_str(), 0, 0);
    const zip_int64_t index = source ? zip_file_add(archive, member.c_str(), source, 0) : -1;
    if (index < 0) zip_source_free(source);
    return index >= 0 && zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0;
  };
  if (std::ranges::all_of(members_, add) && zip_close(archive) == 0) return absl::OkStatus();
  absl::Status status = CannotWrite(path_, zip_strerror(archive));
  zip_discard(archive);
  return status;
}

}  // namespace segreduce::cli
