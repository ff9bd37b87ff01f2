#include "server/auth/tokens.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <openssl/sha.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <vector>

#include "absl/strings/ascii.h"
#include "core/base/error.h"
#include "server/auth/read_file.h"
#include "server/base/log.h"
#include "server/base/size.h"

namespace segreduce {
namespace {

using Json = nlohmann::json;

constexpr size_t kMinTokenBytes = 16;
constexpr size_t kMaxTokenBytes = 1024;

absl::Status Bad(std::string_view where, std::string_view problem) {
  return Error(reason::kBadFile, fmt::format("{} {}", where, problem));
}

absl::StatusOr<Json> ParseJson(std::string_view text) {
  // The library keeps the last of repeated keys, which would silently drop tokens or a quota.
  std::vector<std::set<std::string>> open_objects;
  bool repeats = false;
  const auto watch = [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key) {
      repeats |= !open_objects.back().insert(parsed.get<std::string>()).second;
    }
    return true;
  };
  try {
    Json json = Json::parse(text, watch);
    if (repeats) return Bad("an object", "has the same key twice");
    return json;
  } catch (const Json::parse_error& error) {  // Its own message may quote a token.
    const auto line = std::ranges::count(text.substr(0, error.byte - 1), '\n') + 1;
    return Bad(fmt::format("line {}", line), "is not valid JSON");
  } catch (const Json::out_of_range&) {
    return Bad("a number", "is out of range");
  }
}

// A misspelt key must not lift a quota. It is not quoted, since it may be a misplaced token.
absl::Status CheckKeys(const Json& object, const std::set<std::string>& known,
                       std::string_view where) {
  if (!object.is_object()) return Bad(where, "must be an object");
  for (const auto& item : object.items()) {
    if (known.contains(item.key())) continue;
    return Bad(where, fmt::format("has a key other than {}", fmt::join(known, ", ")));
  }
  return absl::OkStatus();
}

absl::StatusOr<int64_t> ParseQuota(const Json& entry, const std::string& key,
                                   const std::string& where) {
  const auto quota = entry.find(key);
  if (quota == entry.end()) return INT64_MAX;
  const auto bytes = quota->is_string()            ? ParseSize(quota->get<std::string>())
                     : quota->is_number_unsigned() ? ParseSize(quota->dump())
                                                   : std::nullopt;
  if (!bytes) return Bad(where + "." + key, "must be whole bytes, or such as \"8GiB\"");
  return *bytes;
}

absl::StatusOr<Tenant> ParseTenant(const Json& entry, const std::string& where) {
  SEGREDUCE_RETURN_IF_ERROR(
      CheckKeys(entry, {"name", "tokens", "memory_quota", "working_memory_quota"}, where));
  const Json name = entry.value("name", Json());
  Tenant tenant{name.is_string() ? name.get<std::string>() : ""};
  if (tenant.name.empty()) return Bad(where + ".name", "must be a string that is not empty");
  SEGREDUCE_ASSIGN_OR_RETURN(tenant.quota_bytes, ParseQuota(entry, "memory_quota", where));
  SEGREDUCE_ASSIGN_OR_RETURN(tenant.working_quota_bytes,
                             ParseQuota(entry, "working_memory_quota", where));
  return tenant;
}

absl::Status AddTokens(const Json& tokens, const Tenant& tenant, const std::string& where,
                       TokenTable& table) {
  if (!tokens.is_array()) return Bad(where, "must be a list");
  for (size_t i = 0; i < tokens.size(); ++i) {
    const std::string token = tokens[i].is_string() ? tokens[i].get<std::string>() : "";
    const std::string place = fmt::format("{}[{}]", where, i);
    if (token.size() < kMinTokenBytes || token.size() > kMaxTokenBytes ||
        !std::ranges::all_of(token, absl::ascii_isgraph)) {
      return Bad(place, fmt::format("must be {} to {} visible ASCII characters", kMinTokenBytes,
                                    kMaxTokenBytes));
    }
    if (!table.emplace(DigestOf(token), tenant).second) return Bad(place, "repeats another token");
  }
  return absl::OkStatus();
}

}  // namespace

TokenDigest DigestOf(std::string_view token) {
  TokenDigest digest;
  SHA256(reinterpret_cast<const unsigned char*>(token.data()), token.size(), digest.data());
  return digest;
}

absl::StatusOr<TokenTable> ParseTokenFile(std::string_view text) {
  SEGREDUCE_ASSIGN_OR_RETURN(const Json file, ParseJson(text));
  if (!file.is_object() || file.value("version", Json()) != 1) {
    return Bad("the file", "must be an object with \"version\": 1, which this release reads");
  }
  SEGREDUCE_RETURN_IF_ERROR(CheckKeys(file, {"version", "tenants"}, "the file"));
  const Json tenants = file.value("tenants", Json());
  if (!tenants.is_array()) return Bad("tenants", "must be a list");
  TokenTable table;
  std::set<std::string> names;
  for (const Json& entry : tenants) {
    const std::string where = fmt::format("tenants[{}]", names.size());
    SEGREDUCE_ASSIGN_OR_RETURN(const Tenant tenant, ParseTenant(entry, where));
    if (!names.insert(tenant.name).second) return Bad(where + ".name", "repeats another name");
    SEGREDUCE_RETURN_IF_ERROR(
        AddTokens(entry.value("tokens", Json()), tenant, where + ".tokens", table));
  }
  return table;
}

absl::StatusOr<bool> Tokens::Reload() {
  SEGREDUCE_ASSIGN_OR_RETURN(const std::string text, ReadTextFile(path_));
  const TokenDigest digest = DigestOf(text);
  if (digest == loaded_) return false;
  absl::StatusOr<TokenTable> table = ParseTokenFile(text);
  if (!table.ok()) return Bad(path_ + ":", MessageOf(table.status()));
  loaded_ = digest;
  const MutexLock lock(mutex_);
  table_.swap(*table);
  ++generation_;
  return true;
}

absl::StatusOr<Tenant> Tokens::Authenticate(std::string_view authorization) const {
  constexpr std::string_view kScheme = "bearer ";
  if (absl::AsciiStrToLower(std::string(authorization.substr(0, kScheme.size()))) != kScheme) {
    return Error(reason::kBadToken, "this daemon needs the metadata 'authorization: Bearer TOKEN'");
  }
  if (authorization.size() == kScheme.size()) {
    return Error(reason::kBadToken, "this daemon needs a token, and the call has none");
  }
  const TokenDigest digest = DigestOf(authorization.substr(kScheme.size()));
  const MutexLock lock(mutex_);
  const auto found = table_.find(digest);
  if (found == table_.end()) return Error(reason::kBadToken, "the bearer token is not known");
  return found->second;
}

}  // namespace segreduce
