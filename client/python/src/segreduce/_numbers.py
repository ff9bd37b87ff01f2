"""Numbers as a source held them, and the one type that several sources can share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from segreduce._array import STORAGE, Array, for_caller, position
from segreduce._error import Error, invalid

# Up to here, f64 holds every integer.
EXACT_IN_F64 = 2**53
_GLANCE = 100  # How many items are looked at to word an error. The first few may be nulls.


@dataclass
class Numbers:
    """An array of any type and rank, with what NumPy has no place for."""

    data: Array
    nulls: Array | None = None  # Where this is true, `data` may hold anything.
    is_bf16: bool = False  # `data` holds the bits.
    rounded: str = ""  # Names the first number that `data` does not hold exactly.
    mixes_signs: bool = False  # It joins u64 with signed integers, which NumPy does in f64.

    @classmethod
    def of(cls, data: Array, nulls: Array | None = None) -> Numbers:
        if data.dtype.type.__name__ != "bfloat16":  # From ml_dtypes, which JAX and TensorFlow use.
            return cls(data, nulls)
        bits = np.dtype(np.uint16) if data.dtype.isnative else np.dtype(np.uint16).newbyteorder()
        return cls(data.view(bits), nulls, is_bf16=True)

    def element_type(self, field: str) -> str:
        """Refuses what the wire has no type for."""
        dtype = self.data.dtype
        name = "u8" if dtype.kind == "b" else f"{dtype.kind}{dtype.itemsize * 8}"
        if name in STORAGE:
            return "bf16" if self.is_bf16 else name
        if self.data.ndim and any(isinstance(item, str) for item in self.data.flat[:_GLANCE]):
            hint = "; to group by it, pass by=client.group(keys)" if field == "segment_ids" else ""
            raise invalid("UNSUPPORTED", f"{field} has text, not numbers{hint}")
        found = type(self.data.item()).__name__ if self.data.ndim == 0 else dtype
        hint = "; for None or lists of lists, use pyarrow.array()" if dtype.kind == "O" else ""
        raise invalid(
            "UNSUPPORTED",
            f"{field} has the type {found}, not a real number of at most 64 bits{hint}",
        )

    def widened(self) -> Array:
        return for_caller(self.data, "bf16") if self.is_bf16 else self.data

    def reshaped(self, *leading: int) -> Numbers:
        """Splits the first dimension."""
        shape = (*leading, *self.data.shape[1:])
        nulls = None if self.nulls is None else self.nulls.reshape(shape)
        return replace(self, data=self.data.reshape(shape), nulls=nulls)

    def flattened(self) -> Numbers:
        nulls = None if self.nulls is None else self.nulls.reshape(-1)
        return replace(self, data=self.data.reshape(-1), nulls=nulls)

    def with_gaps(self, gaps: Array) -> Numbers:
        """Spreads the rows over the places where `gaps` is false. The other rows are null."""
        shape = (len(gaps), *self.data.shape[1:])
        data, nulls = np.zeros(shape, self.data.dtype), np.ones(shape, bool)
        data[~gaps] = self.data
        nulls[~gaps] = False if self.nulls is None else self.nulls
        return replace(self, data=data, nulls=nulls)

    def floating(self, dtype: np.dtype[np.generic], field: str) -> Numbers:
        """The integers in the type that NumPy or their library would give them."""
        rounded = self.rounded or _first_rounded(self, field)
        return Numbers(self.data.astype(dtype), self.nulls, rounded=rounded)

    def extremes(self) -> tuple[int, int]:
        """Bounds for 0 and the integers that are present."""
        data = self.data if self.nulls is None else self.data[~self.nulls]
        return int(data.min(initial=0)), int(data.max(initial=0))


def null_error(field: str, nulls: Array) -> Error:
    return invalid(
        "UNSUPPORTED",
        f"{field}{position(nulls)} is null; nulls are skipped only in the values of a reduce "
        "and in floating buffers, so fill or drop it, or cast it to a floating type",
    )


def integer_type(least: int, most: int) -> type[np.generic] | None:
    if least >= -(2**63) and most < 2**63:
        return np.int64
    return np.uint64 if least >= 0 and most < 2**64 else None


def stack(parts: Sequence[Numbers], fields: Sequence[str], axis: int) -> Numbers:
    """Joins rows or columns in NumPy's common type, except that integers stay integers."""
    shape = parts[0].data.shape
    for part, field in zip(parts, fields, strict=True):
        part.element_type(field)
        if part.data.shape != shape:
            raise invalid(
                "SHAPE_MISMATCH",
                f"{field} has the shape {part.data.shape} but {fields[0]} has {shape}, "
                "so they make no rectangular array",
            )
    is_bf16 = all(part.is_bf16 for part in parts)
    arrays = [part.data if is_bf16 else part.widened() for part in parts]
    dtypes = {array.dtype for array in arrays}
    dtype = np.result_type(*dtypes)
    mixes_signs = any(part.mixes_signs for part in parts)
    if dtype.kind == "f" and all(each.kind != "f" for each in dtypes):
        lows, highs = zip(*(part.extremes() for part in parts), strict=True)
        dtype, mixes_signs = np.dtype(integer_type(min(lows), max(highs)) or dtype), True
    rounded = next((part.rounded for part in parts if part.rounded), "")
    if dtype.kind == "f":
        rounded = rounded or next(filter(None, map(_first_rounded, parts, fields)), "")
    data = np.stack(arrays, axis, dtype=dtype, casting="unsafe")
    return Numbers(data, _stack_nulls(parts, axis), is_bf16, rounded, mixes_signs)


def _stack_nulls(parts: Sequence[Numbers], axis: int) -> Array | None:
    if all(part.nulls is None for part in parts):
        return None
    none = np.zeros(parts[0].data.shape, bool)
    return np.stack([none if part.nulls is None else part.nulls for part in parts], axis)


def _first_rounded(numbers: Numbers, field: str) -> str:
    """Names the first integer that f64 does not hold. NumPy loses no narrower one in a mix."""
    data = numbers.data
    if data.dtype.kind not in "iu" or data.dtype.itemsize < 8:
        return ""
    if max(map(abs, numbers.extremes())) <= EXACT_IN_F64:
        return ""
    nearest = data.astype(np.float64)
    past_the_end = nearest >= float(np.iinfo(data.dtype).max)
    changed = np.where(past_the_end, 0, nearest).astype(data.dtype) != data
    if numbers.nulls is not None:
        changed = changed & ~numbers.nulls
    return f"{field}{position(changed)} is {data[changed][0]}" if changed.any() else ""
