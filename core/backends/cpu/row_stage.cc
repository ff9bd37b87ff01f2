#include "core/backends/cpu/row_stage.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <utility>

#include "core/backends/cpu/prefetch.h"
#include "core/backends/cpu/simd_rows.h"

namespace segreduce::cpu {

RowStage::RowStage(const Job& job, int64_t first_column, int columns)
    : table_(job.values),
      items_(job),
      first_column_(first_column),
      columns_(columns),
      copies_(items_.gathered() || table_.spec.quantized()),
      table_row_bytes_(table_.spec.stored_row_bytes()),
      copied_bytes_(columns * SizeOf(table_.spec.dtype)),
      capacity_(std::min<int64_t>(kMostRows, kBytes / copied_bytes_)),
      first_(static_cast<const std::byte*>(table_.data) +
             (table_.spec.quantized() || table_.spec.rows == 0
                  ? 0
                  : first_column * SizeOf(table_.spec.dtype))),
      weights_(job.weights.value_or(ArrayView())) {}

int RowStage::Add(std::span<const Extent> extents, int64_t longest, ItemRows* __restrict rows) {
  int count = 0;
  if (!copies_) {
    for (const Extent extent : extents) {
      if (extent.end - extent.begin > longest) break;
      rows[count++] = {RowAt(extent.begin), extent};
    }
    return count;
  }
  // Extents that adjoin are located in one loop, which spares a misprediction for each.
  Extent waiting{0, 0};
  int64_t taken = count_;
  for (const Extent extent : extents) {
    const int64_t length = extent.end - extent.begin;
    if (length > longest || taken + length > capacity_) break;
    if (extent.begin != waiting.end) Locate(std::exchange(waiting, extent));
    waiting.end = extent.end;
    rows[count++] = {bytes_ + taken * copied_bytes_, extent};
    taken += length;
  }
  Locate(waiting);
  return count;
}

void RowStage::Locate(Extent items) {
  const std::byte** __restrict next = sources_ + count_;
  const Items all = items_;  // A copy stays in registers.
  for (int64_t item = items.begin; item < items.end; ++item) *next++ = RowAt(all.RowOf(item));
  count_ += static_cast<int>(items.end - items.begin);
}

void RowStage::Fill() {
  static constexpr std::array kCopies = {
      &RowStage::Copy<1>,  &RowStage::Copy<2>,  &RowStage::Copy<4>, &RowStage::Copy<8>,
      &RowStage::Copy<16>, &RowStage::Copy<32>, &RowStage::Copy<0>};
  if (count_ == 0) return;
  if (table_.spec.quantized()) {
    Dequantize();
  } else {
    const size_t size = std::bit_width(static_cast<uint64_t>(copied_bytes_)) - 1;
    (this->*kCopies[std::min(size, kCopies.size() - 1)])();
  }
  count_ = 0;
}

// A short row is two pieces of a known size, which may overlap. That spares a call for each.
template <int kPieceBytes>
void RowStage::Copy() {
  const int64_t bytes = copied_bytes_;
  const int count = count_;
  // Small rows need no help to overlap.
  if (kPieceBytes <= 4 && bytes == kPieceBytes) {
    std::byte* __restrict const to = bytes_;
    for (int i = 0; i < count; ++i) std::memcpy(to + i * bytes, sources_[i], kPieceBytes);
    return;
  }
  const int ahead = std::clamp<int>(8192 / bytes, 4, 64);
  for (int i = -ahead; i < count; ++i) {
    if (i + ahead < count) PrefetchBytes(sources_[i + ahead], bytes);
    if (i < 0) continue;
    const std::byte* const from = sources_[i];
    std::byte* const to = &bytes_[i * bytes];
    std::memcpy(to, from, kPieceBytes > 0 ? kPieceBytes : bytes);
    std::memcpy(to + bytes - kPieceBytes, from + bytes - kPieceBytes, kPieceBytes);
  }
}

// The least of one row is that row.
void RowStage::Dequantize() {
  std::array<float, kBatch> ones;
  std::array<RowRun, kBatch> runs;
  for (int first = 0; first < count_; first += kBatch) {
    const int count = std::min(kBatch, count_ - first);
    for (int i = 0; i < count; ++i) {
      ones[i] = 1;
      runs[i] = {i + 1, 1, &bytes_[(first + i) * copied_bytes_]};
    }
    LeastOfRuns({table_.spec, first_column_, columns_, &sources_[first], ones.data(),
                 std::span(runs).first(count)});
  }
}

void RowStage::Prefetch(Extent items) const {
  constexpr int64_t kMostBytes = 4 * kLineBytes;
  const int64_t count = items.end - items.begin;
  if (count == 0) return;
  if (weights_.data != nullptr) {
    const ArrayView own = weights_.Slice(items.begin, items.end);
    PrefetchBytes(static_cast<const std::byte*>(own.data), std::min(own.spec.bytes(), kMostBytes));
  }
  if (const Integers& ids = items_.indices()) {
    PrefetchBytes(static_cast<const std::byte*>(ids.data()) + items.begin * ids.bytes(),
                  std::min(count * ids.bytes(), kMostBytes));
  } else if (!copies_) {
    PrefetchBytes(RowAt(items.begin),
                  std::min((count - 1) * table_row_bytes_ + copied_bytes_, kMostBytes));
  }
}

}  // namespace segreduce::cpu
