#include "client/cpp/client.h"

#include <google/protobuf/wrappers.pb.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <future>

#include "client/cpp/internal/fleet.h"

namespace segreduce::client {
namespace {

// The standard health request is empty here, and its response has the wire form of an Int32Value.
absl::Status AskHealth(const Link& link, Deadline deadline) {
  constexpr int kServing = 1;
  google::protobuf::Int32Value state;
  RawStream stream(link, "/grpc.health.v1.Health/Check", deadline);
  stream.Write(Serialized(state), /*last=*/true);
  if (grpc::ByteBuffer reply; stream.Read(&reply)) {
    grpc::ProtoBufferReader reader(&reply);
    if (!state.ParseFromZeroCopyStream(&reader)) state.Clear();
  }
  SEGREDUCE_RETURN_IF_ERROR(stream.Finish());
  if (state.value() == kServing) return absl::OkStatus();
  return Error({"NOT_SERVING", absl::StatusCode::kUnavailable},
               "the daemon is starting, draining or has failed");
}

}  // namespace

absl::StatusOr<Client> Client::Create(std::string_view addresses, const ClientOptions& options) {
  SEGREDUCE_ASSIGN_OR_RETURN(auto parsed, ParseAddresses(addresses));
  SEGREDUCE_ASSIGN_OR_RETURN(auto settings, Settings::Create(options));
  return Client(std::make_shared<Fleet>(std::move(settings), std::move(parsed)));
}

absl::Status Client::SetToken(std::string_view token) { return fleet_->settings().SetToken(token); }

absl::StatusOr<std::vector<DeviceStatus>> Client::ListDevices() const {
  const Deadline deadline = fleet_->DeadlineAfter();
  std::vector<DeviceStatus> devices;
  SEGREDUCE_RETURN_IF_ERROR(fleet_->OnEach(deadline, [&](Daemon& daemon) {
    v1::ListDevicesResponse response;
    SEGREDUCE_RETURN_IF_ERROR(
        daemon.link().Call(&Link::Stub::ListDevices, {}, &response, deadline));
    for (const v1::Device& device : response.devices()) {
      devices.push_back({daemon.address(), device.index(), device.uuid(), device.name(),
                         device.score().total(), device.budget_bytes(), device.used_bytes(),
                         device.free_bytes(), device.queue_depth(), device.healthy()});
    }
    return absl::OkStatus();
  }));
  return devices;
}

absl::StatusOr<std::vector<ServerInfo>> Client::ListServers() const {
  fleet_->ForgetRoster();
  SEGREDUCE_ASSIGN_OR_RETURN(const auto roster, fleet_->CurrentRoster(fleet_->DeadlineAfter()));
  std::vector<ServerInfo> servers;
  for (const Roster::Member& member : roster->members) servers.push_back(member.info);
  return servers;
}

std::vector<ServerHealth> Client::CheckHealth() const {
  const Deadline deadline = fleet_->DeadlineAfter();
  std::vector<std::future<absl::Status>> answers(fleet_->addresses().size());
  for (size_t i = 0; i < answers.size(); ++i) {
    answers[i] = std::async(std::launch::async, AskHealth, std::cref(fleet_->LinkOf(i)), deadline);
  }
  std::vector<ServerHealth> health(answers.size());
  for (size_t i = 0; i < answers.size(); ++i) {
    health[i] = {fleet_->addresses()[i].text(), answers[i].get()};
  }
  return health;
}

}  // namespace segreduce::client
