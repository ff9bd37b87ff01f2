"""Times drawn cases on a CPU daemon, beside the best of NumPy and PyTorch. Prints Markdown.

Operands are resident and results are kept. Every result is checked. SEGREDUCE_BIN names the folder
of the programs.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch

import segreduce
from tests.bench.kernels.cpu_module import describe_machine
from tests.bench.kernels.shapes import SHAPES
from tests.bench.kernels.table import print_table
from tests.bench.sweep.cases import FLOATS, Case, Operands, draw_case, draw_operands, summarize
from tests.bench.sweep.with_numpy import WithNumpy
from tests.bench.sweep.with_pytorch import with_pytorch
from tests.e2e.daemon import Daemon

_SECONDS = 0.15  # For each contender, unless one call takes longer.


class Timing(NamedTuple):
    case: Case
    ours: float
    numpy: float
    pytorch: float  # Infinite if it has no such call.

    def ratio(self) -> float:
        return min(self.numpy, self.pytorch) / self.ours


def _milliseconds(call: Callable[[], object]) -> float:
    """The best of several calls. A result is dropped outside its time."""
    times: list[float] = []
    while sum(times) < _SECONDS:
        begin = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - begin)
        if isinstance(result, segreduce.Buffer):
            result.delete()
        del result
    return 1000 * min(times)


def _check(case: Case, operands: Operands, result: Any) -> None:
    reference = WithNumpy(case, operands, exact=True)
    expected, found = reference(), result[reference.segments]
    if case.dtype not in FLOATS and expected.dtype.kind != "f":
        np.testing.assert_array_equal(found, expected, str(case))
        return
    if case.skip_nan and case.op in ("min", "max"):  # Where all are NaN, NumPy keeps that.
        expected[np.isnan(expected)] = np.inf if case.op == "min" else -np.inf
    # A mean of signed integers may cancel, so its bound is that of the items.
    slack = 1e-12 * float(operands.values.max()) if case.dtype not in FLOATS else 0
    np.testing.assert_allclose(found.astype(np.float64), expected, 2e-5, slack, err_msg=str(case))


def _time(client: segreduce.Client, case: Case, elements: int, seed: int) -> Timing:
    operands = draw_operands(case, elements, seed)
    with ExitStack() as buffers:

        def resident(operand: Any) -> Any:
            if isinstance(operand, tuple):
                return tuple(map(resident, operand))
            if isinstance(operand, np.ndarray):
                return buffers.enter_context(client.upload(operand))
            return operand

        values = resident(operands.stored)[case.first_row :]
        options: dict[str, Any] = {
            case.form: resident(operands.segments(case.form)),
            "indices": resident(operands.indices),
            "weights": resident(operands.weights),
        }

        def call() -> segreduce.Buffer:
            return client.reduce(values, case.op, keep=True, skip_nan=case.skip_nan, **options)

        _check(case, operands, buffers.enter_context(call()).read())
        ours = _milliseconds(call)
    pytorch = min(map(_milliseconds, with_pytorch(case, operands)), default=float("inf"))
    timing = Timing(case, ours, _milliseconds(WithNumpy(case, operands)), pytorch)
    print(seed, *_row(timing), sep="\t", file=sys.stderr)
    return timing


def _row(timing: Timing) -> Sequence[object]:
    times = (f"{ms:.1f}" if np.isfinite(ms) else "" for ms in timing[1:])
    return timing.case, *times, f"{timing.ratio():.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, default=4000)
    parser.add_argument("--cases", type=int, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", help="only these, and no f32 sums")
    parser.add_argument("--elements", type=int, default=1 << 24, help="of each drawn case")
    flags = parser.parse_args()
    seeds = flags.seeds or range(flags.first_seed, flags.first_seed + flags.cases)

    print(f"{describe_machine()}; NumPy {np.__version__}, PyTorch {torch.__version__}.\n")
    with (
        Daemon("--memory-limit=8GiB", backend="cpu") as daemon,
        segreduce.Client(daemon.address) as client,
    ):
        if not flags.seeds:
            elements = 4 * flags.elements
            sums = [_time(client, Case("f32", "sum", shape), elements, 1) for shape in SHAPES]
            ratios = [each.numpy / each.ours for each in sums]
            rows = [(t.case.shape, t.ours, t.numpy, f"{t.numpy / t.ours:.2f}x") for t in sums]
            print_table(
                f"f32 sum of {elements:,} values, through the daemon (ms)",
                ["Shape", "Ours", "`numpy.add.reduceat`", "Against it"],
                [*rows, ("**average**", "", "", f"{statistics.geometric_mean(ratios):.2f}x")],
            )
        timings = [_time(client, draw_case(seed), flags.elements, seed) for seed in seeds]
    print_table(
        f"Drawn cases of {flags.elements:,} values, against the better of NumPy and PyTorch",
        ["Cases", "Count", "Average", "5th percentile", "Worst"],
        summarize([(timing.case, timing.ratio()) for timing in timings], "{:.2f}x"),
    )
    print_table(
        "The worst of them (ms)",
        ["Case", "Ours", "NumPy", "PyTorch", "Against the better"],
        map(_row, sorted(timings, key=Timing.ratio)[:5]),
    )


if __name__ == "__main__":
    main()
