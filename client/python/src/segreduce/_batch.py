"""Runs many reduces over ReduceStream."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from segreduce._buffers import explaining_loss
from segreduce._call import Call, Job, as_call
from segreduce._daemon import Daemon
from segreduce._error import Error, from_wire
from segreduce._reducer import Reducer
from segreduce._router import Router, is_gone, is_transient
from segreduce.v1 import reduce_pb2

# Calls go out a window at a time, which bounds the memory held and the work under one deadline.
_WINDOW_CALLS = 1024
_WINDOW_BYTES = 32 << 20
_LANES = 8


class Batch:
    """One use of reduce_many. What a stream cannot carry, or leaves undone, goes call by call."""

    def __init__(self, router: Router, reducer: Reducer) -> None:
        self._router = router
        self._reducer = reducer
        self._results: list[Any] = []
        self._unanswered: dict[int, Job] = {}
        self._streams: dict[Daemon, list[reduce_pb2.ReduceStreamRequest]] = defaultdict(list)
        self._window_bytes = 0
        # By the servers that a call depends on, so that only one call waits out the retries.
        self._unreachable: dict[frozenset[str], Error] = {}

    async def run(self, calls: Iterable[Call | Mapping[str, Any]]) -> list[Any]:
        for position, call in enumerate(calls):
            self._results.append(None)
            try:
                await self._add(position, Job(as_call(call)))
            except Error as error:
                self._results[position] = error
            if len(self._unanswered) >= _WINDOW_CALLS or self._window_bytes >= _WINDOW_BYTES:
                await self._flush()
        await self._flush()
        return self._results

    async def _add(self, position: int, job: Job) -> None:
        with self._unless_unreachable(job):
            with explaining_loss(job.buffers):
                daemons = await self._router.candidates(job.buffers)
                fits = await self._reducer.is_one_message(job, daemons)
            if not fits:
                self._results[position] = await self._reducer.reduce(job)
                return
        # Encoded now, because a generator may reuse its arrays for the next call.
        call = job.request(False, job.operands)
        self._streams[daemons[0]].append(reduce_pb2.ReduceStreamRequest(id=position, call=call))
        self._unanswered[position] = job
        self._window_bytes += job.inline_bytes + job.result_bytes

    async def _flush(self) -> None:
        await self._router.runtime.for_each(list(self._streams), self._stream, _LANES)
        for requests in self._streams.values():
            for request in requests:
                if job := self._unanswered.pop(request.id, None):
                    self._results[request.id] = await self._retry(job, request.call)
        self._streams.clear()
        self._window_bytes = 0

    async def _stream(self, daemon: Daemon) -> None:
        requests = self._streams[daemon]
        try:
            deadline = self._router.deadline()
            await daemon.stream("ReduceStream", iter(requests), deadline, self._receive)
        except Error as error:
            self._router.note_failure(daemon, error)
            if not is_transient(error):
                for request in requests:
                    if self._unanswered.pop(request.id, None):
                        self._results[request.id] = error

    def _receive(self, answer: reduce_pb2.ReduceStreamResponse) -> None:
        if answer.HasField("response"):
            job = self._unanswered.pop(answer.id)
            self._results[answer.id] = self._reducer.decode(job, answer.response)
            return
        error = from_wire(answer.failure.code, answer.failure.reason, answer.failure.message)
        if not is_transient(error):
            del self._unanswered[answer.id]
            self._results[answer.id] = error

    async def _retry(self, job: Job, call: reduce_pb2.ReduceRequest) -> Any:
        try:
            with self._unless_unreachable(job), explaining_loss(job.buffers):
                return await self._reducer.send(
                    job, call, await self._router.candidates(job.buffers)
                )
        except Error as error:
            return error

    @contextmanager
    def _unless_unreachable(self, job: Job) -> Iterator[None]:
        servers = frozenset(buffer.server for buffer in job.buffers if not buffer.preloaded)
        if servers in self._unreachable:
            raise self._unreachable[servers].with_traceback(None)
        try:
            yield
        except Error as error:
            if is_gone(error):
                self._unreachable[servers] = error
            raise
