"""A difference between two binaries, and how their attributes and systems are compared."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal

from ttbin.analysis.wording import describe
from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.system import Chip, System

Kind = Literal["added", "removed", "changed"]


@dataclass(frozen=True, slots=True)
class Change:
    kind: Kind
    program: str  # empty for what belongs to the whole binary
    subject: str  # an op, an input, "system", ...
    details: tuple[str, ...] = ()  # "transpose_b: false -> true"
    index_a: int | None = None  # of an op in its program's `.ops`
    index_b: int | None = None
    location: str = ""


def same_constant(a: Dense, b: Dense) -> bool:
    if (a.shape, a.dtype) != (b.shape, b.dtype):
        return False
    short, long = sorted((a.data, b.data), key=len)
    if len(short) != len(long) and short:  # one element that stands for all
        short = bytes(short) * (len(long) // len(short))
    step = 1 << 20  # views compare byte by byte, a hundred times slower than copies
    return len(short) == len(long) and all(
        bytes(short[start : start + step]) == bytes(long[start : start + step]) for start in range(0, len(long), step)
    )


def attribute_changes(a: Mapping[str, Attribute], b: Mapping[str, Attribute], prefix: str = "") -> Iterator[str]:
    for name in {**a, **b}:
        old, new = a.get(name), b.get(name)
        if isinstance(old, Record) and isinstance(new, Record) and old.kind == new.kind:
            yield from attribute_changes(old, new, f"{prefix}{name}.")
        elif not _same(old, new):
            yield f"{prefix}{name}: {describe(old)} -> {describe(new)}"


def _same(a: Attribute, b: Attribute) -> bool:
    if isinstance(a, Dense) and isinstance(b, Dense):
        return same_constant(a, b)
    if isinstance(a, float) and isinstance(b, float):
        return (math.isnan(a) and math.isnan(b)) or (a == b and math.copysign(1, a) == math.copysign(1, b))
    # An empty list is how some compilers write an attribute that others leave out.
    return a == b or (a in (None, ()) and b in (None, ()))


def system_differences(a: System, b: System) -> list[tuple[str, str, str]]:
    """Each field that both descriptors state and that differs, with its two values."""
    if len(a.chips) != len(b.chips):
        found = {"number of chips": (str(len(a.chips)), str(len(b.chips)))}
    else:
        found = _differing(replace(a, chips=()), replace(b, chips=()))
    for ours, theirs in zip(a.chips, b.chips, strict=False):
        found |= {name: values for name, values in _differing(ours, theirs).items() if name not in found}
    return [(name, *values) for name, values in found.items()]


def _differing(a: Chip | System, b: Chip | System) -> dict[str, tuple[str, str]]:
    pairs = {field.name: (getattr(a, field.name), getattr(b, field.name)) for field in fields(a)}
    stated = {name: pair for name, pair in pairs.items() if not any(value in (0, (), (0, 0)) for value in pair)}
    return {name: (describe(x), describe(y)) for name, (x, y) in stated.items() if x != y}
