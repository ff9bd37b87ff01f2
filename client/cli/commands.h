#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/cpp/client.h"

// Each command prints its outcome to standard output, and leaves failures to its caller. Arrays and
// buffers are as the user wrote them; see InputLoader.
namespace segreduce::cli {

struct Session {
  absl::StatusOr<client::Client> NewClient() const {
    return client::Client::Create(addresses, options);
  }

  std::string addresses;
  client::ClientOptions options;
  bool json = false;
};

// What reduce and lookup both take.
struct CallArguments {
  std::optional<std::string> offsets;
  std::optional<std::string> lengths;
  std::optional<std::string> indices;
  std::optional<std::string> weights;
  std::vector<std::optional<PaddingIndex>> padding;
  std::optional<DType> out_dtype;
  std::string output;
};

struct ReduceArguments : CallArguments {
  std::string values;
  std::vector<std::string> ranges;
  std::optional<int64_t> fixed_length;
  std::optional<std::string> segment_ids;
  std::optional<int64_t> num_segments;
  std::optional<std::string> by;
  std::optional<int64_t> window;
  std::optional<std::string> where;
  std::vector<std::string> operations;  // As ParseOperation takes them.
  Operation defaults;  // For their options, but for the next three, which are as they were typed.
  std::optional<std::string> fill;
  std::optional<std::string> q;
  std::optional<std::string> interpolation;
  bool keep = false;
  client::CallOptions options;
};

struct LookupArguments : CallArguments {
  std::vector<std::string> tables;
  std::vector<Op> operations;
};

struct GroupArguments {
  std::string keys;
  std::optional<std::string> where;
  client::GroupOptions options;
};

// Who quantised the rows of an upload.
enum class Packing : uint8_t { kTorch, kFbgemm };

struct UploadArguments {
  std::string array;
  std::optional<DType> dtype;
  std::optional<Packing> packing;
  std::optional<int64_t> width;  // Of FBGEMM's rows.
  client::UploadOptions options;
};

struct TransactionArguments {
  std::vector<UploadArguments> uploads;
  std::vector<std::string> deletes;
};

struct WriteArguments {
  std::string buffer;
  std::string rows;
  std::optional<std::string> indices;
  bool add = false;
};

struct BenchReduces {
  int64_t items = 1024;
  int64_t width = 1;
  int64_t segments = 16;
  bool resident = false;
  std::optional<int> batch;
};

struct BenchLookups {
  int64_t tables = 26;
  int64_t rows = 10'000;
  int64_t width = 128;
  int64_t samples = 64;
  int64_t length = 20;
  std::optional<DType> dtype;
  Storage storage = Storage::kPlain;
};

struct BenchArguments {
  std::chrono::nanoseconds duration = std::chrono::seconds(5);
  int concurrency = 8;
  std::optional<double> calls_per_second;
  bool retry = false;
  std::optional<int> device;
  bool looks_up = false;
  BenchReduces reduces;
  BenchLookups lookups;
};

absl::Status Reduce(const Session& session, const ReduceArguments& arguments);
absl::Status Lookup(const Session& session, const LookupArguments& arguments);
absl::Status Group(const Session& session, const GroupArguments& arguments);
absl::Status ListGroups(const Session& session, const std::string& buffer,
                        const std::string& output);
absl::Status Upload(const Session& session, const UploadArguments& arguments);
absl::Status Commit(const Session& session, const TransactionArguments& arguments);
absl::Status Write(const Session& session, const WriteArguments& arguments);
absl::Status Append(const Session& session, const std::string& buffer, const std::string& rows);
absl::Status Download(const Session& session, const std::string& buffer, const std::string& output);
absl::Status ListBuffers(const Session& session);
absl::Status Delete(const Session& session, const std::vector<std::string>& buffers);
absl::Status ListDevices(const Session& session);
absl::Status CheckHealth(Session session);
absl::Status Bench(Session session, const BenchArguments& arguments);

}  // namespace segreduce::cli
