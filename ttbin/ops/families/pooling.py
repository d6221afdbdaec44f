"""Pools and upsampling. Images are channels-last; a pool's are usually flattened to [1, 1, pixels, channels]."""

import math
from collections.abc import Sequence
from typing import Literal

from ttbin.kernels import folding, shaping
from ttbin.kernels.tensor import Operand, Tensor, arange, maximum, where
from ttbin.model.geometry import Slide, sides, slides
from ttbin.model.tensor import DType
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.families.convolution import as_declared, edges_repeated
from ttbin.ops.families.reduction import first_at
from ttbin.ops.functions import as_element
from ttbin.ops.indices import require_addressable
from ttbin.ops.signature import Count, Size, Tensor4D

_WINDOW = (3, 4)  # the axes of `shaping.windows` that run within one window


def _terms(axis: Slide, count_padding: bool) -> Tensor:
    """How many elements each window averages. What `ceil_mode` adds never counts."""
    low, high = (0, axis.before + axis.size + axis.after) if count_padding else (axis.before, axis.before + axis.size)
    taps = (arange(axis.count) * axis.stride)[:, None] + arange(axis.window) * axis.dilation
    return folding.fold("add", (taps >= low) & (taps < high), 1, in_order=True)


def _patches(image: Tensor, axes: Sequence[Slide], border: float) -> Tensor:
    padded = shaping.pad(image, [(0, 0), *(axis.padding for axis in axes), (0, 0)], as_element(border, image))
    window, stride, dilation = zip(*((axis.window, axis.stride, axis.dilation) for axis in axes), strict=True)
    return shaping.windows(padded, window, stride, dilation)[:, : axes[0].count, : axes[1].count]


@define(
    "ttnn.avg_pool2d",
    "ttnn.max_pool2d",
    "ttnn.max_pool2d_with_indices",
    ignoring=("applied_shard_scheme", "config_tensors_in_dram", "in_place_halo", "reallocate_halo_output"),
)
def pool(
    call: Call,
    x: Tensor,
    *,
    batch_size: Size,
    input_height: Count,
    input_width: Count,
    channels: Size,
    kernel_size: Sequence[Count],
    stride: Sequence[Count],
    padding: Sequence[Size],
    dilation: Sequence[Count] = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> list[Tensor]:
    """An index counts pixels within its own image, as PyTorch's does."""
    image = x.reshape(batch_size, input_height, input_width, channels)
    axes = slides((input_height, input_width), kernel_size, stride, dilation, sides(call.op.name, padding), ceil_mode)
    if batch_size * axes[0].count * axes[1].count * channels != call.result.size:
        raise ValueError(f"its windows make {axes[0].count}x{axes[1].count} pixels, which is not {call.result}")
    if call.op.name == "ttnn.avg_pool2d":
        sums = as_declared(call, folding.fold("add", _patches(image, axes, 0), _WINDOW, in_order=True))
        divisor: Operand = divisor_override or math.prod(kernel_size)
        if not divisor_override and (ceil_mode or (any(padding) and not count_include_pad)):
            down, across = (_terms(axis, count_include_pad) for axis in axes)
            divisor = maximum(down[:, None] * across, 1).astype(DType.FLOAT32).reshape(-1, 1)
        return [(sums.reshape(batch_size, -1, channels) / divisor).reshape(*sums.shape)]
    patches = _patches(image, axes, -math.inf)
    results = [folding.fold("maximum", patches, _WINDOW, keepdims=True, in_order=True)]
    if call.op.name == "ttnn.max_pool2d_with_indices":
        require_addressable(input_height * input_width, call.op.results[-1].dtype)
        pixels = arange(input_height * input_width).reshape(1, input_height, input_width, 1)
        results.append(first_at(patches, results[0], _patches(pixels, axes, math.inf), _WINDOW, in_order=True))
    return [as_declared(call, result[:, :, :, 0, 0]) for result in results]


@define("ttnn.global_avg_pool2d")
def global_average(call: Call, x: Tensor4D) -> Tensor:
    return folding.mean(x, (1, 2), keepdims=True)


def _offsets(scale: int) -> Tensor:
    """Of the new pixels from the centre of the one that they divide: PyTorch's `align_corners=False`."""
    return (arange(scale) + 0.5) / scale - 0.5


def _blended(own: Tensor, neighbour: Tensor, offsets: Tensor) -> Tensor:
    return own * (1.0 - abs(offsets)) + neighbour * abs(offsets)


def _bilinear(x: Tensor, rows: int, columns: int, dtype: DType) -> Tensor:
    """The upper and the lower part of each pixel are one expression each, so that nothing else is stored."""
    (batch, height, width, channels), edged = x.shape, edges_repeated(x, (1, 1))
    across, parts = _offsets(columns)[:, None], []

    def widened(top: int, count: int) -> Tensor:
        lines, shape = edged[:, top : top + height, None, :, None], (batch, height, count, width, columns, channels)
        left, own, right = (lines[:, :, :, first : first + width].broadcast_to(shape) for first in range(3))
        return _blended(own, where(across < 0, left, right), across)

    for top, down in ((0, _offsets(rows)[: rows // 2]), (2, _offsets(rows)[rows // 2 :])):
        parts.append(_blended(widened(1, down.size), widened(top, down.size), down[:, None, None, None]))
    return shaping.concat([part.astype(dtype) for part in parts], 2).reshape(batch, height * rows, -1, channels)


@define("ttnn.upsample")
def upsample(
    call: Call,
    x: Tensor4D,
    *,
    scale_factor: Count | tuple[Count, Count],
    mode: Literal["nearest", "bilinear"] = "nearest",
) -> Tensor:
    rows, columns = (scale_factor, scale_factor) if isinstance(scale_factor, int) else scale_factor
    if (x.shape[1] * rows, x.shape[2] * columns) != call.result.shape[1:3]:
        raise ValueError(f"{list(x.shape)} scaled by {scale_factor} is not the declared {list(call.result.shape)}")
    if mode == "nearest":
        return shaping.repeat(shaping.repeat(x, columns, 2), rows, 1)
    return _bilinear(x, rows, columns, call.held(call.result.dtype))
