"""Makes a buffer, and leaves one version under its name."""

from __future__ import annotations

import dataclasses
import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import grpc

from segreduce._arguments import buffer_name, device_index, flag, lifetime
from segreduce._array import HostArray
from segreduce._cleanup import Cleanup, delete_request
from segreduce._daemon import Daemon
from segreduce._error import Error, blaming_age, has_stopped, invalid, is_in_doubt, is_missing
from segreduce._handle import WIRE_STORAGES, Handle, Operand, row_shape_of
from segreduce._inputs import host_array
from segreduce._names import Names
from segreduce._progress import Progress, check_progress
from segreduce._quantized import Quantized, Rows, check_finite, spec_of
from segreduce._router import Router
from segreduce._transfer import Transfer
from segreduce.v1 import buffer_pb2

# Use renews it, but an operand is idle while the next one uploads.
TEMPORARY = lifetime(30 * 60)
# After one of these, no attempt at the commit can have succeeded.
_CERTAIN_REFUSALS = ("READ_ONLY", "BUFFER_LOST", "DISK_FULL", "STORE_FAILED")
_STORAGE_NAMES = ("plain", *WIRE_STORAGES)


@dataclasses.dataclass(frozen=True)
class Upload:
    """A buffer to make."""

    rows: Rows
    name: str = ""
    replace: bool = False
    device: int | None = None
    lifetime: buffer_pb2.Lifetime | None = None
    storage: str | None = None
    durable: bool | None = None  # None inherits it from the buffer that is replaced.
    spread: bool = False
    has_nulls: bool = False

    @classmethod
    def checked(
        cls,
        source: Any,
        name: Any,
        replace: Any,
        device: Any,
        ttl: Any,
        storage: Any,
        durable: Any,
        spread: Any,
    ) -> Upload:
        """From the arguments of `upload`."""
        options: dict[str, Any] = {
            "name": "" if name is None else buffer_name(name),
            "replace": flag(replace, "replace"),
            "device": device_index(device),
            "lifetime": lifetime(ttl),
            "durable": None if durable is None else flag(durable, "durable"),
            "spread": flag(spread, "spread"),
        }
        if not (storage is None or (isinstance(storage, str) and storage in _STORAGE_NAMES)):
            message = f"storage must be one of {', '.join(_STORAGE_NAMES)}, not {storage!r}"
            raise invalid("UNSUPPORTED", message)
        if isinstance(source, Quantized):
            if storage not in (None, source.storage):
                message = f"array is {source.storage} already, so storage cannot be {storage!r}"
                raise invalid("UNSUPPORTED", message)
            return cls(source, storage=source.storage, **options)
        array = host_array(source, "array", allow_nulls=True)
        if array.has_nan_beside_nulls:
            message = "array has both nulls and NaN, which a buffer cannot tell apart; fill either"
            raise invalid("UNSUPPORTED", message)
        if storage not in WIRE_STORAGES:
            return cls(array, has_nulls=array.has_nulls, **options)
        array = array.cast("f32", "array")
        check_finite(array.data, "array")
        return cls(array, storage=storage, has_nulls=array.has_nulls, **options)


class Uploader:
    def __init__(self, router: Router, names: Names) -> None:
        self._router = router
        self._names = names

    async def upload(self, upload: Upload, server: str | None, progress: Progress) -> Handle:
        check_progress(progress)
        router = self._router
        target = None if server is None else await router.chosen(server)
        versions: list[Handle] = []
        if upload.name and (upload.replace or target is None):
            versions = await self.versions(upload.name, upload.replace)

        async def steps(daemon: Daemon) -> Handle:
            outdated = elsewhere(versions, daemon) if upload.replace else []
            heir = await self._inheriting(upload, versions, daemon) if outdated else upload
            async with Cleanup(router) as cleanup:
                transfer = Transfer(router, daemon, progress)
                handle = await _upload_to(transfer, cleanup, heir, outdated)
                cleanup.spare(handle.id)
                await self.remove(outdated, cleanup)
            return dataclasses.replace(handle, has_nulls=upload.has_nulls)

        target = target or await self.holder_of(versions, upload.replace)
        return await (steps(target) if target else router.at_home(steps))

    async def holder_of(self, versions: Sequence[Handle], replace: bool) -> Daemon | None:
        """Only the daemon that has a name can refuse it, or pass it on in one step."""
        if not versions:
            return None
        holder = await self._router.daemon_of(versions[0])
        if replace and holder not in await self._router.directory.daemons():
            return None
        self._names.settle_beside(versions[0])
        return holder

    async def versions(self, name: str, replace: bool) -> list[Handle]:
        """The buffers that have the name, unless there is only one daemon to look at."""
        directory = self._router.directory
        if len(await directory.daemons() + directory.unlisted()) == 1:
            return []
        search = await self._names.search({name}, every_version=replace)
        if replace and search.cut_off:
            cause = search.cut_off[0].message
            message = f"{name!r} was not replaced, since a silent daemon may have it: {cause}"
            raise Error(grpc.StatusCode.UNAVAILABLE, "", message)
        return search.found

    async def remove(self, outdated: Sequence[Handle], cleanup: Cleanup) -> None:
        daemons = {old.id: await self._router.daemon_of(old) for old in outdated}
        for buffer_id, daemon in daemons.items():
            cleanup.add(daemon, buffer_id)
        for buffer_id, daemon in daemons.items():
            try:
                await self._router.call(daemon, "DeleteBuffer", delete_request(buffer_id))
            except Error as error:
                if not (is_missing(error) or has_stopped(error)):
                    note = f"the new buffer is in place, but an old one may be on {daemon.label}"
                    raise Error(error.code, error.reason, f"{note}: {error.message}") from None
            cleanup.spare(buffer_id)

    async def _inheriting(
        self, upload: Upload, versions: Sequence[Handle], daemon: Daemon
    ) -> Upload:
        """What a daemon would take from the buffer that it replaces, had it all the versions."""
        if upload.durable is None and any(version.durable for version in versions):
            upload = dataclasses.replace(upload, durable=True)
        if upload.lifetime is not None:
            return upload
        default = (await self._router.info(daemon)).default_ttl.ToNanoseconds() / 1e9
        longest = max(default, *(version.ttl_seconds for version in versions))
        is_new_to_disk = upload.durable and not any(version.durable for version in versions)
        return upload if is_new_to_disk else dataclasses.replace(upload, lifetime=lifetime(longest))


def elsewhere(versions: Sequence[Handle], daemon: Daemon) -> list[Handle]:
    return [v for v in versions if v.server != daemon.address and not v.preloaded]


async def stage(
    transfer: Transfer,
    cleanup: Cleanup,
    operands: Mapping[str, Operand],
    room_bytes: int,
    device: int | None = None,
) -> dict[str, Operand]:
    """Turns the largest arrays into temporary buffers, until the rest fit in `room_bytes`."""
    staged = dict(operands)
    inline = {path: o for path, o in operands.items() if isinstance(o, HostArray)}
    while sum(array.spec.nbytes for array in inline.values()) > room_bytes:
        largest = max(inline, key=lambda path: inline[path].spec.nbytes)
        temporary = Upload(inline.pop(largest), device=device, lifetime=TEMPORARY)
        staged[largest] = await _upload_to(transfer, cleanup, temporary)
    return staged


async def make_draft(transfer: Transfer, cleanup: Cleanup, upload: Upload) -> Handle:
    """Creates and fills it, and leaves it in `cleanup`."""
    created = await _create(transfer.daemon, cleanup, upload)
    draft = Handle.from_wire(created.buffer, transfer.daemon.address, like=spec_of(upload.rows))
    await transfer.fill(draft, upload.rows)
    return draft


async def _create(daemon: Daemon, cleanup: Cleanup, upload: Upload) -> Any:
    spec = spec_of(upload.rows)
    request = buffer_pb2.CreateBufferWithOptionsRequest(
        create=buffer_pb2.CreateBufferRequest(
            request_id=secrets.token_hex(16),
            name=upload.name,
            replace=upload.replace,
            device=upload.device,
            lifetime=upload.lifetime,
            has_nulls=upload.has_nulls,
            row_shape=row_shape_of(spec),
        )
    )
    spec.to_wire(request.create)
    if upload.storage:
        request.options.add(storage=WIRE_STORAGES[upload.storage])
    if upload.durable is not None:
        request.options.add(durable=upload.durable)
    if upload.spread:
        request.options.add(spread=True)
    if request.options:
        try:
            return await cleanup.create(daemon, "CreateBufferWithOptions", request)
        except Error as error:
            # An old daemon honours durable=False as it is.
            new = [name for name in ("storage", "durable", "spread") if getattr(upload, name)]
            if new or error.code != grpc.StatusCode.UNIMPLEMENTED:
                raise blaming_age(error, " and ".join(new) or "durable") from None
    return await cleanup.create(daemon, "CreateBuffer", request.create)


async def _upload_to(
    transfer: Transfer, cleanup: Cleanup, upload: Upload, outdated: Sequence[Handle] = ()
) -> Handle:
    """The buffer is left in `cleanup`."""
    daemon = transfer.daemon
    draft = await make_draft(transfer, cleanup, upload)
    commit = buffer_pb2.CommitBufferRequest(id=draft.id)

    async def finish_replacing() -> None:
        await cleanup.send(daemon, "CommitBuffer", commit)
        for old in outdated:
            cleanup.add(await transfer.router.daemon_of(old), old.id)

    try:
        committed = await transfer.call("CommitBuffer", commit)
    except BaseException as error:
        refused = isinstance(error, Error) and error.reason in _CERTAIN_REFUSALS
        if not upload.name or refused:
            raise
        if upload.replace:
            # An attempt may have deleted the old buffer, and then this is the only one.
            cleanup.spare(draft.id)
            cleanup.finish_with(finish_replacing)
        if isinstance(error, Error) and is_in_doubt(error) and not has_stopped(error):
            # A plain Error, so that the upload does not start over on a second daemon.
            message = f"the upload may have taken the name {upload.name!r}: {error.message}"
            raise Error(error.code, error.reason, message) from None
        raise
    return Handle.from_wire(committed.buffer, daemon.address, like=draft.spec)
