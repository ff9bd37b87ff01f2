"""Makes and finds groupings."""

from __future__ import annotations

import secrets
from typing import Any, NamedTuple

import grpc
import numpy as np

from segreduce._arguments import buffer_name, device_index, flag, lifetime
from segreduce._array import STORAGE, Array, HostArray
from segreduce._cleanup import Cleanup
from segreduce._daemon import Daemon
from segreduce._error import Error, blaming_age, invalid
from segreduce._handle import Handle
from segreduce._keys import key_operands
from segreduce._labels import keys_by_labels
from segreduce._names import Names
from segreduce._progress import Progress, check_progress
from segreduce._router import Router, explaining_loss
from segreduce._transfer import Transfer
from segreduce._upload import Uploader, elsewhere, stage
from segreduce._wire import with_operands
from segreduce.v1 import group_pb2


class Groups(NamedTuple):
    handle: Handle
    keys: Array | list[Array]
    sizes: Array


def group_request(name: Any, replace: Any, device: Any, ttl: Any) -> group_pb2.GroupRequest:
    """From the arguments of `group`, and without its operands."""
    return group_pb2.GroupRequest(
        request_id=secrets.token_hex(16),
        name="" if name is None else buffer_name(name),
        replace=flag(replace, "replace"),
        device=device_index(device),
        lifetime=lifetime(ttl),
    )


class Groupings:
    def __init__(self, router: Router, names: Names, uploader: Uploader) -> None:
        self._router = router
        self._names = names
        self._uploader = uploader

    async def make(
        self,
        keys: Any,
        where: Any,
        options: group_pb2.GroupRequest,
        server: Any,
        progress: Progress,
    ) -> Groups:
        check_progress(progress)
        router, operands = self._router, key_operands(keys, where)
        target = None if server is None else await router.chosen(server)
        handles = {field: o for field, o in operands.items() if isinstance(o, Handle)}
        resident = await self._names.pin(list(handles.values()))
        operands.update(zip(handles, resident, strict=True))
        if holder := await router.holder(resident):
            if target not in (None, holder):
                fields = " and ".join(handles)
                message = f"the grouping is to be on {server}, but {holder.label} has its {fields}"
                raise Error(grpc.StatusCode.FAILED_PRECONDITION, "BUFFERS_APART", message)
            target = holder
        versions = (
            await self._uploader.versions(options.name, options.replace) if options.name else []
        )
        target = target or await self._uploader.holder_of(versions, options.replace)

        async def steps(daemon: Daemon) -> Groups:
            outdated = elsewhere(versions, daemon)
            if outdated and not options.replace:
                message = f"a buffer on another daemon is named {options.name!r}"
                raise Error(grpc.StatusCode.ALREADY_EXISTS, "NAME_TAKEN", message)
            transfer = Transfer(router, daemon, progress)
            device = options.device if options.HasField("device") else None
            async with Cleanup(router) as cleanup:
                payload = await router.payload_bytes(daemon)
                staged = await stage(transfer, cleanup, operands, payload, device)
                request = with_operands(options.DESCRIPTOR, options.SerializeToString(), staged)
                # A replacement must stay whatever follows, since the old buffer may be gone.
                made = (
                    transfer.call("Group", request)
                    if options.replace
                    else cleanup.group(daemon, request)
                )
                handle = Handle.from_wire((await made).buffer, daemon.address)
                await self._uploader.remove(outdated, cleanup)
                labels = operands.get("labels")
                groups = await _read(
                    transfer, handle, labels if isinstance(labels, HostArray) else None
                )
                if not options.replace:
                    cleanup.spare(handle.id)
            return groups

        try:
            with explaining_loss(resident):
                return await (steps(target) if target else router.at_home(steps))
        except Error as error:
            raise blaming_age(error, "groupings") from None

    async def find(self, name: Any, server: Any) -> Groups:
        """The result does not follow the name, since its keys would then be another's."""

        async def read(pinned: list[Handle]) -> Groups:
            if pinned[0].grouping is None:
                raise invalid("UNSUPPORTED", f"{pinned[0].label} is an array, not a grouping")
            transfer = Transfer(self._router, await self._router.daemon_of(pinned[0]))
            with explaining_loss(pinned):
                return await _read(transfer, pinned[0], None)

        return await self._names.follow([await self._names.find(name, server)], read)


async def _read(transfer: Transfer, handle: Handle, own_labels: HostArray | None) -> Groups:
    layout = handle.grouping
    assert layout is not None

    async def part(span: tuple[int, int]) -> Array:
        data: Array = await transfer.read(handle.sliced(slice(*span)))
        return data

    sizes = np.diff((await part(layout.offsets)).view("<i8"))
    keys = (await part(layout.keys)).view(f"<{layout.key_type[0]}8")
    if layout.labels[0] == layout.labels[1]:
        return Groups(handle, keys.astype(STORAGE[layout.key_type], copy=False), sizes)
    labels = await part(layout.labels) if own_labels is None else own_labels.data
    return Groups(handle, keys_by_labels(keys, labels.tobytes()), sizes)
