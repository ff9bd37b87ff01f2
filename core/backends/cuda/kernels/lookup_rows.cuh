#pragma once

#include <cstdint>
#include <type_traits>

#include "core/backends/cuda/kernels/lookup_args.h"
#include "core/backends/cuda/kernels/vector.cuh"
#include "core/ops/accumulator.h"

// A lane's kLaneColumns columns of one row, in registers. Nothing is unpacked before At, so that
// the loads of kInFlight rows overlap. At gives anything for a column past the width.
namespace segreduce::cuda {

// What a lane reads of every row.
struct LaneSpan {
  int64_t first;  // A multiple of kLaneColumns.
  int count;      // At least 1. A lane that is past the width reads the first columns in vain.
  int64_t row_bytes;
};

template <typename T>
__device__ const T* PartOf(const std::byte* row, int64_t byte) {
  return reinterpret_cast<const T*>(row + byte);
}

template <typename T>
__device__ float Widened(uint32_t bits) {
  if constexpr (std::is_same_v<T, float>) {
    return BitCast<float>(bits);
  } else {
    return ToFloat(T{static_cast<uint16_t>(bits)});
  }
}

// Of a table whose rows all start and end at multiples of 16 bytes.
template <typename T>
class AlignedRow {
 public:
  static constexpr int kInFlight = 16 / sizeof(T);

  __device__ void Load(const std::byte* row, const LaneSpan& span) {
    const auto* from = PartOf<uint4>(row, span.first * sizeof(T));
#pragma unroll
    for (int i = 0; i < kLaneColumns / kPerVector; ++i) {
      vectors_[i] = __ldg(from + (i * kPerVector < span.count ? i : 0));
    }
  }

  __device__ float At(int c) const {
    const auto words = BitCast<Vector<uint32_t, 4>>(vectors_[c / kPerVector]);
    const int byte = c % kPerVector * sizeof(T);
    return Widened<T>(words.elements[byte / 4] >> byte % 4 * 8);
  }

 private:
  static constexpr int kPerVector = 16 / sizeof(T);

  uint4 vectors_[kLaneColumns / kPerVector];
};

// Of any other plain table.
template <typename T>
class UnalignedRow {
 public:
  static constexpr int kInFlight = 4;

  __device__ void Load(const std::byte* row, const LaneSpan& span) {
    const auto* from = PartOf<Unsigned<sizeof(T)>>(row, span.first * sizeof(T));
#pragma unroll
    for (int c = 0; c < kLaneColumns; ++c) bits_[c] = c < span.count ? __ldg(from + c) : 0;
  }

  __device__ float At(int c) const { return Widened<T>(bits_[c]); }

 private:
  uint32_t bits_[kLaneColumns];
};

// Such rows are always aligned, and a load that passes the codes' end stays within the row.
template <int kBits>
class QuantizedRow {
 public:
  static constexpr int kInFlight = 8;

  __device__ void Load(const std::byte* row, const LaneSpan& span) {
    if constexpr (kBits == 8) {
      codes_ = __ldg(PartOf<uint2>(row, span.first));
    } else {
      codes_ = {__ldg(PartOf<uint32_t>(row, span.first >> 1)), 0};
    }
    affine_ = __ldg(PartOf<float2>(row, span.row_bytes - sizeof(ScaleAndBias)));
  }

  // A conversion from an integer is slow. So the code becomes the low byte of 2^23, whose lowest
  // bit is worth 1, and that power is taken off again.
  __device__ float At(int c) const {
    constexpr float kPower = 0x1p23F;
    const uint32_t bytes = kBits == 4 ? codes_.x >> c % 2 * 4 & 0x0f0f0f0f
                           : c < 4    ? codes_.x
                                      : codes_.y;
    const int byte = kBits == 4 ? c / 2 : c % 4;
    const float code =
        BitCast<float>(__byte_perm(bytes, BitCast<uint32_t>(kPower), 0x7440 | byte)) - kPower;
    return fmaf(code, affine_.x, affine_.y);
  }

 private:
  uint2 codes_;
  float2 affine_;  // A ScaleAndBias.
};

// Calls visit(Row()) with the class for a feature's rows.
template <typename Visitor>
__device__ __forceinline__ void VisitRow(const LookupFeature& feature, Visitor&& visit) {
  const auto plain = [&]<typename T>(T) {
    return feature.aligned ? visit(AlignedRow<T>()) : visit(UnalignedRow<T>());
  };
  switch (feature.format) {
    case RowFormat::kF32:
      return plain(float());
    case RowFormat::kF16:
      return plain(Float16());
    case RowFormat::kBF16:
      return plain(BFloat16());
    case RowFormat::kInt8:
      return visit(QuantizedRow<8>());
    case RowFormat::kInt4:
      return visit(QuantizedRow<4>());
  }
}

}  // namespace segreduce::cuda
