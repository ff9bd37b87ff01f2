"""Segmented reductions on a segreduce daemon.

with segreduce.Client("localhost:50051") as client:
    client.reduce([3, 1, 4, 1, 5], "sum", offsets=[0, 2, 5])  # array([4, 10])
"""

from segreduce._async_client import AsyncBuffer, AsyncClient
from segreduce._call import Call
from segreduce._client import Buffer, Client
from segreduce._device import Device
from segreduce._error import Error

__all__ = ["AsyncBuffer", "AsyncClient", "Buffer", "Call", "Client", "Device", "Error"]
