"""Ops that change how numbers are stored."""

from numpy.lib.array_utils import normalize_axis_index

from ttbin.kernels.tensor import Operand, Tensor, apply
from ttbin.model.tensor import DType
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.functions import clamp
from ttbin.ops.numerics import converted, narrowed
from ttbin.ops.signature import Count, Size
from ttbin.tensors.dtypes import Array, numpy_dtype
from ttbin.tensors.rounding import Rounding


def typecast(call: Call, x: Tensor, wrap: bool = False) -> Tensor:
    """To the result's type, by the rules of the place where the operand lives. `wrap` keeps an integer's low bits."""
    source, dtype = call.operand(0), call.result.dtype
    call.rounding = Rounding.TYPECAST if source.on_device else Rounding.HOST
    y = call.rounded(converted(x, dtype, call.numerics) if source.on_device and not wrap else x, dtype)
    if dtype.is_block and y.node is not x.node:
        call.context.links.append((y, x))  # generated inputs are scaled to their use, which rounding would hide
    return y


@define("ttnn.bitcast_convert")
def bitcast(call: Call, x: Tensor) -> Tensor:
    source, target = call.operand(0).dtype, call.result.dtype
    if source.bits != target.bits or source.bits > 32 or source.is_block or target.is_block:
        raise ValueError(f"{source} cannot be reinterpreted as {target}")
    if source.bits == 32:
        return x.bitcast(target)

    def reinterpret(values: Array) -> list[Array]:
        return [values.astype(numpy_dtype(source), copy=False).view(numpy_dtype(target))]

    return call.on_host(reinterpret, x, results=[(x.shape, call.held(target))])[0]


@define("ttnn.reduce_precision")
def reduce_precision(call: Call, x: Tensor, *, exponent_bits: Count, mantissa_bits: Size) -> Tensor:
    return narrowed(x, exponent_bits, mantissa_bits)


def _along(x: Tensor, axis: int | None, operand: Tensor | None, attribute: float | None) -> Operand:
    """One scale or zero point for all of `x`, or one for each index of `axis`. Until May 2025 it was an attribute."""
    if operand is None:
        if attribute is None:
            raise ValueError("it lacks a scale or a zero point")
        return attribute
    if operand.size == 1:
        return operand.reshape()
    if axis is None:
        raise ValueError(f"{operand.size} scales or zero points need an axis")
    axis = normalize_axis_index(axis, x.ndim)
    return operand.reshape(x.shape[axis], *[1] * (x.ndim - axis - 1))


def _quantized(x: Tensor, scale: Operand, zero_point: Operand, dtype: DType) -> Tensor:
    """The device adds the zero point before it rounds, and saturates."""
    y = apply("roundeven", x / scale + zero_point)
    if dtype.bits >= 32 or dtype.is_float:
        return y
    lowest = 0 if dtype.startswith("u") else -(1 << dtype.bits - 1)
    return clamp(y, lowest, lowest + (1 << dtype.bits) - 1)


def _real(x: Tensor, scale: Operand, zero_point: Operand) -> Tensor:
    return (x.astype(DType.FLOAT32) - zero_point) * scale


@define("ttnn.quantize", "ttnn.dequantize", ignoring=("output_dtype",))
def quantize(
    call: Call,
    x: Tensor,
    scales: Tensor | None = None,
    zero_points: Tensor | None = None,
    *,
    axis: int | None = None,
    scale: float | None = None,
    zero_point: int | None = None,
) -> Tensor:
    grid = _along(x, axis, scales, scale), _along(x, axis, zero_points, zero_point)
    return _quantized(x, *grid, call.result.dtype) if call.op.name == "ttnn.quantize" else _real(x, *grid)


@define("ttnn.requantize", ignoring=("output_dtype",))
def requantize(
    call: Call,
    x: Tensor,
    in_scales: Tensor | None = None,
    in_zero_points: Tensor | None = None,
    out_scales: Tensor | None = None,
    out_zero_points: Tensor | None = None,
    *,
    axis: int | None = None,
    in_scale: float | None = None,
    in_zero_point: int | None = None,
    out_scale: float | None = None,
    out_zero_point: int | None = None,
) -> Tensor:
    real = _real(x, _along(x, axis, in_scales, in_scale), _along(x, axis, in_zero_points, in_zero_point))
    grid = _along(x, axis, out_scales, out_scale), _along(x, axis, out_zero_points, out_zero_point)
    return _quantized(real, *grid, call.result.dtype)
