"""Chooses a daemon for each request, and retries what is safe to retry.

gRPC's round_robin and retry policy would not say which daemon answered, and buffers need that.
"""

from __future__ import annotations

import itertools
import random
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import grpc

from segreduce._daemon import Daemon
from segreduce._directory import Directory
from segreduce._error import Error, UnreachableError
from segreduce._handle import Handle
from segreduce._runtime import Runtime
from segreduce._settings import Settings
from segreduce.v1 import service_pb2

T = TypeVar("T")

_AVOID_SECONDS = 2
_SURVEY_LANES = 16
_FIRST_PAUSE_SECONDS = 0.025
_LONGEST_PAUSE_SECONDS = 1


def is_transient(error: Error) -> bool:
    return error.code == grpc.StatusCode.UNAVAILABLE


def is_gone(error: Error) -> bool:
    """Whether the daemon will take no other call either."""
    return isinstance(error, UnreachableError) or error.reason == "DRAINING"


class Router:
    def __init__(self, directory: Directory, settings: Settings, runtime: Runtime) -> None:
        self.directory = directory
        self.runtime = runtime
        self._home: Daemon | None = None
        self._settings = settings
        # Starting anywhere spreads short-lived clients, and their homes, over the daemons.
        self._first_turn = random.randrange(2**30)
        self._turns = itertools.count(self._first_turn)
        self._payload_bytes: int | None = None

    def deadline(self) -> float:
        return time.monotonic() + self._settings.timeout_seconds

    async def in_turn(self) -> list[Daemon]:
        """Every daemon, from the one whose turn it is. Those that failed lately come last."""
        return await self._rotated(next(self._turns))

    async def home_first(self) -> list[Daemon]:
        daemons = await self._rotated(self._first_turn)
        return sorted(daemons, key=lambda daemon: daemon is not self._home)

    async def suggest_home(self, server: str) -> None:
        """A client with no uploads yet puts them beside a buffer that it has looked up."""
        self._home = self._home or await self.directory.find(server)

    async def holder(self, buffers: Iterable[Handle]) -> Daemon | None:
        """The daemon that has all the buffers, or None if any will do."""
        by_server = {buffer.server: buffer for buffer in buffers if not buffer.preloaded}
        daemons = [await self.directory.find(server) for server in by_server]
        # One daemon can have two addresses.
        if len(daemons) > 1 and len({(await self._info([d]))[1].instance_id for d in daemons}) > 1:
            places = " but ".join(f"{b.label} is on {b.server}" for b in by_server.values())
            message = f"a call's buffers must be on one daemon: {places}; see upload's server="
            raise Error(grpc.StatusCode.FAILED_PRECONDITION, "BUFFERS_APART", message)
        return daemons[0] if daemons else None

    async def candidates(self, buffers: Iterable[Handle]) -> list[Daemon]:
        holder = await self.holder(buffers)
        return [holder] if holder else await self.in_turn()

    async def call(self, daemons: list[Daemon], method: str, request: Any) -> tuple[Daemon, Any]:
        return await self.retry(daemons, lambda to, deadline: to.call(method, request, deadline))

    async def retry(
        self, daemons: list[Daemon], attempt: Callable[[Daemon, float], Awaitable[T]]
    ) -> tuple[Daemon, T]:
        """Tries each daemon in order, then pauses and goes round again, under one deadline."""

        async def one_round(deadline: float) -> tuple[Daemon, T]:
            failures = []
            for daemon in daemons:
                try:
                    return daemon, await attempt(daemon, deadline)
                except Error as error:
                    self.note_failure(daemon, error)
                    if not is_transient(error):
                        raise
                    failures.append(error)
            raise _most_telling(failures)

        return await self._with_pauses(one_round)

    async def settle(self, daemons: list[Daemon], steps: Callable[[Daemon], Awaitable[T]]) -> T:
        """Runs requests that must all reach one daemon, and starts over on the next if it goes."""
        while len(daemons) > 1:
            daemon, _ = await self._info(daemons)
            try:
                return await steps(daemon)
            except Error as error:
                if not is_gone(error):
                    raise
                daemons = [other for other in daemons if other is not daemon]
        return await steps(daemons[0])

    async def at_home(self, steps: Callable[[Daemon], Awaitable[T]]) -> T:
        """Settles on the daemon that has this client's buffers, or on a new one if that is gone."""

        async def move_in(daemon: Daemon) -> T:
            self._home = daemon
            return await steps(daemon)

        daemons = await self.home_first()
        if daemons[0] is self._home and len(daemons) > 1:
            # Buffers cannot follow a move, so the home gets all its retries first.
            try:
                return await steps(daemons[0])
            except Error as error:
                if not is_gone(error):
                    raise
            daemons = daemons[1:]
        return await self.settle(daemons, move_in)

    async def survey(
        self, daemons: list[Daemon], ask: Callable[[Daemon, float], Awaitable[T]]
    ) -> list[T]:
        """The answers of all daemons, less those that are down or say NOT_FOUND. Never empty."""

        async def attempt(deadline: float) -> list[T]:
            answers: dict[Daemon, T] = {}
            failures: list[Error] = []

            async def ask_one(daemon: Daemon) -> None:
                try:
                    answers[daemon] = await ask(daemon, deadline)
                except Error as error:
                    self.note_failure(daemon, error)
                    failures.append(error)

            await self.runtime.for_each(daemons, ask_one, _SURVEY_LANES)
            for error in failures:
                if not (is_gone(error) or error.code.name in ("NOT_FOUND", "DEADLINE_EXCEEDED")):
                    raise error
            if answers:
                return [answers[daemon] for daemon in daemons if daemon in answers]
            raise _most_telling(failures)

        return await self._with_pauses(attempt)

    async def payload_bytes(self, daemons: list[Daemon]) -> int:
        """How many bytes of arrays fit in one message. Asks `daemons` if that is not known yet."""
        if self._payload_bytes is None:
            await self._info(daemons)
        assert self._payload_bytes is not None
        return self._payload_bytes

    def note_failure(self, daemon: Daemon, error: Error) -> None:
        if is_gone(error) or error.code == grpc.StatusCode.DEADLINE_EXCEEDED:
            daemon.failed_at = time.monotonic()

    async def _with_pauses(self, attempt: Callable[[float], Awaitable[T]]) -> T:
        deadline = self.deadline()
        pause = _FIRST_PAUSE_SECONDS
        for _ in range(self._settings.retries):
            try:
                return await attempt(deadline)
            except Error as error:
                seconds = pause * random.uniform(0.5, 1)
                if not is_transient(error) or time.monotonic() + seconds >= deadline:
                    raise
            await self.runtime.sleep(seconds)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return await attempt(deadline)

    async def _info(self, daemons: list[Daemon]) -> tuple[Daemon, Any]:
        daemon, info = await self.call(daemons, "GetServerInfo", service_pb2.GetServerInfoRequest())
        limit = min(info.limits.max_message_bytes, info.limits.max_bytes_in_flight)
        payload = limit - min(limit // 2, 16 << 10)  # The rest is for names, shapes and framing.
        self._payload_bytes = min(payload, self._payload_bytes or payload)
        return daemon, info

    async def _rotated(self, turn: int) -> list[Daemon]:
        daemons = await self.directory.daemons()
        lately = time.monotonic() - _AVOID_SECONDS
        good = [daemon for daemon in daemons if daemon.failed_at < lately]
        first = turn % max(len(good), 1)
        return good[first:] + good[:first] + [daemon for daemon in daemons if daemon not in good]


def _most_telling(failures: list[Error]) -> Error:
    """A daemon's own answer if there is one, with a word on a daemon that gave none."""
    first, last = min(failures, key=is_gone), max(failures, key=is_gone)
    if is_gone(first) or not is_gone(last):
        return first
    return Error(first.code, first.reason, f"{first.message}; also, {last.message}")
