"""The shapes of segments that the benchmarks use, for NumPy and PyTorch alike."""

from collections.abc import Callable
from typing import Any, NamedTuple

Array = Any  # A NumPy array or a PyTorch tensor.


class Shape(NamedTuple):
    """How to turn numbers drawn from [0, 1) into lengths, before they are rounded down."""

    lengths: Callable[[Array], Array]
    least_mean: float
    first_share: float = 0  # Of all items, for the first segment.


def _around(mean: int) -> Shape:
    return Shape(lambda unit: 1 + unit * (2 * mean - 1), mean)


SHAPES = {
    "ones": _around(1),
    "mean-4": _around(4),
    "mean-16": _around(16),
    "mean-64": _around(64),
    "mean-256": _around(256),
    "mean-4k": _around(4096),
    "mean-64k": _around(65536),
    "mean-4m": _around(1 << 22),
    "single": Shape(lambda unit: unit, 1 << 40, first_share=1),
    "power-law": Shape(lambda unit: ((1 - unit) ** (-1 / 1.1)).clip(max=1 << 24), 6),
    "mostly-empty": Shape(lambda unit: (unit < 0.1) * (1 + unit * 630), 3),
    "giant-and-dust": Shape(lambda unit: 1 + unit * 15, 8, first_share=0.5),
}


def draw_offsets(name: str, items: int, units: Callable[[int], Array]) -> Array:
    """Returns offsets from 0 to `items` as float64. units(n) draws n float64 from [0, 1)."""
    shape = SHAPES[name]
    lengths = shape.lengths(units(int(1.05 * items / shape.least_mean) + 256)) // 1
    lengths[0] = 0
    if shape.first_share:
        lengths[1] = int(items * shape.first_share)
    offsets = lengths.cumsum(0)
    offsets = offsets[: int((offsets < items).sum()) + 1]
    if offsets[-1] < items:
        raise ValueError(f"{name} drew too few lengths")
    offsets[-1] = items
    return offsets
