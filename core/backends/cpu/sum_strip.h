#pragma once

#include <cstdint>
#include <span>

#include "core/backends/cpu/pace.h"
#include "core/backends/cpu/partition.h"
#include "core/ops/pass.h"

namespace segreduce::cpu {

// A Strip for the plain sum of one f32 column, in which a short segment is one masked vector.
class SumStrip {
 public:
  using Total = double;

  static bool Runs(const Pass& pass, const Job& job);

  SumStrip(const Pass& pass, const CheckedJob& job, int64_t first_column, Pace& pace);

  void Reduce(Extent extent, Total* total) const;
  void Join(Total* total, const Total* more) const { *total += *more; }
  void Finish(int64_t segment, Extent extent, const Total* total) const;
  void Complete(int64_t first, std::span<const Extent> extents) const;

 private:
  // None of them is empty, and `items` is their total length.
  void SumFilled(std::span<const Extent> extents, int64_t items, float* sums) const;

  std::span<const float> values_;
  bool scattered_;
  bool singles_;
  float* sums_;
  float empty_;
  Pace& pace_;
};

}  // namespace segreduce::cpu
