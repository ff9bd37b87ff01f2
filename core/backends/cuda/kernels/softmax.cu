// softmax in f32. A block takes a tile of one column, and finishes the segments that lie within it
// from one read. Those that cross a tile's edge leave their parts, and are read a second time once
// those are joined. No kernel asks which segment an item is in: a bit marks where each begins.

#include <algorithm>

#include "core/backends/cuda/kernels/block_scans.cuh"
#include "core/backends/cuda/kernels/each.cuh"
#include "core/backends/cuda/kernels/merge_path.cuh"
#include "core/backends/cuda/kernels/overlap.cuh"
#include "core/backends/cuda/kernels/stage_launch.h"
#include "core/ops/log_sum_exp.h"
#include "core/ops/quotient.h"

namespace segreduce::cuda {
namespace {

using stages::Normalization;
using Mass = LogSumExp<float>::Total;

constexpr int kThreads = 256;
constexpr int kPerThread = 16;
constexpr int kTileItems = kThreads * kPerThread;
constexpr int kSegmentsPerThread = 8;

// Where the mass of a whole segment is to be found.
enum class Source : uint8_t { kHere, kOuterHead, kOuterTail };

// Of one column of a tile, or of kThreads of those on the level below. Its head comes before its
// first mark and its tail after its last; with no mark, both are all of it.
struct TileEdges {
  Mass head;
  Mass tail;
  int16_t head_end;
  int16_t tail_begin;
  Source head_source;
  Source tail_source;
};

// The levels lie one after another.
struct Level {
  __host__ __device__ Level Outer(int width) const {
    return {edges + count * width, (count - 1) / kThreads + 1};
  }

  TileEdges* edges;
  int64_t count;
};

struct Tiles : Level {
  uint32_t* marks;
};

// A thread takes a few segments, so that few atomics meet in one word.
struct MarkSegments {
  __device__ void operator()(int64_t i) const {
    int64_t begins[kSegmentsPerThread];
#pragma unroll
    for (int j = 0; j < kSegmentsPerThread; ++j) {
      begins[j] = edges[min(i * kSegmentsPerThread + j, segments)];
    }
    uint32_t bits = 0;
#pragma unroll
    for (int j = 0; j < kSegmentsPerThread; ++j) {
      bits |= 1U << (begins[j] & 31);
      if (j + 1 < kSegmentsPerThread && begins[j + 1] >> 5 == begins[j] >> 5) continue;
      atomicOr(marks + (begins[j] >> 5), bits);
      bits = 0;
    }
  }

  stages::Edges edges;
  int64_t segments;
  uint32_t* marks;
};

struct Loaded {
  float value = -INFINITY;
  bool present = false;
};

// The items of one column of one tile.
class Column {
 public:
  __device__ Column(const Normalization& job, unsigned block)
      : job_(job),
        width_(static_cast<int>(job.items.width)),
        number_(block % width_),
        tile_(block / width_) {
    const auto place = [&](int64_t item) {
      return static_cast<int>(min(max(item - tile_ * kTileItems, int64_t{0}), int64_t{kTileItems}));
    };
    low_ = place(job.first);
    high_ = place(job.last);
    size_ = place(job.item_count);
  }

  __device__ int64_t tile() const { return tile_; }

  __device__ int size() const { return size_; }

  // Whether the tile is whole, and its items lie side by side and are all present.
  __device__ bool IsDense() const {
    return job_.plain && width_ == 1 && low_ == 0 && high_ == kTileItems;
  }
  __device__ const float* values() const {
    return reinterpret_cast<const float*>(job_.items.values) + FirstCell();
  }
  __device__ float* results() const { return job_.result + FirstCell(); }

  __device__ Loaded Load(int at) const {
    if (at < low_ || at >= high_) return Loaded();
    if (job_.plain) return {__ldg(values() + at * width_), true};
    return LoadAny(job_, tile_ * kTileItems + at, number_);
  }
  __device__ void Store(int at, bool present, float result) const {
    results()[at * width_] = present ? result : 0;
  }

 private:
  __device__ int64_t FirstCell() const { return tile_ * kTileItems * width_ + number_; }

  __device__ __noinline__ static Loaded LoadAny(const Normalization& job, int64_t item,
                                                int column) {
    if (!job.items.presence.Has(item, column)) return Loaded();
    const float value = job.items.type.FloatOf(job.items.Bits(item, column));
    return job.skip_nan && value != value ? Loaded() : Loaded{value, true};
  }

  const Normalization& job_;
  const int width_;
  const int number_;
  const int64_t tile_;
  int low_, high_;  // The places that are in some segment.
  int size_;
};

// A part that is all -inf has no mass. If a whole segment has none, 0 over 0 makes its results NaN.
__device__ float PowerOf(float value, float largest) {
  return Decay((largest == -INFINITY ? 0 : largest) - value);
}

struct Larger {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
};
struct Added {
  __device__ float operator()(float a, float b) const { return a + b; }
};

// The largest item if none is far below it, so that all segments can measure from it. Else NaN.
__device__ float CommonReference(const float (&values)[kPerThread], float largest) {
  // The error of an exponential grows with its distance.
  constexpr float kMostDistance = 24;
  bool far = false;
#pragma unroll
  for (const float value : values) far |= value < largest - kMostDistance && value > -INFINITY;
  return __syncthreads_or(far) ? NAN : largest;
}

__device__ Mass MassOf(float reference, float sum) {
  return {sum == 0 ? -INFINITY : reference, sum};
}

__global__ void __launch_bounds__(kThreads, 4)
    WithinTilesKernel(const __grid_constant__ Normalization job, const Tiles tiles) {
  // A gap after each 32 lets threads take their neighbouring places from different banks.
  constexpr int kStagedRow = kThreads + kThreads / 32;
  __shared__ float stage[kPerThread * kStagedRow];
  __shared__ int head_end;
  __shared__ int tail_begin;
  float* const striped = stage + threadIdx.x + threadIdx.x / 32;
  const Column column(job, blockIdx.x);
  TileEdges& edges = tiles.edges[blockIdx.x];
  const unsigned marks =
      reinterpret_cast<const uint16_t*>(tiles.marks)[column.tile() * kThreads + threadIdx.x];
  float values[kPerThread];
  unsigned present = 0;
  if (column.IsDense()) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i)
      values[i] = __ldg(column.values() + threadIdx.x + i * kThreads);
  } else {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      const Loaded loaded = column.Load(i * kThreads + threadIdx.x);
      values[i] = loaded.value;
      present |= loaded.present << i;
    }
  }
  if (threadIdx.x == 0) head_end = kTileItems, tail_begin = 0;

  const float largest = JoinAll<kThreads>(values, Larger());
  if (!__syncthreads_or(marks != 0)) {
#pragma unroll
    for (float& value : values) value = PowerOf(value, largest);
    const Mass mass{largest, JoinAll<kThreads>(values, Added())};
    if (threadIdx.x == 0) edges = {mass, mass, kTileItems, 0};
    return;
  }

  const unsigned first = threadIdx.x * kPerThread;
  const unsigned marked = __ballot_sync(kWholeWarp, marks != 0);
  if (threadIdx.x % 32 == __ffs(marked) - 1) atomicMin(&head_end, first + __ffs(marks) - 1);
  if (threadIdx.x % 32 == 31 - __clz(marked)) atomicMax(&tail_begin, first + 31 - __clz(marks));
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) striped[i * kStagedRow] = values[i];
  float head_reference = CommonReference(values, largest);
  float tail_reference = head_reference;
  float* const own = stage + first + first / 32;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) values[i] = own[i];

  float totals[kPerThread];
  if (head_reference == largest) {
#pragma unroll
    for (float& value : values) value = PowerOf(value, largest);
  } else {
    SpreadTotals<kThreads>(values, marks, -INFINITY, Larger(), totals);
    head_reference = totals[0];
    tail_reference = totals[kPerThread - 1];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) values[i] = PowerOf(values[i], totals[i]);
  }
  SpreadTotals<kThreads>(values, marks, 0, Added(), totals);
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) own[i] = Quotient(values[i], totals[i]);

  if (threadIdx.x == 0) {
    edges.head = MassOf(head_reference, marks & 1 ? 0 : totals[0]);
    edges.head_end = head_end;
    edges.tail_begin = tail_begin;
    edges.head_source = edges.tail_source = Source::kHere;
  }
  if (threadIdx.x == kThreads - 1) edges.tail = MassOf(tail_reference, totals[kPerThread - 1]);
  __syncthreads();
  const unsigned inside = min(tail_begin, column.size()) - head_end;
  const unsigned skipped = threadIdx.x - head_end;
  if (column.IsDense()) {
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      if (skipped + i * kThreads < inside)
        column.results()[threadIdx.x + i * kThreads] = striped[i * kStagedRow];
    }
    return;
  }
#pragma unroll 4
  for (int i = 0; i < kPerThread; ++i) {
    if (skipped + i * kThreads >= inside) continue;
    column.Store(threadIdx.x + i * kThreads, present >> i & 1, striped[i * kStagedRow]);
  }
}

// Joins each head and tail with the rest of its segment, as far as that lies among the block's
// tiles.
__global__ void __launch_bounds__(kThreads) JoinTilesKernel(const Level level, int width) {
  LetNextKernelStart();
  AwaitLastKernel();
  const auto join = [](const Mass& a, const Mass& b) { return LogSumExp<float>::Join(a, b); };
  const Mass nothing{-INFINITY, 0};
  const int64_t tile = int64_t{blockIdx.x / width} * kThreads + threadIdx.x;
  TileEdges* const place = level.edges + tile * width + blockIdx.x % width;
  TileEdges edges = tile < level.count ? *place : TileEdges{nothing, nothing, kTileItems};
  const bool marked = edges.head_end < kTileItems;
  const auto around = JoinNeighbours<kThreads>(marked, edges.head, edges.tail, nothing, join);
  edges.head = join(around.before, edges.head);
  edges.tail = join(marked ? edges.tail : edges.head, around.after);
  if (!marked) edges.head = edges.tail;

  if (level.count > kThreads) {
    if (around.open_after) edges.tail_source = Source::kOuterTail;
    if (around.open_before) edges.head_source = Source::kOuterHead;
    if (!marked && around.open_before) edges.tail_source = edges.head_source;
    if (!marked) edges.head_source = edges.tail_source;
    TileEdges& outer = level.Outer(width).edges[blockIdx.x];
    if (threadIdx.x == kThreads - 1) outer.tail = edges.tail;
    if (threadIdx.x == 0) {
      outer.head = edges.head;
      outer.head_end = marked || !around.open_after ? 0 : kTileItems;
      outer.head_source = outer.tail_source = Source::kHere;
    }
  }
  if (tile < level.count) *place = edges;
}

__device__ Mass WholeMass(Level level, int width, unsigned block, Mass mass, Source source) {
  for (unsigned tile = block / width; source != Source::kHere;) {
    level = level.Outer(width);
    tile /= kThreads;
    const TileEdges& outer = level.edges[tile * width + block % width];
    mass = source == Source::kOuterHead ? outer.head : outer.tail;
    source = source == Source::kOuterHead ? outer.head_source : outer.tail_source;
  }
  return mass;
}

// It starts with the tiles that were read last, which may still be in the cache.
__global__ void __launch_bounds__(kThreads)
    AcrossTilesKernel(const __grid_constant__ Normalization job, const Tiles tiles) {
  const unsigned block = gridDim.x - 1 - blockIdx.x;
  const Column column(job, block);
  AwaitLastKernel();
  const TileEdges edges = tiles.edges[block];
  const auto width = static_cast<int>(job.items.width);
  if (edges.head_end == kTileItems && column.IsDense()) {
    float values[kPerThread];
#pragma unroll
    for (int i = 0; i < kPerThread; ++i)
      values[i] = __ldg(column.values() + threadIdx.x + i * kThreads);
    const Mass mass = WholeMass(tiles, width, block, edges.tail, edges.tail_source);
#pragma unroll
    for (int i = 0; i < kPerThread; ++i) {
      column.results()[threadIdx.x + i * kThreads] =
          Quotient(PowerOf(values[i], mass.largest), float(mass.sum));
    }
    return;
  }
  const auto finish = [&](int begin, int end, const Mass& part, Source source) {
    constexpr int kInFlight = 4;
    int first = (begin & ~31) + threadIdx.x;
    if (first >= end) return;
    const Mass mass = WholeMass(tiles, width, block, part, source);
#pragma unroll 1
    for (; first < end; first += kInFlight * kThreads) {
      Loaded loaded[kInFlight];
#pragma unroll
      for (int i = 0, at = first; i < kInFlight; ++i, at += kThreads) {
        if (at < end) loaded[i] = column.Load(at);
      }
#pragma unroll
      for (int i = 0, at = first; i < kInFlight; ++i, at += kThreads) {
        if (at < begin || at >= end) continue;
        column.Store(at, loaded[i].present,
                     Quotient(PowerOf(loaded[i].value, mass.largest), float(mass.sum)));
      }
    }
  };
  finish(0, min(edges.head_end, edges.tail_begin), edges.head, edges.head_source);
  finish(edges.tail_begin, column.size(), edges.tail, edges.tail_source);
}

}  // namespace

cudaError_t LaunchSoftmax(const Normalization& job, void* scratch, const Queue& queue) {
  static_assert(kPerThread == 16, "a thread's marks are half of a word");
  static_assert(kTileItems / 8 + 2 * kMostSoftmaxColumns * sizeof(TileEdges) <=
                stages::NormalizeScratchBytes(kTileItems) - stages::NormalizeScratchBytes(0));
  // The last segment's end is marked too.
  const int64_t count = job.item_count / kTileItems + 1;
  const int64_t words = count * kTileItems / 32;
  auto* const marks = static_cast<uint32_t*>(scratch);
  const Tiles tiles{{reinterpret_cast<TileEdges*>(marks + words), count}, marks};
  const auto blocks = static_cast<unsigned>(count * job.items.width);

  cudaMemsetAsync(marks, 0, words * sizeof(uint32_t), queue.stream);
  cudaError_t error = LaunchEach(job.segments / kSegmentsPerThread + 1,
                                 MarkSegments{job.begins, job.segments, marks}, queue);
  if (error != cudaSuccess) return error;
  WithinTilesKernel<<<blocks, kThreads, 0, queue.stream>>>(job, tiles);
  const auto width = static_cast<int>(job.items.width);
  for (Level level = tiles; true; level = level.Outer(width)) {
    error = LaunchOverlapped(JoinTilesKernel, level.Outer(width).count * width, kThreads, queue,
                             level, width);
    if (error != cudaSuccess) return error;
    if (level.count <= kThreads) break;
  }
  return LaunchOverlapped(AcrossTilesKernel, blocks, kThreads, queue, job, tiles);
}

}  // namespace segreduce::cuda
