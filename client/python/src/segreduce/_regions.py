"""The memory that one link shares with its daemon."""

from __future__ import annotations

import bisect
import ctypes
import math
import mmap
import os
import threading
import time
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

from segreduce import _fork
from segreduce._array import Array
from segreduce._error import Error
from segreduce._link import Call, Link, when_answered
from segreduce._runtime import Runtime
from segreduce.v1 import local_pb2

_LEAST_SCRATCH_BYTES = 256 << 10
# Together they stay below the daemon's limit for a connection.
_MOST_REGIONS_FOR_CALLS = 32
_MOST_ARRAYS = 192
_MOST_IDLE_BYTES = 256 << 20
_PAUSE_AFTER_REFUSAL_SECONDS = 1
_MAP_FIXED = 0x10


class Region:
    def __init__(self, address: int, size: int, descriptor: int) -> None:
        """Touches every page, as the daemon demands. They stay mapped while anything views them."""
        self.address = address
        self.size = size
        flags = mmap.MAP_SHARED | mmap.MAP_POPULATE
        self.memory = memoryview(mmap.mmap(descriptor, size, flags))
        self.pointer = _pointer_of(np.frombuffer(self.memory, np.uint8))


class Regions:
    """Each region serves one call at a time, or one array of `client.empty`."""

    def __init__(self, link: Link, runtime: Runtime) -> None:
        self._link = link
        self._runtime = runtime
        self._lock = threading.Lock()
        self._count = 0
        self._idle: list[Region] = []
        self._arrays: tuple[list[int], list[Region]] = [], []  # By pointer. Replaced whole.
        self._refused_at = -math.inf
        self._refused_bytes = 0
        # Any thread may add one at any moment, even the collector while the lock is held.
        self.returned: deque[Region] = deque()

    def locate(self, array: Array) -> tuple[Region, int] | None:
        """The region that has a contiguous array, and where in it."""
        pointers, regions = self._arrays
        if not pointers or array.base is None:
            return None
        pointer = _pointer_of(array)
        region = regions[bisect.bisect(pointers, pointer) - 1]
        offset = pointer - region.pointer
        return (region, offset) if 0 <= offset <= region.size - array.nbytes else None

    async def scratch(self, size: int, deadline: float) -> Region | None:
        """For one call, which adds it to `returned`. None if there is no more to be had."""
        if region := self._reuse(size, math.inf):
            return region
        with self._lock:
            if self._idle:  # It has been outgrown.
                self._release(self._idle.pop(0))
            if self._count - len(self._arrays[0]) >= _MOST_REGIONS_FOR_CALLS:
                return None
        is_soon = time.monotonic() < self._refused_at + _PAUSE_AFTER_REFUSAL_SECONDS
        if is_soon and size >= self._refused_bytes:
            return None
        rounded = max(1 << (size - 1).bit_length(), _LEAST_SCRATCH_BYTES)
        if (region := await self._create(rounded, deadline)) is None:
            self._refused_at, self._refused_bytes = time.monotonic(), min(size, rounded // 2)
        return region

    async def array(self, size: int, deadline: float) -> Array | None:
        """Bytes whose region is used again once nothing views them."""
        region = self._reuse(size, 2 * size + mmap.PAGESIZE)
        if region is None and len(self._arrays[0]) < _MOST_ARRAYS:
            region = await self._create(size, deadline)
            if region is None and self._release_idle():
                region = await self._create(size, deadline)
        if region is None:
            return None
        array = np.frombuffer(region.memory, np.uint8, size)
        weakref.finalize(array, self.returned.append, region)
        _in_use[region.pointer] = array
        with self._lock:
            self._set_arrays([*self._arrays[1], region])
        return array

    def collect(self) -> None:
        with self._lock:
            while self.returned:
                self._idle.append(region := self.returned.popleft())
                if region in self._arrays[1]:
                    self._set_arrays([each for each in self._arrays[1] if each is not region])
            if len(self._idle) > 1:
                self._idle.sort(key=lambda region: region.size)
            while len(self._idle) > _MOST_REGIONS_FOR_CALLS or (
                self._idle and sum([region.size for region in self._idle]) > _MOST_IDLE_BYTES
            ):
                self._release(self._idle.pop())

    def _reuse(self, least_bytes: int, most_bytes: float) -> Region | None:
        if self.returned:
            self.collect()
        with self._lock:
            for region in self._idle:
                if least_bytes <= region.size <= most_bytes:
                    self._idle.remove(region)
                    return region
        return None

    def _set_arrays(self, regions: list[Region]) -> None:
        regions.sort(key=lambda region: region.pointer)
        self._arrays = [region.pointer for region in regions], regions

    def _release_idle(self) -> bool:
        with self._lock:
            idle, self._idle = self._idle, []
            for region in idle:
                self._release(region)
        return bool(idle)

    def _release(self, region: Region) -> None:
        self._count -= 1
        self._tell_release(region.address)

    def _tell_release(self, address: int) -> None:
        request = local_pb2.RegionRequest(address=address).SerializeToString()
        with suppress(Error):  # The link has ended, which releases them all.
            self._link.start(local_pb2.FRAME_KIND_RELEASE_REGION, request, math.inf)

    async def _create(self, size: int, deadline: float) -> Region | None:
        link, region = self._link, None
        # A creation could overtake them, and be refused the memory that they give back.
        with suppress(Error):  # The creation meets it again, and says that nothing was sent.
            await link.wait_for_each(local_pb2.FRAME_KIND_RELEASE_REGION, deadline)
        request = local_pb2.CreateRegionRequest(size_bytes=size).SerializeToString()
        call = link.start(local_pb2.FRAME_KIND_CREATE_REGION, request, deadline)
        with self._lock:
            self._count += 1
        try:
            made = local_pb2.CreateRegionResponse.FromString(await link.answer(call, deadline))
            mapped = await self._runtime.blocking(lambda: _map(call, made))
            request = local_pb2.RegionRequest(address=made.address).SerializeToString()
            attaching = link.start(local_pb2.FRAME_KIND_ATTACH_REGION, request, deadline)
            await link.answer(attaching, deadline)
            region = mapped
        except OSError:  # The process is short of memory or of descriptors.
            pass
        except Error as error:
            if error.reason not in ("QUOTA_EXCEEDED", "UNSUPPORTED"):
                raise
        finally:
            if region is None:
                with self._lock:
                    self._count -= 1
                when_answered(call, lambda: self._discard(call))
        return region

    def _discard(self, creation: Call) -> None:
        if (descriptor := _take_descriptor(creation)) >= 0:
            os.close(descriptor)
        if creation.outcome == local_pb2.FRAME_KIND_RESPONSE:
            self._tell_release(local_pb2.CreateRegionResponse.FromString(creation.message).address)


def _take_descriptor(creation: Call) -> int:
    descriptor, creation.descriptor = creation.descriptor, -1
    return descriptor


def _map(creation: Call, made: local_pb2.CreateRegionResponse) -> Region:
    if (descriptor := _take_descriptor(creation)) < 0:
        raise OSError("the region has no descriptor")
    try:
        return Region(made.address, made.size_bytes, descriptor)
    finally:
        os.close(descriptor)


def _pointer_of(array: Array) -> int:
    if array.flags.writeable and array.size:  # Three times as fast.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))  # type: ignore[arg-type]
    return array.ctypes.data


# A forked child would share these with its parent, so it gets copies in their place.
_in_use: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_forking = threading.local()


def _before_fork() -> None:
    _forking.copies = [(array, array.copy()) for array in list(_in_use.values())]


def _in_parent() -> None:
    _forking.copies = []


def _in_child() -> None:
    for array, copy in _forking.copies:
        remap = ctypes.CDLL(None).mmap
        remap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED
        remap(array.ctypes.data, array.size, mmap.PROT_READ | mmap.PROT_WRITE, flags, -1, 0)
        array[:] = copy
    _forking.copies = []
    _in_use.clear()


_fork.on_fork(_in_child, _before_fork, _in_parent)
