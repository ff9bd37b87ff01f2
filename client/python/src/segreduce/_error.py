"""The one exception that the package raises."""

from __future__ import annotations

from typing import Any

import grpc

_CODES = {code.value[0]: code for code in grpc.StatusCode}


class Error(Exception):
    """A failed call, whether the daemon or the client refused it.

    `reason` is a stable name such as "OFFSETS_DECREASE", or the name of `code` where there is none.
    """

    __module__ = "segreduce"

    def __init__(self, code: grpc.StatusCode, reason: str, message: str) -> None:
        super().__init__(code, reason, message)
        self.code = code
        self.reason = reason or code.name
        self.message = message

    def __str__(self) -> str:
        return f"{self.reason}: {self.message}"


class UnreachableError(Error):
    """The connection failed, so the daemon gave no verdict."""


def invalid(reason: str, message: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, reason, message)


def from_wire(code: int, reason: str, message: str) -> Error:
    return Error(_CODES.get(code, grpc.StatusCode.UNKNOWN), reason, message)


def from_rpc(error: Any, address: str) -> Error:
    code, message = error.code(), error.details() or ""
    reason = dict(tuple(error.trailing_metadata() or ())).get("segreduce-reason")
    if reason is not None:
        return Error(code, str(reason), message)
    # gRPC reports a connection that breaks in mid-call with any of these.
    if code.name in ("UNAVAILABLE", "UNKNOWN", "INTERNAL", "CANCELLED"):
        message = f"cannot reach the daemon at {address}: {message}"
        return UnreachableError(grpc.StatusCode.UNAVAILABLE, "", message)
    return Error(code, "", f"{message} (calling {address})")
