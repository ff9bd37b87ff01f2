"""Runs benchmarks, and writes their tables and the chart into docs/performance.md."""

import argparse
import os
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from tests.bench.chart import draw_chart

ROOT = Path(__file__).parents[2]
PAGE = ROOT / "docs/performance.md"


def _output(*command: object) -> str:
    return subprocess.check_output([*map(str, command)], cwd=ROOT, text=True)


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


_ON_A_GPU = gpu_sweep, gpu, daemon, pooling, gpu_keys, host_memory
PARTS: dict[str, Callable[[Path], str]] = {
    part.__name__: part for part in (*_ON_A_GPU, cpu, cpu_lookup, cpu_keys, disk)
}


def replace_part(page: str, name: str, text: str) -> str:
    """Each part of the page stands between two comments that bear its name."""
    before, _, after = re.split(f"<!-- /?{name} -->", page)
    return f"{before}<!-- {name} -->\n\n{text.strip()}\n\n<!-- /{name} -->{after}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--only", nargs="*", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    os.environ["SEGREDUCE_BIN"] = str(arguments.bin.resolve())
    for name in arguments.only:
        text = PARTS[name](arguments.bin.resolve())
        PAGE.write_text(replace_part(PAGE.read_text("utf-8"), name, text), "utf-8")
    draw_chart(PAGE.read_text("utf-8"), PAGE.with_suffix(".svg"))


if __name__ == "__main__":
    main()
