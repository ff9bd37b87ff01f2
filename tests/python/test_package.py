"""The package installs outside the checkout, and there runs the examples."""

import os
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DOWNLOADING_EXAMPLE = ROOT / "client/python/examples/sentence_pooling.py"
EXAMPLES = sorted(set(DOWNLOADING_EXAMPLE.parent.glob("*.py")) - {DOWNLOADING_EXAMPLE})
needs_build_tools = pytest.mark.skipif(
    not all(map(find_spec, ["build", "grpc_tools", "hatchling"])),
    reason="building the package needs build, grpcio-tools and hatchling",
)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def repository(tmp_path):
    """The package's sources as a clone has them, without generated files."""
    generated = shutil.ignore_patterns("*_pb2.py*", "__pycache__", "dist")
    for folder in ("client/python", "proto"):
        shutil.copytree(ROOT / folder, tmp_path / "repository" / folder, ignore=generated)
    shutil.copy(ROOT / ".gitignore", tmp_path / "repository")
    return tmp_path / "repository"


def install_and_run_examples(requirement, site, address):
    offline = ["--no-index", "--no-deps", "--no-build-isolation"]
    run(sys.executable, "-m", "pip", "install", *offline, "--target", site, requirement)
    outside = {"cwd": site.parent, "env": {**os.environ, "PYTHONPATH": str(site)}}
    probe = "import segreduce, sys; print(segreduce.__file__, *sys.modules)"
    location, *modules = run(sys.executable, "-c", probe, **outside).split()
    assert Path(location).is_relative_to(site)
    assert not {"pandas", "polars", "pyarrow", "torch", "tqdm"} & set(modules)
    assert (site / "segreduce/py.typed").exists()
    assert "runtime_version" not in (site / "segreduce/v1/service_pb2.py").read_text()
    assert len(EXAMPLES) == 4
    for example in EXAMPLES:
        assert run(sys.executable, example, address, **outside)


@needs_build_tools
def test_a_wheel_built_from_the_source_archive(repository, tmp_path, daemon):
    package = repository / "client/python"
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, package)
    shutil.rmtree(repository)
    (wheel,) = tmp_path.glob("segreduce-*-py3-none-any.whl")
    install_and_run_examples(wheel, tmp_path / "site", daemon.address)


@needs_build_tools
def test_an_install_from_git(repository, tmp_path, daemon):
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@invalid"]
    run(*git, "init")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message", "Add the sources")
    url = f"git+{repository.as_uri()}#subdirectory=client/python"
    install_and_run_examples(url, tmp_path / "site", daemon.address)


def test_the_example_on_a_real_table(daemon):
    hub = pytest.importorskip("huggingface_hub")
    try:
        hub.hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "tokenizer.json")
    except OSError as error:
        pytest.skip(f"the model cannot be downloaded: {error}")
    report = run(sys.executable, DOWNLOADING_EXAMPLE, daemon.address)
    f32, int8, int4 = map(float, re.findall(r"([\d.]+)%", report))
    assert f32 == 0 < int8 < 2 < int4 < 20
