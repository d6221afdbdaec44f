"""Gathers, scatters and embeddings."""

import functools
import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ttbin.kernels import shaping
from ttbin.kernels.tensor import Tensor, arange, constant, full, where, working_type
from ttbin.model.tensor import DType, Shape, row_major_strides
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.functions import clamp
from ttbin.ops.indices import COMBINERS, Combining, checked, flat_positions, require_addressable, take_along
from ttbin.ops.signature import Count, Size
from ttbin.tensors.dtypes import Array


def _as_table(weight: Tensor) -> Tensor:
    if weight.ndim < 2 or math.prod(weight.shape[:-2]) != 1:
        raise ValueError(f"a weight of shape {list(weight.shape)} is not one table of rows")
    return weight.reshape(*weight.shape[-2:])


@define("ttnn.embedding")
def embedding(call: Call, indices: Tensor, weight: Tensor) -> Tensor:
    table = _as_table(weight)
    rows = shaping.take(table, checked(call, indices, table.shape[0]))
    # ttnn drops the middle dimensions of [batch, 1, 1, sequence], and releases differ on the rest.
    return rows.reshape(*call.result.shape[:-1], table.shape[1])


@define("ttnn.embedding_bw")
def embedding_backward(call: Call, indices: Tensor, weight: Tensor, gradient: Tensor) -> Tensor:
    count, width = _as_table(weight).shape
    rows, most = checked(call, indices, count).reshape(-1), indices.size + 1

    def summed(rows: Tensor, height: int) -> Tensor:
        zeros = full((1, height, width), 0, DType.FLOAT32)
        return shaping.scatter("add", zeros, rows[None], gradient.reshape(1, indices.size, width))[0]

    def number(indices: Array) -> list[Array]:
        occurring, rows = np.unique(indices, return_inverse=True)
        places = np.full(count, most - 1)
        places[occurring] = np.arange(len(occurring))
        return [rows, places]

    if count <= 2 * most:
        sums = summed(rows, count)
    else:  # of a large vocabulary, only the few rows that occur are summed; one more stays zero
        rows, places = call.on_host(number, rows, results=[(rows.shape, DType.INT32), ((count,), DType.INT32)])
        sums = shaping.take(summed(rows, most), places)
    return sums.reshape(*[1] * (len(call.result.shape) - 2), count, width)


@define("ttnn.gather")
def gather(call: Call, x: Tensor, indices: Tensor, *, dim: int) -> Tensor:
    axis = normalize_axis_index(dim, x.ndim)
    return take_along(x, checked(call, indices, x.shape[axis]), axis)


@define("ttnn.scatter", ignoring=("cq_id",))
def scatter(
    call: Call, x: Tensor, indices: Tensor, source: Tensor, *, dim: int, scatter_reduce_type: Combining = "invalid"
) -> Tensor:
    """The device skips an index that is out of range, and compilers drop updates by that."""
    axis = normalize_axis_index(dim, x.ndim)
    call.indexes(indices, x.shape[axis])
    indices = indices.astype(DType.INT32)
    inside = clamp(indices, 0, x.shape[axis] - 1).equals(indices)
    # Leading dimensions that the indices share are independent, so threads can take one each.
    shared = max(dim for dim in range(axis + 1) if indices.shape[:dim] == x.shape[:dim])
    positions = where(inside, flat_positions(indices, axis, x.shape, shared), -1)
    updates = source[tuple(map(slice, indices.shape))]
    if updates.shape != indices.shape:
        raise ValueError(f"a source of shape {list(source.shape)} is too small for indices of {list(indices.shape)}")
    groups, count, depth = map(math.prod, (x.shape[:shared], x.shape[shared:], indices.shape[shared:]))
    operands = x.reshape(groups, count, 1), positions.reshape(groups, depth), updates.reshape(groups, depth, 1)
    return shaping.scatter(COMBINERS[scatter_reduce_type], *operands).reshape(*x.shape)


def slice_extents(shape: Shape, step: Sequence[int] | None) -> list[int]:
    """The least distances from begins to ends that give a slice this shape."""
    return [max((count - 1) * hop + 1, 0) for count, hop in zip(shape, step or [1] * len(shape), strict=True)]


@define("ttnn.slice_dynamic")
def slice_dynamic(
    call: Call, x: Tensor, begins: Tensor, ends: Tensor, *, step: Sequence[Count] | None = None
) -> Tensor:
    shape, steps = call.result.shape, step or [1] * x.ndim
    if not begins.size == ends.size == len(steps) == len(shape) == x.ndim:
        raise ValueError(f"begins, ends, step and the result's shape must each have {x.ndim} entries")
    extents = slice_extents(shape, step)
    call.indexes(begins, min((size - extent + 1 for size, extent in zip(x.shape, extents, strict=True)), default=1))

    def cut(values: Array, begins: Array, ends: Array) -> list[Array]:
        part = values[tuple(map(slice, begins.tolist(), ends.tolist(), steps))]
        if part.shape != shape:
            found = f"from {begins.tolist()} to {ends.tolist()} of {list(x.shape)} is {list(part.shape)}"
            raise ValueError(f"the slice {found}, but the binary declares {list(shape)}")
        return [part]

    bounds = (each.astype(DType.INT32).reshape(x.ndim) for each in (begins, ends))
    return call.on_host(cut, x, *bounds, results=[(shape, x.dtype)])[0]


class _Blocks:
    """The parts of a table of [batch, *sizes, row] that starts of [batch or 1, len(sizes), count] select."""

    def __init__(self, call: Call, table: Tensor, starts: Tensor, sizes: Sequence[int], windows: Sequence[int]) -> None:
        room = [size - window for size, window in zip(sizes, windows, strict=False)]
        if not (starts.ndim == 3 and starts.shape[1] == len(sizes) == len(windows) and min(room, default=-1) >= 0):
            raise ValueError(f"starts of {list(starts.shape)} do not place windows of {windows} in sizes of {sizes}")
        call.indexes(starts, min(room) + 1)
        batch, per_batch = table.shape[0], math.prod(sizes)
        require_addressable(batch * per_batch)
        self.rows = table.reshape(batch * per_batch, -1)
        self.windows, self.strides = tuple(windows), row_major_strides(tuple(sizes))
        self.shape = (batch, starts.shape[2], *windows, self.rows.shape[1])
        first, inside = (arange(batch) * per_batch)[:, None], None
        for axis, (last, stride) in enumerate(zip(room, self.strides, strict=True)):
            start = starts[:, axis].astype(working_type(starts))
            clamped = clamp(start, 0, last)
            first = first + clamped.astype(DType.INT32) * stride
            inside = clamped.equals(start) if inside is None else inside & clamped.equals(start)
        assert inside is not None
        self.first_rows, self.inside = first, inside.broadcast_to(first.shape)

    def all_rows(self) -> Tensor:
        """The numbers of each block's rows."""
        steps = (np.arange(window) * stride for window, stride in zip(self.windows, self.strides, strict=True))
        offsets = np.asarray(functools.reduce(np.add.outer, steps), np.int32).reshape(-1)
        return self.first_rows[..., None] + constant(offsets)


# `column` says that the last of `sizes` is the table's last dimension, which the shapes already show.
@define("ttnn.rows_gather", ignoring=("column",))
def rows_gather(
    call: Call,
    table: Tensor,
    starts: Tensor,
    *,
    sizes: Sequence[Size],
    windows: Sequence[Size],
    fill_out_of_bounds: bool = False,
) -> Tensor:
    """A start that is out of bounds is clamped, or else selects zeros."""
    blocks = _Blocks(call, table, starts, sizes, windows)
    picked = shaping.take(blocks.rows, blocks.all_rows())
    if fill_out_of_bounds:
        picked = where(blocks.inside[..., None], picked.reshape(*blocks.inside.shape, -1), 0)
    return picked.reshape(*call.result.shape)


@define("ttnn.rows_scatter", ignoring=("column",))
def rows_scatter(
    call: Call,
    table: Tensor,
    starts: Tensor,
    updates: Tensor,
    *,
    sizes: Sequence[Size],
    windows: Sequence[Size],
    reduce: Combining = "invalid",
) -> Tensor:
    """A block that is out of bounds is skipped."""
    blocks = _Blocks(call, table, starts, sizes, windows)
    updates = updates.reshape(*blocks.shape)
    if reduce == "invalid" and starts.shape[1:] == (1, 1) and tuple(windows) == (1,):
        # One row, as in a cache update: a selection, which fuses with its neighbours.
        chosen = arange(sizes[0])[:, None].equals(starts)
        old = table.reshape(table.shape[0], sizes[0], -1)
        return where(chosen, updates[:, 0].astype(table.dtype), old).reshape(*table.shape)
    rows = where(blocks.inside[..., None], blocks.all_rows(), -1).reshape(1, -1)
    updates = updates.reshape(1, rows.size, blocks.rows.shape[1])
    return shaping.scatter(COMBINERS[reduce], blocks.rows[None], rows, updates).reshape(*table.shape)
