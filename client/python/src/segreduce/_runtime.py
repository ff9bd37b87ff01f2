"""The few things that Client and AsyncClient do differently.

Everything else is written once, as coroutines over a Runtime. Those of BlockingRuntime block
instead of suspending, so `complete` can run the shared code with no event loop.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

import grpc
import grpc.aio

T = TypeVar("T")
Work = Callable[[T], Coroutine[Any, Any, None]]


class Runtime(Protocol):
    grpc: Any
    """The module that makes channels."""

    async def result(self, started: Any) -> Any:
        """The outcome of a channel's method."""

    async def drain(self, stream: Any, receive: Callable[[Any], None]) -> None:
        """Hands each of a stream's messages to `receive`."""

    async def sleep(self, seconds: float) -> None: ...

    async def blocking(self, function: Callable[[], T]) -> T: ...

    async def for_each(self, items: Sequence[T], work: Work[T], lanes: int) -> None:
        """Works on up to `lanes` items at once. After a failure none is left running."""


def complete(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    raise AssertionError("a blocking coroutine was suspended")


class BlockingRuntime:
    grpc: Any = grpc

    async def result(self, started: Any) -> Any:
        return started

    async def drain(self, stream: Any, receive: Callable[[Any], None]) -> None:
        try:
            for message in stream:
                receive(message)
        finally:
            stream.cancel()

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def blocking(self, function: Callable[[], T]) -> T:
        return function()

    async def for_each(self, items: Sequence[T], work: Work[T], lanes: int) -> None:
        if min(len(items), lanes) <= 1:
            for item in items:
                await work(item)
            return
        with ThreadPoolExecutor(lanes, "segreduce") as pool:
            # Leaving map's iterator early cancels the items that have not started.
            for _ in pool.map(lambda item: complete(work(item)), items):
                pass


class AsyncioRuntime:
    grpc: Any = grpc.aio

    async def result(self, started: Any) -> Any:
        return await started

    async def drain(self, stream: Any, receive: Callable[[Any], None]) -> None:
        try:
            async for message in stream:
                receive(message)
        finally:
            stream.cancel()

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def blocking(self, function: Callable[[], T]) -> T:
        return await asyncio.to_thread(function)

    async def for_each(self, items: Sequence[T], work: Work[T], lanes: int) -> None:
        async def lane(remaining: Iterable[T]) -> None:
            for item in remaining:
                await work(item)

        shared = iter(items)
        tasks = [asyncio.create_task(lane(shared)) for _ in range(min(len(items), lanes))]
        try:
            await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
