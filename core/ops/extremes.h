#pragma once

#include <algorithm>

#include "core/ops/accumulator.h"
#include "core/ops/sums.h"

namespace segreduce {

// Maps items to unsigned keys so that the wanted extreme has the largest key, whatever the type,
// the sign and the direction. A NaN has the largest key of all, or 0 if it is skipped; no other
// floating item has either.
template <typename T>
struct Ranked : Accumulator<T> {
  using Bits = Unsigned<sizeof(T)>;
  using Key = std::conditional_t<sizeof(T) == 8, uint64_t, uint32_t>;
  static constexpr bool kInteger = Accumulator<T>::kInteger;
  static constexpr int kShift = 8 * (sizeof(Key) - sizeof(T));
  static constexpr Key kTop = Key{1} << (8 * sizeof(Key) - 1);

  SEGREDUCE_SHARED Key KeyOf(T item, bool largest, bool zeros_equal = false) const {
    const Key bits = static_cast<Key>(BitCast<Bits>(item)) << kShift;
    if constexpr (kInteger)
      return bits ^ (this->pass.is_signed ? kTop : 0) ^ (largest ? 0 : ~Key{0});
    const Key turned = bits + (largest ? 0 : kTop);  // The negative has the keys in reverse.
    const Key key = (turned ^ (Spread(turned) | kTop)) - (zeros_equal ? Spread(turned) : 0);
    const auto value = this->ToReal(item);
    return value == value ? key : this->pass.skip_nan ? Key{0} : ~Key{0};  // NOLINT(misc-*)
  }

  SEGREDUCE_SHARED void WriteItem(bool largest, Key key, const Cell& cell) const {
    Key bits = largest ? key : ~key;
    bits ^= kInteger ? (this->pass.is_signed ? kTop : 0) : Spread(~bits) | kTop;
    const bool empty = kInteger ? cell.length == 0 : key == 0;
    // Two calls keep the index of the output constant, and so the pass out of a GPU's local memory.
    if (largest) this->Write(Op::kMax, cell, empty, static_cast<Bits>(bits >> kShift));
    if (!largest) this->Write(Op::kMin, cell, empty, static_cast<Bits>(bits >> kShift));
  }

  // The top bit, in every bit.
  SEGREDUCE_SHARED static Key Spread(Key bits) {
    return static_cast<std::make_signed_t<Key>>(bits) >> (8 * sizeof(Key) - 1);
  }
};

// min or max.
template <typename T>
struct Extreme : Ranked<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kMin, Op::kMax>;
  using Local = typename Ranked<T>::Key;
  using Total = Local;

  SEGREDUCE_SHARED static Local Start() { return 0; }
  SEGREDUCE_SHARED Local Add(Local best, T item, int, double) const {
    return Merge(best, this->KeyOf(item, this->pass.largest));
  }
  SEGREDUCE_SHARED static Local Merge(Local a, Local b) { return a > b ? a : b; }
  SEGREDUCE_SHARED static Total Widen(Local best, int64_t) { return best; }
  SEGREDUCE_SHARED static Total Join(Total a, Total b) { return Merge(a, b); }
  SEGREDUCE_SHARED void Finish(Total best, const Cell& cell) const {
    this->WriteItem(this->pass.largest, best, cell);
  }
};

// argmin or argmax.
template <typename T>
struct ArgExtreme : Ranked<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kArgMin, Op::kArgMax>;
  using Key = typename Ranked<T>::Key;

  template <typename Position>
  struct alignas(8) Best {
    Key key;
    Position at;  // Means nothing while the key is 0.
  };
  // A small item's key leaves the low half of a word to its position, inverted so that the first
  // wins.
  static constexpr bool kPacks = sizeof(T) <= 2;
  static constexpr uint32_t kLowHalf = 0xffff;
  using Local = std::conditional_t<kPacks, uint32_t, Best<int32_t>>;
  using Total = Best<int64_t>;

  SEGREDUCE_SHARED static Local Start() { return {}; }
  SEGREDUCE_SHARED Local Add(const Local& best, T item, int at, double) const {
    const Key key = this->KeyOf(item, this->pass.largest, /*zeros_equal=*/true);
    if constexpr (kPacks) {
      return Merge(best, (key & ~kLowHalf) | (~at & kLowHalf));
    } else {
#ifdef __CUDA_ARCH__
      return key > best.key ? Local{key, at} : best;
#else
      // GCC would make a branch of that, which is mispredicted early in every segment.
      const int32_t better = -int32_t{key > best.key};
      return {std::max(key, best.key), (at & better) | (best.at & ~better)};
#endif
    }
  }
  SEGREDUCE_SHARED static Local Merge(const Local& a, const Local& b) {
    if constexpr (kPacks) {
      return a > b ? a : b;
    } else {
      return Join(a, b);
    }
  }
  SEGREDUCE_SHARED static Total Widen(const Local& best, int64_t base) {
    if constexpr (kPacks) {
      return {best & ~kLowHalf, base + (~best & kLowHalf)};
    } else {
      return {best.key, base + best.at};
    }
  }
  template <typename Position>
  SEGREDUCE_SHARED static Best<Position> Join(Best<Position> a, Best<Position> b) {
    return a.key > b.key || (a.key == b.key && a.at < b.at) ? a : b;
  }
  SEGREDUCE_SHARED void Finish(const Total& best, const Cell& cell) const {
    // If the best integer has key 0, they all do, and the first wins.
    const bool empty = Ranked<T>::kInteger ? cell.length == 0 : best.key == 0;
    const int64_t position = best.key == 0 ? 0 : best.at - cell.begin;
    if (this->Wants(Op::kArgMin)) this->Write(Op::kArgMin, cell, empty, position);
    if (this->Wants(Op::kArgMax)) this->Write(Op::kArgMax, cell, empty, position);
  }
};

// min, max and the results of Sum, from one read.
template <typename T>
struct Summary : Ranked<T> {
  static constexpr uint32_t kResults = kOpBits<Op::kSum, Op::kMean, Op::kCount, Op::kMin, Op::kMax>;
  using Key = typename Ranked<T>::Key;

  template <typename SumState>
  struct State {
    SumState sum;
    Key low;
    Key high;
  };
  using Local = State<typename Sum<T>::Local>;
  using Total = State<typename Sum<T>::Total>;

  SEGREDUCE_SHARED static Local Start() { return {}; }
  SEGREDUCE_SHARED Local Add(const Local& local, T item, int at, double) const {
    return {Sum<T>{this->pass}.Add(local.sum, item, at, 1),
            Extreme<T>::Merge(local.low, this->KeyOf(item, false)),
            Extreme<T>::Merge(local.high, this->KeyOf(item, true))};
  }
  SEGREDUCE_SHARED static Local Merge(const Local& a, const Local& b) { return Join(a, b); }
  SEGREDUCE_SHARED static Total Widen(const Local& local, int64_t base) {
    return {Sum<T>::Widen(local.sum, base), local.low, local.high};
  }
  template <typename SumState>
  SEGREDUCE_SHARED static State<SumState> Join(const State<SumState>& a, const State<SumState>& b) {
    return {a.sum + b.sum, Extreme<T>::Merge(a.low, b.low), Extreme<T>::Merge(a.high, b.high)};
  }
  SEGREDUCE_SHARED void Finish(const Total& total, const Cell& cell) const {
    Sum<T>{this->pass}.Finish(total.sum, cell);
    if (this->Wants(Op::kMin)) this->WriteItem(false, total.low, cell);
    if (this->Wants(Op::kMax)) this->WriteItem(true, total.high, cell);
  }
};

}  // namespace segreduce
