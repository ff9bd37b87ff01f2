"""The asyncio client. Its methods are those of the blocking one, which describes them."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from segreduce._array import Array
from segreduce._base_buffer import BaseBuffer
from segreduce._base_client import DEFAULT_OP, BaseClient
from segreduce._base_grouping import BaseGrouping
from segreduce._call import Call, CallOptions, Op, Several
from segreduce._device import Device
from segreduce._features import PreparedTables
from segreduce._groupings import group_request
from segreduce._progress import Progress
from segreduce._runtime import AsyncioRuntime
from segreduce._transaction import Changes
from segreduce._upload import Upload

if TYPE_CHECKING:
    from typing_extensions import Unpack


class AsyncBuffer(BaseBuffer):
    """An array that stays on a daemon, or a range of its rows. Leaving `async with` deletes it."""

    async def __aenter__(self) -> AsyncBuffer:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.buffers.release(self._handle)

    def __getitem__(self, rows: slice) -> AsyncBuffer:
        return AsyncBuffer(self._slice(rows), self._session)

    @property
    def devices(self) -> Awaitable[list[int]]:
        """Awaited, the indices of the devices that hold a copy, or a piece, now."""
        return self._session.buffers.devices(self._handle)

    @property
    def host_bytes(self) -> Awaitable[int]:
        """Awaited, how much of the whole buffer is in host memory now."""
        return self._session.buffers.host_bytes(self._handle)

    async def read(self, *, progress: Progress = False, out: Any = None) -> Array:
        return await self._session.buffers.read(self._handle, progress, out)

    async def write(
        self,
        rows: Any,
        *,
        at: int | None = None,
        indices: Any = None,
        mode: Literal["set", "add"] = "set",
        progress: Progress = False,
    ) -> None:
        await self._session.buffers.write(self._handle, rows, at, indices, mode, progress)

    async def append(self, rows: Any, *, progress: Progress = False) -> int:
        return await self._session.buffers.append(self._handle, rows, progress)

    async def delete(self) -> None:
        await self._session.buffers.delete(self._handle)


class AsyncGrouping(BaseGrouping):
    """Items sorted by key, on a daemon. Leaving `async with` deletes it."""

    async def __aenter__(self) -> AsyncGrouping:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._session.buffers.release(self._handle)

    async def delete(self) -> None:
        await self._session.buffers.delete(self._handle)


class AsyncTransaction:
    """Uploads and deletes that take effect as its block ends, or after an exception not at all."""

    def __init__(self, changes: Changes, wrap: Callable[..., Any]) -> None:
        self._changes = changes
        self._wrap = wrap

    async def __aenter__(self) -> AsyncTransaction:
        self._changes.begin()
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        await self._changes.end(commit=kind is None)

    async def upload(
        self,
        array: Any,
        name: str | None = None,
        *,
        replace: bool = False,
        device: int | None = None,
        ttl: float | None = None,
        progress: Progress = False,
        storage: Literal["plain", "int8", "int4"] | None = None,
        durable: bool | None = None,
        spread: bool = False,
    ) -> AsyncBuffer:
        upload = Upload.checked(array, name, replace, device, ttl, storage, durable, spread)
        buffer: AsyncBuffer = await self._changes.upload(upload, progress, self._wrap)
        return buffer

    async def delete(self, buffer: BaseBuffer | str) -> None:
        await self._changes.delete(buffer)


class AsyncClient(BaseClient):
    """A connection to one daemon or several. Any event loop may use it."""

    _runtime = AsyncioRuntime()
    _buffer_type = AsyncBuffer

    async def __aenter__(self) -> AsyncClient:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.router.directory.close()

    @overload
    async def reduce(
        self,
        values: Any,
        op: str | Op,
        *,
        keep: Literal[False] = False,
        progress: Progress = False,
        **options: Unpack[CallOptions],
    ) -> Array: ...
    @overload
    async def reduce(
        self,
        values: Any,
        op: str | Op,
        *,
        keep: Literal[True],
        progress: Progress = False,
        **options: Unpack[CallOptions],
    ) -> AsyncBuffer: ...
    @overload
    async def reduce(
        self,
        values: Any,
        op: Several,
        *,
        keep: Literal[False] = False,
        progress: Progress = False,
        **options: Unpack[CallOptions],
    ) -> dict[str, Array]: ...
    @overload
    async def reduce(
        self,
        values: Any,
        op: Several,
        *,
        keep: Literal[True],
        progress: Progress = False,
        **options: Unpack[CallOptions],
    ) -> dict[str, AsyncBuffer]: ...
    async def reduce(
        self, values: Any, op: Any, *, progress: Progress = False, **options: Any
    ) -> Any:
        return await self._reduce(values, op, options, progress)

    async def reduce_many(self, calls: Iterable[Call | Mapping[str, Any]]) -> list[Any]:
        return await self._reduce_many(calls)

    async def group(
        self,
        keys: Any,
        name: str | None = None,
        *,
        where: Any = None,
        replace: bool = False,
        device: int | None = None,
        server: str | None = None,
        ttl: float | None = None,
        progress: Progress = False,
    ) -> AsyncGrouping:
        options, session = group_request(name, replace, device, ttl), self._session
        groups = await session.groupings.make(keys, where, options, server, progress)
        return AsyncGrouping(groups, session)

    async def grouping(self, name: str, *, server: str | None = None) -> AsyncGrouping:
        return AsyncGrouping(await self._session.groupings.find(name, server), self._session)

    async def lookup(
        self,
        tables: Sequence[BaseBuffer | str] | PreparedTables,
        indices: Any,
        *,
        lengths: Any = None,
        offsets: Any = None,
        op: str | Sequence[str] = DEFAULT_OP,
        weights: Any = None,
        padding_index: int | Sequence[int | None] | None = None,
        out_dtype: Any = None,
        out: Any = None,
    ) -> Any:
        bags = (indices, lengths, offsets, weights)
        return await self._lookup(tables, bags, op, padding_index, out_dtype, out)

    async def prepare(
        self,
        tables: Sequence[BaseBuffer | str],
        *,
        op: str | Sequence[str] = "sum",
        padding_index: int | Sequence[int | None] | None = None,
        out_dtype: Any = None,
    ) -> PreparedTables:
        return await self._prepare(tables, op, padding_index, out_dtype)

    async def upload(
        self,
        array: Any,
        name: str | None = None,
        *,
        replace: bool = False,
        device: int | None = None,
        server: str | None = None,
        ttl: float | None = None,
        progress: Progress = False,
        storage: Literal["plain", "int8", "int4"] | None = None,
        durable: bool | None = None,
        spread: bool = False,
    ) -> AsyncBuffer:
        upload = Upload.checked(array, name, replace, device, ttl, storage, durable, spread)
        return AsyncBuffer(
            await self._session.uploader.upload(upload, server, progress), self._session
        )

    def transaction(self, *, server: str | None = None) -> AsyncTransaction:
        session = self._session
        return AsyncTransaction(Changes(session.router, session.uploader, server), self._wrap)

    async def empty(self, shape: int | Sequence[int], dtype: Any = "f32") -> Array:
        return await self._session.empty(shape, dtype)

    async def buffer(self, name: str, *, server: str | None = None) -> AsyncBuffer:
        return AsyncBuffer(await self._session.names.find(name, server), self._session)

    async def buffers(self) -> list[AsyncBuffer]:
        return [
            AsyncBuffer(handle, self._session) for handle in await self._session.buffers.list_all()
        ]

    async def devices(self) -> list[Device]:
        return await self._session.devices()
