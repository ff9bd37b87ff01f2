#pragma once

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <type_traits>
#include <vector>

#include "core/array/dtype.h"
#include "core/array/storage.h"

namespace segreduce {

// An array's type and shape: [rows] at rank 1, [rows, width] at rank 2.
struct ArraySpec {
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t width = 1;
  int rank = 1;
  // Quantised only for a buffer's rows inside the daemon. Callers always see plain arrays.
  Storage storage = Storage::kPlain;

  int64_t elements() const { return rows * width; }
  // Of the elements, as a caller reads and writes them, whatever the storage.
  int64_t row_bytes() const { return width * SizeOf(dtype); }
  int64_t bytes() const { return rows * row_bytes(); }
  // Of the memory that holds them.
  int64_t stored_row_bytes() const {
    return quantized() ? QuantizedRowBytes(storage, width) : row_bytes();
  }
  int64_t stored_bytes() const { return rows * stored_row_bytes(); }
  bool quantized() const { return storage != Storage::kPlain; }
  ArraySpec WithStorage(Storage other) const { return {dtype, rows, width, rank, other}; }
  ArraySpec WithRows(int64_t count) const { return {dtype, count, width, rank, storage}; }
  std::vector<int64_t> shape() const {
    return rank == 1 ? std::vector{rows} : std::vector{rows, width};
  }
  bool operator==(const ArraySpec&) const = default;
};

// The element type of a span, vector or other contiguous container.
template <typename Container>
using ElementOf = std::remove_cvref_t<decltype(*std::data(std::declval<const Container&>()))>;

// Packed rows that someone else owns, in host or device memory.
struct ArrayView {
  ArrayView() = default;
  ArrayView(const ArraySpec& spec, const void* data) : spec(spec), data(data) {}

  // Views a span, vector or other contiguous container as [n].
  template <typename Container>
    requires Element<ElementOf<Container>>
  ArrayView(const Container& elements)
      : spec{kDTypeOf<ElementOf<Container>>, static_cast<int64_t>(std::size(elements))},
        data(std::data(elements)) {}

  // The caller has checked that 0 <= begin <= end <= rows.
  ArrayView Slice(int64_t begin, int64_t end) const {
    return {spec.WithRows(end - begin),
            static_cast<const std::byte*>(data) + begin * spec.stored_row_bytes()};
  }

  ArraySpec spec;
  const void* data = nullptr;
};

// Whether it starts on a multiple of its element's size. The bytes of a message may not.
inline bool IsAligned(const ArrayView& array) {
  return reinterpret_cast<uintptr_t>(array.data) % SizeOf(array.spec.dtype) == 0;
}

// Views a container as [n / width, width]. A width that does not divide n gives a view that every
// call refuses with SHAPE_MISMATCH.
template <typename Container>
ArrayView Rows(const Container& elements, int64_t width) {
  const ArrayView flat(elements);
  const bool divides = width > 0 && flat.spec.rows % width == 0;
  return {{flat.spec.dtype, divides ? flat.spec.rows / width : -1, width, 2}, flat.data};
}

}  // namespace segreduce
