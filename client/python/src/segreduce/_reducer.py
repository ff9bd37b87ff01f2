"""Runs one reduce of any size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from segreduce._array import HostArray, decode_array
from segreduce._buffers import explaining_loss
from segreduce._call import Job
from segreduce._daemon import Daemon
from segreduce._handle import Handle
from segreduce._progress import Progress
from segreduce._router import Router
from segreduce._transfer import Transfer
from segreduce.v1 import reduce_pb2


class Reducer:
    def __init__(self, router: Router, wrap: Callable[[Handle], Any]) -> None:
        """`wrap` makes the client's kind of Buffer."""
        self._router = router
        self._wrap = wrap

    async def reduce(self, job: Job, progress: Progress = False) -> Any:
        with explaining_loss(job.buffers):
            daemons = await self._router.candidates(job.buffers)
            if await self.is_one_message(job, daemons):
                return await self.send(job, job.request(False, job.operands), daemons)

            async def steps(daemon: Daemon) -> Any:
                return await self._reduce_with_buffers(job, daemon, progress)

            if job.keep and len(daemons) > 1:
                return await self._router.at_home(steps)
            return await self._router.settle(daemons, steps)

    async def is_one_message(self, job: Job, daemons: list[Daemon]) -> bool:
        """Whether the job takes one request and one answer, and leaves nothing behind."""
        largest = max(job.inline_bytes, job.result_bytes)
        return not job.keep and largest <= await self._router.payload_bytes(daemons)

    async def send(self, job: Job, request: reduce_pb2.ReduceRequest, daemons: list[Daemon]) -> Any:
        return self.decode(job, (await self._router.call(daemons, "Reduce", request))[1])

    def decode(self, job: Job, response: reduce_pb2.ReduceResponse) -> Any:
        like = job.values.spec
        return job.arrange([decode_array(result.array, like) for result in response.results])

    async def _reduce_with_buffers(self, job: Job, daemon: Daemon, progress: Progress) -> Any:
        transfer = Transfer(self._router, daemon, progress)
        payload = await self._router.payload_bytes([daemon])
        operands = dict(job.operands)
        inline = {path: o for path, o in operands.items() if isinstance(o, HostArray)}
        temporaries: list[Handle] = []
        try:
            while sum(array.spec.nbytes for array in inline.values()) > payload:
                largest = max(inline, key=lambda path: inline[path].spec.nbytes)
                temporaries.append(await transfer.upload(inline.pop(largest), device=job.device))
                operands[largest] = temporaries[-1]

            keep = job.keep or job.result_bytes > payload
            response = await transfer.call("Reduce", job.request(keep, operands))
            if not keep:
                return self.decode(job, response)
            like = job.values.spec
            kept = [Handle.from_wire(r.buffer, daemon.address, like) for r in response.results]
            if job.keep:
                return job.arrange([self._wrap(handle) for handle in kept])
            temporaries += kept
            return job.arrange([await transfer.read(handle) for handle in kept])
        finally:
            await transfer.discard(temporaries)
