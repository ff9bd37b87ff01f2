"""Times one job on the GPU, checks its results, and prices it against the memory's limit."""

import ctypes
import functools
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from tests.bench.kernels import reference, shapes

DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "f64": torch.float64,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i16": torch.int16,
    "i32": torch.int32,
    "i64": torch.int64,
    # PyTorch computes little in these three, and no value here is negative.
    "u16": torch.int16,
    "u32": torch.int32,
    "u64": torch.int64,
}
GIB = 1 << 30
PIECE_BYTES = 64  # The least that the memory delivers.


class BenchArray(ctypes.Structure):
    _fields_ = (
        ("dtype", ctypes.c_char_p),
        ("data", ctypes.c_void_p),
        ("rows", ctypes.c_int64),
        ("width", ctypes.c_int64),
    )


def describe(tensor: Tensor | None, name: str | None = None) -> BenchArray:
    if tensor is None:
        return BenchArray()
    name = name or next(name for name, dtype in DTYPES.items() if dtype == tensor.dtype)
    return BenchArray(name.encode(), tensor.data_ptr(), len(tensor), tensor[0].numel())


def empty(count: int, dtype: torch.dtype = torch.float32) -> Tensor:
    return torch.empty(count, dtype=dtype, device="cuda")


def random_values(dtype: str, width: int = 1, size_bytes: int = GIB) -> Tensor:
    values = empty(size_bytes // DTYPES[dtype].itemsize // width * width, DTYPES[dtype])
    if values.is_floating_point():
        values.copy_(empty(len(values)).random_(reference.RESOLUTION).div_(reference.RESOLUTION))
    else:
        values.random_(100)
    return values if width == 1 else values.view(-1, width)


def random_offsets(shape: str, items: int, seed: int = 1) -> Tensor:
    torch.manual_seed(seed)
    offsets: Tensor = shapes.draw_offsets(
        shape, items, lambda n: empty(n, torch.float64).uniform_()
    )
    return offsets.int() if items < 1 << 31 else offsets.long()


def median_ms(call: Callable[[], object]) -> float:
    """Runs are queued back to back, so Python's own time is not in the figure."""

    def run(count: int) -> list[float]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        for event in events:
            call()
            event.record()
        torch.cuda.synchronize()
        return [events[i].elapsed_time(events[i + 1]) for i in range(count)]

    first = run(1)[0]
    return first if first > 20 else statistics.median(run(15 if first < 3 else 3))


@dataclass
class Job:
    values: Tensor
    offsets: Tensor
    ops: Sequence[str] = ("sum",)
    form: str = "offsets"  # Or ranges, lengths or fixed_length, made from the offsets.
    order: Tensor | None = None  # Of the ranges.
    gaps: bool = False  # Whether ranges leave out each segment's last item.
    indices: Tensor | None = None
    weights: Tensor | None = None
    skip_nan: bool = False
    dtype: str | None = None  # If the values' own does not say.
    scale: float = 1  # A power of two by which the values of a mean or a var were multiplied.

    def bounds_in_order(self) -> tuple[Tensor, Tensor]:
        begins, ends = self.offsets[:-1], self.offsets[1:]
        return begins, torch.where(ends - begins > 1, ends - 1, ends) if self.gaps else ends

    def bounds(self) -> tuple[Tensor, Tensor]:
        begins, ends = self.bounds_in_order()
        return (begins, ends) if self.order is None else (begins[self.order], ends[self.order])

    def verify(self, op: str, result: Tensor) -> None:
        items = self.values if self.indices is None else self.values[self.indices]
        if self.scale != 1:
            items = items / self.scale
            result = result / self.scale ** (2 if op == "var" else 1)
        items = items.view(len(items), -1)
        result = result.view(-1, items.shape[1])
        if self.order is not None:
            result = torch.empty_like(result).index_copy_(0, self.order, result)
        begins, ends = (array.long() for array in self.bounds_in_order())
        columns = max((1 << 28) // len(items), 1)  # Bounds the memory.
        for slab, found in zip(items.T.split(columns), result.T.split(columns), strict=True):
            operands = slab.contiguous(), begins, ends, self.weights
            reference.Reference(*operands, self.skip_nan).check(op, found)

    def read_bytes(self, piece_bytes: int = 1) -> int:
        """Of the values and weights. A random access counts as the whole pieces that it touches."""
        begins, ends = (array.long() for array in self.bounds_in_order())

        def touched(array: Tensor, first: Tensor, last: Tensor, at_random: bool) -> int:
            unit, row = piece_bytes if at_random else 1, array[0].nbytes
            low, high = (array.data_ptr() + at * row for at in (first, last))
            return int((((high + unit - 1) // unit - low // unit) * (low < high)).sum()) * unit

        shuffled = self.order is not None
        if self.indices is None:
            total = touched(self.values, begins, ends, shuffled)
        else:
            total = touched(self.values, self.indices.long(), self.indices.long() + 1, True)
        beside = (array for array in (self.indices, self.weights) if array is not None)
        return total + sum(touched(array, begins, ends, shuffled) for array in beside)

    def result_dtype(self, op: str) -> torch.dtype:
        if op in ("min", "max", "first"):
            return self.values.dtype
        if op in ("mean", "var", "std") and not self.values.is_floating_point():
            return torch.float64
        if op in ("argmin", "argmax", "count") or not self.values.is_floating_point():
            return torch.int64
        return torch.promote_types(self.values.dtype, torch.float32)


@dataclass
class Timing:
    ms: float
    limit_ms: float

    @property
    def share(self) -> float:
        return self.limit_ms / self.ms


class Harness:
    def __init__(self, modules: Path) -> None:
        self.ours = ctypes.CDLL(str(modules / "gpu_bench.so"))
        self.ours.Prepare.restype = ctypes.c_int64
        self.peers = ctypes.CDLL(str(modules / "gpu_peers.so"))
        self._peer_scratch = empty(4 * GIB, torch.uint8)

    def peer(self, name: str, *arguments: Tensor | int) -> Callable[[], None]:
        words = [
            ctypes.c_int64(argument.data_ptr() if isinstance(argument, Tensor) else argument)
            for argument in (*arguments, self._peer_scratch, len(self._peer_scratch))
        ]

        def call() -> None:
            if code := getattr(self.peers, name)(*words):
                raise RuntimeError(f"{name} failed with {code}")

        return call

    @functools.cached_property
    def bytes_per_ms(self) -> float:
        """The limit: the rate of a plain sum."""
        values, total = random_values("f32"), empty(1)
        return GIB / min(
            median_ms(self.peer("CubFlat", values, len(values), total)) for _ in range(3)
        )

    def measure(self, job: Job, piece_bytes: int = 1) -> Timing:
        begins, ends = job.bounds()
        segments: dict[str, Callable[[], list[Tensor | None]]] = {
            "offsets": lambda: [job.offsets, None],
            "ranges": lambda: [begins.clone(), ends.clone()],
            "lengths": lambda: [ends - begins, None],
            "fixed_length": lambda: [None, None],
        }
        arrays = segments[job.form]()
        scratch_bytes = self.ours.Prepare(
            (BenchArray * 5)(
                describe(job.values, job.dtype),
                *map(describe, [*arrays, job.indices, job.weights]),
            ),
            ctypes.c_int64(list(segments).index(job.form)),
            ctypes.c_int64(int(job.offsets[1])),
            (ctypes.c_char_p * (len(job.ops) + 1))(*(op.encode() for op in job.ops)),
            ctypes.c_bool(job.skip_nan),
        )
        scratch = empty(scratch_bytes, torch.uint8)
        cells = len(begins) * job.values[0].numel()
        results = [
            empty(job.values.numel() if op == "softmax" else cells, job.result_dtype(op)).fill_(99)
            for op in job.ops
        ]
        addresses = (ctypes.c_void_p * len(results))(*(result.data_ptr() for result in results))
        ms = median_ms(lambda: self.ours.Reduce(addresses, ctypes.c_void_p(scratch.data_ptr())))
        for op, result in zip(job.ops, results, strict=True):
            job.verify(op, result)
        moved = sum(array.nbytes for array in [*arrays, *results] if array is not None)
        return Timing(ms, (moved + job.read_bytes(piece_bytes)) / self.bytes_per_ms)
