// All features of a lookup, in one launch. A short bag gets a group of lanes. A long one gets a
// block for each piece, and the last of those to finish joins them. So no block has much more to do
// than another, and the order of a bag's additions follows from its length and width alone.

#include <algorithm>
#include <type_traits>

#include "core/backends/cuda/kernels/launch.h"
#include "core/backends/cuda/kernels/lookup_run.cuh"
#include "core/backends/cuda/kernels/rounding.cuh"
#include "core/backends/cuda/kernels/stop.cuh"
#include "core/backends/cuda/kernels/vector.cuh"

namespace segreduce::cuda {
namespace {

static_assert(kStripColumns <= kLookupThreads, "a piece is finished by a thread for each column");
static_assert(kMostTurns * (32 / kLeastGroupLanes) <= 32, "a lane ranks each of a warp's bags");
static_assert(kMaxFeatures <= kLookupThreads * kLookupThreads);

// Turns a bag's totals into its results.
class Ending {
 public:
  __device__ Ending(const LookupArgs& args, const LookupFeature& feature, double mass)
      : args_(args),
        empty_(mass == 0),
        divides_(feature.op == Op::kMean),
        weighted_(feature.weights != nullptr),
        factor_(divides_ ? 1 / mass : 1) {}

  template <typename Real>
  __device__ float operator()(Real total) const {
    if (empty_) return args_.target.empty;
    if (!divides_) return static_cast<float>(total);
    const auto mean = static_cast<float>(total * factor_);
    // What the products lost by underflow shows only in a tiny total.
    if (args_.target.doubts &&
        (!std::isfinite(mean) || (weighted_ && std::abs(total) < 0x1p-80F))) {
      args_.flags->doubted = 1;
    }
    return mean;
  }

 private:
  const LookupArgs& args_;
  bool empty_;
  bool divides_;
  bool weighted_;
  double factor_;
};

__device__ int64_t CellOf(const LookupArgs& args, const LookupFeature& feature, int64_t bag,
                          int64_t column) {
  return bag * args.target.width + feature.column + column;
}

constexpr int kStoreColumns = kLaneColumns / 2;
constexpr int kWarps = kLookupThreads / 32;
constexpr int kSpans = 32 + 32 / kLeastGroupLanes;  // A warp's last turn looks ahead too.

// A block has short bags or a piece. What it leaves of the memory is the cache, which limits the
// loads in flight.
__shared__ union {
  struct {
    Vector<float, kStoreColumns> parts[2 * kLookupThreads];
    IdSpan spans[kWarps][kSpans];
    int64_t firsts[kWarps];
  } bags;
  struct {
    double totals[kLaneColumns][kLookupThreads + 2];  // Spread over the banks.
    double masses[kLookupThreads];
    IdSpan spans[kLookupThreads / kLeastGroupLanes][2];
  } piece;
} shared;

template <typename T>
__device__ __forceinline__ void StoreColumns(T* to, const float (&values)[kStoreColumns],
                                             int64_t count) {
  Vector<T, kStoreColumns> vector;
#pragma unroll
  for (int c = 0; c < kStoreColumns; ++c) vector.elements[c] = RoundTo<T>(values[c]);
  if (count >= kStoreColumns && reinterpret_cast<uintptr_t>(to) % sizeof(vector) == 0) {
    // As an intrinsic, which the compiler cannot take apart.
    using Words = std::conditional_t<sizeof(T) == 4, uint4, uint2>;
    return __stcs(reinterpret_cast<Words*>(to), BitCast<Words>(vector));
  }
#pragma unroll
  for (int c = 0; c < kStoreColumns; ++c) {
    if (c < count) to[c] = vector.elements[c];
  }
}

// A whole warp must call it. The lanes trade columns first, so that each store of a group has no
// gaps: the result may be host memory, to which every fragment is a transfer of its own.
__device__ void StoreRun(const LookupArgs& args, const LookupFeature& feature,
                         const GroupPlace& place, const Run& run, int64_t bag, bool wanted) {
  auto& parts = shared.bags.parts;
  Vector<float, kLaneColumns> own;
  if (feature.op != Op::kMean) {
#pragma unroll
    for (int c = 0; c < kLaneColumns; ++c) {
      own.elements[c] = run.mass == 0 ? args.target.empty : run.values[c];
    }
  } else {
    const Ending ending(args, feature, run.mass);
#pragma unroll
    for (int c = 0; c < kLaneColumns; ++c) {
      own.elements[c] = wanted && c < place.columns ? ending(run.values[c]) : 0;
    }
  }
  __syncwarp();
  *reinterpret_cast<decltype(own)*>(parts + 2 * threadIdx.x) = own;
  __syncwarp();
  if (!wanted) return;
  const int64_t column = int64_t{place.strip} * kStripColumns + place.lane() * kStoreColumns;
  VisitRounded(args.target.type, args.target.result, [&](auto* result) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int apart = half * place.lanes;
      const auto part = parts[2 * threadIdx.x - place.lane() + apart];
      StoreColumns(result + CellOf(args, feature, bag, column) + apart * kStoreColumns,
                   part.elements, feature.width - column - apart * kStoreColumns);
    }
  });
}

// A warp takes up to 32 neighbouring bags, and leaves the long ones out. Its groups wait for each
// other, so they take the bags in order of length.
__device__ void PoolShortBags(const LookupArgs& args, const LookupFeature& feature, int task,
                              int strip) {
  auto& firsts = shared.bags.firsts;
  const GroupPlace place(feature, strip);
  const int lane = threadIdx.x % 32;
  const int groups = 32 >> (__ffs(place.lanes) - 1);
  const int count = args.turns * groups;
  const int64_t first = (int64_t{task} * kWarps + threadIdx.x / 32) * count;
  IdSpan own{0, -1, lane};
  if (lane < count && first + lane < args.batch) {
    own.begin = feature.offsets[first + lane];
    const int64_t length = feature.offsets[first + lane + 1] - own.begin;
    if (length <= kRunIds) own.count = static_cast<int>(length);
  }
  const int order = own.count * 32 - lane;
  int rank = lane < count ? 0 : lane;
#pragma unroll 1
  for (int other = 0; other < count; ++other) {
    rank += (__shfl_sync(kWholeWarp, order, other) > order) & (lane < count);
  }
  IdSpan* const bags = shared.bags.spans[threadIdx.x / 32];
  bags[rank] = own;
  if (lane < kSpans - 32) bags[32 + lane] = {0, -1};
  if (lane == 0) firsts[threadIdx.x / 32] = first;
  __syncwarp();

  const int group = lane >> (__ffs(place.lanes) - 1);
  LoadedId ahead = bags[group].Load(args, feature, place.lane());
#pragma unroll 1
  for (const IdSpan* turn = bags; turn->count >= 0; turn += groups) {
    const IdSpan& bag = turn[group];
    const Run run = PoolRun(args, feature, place, bag, turn->count, turn[groups + group], ahead);
    StoreRun(args, feature, place, run, firsts[threadIdx.x / 32] + bag.number, bag.count >= 0);
  }
}

// One column of part of a long bag.
struct Partial {
  __device__ static Partial None(Op op) { return {op == Op::kMax ? -INFINITY : 0, 0}; }
  __device__ static double Join(Op op, double a, double b) {
    return op == Op::kMax ? Larger(static_cast<float>(a), static_cast<float>(b)) : a + b;
  }
  __device__ void Add(Op op, double more_total, double more_mass) {
    total = Join(op, total, more_total);
    mass += more_mass;
  }

  double total;
  double mass;
};

// The block's groups take equal shares of a piece. Thread t gets column t of the strip.
__device__ Partial PoolPiece(const LookupArgs& args, const LookupFeature& feature,
                             const LookupPiece& piece, int strip) {
  auto& [totals, masses, spans] = shared.piece;
  const GroupPlace place(feature, strip);
  const int groups = kLookupThreads / place.lanes;
  // In whole batches of rows. The divisions are by powers of two.
  const int64_t share =
      (((piece.end - piece.begin - 1) >> (__ffs(groups) - 1)) | (kLeastGroupLanes - 1)) + 1;
  const int group = threadIdx.x >> (__ffs(place.lanes) - 1);
  const int64_t begin = min(piece.begin + group * share, piece.end);
  const int64_t length = min(share, piece.end - begin);
  Partial partial = Partial::None(feature.op);
#pragma unroll
  for (int c = 0; c < kLaneColumns; ++c) totals[c][threadIdx.x] = partial.total;
  masses[threadIdx.x] = 0;
  // A piece has far fewer than 2^31 ids for each group.
  const auto ids_of = [](int64_t first, int rest) {
    return IdSpan{first, min(rest, kRunIds), rest};
  };
  IdSpan(&own)[2] = spans[group];
  if (place.lane() == 0) own[1] = ids_of(begin, static_cast<int>(length));
  __syncwarp();
  LoadedId ahead = own[1].Load(args, feature, place.lane());
#pragma unroll 1
  while (!WarpStopped(args)) {
    __syncwarp();
    if (place.lane() == 0) {
      own[0] = own[1];
      own[1] = ids_of(own[0].begin + kRunIds, own[0].number - kRunIds);
    }
    __syncwarp();
    // A warp's first group has the most.
    const int most = __shfl_sync(kWholeWarp, own[0].count, 0);
    if (most <= 0) break;
    const Run run = PoolRun(args, feature, place, own[0], most, own[1], ahead);
#pragma unroll
    for (int c = 0; c < kLaneColumns; ++c) {
      totals[c][threadIdx.x] = Partial::Join(feature.op, totals[c][threadIdx.x], run.values[c]);
    }
    masses[threadIdx.x] += run.mass;
  }
  __syncthreads();
  if (threadIdx.x >= place.lanes * kLaneColumns) return partial;
#pragma unroll 4
  for (int thread = threadIdx.x / kLaneColumns; thread < kLookupThreads; thread += place.lanes) {
    partial.Add(feature.op, totals[threadIdx.x % kLaneColumns][thread], masses[thread]);
  }
  return partial;
}

// Hands in this piece. Returns whether it was its bag's last, and then `partial` is the whole bag.
// Chance decides which block that is, but not the order in which it adds.
__device__ bool JoinPieces(const LookupArgs& args, const LookupFeature& feature,
                           const LookupPiece& piece, int strip, int64_t column, Partial& partial) {
  const int64_t stride = feature.width + feature.strips;
  double* const partials = args.partials + piece.first_partial;
  const int64_t mass_at = feature.width + strip;
  if (column < feature.width) partials[piece.number * stride + column] = partial.total;
  if (threadIdx.x == 0) partials[piece.number * stride + mass_at] = partial.mass;
  __threadfence();
  __syncthreads();
  const unsigned others = piece.count - 1;
  unsigned* const counter = args.counters + piece.first_counter + strip;
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(counter, others) == others)) return false;
  if (column >= feature.width) return true;
  __threadfence();
  partial = Partial::None(feature.op);
#pragma unroll 8
  for (int i = 0; i < piece.count; ++i) {
    partial.Add(feature.op, __ldcg(partials + i * stride + column),
                __ldcg(partials + i * stride + mass_at));
  }
  return true;
}

__device__ void PoolLongBag(const LookupArgs& args, const LookupFeature& feature,
                            const LookupPiece& piece, int strip) {
  const int64_t column = int64_t{strip} * kStripColumns + threadIdx.x;
  Partial partial = PoolPiece(args, feature, piece, strip);
  if (piece.count > 1 && !JoinPieces(args, feature, piece, strip, column, partial)) return;
  if (column >= feature.width) return;
  const float value = Ending(args, feature, partial.mass)(partial.total);
  VisitRounded(args.target.type, args.target.result, [&]<typename T>(T* result) {
    result[CellOf(args, feature, piece.bag, column)] = RoundTo<T>(value);
  });
}

// The whole block searches, each thread trying one place.
__device__ int FeatureOfBlock(const LookupArgs& args) {
  int low = 0;
  for (int stride = args.feature_count > kLookupThreads ? kLookupThreads : 1; stride > 0;
       stride /= kLookupThreads) {
    const int guess = low + threadIdx.x * stride;
    const bool reached = guess < args.feature_count &&
                         __ldg(args.first_blocks + guess) <= static_cast<int>(blockIdx.x);
    low += (__syncthreads_count(reached) - 1) * stride;
  }
  return low;
}

__global__ void __launch_bounds__(kLookupThreads, kLookupBlocksResident)
    LookupKernel(const __grid_constant__ LookupArgs args) {
  // A bad id outranks this report, whichever comes first.
  if (blockIdx.x == 0 && threadIdx.x == 0) ReportBadId(args, BadId::kNone, 0);
  if (args.blocks == 0) return;
  if (args.signals != nullptr && __syncthreads_or(Stopped(args, /*certain=*/true))) return;

  // In shared memory, its fields leave the registers to rows.
  alignas(LookupFeature) __shared__ uint32_t words[sizeof(LookupFeature) / 4];
  const int number = FeatureOfBlock(args);
  const int block = blockIdx.x - __ldg(args.first_blocks + number);
  const auto* const from = reinterpret_cast<const uint32_t*>(args.features + number);
  if (threadIdx.x < sizeof(words) / 4) words[threadIdx.x] = __ldg(from + threadIdx.x);
  __syncthreads();
  const auto& feature = *reinterpret_cast<const LookupFeature*>(words);
  const int task = feature.strips == 1 ? block : block / feature.strips;
  const int strip = block - task * feature.strips;
  if (task < feature.pieces) {
    PoolLongBag(args, feature, args.pieces[feature.first_piece + task], strip);
  } else {
    PoolShortBags(args, feature, task - feature.pieces, strip);
  }
}

}  // namespace

cudaError_t LaunchLookup(const LookupArgs& args, const Queue& queue) {
  LookupKernel<<<std::max(args.blocks, 1), kLookupThreads, 0, queue.stream>>>(args);
  return cudaGetLastError();
}

}  // namespace segreduce::cuda
