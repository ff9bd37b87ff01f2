#pragma once

#include <cstddef>
#include <cstdint>

#include "core/backends/cuda/kernels/walk.h"
#include "core/job/checked_lookup.h"

// What the plan of a lookup and its kernel share. It needs no CUDA.
namespace segreduce::cuda {

inline constexpr int kLookupThreads = 256;
inline constexpr int kLookupBlocksResident = 3;

// A group of 8, 16 or 32 lanes spans a strip of a row, with this many columns for each lane.
inline constexpr int kLaneColumns = 8;
inline constexpr int kLeastGroupLanes = 8;
inline constexpr int kStripColumns = 32 * kLaneColumns;

// The most ids that a group adds up in f32. A bag with more is pooled by whole blocks, in pieces.
inline constexpr int kRunIds = 64;

inline constexpr int kMostTurns = 8;

enum class RowFormat : uint8_t { kF32, kF16, kBF16, kInt8, kInt4 };

// A feature's blocks take its pieces first, one each, and then its short bags. Each of those tasks
// has a block for each strip.
struct LookupFeature {
  const std::byte* table;
  uint64_t rows;
  int64_t row_bytes;
  int64_t width;
  int64_t column;  // Its first, in the result.

  // The three below count from the feature's first id, which is the job's number `first_id`.
  int64_t first_id;
  Integers offsets;
  const void* ids;       // If null, each id is its own number.
  const float* weights;  // Or null.
  Padding padding;

  int first_piece;
  int pieces;
  int strips;
  int lanes;
  RowFormat format;
  Op op;
  bool aligned;  // Whether every row starts at a multiple of 16 bytes.
};

// Part or all of a long bag.
struct LookupPiece {
  int64_t bag;
  int64_t begin;
  int64_t end;
  int number;  // Among its bag's.
  int count;   // Of its bag's. With more than one, the bag has:
  // `count` rows of LookupArgs::partials, each with a total for each column and a mass for each
  // strip,
  int64_t first_partial;
  // and one of LookupArgs::counters for each strip.
  int64_t first_counter;
};

// In device memory, which the upload of the plan sets to these values.
struct LookupState {
  unsigned long long lowest_bad = BadId::kNone;  // NOLINT(google-runtime-int): CUDA's atomics.
  unsigned lock = 0;                             // Of LookupTarget::bad.
  Flags flags = {};
};

struct LookupTarget {
  void* result;
  int64_t width;
  DType type;
  BadId* bad;
  float empty = 0;  // The result of a bag with nothing in it.
  // Whether to set Flags::doubted for a mean that may miss the accuracy of a reduce.
  bool doubts = false;
};

struct LookupArgs {
  int feature_count;
  int blocks;
  int turns;  // How many short bags each group takes.
  int64_t batch;
  int id_bytes;
  uint64_t id_sign_bit;  // 0 for an unsigned type.

  const LookupFeature* features;
  const int* first_blocks;  // Of each feature.
  const LookupPiece* pieces;
  unsigned* counters;  // Of finished pieces. They start and end as 0.
  double* partials;
  LookupState* state;
  Flags* flags;  // Those of `state`.

  // The plan leaves these to its caller.
  LookupTarget target;
  Signals* signals;  // Null unless the lookup is watched.
};

}  // namespace segreduce::cuda
