"""Masks: the caller's `where`, and the nulls of keys or values that have no NaN for them."""

from __future__ import annotations

from typing import Any

import numpy as np

from segreduce._array import Array, HostArray
from segreduce._error import invalid
from segreduce._handle import Operand, handle_of
from segreduce._inputs import read_numbers


def mask_of(source: Any, field: str = "where") -> Operand:
    """A null is false, as in pandas and SQL."""
    if (handle := handle_of(source)) is not None:
        return handle
    numbers = read_numbers(source, field)
    data = numbers.data
    if data.dtype not in (np.bool_, np.uint8):
        if data.size > 0 and not (numbers.nulls is not None and numbers.nulls.all()):
            raise invalid("UNSUPPORTED", f"{field} must have bools, not {data.dtype}")
        data = np.zeros(data.shape, bool)  # Which has no type of its own.
    return HostArray(data if numbers.nulls is None else (data != 0) & ~numbers.nulls, "u8")


def without_nulls(mask: Operand | None, nulls: Array, indices: Operand | None) -> HostArray:
    """`nulls` are those of the values' rows, whereas a mask is of the items."""
    if not all(operand is None or isinstance(operand, HostArray) for operand in (mask, indices)):
        raise invalid(
            "UNSUPPORTED",
            "values has nulls among integers or times, so where and indices cannot be buffers",
        )
    present = ~nulls
    if isinstance(indices, HostArray):
        # An index that is out of range stays, for the daemon to report or to take for padding.
        rows = indices.data
        inside = (rows >= 0) & (rows < len(nulls))
        present = np.ones((len(rows), *nulls.shape[1:]), bool)
        present[inside] = ~nulls[rows[inside]]
    if isinstance(mask, HostArray):
        if mask.data.shape not in (present.shape, present.shape[:1]):
            message = f"where has the shape {mask.data.shape}, but the items have {present.shape}"
            raise invalid("SHAPE_MISMATCH", message)
        present = (present.T & (mask.data.T != 0)).T
    return HostArray(present, "u8")
