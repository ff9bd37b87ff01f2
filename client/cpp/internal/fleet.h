#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/buffer.h"
#include "client/cpp/internal/address.h"
#include "client/cpp/internal/link.h"
#include "client/cpp/inventory.h"

namespace segreduce::client {

// One daemon, at a numeric address.
class Daemon {
 public:
  Daemon(const Settings& settings, const std::string& address, const std::string& authority);

  const std::string& address() const { return address_; }
  // The address of the client's that resolved to this one.
  const std::string& authority() const { return authority_; }
  const ClientOptions& options() const { return link_.settings().options(); }
  const Link& link() const { return link_; }
  // One of options().connections links for transfers, made on first use.
  const Link& Lane(int index, Deadline deadline);

  absl::StatusOr<ServerInfo> Probe(Deadline deadline);
  // How many bytes of arrays fit in one message.
  absl::StatusOr<int64_t> PayloadBytes(Deadline deadline);

 private:
  struct LaneSlot {
    std::unique_ptr<Link> link;
    bool checked = false;
  };

  const std::string address_;
  const std::string authority_;
  const Link link_;
  std::atomic<int64_t> max_message_bytes_ = 0;
  std::mutex mutex_;
  std::vector<LaneSlot> lanes_;
};

// The daemons that answered, each once however many addresses it has.
struct Roster {
  struct Member {
    std::shared_ptr<Daemon> daemon;
    ServerInfo info;
  };
  std::vector<Member> members;      // Never empty, and in order of address.
  std::vector<std::string> silent;  // The client's addresses at which nothing answered.
  std::chrono::steady_clock::time_point expiry;
};

// A client's addresses and the daemons behind them. It decides where work goes.
class Fleet {
 public:
  using Work = absl::FunctionRef<absl::Status(Daemon&)>;
  enum class Start : uint8_t { kAtHome, kAnywhere };

  Fleet(std::unique_ptr<Settings> settings, std::vector<Address> addresses);

  Settings& settings() { return *settings_; }
  const std::vector<Address>& addresses() const { return addresses_; }
  const Link& LinkOf(size_t address) const { return links_[address]; }
  Deadline DeadlineAfter(std::optional<std::chrono::nanoseconds> timeout = std::nullopt) const;

  // One RPC that any daemon can serve. This needs no roster.
  absl::Status OnAny(Deadline deadline, absl::FunctionRef<absl::Status(const Link&)> call);
  // Several RPCs that must reach one daemon. If that one fails them and `repeatable` is still true,
  // the work starts over on the next.
  absl::Status OnOne(Start start, Deadline deadline, Work work, const bool& repeatable = true);
  absl::Status OnServer(const std::string& server, Deadline deadline, Work work);
  // Says what became of the buffer if its daemon is gone.
  absl::Status OnHolder(const Buffer& buffer, Deadline deadline, Work work);
  // Leaves out daemons that are gone.
  absl::Status OnEach(Deadline deadline, Work work);

  size_t NextTurn() { return turn_++; }
  absl::StatusOr<std::shared_ptr<const Roster>> CurrentRoster(Deadline deadline);
  void ForgetRoster();
  // The least PayloadBytes of any daemon. Only the first call asks them.
  absl::StatusOr<int64_t> PayloadBytes(Deadline deadline);

 private:
  std::vector<const Link*> ConnectedLinks(Deadline deadline) const;
  std::vector<std::shared_ptr<Daemon>> Resolve();
  absl::StatusOr<std::shared_ptr<const Roster>> TakeRoll(Deadline deadline);
  size_t HomeIn(const Roster& roster);
  // Null if no address of the client's leads there.
  absl::StatusOr<std::shared_ptr<Daemon>> Find(const std::string& server, Deadline deadline);

  const std::unique_ptr<Settings> settings_;
  const std::vector<Address> addresses_;
  std::vector<Link> links_;  // One for each address.
  std::atomic<size_t> turn_;
  std::atomic<int64_t> payload_bytes_ = 0;

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Daemon>> daemons_;
  std::shared_ptr<const Roster> roster_;
  std::string home_;
};

}  // namespace segreduce::client
