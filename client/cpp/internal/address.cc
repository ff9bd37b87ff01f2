#include "client/cpp/internal/address.h"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <netdb.h>
#include <sys/un.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <memory>
#include <regex>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "core/base/error.h"
#include "proto/status.h"

namespace segreduce::client {
namespace {

constexpr std::string_view kLocalScheme = "local:";

std::string FirstSet(std::initializer_list<const char*> variables) {
  for (const char* variable : variables) {
    if (const char* value = std::getenv(variable)) return value;
  }
  return "";
}

// gRPC's own rule, which it cannot apply to a name once it is given a number.
bool HasProxy(const std::string& host) {
  if (host == "localhost" || FirstSet({"grpc_proxy", "https_proxy", "http_proxy"}).empty()) {
    return false;
  }
  const std::vector<std::string> exempt = absl::StrSplit(FirstSet({"no_grpc_proxy", "no_proxy"}),
                                                         absl::ByAnyChar(", "), absl::SkipEmpty());
  return std::ranges::none_of(
      exempt, [&](const std::string& suffix) { return absl::EndsWithIgnoreCase(host, suffix); });
}

// `number` is as getnameinfo writes it.
bool IsLoopback(std::string_view number) {
  return number.starts_with("127.") || number.starts_with("::ffff:127.") || number == "::1" ||
         number == "0.0.0.0" || number == "::";
}

absl::StatusOr<Address> LocalAddress(std::string_view path) {
  constexpr size_t kLongest = sizeof(sockaddr_un::sun_path) - 1;
  if (!path.empty() && path.size() <= kLongest && Printable(path) == path) {
    return Address{.local_path = std::string(path)};
  }
  return absl::InvalidArgumentError(
      fmt::format("'{}{}' needs the path of a socket, as 1 to {} bytes of text", kLocalScheme,
                  Printable(path), kLongest));
}

absl::Status NoAddress(const std::string& text) {
  const std::string shown = Printable(std::string(absl::StripAsciiWhitespace(text)));
  const bool is_path =
      shown.starts_with('/') || shown.starts_with("./") || shown.starts_with("../");
  return absl::InvalidArgumentError(fmt::format(
      "'{}' is not an address of the form host:port{}", shown,
      is_path ? fmt::format("; for a local socket, write '{}{}'", kLocalScheme, shown) : ""));
}

}  // namespace

std::string Address::text() const {
  if (!local_path.empty()) return fmt::format("{}{}", kLocalScheme, local_path);
  return host.find(':') == std::string::npos ? fmt::format("{}:{}", host, port)
                                             : fmt::format("[{}]:{}", host, port);
}

bool Address::NeedsDns() const {
  in6_addr number;
  return local_path.empty() && inet_pton(AF_INET, host.c_str(), &number) != 1 &&
         inet_pton(AF_INET6, host.c_str(), &number) != 1;
}

std::vector<Endpoint> Address::Resolve() const {
  if (!local_path.empty()) return {{text(), local_path, text(), false, false, /*local=*/true}};
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &first) != 0) return {};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::map<std::string, bool> is_ipv4;
  for (const addrinfo* record = first; record != nullptr; record = record->ai_next) {
    char number[NI_MAXHOST];
    if (getnameinfo(record->ai_addr, record->ai_addrlen, number, sizeof(number), nullptr, 0,
                    NI_NUMERICHOST) == 0) {
      is_ipv4[number] = record->ai_family == AF_INET;
    }
  }
  const auto ipv4_count =
      std::ranges::count(is_ipv4, true, [](auto& entry) { return entry.second; });
  const bool by_proxy = HasProxy(host) && std::ranges::none_of(is_ipv4, [](auto& entry) {
                          return IsLoopback(entry.first);
                        });
  std::vector<Endpoint> endpoints;
  for (const auto& [number, ipv4] : is_ipv4) {
    const std::string address = Address{number, port}.text();
    const bool spare = !ipv4 && ipv4_count > 0;
    // A proxy may admit hosts by name alone.
    if (by_proxy && !spare && (ipv4_count == 1 || is_ipv4.size() == 1)) {
      return {{address, text(), text(), by_proxy}};
    }
    endpoints.push_back({address, address, text(), by_proxy, spare});
  }
  return endpoints;
}

std::vector<Endpoint> Address::LeftToProxy() const {
  if (!HasProxy(host)) return {};
  return {{text(), text(), text(), /*by_proxy=*/true}};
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
    } else if (const std::string bare(absl::StripAsciiWhitespace(text));
               bare.starts_with(kLocalScheme)) {
      SEGREDUCE_ASSIGN_OR_RETURN(addresses.emplace_back(),
                                 LocalAddress(bare.substr(kLocalScheme.size())));
      continue;
    }
    if (address.host.empty() || address.port < 1 || address.port > 65535) {
      return NoAddress(text);
    }
    addresses.push_back(std::move(address));
  }
  return addresses;
}

}  // namespace segreduce::client
