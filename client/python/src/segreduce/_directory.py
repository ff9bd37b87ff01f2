"""Which daemons the client's addresses stand for."""

from __future__ import annotations

import functools
import math
import re
import socket
import threading
import time
from collections.abc import Sequence

from segreduce._daemon import Daemon, closed_error
from segreduce._error import invalid
from segreduce._runtime import Runtime
from segreduce._settings import Settings

_REFRESH_SECONDS = 30
_REFRESH_AFTER_FAILURE_SECONDS = 1
_HOST_AND_PORT = re.compile(r"(?:dns:///)?([^\s:/\[\]]+|\[[^\s\]]+\]):(\d{1,5})")


class Directory:
    def __init__(
        self, addresses: str | Sequence[str], settings: Settings, runtime: Runtime
    ) -> None:
        listed = addresses.split(",") if isinstance(addresses, str) else addresses
        self._given = [str(address).strip() for address in listed]
        if not self._given:
            raise invalid("", "the list of addresses is empty")
        for address in self._given:
            if not (_HOST_AND_PORT.fullmatch(address) or address.startswith("unix:")):
                raise invalid("", f"{address!r} is not an address such as 'localhost:50051'")
        self._settings = settings
        self._runtime = runtime
        self._lock = threading.Lock()
        # A daemon that has left DNS stays known, since it may still hold buffers.
        self._known: dict[str, Daemon] = {}
        self._found: dict[str, list[Daemon]] = {}
        self._current: list[Daemon] = []
        self._resolved_at = -math.inf
        self._closed = False

    async def daemons(self) -> list[Daemon]:
        """Those that take new work. Never empty."""
        age = time.monotonic() - self._resolved_at
        if (
            not self._current
            or age > _REFRESH_SECONDS
            or (
                age > _REFRESH_AFTER_FAILURE_SECONDS
                and any(daemon.failed_at > self._resolved_at for daemon in self._current)
            )
        ):
            await self._refresh()
        return self._current

    async def find(self, address: str) -> Daemon:
        if address not in self._known:
            await self._refresh()
        if address not in self._known:
            known = ", ".join(daemon.address for daemon in self._current)
            raise invalid("", f"{address!r} is not among this client's daemons: {known}")
        return self._known[address]

    async def close(self) -> None:
        with self._lock:
            self._closed = True
        for daemon in self._known.values():
            await daemon.close()

    async def _refresh(self) -> None:
        self._resolved_at = time.monotonic()
        for given in self._given:
            host, addresses = await self._runtime.blocking(functools.partial(_resolve, given))
            with self._lock:
                if self._closed:
                    raise closed_error()
                if len(addresses) > 1:
                    self._found[given] = [self._add(address, host) for address in addresses]
                elif addresses or given not in self._found:
                    # gRPC resolves this one, and tries IPv4 and IPv6 as it sees fit.
                    self._found[given] = [self._add(given, None)]
        self._current = list({daemon: 0 for found in self._found.values() for daemon in found})

    def _add(self, address: str, host: str | None) -> Daemon:
        if address not in self._known:
            self._known[address] = Daemon(address, host, self._settings, self._runtime)
        return self._known[address]


def _resolve(address: str) -> tuple[str | None, list[str]]:
    """A name's addresses in one family, so that a dual-stack machine counts once."""
    match = _HOST_AND_PORT.fullmatch(address)
    if match is None or address.startswith("unix:"):
        return None, []
    host, port = match.groups()
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return host, []
    ipv4 = {f"{entry[4][0]}:{port}" for entry in found if entry[0] == socket.AF_INET}
    ipv6 = {f"[{entry[4][0]}]:{port}" for entry in found if entry[0] == socket.AF_INET6}
    return host, sorted(ipv4 or ipv6)
