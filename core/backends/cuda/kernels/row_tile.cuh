#pragma once

#include "core/backends/cuda/kernels/async_copy.cuh"
#include "core/backends/cuda/kernels/merge_path.cuh"
#include "core/backends/cuda/kernels/row_tiling.h"

namespace segreduce::cuda {

__device__ inline int Divide(int number, const Divisor& divisor) {
  return __umulhi(2 * number, divisor.factor);
}

// Keeps a constant in a register. The compiler would load it again in each turn of a loop.
__device__ inline int Held(int value) { return __shfl_sync(kWholeWarp, value, threadIdx.x % 32); }

// Some rows of one strip in shared memory, with the segments that have them. Rows are copied as the
// aligned 16-byte pieces that they touch, whatever their type and width, so a tile loads as fast
// for one job as for another. All threads of a block call each function that changes it.
//
// Segment 0 may have begun before the tile. Segment `closed()` is open at its end, perhaps with no
// rows.
template <typename Item, typename Weight, bool kByRows>
class RowTile {
 public:
  __device__ RowTile(const Walk& walk, const RowTiling& tiling, int64_t first_column, int columns,
                     const Cut& from, const Cut& to, int64_t begin)
      : walk_(walk),
        tiling_(tiling),
        values_(reinterpret_cast<uintptr_t>(static_cast<const Item*>(walk.values) + first_column)),
        row_bytes_(columns * sizeof(Item)),
        to_(to),
        at_(from),
        begin_(begin),
        closed_(kRowMostEnds) {}

  template <typename T>
  __device__ static T* Shared(int at) {
    extern __shared__ __align__(128) std::byte shared[];
    return reinterpret_cast<T*>(shared + at);
  }

  __device__ const Cut& at() const { return at_; }
  __device__ int64_t begin() const { return begin_; }  // Of segment 0.
  __device__ int closed() const { return closed_; }
  __device__ int rows() const { return rows_; }
  __device__ int Boundary(int segment) const { return boundaries()[segment]; }

  // The one that has the row.
  __device__ int SegmentOf(int row) const {
    return LastSegmentThat([&](int segment) { return Boundary(segment) <= row; });
  }

  // Rows lie at bytes of shared memory: at OriginOf(segment) + row * pitch, or else PlaceOf(row).
  __device__ int OriginOf(int segment) const { return walk_.begins ? places()[segment] : origin_; }
  __device__ int PlaceOf(int row) const { return places()[row]; }
  __device__ Weight WeightOf(int row) const { return Shared<Weight>(tiling_.at.weights)[row]; }

  // Nothing may still be reading the last tile.
  __device__ void Load(bool weighted) {
    LoadBoundaries();
    if (walk_.begins) LoadRanges();
    if (weighted) CopyWeights();
    if constexpr (kByRows) {
      CopyRows();
    } else if (walk_.begins) {
      CopyRanges();
    } else {
      const uintptr_t first = values_ + at_.position * row_bytes_;
      origin_ = first % kLineBytes;
      CopySpan<kRowThreads>(0, first, rows_ * row_bytes_);
    }
    PrefetchNext();
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
  }

  // Returns whether the chunk has another tile.
  __device__ bool Advance() {
    if (closed_ > 0) begin_ = at_.position + Boundary(closed_);
    at_ = {at_.segment + closed_, at_.position + rows_};
    return at_.segment < to_.segment || at_.position < to_.position;
  }

 private:
  static constexpr int kBatches = kRowMostEnds / kRowThreads;

  __device__ uint16_t* boundaries() const { return Shared<uint16_t>(tiling_.at.ends); }
  __device__ uint16_t* places() const { return Shared<uint16_t>(tiling_.at.places); }
  // For each range, the item that row 0 would be.
  __device__ int64_t* firsts() const { return Shared<int64_t>(tiling_.at.firsts); }

  __device__ int LastSegmentThat(auto holds) const {
    int low = 0;
    for (int step = closed_ == 0 ? 0 : 1 << (31 - __clz(closed_)); step > 0; step /= 2) {
      if (holds(min(low + step, closed_))) low = min(low + step, closed_);
    }
    return low;
  }

  __device__ int64_t ItemOf(int row) const {
    return row + (walk_.begins ? firsts()[SegmentOf(row)] : at_.position);
  }

  // It looks at twice as many ends as the last tile had. If they all fit, the tile stops there.
  __device__ void LoadBoundaries() {
    const int64_t left = to_.segment - at_.segment;
    const int wanted = min((2 * closed_ / kRowThreads + 1) * kRowThreads, tiling_.most_ends);
    const auto most = static_cast<int>(min(left, int64_t{wanted}));
    rows_ = static_cast<int>(min(to_.position - at_.position, int64_t{tiling_.most_rows}));
    closed_ = 0;
    if (threadIdx.x == 0) boundaries()[0] = 0;
    const auto take = [&](int i, int64_t end) {
      const bool fits = i < most && end - at_.position <= rows_;
      if (fits) boundaries()[i + 1] = end - at_.position;
      return __syncthreads_count(fits);
    };
    const auto take_all = [&](auto end_of) {
      decltype(end_of(0)) ends[kBatches] = {};
#pragma unroll
      for (int b = 0; b < kBatches; ++b) {
        if (b * kRowThreads + threadIdx.x < most) ends[b] = end_of(b * kRowThreads + threadIdx.x);
      }
#pragma unroll
      for (int b = 0; b < kBatches; ++b) {
        if (closed_ == b * kRowThreads) closed_ += take(closed_ + threadIdx.x, ends[b]);
      }
    };
    const Boundaries& all = walk_.boundaries;
    const int64_t first = at_.segment + 1;
    if (most <= kRowThreads) {
      closed_ =
          take(threadIdx.x, threadIdx.x < most ? LaterBoundaryAt(all, first + threadIdx.x) : 0);
    } else if (all.log_bytes == 2) {
      take_all(
          [&](int i) { return __ldg(reinterpret_cast<const uint32_t*>(all.data) + first + i); });
    } else {
      take_all([&](int i) { return LaterBoundaryAt(all, first + i); });
    }
    if (closed_ == most && most < left) rows_ = Boundary(closed_);
    if (threadIdx.x == 0) boundaries()[closed_ + 1] = rows_;
  }

  __device__ int LeadOf(uintptr_t source) const { return source & (tiling_.unit - 1); }

  // The unit in which a range starts.
  __device__ int SlotOf(int segment) const {
    return (Boundary(segment) * row_bytes_ & -tiling_.unit) + (2 * segment + 1) * tiling_.unit;
  }

  __device__ void LoadRanges() {
#pragma unroll 4
    for (int segment = threadIdx.x; segment <= closed_; segment += kRowThreads) {
      const int64_t begin = walk_.begins[min(at_.segment + segment, walk_.segments - 1)] +
                            (segment == 0 ? at_.position - begin_ : 0);
      firsts()[segment] = begin - Boundary(segment);
      if constexpr (!kByRows) {
        places()[segment] =
            SlotOf(segment) + LeadOf(values_ + begin * row_bytes_) - Boundary(segment) * row_bytes_;
      }
    }
    __syncthreads();
  }

  // For a team of neighbouring threads. It copies the pieces that some bytes touch.
  template <int kTeam>
  __device__ void CopySpan(int slot, uintptr_t first, int bytes) const {
    constexpr int kAtOnce = kTeam > 1 ? 4 : 1;
    const int lead = first % kCopyBytes;
    const int lane = threadIdx.x % kTeam;
    const auto* from = reinterpret_cast<const uint4*>(first - lead) + lane;
    uint4* to = Shared<uint4>(slot + LeadOf(first) - lead) + lane;
    int rest = bytes == 0 ? 0 : lead + bytes - lane * kCopyBytes;
    const auto copy_whole = [&]<int kCount>() {
#pragma unroll 1
      for (; rest >= ((kCount - 1) * kTeam + 1) * kCopyBytes; rest -= kCount * kTeam * kCopyBytes) {
#pragma unroll
        for (int i = 0; i < kCount; ++i, from += kTeam, to += kTeam) StartCopy(to, from);
      }
    };
    if (kAtOnce > 1) copy_whole.template operator()<kAtOnce>();
    copy_whole.template operator()<1>();
    if (rest > 0)
      StartCopyUpTo(to, from, static_cast<const std::byte*>(walk_.values) + walk_.value_bytes);
  }

  // A lane copies a small range itself, and its warp the others.
  __device__ void CopyRanges() const {
    constexpr int kWarps = kRowThreads / 32;
    constexpr int kMostForLane = 5 * kCopyBytes;
    if (closed_ == 0) {
      return CopySpan<kRowThreads>(SlotOf(0), values_ + firsts()[0] * row_bytes_,
                                   rows_ * row_bytes_);
    }
#pragma unroll 1
    for (int first = threadIdx.x / 32; first <= closed_; first += kRowThreads) {
      const int wanted = first + threadIdx.x % 32 * kWarps;
      const int segment = min(wanted, closed_);
      const int row = Boundary(segment);
      const int bytes = wanted > closed_ ? 0 : (Boundary(segment + 1) - row) * row_bytes_;
      const int slot = SlotOf(segment);
      const uintptr_t from = values_ + (firsts()[segment] + row) * row_bytes_;
      CopySpan<1>(slot, from, bytes <= kMostForLane ? bytes : 0);
#pragma unroll 1
      for (unsigned rest = __ballot_sync(kWholeWarp, bytes > kMostForLane); rest != 0;
           rest &= rest - 1) {
        const int owner = __ffs(rest) - 1;
        CopySpan<32>(__shfl_sync(kWholeWarp, slot, owner), __shfl_sync(kWholeWarp, from, owner),
                     __shfl_sync(kWholeWarp, bytes, owner));
      }
    }
  }

  __device__ void CopyRows() const {
    constexpr int kInFlight = 4;
    auto* const sources = Shared<uintptr_t>(tiling_.at.sources);
    // Whether a row's last piece passes the end of the array.
    const uintptr_t last_safe =
        reinterpret_cast<uintptr_t>(walk_.values) + walk_.value_bytes - row_bytes_ - kCopyBytes;
    bool at_end = false;
    bool any_bad = false;
    const auto locate = [&](auto row_of) {
      for (int first = threadIdx.x; first < rows_; first += kInFlight * kRowThreads) {
        uint64_t found[kInFlight] = {};
#pragma unroll
        for (int i = 0, row = first; i < kInFlight; ++i, row += kRowThreads) {
          if (row < rows_) found[i] = row_of(ItemOf(row));
        }
#pragma unroll
        for (int i = 0, row = first; i < kInFlight; ++i, row += kRowThreads) {
          if (row >= rows_) break;
          const bool bad = found[i] >= static_cast<uint64_t>(walk_.rows);
          any_bad |= bad;
          const uintptr_t source = values_ + (bad ? 0 : found[i]) * walk_.width * sizeof(Item);
          sources[row] = source;
          at_end |= source > last_safe;
          places()[row] = row * tiling_.pitch + LeadOf(source);
        }
      }
    };
    if (walk_.indices.bytes() == 4) {
      locate([&](int64_t item) { return walk_.indices.WithKnownSize(4).Unchecked(item); });
    } else {
      locate([&](int64_t item) { return walk_.indices ? walk_.indices.Unchecked(item) : item; });
    }
    if (any_bad && walk_.bad_index != nullptr) *walk_.bad_index = 1;
    if (!__syncthreads_or(at_end)) return CopyPieces(sources);
#pragma unroll 1
    for (int row = threadIdx.x / 32; row < rows_; row += kRowThreads / 32) {
      CopySpan<32>(row * tiling_.pitch, sources[row], row_bytes_);
    }
  }

  // A thread takes the same piece of every few rows.
  __device__ void CopyPieces(const uintptr_t* sources) const {
    constexpr int kAtOnce = 4;
    const int copies = tiling_.copies_per_row.value;
    const int step = max(Divide(kRowThreads, tiling_.copies_per_row), 1);
    const int first = Divide(threadIdx.x, tiling_.copies_per_row);
    if (first >= step) return;
#pragma unroll 1
    for (int piece = threadIdx.x - first * copies; piece < copies; piece += kRowThreads) {
      const int skipped = piece * kCopyBytes;
      const int unit_mask = tiling_.unit - kCopyBytes;
      int to = first * tiling_.pitch + skipped;
      const auto copy = [&](uintptr_t source) {
        const int lead = source % kCopyBytes;
        StartCopyIf(lead > skipped - row_bytes_, Shared<uint4>(to + (source & unit_mask)),
                    reinterpret_cast<const uint4*>(source - lead) + piece);
        to += step * tiling_.pitch;
      };
      int row = first;
#pragma unroll 1
      for (; row + (kAtOnce - 1) * step < rows_; row += kAtOnce * step) {
        uintptr_t batch[kAtOnce];
#pragma unroll
        for (int i = 0; i < kAtOnce; ++i) batch[i] = sources[row + i * step];
#pragma unroll
        for (const uintptr_t source : batch) copy(source);
      }
#pragma unroll 1
      for (; row < rows_; row += step) copy(sources[row]);
    }
  }

  __device__ void CopyWeights() const {
    for (int row = threadIdx.x; row < rows_; row += kRowThreads) {
      StartCopy(Shared<Weight>(tiling_.at.weights) + row,
                static_cast<const Weight*>(walk_.weights) + ItemOf(row));
    }
  }

  // The next tile's copies wait for these, so they had better come from the cache.
  __device__ void PrefetchNext() const {
    const auto prefetch = [](const void* data, int bytes_each, int64_t first, int count,
                             int64_t end) {
      const int ahead = threadIdx.x * 128;
      if (ahead < count * bytes_each && first * bytes_each + ahead < end * bytes_each) {
        PrefetchToL2(static_cast<const std::byte*>(data) + first * bytes_each + ahead);
      }
    };
    if (threadIdx.x >= 64) return;
    const int64_t segment = at_.segment + closed_;
    if (closed_ > 0 && walk_.boundaries.log_bytes != 0) {
      prefetch(walk_.boundaries.data, 1 << walk_.boundaries.log_bytes, segment + 1,
               2 * closed_ + kRowThreads, to_.segment);
    }
    if (walk_.begins) {
      prefetch(walk_.begins.data(), walk_.begins.bytes(), segment, closed_ + 32, to_.segment);
    } else if (kByRows) {
      prefetch(walk_.indices.data(), walk_.indices.bytes(), at_.position + rows_, rows_ + 32,
               to_.position);
    }
  }

  const Walk& walk_;
  const RowTiling& tiling_;
  const uintptr_t values_;  // The strip's first.
  const int row_bytes_;     // Within the strip.
  const Cut to_;
  Cut at_;
  int64_t begin_;
  int closed_;
  int rows_ = 0;
  int origin_ = 0;
};

}  // namespace segreduce::cuda
