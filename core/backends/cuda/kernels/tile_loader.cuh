#pragma once

#include "core/backends/cuda/kernels/async_copy.cuh"
#include "core/backends/cuda/kernels/tile.cuh"

namespace segreduce::cuda {

// Brings one array's part of each tile into a lane's registers. It copies the lines that
// the part touches as they lie, and shifts them afterwards, so an operand's alignment changes
// neither the speed nor the result.
template <typename T, int kPerLane>
class TileLoader {
 public:
  using OwnStage = Stage<T, kPerLane>;

  __device__ TileLoader(const void* array, Stage<T, kPerLane>& stage)
      : lead_(reinterpret_cast<uintptr_t>(array) % 128),
        aligned_(static_cast<const std::byte*>(array) - lead_),
        stage_(stage) {}

  // For the positions below `high` of the tile at `base`, which is a multiple of a line's. The
  // array has `count` elements.
  __device__ void Start(int64_t base, int high, int64_t count) const {
    const auto* const from = reinterpret_cast<const uint4*>(aligned_ + base * sizeof(T));
    const int bytes = high == 0 ? 0 : lead_ + high * sizeof(T);
    int i = threadIdx.x;
    const bool before = 16U * i + 16 <= lead_;
    if (high == 32 * kPerLane) {
      if (!before) StartCopy(stage_.Vector(i), from + i);
#pragma unroll
      for (int more = 32; more < kVectors; more += 32)
        StartCopy(stage_.Vector(i, more), from + i + more);
      i += kVectors;
    } else if (before) {
      i += 32;
    }
#pragma unroll 1
    for (; 16 * i < bytes; i += 32) {
      StartCopyUpTo(stage_.Vector(i), from + i, aligned_ + lead_ + count * sizeof(T));
    }
  }

  // Once the copy has ended.
  __device__ typename OwnStage::Run Read() const {
    uint32_t words[kWords + 4];
    const auto load = [&](int i, const uint4& vector) {
      words[4 * i] = vector.x, words[4 * i + 1] = vector.y;
      words[4 * i + 2] = vector.z, words[4 * i + 3] = vector.w;
    };
    const int first = threadIdx.x * (kWords / 4);
    if (lead_ == 0) {
#pragma unroll
      for (int i = 0; i < kWords / 4; ++i) load(i, *stage_.Vector(first, i));
    } else {
#pragma unroll
      for (int i = 0; i <= kWords / 4; ++i) load(i, *stage_.Vector(first + lead_ / 16 + i));
      const int whole_words = lead_ / 4 % 4;
      if (sizeof(T) < 4 && whole_words == 0) Shift<0>(words);
      if (sizeof(T) < 8 && whole_words == 1) Shift<1>(words);
      if (whole_words == 2) Shift<2>(words);
      if (sizeof(T) < 8 && whole_words == 3) Shift<3>(words);
    }
    typename OwnStage::Run run;
    memcpy(&run, words, sizeof(run));
    return run;
  }

 private:
  static constexpr int kVectors = 32 * OwnStage::kVectorsPerLane;
  static constexpr int kWords = 4 * OwnStage::kVectorsPerLane;  // Of a lane.

  template <int kWholeWords>
  __device__ void Shift(uint32_t (&words)[kWords + 4]) const {
#pragma unroll
    for (int i = 0; i < kWords; ++i) {
      words[i] = __funnelshift_r(words[i + kWholeWords], words[i + kWholeWords + 1],
                                 sizeof(T) < 4 ? 8 * lead_ : 0);
    }
  }

  const unsigned lead_;
  const std::byte* const aligned_;
  OwnStage& stage_;
};

}  // namespace segreduce::cuda
