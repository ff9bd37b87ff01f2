#include "server/service.h"

#include <grpcpp/impl/rpc_service_method.h>
#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_builder.h>

#include <algorithm>
#include <deque>
#include <thread>

#include "server/calls.h"

namespace segreduce {
namespace {

using google::protobuf::MethodDescriptor;

const google::protobuf::ServiceDescriptor& Schema() {
  return *v1::GetServerInfoRequest::descriptor()->file()->service(0);
}

CallFactory FactoryFor(const std::string& method) {
  if (method == "ReduceStream") return NewReduceStreamCall;
  if (method == "WriteBuffer") return NewWriteBufferCall;
  if (method == "ReadBuffer") return NewReadBufferCall;
  return UnaryCallFactory(method);
}

// The other half of the cores is left to gRPC's own threads and to slow calls.
unsigned LoopCount() { return std::clamp(std::thread::hardware_concurrency() / 2, 1U, 8U); }

}  // namespace

// Takes the place of the generated service, whose unary methods would read before they ask.
class Service::Parts : public grpc::Service {
 public:
  Parts(const ServerOptions& options, Pool& pool, Admission& admission, Metrics& metrics,
        const Tokens* tokens)
      : handlers_(pool, options), services_{options, handlers_, admission, metrics, tokens, crew_} {
    for (int i = 0; i < Schema().method_count(); ++i) {
      paths_.push_back("/" + std::string(Schema().full_name()) + "/" +
                       std::string(Schema().method(i)->name()));
      AddMethod(new grpc::internal::RpcServiceMethod(
          paths_.back().c_str(), grpc::internal::RpcMethod::BIDI_STREAMING, nullptr));
      MarkMethodRaw(i);
    }
  }

  absl::StatusOr<Listener> Listen(const Certificates* certificates) {
    absl::StatusOr<Listener> listener =
        Listener::ForService(services_.options, certificates, [this](grpc::ServerBuilder& builder) {
          builder.RegisterService(this);
          while (shards_.size() < LoopCount()) shards_.emplace_back(builder, crew_);
        });
    if (!listener.ok()) return listener;
    std::vector<EventLoop*> loops;
    for (Shard& shard : shards_) {
      for (int i = 0; i < Schema().method_count(); ++i) AddRoute(*Schema().method(i), shard);
      loops.push_back(&shard.loop);
    }
    crew_.Start(loops);
    return listener;
  }

  void Sweep() {
    const Admission::Pressure pressure = services_.admission.TakePressure();
    for (Shard& shard : shards_) {
      const std::lock_guard lock(shard.loop.mutex());
      const TimePoint now = std::chrono::steady_clock::now();
      for (Call* call : shard.open_calls) call->Sweep(now, pressure);
    }
  }

 private:
  struct Shard {
    Shard(grpc::ServerBuilder& builder, Crew& crew) : loop(builder.AddCompletionQueue(), crew) {}

    EventLoop loop;
    std::list<Call*> open_calls;
  };

  // Each loop waits for one RPC of each method. While a loop is busy, gRPC finds another.
  void AddRoute(const MethodDescriptor& method, Shard& shard) {
    const std::string name(method.name());
    const auto request = [this, index = method.index(), queue = shard.loop.queue()](
                             grpc::ServerContext* context, Route::Stream* stream, Event* started) {
      RequestAsyncBidiStreaming(index, context, stream, queue, queue, started);
    };
    routes_.push_back({services_, shard.loop, shard.open_calls, name,
                       method.client_streaming() || method.server_streaming(),
                       method.client_streaming(), services_.metrics.CallsOf(name),
                       services_.metrics.CallsOf("Reduce"), FactoryFor(name), request});
    Call::Await(routes_.back());
  }

  const Handlers handlers_;
  Crew crew_;
  const Services services_;
  std::deque<std::string> paths_;
  std::deque<Shard> shards_;
  std::deque<Route> routes_;
};

Service::Service(const ServerOptions& options, Pool& pool, Admission& admission, Metrics& metrics,
                 const Tokens* tokens)
    : parts_(std::make_unique<Parts>(options, pool, admission, metrics, tokens)) {}

Service::~Service() = default;

absl::StatusOr<Listener> Service::Listen(const Certificates* certificates) {
  return parts_->Listen(certificates);
}

void Service::Sweep() { parts_->Sweep(); }

}  // namespace segreduce
