"""Pools and upsampling. Images are channels-last; a pool's are usually flattened to [1, 1, pixels, channels]."""

import math
from collections.abc import Sequence

import numpy as np

from ttbin.kernels import folding, shaping
from ttbin.kernels.tensor import Tensor, arange, constant, where
from ttbin.model.geometry import Slide, sides, slides
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.families.convolution import as_declared, edges_repeated
from ttbin.ops.families.reduction import first_at
from ttbin.ops.functions import as_element
from ttbin.ops.indices import require_addressable
from ttbin.tensors.dtypes import Array

_WINDOW = (3, 4)  # the axes of `shaping.windows` that run within one window


def _terms(axis: Slide, count_padding: bool) -> Array:
    """How many elements each window averages. What `ceil_mode` adds never counts."""
    taps = np.add.outer(np.arange(axis.count) * axis.stride - axis.before, np.arange(axis.window) * axis.dilation)
    low, high = (-axis.before, axis.size + axis.after) if count_padding else (0, axis.size)
    return np.asarray(((taps >= low) & (taps < high)).sum(1))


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
    batch_size: int,
    input_height: int,
    input_width: int,
    channels: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int] = (1, 1),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int = 0,
) -> list[Tensor]:
    """An index counts pixels within its own image, as PyTorch's does."""
    image = x.reshape(batch_size, input_height, input_width, channels)
    axes = slides((input_height, input_width), kernel_size, stride, dilation, sides(call.op.name, padding), ceil_mode)
    if batch_size * axes[0].count * axes[1].count * channels != call.result.size:
        raise ValueError(f"its windows make {axes[0].count}x{axes[1].count} pixels, which is not {call.result}")
    if call.op.name == "ttnn.avg_pool2d":
        sums = as_declared(call, folding.fold("add", _patches(image, axes, 0), _WINDOW, in_order=True))
        terms = np.outer(*(_terms(axis, count_include_pad) for axis in axes)).reshape(-1, 1).clip(1).astype(np.float32)
        divisor = divisor_override or (float(terms[0, 0]) if terms.min() == terms.max() else constant(terms))
        return [(sums.reshape(batch_size, -1, channels) / divisor).reshape(*sums.shape)]
    patches = _patches(image, axes, -math.inf)
    results = [folding.fold("maximum", patches, _WINDOW, keepdims=True, in_order=True)]
    if call.op.name == "ttnn.max_pool2d_with_indices":
        require_addressable(input_height * input_width, call.op.results[-1].dtype)
        pixels = arange(input_height * input_width).reshape(1, input_height, input_width, 1)
        results.append(first_at(patches, results[0], _patches(pixels, axes, math.inf), _WINDOW, in_order=True))
    return [as_declared(call, result[:, :, :, 0, 0]) for result in results]


def _require_image(x: Tensor) -> None:
    if x.ndim != 4:
        raise ValueError(f"it takes [batch, height, width, channels], not {list(x.shape)}")


@define("ttnn.global_avg_pool2d")
def global_average(call: Call, x: Tensor) -> Tensor:
    _require_image(x)
    return folding.mean(x, (1, 2), keepdims=True)


def _interpolated(edged: Tensor, scale: int, axis: int) -> Tensor:
    """Linearly between the centres of pixels: PyTorch's `align_corners=False`. The edges are only neighbours."""
    lines = edged.reshape(math.prod(edged.shape[:axis]), edged.shape[axis], 1, -1)
    offsets = constant(((np.arange(scale) + 0.5) / scale - 0.5).astype(np.float32))[:, None]
    y = lines[:, 1:-1] * (1.0 - abs(offsets)) + where(offsets < 0, lines[:, :-2], lines[:, 2:]) * abs(offsets)
    return y.reshape(*edged.shape[:axis], -1, *edged.shape[axis + 1 :])


@define("ttnn.upsample")
def upsample(call: Call, x: Tensor, *, scale_factor: int | Sequence[int], mode: str = "nearest") -> Tensor:
    _require_image(x)
    rows, columns = (scale_factor, scale_factor) if isinstance(scale_factor, int) else scale_factor
    if (x.shape[1] * rows, x.shape[2] * columns) != call.result.shape[1:3]:
        raise ValueError(f"{list(x.shape)} scaled by {scale_factor} is not the declared {list(call.result.shape)}")
    if mode not in ("nearest", "bilinear"):
        raise ValueError(f"mode must be 'nearest' or 'bilinear', not {mode!r}")
    if mode == "nearest":
        return shaping.repeat(shaping.repeat(x, columns, 2), rows, 1)
    return _interpolated(_interpolated(edges_repeated(x, (1, 1)), columns, 2), rows, 1)
