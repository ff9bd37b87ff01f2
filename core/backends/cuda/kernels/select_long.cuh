#pragma once

#include <cub/warp/warp_scan.cuh>

#include "core/backends/cuda/kernels/selection.cuh"

// Quantiles of long runs, by radix selection. Each pass counts the next digit of the keys that
// agree with a target so far, which tells that digit of the target. Nothing is sorted or moved.
namespace segreduce::cuda {

static_assert(kMostTargets <= kSelectThreads / 32, "each target has a warp");
static_assert(kDigits == kSelectThreads, "each digit has a thread");

// One block's work on one piece of a run. All its threads call each function.
template <typename Key>
class RadixSelect {
 public:
  struct Shared {
    unsigned counts[kMostTargets][kDigits];
    Target targets[kMostTargets];
    Key prefixes[kMostTargets];  // The different ones, each of which has a row of counts.
    int rows[kMostTargets];      // By target.
    int row_count;
  };

  __device__ RadixSelect(const Selection& selection, Shared& shared, const Backlog::Piece& piece)
      : selection_(selection),
        shared_(shared),
        run_(piece.run),
        targets_(2 * selection.quantile_count) {
    const int64_t begin = selection.runs.Begin(run_);
    const int64_t skipped = int64_t{piece.number} * kPieceKeys;
    length_ = selection.runs.End(run_) - begin;
    entries_ = static_cast<const Key*>(selection.keys) + begin + skipped;
    count_ = static_cast<int>(min(length_ - skipped, int64_t{kPieceKeys}));
  }

  __device__ bool IsWholeRun() const { return length_ <= kPieceKeys; }

  __device__ void SelectAlone() {
    if (threadIdx.x < targets_) shared_.targets[threadIdx.x] = FirstTarget();
    bool has_nan = false;
#pragma unroll 1
    for (int shift = selection_.key_bits - kDigitBits; shift >= 0; shift -= kDigitBits) {
      has_nan |= CountDigits(shift);
      FindDigits(shift, [&](int row, int digit) { return shared_.counts[row][digit]; });
    }
    Answer(has_nan);
  }

  // One pass. The last piece to end it finds the run's digits.
  __device__ void SelectTogether(Meeting& meeting, int shift) {
    if (threadIdx.x < targets_) {
      const bool is_first = shift + kDigitBits == selection_.key_bits;
      shared_.targets[threadIdx.x] = is_first ? FirstTarget() : meeting.targets[threadIdx.x];
    }
    if (CountDigits(shift) && threadIdx.x == 0) meeting.has_nan = 1;
    for (int row = 0; row < shared_.row_count; ++row) {
      const unsigned count = shared_.counts[row][threadIdx.x];
      if (count > 0) atomicAdd(&meeting.counts[row][threadIdx.x], count);
    }
    __threadfence();
    __syncthreads();
    const auto others = static_cast<unsigned>((length_ - 1) / kPieceKeys);
    if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(&meeting.finished, others) == others))
      return;
    __threadfence();
    FindDigits(shift, [&](int row, int digit) { return __ldcg(&meeting.counts[row][digit]); });
    for (int row = 0; row < targets_; ++row) meeting.counts[row][threadIdx.x] = 0;
    if (threadIdx.x < targets_) meeting.targets[threadIdx.x] = shared_.targets[threadIdx.x];
    if (shift == 0) Answer(__ldcg(&meeting.has_nan) != 0);
  }

 private:
  __device__ Target FirstTarget() const {
    const auto place = selection_.quantiles[threadIdx.x / 2].In(length_);
    return {0, threadIdx.x % 2 == 0 ? place.low : place.high};
  }

  __device__ void AssignRows() const {
    int count = 0;
    for (int target = 0; target < targets_; ++target) {
      const auto prefix = static_cast<Key>(shared_.targets[target].prefix);
      int row = 0;
      while (row < count && shared_.prefixes[row] != prefix) ++row;
      shared_.prefixes[row] = prefix;
      shared_.rows[target] = row;
      count = max(count, row + 1);
    }
    shared_.row_count = count;
  }

  // Returns whether the piece has a NaN.
  __device__ bool CountDigits(int shift) const {
    constexpr int kInFlight = 8;
    __syncwarp();
    if (threadIdx.x == 0) AssignRows();
    for (int row = 0; row < targets_; ++row) shared_.counts[row][threadIdx.x] = 0;
    __syncthreads();
    const int rows = shared_.row_count;
    const Key known = ~Key{0} << shift << kDigitBits;
    Key highest = 0;
#pragma unroll 1
    for (int first = threadIdx.x; first < count_; first += kInFlight * kSelectThreads) {
      const int rest = count_ - first;
      Key keys[kInFlight];
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        keys[i] = __ldg(entries_ + first + (i * kSelectThreads < rest ? i * kSelectThreads : 0));
      }
#pragma unroll
      for (Key& key : keys) highest = max(highest, key = KeyFrom(selection_, key));
#pragma unroll 1
      for (int row = 0; row < rows; ++row) {
        const Key prefix = shared_.prefixes[row];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          if ((keys[i] & known) != prefix || i * kSelectThreads >= rest) continue;
          atomicAdd(&shared_.counts[row][keys[i] >> shift & (kDigits - 1)], 1);
        }
      }
    }
    return __syncthreads_or(selection_.quantiles[0].type.IsNaN(highest));
  }

  __device__ void FindDigits(int shift, auto count_of) const {
    using Number = decltype(count_of(0, 0));
    constexpr int kPerLane = kDigits / 32;
    const int first = threadIdx.x % 32 * kPerLane;
    if (const int number = threadIdx.x / 32; number < targets_) {
      const Target target = shared_.targets[number];
      Number counts[kPerLane];
      Number own = 0;
#pragma unroll
      for (int i = 0; i < kPerLane; ++i)
        own += counts[i] = count_of(shared_.rows[number], first + i);
      Number before;
      typename cub::WarpScan<Number>::TempStorage unused;  // A whole warp needs only shuffles.
      cub::WarpScan<Number>(unused).ExclusiveSum(own, before);
      __syncwarp();
      // It wraps round for the digits past the target's.
      auto rank = static_cast<Number>(target.rank) - before;
#pragma unroll
      for (int i = 0; i < kPerLane; rank -= counts[i++]) {
        if (rank >= counts[i]) continue;
        shared_.targets[number] = {target.prefix | uint64_t(first + i) << shift, int64_t(rank)};
      }
    }
    __syncthreads();
  }

  __device__ void Answer(bool has_nan) const {
    if (threadIdx.x >= selection_.quantile_count) return;
    const stages::Quantile& quantile = selection_.quantiles[threadIdx.x];
    const Target* const pair = shared_.targets + 2 * threadIdx.x;
    WriteQuantile(selection_, quantile, run_, pair[0].prefix, pair[1].prefix,
                  quantile.In(length_).share, has_nan);
  }

  const Selection& selection_;
  Shared& shared_;
  const int64_t run_;
  const int targets_;
  int64_t length_;
  const Key* entries_;
  int count_;
};

// One launch for each digit. A run of one piece needs only the first.
template <typename Key>
__global__ void __launch_bounds__(kSelectThreads, 4)
    SelectLongKernel(const __grid_constant__ Selection selection, const Backlog backlog,
                     int shift) {
  __shared__ typename RadixSelect<Key>::Shared shared;
#pragma unroll 1
  for (unsigned task = blockIdx.x; task < backlog.sizes->pieces; task += gridDim.x) {
    const Backlog::Piece piece = backlog.pieces[task];
    RadixSelect<Key> select(selection, shared, piece);
    if (!select.IsWholeRun()) {
      select.SelectTogether(backlog.meetings[piece.meeting], shift);
    } else if (shift + kDigitBits == selection.key_bits) {
      select.SelectAlone();
    }
    __syncthreads();
  }
}

}  // namespace segreduce::cuda
