"""The manual's examples run as they are printed."""

import os
import re
import sys

import pytest
from google.protobuf import json_format

from segreduce.v1 import reduce_pb2
from tests.e2e.daemon import BIN, open_channel
from tests.python.test_package import ROOT, run

PAGES = ["README.md", "docs/python.md", "docs/lookup.md", "docs/keys.md", "docs/storage.md"]
MODEL = """
import torch, segreduce.torch
client = segreduce.Client("localhost:50051")
model = torch.nn.ModuleDict({"bag": torch.nn.EmbeddingBag(10, 4)})
ids, offsets = torch.tensor([1, 2, 3]), torch.tensor([0, 2])
"""


def blocks(page, language):
    found = re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M)
    assert found
    return found


def run_python(parts, daemon):
    run(sys.executable, "-c", "\n".join(parts).replace("localhost:50051", daemon.address))


@pytest.mark.parametrize("page", PAGES)
def test_the_python_code(page, start_daemon, tmp_path):
    run_python(blocks(page, "python"), start_daemon("--state-dir", tmp_path / "state"))


def test_the_fragment_of_a_pytorch_model(daemon):
    pytest.importorskip("torch")
    run_python([MODEL, *blocks("docs/lookup.md", "py"), "assert pooled.shape == (2, 4)"], daemon)


def test_the_pipelines_of_the_command_line(start_daemon, tmp_path):
    script = "".join(block for block in blocks("docs/cli.md", "sh") if "| segreduce" in block)
    settings = {"PATH": f"{BIN}:{os.environ['PATH']}", "SEGREDUCE_SERVER": start_daemon().address}
    printed = run("bash", "-eo", "pipefail", "-c", script, cwd=tmp_path, env=os.environ | settings)
    assert printed.split()[:2] == ["55", "155"]
    assert printed.endswith("202605\t2\t1.5\t1\n202606\t1\t4\t1\n1.5\n1.5\n4\n")


def test_the_request_for_grpcurl(daemon):
    (command,) = blocks("docs/api.md", "sh")
    _, body, rest = command.split("'")
    request = json_format.Parse(body, reduce_pb2.ReduceRequest())
    with open_channel(daemon.address) as channel:
        answer = channel.unary_unary("/" + rest.split()[-1])(request.SerializeToString())
    assert reduce_pb2.ReduceResponse.FromString(answer).results[0].array.data == bytes([2, 4])
