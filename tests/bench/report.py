"""Runs benchmarks, and writes their tables and the chart into the manual."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tests.bench.chart import draw_chart

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "docs/performance.md", ROOT / "docs/measurements.md"


def _output(*command: object) -> str:
    return subprocess.check_output([*map(str, command)], cwd=ROOT, text=True)


def gpu_sums(programs: Path) -> str:
    command = "tests.bench.kernels.gpu", "--bin", programs, "--only", "sums"
    return _output(sys.executable, "-m", *command)


def gpu(programs: Path) -> str:
    return _output(sys.executable, "-m", "tests.bench.kernels.gpu", "--bin", programs)


def gpu_sweep(programs: Path) -> str:
    return _output(sys.executable, "-m", "tests.bench.sweep.gpu", "--bin", programs)


def gpu_keys(programs: Path) -> str:
    return _output(sys.executable, "-m", "tests.bench.keys", "--backend", "cuda")


def host_memory(programs: Path) -> str:
    return _output(sys.executable, "-m", "tests.bench.host_memory")


def cpu(programs: Path) -> str:
    return _output(sys.executable, "-m", "tests.bench.sweep.cpu")


def cpu_lookup(programs: Path) -> str:
    return _output(sys.executable, "-m", "tests.bench.kernels.cpu_lookup", "--bin", programs)


def cpu_keys(programs: Path) -> str:
    return _output(sys.executable, "-m", "tests.bench.keys")


def disk(programs: Path) -> str:
    return _output(sys.executable, "-m", "tests.bench.disk", "--local")


def daemon(programs: Path) -> str:
    return _output(programs / "daemon_bench", programs / "segreduce-server")


def pooling(programs: Path) -> str:
    from tests.e2e.daemon import Daemon  # Reads SEGREDUCE_BIN.

    with Daemon("--memory-limit=8GiB", backend="cuda") as running:
        return _output(
            sys.executable, "-m", "tests.bench.embedding_pooling", "--server", running.address
        )


_ON_A_GPU = gpu_sums, gpu_sweep, gpu, daemon, pooling, gpu_keys, host_memory
PARTS: dict[str, Callable[[Path], str]] = {
    part.__name__: part for part in (*_ON_A_GPU, cpu, cpu_lookup, cpu_keys, disk)
}


def write_part(name: str, text: str) -> None:
    """Each part stands in one of the pages, between two comments that bear its name."""
    (page,) = (page for page in PAGES if f"<!-- {name} -->" in page.read_text("utf-8"))
    before, _, after = re.split(f"<!-- /?{name} -->", page.read_text("utf-8"))
    part = f"<!-- {name} -->\n\n{text.strip()}\n\n<!-- /{name} -->"
    page.write_text(before + part + after, "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    os.environ["SEGREDUCE_BIN"] = str(arguments.bin.resolve())
    for name in arguments.only:
        write_part(name, PARTS[name](arguments.bin.resolve()))
    draw_chart(PAGES[0].read_text("utf-8"), PAGES[0].with_suffix(".svg"))


if __name__ == "__main__":
    main()
