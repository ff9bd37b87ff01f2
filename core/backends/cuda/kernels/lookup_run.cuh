#pragma once

#include <cmath>
#include <cstdint>

#include "core/backends/cuda/kernels/lookup_rows.cuh"
#include "core/backends/cuda/kernels/merge_path.cuh"

// The inner loop of a lookup: a group of lanes pools one strip of a few ids' rows.
namespace segreduce::cuda {

static_assert(kRunIds <= kMaxChain);

// Leaves the report with the lowest position in `args.target.bad`. That may be host memory, which
// has no atomics, hence the lock. A report waits for it only while it is the lowest.
__device__ inline void ReportBadId(const LookupArgs& args, int64_t position, uint64_t value) {
  LookupState& state = *args.state;
  const auto is_lowest = [&] {
    const auto mine = static_cast<decltype(state.lowest_bad)>(position);
    return atomicMin(&state.lowest_bad, mine) >= mine;
  };
  while (true) {
    if (!is_lowest()) return;
    if (atomicCAS(&state.lock, 0U, 1U) == 0) break;
    __nanosleep(100);
  }
  __threadfence();
  if (is_lowest()) {
    volatile BadId& bad = *args.target.bad;
    bad.position = position;
    bad.value = value;
  }
  __threadfence_system();
  atomicExch(&state.lock, 0U);
}

// A NaN wins, and +0 beats -0.
__device__ inline float Larger(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  if (a == b) return BitCast<float>(BitCast<uint32_t>(a) & BitCast<uint32_t>(b));
  return a > b || a != a ? a : b;
#endif
}

// Where a thread stands in its block.
struct GroupPlace {
  __device__ GroupPlace(const LookupFeature& feature, int strip)
      : strip(strip),
        lanes(feature.lanes),
        columns(static_cast<int>(min(feature.width - column(), int64_t{kLaneColumns}))) {}

  __device__ int lane() const { return threadIdx.x & (lanes - 1); }
  __device__ int64_t column() const {  // The lane's first.
    return int64_t{strip} * kStripColumns + lane() * kLaneColumns;
  }

  int strip;
  int lanes;
  int columns;  // The lane's. Not positive if it is past the width.
};

// What some ids of one bag come to.
struct Run {
  float values[kLaneColumns];
  // For a weighted mean, their weights added up. Otherwise, how many were not padding.
  double mass;
};

// One id with its weight, not yet checked. Both may be in memory that a client is writing to, so
// they are volatile: the id that is checked must be the one that is used.
class LoadedId {
 public:
  LoadedId() = default;
  __device__ LoadedId(const LookupArgs& args, const LookupFeature& feature, int64_t at) {
    if (feature.weights != nullptr) weight_ = LoadOnce<float>(feature.weights, at);
    if (feature.ids == nullptr) {
      bits_ = feature.first_id + at;
    } else if (args.id_bytes == 4) {
      bits_ = LoadOnce<uint32_t>(feature.ids, at);
    } else if (args.id_bytes == 8) {
      bits_ = LoadOnce<uint64_t>(feature.ids, at);
    } else if (args.id_bytes == 2) {
      bits_ = LoadOnce<uint16_t>(feature.ids, at);
    } else {
      bits_ = LoadOnce<uint8_t>(feature.ids, at);
    }
  }

  __device__ float weight() const { return weight_; }

  // Null for padding, and for a bad id, which it reports. No other code makes a row's address.
  __device__ const std::byte* Row(const LookupArgs& args, const LookupFeature& feature,
                                  int64_t at) const {
    const uint64_t id = (bits_ ^ args.id_sign_bit) - args.id_sign_bit;
    if (feature.padding.Matches(id)) return nullptr;
    if (id < feature.rows) return feature.table + id * feature.row_bytes;
    ReportBadId(args, feature.first_id + at, id);
    return nullptr;
  }

 private:
  template <typename T>
  __device__ static T LoadOnce(const void* array, int64_t at) {
    return static_cast<const volatile T*>(array)[at];
  }

  uint64_t bits_ = 0;
  float weight_ = 1;
};

// What a lane has made of its id, for its group.
struct alignas(16) Found {
  // Some other row if it has none, since a load that is conditional gets awaited before the next is
  // issued.
  const std::byte* row;
  float weight;
};

// Issues every load before the first use.
template <typename Row, int kCount>
__device__ __forceinline__ void AddBatch(const Found* found, const LaneSpan& span, unsigned present,
                                         bool is_max, float (&values)[kLaneColumns]) {
  Row rows[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) rows[i].Load(found[i].row, span);
  if (is_max) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if ((present >> i & 1) == 0) continue;
#pragma unroll
      for (int c = 0; c < kLaneColumns; ++c) values[c] = Larger(values[c], rows[i].At(c));
    }
    return;
  }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const float weight = found[i].weight;
    if ((present >> i & 1) == 0) continue;
#pragma unroll
    for (int c = 0; c < kLaneColumns; ++c) values[c] = fmaf(weight, rows[i].At(c), values[c]);
  }
}

// Adds the rows that the group's first `count` lanes have found.
template <typename Row>
__device__ __forceinline__ void AddRows(const LookupFeature& feature, const GroupPlace& place,
                                        const Found* found, unsigned present, int count,
                                        float (&values)[kLaneColumns]) {
  constexpr int kFew = 2;
  static_assert(kLeastGroupLanes % Row::kInFlight == 0);
  const LaneSpan span{place.columns > 0 ? place.column() : 0, max(place.columns, 1),
                      feature.row_bytes};
  const bool is_max = feature.op == Op::kMax;
#pragma unroll 1
  for (; count > kFew;
       count -= Row::kInFlight, found += Row::kInFlight, present >>= Row::kInFlight) {
    AddBatch<Row, Row::kInFlight>(found, span, present, is_max, values);
  }
  if (count > 0) AddBatch<Row, kFew>(found, span, present, is_max, values);
}

// What a group pools in one run: at most kRunIds ids of one bag. It is in shared memory, which
// leaves the registers to rows.
struct alignas(16) IdSpan {
  __device__ LoadedId Load(const LookupArgs& args, const LookupFeature& feature, int i) const {
    return i < count ? LoadedId(args, feature, begin + i) : LoadedId();
  }

  int64_t begin;
  int count;   // Negative if there is no bag.
  int number;  // Of a short bag, among its warp's. For a long one, the group's ids from here on.
};

// Pools some ids, in order. A whole warp must call it, each group with its own ids, and all go
// round as often as the one with the `most`. In each round every lane checks one id and loads its
// next, and then the group reads those rows together. `ahead` brings the lane's first of `ids`, and
// leaves with its first of `later`.
__device__ __forceinline__ Run PoolRun(const LookupArgs& args, const LookupFeature& feature,
                                       const GroupPlace& place, const IdSpan& ids, int most,
                                       const IdSpan& later, LoadedId& ahead) {
  __shared__ Found found[kLookupThreads];
  __shared__ double masses[kLookupThreads];
  const bool weighs = feature.op == Op::kMean && feature.weights != nullptr;
  const int first_lane = threadIdx.x % 32 - place.lane();
  Run run;
#pragma unroll
  for (float& value : run.values) value = feature.op == Op::kMax ? -INFINITY : 0;
  if (weighs) masses[threadIdx.x] = 0;
  int count = 0;
  int done = 0;
#pragma unroll 1
  do {
    const int own = done + place.lane();
    const std::byte* row = own < ids.count ? ahead.Row(args, feature, ids.begin + own) : nullptr;
    const float weight = ahead.weight();
    __syncwarp();
    found[threadIdx.x] = {row != nullptr ? row : feature.table, weight};
    const bool goes_on = done + place.lanes < most;
    ahead = (goes_on ? ids : later).Load(args, feature, goes_on ? own + place.lanes : place.lane());
    const unsigned present = __ballot_sync(kWholeWarp, row != nullptr);
    // Weights of both signs may cancel beyond what a double holds.
    if (weighs && row != nullptr)
      masses[threadIdx.x] += args.target.doubts && weight < 0 ? NAN : weight;
    count += __popc(present >> first_lane << (32 - place.lanes));
    __syncwarp();
    // A table may have no row at all.
    const int rows = present == 0 ? 0 : min(most - done, place.lanes);
    VisitRow(feature, [&]<typename Row>(const Row&) {
      AddRows<Row>(feature, place, found + threadIdx.x - place.lane(), present >> first_lane, rows,
                   run.values);
    });
    done += place.lanes;
  } while (done < most);
  run.mass = weighs ? masses[threadIdx.x] : count;
#pragma unroll 1
  for (int apart = 1; weighs && apart < place.lanes; apart *= 2) {
    run.mass += __shfl_xor_sync(kWholeWarp, run.mass, apart);
  }
  return run;
}

}  // namespace segreduce::cuda
