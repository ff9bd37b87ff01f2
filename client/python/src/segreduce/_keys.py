"""Turns keys of any kind into the integers that the daemon sorts."""

from __future__ import annotations

import datetime
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from segreduce._array import Array, HostArray
from segreduce._error import invalid
from segreduce._handle import Operand, Resident, handle_of
from segreduce._inputs import guarded, host_array, read_numbers
from segreduce._labels import Dictionary, encode_labels
from segreduce._masks import mask_of, without_nulls
from segreduce._numbers import Numbers
from segreduce._sources import columns_in, row_for
from segreduce._times import is_time


class _Coded(NamedTuple):
    entries: Array  # In the order of their groups. Some may not occur.
    codes: Array  # Each item's entry, or -1 for a null.


def key_operands(source: Any, where: Any) -> dict[str, Operand]:
    """By their fields in GroupRequest."""
    operands = _operands_of_keys(source)
    if where is None:
        return operands
    mask, present = mask_of(where), operands.get("where")
    if isinstance(present, HostArray):
        if not isinstance(mask, HostArray):
            raise invalid("UNSUPPORTED", "keys has nulls, so where cannot be a buffer")
        mask = without_nulls(mask, ~present.data, None)
    return operands | {"where": mask}


def _operands_of_keys(source: Any) -> dict[str, Operand]:
    if (handle := handle_of(source)) is not None:
        return {"keys": handle}
    listed = _columns(source)
    columns = [guarded(_read_column, c, field) for field, c in (listed or {"keys": source}).items()]
    first = columns[0]
    if not listed and isinstance(first, Numbers) and first.data.dtype.kind in "iu":
        return _operands(first.data, None if first.nulls is None else ~first.nulls)

    coded = [column if isinstance(column, _Coded) else _code_numbers(column) for column in columns]
    if len(lengths := sorted({len(column.codes) for column in coded})) > 1:
        message = f"keys has columns of {lengths[0]} and of {lengths[-1]} items"
        raise invalid("SHAPE_MISMATCH", message)
    present = np.logical_and.reduce([column.codes >= 0 for column in coded])
    keys, dictionaries = _combine(coded, present)
    labels = np.frombuffer(encode_labels(dictionaries, listed=bool(listed)), np.uint8)
    return _operands(keys, present) | {"labels": HostArray(labels, "u8")}


def _operands(keys: Array, present: Array | None) -> dict[str, Operand]:
    operands: dict[str, Operand] = {"keys": host_array(keys, "keys")}
    if present is not None and not present.all():
        operands["where"] = HostArray(present, "u8")
    return operands


def _columns(source: Any) -> dict[str, Any]:
    """Those of a table or of a list of columns, by what errors call them; else none."""
    if (table := columns_in(source)) is not None:
        if not table:
            raise invalid("SHAPE_MISMATCH", "keys has no columns")
        return {f"keys[{at}] ({name!r})": column for at, (name, column) in enumerate(table)}
    if not isinstance(source, (list, tuple)) or not source or not _is_column(source[0]):
        return {}
    for at, column in enumerate(source):
        # Tuples are more likely to be rows.
        if isinstance(column, (Resident, tuple)) or not _is_column(column):
            kind = type(column).__name__
            message = (
                f"keys[{at}] is a {kind}; give columns in host memory, each as a list or array"
            )
            raise invalid("UNSUPPORTED", message)
    return {f"keys[{at}]": column for at, column in enumerate(source)}


def _is_column(source: Any) -> bool:
    return hasattr(source, "__len__") and not isinstance(source, (str, bytes))


def _read_column(source: Any, field: str) -> Numbers | _Coded:
    coder = row_for(source, _CODERS)
    if coder is not None and (coded := coder(source, field)) is not None:
        return coded
    numbers = read_numbers(source, field)
    if numbers.data.ndim != 1:
        message = f"{field} must have one dimension; give several keys as a list of columns"
        raise invalid("SHAPE_MISMATCH", message)
    if not is_time(numbers.data.dtype):
        numbers.element_type(field)
    if numbers.rounded:
        raise invalid("UNSUPPORTED", f"{numbers.rounded}, which f64 would round")
    return Numbers(numbers.widened(), numbers.nulls)


def _code_numbers(numbers: Numbers) -> _Coded:
    data = numbers.data
    present = data == data  # NaN and NaT are nulls.
    if numbers.nulls is not None:
        present &= ~numbers.nulls
    values = data[present]
    codes = np.full(len(data), -1)
    if data.dtype.kind in "iu" and len(values):
        least = values.min()
        if (span := int(values.max()) - int(least)) < len(values):  # Then no sort is needed.
            codes[present] = np.subtract(values, least, dtype=np.int64, casting="unsafe")
            return _Coded(np.arange(span + 1).astype(data.dtype) + least, codes)
    entries, codes[present] = np.unique(values, return_inverse=True)
    return _Coded(entries, codes)


def _combine(columns: Sequence[_Coded], present: Array) -> tuple[Array, list[Dictionary]]:
    """Keys that sort as the rows of codes do: each row is a number, with a digit in each column."""
    sizes = [max(len(column.entries), 1) for column in columns]
    keys = np.zeros(len(present), np.min_scalar_type(min(math.prod(sizes), 2**63)))
    if math.prod(sizes) >= 2**63:
        rows = np.stack([column.codes[present] for column in columns], axis=1)
        distinct, inverse = np.unique(rows, axis=0, return_inverse=True)
        keys[present] = inverse.reshape(-1)
        return keys, [Dictionary(c.entries[distinct[:, at]], 1) for at, c in enumerate(columns)]
    strides = [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]
    for column, stride in zip(columns, strides, strict=True):
        keys += np.maximum(column.codes, 0).astype(keys.dtype) * keys.dtype.type(stride)
    return keys, [Dictionary(c.entries, s) for c, s in zip(columns, strides, strict=True)]


def _is_null(key: Any) -> bool:
    if key is None or key is np.ma.masked or type(key).__name__ in ("NAType", "NaTType"):
        return True
    return isinstance(key, (float, np.generic)) and bool(key != key)


def _as_array(keys: list[Any], field: str) -> Array | None:
    """None unless they are all of one kind that labels can hold."""

    def all_are(*kinds: type) -> bool:
        return all(isinstance(key, kinds) for key in keys)

    if all_are(str) or all_are(bytes):
        return np.array(keys, object)
    if all_are(datetime.date, np.datetime64) or all_are(datetime.timedelta, np.timedelta64):
        return np.array(list(map(_as_time, keys)))
    if all_are(int, float, np.integer, np.floating, np.bool_):
        return host_array(keys, field).data
    return None


def _as_time(key: Any) -> Any:
    if hasattr(key, "to_numpy"):  # That of pandas, which has nanoseconds.
        return key.to_numpy()
    if getattr(key, "tzinfo", None) is not None:
        key = key.astimezone(datetime.timezone.utc).replace(tzinfo=None)
    is_length = isinstance(key, (datetime.timedelta, np.timedelta64))
    return np.timedelta64(key) if is_length else np.datetime64(key)


def _recoded(distinct: list[Any], codes: Array, field: str, *, own_order: bool = False) -> _Coded:
    """Takes the nulls out of `distinct`, and sorts the rest. A code of -1 is a null already."""
    places = [at for at, key in enumerate(distinct) if not _is_null(key)]
    keys = [distinct[at] for at in places]
    entries = _as_array(keys, field)
    if entries is None and not own_order:
        kinds = " and ".join(sorted({type(key).__name__ for key in keys}))
        message = f"{field} has {kinds}; keys are all strings, all numbers or all times"
        raise invalid("UNSUPPORTED", message)
    if entries is None:  # Such as the intervals of pandas.cut.
        entries = np.array(list(map(str, keys)), object)
    ranks = np.full(len(distinct) + 1, -1)
    if own_order:
        ranks[places] = np.arange(len(places))
    else:
        entries, ranks[places] = np.unique(entries, return_inverse=True)
    return _Coded(entries, ranks[codes])


def _code_objects(items: Sequence[Any], field: str) -> _Coded:
    numbers = {key: at for at, key in enumerate(dict.fromkeys(items))}
    codes = np.fromiter(map(numbers.__getitem__, items), np.int64, len(items))
    return _recoded(list(numbers), codes, field)


def _code_list(items: Sequence[Any], field: str) -> _Coded | None:
    return None if set(map(type, items)) <= {int} and items else _code_objects(items, field)


def _code_numpy(array: Array, field: str) -> _Coded | None:
    is_plain = array.dtype.kind not in "OSUT" or array.ndim != 1
    return None if is_plain else _code_objects(array.tolist(), field)


def _code_pandas(column: Any, field: str) -> _Coded | None:
    if hasattr(column.dtype, "categories"):
        categorical = getattr(column, "array", column)
        return _recoded(list(categorical.categories), categorical.codes, field, own_order=True)
    if column.dtype.name.startswith("period["):  # Each stands for its first moment.
        return _code_numbers(Numbers(np.asarray(getattr(column, "array", column).to_timestamp())))
    if column.dtype.kind not in "OSU":
        return None
    codes, distinct = column.factorize()
    return _recoded(list(distinct), codes, field)


def _code_arrow(column: Any, field: str) -> _Coded | None:
    import pyarrow

    is_categorical = pyarrow.types.is_dictionary(column.type)
    if not is_categorical and not any(word in str(column.type) for word in ("string", "binary")):
        return None
    coded = pyarrow.chunked_array(
        column.chunks if hasattr(column, "chunks") else [column], column.type
    )
    coded = (coded if is_categorical else coded.dictionary_encode()).combine_chunks()
    codes = np.asarray(coded.indices.cast("int64").fill_null(-1))
    return _recoded(coded.dictionary.to_pylist(), codes, field, own_order=is_categorical)


def _code_polars(column: Any, field: str) -> _Coded | None:
    import polars

    if column.dtype == polars.Enum:
        codes = column.to_physical().cast(polars.Int64).fill_null(-1).to_numpy()
        return _recoded(column.dtype.categories.to_list(), codes, field, own_order=True)
    is_text = column.dtype in (polars.String, polars.Binary, polars.Categorical)
    return _code_objects(column.to_list(), field) if is_text else None


# Each gives None for a column of numbers or times.
_CODERS: dict[str, Callable[[Any, str], _Coded | None]] = {
    "builtins.list": _code_list,
    "builtins.tuple": _code_list,
    "numpy.ndarray": _code_numpy,
    "pandas.Series": _code_pandas,
    "pandas.Index": _code_pandas,
    "pandas.ExtensionArray": _code_pandas,
    "pyarrow.Array": _code_arrow,
    "pyarrow.ChunkedArray": _code_arrow,
    "polars.Series": _code_polars,
}
