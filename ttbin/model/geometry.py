"""Arithmetic on shapes, for both the ops that compute and the rules that only check. Misfits raise ValueError."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from ttbin.model.tensor import Shape

Pair = tuple[int, int]


def axis_of(axis: int, shape: Shape, name: str = "dim") -> int:
    """Counted from the front. `name` is the attribute that gave it."""
    rank = max(len(shape), 1)
    if not -rank <= axis < rank:
        raise ValueError(f"`{name}` is {axis}, but {list(shape)} has {len(shape)} dimensions")
    return axis % rank


def reshaped(shape: Shape, wanted: Shape) -> Shape:
    """`wanted`, in which one size may be -1 for what is left."""
    size, found = math.prod(shape), wanted
    if wanted.count(-1) == 1 and (known := -math.prod(wanted)):
        found = tuple([size // known if each == -1 else each for each in wanted])
    if math.prod(found) != size or min(found, default=0) < 0:
        raise ValueError(f"cannot reshape {list(shape)} to {list(wanted)}")
    return found


def joined(shapes: Sequence[Shape], axis: int) -> Shape:
    """Of tensors that are put end to end along `axis`, which is counted from the front."""
    first = shapes[0]
    before, after = first[:axis], first[axis + 1 :]
    for shape in shapes:
        if len(shape) != len(before) + 1 + len(after) or (shape[:axis], shape[axis + 1 :]) != (before, after):
            raise ValueError(f"cannot join {list(first)} and {list(shape)} along dimension {axis}")
    return (*before, sum(shape[axis] for shape in shapes), *after)


def slices(shape: Shape, begins: Sequence[int], ends: Sequence[int], steps: Sequence[int]) -> tuple[slice, ...]:
    if not len(begins) == len(ends) == len(steps) == len(shape):
        raise ValueError(f"begins, ends and step must each have {len(shape)} entries")
    return tuple(map(slice, begins, ends, steps))


def pad_widths(shape: Shape, padding: Sequence[int]) -> list[Pair]:
    """What goes before and after each dimension. A short `padding` is for the last ones."""
    if len(padding) % 2 or len(padding) > 2 * len(shape):
        raise ValueError(f"padding {list(padding)} is not a pair for each of {len(shape)} dimensions")
    return [(0, 0)] * (len(shape) - len(padding) // 2) + list(zip(padding[::2], padding[1::2], strict=True))


def padded(shape: Shape, widths: Sequence[Pair]) -> Shape:
    if any(width < 0 for pair in widths for width in pair):
        raise ValueError(f"padding {list(widths)} is negative")
    return tuple(before + size + after for size, (before, after) in zip(shape, widths, strict=True))


def of_one_rank(*shapes: Sequence[int]) -> list[Shape]:
    """With ones in front of the shorter ones."""
    rank = max(map(len, shapes))
    return [(*[1] * (rank - len(shape)), *shape) for shape in shapes]


@dataclass(frozen=True, slots=True)
class Slide:
    """How a window moves along one dimension of an image, which is padded `before` and `after`."""

    size: int
    window: int
    stride: int
    dilation: int
    before: int = 0
    after: int = 0
    ceil_mode: bool = False  # part of a window is enough, unless it would start in the padding

    @property
    def extent(self) -> int:
        return (self.window - 1) * self.dilation + 1

    @property
    def count(self) -> int:
        steps, rest = divmod(self.before + self.size + self.after - self.extent, self.stride)
        starts_inside = (steps + 1) * self.stride < self.before + self.size
        return steps + 1 + bool(self.ceil_mode and rest and starts_inside)

    @property
    def padding(self) -> Pair:
        """Just enough for every window."""
        return self.before, max((self.count - 1) * self.stride + self.extent - self.before - self.size, 0)


def sides(op: str, padding: Sequence[int]) -> tuple[Pair, Pair]:
    """(top, bottom) and (left, right). conv2d lists four in that order, and other ops as top, left, bottom, right."""
    if len(padding) not in (2, 4):
        raise ValueError(f"padding must be two or four numbers, not {list(padding)}")
    if op == "ttnn.conv2d" and len(padding) == 4:
        return (padding[0], padding[1]), (padding[2], padding[3])
    return (padding[0], padding[-2]), (padding[1], padding[-1])


def slides(
    size: Pair,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    padding: tuple[Pair, Pair],
    ceil_mode: bool = False,
) -> list[Slide]:
    """Down and across."""
    if any(len(pair) != 2 or min(pair) < 1 for pair in (kernel_size, stride, dilation)):
        raise ValueError("kernel_size, stride and dilation must be two positive numbers")
    return [Slide(size[i], kernel_size[i], stride[i], dilation[i], *padding[i], ceil_mode) for i in (0, 1)]
