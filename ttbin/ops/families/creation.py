"""Ops that make a tensor from nothing."""

from collections.abc import Sequence

import numpy as np

from ttbin.kernels.arena import require_memory
from ttbin.kernels.tensor import Tensor, constant, full
from ttbin.model.attributes import Dense
from ttbin.model.tensor import DType
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.functions import as_element
from ttbin.ops.numerics import Numerics, held_as
from ttbin.ops.signature import Size
from ttbin.tensors.dtypes import dense_array, numpy_dtype
from ttbin.tensors.rounding import Rounding


def _filled(call: Call, shape: Sequence[int] | None, value: float) -> Tensor:
    call.rounding = Rounding.HOST
    zeros = full(call.result.shape if shape is None else tuple(shape), 0, call.held(call.result.dtype))
    return full(zeros.shape, as_element(value, zeros), zeros.dtype)


@define("ttnn.full")
def filled(call: Call, *, fill_value: float, shape: Sequence[Size] | None = None) -> Tensor:
    return _filled(call, shape, fill_value)


@define("ttnn.zeros", "ttnn.empty")
def zeros(call: Call, *, shape: Sequence[Size] | None = None) -> Tensor:
    return _filled(call, shape, 0)


@define("ttnn.ones")
def ones(call: Call, *, shape: Sequence[Size] | None = None) -> Tensor:
    return _filled(call, shape, 1)


@define("ttnn.arange")
def arange(call: Call, *, start: int, end: int, step: int) -> Tensor:
    if not step or max(-((start - end) // step), 0) != call.result.size:
        raise ValueError(f"range({start}, {end}, {step}) does not fill {call.result}")
    require_memory(12 * call.result.size, f"a range of {call.result.size:,} values")
    call.rounding = Rounding.HOST
    dtype = DType.FLOAT32 if call.result.dtype.is_float else call.held(call.result.dtype)
    return constant(np.arange(start, end, step).astype(numpy_dtype(dtype))).reshape(*call.result.shape)


@define("ttnn.constant")
def literal(call: Call, *, value: Dense) -> Tensor:
    if value.elided:
        raise ValueError("its values were left out of the text; print the module without eliding constants")
    call.rounding = Rounding.HOST
    held = DType.FLOAT32 if value.dtype.is_block else held_as(value.dtype, Numerics.FAST)
    return constant(dense_array(value).astype(numpy_dtype(held), copy=False))
