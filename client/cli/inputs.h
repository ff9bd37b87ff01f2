#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/cpp/client.h"

namespace segreduce::cli {

// An integer if `text` is one that 64 bits hold, else a floating number.
std::optional<Scalar> ParseNumber(std::string_view text);

// Finds a buffer by its name or its id. The @ is optional.
absl::StatusOr<client::Buffer> FindBuffer(const client::Client& client, std::string_view text);
// Likewise, with an optional [a:b] at the end.
absl::StatusOr<client::BufferRows> FindRows(const client::Client& client, std::string_view text);

// Turns arguments into inputs, and owns the memory that those view.
class InputLoader {
 public:
  explicit InputLoader(const client::Client& client) : client_(client) {}

  // `text` is @buffer, a list of numbers, or the path of a .npy file. A list is i64 or u64 where
  // that holds it and otherwise f64, unless `floating_type` is given. A large file becomes a
  // source.
  absl::StatusOr<client::Input> Load(const std::string& text,
                                     std::optional<DType> floating_type = std::nullopt);

 private:
  client::Input FromList(const std::vector<Scalar>& numbers, std::optional<DType> floating_type);
  absl::StatusOr<client::Input> FromFile(const std::string& path);

  const client::Client& client_;
  std::deque<std::vector<std::byte>> arrays_;
};

}  // namespace segreduce::cli
