"""Tries the examples that are commands or code. Each function takes a Reader and the text."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from google.protobuf import json_format

from segreduce.v1 import reduce_pb2
from tests.e2e.daemon import ROOT, open_channel
from tests.e2e.package.build import BUILD, configure, has_core, run

TORCH_MODEL = """
import torch, segreduce.torch
client = segreduce.Client("localhost:50051")
model = torch.nn.ModuleDict({"bag": torch.nn.EmbeddingBag(10, 4)})
ids, offsets = torch.tensor([1, 2, 3]), torch.tensor([0, 2])
"""
DEVICE_ARRAYS = """
#include <segreduce/core.h>
std::span<float> values, sums, users, items, pooled, floats;
std::span<int> offsets, keys, ids, lengths;
std::span<uint8_t> block;
int64_t rows, width;
void* on_gpu;
cudaStream_t stream;
"""


def shell(reader, command):
    status, output = reader.shell(command)
    assert status == 0, output


def transcript(reader, text):
    _, *steps = re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.M)
    for step in steps:
        command, _, shown = step.partition("\n")
        status, output = reader.shell(command)
        assert output.split() == shown.split(), command
        assert (status != 0) == shown.startswith("segreduce: "), command


def daemon(reader, command):
    log = reader.serve(command.partition("segreduce-server")[2]).log
    assert "matches no name" not in log


def pip(reader, command):
    """Into a folder of its own, from a copy of the sources, with the tools that are here."""
    for tool in ("grpc_tools", "hatchling"):
        pytest.importorskip(tool)
    generated = shutil.ignore_patterns("*_pb2.py*", "__pycache__", "dist")
    for folder in ("client/python", "proto"):
        shutil.copytree(ROOT / folder, reader.folder / folder, ignore=generated)
    offline = "pip install --no-index --no-deps --no-build-isolation --no-compile --target site"
    shell(reader, command.replace("pip install", f"python -m {offline}"))
    assert (reader.folder / "site/segreduce/v1/service_pb2.py").exists()


def grpcurl(reader, command):
    """Sends what grpcurl would."""
    *_, body, _, method = shlex.split(command)
    request = json_format.Parse(body, reduce_pb2.ReduceRequest())
    with open_channel(reader.address) as channel:
        answer = channel.unary_unary("/" + method)(request.SerializeToString())
    assert reduce_pb2.ReduceResponse.FromString(answer).results[0].array.data == bytes([2, 4])


def python(reader, code):
    run(sys.executable, "-c", code.replace("localhost:50051", reader.address))


def pytorch_fragment(reader, code):
    pytest.importorskip("torch")
    python(reader, f"{TORCH_MODEL}{code}assert pooled.shape == (2, 4)")


def cpp_program(_, code):
    """tests/e2e/package builds and runs these files."""
    assert code in [path.read_text() for path in ROOT.glob("tests/e2e/package/consumer/*.cc")]


def need_build_folder():
    """Without one, this may not be a machine that has the libraries' headers."""
    if not (shutil.which("cmake") and (BUILD / "cmake_install.cmake").exists()):
        pytest.skip("needs CMake, and the programs in their build folder")


def cpp_fragments(_, code):
    """Only compiled, since they need a GPU to run."""
    need_build_folder()
    nvcc = shutil.which("nvcc") or pytest.skip("the in-process API needs CUDA's headers")
    folders = (ROOT, ROOT / "core/api/include", Path(nvcc).resolve().parents[1] / "include")
    source = f"{DEVICE_ARRAYS}void Example() {{\n#line 1\n{code}}}"
    compiler = ["c++", "-std=c++20", "-fsyntax-only", *(f"-I{folder}" for folder in folders)]
    run(*compiler, "-xc++", "-", input=source)


def cmake(reader, lines):
    """Generates a project with these lines. tests/e2e/package builds one like it."""
    need_build_folder()
    if "segreduce::core)" in lines and not has_core():
        pytest.skip("segreduce::core needs a build with CUDA")
    project, prefix = reader.folder / "app", reader.folder / "installed"
    shutil.rmtree(project, ignore_errors=True)
    project.mkdir()
    (project / "app.cc").touch()
    start = "cmake_minimum_required(VERSION 3.25)\nproject(app CXX)\nadd_executable(app app.cc)\n"
    (project / "CMakeLists.txt").write_text(start + lines.replace("<url>", ROOT.as_uri()))
    run("cmake", "--install", BUILD, "--component", "development", "--prefix", prefix)
    sources = (f"-Dsegreduce_ROOT={prefix}", f"-DFETCHCONTENT_SOURCE_DIR_SEGREDUCE={ROOT}")
    configure(project, project / "build", *sources, "--no-warn-unused-cli")
