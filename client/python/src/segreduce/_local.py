"""A daemon's connection over its local socket, with arrays in shared memory."""

from __future__ import annotations

import functools
import math
import re
import threading
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from segreduce import _fork
from segreduce._address import Endpoint
from segreduce._array import Array, bytes_of
from segreduce._error import Error, closed_error, is_gone, is_late
from segreduce._link import ROOM, AsyncioLink, BlockingLink, Call, Link, UnsentError, when_answered
from segreduce._regions import Region, Regions
from segreduce._runtime import Loop, Runtime
from segreduce._settings import Settings
from segreduce._wire import (
    REQUESTS,
    RESPONSES,
    Answered,
    Data,
    Path,
    Receiver,
    Request,
    arrays_in,
    as_request,
    decode,
    encode,
    opening,
    varint,
)
from segreduce.v1 import local_pb2

_VERSION = 1
_KINDS = {
    method: local_pb2.FrameKind.Value("FRAME_KIND" + re.sub("(?=[A-Z])", "_", method).upper())
    for method in REQUESTS
    if method != "ReduceStream"
}
# Up to here, a call's arrays cost less inside its frames than in a region.
_INLINE_BYTES = 12 << 10
_ALIGNMENT = 256
_COPIED_PIECE_BYTES = 4 << 20
_SHARED_PIECE_BYTES = 32 << 20
_OPEN_REDUCES = 16

Place = tuple[Region, int]
Room = tuple[Region, int, int]  # With a size.


class LocalConnection:
    """Has a link for each event loop. Threads share one, so that they can share its memory."""

    def __init__(self, endpoint: Endpoint, settings: Settings, runtime: Runtime) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._runtime = runtime
        self._lock = threading.Lock()
        self._channels: dict[Loop, _Channel] = {}
        self._closed = False
        weakref.finalize(self, _end_all, self._channels).atexit = False
        _connections.add(self)

    async def call(
        self, method: str, request: Any, deadline: float, receive: Receiver | None = None
    ) -> Any:
        exchange = await self._start(method, as_request(request), deadline)
        try:
            response, data = await exchange.result(method, deadline)
            return response if receive is None else receive(response, data)
        finally:
            exchange.finish()

    async def reduce_each(
        self, requests: Mapping[int, Request], deadline: float, receive: Answered
    ) -> None:
        started: deque[tuple[int, _Exchange]] = deque()

        async def take_oldest() -> None:
            position, exchange = started[0]
            try:
                response, data = await exchange.result("Reduce", deadline)
            except Error as error:
                if is_gone(error) or is_late(error):
                    raise
                response, data = error, ()
            receive(position, response, data)
            started.popleft()[1].finish()

        try:
            for position, request in requests.items():
                started.append((position, await self._start("Reduce", request, deadline)))
                if len(started) == _OPEN_REDUCES:
                    await take_oldest()
            while started:
                await take_oldest()
        finally:
            for _, exchange in started:
                exchange.finish()

    async def read(self, request: Request, deadline: float, receive: Receiver) -> None:
        (rest,) = request.out
        step = self.piece_bytes(rest)

        def for_next_piece(head: bytes) -> Request:
            return Request(head, (), min(step, len(rest)), [rest[:step]])

        exchange = await self._start("ReadBuffer", for_next_piece(request.head), deadline)
        channel, is_open = exchange.channel, True
        try:
            while True:
                encoded = await channel.link.answer(exchange.call, deadline)
                piece = local_pb2.ReadPiece.FromString(encoded)
                is_open = piece.remaining_bytes > 0
                data = exchange.view(0, 0, piece.placed_bytes) if piece.placed_bytes else piece.data
                receive(piece, [data])
                if not is_open:
                    return
                rest, call_id = rest[len(data) :], exchange.call.id
                exchange.finish()
                exchange = await channel.start("ReadMore", for_next_piece(b""), deadline, call_id)
        finally:
            if is_open:
                channel.link.cancel(exchange.call)
            exchange.finish()

    async def shared_bytes(self, size: int, deadline: float) -> Array | None:
        return await (await self._channel(deadline)).regions.array(size, deadline)

    def piece_bytes(self, array: Array) -> int:
        channel = self._channels.get(self._runtime.loop())
        is_shared = channel and array.flags.c_contiguous and channel.regions.locate(array)
        return _SHARED_PIECE_BYTES if is_shared else _COPIED_PIECE_BYTES

    async def close(self) -> None:
        with self._lock:
            self._closed = True
            _end_all(self._channels)

    async def _start(self, method: str, request: Request, deadline: float) -> _Exchange:
        try:
            return await (await self._channel(deadline)).start(method, request, deadline)
        except UnsentError:  # An idle link learns only now that its daemon went, perhaps long ago.
            return await (await self._channel(deadline)).start(method, request, deadline)

    async def _channel(self, deadline: float) -> _Channel:
        loop, token = self._runtime.loop(), self._settings.current_token()
        channel = self._channels.get(loop)
        is_open = channel is not None and channel.link.failure is None
        if channel and is_open and (channel.token == token or await channel.renew(token, deadline)):
            return channel
        with self._lock:
            if self._closed:
                raise closed_error()
            for key in [key for key in self._channels if key is not None and key.is_closed()]:
                self._channels.pop(key).link.end(closed_error())
            channel = self._channels.get(loop)
            if channel is None or channel.link.failure is not None:
                channel = self._channels[loop] = _Channel(self._endpoint, self._runtime, token)
            return channel

    def _start_afresh(self) -> None:
        for channel in self._channels.values():
            channel.link.forget()
        self._channels.clear()
        self._lock = threading.Lock()


class _Channel:
    """A link, and its memory."""

    def __init__(self, endpoint: Endpoint, runtime: Runtime, token: str | None) -> None:
        path, label, loop = str(endpoint.target), endpoint.label, runtime.loop()
        self.link: Link = AsyncioLink(path, label, loop) if loop else BlockingLink(path, label)
        self.regions = Regions(self.link, runtime)
        self.token = token
        # Calls that nobody waits for, but that may still write to the caller's arrays.
        self.overdue: set[Call] = set()
        self._greet(token)  # If it fails, so do the calls, for the same reason.

    async def renew(self, token: str | None, deadline: float) -> bool:
        """Changes the token. Ends the link if it cannot, as for that of another tenant."""
        try:
            await self.link.answer(self._greet(token), deadline)
        except Error as error:
            if is_late(error):
                raise
            self.link.abandon("its token has changed")
            return False
        self.token = token
        return True

    async def start(
        self, method: str, request: Request, deadline: float, call_id: int = 0
    ) -> _Exchange:
        if self.regions.returned:
            self.regions.collect()
        if self.overdue and request.out:
            for call in list(self.overdue):
                await self.link.wait(call, deadline)
        exchange, total_bytes = _Exchange(self, request), request.result_bytes
        for _, array in request.arrays:
            total_bytes += array.nbytes
        if total_bytes <= _INLINE_BYTES:
            message, rooms = encode(request), b""
        else:
            message, rooms = await exchange.share(method, deadline)
        kind = local_pb2.FRAME_KIND_READ_MORE if call_id else _KINDS[method]
        exchange.call = self.link.start(kind, message, deadline, rooms, call_id)
        return exchange

    def _greet(self, token: str | None) -> Call:
        self.link.has_token = token is not None
        hello = local_pb2.HelloRequest(version=_VERSION, token=token).SerializeToString()
        return self.link.start(local_pb2.FRAME_KIND_HELLO, hello, math.inf)


class _Exchange:
    """A call, and the memory that is its own until the daemon has answered."""

    call: Call
    scratch: Region | None = None
    _rooms: Sequence[Room] = ()
    _writes_to_caller = False

    def __init__(self, channel: _Channel, request: Request) -> None:
        self.channel = channel
        self._request = request  # Its arrays keep their regions from being used again.

    async def share(self, method: str, deadline: float) -> tuple[bytes, bytes]:
        """The message and its rooms, with as much as can be in shared memory."""
        regions, request = self.channel.regions, self._request
        places = [regions.locate(array) for _, array in request.arrays]
        self._rooms = rooms = _direct_rooms(regions, request, places) if request.out else []
        self._writes_to_caller = bool(rooms)
        needed = 0 if rooms else request.result_bytes
        for (_, array), place in zip(request.arrays, places, strict=True):
            needed += 0 if place else array.nbytes + _ALIGNMENT
        if needed > _INLINE_BYTES:
            # Several results lie in one room, each aligned.
            self.scratch = await regions.scratch(needed + 16 * _ALIGNMENT, deadline)
        scratch, used = self.scratch, 0
        parts: list[Any] = [request.head]
        for (path, array), place in zip(request.arrays, places, strict=True):
            size = array.nbytes
            if place is None and scratch is not None and size:
                place = scratch, used
                # NumPy lets other threads run meanwhile.
                np.ndarray(array.shape, array.dtype, scratch.memory, used)[...] = array
                used += -(-size // _ALIGNMENT) * _ALIGNMENT
            if place is None:
                parts += opening(path, size), array
            else:
                address = place[0].address + place[1]
                parts += _reference(method, path, size), address.to_bytes(8, "little")
        if scratch is not None and request.result_bytes and not rooms:
            size = request.result_bytes if method.startswith("Read") else scratch.size - used
            rooms.append((scratch, used, size))
        packed = [ROOM.pack(region.address + offset, size) for region, offset, size in rooms]
        return b"".join(parts), b"".join(packed)

    async def result(self, method: str, deadline: float) -> tuple[Any, Sequence[Data]]:
        encoded = await self.channel.link.answer(self.call, deadline)
        if not self._rooms:
            return decode(RESPONSES[method], encoded)
        response = RESPONSES[method].FromString(encoded)
        return response, [
            self.view(number, array.address, bytes_of(array)) if array.address else array.data
            for number, array in enumerate(arrays_in(response))
        ]

    def view(self, number: int, address: int, size: int) -> memoryview:
        """Of the result with this number. Without an address it is at the start of its room."""
        region, offset, _ = self._rooms[min(number, len(self._rooms) - 1)]
        begin = address - region.address if address else offset
        return region.memory[begin : begin + size]

    def finish(self) -> None:
        if self.call.outcome:
            if self.scratch is not None:
                self._give_back()
            return
        self.channel.link.cancel(self.call)  # A second one does no harm.
        if self._writes_to_caller:
            self.channel.overdue.add(self.call)
        when_answered(self.call, self._give_back)

    def _give_back(self) -> None:
        self.channel.overdue.discard(self.call)
        if self.scratch is not None:
            self.channel.regions.returned.append(self.scratch)
            self.scratch = None


def _direct_rooms(regions: Regions, request: Request, operands: list[Place | None]) -> list[Room]:
    """Those of `request.out`, if all are in shared memory and overlap no operand there."""
    rooms = []
    for out in request.out:
        if (place := regions.locate(out)) is None:
            return []
        region, begin = place
        for (_, array), other in zip(request.arrays, operands, strict=True):
            if other and other[0] is region and -array.nbytes < other[1] - begin < out.nbytes:
                return []
        rooms.append((region, begin, out.nbytes))
    return rooms


@functools.lru_cache(maxsize=1024)
def _reference(method: str, path: Path, size: int) -> bytes:
    """What stands before an address to put it in place of the bytes at `path`."""
    parent = REQUESTS[method].DESCRIPTOR
    for number in path[:-1]:
        parent = parent.fields_by_number[number].message_type
    fields = parent.fields_by_name
    before = b""
    if "size_bytes" in fields:
        before = varint(fields["size_bytes"].number << 3) + varint(size)
    before += varint(fields["address"].number << 3 | 1)
    return opening(path[:-1], len(before) + 8) + before


def _end_all(channels: dict[Loop, _Channel]) -> None:
    while channels:
        channels.popitem()[1].link.end(closed_error())


_connections: weakref.WeakSet[LocalConnection] = weakref.WeakSet()


def _in_child() -> None:
    for connection in _connections:
        connection._start_afresh()


_fork.on_fork(_in_child)
