#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace segreduce::client {

// One address as the user gave it. It may stand for several daemons.
struct Address {
  std::string text() const;  // "host:port"
  // The numeric "host:port" of each record; none if the look-up fails.
  std::vector<std::string> Resolve() const;

  std::string host;
  int port = 50051;
};

// Takes "host", "host:port", "[v6]:port" and "dns:///host:port", with commas between them.
absl::StatusOr<std::vector<Address>> ParseAddresses(std::string_view list);

}  // namespace segreduce::client
