"""One connection to a daemon's local socket, with many calls open. See docs/local-socket.md."""

from __future__ import annotations

import asyncio
import itertools
import math
import os
import select
import socket
import struct
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import grpc

from segreduce._error import (
    Error,
    NoDaemonError,
    UnreachableError,
    blaming_no_token,
    from_wire,
    unreachable,
)
from segreduce.v1 import local_pb2, reduce_pb2

ROOM = struct.Struct("<QQ")
_HEADER = struct.Struct("<IHHQQ")
_DESCRIPTOR = struct.Struct("i")
_RESPONSE = local_pb2.FRAME_KIND_RESPONSE
_FAILURE = local_pb2.FRAME_KIND_FAILURE
_ALIEN = "what listens there is no daemon's local socket"
_READ_BYTES = 64 << 10
_LONGEST_TIMEOUT_SECONDS = 1e9
# Waking a thread takes about as long as a small call, so one that expects a quick answer polls.
_POLL_SECONDS = 200e-6


class UnsentError(UnreachableError):
    """The link had ended before the call, so the daemon has seen none of it."""


class Call:
    """A frame that awaits its answer."""

    __slots__ = ("descriptor", "id", "kind", "message", "outcome", "then")

    def __init__(self, call_id: int, kind: int) -> None:
        self.id = call_id
        self.kind = kind
        self.outcome = 0  # The answer's kind, once it has come.
        self.message = b""
        self.descriptor = -1  # Of a new region. Whoever takes the answer must close it.
        self.then: list[Callable[[], object]] = []


class Link:
    """What does not depend on how a caller waits. Any thread may start a call."""

    def __init__(self, path: str, label: str) -> None:
        self.failure: Error | None = None
        self.has_token = False  # Whether its hello had one.
        self._label = label
        self._socket = socket.socket(socket.AF_UNIX)
        try:
            self._socket.setblocking(False)
            self._socket.connect(path)
        except (OSError, ValueError) as error:
            self._socket.close()
            is_absent = isinstance(error, (FileNotFoundError, ConnectionRefusedError))
            kind = NoDaemonError if is_absent else UnreachableError
            raise unreachable(kind, label, str(error)) from None
        self._ids = itertools.count(1)
        self._open: dict[int, Call] = {}
        self._sending = threading.Lock()
        self._unsent: deque[bytes | memoryview] = deque()
        self._unparsed = bytearray()
        self._descriptors: deque[int] = deque()
        self._descriptor_space = socket.CMSG_SPACE(_DESCRIPTOR.size)
        self._read_flags = int(getattr(socket, "MSG_CMSG_CLOEXEC", 0))
        self._send_flags = int(getattr(socket, "MSG_NOSIGNAL", 0))

    def start(
        self, kind: int, message: bytes, deadline: float, rooms: bytes = b"", call_id: int = 0
    ) -> Call:
        """`call_id` is for a call that goes on."""
        call = Call(call_id or next(self._ids), kind)
        seconds = deadline - time.monotonic()
        micros = max(int(seconds * 1e6), 1) if seconds < _LONGEST_TIMEOUT_SECONDS else 0
        header = _HEADER.pack(len(message), kind, len(rooms) // ROOM.size, call.id, micros)
        self._open[call.id] = call
        if not self._send(header + rooms + message):
            raise unreachable(UnsentError, self._label, "the connection has ended")
        return call

    async def answer(self, call: Call, deadline: float) -> bytes:
        """The response. If this ends without the daemon's answer, the call is cancelled."""
        try:
            await self.wait(call, deadline)
        finally:
            if not call.outcome:
                self.cancel(call)
        if call.outcome == _RESPONSE:
            return call.message
        raise self._failure_in(call.message)

    async def wait(self, call: Call, deadline: float) -> None:
        """Returns once the call has its answer."""
        raise NotImplementedError

    async def wait_for_each(self, kind: int, deadline: float) -> None:
        """Returns once each call of this kind that is open now has its answer."""
        for call in list(self._open.values()):
            if call.kind == kind:
                await self.wait(call, deadline)

    def cancel(self, call: Call) -> None:
        self._send(_HEADER.pack(0, local_pb2.FRAME_KIND_CANCEL, 0, call.id, 0))

    def end(self, cause: Error) -> None:
        """Fails every open call. Any thread may do so."""
        self.failure = self.failure or cause
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def abandon(self, cause: object) -> None:
        self.end(unreachable(UnreachableError, self._label, str(cause) or "it was interrupted"))

    def forget(self) -> None:
        """In a forked child, which must leave the parent's connection as it is."""
        self.failure = unreachable(UnreachableError, self._label, "the process has forked")
        self._socket.close()

    def _close(self) -> None:
        with self._sending:
            self._socket.close()
        while self._descriptors:
            os.close(self._descriptors.pop())

    def _failure_in(self, message: bytes) -> Error:
        failure = reduce_pb2.Failure.FromString(message)
        error = from_wire(failure.code, failure.reason, failure.message)
        return error if self.has_token else blaming_no_token(error)

    def _no_answer(self) -> Error:
        if (failure := self.failure) is not None:  # Each call gets its own, for the traceback.
            return type(failure)(failure.code, failure.reason, failure.message)
        message = f"no answer came in time (calling {self._label})"
        return Error(grpc.StatusCode.DEADLINE_EXCEEDED, "", message)

    def _send(self, frame: bytes = b"") -> bool:
        """Sends what the socket takes now, and queues the rest. False if the link has ended."""
        try:
            with self._sending:
                unsent = self._unsent
                if frame:
                    unsent.append(frame)
                while unsent:
                    sent = self._socket.send(unsent[0], self._send_flags)
                    if sent < len(unsent[0]):
                        unsent[0] = memoryview(unsent[0])[sent:]
                        break
                    unsent.popleft()
        except BlockingIOError:
            pass
        except BaseException as error:  # After an interrupt, nobody knows how much has gone.
            self.abandon(error)
            if not isinstance(error, OSError):
                raise
            return False
        return True

    def _read(self) -> None:
        """Takes what has arrived. Only one thread at a time may."""
        try:
            data, extras, _, _ = self._socket.recvmsg(
                _READ_BYTES, self._descriptor_space, self._read_flags
            )
            for _, _, packed in extras:
                self._descriptors.extend(each for (each,) in _DESCRIPTOR.iter_unpack(packed))
            if not data:
                self.abandon("it has closed the connection")
            elif not self._unparsed:
                if (taken := self._take_frames(data)) < len(data):
                    self._unparsed += data[taken:]
            else:
                self._unparsed += data
                del self._unparsed[: self._take_frames(self._unparsed)]
        except BlockingIOError:
            pass
        except BaseException as error:
            self.abandon(error)
            if not isinstance(error, OSError):
                raise

    def _take_frames(self, data: bytes | bytearray) -> int:
        """Returns how many bytes the whole ones have."""
        taken = 0
        while (begin := taken + _HEADER.size) <= len(data):
            size, kind, _, call_id, _ = _HEADER.unpack_from(data, taken)
            if kind not in (_RESPONSE, _FAILURE):
                self.abandon(_ALIEN)
                break
            if begin + size > len(data):
                break
            message = bytes(data[begin : (taken := begin + size)])
            if (call := self._open.pop(call_id, None)) is None:
                if call_id == 0 and kind == _FAILURE:
                    self.end(self._failure_in(message))
                else:
                    self.abandon(_ALIEN)
                break
            is_region = call.kind == local_pb2.FRAME_KIND_CREATE_REGION and kind == _RESPONSE
            if is_region and self._descriptors:  # None comes to a process that has too many.
                call.descriptor = self._descriptors.popleft()
            call.message, call.outcome = message, kind
            _run_callbacks(call)
        return taken


def when_answered(call: Call, callback: Callable[[], object]) -> None:
    """Runs `callback` once, now or in the thread that reads the answer; never if none comes."""
    call.then.append(callback)
    if call.outcome:
        _run_callbacks(call)


def _run_callbacks(call: Call) -> None:
    while call.then:
        try:
            callback = call.then.pop()
        except IndexError:  # Another thread has taken it.
            return
        callback()


class BlockingLink(Link):
    """Has no thread of its own. One of those that wait reads for them all."""

    def __init__(self, path: str, label: str) -> None:
        super().__init__(path, label)
        self._reading = threading.Lock()
        self._news = threading.Condition(threading.Lock())
        self._sleepers = 0
        self._is_brisk = False
        self._poller = select.poll()
        self._poller.register(self._socket, select.POLLIN)

    async def wait(self, call: Call, deadline: float) -> None:
        while not call.outcome:
            if self.failure is not None or (now := time.monotonic()) >= deadline:
                raise self._no_answer()
            seconds = min(deadline - now, 3600)
            if self._unsent:
                self._push(min(seconds, 0.05))
            elif self._reading.acquire(blocking=False):
                try:
                    self._await_bytes(now, seconds)
                finally:
                    self._stop_reading()
            else:
                self._sleep(call, seconds)

    def end(self, cause: Error) -> None:
        super().end(cause)
        if self._reading.acquire(blocking=False):
            self._stop_reading()

    def _await_bytes(self, start: float, seconds: float) -> None:
        if self.failure is not None:
            return
        poll = self._poller.poll
        while self._is_brisk and time.monotonic() - start < _POLL_SECONDS:
            if poll(0):
                return self._read()
            os.sched_yield()  # The daemon may be waiting for this core.
        if poll(seconds * 1e3):
            self._is_brisk = time.monotonic() - start < _POLL_SECONDS
            self._read()

    def _stop_reading(self) -> None:
        self._reading.release()
        # The socket is closed only while nobody polls it, since its number may be used again.
        if self.failure is not None and self._reading.acquire(blocking=False):
            try:
                self._close()
            finally:
                self._reading.release()
        if self._sleepers:
            with self._news:
                self._news.notify_all()

    def _sleep(self, call: Call, seconds: float) -> None:
        with self._news:
            self._sleepers += 1
            try:
                if self._reading.locked() and not call.outcome:
                    self._news.wait(seconds)
            finally:
                self._sleepers -= 1

    def _push(self, seconds: float) -> None:
        """It reads too, since the daemon takes no more from a client that leaves answers."""
        poller = select.poll()
        with suppress(ValueError):  # It has just been closed.
            poller.register(self._socket, select.POLLIN | select.POLLOUT)
            poller.poll(seconds * 1e3)
        if self._reading.acquire(blocking=False):
            try:
                self._read()
            finally:
                self._stop_reading()
        self._send()


class AsyncioLink(Link):
    """Serves one event loop, which reads for it."""

    def __init__(self, path: str, label: str, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(path, label)
        self._loop = loop
        self._waiting: set[asyncio.Future[None]] = set()
        self._awaits_room = False
        loop.add_reader(self._socket, self._read)

    async def wait(self, call: Call, deadline: float) -> None:
        if not call.outcome and self.failure is None:
            woken = self._loop.create_future()
            call.then.append(lambda: _wake(woken))
            seconds = deadline - time.monotonic()
            timer = None if seconds == math.inf else self._loop.call_later(seconds, _wake, woken)
            self._waiting.add(woken)
            try:
                await woken
            finally:
                self._waiting.discard(woken)
                if timer is not None:
                    timer.cancel()
        if not call.outcome:
            raise self._no_answer()

    def end(self, cause: Error) -> None:
        super().end(cause)
        if self._loop.is_running():
            with suppress(RuntimeError):  # It has just been closed.
                self._loop.call_soon_threadsafe(self._close)
                return
        self._close()

    def _close(self) -> None:
        if self._socket.fileno() >= 0 and not self._loop.is_closed():
            self._loop.remove_reader(self._socket)
            self._loop.remove_writer(self._socket)
            for woken in self._waiting:
                _wake(woken)
        super()._close()

    def _send(self, frame: bytes = b"") -> bool:
        is_open = super()._send(frame)
        if is_open and self._awaits_room != bool(self._unsent):
            self._awaits_room = not self._awaits_room
            if self._awaits_room:
                self._loop.add_writer(self._socket, self._send)
            else:
                self._loop.remove_writer(self._socket)
        return is_open


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)
