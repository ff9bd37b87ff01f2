#include "client/cpp/internal/address.h"

#include <fmt/format.h>
#include <netdb.h>

#include <memory>
#include <regex>

#include "absl/strings/str_split.h"
#include "proto/status.h"

namespace segreduce::client {

std::string Address::text() const {
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

std::vector<std::string> Address::Resolve() const {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<std::string> found;
  for (const addrinfo* record = first; record != nullptr; record = record->ai_next) {
    char number[NI_MAXHOST];
    if (getnameinfo(record->ai_addr, record->ai_addrlen, number, sizeof(number), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      found.push_back(Address{number, port}.text());
    }
  }
  return found;
}

absl::StatusOr<std::vector<Address>> ParseAddresses(std::string_view list) {
  static const std::regex form(
      R"( *(?:dns:///)?(?:([\w.-]+)|\[([\da-fA-F:.]+)\])(?::(\d{1,5}))? *)");
  constexpr size_t kLongest = 300;  // A DNS name has at most 253 characters.
  std::vector<Address> addresses;
  const std::vector<std::string> texts = absl::StrSplit(std::string(list), ',');
  for (const std::string& text : texts) {
    std::smatch match;
    Address address;
    if (text.size() <= kLongest && std::regex_match(text, match, form)) {
      address.host = match[1].matched ? match[1] : match[2];
      if (match[3].matched) address.port = std::stoi(match[3]);
    }
    if (address.host.empty() || address.port < 1 || address.port > 65535) {
      return absl::InvalidArgumentError(
          fmt::format("'{}' is not an address of the form host:port", Printable(text)));
    }
    addresses.push_back(std::move(address));
  }
  return addresses;
}

}  // namespace segreduce::client
