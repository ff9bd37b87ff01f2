#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "core/backends/cpu/parallel.h"
#include "core/backends/cpu/primitives.h"

namespace segreduce::cpu {
namespace {

constexpr int kMostDigitBits = 11;  // More places to write to would not stay in the cache.
constexpr int64_t kLeastPairsPerTask = 1 << 17;
constexpr int64_t kMostTasks = 512;

// One pass of a radix sort from the lowest digit up, whose time does not follow the keys' skew.
template <typename Key, typename Payload>
absl::Status SortByDigit(const stages::Pairs& pairs, int from, int shift, int bits, Pace& pace) {
  const bool at_source = shift == 0 && pairs.source_keys != nullptr;
  const auto* const keys =
      static_cast<const Key*>(at_source ? pairs.source_keys : pairs.keys[from]);
  const auto* const payloads =
      static_cast<const Payload*>(at_source ? pairs.source_payloads : pairs.payloads[from]);
  auto* const to_keys = static_cast<Key*>(pairs.keys[1 - from]);
  auto* const to_payloads = static_cast<Payload*>(pairs.payloads[1 - from]);
  const int64_t digits = int64_t{1} << bits;
  const auto digit_of = [=](Key key) { return key >> shift & (digits - 1); };
  const int64_t run = std::max(kLeastPairsPerTask, pairs.count / kMostTasks + 1);
  const int64_t tasks = DivideUp(pairs.count, run);

  std::vector<int64_t> places(tasks * digits);  // At first, each task's count of each digit.
  SEGREDUCE_RETURN_IF_ERROR(
      InRuns(pairs.count, run, 1, pace, [=, &places](int64_t begin, int64_t end) {
        int64_t* const counts = &places[begin / run * digits];
        for (int64_t i = begin; i < end; ++i) ++counts[digit_of(keys[i])];
      }));
  for (int64_t digit = 0, total = 0; digit < digits; ++digit) {
    for (int64_t task = 0; task < tasks; ++task) {
      total += std::exchange(places[task * digits + digit], total);
    }
  }
  return InRuns(pairs.count, run, 1, pace, [=, &places](int64_t begin, int64_t end) {
    int64_t* const next = &places[begin / run * digits];
    for (int64_t i = begin; i < end; ++i) {
      const int64_t at = next[digit_of(keys[i])]++;
      to_keys[at] = keys[i];
      to_payloads[at] = payloads[i];
    }
  });
}

template <typename Key>
auto SortFor(int payload_bytes) {
  return payload_bytes == 4 ? SortByDigit<Key, uint32_t> : SortByDigit<Key, uint64_t>;
}

template <typename Key>
absl::Status SortEach(const stages::Runs& runs, Key* keys, Pace& pace) {
  constexpr int64_t kKeysPerTask = 1 << 15;
  constexpr int64_t kFewKeys = 8;  // Too few for vectors.
  const int64_t mean = runs.slab.items / runs.segments + 1;
  return InRuns(runs.count(), kKeysPerTask / mean + 1, mean, pace,
                [&](int64_t first, int64_t last) {
                  const hwy::Sorter sorter;
                  for (int64_t run = first; run < last; ++run) {
                    const std::span own(keys + runs.Begin(run), keys + runs.End(run));
                    if (std::ssize(own) <= kFewKeys) {
                      std::ranges::sort(own);
                    } else if (std::ssize(own) < kKeysPerTask || pace.Allows(std::ssize(own))) {
                      sorter(own.data(), own.size(), hwy::SortAscending());
                    }
                  }
                });
}

}  // namespace

absl::Status Primitives::SortRuns(const stages::Runs& runs, stages::IntegersOut keys) {
  return keys.bytes == 4 ? SortEach(runs, static_cast<uint32_t*>(keys.data), pace_)
                         : SortEach(runs, static_cast<uint64_t*>(keys.data), pace_);
}

absl::StatusOr<int> Primitives::Sort(const stages::Pairs& pairs, void*) {
  const auto sort =
      (pairs.key_bytes == 4 ? SortFor<uint32_t> : SortFor<uint64_t>)(pairs.payload_bytes);
  const int most_bits = std::clamp<int>(std::bit_width(uint64_t(pairs.count)), 1, kMostDigitBits);
  const int passes = (pairs.key_bits + most_bits - 1) / most_bits;
  for (int pass = 0; pass < passes; ++pass) {
    const int shift = pairs.key_bits * pass / passes;
    const int bits = pairs.key_bits * (pass + 1) / passes - shift;
    SEGREDUCE_RETURN_IF_ERROR(sort(pairs, pass % 2, shift, bits, pace_));
  }
  return passes % 2;
}

}  // namespace segreduce::cpu
