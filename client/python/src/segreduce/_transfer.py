"""Moves arrays of any size to and from one daemon, in pieces that are each safe to retry."""

from __future__ import annotations

import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import grpc
import numpy as np

from segreduce._array import STORAGE, Array, HostArray, for_caller
from segreduce._daemon import Daemon
from segreduce._error import Error
from segreduce._handle import Handle
from segreduce._progress import Progress, track
from segreduce._router import Router
from segreduce.v1 import buffer_pb2

_WRITE_PIECE_BYTES = 2 << 20
_READ_PIECE_BYTES = 16 << 20
_LANES = 4
_CLEAN_UP_SECONDS = 5


class Transfer:
    def __init__(self, router: Router, daemon: Daemon, progress: Progress = False) -> None:
        self._router = router
        self._daemon = daemon
        self._progress = progress

    async def upload(self, array: HostArray, **create: Any) -> Handle:
        """`create` has the fields of CreateBufferRequest, less those that describe the array."""
        request = buffer_pb2.CreateBufferRequest(request_id=secrets.token_hex(16), **create)
        array.spec.to_wire(request)
        draft = self._handle((await self.call("CreateBuffer", request)).buffer, array)
        try:
            piece_bytes = min(await self._payload_bytes(), _WRITE_PIECE_BYTES)
            with track(self._progress, "upload", array.spec.nbytes) as advance:
                await self._write_bytes(draft, array, 0, piece_bytes, advance)
            commit = buffer_pb2.CommitBufferRequest(id=draft.id)
            committed = (await self.call("CommitBuffer", commit)).buffer
        except BaseException:
            await self.discard([draft])
            raise
        return self._handle(committed, array)

    async def write(self, buffer: Handle, rows: HostArray, first_row: int) -> None:
        payload = await self._payload_bytes()
        # What fits goes as one message, which a reduce sees whole or not at all.
        piece_bytes = payload if rows.spec.nbytes <= payload else min(payload, _WRITE_PIECE_BYTES)
        with track(self._progress, "write", rows.spec.nbytes) as advance:
            await self._write_bytes(buffer, rows, first_row, piece_bytes, advance)

    async def write_indexed(self, buffer: Handle, rows: HostArray, indices: Array) -> None:
        payload = await self._payload_bytes()
        step = payload // (rows.spec.row_bytes + indices.itemsize)
        with track(self._progress, "write", rows.spec.nbytes) as advance:
            # In order, so that the last of duplicate indices wins.
            for begin in range(0, len(indices), max(step, 1)):
                if step == 0:
                    row = rows.rows(begin, begin + 1)
                    await self._write_bytes(buffer, row, int(indices[begin]), payload, advance)
                    continue
                request = _write_request(buffer)
                piece = rows.rows(begin, begin + step)
                piece.to_wire(request.indexed_rows.rows)
                HostArray(indices[begin : begin + step], "i64").to_wire(
                    request.indexed_rows.indices
                )
                await self.call("WriteBuffer", request)
                advance(piece.spec.nbytes)

    async def read(self, buffer: Handle) -> Array:
        spec = buffer.spec
        stored = np.empty(spec.shape, STORAGE[spec.element_type])
        output = stored.reshape(-1).view(np.uint8)
        step = max(_READ_PIECE_BYTES // spec.row_bytes, 1)

        async def read_piece(begin: int) -> None:
            end = min(begin + step, spec.rows)
            await self._read_into(
                buffer.rows(begin, end), output[begin * spec.row_bytes : end * spec.row_bytes]
            )
            advance((end - begin) * spec.row_bytes)

        with track(self._progress, "download", spec.nbytes) as advance:
            # Even no rows take one request, which fails if the buffer is gone.
            pieces = range(0, max(spec.rows, 1), step)
            await self._router.runtime.for_each(pieces, read_piece, _LANES)
        return for_caller(stored, spec.element_type)

    async def discard(self, buffers: Sequence[Handle]) -> None:
        """Deletes buffers if it can. Their time to live takes care of the rest."""
        deadline = min(self._router.deadline(), time.monotonic() + _CLEAN_UP_SECONDS)
        for buffer in buffers:
            request = buffer_pb2.DeleteBufferRequest(buffer=buffer.key)
            with suppress(Error):
                await self._daemon.call("DeleteBuffer", request, deadline)

    async def call(self, method: str, request: Any) -> Any:
        return (await self._router.call([self._daemon], method, request))[1]

    async def _payload_bytes(self) -> int:
        return await self._router.payload_bytes([self._daemon])

    def _handle(self, buffer: buffer_pb2.Buffer, array: HostArray) -> Handle:
        return Handle.from_wire(buffer, self._daemon.address, like=array.spec)

    async def _write_bytes(
        self,
        buffer: Handle,
        rows: HostArray,
        first_row: int,
        piece_bytes: int,
        advance: Callable[[int], None],
    ) -> None:
        spec = rows.spec
        step = piece_bytes // spec.item_bytes

        async def write_piece(begin: int) -> None:
            request = _write_request(buffer)
            request.bytes.offset_bytes = first_row * spec.row_bytes + begin * spec.item_bytes
            request.bytes.data = data = rows.packed(begin, min(begin + step, rows.data.size))
            await self.call("WriteBuffer", request)
            advance(len(data))

        await self._router.runtime.for_each(range(0, rows.data.size, step), write_piece, _LANES)

    async def _read_into(self, rows: Handle, output: Array) -> None:
        request = buffer_pb2.ReadBufferRequest()
        rows.to_wire(request.slice)

        async def attempt(daemon: Daemon, deadline: float) -> None:
            received = 0

            def receive(response: buffer_pb2.ReadBufferResponse) -> None:
                nonlocal received
                data = np.frombuffer(response.data, np.uint8)
                if received + len(data) <= len(output):
                    output[received : received + len(data)] = data
                received += len(data)

            await daemon.stream("ReadBuffer", request, deadline, receive)
            if received != len(output):
                message = f"{daemon.address} sent {received} bytes in place of {len(output)}"
                raise Error(grpc.StatusCode.DATA_LOSS, "", message)

        await self._router.retry([self._daemon], attempt)


def _write_request(buffer: Handle) -> buffer_pb2.WriteBufferRequest:
    return buffer_pb2.WriteBufferRequest(buffer=buffer.key, request_id=secrets.token_hex(16))
