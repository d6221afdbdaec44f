"""Reductions, matrix products and convolutions. The order of every sum depends on shapes alone."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ttbin.kernels import graph
from ttbin.kernels.shaping import concat, pad, windows
from ttbin.kernels.specs import LANES, MatrixUnit, fold_identity
from ttbin.kernels.tensor import Tensor, full, working_type
from ttbin.model.tensor import DType

Axes = int | Sequence[int] | None
# Longer folds are done in blocks, for accuracy and so that threads can share one.
_LONGEST_IN_ORDER = 256
_LONGEST_IN_LANES = 16384


def fold(function: str, x: Tensor, axes: Axes = None, keepdims: bool = False, in_order: bool = False) -> Tensor:
    """Reduce with "add", "multiply", "maximum", "minimum", "and", "or" or "xor", in the working type.

    `in_order` makes vectors run across results even where the last axis is folded, which suits short windows.
    """
    folded = sorted(range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim))
    kept = [axis for axis in range(x.ndim) if axis not in folded]
    shape = [1 if axis in folded else size for axis, size in enumerate(x.shape) if keepdims or axis in kept]
    last = max((axis for axis, size in enumerate(x.shape) if size > 1), default=None)
    tail = [axis for axis in folded if all(x.shape[other] == 1 for other in kept if other > axis)]
    across = [axis for axis in folded if axis not in tail and x.shape[axis] > 1]
    if across and not in_order and 1 < math.prod(x.shape[axis] for axis in tail) < LANES:
        # As in a group norm: the last terms are too few for a vector, so vectors first run across them.
        return fold(function, fold(function, x, across, keepdims=True), folded, keepdims)
    runs = x.permute(*kept, *folded).reshape(math.prod(shape), math.prod(x.shape[axis] for axis in folded))
    return _fold_rows(function, runs.astype(working_type(x)), in_order or last not in folded).reshape(*shape)


def _fold_rows(function: str, x: Tensor, in_order: bool) -> Tensor:
    count, depth = x.shape
    if x.size == 0:
        return full((count,), fold_identity(function, x.dtype), x.dtype)
    if depth == 1:
        return x
    longest = _LONGEST_IN_ORDER if in_order else _LONGEST_IN_LANES
    if depth <= longest:
        node = graph.Reduce(count, x.dtype, (x.node,), x.node.static, function, depth, in_order or depth < LANES)
        return Tensor(node, (count,))
    block = next((size for size in range(longest // 4, longest // 16, -1) if depth % size == 0), longest // 4)
    blocks = depth // block
    whole, rest = x[:, : blocks * block].reshape(count, blocks, block), x[:, blocks * block :]
    if in_order:  # keep the results of one block together, as the source has them
        partial = _fold_rows(function, whole.swapaxes(0, 1).reshape(-1, block), True)
        partials = [partial.reshape(blocks, count)]
        if rest.size:
            partials.append(_fold_rows(function, rest, True).reshape(1, count))
        return _fold_rows(function, concat(partials, 0).swapaxes(0, 1), True)
    partials = [_fold_rows(function, whole.reshape(-1, block), False).reshape(count, blocks)]
    if rest.size:
        partials.append(_fold_rows(function, rest, False).reshape(count, 1))
    return _fold_rows(function, concat(partials, 1), False)


def scan(function: str, x: Tensor, axis: int) -> Tensor:
    """The running results of a fold along one axis, first to last."""
    runs = x.astype(working_type(x)).swapaxes(axis, -1)
    if runs.size:
        node = graph.Reduce(x.size, runs.dtype, (runs.node,), x.node.static, function, runs.shape[-1], True, True)
        runs = Tensor(node, runs.shape)
    return runs.swapaxes(axis, -1)


def mean(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    total = fold("add", x.astype(DType.FLOAT32), axes, keepdims)
    return total / (x.size // max(total.size, 1))


def matmul(a: Tensor, b: Tensor, run: int | None = None, unit: MatrixUnit | None = None) -> Tensor:
    """As `numpy.matmul`, with a float32 result. `run` is the length of the contiguous stretches of `a`'s rows."""
    if min(a.ndim, b.ndim) == 0 or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply {list(a.shape)} by {list(b.shape)}")
    if b.ndim == 1:
        return matmul(a, b[:, None], run, unit)[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b, run, unit)[..., 0, :]
    rows, depth, columns = a.shape[-2], *b.shape[-2:]
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, rows, columns)
    if a.size == 0 or b.size == 0:
        return full(shape, 0, DType.FLOAT32)
    if columns == 1 and depth >= 2 * LANES and not unit:  # a panel would be mostly padding; fold along the depth
        return fold("add", a.astype(DType.FLOAT32) * b.swapaxes(-1, -2), -1, keepdims=True)
    if b.size == depth * columns:  # one matrix for the whole batch
        rows = a.size // depth
    else:
        a, b = a.broadcast_to((*batch, rows, depth)), b.broadcast_to((*batch, depth, columns))
    sources = tuple((x if x.dtype is DType.BFLOAT16 else x.astype(DType.FLOAT32)).node for x in (a, b))
    static = all(source.static for source in sources)
    node = graph.Matmul(math.prod(shape), DType.FLOAT32, sources, static, rows, depth, columns, run or depth, unit)
    return Tensor(node, shape)


def require_groups(x: Tensor, weight: Tensor, groups: int) -> None:
    if groups < 1 or weight.shape[0] % groups or x.shape[-1] != weight.shape[1] * groups:
        raise ValueError(f"a weight of {list(weight.shape)} in {groups} groups does not suit {x.shape[-1]} channels")


def convolve(
    x: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilation: Sequence[int],
    groups: int = 1,
) -> Tensor:
    """[batch, *space, channels] with [filters, channels / groups, *window], to [batch, *positions, filters].

    It is a product with a view of the windows, so the input is never copied out window by window.
    """
    filters, group_channels, *window = weight.shape
    require_groups(x, weight, groups)
    patches = windows(pad(x, [(0, 0), *padding, (0, 0)]).contiguous(), window, stride, dilation)
    positions, taps, group_filters = patches.shape[: x.ndim - 1], math.prod(window), filters // groups
    patches = patches.reshape(math.prod(positions), taps, groups, group_channels)
    weight = weight.reshape(groups, group_filters, group_channels, taps)
    if group_channels == 1 and groups > 1:
        # Depthwise: no sum crosses channels, so vectors run along them.
        by_tap = weight.astype(DType.FLOAT32).permute(2, 3, 0, 1).contiguous()
        terms = patches.permute(0, 2, 3, 1) * by_tap.permute(0, 2, 3, 1)
        return fold("add", terms, -1, in_order=True).reshape(*positions, filters)
    run = group_channels * (window[-1] if groups == 1 and dilation[-1] == 1 else 1)
    a = patches.permute(2, 0, 1, 3).reshape(groups, -1, taps * group_channels)
    b = weight.permute(0, 3, 2, 1).reshape(groups, taps * group_channels, group_filters)
    return matmul(a, b, run).swapaxes(0, 1).reshape(*positions, filters)
