#include "client/cli/tick_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

#include "absl/time/civil_time.h"
#include "core/base/error.h"
#include "proto/status.h"

namespace segreduce::cli {
namespace {

using Wide = __int128_t;

constexpr int64_t kDaySeconds = 86'400;

// A tick is `months`, or else `seconds` / 10^`decimals`.
struct TickUnit {
  std::string_view name;
  int64_t months = 0;
  int64_t seconds = 1;
  int decimals = 0;
};

constexpr std::array<TickUnit, 13> kTickUnits = {{{"Y", 12},
                                                  {"M", 1},
                                                  {"W", 0, 7 * kDaySeconds},
                                                  {"D", 0, kDaySeconds},
                                                  {"h", 0, 3600},
                                                  {"m", 0, 60},
                                                  {"s"},
                                                  {"ms", 0, 1, 3},
                                                  {"us", 0, 1, 6},
                                                  {"ns", 0, 1, 9},
                                                  {"ps", 0, 1, 12},
                                                  {"fs", 0, 1, 15},
                                                  {"as", 0, 1, 18}}};

// Such as "ns", or with a count "15m".
absl::StatusOr<TickUnit> ParseTickUnit(const std::string& text) {
  uint32_t count = 1;
  const char* const end = text.data() + text.size();
  const std::string_view name(std::from_chars(text.data(), end, count).ptr, end);
  const auto* unit = std::ranges::find(kTickUnits, name, &TickUnit::name);
  if (unit == kTickUnits.end()) {
    return Error(reason::kUnsupported,
                 fmt::format("the keys are times in the unknown unit '{}'", Printable(text)));
  }
  return TickUnit{unit->name, unit->months * count, unit->seconds * count, unit->decimals};
}

// Divides all of them, or none if one would leave a remainder.
bool DivideAll(std::vector<Wide>& numbers, int64_t divisor) {
  if (std::ranges::any_of(numbers, [&](Wide number) { return number % divisor != 0; }))
    return false;
  for (Wide& number : numbers) number /= divisor;
  return true;
}

Wide PowerOfTen(int decimals) {
  Wide power = 1;
  for (int i = 0; i < decimals; ++i) power *= 10;
  return power;
}

std::string DecimalsText(Wide fraction, int decimals) {
  return decimals == 0 ? "" : fmt::format(".{:0{}}", static_cast<int64_t>(fraction), decimals);
}

// What the numbers of a column count, once they are as coarse as they can be.
enum class Step : uint8_t { kMonth, kDay, kSecond };

std::string DurationText(Wide number, Step step, int decimals) {
  if (step != Step::kSecond) return fmt::format("{}{}", number, step == Step::kDay ? 'd' : 'M');
  const Wide size = number < 0 ? -number : number;
  const Wide second = PowerOfTen(decimals);
  return fmt::format("{}{}{}s", number < 0 ? "-" : "", size / second,
                     DecimalsText(size % second, decimals));
}

absl::StatusOr<std::string> MomentText(Wide number, Step step, int decimals) {
  const Wide second = PowerOfTen(decimals);
  const Wide fraction = (number % second + second) % second;
  const Wide whole = (number - fraction) / second;
  if (whole <= INT64_MIN || whole > INT64_MAX) {
    return Error(reason::kUnsupported, "a key is a time too far from 1970 to have a date");
  }
  // Abseil's civil times begin at 1970.
  const auto steps = static_cast<int64_t>(whole);
  const absl::CivilSecond time = step == Step::kMonth ? absl::CivilMonth() + steps
                                 : step == Step::kDay ? absl::CivilDay() + steps
                                                      : absl::CivilSecond() + steps;
  std::string text = fmt::format("{:04}-{:02}", time.year(), time.month());
  if (step == Step::kMonth) return text;
  text += fmt::format("-{:02}", time.day());
  if (step == Step::kDay) return text;
  return fmt::format("{}T{:02}:{:02}:{:02}{}", text, time.hour(), time.minute(), time.second(),
                     DecimalsText(fraction, decimals));
}

}  // namespace

absl::StatusOr<std::vector<std::string>> TicksAsText(const LabelColumn& column) {
  if (column.elements.empty()) return std::vector<std::string>();
  SEGREDUCE_ASSIGN_OR_RETURN(const TickUnit unit, ParseTickUnit(column.time_unit));
  std::vector<Wide> numbers;
  for (size_t at = 0; at < column.elements.size(); at += sizeof(int64_t)) {
    int64_t ticks = 0;
    std::memcpy(&ticks, &column.elements[at], sizeof(ticks));
    numbers.push_back(Wide{ticks} * (unit.months != 0 ? unit.months : unit.seconds));
  }
  int decimals = unit.decimals;
  while (decimals > 0 && DivideAll(numbers, 1000)) decimals -= 3;
  Step step = unit.months != 0 ? Step::kMonth : Step::kSecond;
  if (step == Step::kSecond && decimals == 0 && DivideAll(numbers, kDaySeconds)) step = Step::kDay;

  std::vector<std::string> texts;
  for (const Wide number : numbers) {
    SEGREDUCE_ASSIGN_OR_RETURN(texts.emplace_back(), column.kind == LabelColumn::Kind::kDurations
                                                         ? DurationText(number, step, decimals)
                                                         : MomentText(number, step, decimals));
  }
  return texts;
}

}  // namespace segreduce::cli
