#pragma once

#include "core/backends/cuda/kernels/async_copy.cuh"
#include "core/backends/cuda/kernels/merge_path.cuh"
#include "core/backends/cuda/kernels/tuning.h"

namespace segreduce::cuda {

// A warp's reader of the ends of its chunk's segments, 32 to a batch. Positions within a chunk
// differ by less than 2^30, so the low half of each end is enough, whatever the offsets' type.
class SegmentEnds {
 public:
  __device__ SegmentEnds(const Boundaries& boundaries, const MergePath<true>& path, const Cut& from,
                         const Cut& to)
      : boundaries_(boundaries),
        segment_(from.segment),
        left_(to.segment - from.segment),
        begin_(boundaries.anchors != nullptr ? path.Boundary(from.segment) : 0) {
    Advance(0);
  }

  // The first that has not ended.
  __device__ int64_t segment() const { return segment_; }

  // Whether that segment ends by position `high` of the tile at `base`.
  __device__ bool EndsBy(uint32_t base, uint32_t high) const {
    return __any_sync(kWholeWarp,
                      threadIdx.x == 0 && left_ > 0 && begin_ + next_[0] - base <= high);
  }

  // Consumes up to `most` segments that end by `high`, and returns how many. All lanes
  // call take(i, end, taken) for each batch, with `end` counted from `base`.
  template <typename Take>
  __device__ int TakeUpTo(uint32_t base, uint32_t high, int most, Take take) {
    if (boundaries_.anchors != nullptr) return TakeAs<true>(base, high, most, take);
    return TakeAs<false>(base, high, most, take);
  }

 private:
  template <bool kLengths, typename Take>
  __device__ int TakeAs(uint32_t base, uint32_t high, int most, Take take) {
    most = min(most, left_);
    int count = 0;
    const auto batch = [&](uint32_t entry) {
      const uint32_t end = kLengths ? begin_ + RunningSum(entry) : entry;
      const int i = count + threadIdx.x;
      const bool taken = i < most && end - base <= high;
      take(i, end - base, taken);
      const unsigned votes = __ballot_sync(kWholeWarp, taken);
      count += __popc(votes);
      if (kLengths && votes != 0) begin_ = __shfl_sync(kWholeWarp, end, __popc(votes) - 1);
      return votes == kWholeWarp;
    };
    for (bool more = batch(next_[0]) && batch(next_[1]); more && count < most;) {
      uint32_t ends[kBatchesInFlight];
#pragma unroll
      for (int i = 0; i < kBatchesInFlight; ++i) ends[i] = Load(count + 32 * i + threadIdx.x);
#pragma unroll
      for (int i = 0; i < kBatchesInFlight; ++i) more = more && batch(ends[i]);
    }
    Advance(count);
    return count;
  }

  __device__ const std::byte* AddressOf(unsigned i) const {
    return address_ + uint64_t{i} * (1U << boundaries_.log_bytes);
  }

  __device__ uint32_t Load(int i) const {
    uint32_t end = (uint32_t(segment_) + 1 + i) * uint32_t(boundaries_.fixed_length);
    if (i < left_ && boundaries_.log_bytes != 0) {
      end = __ldg(reinterpret_cast<const uint32_t*>(AddressOf(i)));
    }
    return end;
  }

  // Starts on the next ends now, to have them when the next tile comes. That one probably has about
  // as many segments as the last.
  __device__ void Advance(int count) {
    segment_ += count;
    left_ -= count;
    address_ = boundaries_.data + ((segment_ + 1) << boundaries_.log_bytes);
    next_[0] = Load(threadIdx.x);
    next_[1] = Load(threadIdx.x + 32);
    if (count > 32 && boundaries_.log_bytes != 0) {
      const int ahead = 64 + (threadIdx.x * 128 >> boundaries_.log_bytes);
      if (ahead < min(left_, count + kBatchesInFlight * 32)) PrefetchToL2(AddressOf(ahead));
    }
  }

  const Boundaries& boundaries_;
  int64_t segment_;
  int left_;        // How many more end in the chunk.
  uint32_t begin_;  // Of the first that has not ended, if the entries are lengths; else 0.
  const std::byte* address_;
  uint32_t next_[2];
};

}  // namespace segreduce::cuda
