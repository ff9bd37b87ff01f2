"""A CMake project outside the checkout uses the client, installed or fetched."""

import re
import shutil
import tarfile
from pathlib import Path

from tests.e2e.daemon import ROOT
from tests.e2e.package.build import BUILD, configure, has_core, needs_build_folder, run

CONSUMER = Path(__file__).parent / "consumer"

pytestmark = needs_build_folder


def build_consumer(folder, *options, target="all"):
    configure(shutil.copytree(CONSUMER, folder / "consumer"), folder / "build", *options)
    run("cmake", "--build", folder / "build", "--target", target)
    return folder / "build"


def test_the_package_works_wherever_it_is_unpacked(daemon, tmp_path):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    [archive] = tmp_path.glob("segreduce-*.tar.gz")
    with tarfile.open(archive) as members:
        prefix = tmp_path / members.getnames()[0].split("/")[0]
    run("tar", "-xf", archive, "-C", tmp_path)

    assert "SERVING" in run(prefix / "bin/segreduce", "--server", daemon.address, "health")
    assert "--listen" in run(prefix / "bin/segreduce-server", "--help")
    for header in (prefix / "include/segreduce/client").rglob("*.h"):
        assert not re.search(r"#include.*(grpc|protobuf|\.pb\.|cuda)", header.read_text()), header

    build = build_consumer(tmp_path, f"-Dsegreduce_ROOT={prefix}")
    assert run(build / "example", daemon.address).split() == ["3", "0", "18"]
    pooled = run(build / "lookup_example", daemon.address)
    assert pooled.split() == ["101", "202", "6", "10", "20", "0"]
    if has_core():
        assert run(build / "in_process") in ("NOT_DEVICE_MEMORY", "BACKEND_UNAVAILABLE")


def test_fetch_content_builds_the_client_alone(daemon, tmp_path):
    repository = tmp_path / "segreduce"
    for folder in ("cmake", "core", "proto", "client/cpp", "client/cli"):
        shutil.copytree(ROOT / folder, repository / folder)
    shutil.copy(ROOT / "CMakeLists.txt", repository)
    settings = ("user.name=test", "user.email=test@localhost", "commit.gpgsign=false")
    git = ["git", "-C", repository, *(word for setting in settings for word in ("-c", setting))]
    run(*git, "init", "--initial-branch", "main")
    run(*git, "add", ".")
    run(*git, "commit", "--message", "Snapshot")

    build = build_consumer(tmp_path, f"-DSEGREDUCE_URL={repository.as_uri()}", target="example")
    assert "CMAKE_CUDA_COMPILER" not in (build / "CMakeCache.txt").read_text()
    assert run(build / "example", daemon.address).split() == ["3", "0", "18"]
