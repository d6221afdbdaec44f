"""Sorts and top-k. Equal values keep their order, and NaN is the largest."""

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ttbin.kernels import folding, shaping
from ttbin.kernels.tensor import Tensor, arange, full, minimum, where
from ttbin.model.tensor import DType
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.families.matmul import product
from ttbin.ops.families.normalization import softmax
from ttbin.ops.functions import is_float, is_nan
from ttbin.ops.indices import require_addressable, take_along
from ttbin.ops.numerics import Fidelity
from ttbin.tensors.dtypes import Array

_SIGN = 1 << 31
_KEYS_AT_ONCE = 1 << 15  # so that they stay in the cache


def _ranks(x: Tensor, descending: bool) -> Tensor:
    """uint32s whose ascending order is the wanted order of the values."""
    if is_float(x):
        bits = (x + 0.0).bitcast(DType.UINT32)  # the sum makes the two zeros one
        ranks = where(is_nan(x), bits | -1, where(x < 0, ~bits, bits | _SIGN))
    else:
        ranks = x.astype(DType.UINT32) ^ (_SIGN if x.dtype is DType.INT32 else 0)
    return ~ranks if descending else ranks


def _lowest(call: Call, ranks: Tensor, count: int, short: bool, by_position: bool = False) -> Tensor:
    """Where each row has its `count` lowest ranks. `short` says that their upper 16 bits decide.

    Each rank is joined with its position in one integer: NumPy sorts those many times faster than it sorts stably.
    """
    length = ranks.shape[1]
    if short := short and length <= 1 << 16:
        ranks = ranks & 0xFFFF0000 | arange(length).astype(DType.UINT32)
    dtype = DType.UINT16 if short else DType.UINT32

    def order(ranks: Array) -> list[Array]:
        positions = np.empty((len(ranks), count), dtype)
        for start in range(0, len(ranks), step := _KEYS_AT_ONCE // length + 1):
            part = ranks[start : start + step]
            keys = part.copy() if short else part.astype(np.uint64) << 32 | np.arange(length, dtype=np.uint64)
            if count < length // 2:
                keys.partition(count - 1)
                keys = keys[:, :count]
            keys.sort()
            positions[start : start + step] = keys[:, :count]
        return [np.sort(positions) if by_position else positions]

    return call.on_host(order, ranks, results=[((ranks.shape[0], count), dtype)])[0].astype(DType.INT32)


def _leading_positions(call: Call, rows: Tensor, count: int, descending: bool) -> Tensor:
    """A few of many are sought only in the runs that have the best leaders, which kernels find."""
    length, short = rows.shape[1], rows.dtype is DType.BFLOAT16
    run = max(1 << math.isqrt(length // count).bit_length(), 16)
    if 4 * count * run > length:
        return _lowest(call, _ranks(rows, descending), count, short)
    whole = length - length % run
    parts = [rows[:, :whole].reshape(rows.shape[0], -1, run), *([rows[:, None, whole:]] if whole < length else [])]
    leaders = shaping.concat([folding.fold("minimum", _ranks(part, descending), -1) for part in parts], 1)
    runs = _lowest(call, leaders, count, short, by_position=True)
    candidates = (runs[..., None] * run + arange(run)).reshape(-1, count * run)
    ranks = _ranks(take_along(rows, minimum(candidates, length - 1), 1), descending)
    return take_along(candidates, _lowest(call, where(candidates < length, ranks, ranks | -1), count, short), 1)


def leading(call: Call, x: Tensor, count: int, axis: int, descending: bool) -> tuple[Tensor, Tensor]:
    """The first `count` values along `axis` once sorted, and where they were."""
    lines = x.swapaxes(axis := normalize_axis_index(axis, x.ndim), -1)
    if not 0 <= count <= x.shape[axis]:
        raise ValueError(f"k is {count}, but the dimension has {x.shape[axis]} elements")
    if x.size == 0 or count == 0:
        positions = full((*lines.shape[:-1], count), 0, DType.INT32)
    else:
        positions = _leading_positions(call, lines.reshape(-1, x.shape[axis]), count, descending)
    positions = positions.reshape(*lines.shape[:-1], count).swapaxes(axis, -1)
    return take_along(x, positions, axis), positions


@define("ttnn.topk", ignoring=("sorted",))
def topk(call: Call, x: Tensor, *, k: int, dim: int = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    values, positions = leading(call, x, k, dim, largest)
    require_addressable(x.shape[dim], call.op.results[-1].dtype)
    return values, positions


@define("ttnn.sort", ignoring=("stable",))
def sort(call: Call, x: Tensor, *, dim: int = -1, descending: bool = False) -> tuple[Tensor, Tensor]:
    return topk(call, x, k=x.shape[normalize_axis_index(dim, x.ndim)], dim=dim, largest=descending)


@define("ttnn.topk_router_gpt")
def route(call: Call, x: Tensor, weight: Tensor, bias: Tensor, *, k: int, num_experts: int) -> tuple[Tensor, Tensor]:
    if weight.shape[-1] != num_experts:
        raise ValueError(f"a weight of shape {list(weight.shape)} is not for {num_experts} experts")
    logits = call.rounded(product(call, x, weight, Fidelity(2, fp32_accumulator=True)) + bias, DType.BFLOAT16)
    values, experts = leading(call, logits, k, -1, descending=True)
    return experts, softmax(values, -1)
