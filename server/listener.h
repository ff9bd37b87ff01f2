#pragma once

#include <functional>

#include "absl/status/statusor.h"
#include "server/address.h"
#include "server/options.h"

namespace grpc {
class Server;
class ServerBuilder;
}  // namespace grpc

namespace segreduce {

class Certificates;

// A gRPC port with standard health. It lasts until the process exits.
class Listener {
 public:
  using AddService = std::function<void(grpc::ServerBuilder&)>;

  // For probes: nothing else, and in plaintext. It starts alive but not ready.
  static absl::StatusOr<Listener> ForHealth(const Address& address);
  // For what `add_service` adds, with TLS unless `certificates` is null. It starts the same way.
  static absl::StatusOr<Listener> ForService(const ServerOptions& options,
                                             const Certificates* certificates,
                                             const AddService& add_service);

  void SetHealth(bool ready, bool alive) const;
  const Address& address() const { return address_; }

 private:
  struct Settings;
  static absl::StatusOr<Listener> Start(const Settings& settings);

  grpc::Server* server_ = nullptr;
  Address address_;
};

}  // namespace segreduce
