"""Tensors made of other tensors' elements: joined, padded, repeated, looked up, scattered, or seen through windows."""

import math
from collections.abc import Sequence

from numpy.lib.array_utils import normalize_axis_index

from ttbin.kernels import graph
from ttbin.kernels.layout import Layout
from ttbin.kernels.tensor import Tensor, arange, full, minimum, working_type
from ttbin.model.geometry import Slide, joined, padded
from ttbin.model.tensor import DType, row_major_strides


def concat(parts: Sequence[Tensor], axis: int) -> Tensor:
    first = parts[0]
    axis = normalize_axis_index(axis, first.ndim)
    shape = joined([part.shape for part in parts], axis)
    dtype = first.dtype if all(part.dtype is first.dtype for part in parts) else working_type(*parts)
    strides, start, placed = row_major_strides(shape), 0, []
    for part in parts:
        placed.append((part.astype(dtype).node, Layout.strided(part.shape, strides, start * strides[axis])))
        start += part.shape[axis]
    return Tensor(graph.assembled(math.prod(shape), dtype, placed), shape)


def stack(parts: Sequence[Tensor], axis: int) -> Tensor:
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    return concat([part.reshape(*part.shape[:axis], 1, *part.shape[axis:]) for part in parts], axis)


def pad(x: Tensor, widths: Sequence[tuple[int, int]], value: float = 0) -> Tensor:
    """`widths` has the elements to add before and after each dimension."""
    shape = padded(x.shape, widths)
    strides, offset, placed = row_major_strides(shape), 0, []
    for axis, (before, after) in enumerate(widths):
        for start, width in ((0, before), (before + x.shape[axis], after)):
            if width:
                border = (*x.shape[:axis], width, *shape[axis + 1 :])
                place = Layout.strided(border, strides, offset + start * strides[axis])
                placed.append((full(border, value, x.dtype).node, place))
        offset += before * strides[axis]
    placed.append((x.node, Layout.strided(x.shape, strides, offset)))
    return Tensor(graph.assembled(math.prod(shape), x.dtype, placed), shape)


def tile(x: Tensor, repeats: Sequence[int]) -> Tensor:
    """The whole of each dimension, that many times over."""
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = x.reshape(*[size for _, own in pairs for size in (1, own)])
    return spaced.broadcast_to(tuple(size for pair in pairs for size in pair)).reshape(*map(math.prod, pairs))


def repeat(x: Tensor, repeats: int, axis: int) -> Tensor:
    """Each element along `axis`, that many times in a row."""
    axis = normalize_axis_index(axis, x.ndim)
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    spread = x.reshape(*before, size, 1, *after).broadcast_to((*before, size, repeats, *after))
    return spread.reshape(*before, size * repeats, *after)


def take(table: Tensor, indices: Tensor) -> Tensor:
    """`table[indices]`. An index outside the table gives its last row, so no data can make a kernel read astray."""
    shape = indices.shape + table.shape[1:]
    if table.size >= 1 << 32 or (indices.size and not table.shape[0]):
        raise ValueError(f"cannot index a table of shape {list(table.shape)}")
    if table.shape[0] == 1 or not math.prod(shape):
        return table[0].broadcast_to(shape) if math.prod(shape) else full(shape, 0, table.dtype)
    width = table.size // table.shape[0]
    positions = minimum(indices.astype(DType.UINT32), table.shape[0] - 1)
    if width > 1:
        positions = (positions * width).reshape(-1, 1) + arange(width).astype(DType.UINT32)
    sources, static = (positions.node, table.node), positions.node.static and table.node.static
    return Tensor(graph.Gather(positions.size, table.dtype, sources, static, "gather", sources[:1]), shape)


def scatter(function: str | None, tables: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    """Fold row i of `updates` into row `indices[i]` of a table, in order, in the working type. None overwrites.

    Each operand has a first dimension of independent groups. An index outside its table is skipped.
    """
    (groups, count, width), depth = tables.shape, indices.shape[-1]
    if (indices.shape, updates.shape) != ((groups, depth), (groups, depth, width)):
        raise ValueError(f"cannot scatter {list(updates.shape)} by {list(indices.shape)} into {list(tables.shape)}")
    tables = tables.astype(working_type(tables)) if function else tables
    if not (updates.size and count):
        return tables
    widens = (updates.dtype, tables.dtype) == (DType.BFLOAT16, DType.FLOAT32)
    sources = tables.node, indices.astype(DType.INT32).node, (updates if widens else updates.astype(tables.dtype)).node
    static = all(source.static for source in sources)
    return Tensor(
        graph.Scatter(tables.size, tables.dtype, sources, static, function, count, depth, width), tables.shape
    )


def windows(x: Tensor, window: Sequence[int], stride: Sequence[int], dilation: Sequence[int]) -> Tensor:
    """[batch, *space, channels] as [batch, *positions, *window, channels], without a copy."""
    if min(*window, *stride, *dilation) < 1:
        raise ValueError("window, stride and dilation must be positive")
    batch, *space, channels = x.shape
    batch_step, *steps, _ = row_major_strides(x.shape)
    positions = [Slide(*axis).count for axis in zip(space, window, stride, dilation, strict=True)]
    if min(positions) < 1:
        raise ValueError(f"a window of {list(window)} does not fit in {space}")
    between_positions = [step * hop for step, hop in zip(steps, stride, strict=True)]
    within_window = [step * gap for step, gap in zip(steps, dilation, strict=True)]
    return x.strided((batch, *positions, *window, channels), (batch_step, *between_positions, *within_window, 1))
