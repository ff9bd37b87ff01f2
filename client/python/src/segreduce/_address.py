"""Turns the addresses that a client is given into the endpoints of daemons."""

from __future__ import annotations

import ipaddress
import os
import re
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from segreduce._error import invalid

_HOST_AND_PORT = re.compile(r"(?:dns:///)?(?:([\w.-]+)|\[([\w:.%-]+)\])(?::([0-9]{1,5}))?")
_SOCKET = re.compile(r"unix:.*|local:.+", re.DOTALL)
_DEFAULT_PORT = 50051


@dataclass(frozen=True)
class Endpoint:
    address: str
    """What tells this daemon from all others. Numeric, so that DNS cannot change its meaning."""
    label: str
    """What the user is shown: the address as given, while that stands for this daemon alone."""
    target: str | None
    """What to connect to, or None for a name that does not resolve."""
    authority: str | None = None
    """The "host:port" that it was found under, which its certificate must match."""
    by_proxy: bool = False
    is_local: bool = False
    """Whether `target` is the path of a daemon's local socket."""


def parse_addresses(addresses: Any) -> tuple[str, ...]:
    if isinstance(addresses, str):
        addresses = addresses.split(",")
    elif not isinstance(addresses, Iterable) or isinstance(addresses, bytes):
        addresses = [addresses]
    texts = tuple(a.strip() if isinstance(a, str) else a for a in addresses)
    if not texts:
        raise invalid("", "the list of addresses is empty")
    for text in texts:
        if not isinstance(text, str) or not (_SOCKET.fullmatch(text) or _split(text)):
            is_path = isinstance(text, str) and text.startswith(("/", "./", "../"))
            hint = f"; for a local socket, write 'local:{text}'" if is_path else ""
            raise invalid("", f"{text!r} is not an address such as 'localhost:50051'{hint}")
    return texts


def resolve(given: str) -> list[Endpoint]:
    """May wait for DNS. A name that fails gives one endpoint, whose address is `given`."""
    if given.startswith("unix:"):
        return [Endpoint(given, given, given)]
    if (parts := _split(given)) is None:  # So "local:50051" is a host and a port.
        path = os.path.abspath(given.removeprefix("local:"))
        return [Endpoint(given, given, path, is_local=True)]
    host, port = parts
    name = _join(host, port)
    ipv4, ipv6 = _look_up(host)
    # One family only, so that a dual-stack machine counts once.
    numbers = ipv4 or ipv6
    by_proxy = _has_proxy(host) and not any(map(_is_loopback, numbers))
    if not numbers:
        return [Endpoint(given, given, name if by_proxy else None, name, by_proxy)]
    addresses = [_join(number, port) for number in numbers]
    if len(addresses) > 1:
        return [Endpoint(address, address, address, name, by_proxy) for address in addresses]
    target = addresses[0]
    if by_proxy:
        target = name  # A proxy may admit hosts by name alone.
    elif ipv4 and ipv6:
        # The daemon may listen in either family, and gRPC takes a list of only one.
        target = "ipv6:" + ",".join(_join(n, port) for n in [f"::ffff:{ipv4[0]}", *ipv6])
    return [Endpoint(addresses[0], given, target, name, by_proxy)]


def _split(address: str) -> tuple[str, int] | None:
    if (match := _HOST_AND_PORT.fullmatch(address)) is None:
        return None
    port = int(match[3] or _DEFAULT_PORT)
    return (match[1] or match[2], port) if 0 < port < 2**16 else None


def _join(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _look_up(host: str) -> tuple[list[str], list[str]]:
    try:
        found = socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return [], []
    numbers = sorted({str(entry[4][0]) for entry in found})
    if "%" in host:  # The answer has the zone apart from the number.
        numbers = [host]
    return [n for n in numbers if ":" not in n], [n for n in numbers if ":" in n]


def _is_loopback(number: str) -> bool:
    address = ipaddress.ip_address(number)
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified


def _has_proxy(host: str) -> bool:
    """gRPC's own rule, which it cannot apply to a name once it is given a number."""
    if host == "localhost" or not _first_set("grpc_proxy", "https_proxy", "http_proxy"):
        return False
    exempt = _first_set("no_grpc_proxy", "no_proxy").lower().replace(",", " ").split()
    return not host.lower().endswith(tuple(exempt))


def _first_set(*variables: str) -> str:
    return next((os.environ[name] for name in variables if name in os.environ), "")
