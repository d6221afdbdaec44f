"""Chooses the loops of a stage's kernel: which elements make a row, and in what order the rows come."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from ttbin.kernels.graph import Matmul, Reduce, Scatter
from ttbin.kernels.layout import Factors, count, simplified, split
from ttbin.kernels.specs import LANES, Access, Expression, Kernel, Reduction, Scattering, Transposition
from ttbin.kernels.stages import Fold, Region, Stage
from ttbin.model.tensor import DType

_Walk = tuple[DType, Factors]
_Axis = tuple[int, list[int]]  # a size, and its stride in every layout
_RUN_BYTES = 512
_ROWS_PER_TILE = 16


def _halves(factors: Factors, inner: int) -> tuple[Factors, Factors]:
    halves = split(factors, inner)
    assert halves, "fusion lets through only the layouts that a kernel can walk"
    return halves


def _longest_row(layouts: Sequence[Factors]) -> int:
    """The most elements over which every layout keeps to one stride."""
    return math.gcd(*(factors[-1][0] if factors else 1 for factors in layouts))


def _common_axes(layouts: Sequence[Factors]) -> list[_Axis]:
    """Outermost first. Empty if the layouts have none."""
    cuts = sorted({1, *(count(factors[start:]) for factors in layouts for start in range(len(factors)))})
    if any(outer % inner for inner, outer in pairwise(cuts)):
        return []
    axes = [(outer // inner, [_halves(each, inner)[0][-1][1] for each in layouts]) for inner, outer in pairwise(cuts)]
    return axes[::-1]


def _tiled(axis: _Axis, most: int) -> tuple[_Axis, _Axis]:
    size, strides = axis
    tile = next(divisor for divisor in range(most, 0, -1) if size % divisor == 0)
    return (size // tile, [stride * tile for stride in strides]), (tile, strides)


def _reordered(walks: Sequence[_Walk]) -> tuple[list[Factors], int, Transposition | None]:
    """An elementwise kernel's layouts in the order that is kindest to vectors and caches, and its row length."""
    layouts = [factors for _, factors in walks]
    axes = _common_axes(layouts)
    if len(axes) < 2:
        return layouts, _longest_row(layouts), None
    long_axes = [axis for axis in axes if axis[0] >= LANES]
    if axes[-1][0] < LANES // 2 and long_axes:
        axes.append(axes.pop(axes.index(min(long_axes, key=lambda axis: sum(map(abs, axis[1]))))))
    *outer, columns = axes
    method = None
    for load, (dtype, _) in enumerate(walks[1:], 1):
        itemsize = dtype.bits // 8
        nearest = min(outer, key=lambda axis: abs(axis[1][load]) or math.inf)
        if (
            columns[1][load] not in (0, itemsize)
            and nearest[1][load] == itemsize
            and min(nearest[0], columns[0]) >= LANES
        ):
            outer.append(outer.pop(outer.index(nearest)))
            method = Transposition(nearest[0])
            break
        if nearest is not outer[-1] and outer[-1][1][load] and columns[0] * itemsize < _RUN_BYTES:
            # Short rows from far apart: take a few, then their neighbours, so that cache lines are used up.
            position = outer.index(nearest)
            outer[position], neighbours = _tiled(nearest, _RUN_BYTES // (columns[0] * itemsize))
            tiles, few = _tiled(outer.pop(), _ROWS_PER_TILE)
            outer += [tiles, neighbours, few]
            break
    layouts = [simplified((size, strides[index]) for size, strides in (*outer, columns)) for index in range(len(walks))]
    return layouts, columns[0], method


@lru_cache(maxsize=4096)
def _elementwise(value: Expression, walks: tuple[_Walk, ...]) -> Kernel:
    layouts, columns, method = _reordered(walks)
    accesses = tuple(
        Access(dtype, *_halves(layout, columns)) for (dtype, _), layout in zip(walks, layouts, strict=True)
    )
    return Kernel(count(layouts[0]) // columns, columns, accesses, _numbered_from(1, value), method)


def _numbered_from(first: int, expression: Expression) -> Expression:
    return tuple(step._replace(literal=step.literal + first) if step.has_pointer else step for step in expression)


def _reduction(node: Reduce, fold: Fold, value: Expression, walks: Sequence[_Walk]) -> Kernel:
    each_result = node.depth if node.running else 1
    split_walks = [(dtype, *_halves(factors, each_result)) for dtype, factors in walks] + [
        (region.dtype, *_halves(region.layout.factors, node.depth)) for region in fold.regions
    ]
    columns = _longest_row([factors for _, factors, _ in split_walks]) if node.in_order else 1
    accesses = tuple(Access(dtype, *_halves(factors, columns), depth) for dtype, factors, depth in split_walks)
    method = Reduction(node.function, node.depth, node.in_order, _numbered_from(len(walks), fold.term), node.running)
    return Kernel(node.size // each_result // columns, columns, accesses, _numbered_from(1, value), method)


def _product(node: Matmul, fold: Fold, value: Expression, walks: Sequence[_Walk]) -> Kernel:
    assert fold.operands
    left = fold.regions[0]
    rows, depth = _halves(left.layout.factors, node.depth)
    word_bytes = 4
    accesses = (
        *(Access(dtype, *_halves(factors, node.columns)) for dtype, factors in walks),
        Access(left.dtype, rows, (), _halves(depth, node.run)[0]),
        Access(
            fold.operands.right_dtype, tuple((n, word_bytes * step) for n, step in fold.operands.panels_by_matrix), ()
        ),
    )
    return Kernel(node.size // node.columns, node.columns, accesses, _numbered_from(1, value), fold.operands.product)


def _scattering(node: Scatter, fold: Fold) -> Kernel:
    tables, indices, updates = fold.regions
    groups = node.size // (node.count * node.width)

    def access(region: Region, rows: int, width: int) -> Access:
        size = region.dtype.bits // 8
        by_column = ((node.width, size if width == node.width else 0),)
        return Access(region.dtype, ((groups, rows * width * size),), by_column, ((rows, width * size),))

    table = access(tables, node.count, node.width)
    accesses = table, table, access(indices, node.depth, 1), access(updates, node.depth, node.width)
    return Kernel(groups, node.width, accesses, (), Scattering(node.function))


def kernel_of(stage: Stage) -> Kernel:
    """Its pointers are the stage's output, then `stage.reads`."""
    walks = tuple([(region.dtype, region.layout.factors) for region in (stage.output, *stage.regions)])
    if stage.fold is None:
        return _elementwise(stage.value, walks)
    node = stage.fold.node
    if isinstance(node, Reduce):
        return _reduction(node, stage.fold, stage.value, walks)
    if isinstance(node, Scatter):
        return _scattering(node, stage.fold)
    return _product(node, stage.fold, stage.value, walks)
