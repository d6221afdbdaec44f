"""Addresses that come from data. Kernels never go astray, so a bad one must be looked for."""

import math
from typing import Literal

import numpy as np

from ttbin.kernels.shaping import take
from ttbin.kernels.tensor import Tensor, arange, working_type
from ttbin.model.tensor import DType, Shape, row_major_strides
from ttbin.ops.call import Call
from ttbin.tensors.dtypes import Array

Combining = Literal["invalid", "sum", "prod", "max", "min"]
COMBINERS = {"invalid": None, "sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def checked(call: Call, indices: Tensor, limit: int, what: str = "index", lowest: int = 0) -> Tensor:
    """`indices` as int32. The run stops with an error if any is outside `range(lowest, limit)`."""

    def check(values: Array) -> list[Array]:
        if values.size and not (values.min() >= lowest and values.max() < limit):
            place = np.argwhere(~((values >= lowest) & (values < limit)))[0].tolist()
            raise ValueError(f"the {what} {values[tuple(place)]} at {place} is not from {lowest} to {limit - 1}")
        return [np.zeros((), np.int32)]

    call.indexes(indices, limit)
    (zero,) = call.on_host(check, indices.astype(working_type(indices)), results=[((), DType.INT32)])
    return indices.astype(DType.INT32) + zero  # whatever uses them waits for the check, and nothing is copied


def require_addressable(count: int, dtype: DType = DType.INT32) -> None:
    """Refuse to number `count` things in a type that would wrap or round."""
    bits = {DType.INT32: 31, DType.FLOAT32: 24, DType.BFLOAT16: 8}.get(dtype, dtype.bits)
    if count > 1 << bits:
        raise ValueError(f"{dtype} indices cannot tell {count:,} positions apart")


def flat_positions(indices: Tensor, axis: int, shape: Shape, first: int = 0) -> Tensor:
    """Where in a row-major tensor of `shape` each index along `axis` points. Its other coordinates are its own.

    Those before dimension `first` are left out.
    """
    require_addressable(math.prod(shape))
    others = [(own, size) for dim, (own, size) in enumerate(zip(indices.shape, shape, strict=False)) if dim != axis]
    if indices.ndim != len(shape) or any(own > size for own, size in others):
        raise ValueError(f"indices of shape {list(indices.shape)} do not suit a tensor of shape {list(shape)}")
    strides = row_major_strides(shape)
    positions = indices * strides[axis]
    for dim, size in enumerate(indices.shape):
        if first <= dim != axis and size > 1:
            positions = positions + (arange(size) * strides[dim]).reshape(size, *[1] * (len(shape) - dim - 1))
    return positions


def take_along(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    return take(x.reshape(x.size), flat_positions(indices, axis, x.shape))
