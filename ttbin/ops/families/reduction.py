"""Ops that fold dimensions away, and scans."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ttbin.kernels import folding, shaping
from ttbin.kernels.tensor import Tensor, arange, where
from ttbin.model.attributes import Record
from ttbin.ops.arithmetic import configured
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.functions import is_float, is_nan
from ttbin.ops.indices import COMBINERS, require_addressable

_FOLDS = {
    "ttnn.prod": "multiply",
    "ttnn.max": "maximum",
    "ttnn.min": "minimum",
    "ttnn.reduce_bitwise_and": "and",
    "ttnn.reduce_bitwise_or": "or",
    "ttnn.reduce_bitwise_xor": "xor",
}


def _as_declared(call: Call, y: Tensor) -> Tensor:
    """Releases differ on whether a result of one element has dimensions. Those of 2024 declared a tile's padding."""
    if y.ndim > 1 and y.shape != call.result.shape == replace(call.result, shape=y.shape).padded_shape:
        return shaping.pad(y, [(0, padded - size) for size, padded in zip(y.shape, call.result.shape, strict=True)])
    return y.reshape(*call.result.shape) if y.size == call.result.size == 1 else y


def _axes(x: Tensor, dim_arg: int | Sequence[int]) -> folding.Axes:
    return None if dim_arg == () or x.ndim == 0 else dim_arg


@define(*_FOLDS)
def fold(call: Call, x: Tensor, *, keep_dim: bool, dim_arg: int | Sequence[int] = ()) -> Tensor:
    if "bitwise" in call.op.name and is_float(x):
        raise ValueError(f"it takes integers, not {call.operand(0).dtype}")
    return _as_declared(call, folding.fold(_FOLDS[call.op.name], x, _axes(x, dim_arg), keep_dim))


@define("ttnn.sum", "ttnn.mean")
def total(
    call: Call, x: Tensor, *, keep_dim: bool, dim_arg: int | Sequence[int] = (), compute_config: Record | None = None
) -> Tensor:
    on = configured(call, compute_config)
    return _as_declared(call, on.reduced(x, _axes(x, dim_arg), keep_dim, average=call.op.name != "ttnn.sum"))


def first_at(x: Tensor, largest: Tensor, positions: Tensor, axes: folding.Axes, in_order: bool = False) -> Tensor:
    """The lowest of the `positions` at which `x` has its `largest` value along `axes`. NaN is the largest."""
    candidates = where(x.equals(largest) | is_nan(x), positions, 2**31 - 1)
    return folding.fold("minimum", candidates, axes, keepdims=True, in_order=in_order)


@define("ttnn.argmax", ignoring=("use_multicore",))
def argmax(call: Call, x: Tensor, *, dim: int | None = None, keep_dim: bool = False) -> Tensor:
    if dim is None or x.ndim == 0:
        x, dim = x.reshape(x.size), 0
    axis = normalize_axis_index(dim, x.ndim)
    if x.shape[axis] == 0:
        raise ValueError("an empty dimension has no largest element")
    require_addressable(x.shape[axis], call.result.dtype)
    positions = arange(x.shape[axis]).reshape(-1, *[1] * (x.ndim - axis - 1))
    y = first_at(x, folding.fold("maximum", x, axis, keepdims=True), positions, axis)
    keep_dim = keep_dim or y.shape == call.result.shape  # it always did, before there was such an attribute
    return _as_declared(call, y if keep_dim else y.reshape(*y.shape[:axis], *y.shape[axis + 1 :]))


@define("ttnn.cumulative")
def scan(
    call: Call,
    x: Tensor,
    *,
    dim: int,
    reduction: Literal["sum", "prod", "max", "min", "logsumexp"],
    reverse: bool = False,
) -> Tensor:
    if x.ndim == 0:
        return x
    axis = normalize_axis_index(dim, x.ndim)
    terms = x.narrow(axis, -1, None, -1) if reverse else x
    if combiner := COMBINERS.get(reduction):
        totals = folding.scan(combiner, terms, axis)
    else:
        (totals,) = call.on_host(lambda values: [np.logaddexp.accumulate(values.astype(np.float64), axis)], terms)
    return totals.narrow(axis, -1, None, -1) if reverse else totals


@define("ttnn.cumsum")
def cumsum(call: Call, x: Tensor, *, dim: int) -> Tensor:
    return scan(call, x, dim=dim, reduction="sum")


@define("ttnn.cumprod")
def cumprod(call: Call, x: Tensor, *, dim: int) -> Tensor:
    return scan(call, x, dim=dim, reduction="prod")
