"""The blocking client."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, overload

from segreduce._array import Array
from segreduce._base_buffer import BaseBuffer
from segreduce._base_client import DEFAULT_OP, BaseClient
from segreduce._base_grouping import BaseGrouping
from segreduce._call import Call, CallOptions, Op, Several
from segreduce._device import Device
from segreduce._features import PreparedTables
from segreduce._groupings import group_request
from segreduce._handle import Handle
from segreduce._progress import Progress
from segreduce._runtime import BlockingRuntime, complete
from segreduce._transaction import Changes
from segreduce._upload import Upload

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Buffer(BaseBuffer):
    """An array that stays on a daemon, or a range of its rows. Leaving `with` deletes it."""

    def __enter__(self) -> Buffer:
        return self

    def __exit__(self, *exception: object) -> None:
        complete(self._session.buffers.release(self._handle))

    def __getitem__(self, rows: slice) -> Buffer:
        return Buffer(self._slice(rows), self._session)

    @property
    def devices(self) -> list[int]:
        """The indices of the devices that hold a copy, or a piece, now. Asks the daemon."""
        return complete(self._session.buffers.devices(self._handle))

    @property
    def host_bytes(self) -> int:
        """How much of the whole buffer is in host memory now. Asks the daemon."""
        return complete(self._session.buffers.host_bytes(self._handle))

    def read(self, *, progress: Progress = False, out: Any = None) -> Array:
        return complete(self._session.buffers.read(self._handle, progress, out))

    def write(
        self,
        rows: Any,
        *,
        at: int | None = None,
        indices: Any = None,
        mode: Literal["set", "add"] = "set",
        progress: Progress = False,
    ) -> None:
        """Overwrites the rows from `at`, or those at `indices`, where the last duplicate wins.

        With `mode="add"` it adds to them instead, and duplicates add up.
        """
        complete(self._session.buffers.write(self._handle, rows, at, indices, mode, progress))

    def append(self, rows: Any, *, progress: Progress = False) -> int:
        """Adds rows at the end, whole or not at all. Returns the number of the first."""
        return complete(self._session.buffers.append(self._handle, rows, progress))

    def delete(self) -> None:
        complete(self._session.buffers.delete(self._handle))

    def _current(self) -> Handle:
        return complete(self._session.buffers.current(self._handle))


class Grouping(BaseGrouping):
    """Items sorted by key, on a daemon. Leaving `with` deletes it."""

    def __enter__(self) -> Grouping:
        return self

    def __exit__(self, *exception: object) -> None:
        complete(self._session.buffers.release(self._handle))

    def delete(self) -> None:
        complete(self._session.buffers.delete(self._handle))


class Transaction:
    """Uploads and deletes that take effect as its block ends, or after an exception not at all."""

    def __init__(self, changes: Changes, wrap: Callable[..., Any]) -> None:
        self._changes = changes
        self._wrap = wrap

    def __enter__(self) -> Transaction:
        self._changes.begin()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        complete(self._changes.end(commit=kind is None))

    def upload(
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
    ) -> Buffer:
        """As `Client.upload`. It sends the array now; the buffer works after the commit."""
        upload = Upload.checked(array, name, replace, device, ttl, storage, durable, spread)
        buffer: Buffer = complete(self._changes.upload(upload, progress, self._wrap))
        return buffer

    def delete(self, buffer: BaseBuffer | str) -> None:
        """Takes a buffer or its name."""
        complete(self._changes.delete(buffer))


class Client(BaseClient):
    """A connection to one daemon or several. Threads may share it."""

    _runtime = BlockingRuntime()
    _buffer_type = Buffer

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Drops the connections. Buffers stay until they are deleted or expire."""
        complete(self._session.router.directory.close())

    @overload
    def reduce(
        self,
        values: Any,
        op: str | Op,
        *,
        keep: Literal[False] = False,
        progress: Progress = False,
        **options: Unpack[CallOptions],
    ) -> Array: ...
    @overload
    def reduce(
        self,
        values: Any,
        op: str | Op,
        *,
        keep: Literal[True],
        progress: Progress = False,
        **options: Unpack[CallOptions],
    ) -> Buffer: ...
    @overload
    def reduce(
        self,
        values: Any,
        op: Several,
        *,
        keep: Literal[False] = False,
        progress: Progress = False,
        **options: Unpack[CallOptions],
    ) -> dict[str, Array]: ...
    @overload
    def reduce(
        self,
        values: Any,
        op: Several,
        *,
        keep: Literal[True],
        progress: Progress = False,
        **options: Unpack[CallOptions],
    ) -> dict[str, Buffer]: ...
    def reduce(self, values: Any, op: Any, *, progress: Progress = False, **options: Any) -> Any:
        """Reduces each segment of `values`. `segreduce.Call` describes the options.

        Returns an array for one operation and for several a dict of arrays, by name or by label.
        With `keep=True` those are buffers.
        """
        return complete(self._reduce(values, op, options, progress))

    def reduce_many(self, calls: Iterable[Call | Mapping[str, Any]]) -> list[Any]:
        """Streams independent calls. Returns for each, in order, its result or its Error."""
        return complete(self._reduce_many(calls))

    def group(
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
    ) -> Grouping:
        """Sorts keys once, for any number of reduces with `by=`.

        `keys` has one for each item: integers, perhaps in a buffer; strings, categoricals, times or
        other numbers; or a table or list of such columns. `where` has a bool for each item. An item
        that is false there, or has a null key, is in no group.
        The other arguments are as for `upload`.
        """
        options, session = group_request(name, replace, device, ttl), self._session
        groups = complete(session.groupings.make(keys, where, options, server, progress))
        return Grouping(groups, session)

    def grouping(self, name: str, *, server: str | None = None) -> Grouping:
        """The grouping that has this name now. It does not stand for one that replaces it."""
        return Grouping(complete(self._session.groupings.find(name, server)), self._session)

    def lookup(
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
        """Pools B bags of ids in each of F tables, and returns [B, the sum of their widths].

        Args:
            tables: A buffer, a slice or a name for each feature, or what `prepare` returned.
            indices: The ids of all bags. Bag `f * B + b` is feature `f` of sample `b`.
            lengths: F * B counts of ids.
            offsets: In place of `lengths`, F * B + 1 positions among the ids.
            op: "sum", "mean" or "max": one, or one for each feature. An empty bag gives 0.
            weights: One for each id.
            padding_index: An id that is absent: one, or one or None for each feature.
            out_dtype: Round the f32 result to "f16" or "bf16".
            out: An array or a tensor to fill and return.
        """
        bags = (indices, lengths, offsets, weights)
        return complete(self._lookup(tables, bags, op, padding_index, out_dtype, out))

    def prepare(
        self,
        tables: Sequence[BaseBuffer | str],
        *,
        op: str | Sequence[str] = "sum",
        padding_index: int | Sequence[int | None] | None = None,
        out_dtype: Any = None,
    ) -> PreparedTables:
        """Checks and encodes these arguments of `lookup` once. The result follows its names."""
        return complete(self._prepare(tables, op, padding_index, out_dtype))

    def upload(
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
    ) -> Buffer:
        """Puts an array on a daemon, where nothing sees it until it is whole.

        Args:
            name: Lets other clients of the same tenant find it.
            replace: Take the name, in one step, from the buffer that has it.
            device: Where the first copy goes. By default the daemon chooses.
            server: One of the client's addresses. By default its uploads share one daemon.
            ttl: Seconds it outlives its last use; None for the default, math.inf for no limit.
            progress: True for a bar, or a function of the bytes done and the bytes in all.
            storage: "int8" or "int4" quantises each row, and makes the buffer f32.
            durable: Outlast the daemon. By default, only if the buffer that it replaces did.
            spread: Share it among the devices, and put what they cannot hold in host memory.
        """
        upload = Upload.checked(array, name, replace, device, ttl, storage, durable, spread)
        return Buffer(
            complete(self._session.uploader.upload(upload, server, progress)), self._session
        )

    def transaction(self, *, server: str | None = None) -> Transaction:
        """For a `with` block. Without `server`, it is on the daemon of its first change."""
        session = self._session
        return Transaction(Changes(session.router, session.uploader, server), self._wrap)

    def empty(self, shape: int | Sequence[int], dtype: Any = "f32") -> Array:
        """As `numpy.empty`, but over a local socket in memory that the daemon shares.

        Calls then copy nothing from it as an operand, or to it as `out`.
        """
        return complete(self._session.empty(shape, dtype))

    def buffer(self, name: str, *, server: str | None = None) -> Buffer:
        """The buffer with this name. When another replaces it, this stands for the new one."""
        return Buffer(complete(self._session.names.find(name, server)), self._session)

    def buffers(self) -> list[Buffer]:
        """The tenant's buffers and the preloaded ones, on every daemon that answers."""
        return [
            Buffer(handle, self._session) for handle in complete(self._session.buffers.list_all())
        ]

    def devices(self) -> list[Device]:
        """The devices of every daemon that answers."""
        return complete(self._session.devices())
