"""The connection to one daemon. Each method here is a single attempt."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable
from typing import Any

import grpc

from segreduce._error import Error, from_rpc
from segreduce._runtime import Runtime
from segreduce._settings import Settings
from segreduce.v1 import buffer_pb2, reduce_pb2, service_pb2

_SERVICE = service_pb2.DESCRIPTOR.services_by_name["SegreduceService"]
_MESSAGES = {**vars(buffer_pb2), **vars(reduce_pb2), **vars(service_pb2)}
# A stream of one message is the same on the wire as a unary call. Writing that way gives every
# message its own deadline and retry.
_STREAMS = {"ReadBuffer": "unary_stream", "ReduceStream": "stream_stream"}
_CHANNEL_OPTIONS = (
    ("grpc.max_receive_message_length", -1),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, this is how long one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 5_000),
    ("grpc.use_local_subchannel_pool", 1),
)


def closed_error() -> Error:
    return Error(grpc.StatusCode.CANCELLED, "", "the client is closed")


class Daemon:
    def __init__(
        self, address: str, host: str | None, settings: Settings, runtime: Runtime
    ) -> None:
        """`host` is the DNS name that `address` was found under, if any."""
        self.address = address
        self.failed_at = -math.inf
        self._server_name = settings.server_name or host
        self._settings = settings
        self._runtime = runtime
        self._lock = threading.Lock()
        self._channel: Any = None
        self._methods: dict[str, Any] = {}
        self._closed = False

    async def call(self, method: str, request: Any, deadline: float) -> Any:
        try:
            return await self._runtime.result(self._start(method, request, deadline))
        except grpc.RpcError as error:
            raise self._failure(error) from None

    async def stream(
        self, method: str, request: Any, deadline: float, receive: Callable[[Any], None]
    ) -> None:
        try:
            await self._runtime.drain(self._start(method, request, deadline), receive)
        except grpc.RpcError as error:
            raise self._failure(error) from None

    async def close(self) -> None:
        with self._lock:
            self._closed = True
        if self._channel is not None:
            await self._runtime.result(self._channel.close())

    def _failure(self, error: grpc.RpcError) -> Error:
        return closed_error() if self._closed else from_rpc(error, self.address)

    def _start(self, method: str, request: Any, deadline: float) -> Any:
        with self._lock:
            if self._closed:
                raise closed_error()
            if self._channel is None:
                self._connect()
        timeout = None if deadline == math.inf else max(deadline - time.monotonic(), 0)
        metadata = self._settings.metadata()
        try:
            return self._methods[method](request, timeout=timeout, metadata=metadata)
        except ValueError:  # How gRPC says that another thread has just closed the channel.
            if self._closed:
                raise closed_error() from None
            raise

    def _connect(self) -> None:
        options: list[tuple[str, Any]] = list(_CHANNEL_OPTIONS)
        if (credentials := self._settings.credentials) is None:
            self._channel = self._runtime.grpc.insecure_channel(self.address, options)
        else:
            if self._server_name:
                options.append(("grpc.ssl_target_name_override", self._server_name))
            self._channel = self._runtime.grpc.secure_channel(self.address, credentials, options)
        for method in _SERVICE.methods:
            bind = getattr(self._channel, _STREAMS.get(method.name, "unary_unary"))
            self._methods[method.name] = bind(
                f"/{_SERVICE.full_name}/{method.name}",
                request_serializer=_MESSAGES[method.input_type.name].SerializeToString,
                response_deserializer=_MESSAGES[method.output_type.name].FromString,
            )
