"""The one exception that the package raises, and what a failure says about the daemon."""

from __future__ import annotations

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


class KeywordError(Error, TypeError):
    """An option that does not exist, for which Python programs expect a TypeError."""


class UnreachableError(Error):
    """The connection failed, so the daemon gave no verdict."""


class NoDaemonError(UnreachableError):
    """Nothing listens at the address, or there is no such address."""


def invalid(reason: str, message: str) -> Error:
    return Error(grpc.StatusCode.INVALID_ARGUMENT, reason, message)


def unreachable(kind: type[UnreachableError], label: str, cause: str) -> Error:
    return kind(grpc.StatusCode.UNAVAILABLE, "", f"cannot reach the daemon at {label}: {cause}")


def closed_error() -> Error:
    return Error(grpc.StatusCode.CANCELLED, "", "the client is closed")


def blaming_no_token(error: Error) -> Error:
    """For a client that has none. The daemon cannot say where a token would have come from."""
    if error.reason != "BAD_TOKEN":
        return error
    message = (
        "the daemon needs a token, and this client has none; pass token=, "
        "since SEGREDUCE_TOKEN is read only by a client that is given no address"
    )
    return Error(error.code, error.reason, message)


def blaming_age(error: Error, feature: str) -> Error:
    """A daemon refuses a method or an arm that it does not know in words that hide the cause."""
    if error.code != grpc.StatusCode.UNIMPLEMENTED and error.reason != "MISSING_FIELD":
        return error
    return invalid("UNSUPPORTED", f"the daemon is too old for {feature}: {error.message}")


def from_wire(code: int, reason: str, message: str) -> Error:
    return Error(_CODES.get(code, grpc.StatusCode.UNKNOWN), reason, message)


def is_missing(error: Error) -> bool:
    return error.code == grpc.StatusCode.NOT_FOUND


def is_transient(error: Error) -> bool:
    return error.code == grpc.StatusCode.UNAVAILABLE


def is_late(error: Error) -> bool:
    return error.code == grpc.StatusCode.DEADLINE_EXCEEDED


def is_gone(error: Error) -> bool:
    """Whether the daemon will take no other call either."""
    return isinstance(error, UnreachableError) or error.reason == "DRAINING"


def has_stopped(error: Error) -> bool:
    """Whether its buffers are gone too. A daemon that is only cut off still has them."""
    return isinstance(error, NoDaemonError) or error.reason == "DRAINING"


def is_in_doubt(error: BaseException) -> bool:
    """Whether the request, or an earlier attempt at it, may have been applied."""
    return not isinstance(error, Error) or error.code.name in (
        "UNAVAILABLE",
        "DEADLINE_EXCEEDED",
        "CANCELLED",
    )
