"""What Client and AsyncClient have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import ClassVar

from segreduce._buffers import Buffers
from segreduce._daemon import Daemon
from segreduce._device import Device, decode_device
from segreduce._directory import Directory
from segreduce._handle import BaseBuffer
from segreduce._reducer import Reducer
from segreduce._router import Router
from segreduce._runtime import Runtime
from segreduce._settings import Pem, Settings, Token, tls_credentials
from segreduce.v1 import service_pb2


class BaseClient:
    _runtime: ClassVar[Runtime]
    _buffer_type: ClassVar[type[BaseBuffer]]

    def __init__(
        self,
        address: str | Sequence[str] = "localhost:50051",
        *,
        token: Token | None = None,
        timeout: float | None = 60,
        retries: int = 8,
        tls: bool = False,
        tls_ca: Pem | None = None,
        tls_cert: Pem | None = None,
        tls_key: Pem | None = None,
        tls_server_name: str | None = None,
    ) -> None:
        """Connects on first use.

        Args:
            address: "host:port", or a list of them. A name with several addresses stands for all.
            token: A bearer token, or a function that returns the current one.
            timeout: Seconds for each request, its retries included. A large transfer is many.
            retries: How often to pause and try again when every daemon is unavailable.
            tls: Use TLS. Any of the options below implies it.
            tls_ca: The authorities to trust, as a path or as PEM. By default the public ones.
            tls_cert: The client's certificate, for mutual TLS.
            tls_key: That certificate's key.
            tls_server_name: The name in the daemon's certificate, if it is not the host's.
        """
        secure = tls or any(o is not None for o in (tls_ca, tls_cert, tls_key, tls_server_name))
        credentials = tls_credentials(tls_ca, tls_cert, tls_key) if secure else None
        settings = Settings(timeout, retries, token, credentials, tls_server_name)
        self._address = address
        self._router = Router(Directory(address, settings, self._runtime), settings, self._runtime)
        self._buffers = Buffers(self._router)
        self._reducer = Reducer(
            self._router, lambda handle: self._buffer_type(handle, self._buffers)
        )

    def __repr__(self) -> str:
        return f"segreduce.{type(self).__name__}({self._address!r})"

    async def _devices(self) -> list[Device]:
        async def ask(daemon: Daemon, deadline: float) -> list[Device]:
            response = await daemon.call("ListDevices", service_pb2.ListDevicesRequest(), deadline)
            return [decode_device(device, daemon.address) for device in response.devices]

        answers = await self._router.survey(await self._router.directory.daemons(), ask)
        return [device for devices in answers for device in devices]
