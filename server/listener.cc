#include "server/listener.h"

#include <google/protobuf/message_lite.h>
#include <google/protobuf/stubs/common.h>
#include <grpc/support/log.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/support/server_interceptor.h>
#include <grpcpp/version_info.h>

#include <algorithm>
#include <future>
#include <mutex>
#include <thread>

#include "server/certificates.h"
#include "server/log.h"

#ifdef SEGREDUCE_ABSEIL_LOGS
#include "absl/log/globals.h"
#include "absl/log/initialize.h"
#include "absl/log/log_sink_registry.h"
#endif

namespace segreduce {
namespace {

constexpr char kServiceName[] = "segreduce.v1.SegreduceService";
constexpr char kLivenessName[] = "liveness";

constexpr int kKeepaliveMillis = 30'000;
// Half of the ten seconds that clients are promised, so that jitter never counts against them.
constexpr int kMinClientPingMillis = 5'000;
// gRPC's allowance for connections, beside that for messages.
constexpr int64_t kConnectionBytes = 64 << 20;

// gRPC's health service is born SERVING. This holds calls back until that has been corrected.
class Gate : public grpc::experimental::ServerInterceptorFactoryInterface {
 public:
  explicit Gate(std::future<void> open) : open_(std::move(open)) {}

  grpc::experimental::Interceptor* CreateServerInterceptor(
      grpc::experimental::ServerRpcInfo* /*info*/) override {
    open_.wait();
    return nullptr;
  }

 private:
  const std::shared_future<void> open_;
};

// Current gRPC deprecates these options for ones that the distributions' releases lack.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const Certificates* certificates) {
  if (certificates == nullptr) return grpc::InsecureServerCredentials();
  namespace tls = grpc::experimental;
  const std::string identity = certificates->identity_path();
  const std::string client_ca = certificates->client_ca_path();
  tls::TlsServerCredentialsOptions options(std::make_shared<tls::FileWatcherCertificateProvider>(
      identity, identity, client_ca, /*refresh_interval_sec=*/1));
  options.watch_identity_key_cert_pairs();
  if (!client_ca.empty()) {
    options.watch_root_certs();
    options.set_cert_request_type(GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  }
  return tls::TlsServerCredentials(options);
}
#pragma GCC diagnostic pop

#ifdef SEGREDUCE_ABSEIL_LOGS
class LibraryLog final : public absl::LogSink {
  void Send(const absl::LogEntry& entry) override {
    // Protobuf logs each malformed request, whose caller is told.
    const bool routine = entry.log_severity() == absl::LogSeverity::kInfo ||
                         entry.source_basename() == "wire_format_lite.cc";
    Log(routine ? Level::kDebug : Level::kWarning, "gRPC reports",
        {{"text", std::string(entry.text_message())}});
  }
};
#endif

void SetUpGrpc() {
#ifdef SEGREDUCE_ABSEIL_LOGS
  absl::InitializeLog();
  absl::SetStderrThreshold(absl::LogSeverityAtLeast::kFatal);
  absl::AddLogSink(new LibraryLog);
#endif
  grpc::EnableDefaultHealthCheckService(true);
#if GRPC_CPP_VERSION_MINOR < 65  // Later releases log through Abseil.
  gpr_set_log_function([](gpr_log_func_args* line) {
    Log(Level::kWarning, "gRPC reports", {{"text", line->message}});
  });
#endif
#if GOOGLE_PROTOBUF_VERSION < 4022000
  google::protobuf::SetLogHandler(
      nullptr);  // It logs each malformed request, whose caller is told.
#endif
}

}  // namespace

struct Listener::Settings {
  Address address;
  const Certificates* certificates;
  int64_t message_bytes;  // What gRPC may hold of the messages that it is receiving.
  int64_t max_streams;
  AddService add_service;
};

absl::StatusOr<Listener> Listener::ForHealth(const Address& address) {
  // gRPC starts no server without a queue that someone polls, though nothing ever arrives on it.
  grpc::ServerCompletionQueue* queue = nullptr;
  const auto add_queue = [&](grpc::ServerBuilder& builder) {
    queue = builder.AddCompletionQueue().release();
  };
  absl::StatusOr<Listener> listener = Start({address, nullptr, 1 << 20, 100, add_queue});
  if (!listener.ok()) return listener;
  std::thread([queue] {
    void* tag = nullptr;
    bool ok = false;
    while (queue->Next(&tag, &ok)) {
    }
  }).detach();
  return listener;
}

absl::StatusOr<Listener> Listener::ForService(const ServerOptions& options,
                                              const Certificates* certificates,
                                              const AddService& add_service) {
  return Start({options.listen, certificates, options.max_bytes_in_flight,
                options.max_streams_per_connection, add_service});
}

absl::StatusOr<Listener> Listener::Start(const Settings& settings) {
  static std::once_flag once;
  std::call_once(once, SetUpGrpc);
  grpc::ServerBuilder builder;
  settings.add_service(builder);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, int(settings.max_streams));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, kKeepaliveMillis);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             kMinClientPingMillis);
  // gRPC would inflate a message, to any size, before anything could refuse it.
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_DEFLATE, false);
  builder.SetCompressionAlgorithmSupportStatus(GRPC_COMPRESS_GZIP, false);
  // Above --max-message-bytes, so that a request past that gets a reason, and spares its stream.
  builder.SetMaxReceiveMessageSize(int(std::min<int64_t>(settings.message_bytes, INT32_MAX)));
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(settings.message_bytes + kConnectionBytes));

  std::promise<void> open;
  std::vector<std::unique_ptr<grpc::experimental::ServerInterceptorFactoryInterface>> gates;
  gates.push_back(std::make_unique<Gate>(open.get_future()));
  builder.experimental().SetInterceptorCreators(std::move(gates));

  Listener listener;
  listener.address_ = settings.address;
  builder.AddListeningPort(settings.address.ToString(), CredentialsFor(settings.certificates),
                           &listener.address_.port);
  listener.server_ = builder.BuildAndStart().release();
  if (listener.server_ == nullptr) {
    return absl::UnavailableError("cannot listen on " + settings.address.ToString() +
                                  "; the port may be in use, or the host not this machine's");
  }
  listener.SetHealth(/*ready=*/false, /*alive=*/true);
  open.set_value();
  return listener;
}

void Listener::SetHealth(bool ready, bool alive) const {
  grpc::HealthCheckServiceInterface& health = *server_->GetHealthCheckService();
  health.SetServingStatus("", ready);
  health.SetServingStatus(kServiceName, ready);
  health.SetServingStatus(kLivenessName, alive);
}

}  // namespace segreduce
