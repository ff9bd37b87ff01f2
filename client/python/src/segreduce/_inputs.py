"""Turns what callers have into HostArrays: with no value changed, and if possible with no copy."""

from __future__ import annotations

from collections.abc import Callable
from itertools import chain
from typing import Any, NamedTuple, TypeVar

import numpy as np

from segreduce._array import BF16_NAN, STORAGE, Array, HostArray
from segreduce._error import Error, invalid
from segreduce._numbers import EXACT_IN_F64, Numbers, null_error
from segreduce._sources import gives_nan_for_null_integers, lists_in, read
from segreduce._times import is_time, ticks_of

T = TypeVar("T")
_INTEGER_TYPES = {dtype: name for name, dtype in STORAGE.items() if name[0] in "iu"}


class Values(NamedTuple):
    array: HostArray
    nulls: Array | None = None  # Among integers or times, which have no NaN to stand for them.
    time_type: np.dtype[Any] | None = None  # If the array has the ticks of times.


def host_array(source: Any, field: str, *, allow_nulls: bool = False) -> HostArray:
    """Nulls become NaN if they are allowed and the data is floating. Others are refused."""
    numbers = _exact(source, read_numbers(source, field), field, skip_nan=False)
    return _for_the_wire(numbers, field, allow_nulls)


def values_of(source: Any, skip_nan: bool) -> Values:
    """`skip_nan` says that the caller asked for it, and so expects the NaN that some libraries put
    for a null among integers.
    """
    numbers, time_type = read_numbers(source, "values"), None
    if is_time(numbers.data.dtype):
        numbers, time_type = ticks_of(numbers), numbers.data.dtype.newbyteorder("=")
    else:
        numbers = _exact(source, numbers, "values", skip_nan)
    if numbers.data.dtype.kind not in "biu" or numbers.is_bf16:
        return Values(_for_the_wire(numbers, "values", allow_nulls=True))
    nulls = numbers.nulls if numbers.nulls is not None and numbers.nulls.any() else None
    return Values(HostArray(numbers.data, numbers.element_type("values")), nulls, time_type)


def array_as(source: Any, element_type: str, field: str, *, allow_nulls: bool = False) -> HostArray:
    """Weights or written rows, which are rounded if `element_type` is floating."""
    return _for_the_wire(read_numbers(source, field), field, allow_nulls).cast(element_type, field)


def integer_array(source: Any, field: str) -> HostArray:
    """Offsets, ranges, lengths, indices or segment ids."""
    if type(source) is np.ndarray and source.ndim == 1 and source.dtype in _INTEGER_TYPES:
        return HostArray(source, _INTEGER_TYPES[source.dtype])
    if isinstance(source, (list, tuple, range)) and not source:
        source = np.empty(0, np.int64)
    array = _for_the_wire(read_numbers(source, field), field, allow_nulls=False)
    if array.spec.is_floating or array.data.dtype.kind == "b":
        kind = array.spec.element_type if array.spec.is_floating else "bool"
        raise invalid("OFFSET_TYPE_NOT_INTEGRAL", f"{field} must have an integer type, not {kind}")
    if array.data.ndim != 1:
        raise invalid("SHAPE_MISMATCH", f"{field} must have one dimension, not {array.data.ndim}")
    return array


def split_lists(source: Any, field: str, *, fixed_size_too: bool) -> tuple[Any, Array | None]:
    """The items and lengths of a column of lists. Anything else comes back with no lengths."""
    return guarded(lists_in, source, field, fixed_size_too) or (source, None)


def split_rows(source: Any, field: str, *, arrays_too: bool) -> tuple[Any, Array | None]:
    """As `split_lists`, for a list of lists and perhaps for an array of two dimensions."""
    if isinstance(source, (list, tuple)):
        return guarded(_split_nested, source, field) or (source, None)
    if not arrays_too:
        return source, None
    numbers = guarded(read, source, field)
    if numbers.data.ndim != 2:
        return numbers, None
    rows, width = numbers.data.shape
    return numbers.flattened() if rows * width else [], np.full(rows, width)


def _split_nested(rows: Any, field: str) -> tuple[Any, Array] | None:
    if not all(isinstance(row, (list, tuple, range)) or getattr(row, "ndim", 0) for row in rows):
        return None
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    rows = [row for row in rows if len(row)]
    if rows and all(type(row) is np.ndarray and row.dtype == rows[0].dtype for row in rows):
        return np.concatenate(rows), lengths
    return list(chain.from_iterable(rows)), lengths


def guarded(convert: Callable[..., T], source: Any, field: str, *options: Any) -> T:
    """Other libraries' code runs here, and may raise anything."""
    try:
        return convert(source, field, *options)
    except (Error, Warning):
        raise
    except MemoryError:
        raise invalid("LIMIT_EXCEEDED", f"{field} does not fit in memory as an array") from None
    except Exception as error:
        message = f"{field}, a {type(source).__name__}, cannot be read as an array: {error}"
        is_shape = isinstance(error, (TypeError, ValueError, RecursionError))
        raise invalid("SHAPE_MISMATCH" if is_shape else "UNSUPPORTED", message) from error


def read_numbers(source: Any, field: str) -> Numbers:
    numbers = guarded(read, source, field)
    data = numbers.data
    if data.ndim == 0:
        found = type(data.item()).__name__
        may_be_name = isinstance(source, str) and field in ("values", "indices", "segment_ids")
        hint = "; for a buffer's name, pass client.buffer(name)" if may_be_name else ""
        raise invalid("SHAPE_MISMATCH", f"{field} must be an array, not a single {found}{hint}")
    if 0 in data.shape[1:]:
        raise invalid("SHAPE_MISMATCH", f"{field} has the shape {data.shape}, so its width is 0")
    return numbers


def _exact(source: Any, numbers: Numbers, field: str, skip_nan: bool) -> Numbers:
    if (floating := _floating_type(source, numbers, skip_nan)) is not None:
        numbers = numbers.floating(floating, field)
    if numbers.rounded:
        raise invalid(
            "UNSUPPORTED",
            f"{numbers.rounded}, which f64 would round, and no integer type holds all of {field}; "
            "reduce such numbers apart, or convert them yourself",
        )
    return numbers


def _floating_type(source: Any, numbers: Numbers, skip_nan: bool) -> np.dtype[Any] | None:
    """That which NumPy gives these integers, in the cases where callers may rely on it."""
    if numbers.data.dtype.kind not in "iu":
        return None
    if skip_nan and numbers.nulls is not None and gives_nan_for_null_integers(source):
        dtype = np.asarray(source).dtype
        return dtype if dtype.kind == "f" else None
    if numbers.mixes_signs and max(map(abs, numbers.extremes())) <= EXACT_IN_F64:
        return np.dtype(np.float64)
    return None


def _for_the_wire(numbers: Numbers, field: str, allow_nulls: bool) -> HostArray:
    data, nulls = numbers.data, numbers.nulls
    array = HostArray(data, numbers.element_type(field))
    if nulls is None or not nulls.any():
        return array
    if not (allow_nulls and array.spec.is_floating):
        raise null_error(field, nulls)
    nan = data.dtype.type(BF16_NAN if numbers.is_bf16 else "nan")
    array = HostArray(np.where(nulls, nan, data), array.spec.element_type, True)
    array.has_nan_beside_nulls = bool((np.isnan(numbers.widened()) & ~nulls).any())
    return array
