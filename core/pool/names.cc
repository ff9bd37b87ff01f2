#include "core/pool/names.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cerrno>
#include <system_error>

#include "absl/strings/escaping.h"
#include "core/reduce/error.h"

namespace segreduce {
namespace {

constexpr size_t kInstanceBytes = 8;
constexpr size_t kSecretBytes = 16;
constexpr size_t kMostQuotedBytes = 256;

std::string RandomHex(size_t count) {
  std::string bytes(count, '\0');
  if (getentropy(bytes.data(), count) != 0) {
    throw std::system_error(errno, std::generic_category(), "getentropy");
  }
  return absl::BytesToHexString(bytes);
}

// The position of the first character that is malformed or a control character, or npos.
size_t FindBadCharacter(std::string_view text) {
  constexpr std::array<char32_t, 5> kLowestOfLength = {0, 0x20, 0xa0, 0x800, 0x10000};
  for (size_t start = 0; start < text.size();) {
    const auto lead = static_cast<uint8_t>(text[start]);
    const int ones = std::countl_one(lead);
    const size_t length = ones == 0 ? 1 : ones;
    if (ones == 1 || ones > 4 || length > text.size() - start) return start;
    char32_t code = lead & (0x7fU >> ones);
    for (const char next : text.substr(start + 1, length - 1)) {
      if ((next & 0xc0) != 0x80) return start;
      code = code << 6 | (next & 0x3f);
    }
    const bool surrogate = code >= 0xd800 && code < 0xe000;
    if (code < kLowestOfLength[length] || code == 0x7f || surrogate || code > 0x10ffff) {
      return start;
    }
    start += length;
  }
  return std::string_view::npos;
}

}  // namespace

absl::Status CheckBufferName(std::string_view name, int64_t max_bytes) {
  if (std::ssize(name) > max_bytes) {
    return Error(reason::kLimitExceeded,
                 fmt::format("name has {} bytes; the limit is {}", name.size(), max_bytes));
  }
  const size_t bad = FindBadCharacter(name);
  if (bad == std::string_view::npos) return absl::OkStatus();
  return Error(reason::kInvalidName,
               fmt::format("name {} has a control character or malformed UTF-8 at byte {}",
                           QuoteName(name), bad));
}

std::string QuoteName(std::string_view text) {
  const std::string shown(text.substr(0, kMostQuotedBytes));
  const bool clean = FindBadCharacter(shown) == std::string_view::npos;
  return fmt::format("\"{}\"{}", clean ? absl::Utf8SafeCEscape(shown) : absl::CHexEscape(shown),
                     shown.size() < text.size() ? "..." : "");
}

std::string NewInstanceId() { return RandomHex(kInstanceBytes); }

std::string NewBufferId(std::string_view instance_id) {
  return fmt::format("{}-{}", instance_id, RandomHex(kSecretBytes));
}

bool IsForeignId(std::string_view id, std::string_view instance_id) {
  return id.size() == 2 * (kInstanceBytes + kSecretBytes) + 1 && id[2 * kInstanceBytes] == '-' &&
         !id.starts_with(instance_id);
}

}  // namespace segreduce
