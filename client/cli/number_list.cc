#include "client/cli/number_list.h"

#include <fmt/format.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "core/base/error.h"
#include "proto/status.h"

namespace segreduce::cli {
namespace {

constexpr std::string_view kBlanks = " \t\r\n\v\f";
constexpr std::string_view kOpening = "[({";
constexpr std::string_view kClosing = "])}";
constexpr size_t kMostDimensions = 64;
constexpr size_t kMostQuotedBytes = 60;

std::string_view Trimmed(std::string_view text, std::string_view blanks = kBlanks) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

bool OpensBracket(std::string_view text) { return text.substr(0, 1).find_first_of(kOpening) == 0; }

bool AreDigits(std::string_view text) {
  return !text.empty() && std::ranges::all_of(text, absl::ascii_isdigit);
}

std::string_view Unsigned(std::string_view text) {
  return text.substr(text.starts_with('-') || text.starts_with('+') ? 1 : 0);
}

// Whether the two could be parts of one number, as in 1,500.
bool MayBeDigitGroups(std::string_view left, std::string_view right) {
  left = Unsigned(left);
  right = right.substr(0, right.find('.'));
  return left.size() <= 3 && right.size() == 3 && AreDigits(left) && AreDigits(right);
}

bool IsRoundedByF64(std::string_view text, const Scalar& number) {
  constexpr size_t kAlwaysExactDigits = 15;
  std::string_view digits = Unsigned(text);
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  if (digits.size() <= kAlwaysExactDigits || !AreDigits(digits)) return false;
  const double nearest = std::visit([](auto each) { return static_cast<double>(each); }, number);
  return Unsigned(fmt::format("{:.0f}", nearest)) != digits;
}

template <typename... Arguments>
absl::Status Refusal(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  return absl::InvalidArgumentError(fmt::format(format, std::forward<Arguments>(arguments)...));
}

absl::Status Ambiguous(std::string_view text) {
  return Refusal(
      "'{}' is ambiguous; write numbers with a decimal point and no thousands separator, and put "
      "one kind of separator between them",
      Printable(text, kMostQuotedBytes));
}

class ListParser {
 public:
  absl::Status ParseList(std::string_view text) {
    text = Trimmed(text);
    if (!OpensBracket(text)) {
      SEGREDUCE_ASSIGN_OR_RETURN(list_.shape.emplace_back(), AddRun(text, ",;"));
      return absl::OkStatus();
    }
    SEGREDUCE_RETURN_IF_ERROR(AddBracket(text, 0));
    if (text.empty()) return absl::OkStatus();
    return Refusal("'{}' follows its last bracket", Printable(text, kMostQuotedBytes));
  }

  absl::Status ParseLines(std::string_view text) {
    const char end = text.find('\n') == text.npos ? '\r' : '\n';
    int64_t rows = 0;
    int64_t width = 0;
    int64_t line_number = 0;
    bool after_gap = false;
    for (const auto piece : absl::StrSplit(absl::string_view(text.data(), text.size()), end)) {
      ++line_number;
      const std::string_view line = Trimmed({piece.data(), piece.size()}, " \r");
      if (line.starts_with("# ")) continue;  // As numpy.savetxt writes a header.
      if (line.empty()) {
        after_gap = rows > 0;
        continue;
      }
      // That is how a column with a null is saved.
      if (after_gap && width == 1) {
        return Refusal("the line before line {} is empty; remove it, or write nan", line_number);
      }
      const absl::StatusOr<int64_t> count = AddRun(line, ",;\t");
      if (!count.ok()) {
        return Refusal(
            "in line {}, {}{}", line_number, std::string(count.status().message()),
            rows == 0
                ? "; if that is a header, drop it with tail -n +2; text must first become numbers"
                : "");
      }
      if (rows > 0 && *count != width) {
        return Refusal("line {} has {} numbers, but those before it have {} each", line_number,
                       *count, width);
      }
      if (rows > 0 && line.find_last_of(",;\t") == line.size() - 1) {
        list_.warning = "lines end in a separator; the empty column after it is left out";
      }
      width = *count;
      breaks_ += rows++ > 0 ? 1 : 0;
    }
    list_.shape = rows > 1 && width > 1 ? std::vector{rows, width} : std::vector{rows * width};
    return absl::OkStatus();
  }

  absl::StatusOr<NumberList> Finish() && {
    list_.is_plain &= list_.shape.size() == 1;
    // A plain list has always meant its items, so there a warning must do.
    if (!padded_group_.empty() && !list_.is_plain) return Ambiguous(padded_group_);
    if (!padded_group_.empty() || (!first_group_.empty() && every_comma_groups_ && breaks_ > 0)) {
      list_.warning = fmt::format("{} is read as two numbers; a comma never groups digits",
                                  padded_group_.empty() ? first_group_ : padded_group_);
    }
    return std::move(list_);
  }

 private:
  // Takes a bracket and what it holds from the start of `text`.
  // NOLINTNEXTLINE(misc-no-recursion): kMostDimensions bounds it.
  absl::Status AddBracket(std::string_view& text, size_t depth) {
    if (depth == kMostDimensions) return Refusal("it has over {} dimensions", kMostDimensions);
    const char closing = kClosing[kOpening.find(text[0])];
    list_.is_plain &= closing == ']';
    text = Trimmed(text.substr(1));
    const bool is_innermost = !OpensBracket(text);
    int64_t count = 0;
    if (is_innermost) {
      const std::string_view run = text.substr(0, text.find(closing));
      SEGREDUCE_ASSIGN_OR_RETURN(count, AddRun(run, ",;"));
      text.remove_prefix(run.size());
      if (list_.shape.empty()) list_.shape.assign(depth + 1, -1);
    }
    for (; OpensBracket(text); ++count) {
      SEGREDUCE_RETURN_IF_ERROR(AddBracket(text, depth + 1));
      if (text.starts_with(',') || text.starts_with(';')) text = Trimmed(text.substr(1));
    }
    if (text.empty()) return Refusal("it lacks a '{}'", closing);
    const bool is_regular =
        text[0] == closing && (!is_innermost || depth + 1 == list_.shape.size());
    if (!is_regular || (list_.shape[depth] >= 0 && list_.shape[depth] != count)) {
      return Refusal("its rows differ in shape");
    }
    list_.shape[depth] = count;
    text = Trimmed(text.substr(1));
    return absl::OkStatus();
  }

  // Adds numbers that have one of `separators` between them, or else blanks, and counts them.
  absl::StatusOr<int64_t> AddRun(std::string_view text, std::string_view separators) {
    const auto found =
        std::ranges::find_if(separators, [&](char each) { return text.find(each) != text.npos; });
    const bool by_blanks = found == separators.end();
    const std::string_view ends = by_blanks ? kBlanks : std::string_view(&*found, 1);
    const char separator = ends[0];
    std::string_view previous;
    int64_t count = 0;
    // One separator may follow the last number.
    for (std::string_view rest = text; !Trimmed(rest).empty(); ++count) {
      if (by_blanks) rest = Trimmed(rest);
      const std::string_view piece = rest.substr(0, rest.find_first_of(ends));
      rest.remove_prefix(std::min(piece.size() + 1, rest.size()));
      const std::string_view item = Trimmed(piece);
      SEGREDUCE_RETURN_IF_ERROR(AddNumber(item, count, text));
      if (count > 0) NoteSeparator(previous, separator, item, piece.data() == item.data());
      previous = item;
    }
    list_.is_plain &= separator == ',' || (by_blanks && count <= 1);
    return count;
  }

  absl::Status AddNumber(std::string_view item, int64_t position, std::string_view run) {
    if (item.size() > 1 && item.starts_with('"') && item.ends_with('"')) {
      item = item.substr(1, item.size() - 2);
      list_.is_plain = false;
    }
    if (const std::optional<Scalar> number = ParseNumber(item)) {
      if (list_.rounded_by_f64.empty() && IsRoundedByF64(item, *number))
        list_.rounded_by_f64 = item;
      list_.numbers.push_back(*number);
      return absl::OkStatus();
    }
    const std::string_view start = item.substr(0, item.find_first_of(",; \t\r\n"));
    const bool has_letters = std::ranges::any_of(item, absl::ascii_isalpha);
    if (!has_letters && ParseNumber(Trimmed(start, "\""))) return Ambiguous(run);
    return Refusal("its item {}, '{}', is not a number{}", position,
                   Printable(item, kMostQuotedBytes),
                   item.empty() ? "; write nan for a missing one" : "");
  }

  // Gathers the signs that a separator may be one of thousands.
  void NoteSeparator(std::string_view left, char separator, std::string_view right, bool is_tight) {
    if (separator != ',' && separator != ' ') return;
    if (!is_tight) {
      ++breaks_;
    } else if (!MayBeDigitGroups(left, right)) {
      every_comma_groups_ = false;
    } else {
      const auto pair = [&] { return fmt::format("{}{}{}", left, separator, right); };
      if (separator == ',' && first_group_.empty()) first_group_ = pair();
      const bool is_padded = right[0] == '0' && Unsigned(left)[0] != '0';
      if (is_padded && padded_group_.empty()) padded_group_ = pair();
    }
  }

  NumberList list_;
  std::string first_group_;   // The first such as 1,500.
  std::string padded_group_;  // The first such as 1,000, where no one would write the zeros.
  // With both of these, the text is like "1,500, 2,500".
  bool every_comma_groups_ = true;
  int64_t breaks_ = 0;
};

}  // namespace

std::optional<Scalar> ParseNumber(std::string_view text) {
  constexpr std::string_view kMinusSign = "\u2212";  // As text that is pasted from a page has it.
  std::string with_hyphen;
  if (text.starts_with(kMinusSign)) {
    with_hyphen = fmt::format("-{}", text.substr(kMinusSign.size()));
    text = with_hyphen;
  }
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (const auto number = ParseAs<int64_t>(text)) return *number;
  if (const auto number = ParseAs<uint64_t>(text)) return *number;
  return ParseAs<double>(text);
}

absl::StatusOr<NumberList> ParseList(std::string_view text) {
  ListParser parser;
  SEGREDUCE_RETURN_IF_ERROR(parser.ParseList(text));
  return std::move(parser).Finish();
}

absl::StatusOr<NumberList> ParseLines(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  if (OpensBracket(Trimmed(text))) return ParseList(text);
  ListParser parser;
  SEGREDUCE_RETURN_IF_ERROR(parser.ParseLines(text));
  return std::move(parser).Finish();
}

}  // namespace segreduce::cli
