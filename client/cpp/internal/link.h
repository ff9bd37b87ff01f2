#pragma once

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/security/credentials.h>

#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/cpp/internal/retry.h"
#include "client/cpp/options.h"
#include "proto/status.h"
#include "segreduce/v1/service.grpc.pb.h"

namespace segreduce::client {

// What all of a client's connections share.
class Settings {
 public:
  static absl::StatusOr<std::unique_ptr<Settings>> Create(const ClientOptions& options);

  const ClientOptions& options() const { return options_; }
  const std::shared_ptr<grpc::ChannelCredentials>& credentials() const { return credentials_; }
  absl::Status SetToken(std::string_view token);
  void Prepare(grpc::ClientContext& context, Deadline deadline) const;

 private:
  ClientOptions options_;
  std::shared_ptr<grpc::ChannelCredentials> credentials_;
  mutable std::mutex mutex_;
  std::string authorization_;
};

// A channel that shares no connection with any other.
class Link {
 public:
  using Stub = v1::SegreduceService::Stub;
  enum class Retries : uint8_t { kByGrpc, kByCaller };

  // Balances over what `target` resolves to. Certificates are checked against `authority`.
  Link(const Settings& settings, const std::string& target, const std::string& authority,
       Retries retries);

  template <typename Request, typename Response>
  absl::Status Call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Response*),
                    const Request& request, Response* response, Deadline deadline,
                    std::string* peer = nullptr) const {
    grpc::ClientContext context;
    settings_.Prepare(context, deadline);
    const grpc::Status status = (*stub_.*method)(&context, request, response);
    if (peer != nullptr && status.ok()) *peer = context.peer();
    return FromGrpc(status, context);
  }

  const Settings& settings() const { return settings_; }
  const std::shared_ptr<grpc::Channel>& channel() const { return channel_; }
  Stub& stub() const { return *stub_; }

 private:
  const Settings& settings_;
  std::shared_ptr<grpc::Channel> channel_;
  std::unique_ptr<Stub> stub_;
};

// A call whose messages are bytes, which spares a transfer protobuf's copy of them.
class RawStream {
 public:
  RawStream(const Link& link, const std::string& method, Deadline deadline);
  RawStream(const RawStream&) = delete;
  RawStream& operator=(const RawStream&) = delete;
  // Cancels the call unless it has finished.
  ~RawStream();

  // Both return false when the stream is over.
  bool Write(const grpc::ByteBuffer& message, bool last);
  bool Read(grpc::ByteBuffer* message);
  absl::Status Finish();
  // Zero if the finished call has no such trailer.
  int64_t NumberInTrailer(const char* key) const;

 private:
  bool Wait();

  grpc::ClientContext context_;
  grpc::CompletionQueue queue_;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream_;
  bool started_ = false;
  bool finished_ = false;
};

grpc::ByteBuffer Serialized(const google::protobuf::MessageLite& message);

}  // namespace segreduce::client
