"""What the client knows about a buffer, and the part of a Buffer that needs no daemon."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from segreduce._array import STORAGE, Spec
from segreduce._error import invalid
from segreduce.v1 import buffer_pb2

if TYPE_CHECKING:
    from segreduce._buffers import Buffers


@dataclass(frozen=True)
class Handle:
    id: str
    name: str
    spec: Spec  # Of the rows that the handle covers.
    server: str
    preloaded: bool
    by_name: bool  # Means whichever buffer has the name when it is used.
    first_row: int | None = None  # None for the whole buffer.
    has_nulls: bool = False

    @classmethod
    def from_wire(
        cls, buffer: buffer_pb2.Buffer, server: str, like: Spec | None = None, by_name: bool = False
    ) -> Handle:
        spec = Spec.from_wire(buffer)
        if like is not None:
            spec = spec.with_rows_like(like)
        by_name = by_name or buffer.preloaded
        return cls(buffer.id, buffer.name, spec, server, buffer.preloaded, by_name)

    @property
    def key(self) -> buffer_pb2.BufferKey:
        if self.by_name:
            return buffer_pb2.BufferKey(name=self.name)
        return buffer_pb2.BufferKey(id=self.id)

    @property
    def label(self) -> str:
        return repr(self.name or self.id)

    def rows(self, begin: int, end: int) -> Handle:
        first_row = (self.first_row or 0) + begin
        return replace(self, first_row=first_row, spec=self.spec.with_rows(end - begin))

    def to_wire(self, message: buffer_pb2.BufferSlice) -> None:
        message.buffer.CopyFrom(self.key)
        if self.first_row is not None:
            message.rows.begin = self.first_row
            message.rows.end = self.first_row + self.spec.rows


def encode_lifetime(ttl: float | None) -> buffer_pb2.Lifetime:
    lifetime = buffer_pb2.Lifetime()
    if ttl is None:
        return lifetime
    if ttl == math.inf:
        lifetime.unlimited = True
    elif isinstance(ttl, (int, float, np.integer, np.floating)) and 0 < ttl < 1e11:
        lifetime.ttl.FromNanoseconds(math.ceil(float(ttl) * 1e9))
    else:
        raise invalid(
            "", f"ttl must be a positive number of seconds, None or math.inf, not {ttl!r}"
        )
    return lifetime


class BaseBuffer:
    def __init__(self, handle: Handle, buffers: Buffers) -> None:
        self._handle = handle
        self._buffers = buffers

    @property
    def id(self) -> str:
        return self._handle.id

    @property
    def name(self) -> str | None:
        return self._handle.name or None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._handle.spec.shape

    @property
    def element_type(self) -> str:
        """The type on the daemon, such as "f32" or "bf16"."""
        return self._handle.spec.element_type

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type that `read` returns, which for bf16 is float32."""
        return STORAGE["f32" if self.element_type == "bf16" else self.element_type]

    @property
    def nbytes(self) -> int:
        return self._handle.spec.nbytes

    @property
    def server(self) -> str:
        """The address of the daemon that holds it; for a preloaded one, that of any."""
        return self._handle.server

    @property
    def preloaded(self) -> bool:
        return self._handle.preloaded

    def __len__(self) -> int:
        return self._handle.spec.rows

    def __repr__(self) -> str:
        handle = self._handle
        rows = (
            ""
            if handle.first_row is None
            else f"[{handle.first_row}:{handle.first_row + len(self)}]"
        )
        where = "preloaded" if handle.preloaded else f"on {handle.server}"
        return (
            f"<segreduce.{type(self).__name__} {handle.label}{rows} "
            f"{self.element_type}{list(self.shape)}, {self.nbytes:,} bytes, {where}>"
        )

    def _slice(self, rows: slice) -> Handle:
        try:
            begin, end, step = rows.indices(len(self))
        except (AttributeError, TypeError, ValueError):
            step = 0
        if step != 1:
            raise invalid(
                "UNSUPPORTED",
                f"a buffer takes a range of rows such as [10:20], not [{rows!r}]; "
                "pass indices= to reduce other rows, or read() it",
            )
        return self._handle.rows(begin, max(begin, end))
