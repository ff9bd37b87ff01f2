"""One reduce, with its arrays converted, and as it goes on the wire."""

from __future__ import annotations

import copy
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from segreduce._arguments import (
    device_index,
    flag,
    integer,
    lifetime,
    padding,
    padding_to_wire,
)
from segreduce._array import Array, HostArray, Spec
from segreduce._call import Call
from segreduce._error import Error, blaming_age, invalid
from segreduce._handle import Handle, Operand, Resident, handle_of, row_shape_of
from segreduce._inputs import array_as, integer_array, split_lists, split_rows, values_of
from segreduce._masks import mask_of, without_nulls
from segreduce._operations import is_single, operations_of
from segreduce._out import Out, landing_places
from segreduce._segment_ids import count_for, lengths_if_sorted
from segreduce._times import UNIT_KEEPING, check_operations
from segreduce._wire import Request, with_operands
from segreduce.v1 import buffer_pb2, reduce_pb2

_REQUEST = reduce_pb2.ReduceRequest.DESCRIPTOR
_SEGMENT_FORMS = ("offsets", "ranges", "lengths", "fixed_length", "segment_ids", "by", "window")
_IDS = "segment_ids.ids"
# What a released daemon lacks, by the operand that has it.
_NEW_OPERANDS = {
    _IDS: "unsorted or resident segment_ids",
    "where": "where, or nulls among integers",
}


def skips_nulls(values: Operand) -> bool:
    if isinstance(values, HostArray) and values.has_nan_beside_nulls:
        raise invalid(
            "UNSUPPORTED",
            "values has both nulls and NaN, which the daemon cannot tell apart; "
            "pass skip_nan=True to skip both",
        )
    # Only the daemon knows what a name stands for now, but an old one keeps no nulls.
    return values.has_nulls and not _follows(values)


class Job:
    """A call with its arrays converted. Their contents are left for the daemon to check."""

    def __init__(self, call: Call, wrap: Callable[[Handle], Any]) -> None:
        """`wrap` makes the client's kind of Buffer."""
        self.wrap = wrap
        self.keep = flag(call.keep, "keep")
        self.lifetime = lifetime(call.ttl)
        self.device = device_index(call.device)
        self.operands: dict[str, Operand] = {}  # By their path in a plain ReduceRequest.
        self._single = is_single(call.op)
        self._operations = operations_of(call)
        self._unrounded_weights: Array | None = None
        self._fixed_length: int | None = None
        self._window: int | None = None
        self._num_segments: int | None = None
        self._time_type: np.dtype[Any] | None = None
        self._padding = padding(call.padding_index, "padding_index")
        self.outs = self._outs(call.out)
        if call.padding_index is not None and call.indices is None:
            raise invalid("", "padding_index goes only with indices")

        forms = [form for form in _SEGMENT_FORMS if getattr(call, form) is not None]
        list_lengths = self._add_items(call, rows_are_segments=not forms)
        if list_lengths is not None:
            forms.append("an Arrow list array" if forms else "lists")
            self.operands["lengths"] = integer_array(list_lengths, "lengths")
        if len(forms) != 1:
            raise invalid(
                "" if forms else "MISSING_FIELD",
                f"give exactly one of {', '.join(_SEGMENT_FORMS)} and lists of items; "
                f"this call has {' and '.join(forms) or 'none'}",
            )
        self._add_segments(call)
        self.buffers = [o for o in self.operands.values() if isinstance(o, Handle)]
        self.needs_length = any(buffer.needs_length for buffer in self.buffers)
        self._head = self._encode_options()
        self._size_results()

    def pattern(self, arguments: Mapping[str, Any]) -> Job | None:
        """A copy for `repeated`, if the arrays in `arguments` are its own and needed no change."""
        arrays = {name: id(a) for name, a in arguments.items() if isinstance(a, np.ndarray)}
        own = {path: o for path, o in self.operands.items() if isinstance(o, HostArray)}
        is_plain = arrays == {path: id(array.data) for path, array in own.items()}
        if not is_plain or self.keep or self.uncounted_ids or self._unrounded_weights is not None:
            return None
        # It must keep neither the caller's memory alive, nor the client, which only `keep` needs.
        pattern = copy.copy(self)
        pattern.operands = self.operands | {path: o.rows(0, 0).copy() for path, o in own.items()}
        pattern.outs = self._outs(None)
        del pattern.wrap
        return pattern

    def repeated(self, arguments: Mapping[str, Any], out: Any) -> Job:
        """This pattern with arrays that differ from its own only in their length and contents."""
        job = object.__new__(Job)
        job.__dict__ = self.__dict__.copy()
        job.operands = operands = self.operands.copy()
        for path, operand in self.operands.items():
            if isinstance(operand, HostArray):
                operands[path] = HostArray(arguments[path], operand.spec.element_type)
        if out is not None:
            job.outs = self._outs(out)
        return job

    @property
    def values(self) -> Operand:
        return self.operands["values"]

    @property
    def uncounted_ids(self) -> Handle | None:
        """Resident segment ids that came without their number, until `count_segments`."""
        ids = self.operands.get(_IDS) if self._num_segments is None else None
        return ids if isinstance(ids, Handle) else None

    def count_segments(self, highest_id: Array) -> None:
        """The array is empty if there is none."""
        self._num_segments = count_for(highest_id)
        ids = reduce_pb2.SegmentIds(num_segments=self._num_segments)
        self._head += reduce_pb2.ReduceRequest(segment_ids=ids).SerializeToString()

    @property
    def result_bytes(self) -> int:
        operands = self.operands
        if self._fixed_length is not None:
            segments = self._items.spec.rows // max(self._fixed_length, 1)
        elif self._window is not None:
            segments = self._items.spec.rows
        elif _IDS in operands:
            segments = self._num_segments or 0
        elif isinstance(by := operands.get("grouping"), Handle):
            segments = by.grouping.groups if by.grouping else 0
        elif "offsets" in operands:
            segments = operands["offsets"].spec.shape[0] - 1
        else:
            segments = operands["lengths" if "lengths" in operands else "ranges.begins"].spec.rows
        if self._item_bytes:
            return segments * self._segment_bytes + self._items.spec.rows * self._item_bytes
        return segments * self._segment_bytes

    def rebind(self, buffers: Iterable[Handle]) -> None:
        """Puts these in the places of `self.buffers`."""
        self.buffers = list(buffers)
        self.needs_length = any(buffer.needs_length for buffer in self.buffers)
        paths = [path for path, o in self.operands.items() if isinstance(o, Handle)]
        self.operands.update(zip(paths, self.buffers, strict=True))
        self._round_weights()
        self._size_results()

    def copy_arrays(self) -> None:
        """For when the caller may change them before the job is done."""
        self.operands |= {p: o.copy() for p, o in self.operands.items() if isinstance(o, HostArray)}

    def request(
        self, operands: Mapping[str, Operand], keep: reduce_pb2.Keep | None = None
    ) -> Request:
        if self._padding is not None:
            operands = {p + ".padded" * (p == "indices"): o for p, o in operands.items()}
        if "where" in operands:
            masked = {"values": "values.masked", "where": "values.masked.where"}
            operands = {masked.get(path, path): operand for path, operand in operands.items()}
        if keep is not None:
            head = self._head + reduce_pb2.ReduceRequest(keep=keep).SerializeToString()
            return with_operands(_REQUEST, head, operands)
        places = landing_places(*self.outs) if any(self.outs) else ()
        return with_operands(_REQUEST, self._head, operands, self.result_bytes, places)

    def explain(self, error: Error) -> Error:
        options = {"padding_index": self._padding, "window": self._window}
        new = [name for name, value in options.items() if value is not None]
        new += [name for path, name in _NEW_OPERANDS.items() if path in self.operands]
        return blaming_age(error, " and ".join(new)) if new else error

    def keeping(self, lifetime: buffer_pb2.Lifetime | None) -> reduce_pb2.Keep:
        row_shape = None if _follows(self.values) else row_shape_of(self.values.spec)
        return reduce_pb2.Keep(
            request_id=secrets.token_hex(16), lifetime=lifetime, row_shape=row_shape
        )

    def result_rows(self, response: reduce_pb2.ReduceResponse) -> Spec:
        """Something with rows of the shape that the results have."""
        values = self.operands["values"]
        if _follows(values):
            return Spec(values.spec.element_type, (0, *response.row_shape[:]))
        return values.spec

    def arrange(self, results: Sequence[Any]) -> Any:
        """The only result, or a dict by label, as the caller asked."""
        if self._time_type is not None:
            results = [
                result.view(self._time_type) if operation.name in UNIT_KEEPING else result
                for operation, result in zip(self._operations.values(), results, strict=True)
            ]
        return results[0] if self._single else dict(zip(self._operations, results, strict=True))

    @property
    def _weight_type(self) -> str:
        return "f64" if self.values.spec.element_type == "f64" else "f32"

    @property
    def _items(self) -> Operand:
        return self.operands.get("indices", self.values)

    def _encode_options(self) -> bytes:
        """The request without its operands."""
        skips = {operation.skip_nan for operation in self._operations.values()}
        if {None, False} <= skips and _follows(self.values):
            message = (
                "for a buffer that is used by name, give skip_nan to every Op if one has False"
            )
            raise invalid("UNSUPPORTED", message)
        by_default = None in skips and skips_nulls(self.values)
        request = reduce_pb2.ReduceRequest(
            operations=[o.encode(by_default, self._time_type) for o in self._operations.values()],
            fixed_length=self._fixed_length,
            window=self._window,
            device=self.device,
            skip_nulls=bool(self.buffers) and None in skips and False not in skips,
        )
        if self._num_segments is not None:
            request.segment_ids.num_segments = self._num_segments
        if self._padding is not None:
            padding_to_wire(self._padding, request.indices.padded.padding_index)
        return request.SerializeToString()

    def _size_results(self) -> None:
        """Their bytes for each segment, and for each item."""
        self._segment_bytes = self._item_bytes = 0
        for operation in self._operations.values():
            if operation.is_for_each_item:
                self._item_bytes += operation.row_bytes(self.values.spec)
            else:
                self._segment_bytes += operation.row_bytes(self.values.spec)

    def _outs(self, out: Any) -> list[Out | None]:
        labels = self._operations
        if out is None:
            return [None] * len(labels)
        if self.keep:
            raise invalid("", "give either out or keep, not both")
        if self._single:
            return [Out(out)]
        if not isinstance(out, Mapping) or not set(out) <= set(labels):
            keys = ", ".join(map(str, labels))
            raise invalid("", f"out must be a dict with some of the keys {keys}")
        return [Out(out[key], f"out[{key!r}]") if key in out else None for key in labels]

    def _add_items(self, call: Call, rows_are_segments: bool) -> Any:
        """Returns the lengths of the lists or rows that the items came in, if they did."""

        def split(source: Any, field: str, by_rows: bool) -> tuple[Any, Array | None]:
            is_flat = field != "values"  # Values may have rows of their own.
            items, lengths = split_lists(source, field, fixed_size_too=is_flat or by_rows)
            if lengths is None and by_rows and not isinstance(source, Resident):
                return split_rows(source, field, arrays_too=is_flat)
            return items, lengths

        values = call.values
        if call.indices is None:
            values, lengths = split(values, "values", rows_are_segments)
        else:
            indices, lengths = split(call.indices, "indices", rows_are_segments)
            self._add_integers("indices", indices)
            if rows_are_segments and len(self.operands["indices"].spec.shape) == 2:
                message = (
                    "a buffer's rows cannot be segments; upload it flat, and give fixed_length"
                )
                raise invalid("UNSUPPORTED", message)

        def beside_items(source: Any, field: str) -> Any:
            items, own_lengths = split(source, field, lengths is not None)
            if own_lengths is not None and not np.array_equal(own_lengths, lengths):  # type: ignore[arg-type]
                message = f"the lists of {field} do not match the items' lists"
                raise invalid("SHAPE_MISMATCH", message)
            return items

        mask = None if call.where is None else mask_of(beside_items(call.where, "where"))
        if (resident := handle_of(values)) is not None:
            self.operands["values"] = resident
        else:
            skips_nan = all(operation.skip_nan for operation in self._operations.values())
            self.operands["values"], nulls, self._time_type = values_of(values, skips_nan)
            if nulls is not None:
                mask = without_nulls(mask, nulls, self.operands.get("indices"))
        if self._time_type is not None:
            names = [operation.name for operation in self._operations.values()]
            check_operations(self._time_type, names, self.keep or call.out is not None)
        if mask is not None:
            self.operands["where"] = mask
        if call.weights is not None:
            self._add_weights(beside_items(call.weights, "weights"))
        return lengths

    def _add_weights(self, source: Any) -> None:
        if isinstance(source, Resident) or not _follows(self.values):
            weights = handle_of(source) or array_as(source, self._weight_type, "weights")
            self.operands["weights"] = weights
            return
        # The name may have passed to values of another type.
        exact = (
            source if isinstance(source, np.ndarray) else array_as(source, "f64", "weights").data
        )
        self._unrounded_weights = exact.copy()
        try:
            self._round_weights()
        except Error:  # Too large for f32, perhaps. If that is still the type, the daemon refuses.
            self.operands["weights"] = array_as(exact, "f64", "weights")

    def _round_weights(self) -> None:
        if self._unrounded_weights is not None:
            self.operands["weights"] = array_as(
                self._unrounded_weights, self._weight_type, "weights"
            )

    def _add_segments(self, call: Call) -> None:
        if call.num_segments is not None and call.segment_ids is None:
            raise invalid("", "num_segments goes only with segment_ids")
        if call.offsets is not None:
            self._add_integers("offsets", call.offsets)
        elif call.lengths is not None:
            self._add_integers("lengths", call.lengths)
        elif call.ranges is not None:
            if not _is_pair(call.ranges):
                raise invalid("SHAPE_MISMATCH", "ranges must be a pair: (begins, ends)")
            self._add_integers("ranges.begins", call.ranges[0])
            self._add_integers("ranges.ends", call.ranges[1])
        elif call.fixed_length is not None:
            self._fixed_length = _length(call.fixed_length, "fixed_length")
        elif call.window is not None:
            self._window = _length(call.window, "window")
        elif call.segment_ids is not None:
            self._add_ids(call.segment_ids, call.num_segments)
        elif call.by is not None:
            if (by := handle_of(call.by)) is None or by.grouping is None:
                kind = type(call.by).__name__
                hint = ", or client.grouping(name)" if isinstance(call.by, str) else ""
                raise invalid("UNSUPPORTED", f"by is a {kind}; pass client.group(keys){hint}")
            self.operands["grouping"] = by

    def _add_ids(self, source: Any, num_segments: Any) -> None:
        count = None if num_segments is None else integer(num_segments, "num_segments")
        if count is not None and count < 0:
            raise invalid("SHAPE_MISMATCH", f"num_segments is {count}, which is negative")
        ids = handle_of(source) or integer_array(source, "segment_ids")
        if isinstance(ids, HostArray):
            items = self._items
            if isinstance(items, HostArray) and items.spec.rows != ids.spec.rows:
                message = f"segment_ids has {ids.spec.rows} ids for {items.spec.rows} items"
                raise invalid("SHAPE_MISMATCH", message)
            count = count_for(ids.data) if count is None else count
            all_present = self._padding is None and "where" not in self.operands
            if (lengths := lengths_if_sorted(ids.data, count, all_present)) is not None:
                return self._add_integers("lengths", lengths)
        self.operands[_IDS], self._num_segments = ids, count

    def _add_integers(self, path: str, source: Any) -> None:
        self.operands[path] = handle_of(source) or integer_array(source, path)


def _follows(operand: Operand) -> bool:
    return isinstance(operand, Handle) and operand.follows is not None


def _length(value: Any, field: str) -> int:
    if isinstance(value, (float, np.floating)):
        raise invalid("OFFSET_TYPE_NOT_INTEGRAL", f"{field} must be an integer")
    return integer(value, field)


def _is_pair(source: Any) -> bool:
    if isinstance(source, np.ndarray):
        return source.ndim > 0 and len(source) == 2
    return isinstance(source, (tuple, list)) and len(source) == 2
