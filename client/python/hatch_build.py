"""Generates segreduce.v1 from the .proto files whenever a wheel is built."""

import re
from importlib import resources
from pathlib import Path
from typing import Any

from grpc_tools import protoc
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# protoc makes its output refuse any protobuf older than itself, which would tie every user to the
# builder's version. The rest of that output uses only calls that protobuf has had since 3.20.
VERSION_CHECK = re.compile(
    r"^from google\.protobuf import runtime_version.*\n"
    r"|^_runtime_version\.ValidateProtobufRuntimeVersion\([^)]*\)\n",
    re.MULTILINE,
)


class StubGenerator(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        # A source archive has its own copy of the protocol.
        protos = root / "proto" if (root / "proto").is_dir() else root.parent.parent / "proto"
        output = root / "src"
        arguments = [
            "protoc",
            f"--proto_path={protos}",
            f"--proto_path={resources.files('grpc_tools') / '_proto'}",
            f"--python_out={output}",
            f"--pyi_out={output}",
            *(str(path) for path in sorted(protos.glob("segreduce/v1/*.proto"))),
        ]
        if protoc.main(arguments) != 0:
            raise RuntimeError(f"protoc could not compile the files in {protos}")
        for module in output.glob("segreduce/v1/*_pb2.py"):
            module.write_text(VERSION_CHECK.sub("", module.read_text()))
