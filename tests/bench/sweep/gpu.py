"""Prints the GPU kernels' share of the limit on drawn cases, as Markdown. Needs PyTorch with CUDA.

Every result is checked. The time of a gather includes the check of its indices.
"""

import argparse
import sys
from pathlib import Path

import torch
from torch import Tensor

from tests.bench.kernels.harness import (
    DTYPES,
    GIB,
    PIECE_BYTES,
    Harness,
    Job,
    empty,
    random_offsets,
    random_values,
)
from tests.bench.kernels.reference import WEIGHT_RESOLUTION
from tests.bench.kernels.shapes import SHAPES
from tests.bench.kernels.table import print_table
from tests.bench.sweep.cases import FLOATS, Case, draw_case, summarize

_MOST_SEGMENTS = 1 << 28


def _values(case: Case) -> Tensor:
    values = random_values(case.dtype, case.width)
    if case.op == "prod":
        unit = torch.rand(values.shape, device="cuda")
        values.fill_(1)
        if not case.dtype.startswith("u"):
            values.masked_fill_(unit < 0.5, -1)
        values.masked_fill_(unit < 2e-6, 2)
        if case.dtype in FLOATS:
            values.masked_fill_(unit < 1e-6, 0.5)
    if case.skip_nan:
        values.masked_fill_(torch.rand(values.shape, device="cuda") < 0.05, torch.nan)
    return values[case.first_row :]


def draw_job(case: Case, seed: int) -> Job:
    """On 1 GiB of values, of which a gather touches about as much."""
    torch.manual_seed(seed)
    values = _values(case)
    items = GIB // (values[0].nbytes + PIECE_BYTES) if case.gathered else len(values)
    items = min(items, int(_MOST_SEGMENTS * SHAPES[case.shape].least_mean))
    offsets = random_offsets(case.shape, items, seed)
    if case.form == "fixed_length":
        length = max(items // (len(offsets) - 1), 1)
        offsets = torch.arange(0, items + 1, length, device="cuda")
        items = int(offsets[-1])
    job = Job(values, offsets, [case.op], case.form, skip_nan=case.skip_nan, dtype=case.dtype)
    if case.gathered:
        job.indices = empty(items, torch.int32).random_(len(values))
    else:
        job.values = values[:items]
    if case.form == "ranges":
        job.order = torch.randperm(len(offsets) - 1, device="cuda")
    if case.weighted:
        weights = empty(items, torch.promote_types(DTYPES[case.dtype], torch.float32))
        job.weights = weights.random_(1, WEIGHT_RESOLUTION) / WEIGHT_RESOLUTION
    return job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--first-seed", type=int, default=5000)
    parser.add_argument("--cases", type=int, default=300)
    flags = parser.parse_args()
    harness = Harness(flags.bin.resolve())
    rate = harness.bytes_per_ms / 1e6
    print(f"{torch.cuda.get_device_name()}, whose limit is {rate:,.0f} GB/s.\n")

    shares = []
    for seed in range(flags.first_seed, flags.first_seed + flags.cases):
        case = draw_case(seed)
        share = harness.measure(draw_job(case, seed), PIECE_BYTES).share
        print(seed, case, f"{share:.0%}", sep="\t", file=sys.stderr)
        shares.append((case, share))
    print_table(
        "Drawn cases (share of the limit)",
        ["Cases", "Count", "Average", "5th percentile", "Worst"],
        summarize(shares, "{:.0%}"),
    )
    worst = sorted(shares, key=lambda pair: pair[1])[:5]
    print_table("The worst of them", ["Case", "Share"], ((c, f"{s:.0%}") for c, s in worst))


if __name__ == "__main__":
    main()
