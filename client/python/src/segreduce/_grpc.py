"""A daemon's connection over gRPC."""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import grpc

from segreduce import _fork
from segreduce._address import Endpoint
from segreduce._array import Array
from segreduce._error import (
    Error,
    NoDaemonError,
    UnreachableError,
    blaming_no_token,
    closed_error,
    from_wire,
    unreachable,
)
from segreduce._runtime import Loop, Runtime
from segreduce._settings import Settings
from segreduce._wire import (
    RESPONSES,
    SERVICE,
    Answered,
    Data,
    Receiver,
    Request,
    as_request,
    decode,
    encode,
    nested,
)
from segreduce.v1 import reduce_pb2

_PIECE_BYTES = 2 << 20
# A stream of one message is the same on the wire as a unary call. Writing that way gives every
# message its own deadline and retry.
_STREAMS = {"ReadBuffer": "unary_stream", "ReduceStream": "stream_stream"}
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 20_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    ("grpc.use_local_subchannel_pool", 1),
)
_LONGEST_TIMEOUT_SECONDS = 1e9  # gRPC takes a far longer one for a deadline in the past.


class _Channel:
    def __init__(self, endpoint: Endpoint, settings: Settings, module: Any, loop: Loop) -> None:
        options: list[tuple[str, Any]] = [*_CHANNEL_OPTIONS]
        options.append(("grpc.enable_http_proxy", int(endpoint.by_proxy)))
        tls = settings.tls
        if authority := (tls and tls.server_name) or endpoint.authority:
            options.append(("grpc.default_authority", authority))
        if tls is None:
            self.channel = module.insecure_channel(endpoint.target, options)
        else:
            credentials = grpc.ssl_channel_credentials(tls.ca, tls.key, tls.cert)
            self.channel = module.secure_channel(endpoint.target, credentials, options)
        self.methods = {
            method.name: getattr(self.channel, _STREAMS.get(method.name, "unary_unary"))(
                f"/{SERVICE.full_name}/{method.name}",
                request_serializer=lambda request: encode(as_request(request)),
            )
            for method in SERVICE.methods
        }
        if loop is not None:
            _fork.busy.append(None)
            weakref.finalize(self, _fork.busy.pop)


class GrpcConnection:
    """Has a channel for each event loop, since asyncio's channels serve only their first."""

    def __init__(self, endpoint: Endpoint, settings: Settings, runtime: Runtime) -> None:
        self._endpoint = endpoint
        self._settings = settings
        self._runtime = runtime
        self._lock = threading.Lock()
        self._channels: dict[Loop, _Channel] = {}
        self._closed = False
        _connections.add(self)

    async def call(
        self, method: str, request: Any, deadline: float, receive: Receiver | None = None
    ) -> Any:
        _fork.busy.append(None)
        try:
            encoded = await self._runtime.result(self._start(method, request, deadline))
        except grpc.RpcError as error:
            raise self._failure(error) from None
        finally:
            _fork.busy.pop()
        response, data = decode(RESPONSES[method], encoded)
        return response if receive is None else receive(response, data)

    async def reduce_each(
        self, requests: Mapping[int, Request], deadline: float, receive: Answered
    ) -> None:
        def numbered(position: int, request: Request) -> Request:
            envelope = reduce_pb2.ReduceStreamRequest(id=position)
            return nested(request, envelope.CALL_FIELD_NUMBER, envelope)

        def unwrap(answer: reduce_pb2.ReduceStreamResponse, data: Sequence[Data]) -> None:
            if answer.HasField("response"):
                return receive(answer.id, answer.response, data)
            failure = answer.failure
            receive(answer.id, from_wire(failure.code, failure.reason, failure.message), ())

        calls = map(numbered, requests, requests.values())
        await self._stream("ReduceStream", calls, deadline, unwrap)

    async def read(self, request: Request, deadline: float, receive: Receiver) -> None:
        await self._stream("ReadBuffer", request, deadline, receive)

    async def shared_bytes(self, size: int, deadline: float) -> Array | None:
        return None

    def piece_bytes(self, array: Array) -> int:
        return _PIECE_BYTES

    async def close(self) -> None:
        with self._lock:
            self._closed = True
            channels, self._channels = self._channels, {}
        for loop, opened in channels.items():
            await self._runtime.close(opened.channel, loop)

    async def _stream(self, method: str, request: Any, deadline: float, receive: Receiver) -> None:
        _fork.busy.append(None)
        try:
            await self._runtime.drain(
                self._start(method, request, deadline),
                lambda encoded: receive(*decode(RESPONSES[method], encoded)),
            )
        except grpc.RpcError as error:
            raise self._failure(error) from None
        finally:
            _fork.busy.pop()

    def _start(self, method: str, request: Any, deadline: float) -> Any:
        loop = self._runtime.loop()
        channel = self._channels.get(loop) or self._open(loop)
        seconds = min(max(deadline - time.monotonic(), 0), _LONGEST_TIMEOUT_SECONDS)
        token = self._settings.current_token()
        try:
            return channel.methods[method](
                request,
                timeout=None if deadline == math.inf else seconds,
                metadata=(("authorization", f"Bearer {token}"),) if token else (),
            )
        except (ValueError, grpc.aio.UsageError):  # Another thread has just closed the channel.
            if self._closed:
                raise closed_error() from None
            raise

    def _open(self, loop: Loop) -> _Channel:
        with self._lock:
            if self._closed:
                raise closed_error()
            if self._endpoint.target is None:
                raise unreachable(NoDaemonError, self._endpoint.label, "its name does not resolve")
            if loop not in self._channels:
                _fork.before_connecting(self._runtime.grpc)
                live = {k: c for k, c in self._channels.items() if not (k and k.is_closed())}
                live[loop] = _Channel(self._endpoint, self._settings, self._runtime.grpc, loop)
                self._channels = live
            return self._channels[loop]

    def _failure(self, error: Any) -> Error:
        if self._closed:
            return closed_error()
        code, message = error.code(), error.details() or ""
        reason = dict(tuple(error.trailing_metadata() or ())).get("segreduce-reason")
        if reason is not None:
            refusal = Error(code, str(reason), message)
            return blaming_no_token(refusal) if self._settings.token is None else refusal
        # gRPC reports a connection that breaks in mid-call with any of these.
        if code.name in ("UNAVAILABLE", "UNKNOWN", "INTERNAL", "CANCELLED"):
            refused = "connection refused" in message.lower() and not self._endpoint.by_proxy
            kind = NoDaemonError if refused else UnreachableError
            return unreachable(kind, self._endpoint.label, message)
        return Error(code, "", f"{message} (calling {self._endpoint.label})")

    def _start_afresh(self) -> None:
        _fork.abandon(self._channels)
        self._channels = {}
        self._lock = threading.Lock()


_connections: weakref.WeakSet[GrpcConnection] = weakref.WeakSet()


def _in_child() -> None:
    for connection in _connections:
        connection._start_afresh()


_fork.on_fork(_in_child)
