"""Checks timed results exactly, or against float64, without a segmented reduce of any kind.

Values are multiples of 2^-16 below 1, or small integers, and weights are multiples of 1/16, so
running sums of them are exact. The factors of a product are 1, -1, 2 and 1/2.
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

RESOLUTION = 1 << 16
WEIGHT_RESOLUTION = 16


def _sums(columns: Tensor, begins: Tensor, ends: Tensor) -> Tensor:
    """Sums of whole [width, n] items over each range."""
    width, count = columns.shape
    running = torch.zeros(count * width + 1, dtype=torch.int64, device=columns.device)
    done = 0
    for piece in columns.reshape(-1).split(1 << 28):  # Keeps each scan within 32-bit sizes.
        running[done + 1 : done + 1 + len(piece)] = piece.cumsum(0) + running[done]
        done += len(piece)
    starts = torch.arange(width, device=columns.device)[:, None] * count
    return running[ends + starts] - running[begins + starts]


def _close(result: Tensor, exact: Tensor, share: float, slack: Tensor | float = 0) -> Tensor:
    near = (result - exact).abs() <= share * exact.abs() + slack
    return near | (result == exact) | (result.isnan() & exact.isnan())


@dataclass
class Reference:
    """Items and results have a row for each column. NaNs are skipped, but a mean may keep them.

    Each check says which results are right. Those of extremes need segments that cover the items
    in order.
    """

    items: Tensor
    begins: Tensor
    ends: Tensor
    weights: Tensor | None = None
    skip_nan: bool = True

    def check(self, op: str, result: Tensor) -> None:
        right = getattr(self, f"_{op}")(result)
        if not bool(right.all()):
            raise AssertionError(f"{op} is wrong in {int((~right).sum())} places")

    def _total(self, columns: Tensor) -> Tensor:
        return _sums(columns, self.begins, self.ends)

    def _spread(self, results: Tensor) -> Tensor:
        lengths = self.ends - self.begins
        return results.repeat_interleave(lengths, 1, output_size=self.items.shape[1])

    @cached_property
    def _scale(self) -> int:
        return RESOLUTION if self.items.is_floating_point() else 1

    @cached_property
    def _whole(self) -> Tensor:
        return (self.items.float().nan_to_num() * self._scale).long()

    @cached_property
    def _counts(self) -> Tensor:
        absent = self.items.isnan()
        return self.ends - self.begins - (self._total(absent) if absent.any() else 0)

    def _weighted(self, whole: Tensor) -> Tensor:
        if self.weights is None:
            return self._total(whole).double()
        total = self._total(whole * (self.weights * WEIGHT_RESOLUTION).long())
        return total.double() / WEIGHT_RESOLUTION

    def _count(self, result: Tensor) -> Tensor:
        return result == self._counts

    def _sum(self, result: Tensor) -> Tensor:
        exact = self._weighted(self._whole) / self._scale
        return _close(result, exact, 1e-5 if result.dtype == torch.float32 else 0)

    def _mean(self, result: Tensor) -> Tensor:
        mass = self._counts if self.weights is None else self._weighted(~self.items.isnan())
        exact = self._weighted(self._whole) / self._scale / mass
        if not self.skip_nan:
            exact.masked_fill_(self._counts < self.ends - self.begins, torch.nan)
        return _close(result, exact, 1e-5)

    def _var(self, result: Tensor) -> Tensor:
        mean = self._total(self._whole).double() / self._counts / self._scale
        square = self._total(self._whole**2).double() / self._counts / self._scale**2
        return _close(result, square - mean**2, 1e-4, 1e-14 * square)

    def _std(self, result: Tensor) -> Tensor:
        return self._var(result.double() ** 2)

    def _prod(self, result: Tensor) -> Tensor:
        sign = 1 - 2 * (self._total(self.items < 0) % 2)
        power = self._total((self.items == 2).char() - (self.items == 0.5).char())
        if not result.is_floating_point():
            return result == (sign << power.clamp(max=63)) * (power < 64)
        return _close(result, (sign * power.double().exp2()).to(result.dtype), 1e-6)

    def _logsumexp(self, result: Tensor) -> Tensor:
        total = self._total((self.items.double().exp() * 2**30).long()).double() / 2**30
        return _close(result, total.log(), 1e-5, 1e-6)

    def _is_best(self, best: Tensor, largest: bool) -> tuple[Tensor, Tensor]:
        """Also gives the items that equal it."""
        spread = self._spread(best)
        ties = self.items == spread
        beaten = self.items > spread if largest else self.items < spread
        return ((self._total(ties) > 0) == (self._counts > 0)) & ~beaten.any(), ties

    def _is_first_best(self, position: Tensor, largest: bool) -> Tensor:
        at = (self.begins + position).clamp(0, self.items.shape[1] - 1)
        best, ties = self._is_best(self.items.gather(1, at), largest)
        first = (_sums(ties, self.begins, at) == 0) & (self.begins <= at) & (at < self.ends)
        return torch.where(self._counts == 0, position == -1, best & first)

    def _min(self, result: Tensor) -> Tensor:
        return self._is_best(result, largest=False)[0]

    def _max(self, result: Tensor) -> Tensor:
        return self._is_best(result, largest=True)[0]

    def _argmin(self, result: Tensor) -> Tensor:
        return self._is_first_best(result, largest=False)

    def _argmax(self, result: Tensor) -> Tensor:
        return self._is_first_best(result, largest=True)

    def _first(self, result: Tensor) -> Tensor:
        at = self.begins.clamp(max=self.items.shape[1] - 1)
        return (result == self.items[:, at]) | (self._counts == 0)

    def _median(self, result: Tensor) -> Tensor:
        """Of one column. A sort of each item's segment and value together finds the middle two."""
        segment = self._spread(torch.arange(result.shape[1], device=result.device)[None])
        ordered = (segment * RESOLUTION + self._whole)[0].sort().values % RESOLUTION
        middle = (self.begins + self.ends - 1) // 2, (self.begins + self.ends) // 2
        low, high = (ordered[at.clamp(0, len(ordered) - 1)] for at in middle)
        exact = torch.where(self._counts == 0, torch.nan, (low + high) / 2 / RESOLUTION)
        return _close(result, exact, 0)

    def _softmax(self, result: Tensor) -> Tensor:
        powers = self.items.double().exp()
        totals = self._total((powers * 2**30).long()).double() / 2**30
        return _close(result, powers / self._spread(totals), 1e-5)
