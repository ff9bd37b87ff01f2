"""Prints the speed of the GPU's lookup kernel beside FBGEMM's, as Markdown.

Needs PyTorch with CUDA, and fbgemm-gpu.
"""

import argparse
import ctypes
import itertools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import torch
from torch import Tensor

from tests.bench.kernels import fbgemm
from tests.bench.kernels.harness import GIB, PIECE_BYTES, BenchArray, Harness, describe
from tests.bench.kernels.table import print_table

BATCHES = (64, 512, 8192)
MIXED_WIDTHS = (16, 32, 48, 64, 96, 128, 192, 256)


@dataclass
class Result:
    """Times are in seconds."""

    ids: int
    ours: float
    theirs: float
    limit: float
    planning: float


# By lengths and batch.
Results = dict[tuple[str, int], Result]


def cold_seconds(call: Callable[[], object]) -> float:
    """A long read goes before each run. It empties the cache, and hides the time of the launch."""
    other = torch.zeros(GIB // 4)
    runs = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(9)]
    for start, end in runs:
        other.sum()
        start.record()
        call()
        end.record()
    torch.cuda.synchronize()
    return float(statistics.median(start.elapsed_time(end) for start, end in runs)) / 1e3


def in_our_layout(tables: fbgemm.Tables) -> list[Tensor]:
    """A quantised row becomes its codes, zeros, and an f32 scale and bias."""

    def repack(theirs: Tensor, width: int) -> Tensor:
        code_bytes = width * fbgemm.BITS[tables.kind] // 8
        ours = theirs.new_zeros(len(theirs), fbgemm.padded_row_bytes(code_bytes + 8))
        ours[:, :code_bytes] = theirs[:, 4 : 4 + code_bytes]
        ours.view(torch.float32)[:, -2:] = theirs.view(torch.float16)[:, :2]
        return ours

    return list(map(repack, tables.stored, tables.widths)) if tables.quantized else tables.stored


def touched_bytes(row_bytes: int) -> float:
    """The whole pieces of a row, on average."""
    starts = (row * row_bytes % PIECE_BYTES for row in range(PIECE_BYTES))
    return statistics.fmean(
        start + row_bytes + -(start + row_bytes) % PIECE_BYTES for start in starts
    )


def measure(harness: Harness, tables: fbgemm.Tables) -> Results:
    stored, count = in_our_layout(tables), len(tables.widths)
    dtype, storage = ("f32", tables.kind) if tables.quantized else (tables.kind, "plain")
    described = (BenchArray * count)(
        *(
            BenchArray(dtype.encode(), table.data_ptr(), tables.rows, width)
            for table, width in zip(stored, tables.widths, strict=True)
        )
    )
    row_bytes = torch.tensor([touched_bytes(table.shape[1]) for table in stored])

    def run(lengths: str, batch: int) -> Result:
        ids, offsets = fbgemm.random_request(count, tables.rows, lengths, batch)
        on_host, pooled = offsets.cpu(), torch.full([batch, sum(tables.widths)], -1.0)
        operands = (ctypes.byref(describe(array)) for array in (ids, on_host))
        planning = harness.ours.PrepareLookup(
            described, count, storage.encode(), *operands, ctypes.c_void_p(pooled.data_ptr())
        )
        ours = cold_seconds(harness.ours.Lookup)
        theirs = cold_seconds(lambda: tables.pool(ids, offsets))
        # FBGEMM's f32 sums drift in long bags.
        torch.testing.assert_close(pooled, tables.pool(ids, offsets), rtol=1e-3, atol=0)
        moved = float((offsets[::batch].diff() * row_bytes).sum())
        moved += ids.nbytes + offsets.nbytes + pooled.nbytes
        return Result(len(ids), ours, theirs, moved / harness.bytes_per_ms / 1e3, planning)

    return {case: run(*case) for case in itertools.product(fbgemm.LENGTHS, BATCHES)}


def details(result: Result) -> Sequence[str]:
    times = result.ours, result.theirs, result.limit, result.planning
    ratios = f"{result.theirs / result.ours:.2f}x", f"{result.limit / result.ours:.0%}"
    return *(f"{seconds * 1e6:,.1f}" for seconds in times), *ratios


def summary(results: Results) -> Sequence[str]:
    ones, poisson, skewed = ([results[name, b] for b in BATCHES] for name in fbgemm.LENGTHS)
    ratios = [[r.theirs / r.ours for r in each] for each in (ones, poisson, skewed)]
    ratios.append([s.ours / s.ids / (p.ours / p.ids) for s, p in zip(skewed, poisson, strict=True)])
    shares = (f"{each[-1].limit / each[-1].ours:.0%}" for each in (ones, poisson))
    return *(f"{geometric_mean(each):.2f}x" for each in ratios), *shares


def report(harness: Harness, title: str, rows: int, widths: Sequence[int]) -> None:
    kinds = {kind: measure(harness, fbgemm.Tables(kind, rows, widths)) for kind in fbgemm.BITS}
    header = ["Rows", "Lengths", "Batch", "Ours", "FBGEMM", "Limit", "Planning on the host"]
    print_table(
        f"Sums over {title}; only ours checks the ids (µs)",
        [*header, "Against FBGEMM", "Share"],
        ((kind, *case, *details(r)) for kind, each in kinds.items() for case, r in each.items()),
    )
    header = ["Rows", *(f"Against FBGEMM, {lengths}" for lengths in fbgemm.LENGTHS)]
    header += ["Time for an id, log-normal over Poisson"]
    print_table(
        "The same, averaged over the batches",
        [*header, *(f"Share at {BATCHES[-1]:,}, {name}" for name in list(fbgemm.LENGTHS)[:2])],
        ((kind, *summary(results)) for kind, results in kinds.items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--rows", type=int, default=1_000_000, help="mixed tables have a tenth")
    fbgemm.add_flag(parser)
    flags = parser.parse_args()
    fbgemm.load(flags.fbgemm)
    torch.set_default_device("cuda")
    torch.manual_seed(1)
    harness = Harness(flags.bin.resolve())
    harness.ours.PrepareLookup.restype = ctypes.c_double
    print(f"{torch.cuda.get_device_name()}; the limit is {harness.bytes_per_ms / 1e6:.0f} GB/s.\n")
    report(harness, f"26 tables of {flags.rows:,} x 128", flags.rows, [128] * 26)
    rows = flags.rows // 10
    report(harness, f"200 tables of {rows:,} rows, 16 to 256 wide", rows, MIXED_WIDTHS * 25)


if __name__ == "__main__":
    main()
