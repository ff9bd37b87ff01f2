"""Reduces drawn from a seed: any type, width, operation, form and family of lengths."""

import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tests.bench.kernels.shapes import SHAPES, draw_offsets

Array = NDArray[Any]

FLOATS: dict[str, Any] = {"f16": "f2", "bf16": ml_dtypes.bfloat16, "f32": "f4", "f64": "f8"}
TYPES = FLOATS | {f"{kind}{8 * size}": f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)}
OPS = ("sum", "prod", "min", "max", "argmin", "argmax", "mean", "var", "std", "count")
FORMS = ("offsets", "lengths", "ranges", "fixed_length")


@dataclass(frozen=True)
class Case:
    dtype: str
    op: str
    shape: str
    width: int = 1
    form: str = "offsets"
    skip_nan: bool = False
    gathered: bool = False
    weighted: bool = False
    first_row: int = 0  # Of the slice that is reduced.

    def __str__(self) -> str:
        flags = [name for name in ("skip_nan", "gathered", "weighted") if getattr(self, name)]
        return ", ".join([f"{self.dtype} x {self.width}", self.op, self.shape, self.form, *flags])


@dataclass
class Operands:
    stored: Array  # The values, after the rows that the slice leaves out.
    values: Array
    begins: Array
    ends: Array
    indices: Array | None
    weights: Array | None

    def segments(self, form: str) -> Any:
        """The argument of that name."""
        if form == "ranges":
            return self.begins, self.ends
        if form == "offsets":
            return np.append(self.begins, self.ends[-1])
        return self.ends - self.begins if form == "lengths" else int(self.ends[0])


def draw_case(seed: int) -> Case:
    random = np.random.default_rng(seed)

    def pick(choices: Any) -> str:
        return str(random.choice(list(choices)))

    # Half of the cases are floating, a fifth have one column, and other widths are as often odd.
    dtype = pick(FLOATS if random.random() < 0.25 else TYPES)
    op = pick(OPS if dtype in FLOATS else OPS[:-1])
    width = int(2 ** random.uniform(0, 9)) * 2 + int(random.integers(2))
    return Case(
        dtype,
        op,
        pick(SHAPES),
        1 if random.random() < 0.2 else width,
        pick(FORMS),
        skip_nan=dtype in FLOATS and (op == "count" or random.random() < 0.3),
        gathered=random.random() < 0.3,
        weighted=dtype in FLOATS and op in ("sum", "mean") and random.random() < 0.4,
        first_row=int(random.integers(4)),
    )


def summarize(figures: Sequence[tuple[Case, float]], style: str) -> Iterator[Sequence[object]]:
    """The count, average, 5th percentile and worst of each group of cases."""
    groups: dict[str, Callable[[Case], bool]] = {
        "One column": lambda case: case.width == 1,
        "2 to 15 columns": lambda case: 1 < case.width < 16,
        "More columns": lambda case: case.width >= 16,
        "Gathered": lambda case: case.gathered,
        "**All**": lambda case: True,
    }
    for label, belongs in groups.items():
        if own := [figure for case, figure in figures if belongs(case)]:
            cells = statistics.geometric_mean(own), np.percentile(own, 5), min(own)
            yield label, len(own), *map(style.format, cells)


def _values(case: Case, rows: int, random: np.random.Generator) -> Array:
    shape = (rows, case.width) if case.width > 1 else (rows,)
    dtype = np.dtype(TYPES[case.dtype])
    if case.dtype not in FLOATS:
        bits = random.integers(1 << min(8 * dtype.itemsize, 40), size=shape, dtype=np.uint64)
        return (bits | (case.op == "prod")).astype(dtype)
    unit = random.random(shape, np.float32)
    values = unit
    if case.op == "prod":  # These neither overflow nor vanish.
        values = np.select([unit < 1e-5, unit < 2e-5, unit < 0.5], [2, 0.5, -1], 1).astype("f4")
    if case.skip_nan:
        values[random.random(shape, np.float32) < 0.05] = np.nan
    return values.astype(dtype)


def draw_operands(case: Case, elements: int, seed: int) -> Operands:
    random = np.random.default_rng([seed, 1])
    items = elements // case.width
    offsets = draw_offsets(case.shape, items, random.random).astype(np.int32)
    if case.form == "fixed_length":
        length = max(items // (len(offsets) - 1), 1)
        offsets = np.arange(0, items + 1, length, dtype=np.int32)
        items = int(offsets[-1])
    order = random.permutation(len(offsets) - 1) if case.form == "ranges" else slice(None)
    stored = _values(case, case.first_row + items, random)
    real = np.float64 if case.dtype == "f64" else np.float32
    return Operands(
        stored,
        stored[case.first_row :],
        offsets[:-1][order],
        offsets[1:][order],
        random.integers(items, size=items, dtype=np.int32) if case.gathered else None,
        random.uniform(0.5, 1, items).astype(real) if case.weighted else None,
    )
