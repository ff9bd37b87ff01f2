"""How a client connects: deadlines, retries, its token and TLS."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import grpc

from segreduce._error import invalid

Pem = str | os.PathLike[str] | bytes
Token = str | Callable[[], str]


@dataclass(frozen=True, repr=False)
class Settings:
    timeout: float | None
    retries: int
    token: Token | None
    credentials: grpc.ChannelCredentials | None
    server_name: str | None

    def __post_init__(self) -> None:
        if self.timeout is not None and not self.timeout > 0:
            raise invalid("", f"timeout must be a positive number or None, not {self.timeout!r}")

    @property
    def timeout_seconds(self) -> float:
        return math.inf if self.timeout is None else self.timeout

    def metadata(self) -> tuple[tuple[str, str], ...]:
        if self.token is None:
            return ()
        # A token read from a file ends in a newline, and may start with a byte order mark.
        token = (self.token() if callable(self.token) else self.token).strip("\ufeff \t\r\n")
        if not re.fullmatch(r"[!-~]+", token):
            raise invalid("", "the token must be one word of printable ASCII")
        return (("authorization", f"Bearer {token}"),)


def tls_credentials(ca: Pem | None, cert: Pem | None, key: Pem | None) -> grpc.ChannelCredentials:
    if (cert is None) != (key is None):
        raise invalid("", "tls_cert and tls_key go together")
    return grpc.ssl_channel_credentials(
        _read_pem(ca, "tls_ca"), _read_pem(key, "tls_key"), _read_pem(cert, "tls_cert")
    )


def _read_pem(source: Pem | None, field: str) -> bytes | None:
    if source is None:
        return None
    if isinstance(source, str) and "-----BEGIN" in source:
        source = source.encode()
    try:
        pem = source if isinstance(source, bytes) else Path(source).read_bytes()
    except OSError as error:
        raise invalid("BAD_FILE", f"cannot read {field}: {error}") from None
    if b"-----BEGIN" not in pem:
        raise invalid("BAD_FILE", f"{field} is not in PEM format")
    return pem
