#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/backends/cpu/column_kernel.h"
#include "core/backends/cpu/items.h"

namespace segreduce::cpu {

// Gives a kernel some columns of a job's items as plain rows at equal distances. Gathered and
// quantised rows are copied here first, many at a time, so that their cache misses overlap.
class RowStage {
 public:
  RowStage(const Job& job, int64_t first_column, int columns);

  int64_t row_stride() const { return copies_ ? columns_ : table_.spec.width; }
  // How many items Add takes between two Fills.
  int64_t room() const { return copies_ ? capacity_ : INT64_MAX; }

  // Takes extents without padding until one is longer than `longest` or finds no room, and says how
  // many. Their rows are there from the next Fill until the one after.
  int Add(std::span<const Extent> extents, int64_t longest, ItemRows* rows);
  void Fill();

  // Asks for the first bytes that Add and the kernel will read of these items.
  void Prefetch(Extent items) const;

 private:
  static constexpr int kBytes = 64 << 10;
  static constexpr int kMostRows = 2048;

  const std::byte* RowAt(int64_t row) const { return first_ + row * table_row_bytes_; }
  void Locate(Extent items);
  template <int kPieceBytes>
  void Copy();
  void Dequantize();

  const ArrayView table_;
  const Items items_;
  const int64_t first_column_;
  const int columns_;
  const bool copies_;
  const int64_t table_row_bytes_;
  const int64_t copied_bytes_;
  const int64_t capacity_;
  const std::byte* const first_;  // Of row 0: the first column, or if it is quantised, its start.
  const ArrayView weights_;
  int count_ = 0;
  const std::byte* sources_[kMostRows];
  alignas(64) std::byte bytes_[kBytes];
};

}  // namespace segreduce::cpu
