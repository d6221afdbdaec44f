"""Index maps: where each element of a view lies in what it views."""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from ttbin.model.tensor import row_major_strides

Factors = tuple[tuple[int, int], ...]  # (size, stride) pairs, outermost first


def count(factors: Factors) -> int:
    return math.prod([size for size, _ in factors])


def lane_stride(factors: Factors) -> int:
    """The distance between the neighbours that one vector would hold."""
    return factors[-1][1] if factors else 0


def simplified(factors: Iterable[tuple[int, int]]) -> Factors:
    """The same map without factors of size 1, and with neighbours merged where they run on."""
    merged: list[tuple[int, int]] = []
    for size, stride in factors:
        if size == 1:
            continue
        if merged and merged[-1][1] == size * stride:
            size *= merged.pop()[0]
        merged.append((size, stride))
    return tuple(merged)


@lru_cache(maxsize=4096)
def split(factors: Factors, inner: int) -> tuple[Factors, Factors] | None:
    """The maps of `i // inner` and `i % inner` whose sum is the map of `i`, if there are such."""
    position = len(factors)
    while inner > 1:
        position -= 1
        size, stride = factors[position]
        if size > inner and size % inner == 0:
            return (*factors[:position], (size // inner, stride * inner)), ((inner, stride), *factors[position + 1 :])
        if inner % size:
            return None
        inner //= size
    return factors[:position], factors[position:]


class Layout(NamedTuple):
    """Maps a flat index to `offset` plus its digits times their strides. It has no shape, so reshaping is free."""

    offset: int
    factors: Factors

    @staticmethod
    def strided(shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Layout":
        return Layout(offset, simplified(zip(shape, strides, strict=True)))

    @staticmethod
    def identity(size: int) -> "Layout":
        return Layout(0, ((size, 1),) if size != 1 else ())

    @property
    def size(self) -> int:
        return count(self.factors)

    @property
    def is_contiguous(self) -> bool:
        return not self.factors or (len(self.factors) == 1 and self.factors[0][1] == 1)

    def fits(self, size: int) -> bool:
        """Whether every element lies in `range(size)`."""
        reaches = [(length - 1) * stride for length, stride in self.factors]
        lowest = self.offset + sum(reach for reach in reaches if reach < 0)
        highest = self.offset + sum(reach for reach in reaches if reach > 0)
        return lowest >= 0 and highest < size

    def without_repeats(self) -> tuple["Layout", "Layout"]:
        """This map less its strides of 0, and the map from its elements to those."""
        places = row_major_strides([size if stride else 1 for size, stride in self.factors])
        numbering = ((size, place if stride else 0) for (size, stride), place in zip(self.factors, places, strict=True))
        return Layout(self.offset, simplified(each for each in self.factors if each[1])), Layout(
            0, simplified(numbering)
        )

    def inverse(self) -> "Layout | None":
        """The map back, if this one is a permutation."""
        places = row_major_strides([size for size, _ in self.factors])
        by_stride = sorted(zip(self.factors, places, strict=True), key=lambda item: -item[0][1])
        if Layout(self.offset, simplified(factor for factor, _ in by_stride)) != Layout.identity(self.size):
            return None
        return Layout(0, simplified((size, place) for (size, _), place in by_stride))


@lru_cache(maxsize=4096)
def compose(first: Layout, second: Layout) -> Layout | None:
    """The layout of `second(first(i))`, or None where that is not one."""
    if len(second.factors) <= 1:
        step = second.factors[0][1] if second.factors else 0
        scaled = ((size, stride * step) for size, stride in first.factors)
        return Layout(second.offset + first.offset * step, simplified(scaled))
    sizes, steps = zip(*second.factors, strict=True)
    places = row_major_strides(sizes)
    digits = [first.offset // place % size for place, size in zip(places, sizes, strict=True)]
    offset = second.offset + sum(digit * step for digit, step in zip(digits, steps, strict=True))
    factors = []
    for size, stride in reversed(first.factors):
        if stride < 0:
            return None
        if stride == 0:
            factors.append((size, 0))
            continue
        while size > 1:
            digit = next(index for index, place in enumerate(places) if place <= stride)
            multiple, misaligned = divmod(stride, places[digit])
            taken = size if (size - 1) * multiple < sizes[digit] else sizes[digit] // multiple
            digits[digit] += (taken - 1) * multiple
            wraps_unevenly = taken < size and (sizes[digit] % multiple or size % taken)
            if misaligned or wraps_unevenly or digits[digit] >= sizes[digit]:  # the last would carry to the next digit
                return None
            factors.append((taken, multiple * steps[digit]))
            size, stride = size // taken, stride * taken
    return Layout(offset, simplified(reversed(factors)))
