"""How far a tensor is from its reference, summed piece by piece so that no tensor needs to be kept."""

import math
from dataclasses import dataclass

import numpy as np

from ttbin.runtime.comparison import Tolerance
from ttbin.tensors.dtypes import BFLOAT16, Array

# Masks are -1e4 (-9984 in bfloat16), -1e9 or lower. Left in, they would drown every other value.
_HIGHEST_MASK = -9000.0
_MASK_SLACK = 2.0**-6
_PIECE = 1 << 16  # elements, so that all passes over a piece find it in the cache
_ONES = np.ones(_PIECE, np.float32)


@dataclass(frozen=True, slots=True)
class Distance:
    """Of the values that are finite on both sides, and no mask."""

    error: float = 0.0  # the norm of the difference over that of the reference; of integers, the share that differ
    pcc: float | None = 1.0  # None where the reference is one value throughout; of integers, the share that agree
    largest_error: float = 0.0
    masked: int = 0  # values that were left out as a mask
    broken: int = 0  # values that are NaN or infinite on one side, and something else on the other

    def is_under(self, least_pcc: float) -> bool:
        """Correlation is blind to scale and shift, so the error may not pass what noise gives at that PCC either."""
        most_error = Tolerance(least_pcc).noise
        return bool(self.broken) or self.error > most_error or (self.pcc is not None and self.pcc < least_pcc)


def _wide(values: Array) -> Array:
    if values.dtype != BFLOAT16:
        return values.astype(np.float32, copy=False)
    return np.left_shift(values.view(np.uint16), 16, dtype=np.uint32).view(np.float32)


def _moments(want: Array, error: Array) -> list[float]:
    """Count, the two means, and the three sums of products around the means."""
    count, ones = want.size, _ONES[: want.size]
    mean, bias = want @ ones / count, error @ ones / count
    want, error = want - mean, error - bias
    drift = float(want @ ones) / count  # what rounding left in the mean
    spread = max(float(want @ want) - count * drift**2, 0.0)
    return [count, float(mean) + drift, float(bias), spread, float(error @ error), float(want @ error)]


class Tally:
    """Takes all the results of an op: on every device, and each time that it runs."""

    def __init__(self) -> None:
        self.oddities: set[str] = set()  # "nan" and "inf"; "new nan" and "new inf" where the reference differs
        self._moments = [0.0] * 6
        self._largest = 0.0
        self._masked = self._broken = self._integers = self._differing = 0

    def add(self, got: Array, want: Array) -> None:
        got, want = got.reshape(-1), want.reshape(-1)
        add = self._add_integers if got.dtype.kind in "biu" else self._add_floats
        with np.errstate(all="ignore"):
            for start in range(0, got.size, _PIECE):
                add(got[start : start + _PIECE], want[start : start + _PIECE])

    def _add_integers(self, got: Array, want: Array) -> None:
        self._integers += got.size
        self._differing += int(np.count_nonzero(got != want))
        self._largest = max(self._largest, float(np.abs(got.astype(np.float64) - want).max()))

    def _add_floats(self, got: Array, want: Array) -> None:
        got, want = _wide(got), _wide(want)
        error, lowest, highest = got - want, want.min(), want.max()
        largest = max(error.max(), -error.min())
        # Nearly always, squares fit float32 and there is nothing to leave out. NaN fails these comparisons.
        if not (largest < 1e15 and lowest > _HIGHEST_MASK and 1e-10 < max(highest, -lowest) < 1e15):
            want, error = self._ordinary(got.astype(np.float64), want.astype(np.float64))
            largest = np.abs(error).max(initial=0)
        self._largest = max(self._largest, float(largest))
        if want.size:
            self._merge(_moments(want, error))

    def _ordinary(self, got: Array, want: Array) -> tuple[Array, Array]:
        """The reference and the error, where both sides are finite and not a mask."""
        error = got - want
        kept = np.isfinite(error)
        if not kept.all():
            odd_got, odd_want = got[~kept], want[~kept]
            # The lowest float32 is a common mask, and rounds to bfloat16's -inf.
            agrees = (odd_got == odd_want) | (np.isnan(odd_got) & np.isnan(odd_want))
            agrees |= np.isneginf(odd_got) & (odd_want < -3.38e38)
            self._broken += int((~agrees).sum())
            for kind, found in (("nan", np.isnan(odd_got)), ("inf", np.isinf(odd_got))):
                self.oddities.update([kind] * bool(found.any()), [f"new {kind}"] * bool((found & ~agrees).any()))
        masked = kept & (want <= _HIGHEST_MASK) & (np.abs(error) <= -_MASK_SLACK * want)
        self._masked += int(masked.sum())
        kept &= ~masked
        return want[kept], error[kept]

    def _merge(self, new: list[float]) -> None:
        """Chan's update, which loses nothing to a large mean."""
        old = self._moments
        count = old[0] + new[0]
        mean_step, bias_step, weight = new[1] - old[1], new[2] - old[2], old[0] * new[0] / count
        self._moments = [
            count,
            old[1] + mean_step * new[0] / count,
            old[2] + bias_step * new[0] / count,
            old[3] + new[3] + weight * mean_step**2,
            old[4] + new[4] + weight * bias_step**2,
            old[5] + new[5] + weight * mean_step * bias_step,
        ]

    def distance(self) -> Distance:
        count, mean, bias, spread, noise, shared = self._moments
        size, wrong = spread + count * mean**2, noise + count * bias**2
        error = math.sqrt(wrong / size) if size else math.inf if wrong else 0.0
        pcc: float | None = None if wrong else 1.0
        if wrong and spread > 1e-12 * size:  # less than that is float32's own noise on a constant
            own_spread = spread + 2 * shared + noise
            varies = own_spread > 1e-6 * spread
            pcc = max(-1.0, min((spread + shared) / math.sqrt(spread * own_spread), 1.0)) if varies else 0.0
        if self._differing:
            share = self._differing / self._integers
            error, pcc = max(error, share), min(1 - share, 1.0 if pcc is None else pcc)
        return Distance(error, pcc, self._largest, self._masked, self._broken)
