"""Turns what callers have into HostArrays, without copying where that is possible.

PyTorch, pandas and Arrow are never imported here: a caller who has their objects already has.
"""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from segreduce._array import STORAGE, Array, HostArray
from segreduce._error import Error, invalid


def host_array(source: Any, field: str, *, allow_nulls: bool = False) -> HostArray:
    """Nulls become NaN if they are allowed and the data is floating. Others are refused."""
    if _is(source, "torch", "Tensor"):
        return _from_torch(source, field)
    data, nulls = _data_and_nulls(source, field)
    array = _from_numpy(data, field)
    if nulls is None or not nulls.any():
        return array
    if not (allow_nulls and data.dtype.kind == "f"):
        raise _null_error(field, nulls)
    array = HostArray(np.where(nulls, data.dtype.type("nan"), data), array.spec.element_type, True)
    array.has_nan_beside_nulls = bool((np.isnan(data) & ~nulls).any())
    return array


def integer_array(source: Any, field: str) -> HostArray:
    """Offsets, ranges, lengths, indices or segment ids."""
    if isinstance(source, (list, tuple, range)) and len(source) == 0:
        source = np.empty(0, np.int64)
    array = host_array(source, field)
    if array.spec.is_floating or array.data.dtype.kind == "b":
        kind = array.spec.element_type if array.spec.is_floating else "bool"
        raise invalid("OFFSET_TYPE_NOT_INTEGRAL", f"{field} must have an integer type, not {kind}")
    if array.data.ndim != 1:
        raise invalid("SHAPE_MISMATCH", f"{field} must have one dimension, not {array.data.ndim}")
    return array


def split_lists(source: Any, field: str, *, fixed_size_too: bool) -> tuple[Any, Array | None]:
    """The items and lengths of an Arrow list array. Anything else comes back with no lengths."""
    lists = _as_arrow(source)
    if lists is None or not hasattr(lists.type, "value_field"):
        return source, None
    if hasattr(lists.type, "list_size") and not fixed_size_too:
        return source, None
    import pyarrow.compute

    if lists.null_count:
        raise _null_error(field, np.asarray(lists.is_null()))
    lengths = np.asarray(pyarrow.compute.list_value_length(lists))
    return pyarrow.compute.list_flatten(lists), lengths


def _is(source: Any, module: str, *classes: str) -> bool:
    loaded = sys.modules.get(module)
    return loaded is not None and any(isinstance(source, getattr(loaded, c)) for c in classes)


def _as_arrow(source: Any) -> Any:
    if _is(source, "pyarrow", "Array", "ChunkedArray"):
        return source
    if hasattr(getattr(source, "dtype", None), "pyarrow_dtype"):  # A pandas column held in Arrow.
        return sys.modules["pyarrow"].array(source)
    return None


def _null_error(field: str, nulls: Array) -> Error:
    row = np.unravel_index(nulls.argmax(), nulls.shape)[0]
    return invalid(
        "UNSUPPORTED",
        f"{field}[{row}] is null; only nulls among floating values are skipped, "
        "so fill or drop the others",
    )


def _data_and_nulls(source: Any, field: str) -> tuple[Array, Array | None]:
    if (arrow := _as_arrow(source)) is not None:
        return _from_arrow(arrow, field)
    if _is(source, "pandas", "DataFrame") and source.shape[1] > 0:
        columns = [_data_and_nulls(column, field) for _, column in source.items()]
        for name, (data, _) in zip(source.columns, columns, strict=True):
            _from_numpy(data, f"{field}[{name!r}]")  # Refuses a column that is not numbers.
        masks = [np.zeros(d.shape, bool) if nulls is None else nulls for d, nulls in columns]
        return np.stack([data for data, _ in columns], axis=1), np.stack(masks, axis=1)
    if _is(source, "pandas", "Series", "Index") or _is(
        source, "pandas.api.extensions", "ExtensionArray"
    ):
        nulls = np.asarray(source.isna())
        if hasattr(source.dtype, "numpy_dtype") and nulls.any():  # Int64, Float32, boolean...
            return source.to_numpy(source.dtype.numpy_dtype, na_value=0), nulls
        return source.to_numpy(getattr(source.dtype, "numpy_dtype", None)), nulls
    if _is(source, "numpy.ma", "MaskedArray"):
        return source.data, np.ma.getmaskarray(source)
    if isinstance(source, np.ndarray):
        return np.asarray(source), None
    return _from_sequence(source, field), None


def _from_sequence(source: Any, field: str) -> Array:
    try:
        return np.asarray(source)
    except (TypeError, ValueError) as error:
        raise invalid("SHAPE_MISMATCH", f"{field} is not a rectangular array: {error}") from None


def _from_arrow(source: Any, field: str) -> tuple[Array, Array | None]:
    import pyarrow.compute

    kind, types = source.type, pyarrow.types
    if types.is_fixed_size_list(kind):
        if source.null_count:
            raise _null_error(field, np.asarray(source.is_null()))
        data, nulls = _from_arrow(pyarrow.compute.list_flatten(source), field)
        shape = (len(source), kind.list_size, *data.shape[1:])
        return data.reshape(shape), None if nulls is None else nulls.reshape(shape)
    if types.is_null(kind):  # What Arrow infers when it has seen no value.
        return np.zeros(len(source), np.int64), np.ones(len(source), bool)
    if not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        raise invalid("UNSUPPORTED", f"{field} has the Arrow type {kind}, which is not a number")
    if not source.null_count:
        return np.asarray(source), None
    nulls = np.asarray(source.is_null())
    present = np.asarray(source.drop_null())
    data = np.zeros(len(source), present.dtype)
    data[~nulls] = present
    return data, nulls


def _from_torch(tensor: Any, field: str) -> HostArray:
    torch = sys.modules["torch"]
    if tensor.device.type != "cpu":
        raise invalid("UNSUPPORTED", f"{field} is on {tensor.device}; pass tensor.cpu()")
    try:
        tensor = tensor.detach().resolve_neg()
        if tensor.dtype == torch.bfloat16:
            bits = _from_numpy(tensor.view(torch.int16).numpy().view(np.uint16), field)
            return HostArray(bits.data, "bf16")
        return _from_numpy(tensor.numpy(), field)
    except (TypeError, RuntimeError) as error:
        raise invalid("UNSUPPORTED", f"{field} is not a dense tensor of numbers: {error}") from None


def _from_numpy(data: Array, field: str) -> HostArray:
    if data.ndim == 0:
        found = type(data.item()).__name__
        raise invalid("SHAPE_MISMATCH", f"{field} must be an array, not a single {found}")
    if 0 in data.shape[1:]:
        raise invalid("SHAPE_MISMATCH", f"{field} has the shape {data.shape}, so its width is 0")
    dtype = data.dtype
    if dtype.name == "bfloat16":  # From ml_dtypes, which JAX and TensorFlow use.
        return HostArray(data.view(np.uint16), "bf16")
    element_type = "u8" if dtype.kind == "b" else f"{dtype.kind}{dtype.itemsize * 8}"
    if element_type not in STORAGE:
        hint = "; for None or lists of lists, use pyarrow.array()" if dtype.kind == "O" else ""
        raise invalid(
            "UNSUPPORTED",
            f"{field} has the type {dtype}, not a real number of at most 64 bits{hint}",
        )
    return HostArray(data, element_type)
