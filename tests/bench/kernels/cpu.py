"""Prints the CPU backend's speed, beside NumPy's, as Markdown."""

import argparse
import ctypes
import os
import re
import statistics
import timeit
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tests.bench.kernels.shapes import SHAPES, draw_offsets
from tests.bench.kernels.table import print_table


def _median_ms(call: Callable[[], object]) -> float:
    return 1000 * statistics.median(timeit.repeat(call, number=1, repeat=4)[1:])


def _rows(module: ctypes.CDLL, items: int) -> Iterator[Sequence[object]]:
    random = np.random.default_rng(1)
    values = random.random(items, dtype=np.float32)
    running = np.concatenate([[0], values.cumsum(dtype=np.float64)])  # Exact: multiples of 2^-24.
    module.Prepare.restype = ctypes.c_bool
    ratios = []
    for shape in SHAPES:
        offsets = draw_offsets(shape, items, random.random).astype(np.int32)
        sums = np.full(len(offsets) - 1, np.nan, dtype=np.float32)
        sizes = ctypes.c_int64(items), ctypes.c_int64(len(sums))
        if not module.Prepare(values.ctypes, sizes[0], offsets.ctypes, sizes[1]):
            raise AssertionError(f"{shape} was refused")
        ours = _median_ms(partial(module.Reduce, sums.ctypes))
        np.testing.assert_allclose(sums, np.diff(running[offsets]), rtol=1e-5)
        numpy = _median_ms(partial(np.add.reduceat, values, offsets[:-1].astype(np.intp), out=sums))
        ratios.append(numpy / ours)
        yield shape, f"{ours:.1f}", f"{numpy:.1f}", f"{ratios[-1]:.2f}x"
    yield "**average**", "", "", f"{statistics.geometric_mean(ratios):.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--items", type=int, default=1 << 28)
    arguments = parser.parse_args()

    model = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1]
    print(
        f"{', '.join([*model, ''])}{len(os.sched_getaffinity(0))} cores; NumPy {np.__version__}.\n"
    )
    module = ctypes.CDLL(str(arguments.bin.resolve() / "cpu_bench.so"))
    print_table(
        f"f32 sum of {arguments.items:,} values, i32 offsets (ms)",
        ["Shape", "Ours", "`numpy.add.reduceat`", "Against it"],
        _rows(module, arguments.items),
    )


if __name__ == "__main__":
    main()
