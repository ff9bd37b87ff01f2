#pragma once

#include <gmock/gmock.h>
#include <segreduce/client.h>
#include <unistd.h>

#include <cstdlib>
#include <numeric>

#include "tests/client/process.h"

namespace segreduce::client {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

template <typename T>
T Must(absl::StatusOr<T> outcome) {
  if (!outcome.ok()) throw std::runtime_error(outcome.status().ToString());
  return *std::move(outcome);
}

template <typename T>
std::string ReasonOf(const absl::StatusOr<T>& outcome) {
  return segreduce::ReasonOf(outcome.status());
}
using segreduce::ReasonOf;

inline std::string MessageOf(const absl::Status& status) { return std::string(status.message()); }

template <typename T>
std::vector<T> Elements(const HostArray& array) {
  const std::span<const T> elements = Must(array.As<T>());
  return {elements.begin(), elements.end()};
}

template <typename T>
std::vector<T> FirstResult(absl::StatusOr<Reply> reply) {
  return Elements<T>(Must(std::move(reply)).results[0]);
}

inline std::vector<int32_t> Iota(int64_t count, int32_t first = 0) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

inline ArraySource SourceOf(const ArrayView& array) {
  return {array.spec, [next = static_cast<const std::byte*>(array.data)](auto to) mutable {
            std::copy_n(next, to.size(), to.begin());
            next += to.size();
            return absl::OkStatus();
          }};
}

inline ArraySink SinkInto(std::string& bytes) {
  return [&bytes](std::span<const std::byte> next) {
    bytes.append(reinterpret_cast<const char*>(next.data()), next.size());
    return absl::OkStatus();
  };
}

inline std::string_view BytesOf(const ArrayView& array) {
  return {static_cast<const char*>(array.data), static_cast<size_t>(array.spec.bytes())};
}

// Its messages are small, so that modest arrays take the paths of large ones.
inline testing::ServerProcess StartDaemon(std::vector<std::string> flags = {},
                                          const std::string& address = "127.0.0.1:0") {
  const char* backend = std::getenv("SEGREDUCE_TEST_BACKEND");
  const char* programs = std::getenv("SEGREDUCE_BIN");
  flags.insert(flags.end(), {"--backend", backend != nullptr ? backend : "cpu", "--memory-limit",
                             "256MiB", "--max-message-bytes", "256KiB"});
  return testing::ServerProcess::Daemon(
      programs != nullptr ? std::string(programs) + "/segreduce-server" : SEGREDUCE_SERVER, flags,
      address);
}

class TemporaryDirectory {
 public:
  TemporaryDirectory() : path_(std::filesystem::temp_directory_path() / "segreduce-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  ~TemporaryDirectory() { std::filesystem::remove_all(path_); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  std::string path_;
};

// Each test ends by showing that it left no draft or reservation behind.
class OneDaemon : public ::testing::Test {
 protected:
  void TearDown() override {
    for (const Buffer& buffer : Must(client_.ListBuffers())) {
      EXPECT_EQ(client_.Delete(buffer), absl::OkStatus());
    }
    // The daemon lets go of a call's memory just after it answers.
    const auto used_bytes = [&] { return Must(client_.ListDevices())[0].used_bytes; };
    for (int i = 0; i < 1000 && used_bytes() > 0; ++i) usleep(10'000);
    EXPECT_EQ(used_bytes(), 0);
  }

  testing::ServerProcess daemon_ = StartDaemon();
  Client client_ = Must(Client::Create(daemon_.address()));
};

}  // namespace segreduce::client
