"""Convolutions. Images are channels-last."""

import math
from collections.abc import Sequence
from typing import Literal

from ttbin.kernels import shaping
from ttbin.kernels.tensor import Tensor
from ttbin.model.attributes import Record
from ttbin.model.geometry import Slide, sides, slides
from ttbin.ops.arithmetic import Arithmetic, Sweep, arithmetic
from ttbin.ops.call import Call
from ttbin.ops.conv_weights import (
    filters_first,
    from_channel_blocks,
    from_matrix,
    padded_to,
)
from ttbin.ops.definition import define
from ttbin.ops.fidelities import default_fidelity, weights_dtype
from ttbin.ops.numerics import rounded
from ttbin.ops.signature import Count, Size
from ttbin.tensors.pages import ceil_div, round_up
from ttbin.tensors.rounding import Rounding

_TUNING = ("conv2d_slice_config", "output_dtype")


def as_declared(call: Call, image: Tensor) -> Tensor:
    """Flattened to [1, 1, pixels, channels], unless the binary declares it as an image."""
    if image.shape == call.result.shape:
        return image
    return image.reshape(1, 1, math.prod(image.shape[:-1]), image.shape[-1])


def _loaded(call: Call, x: Tensor, position: int) -> Tensor:
    """An operand in the type in which the convolution uploads it. Blocks run along the filters: the first axis."""
    dtype = weights_dtype(call.op)
    if call.operand(position).dtype is dtype:
        return x
    return rounded(x.swapaxes(0, -1), dtype, call.numerics, Rounding.HOST).swapaxes(0, -1)


def _multiplicands(
    call: Call, x: Tensor, weight: Tensor, compute_config: Record | None
) -> tuple[Arithmetic, Tensor, Tensor]:
    fidelity = default_fidelity(call.op).overridden_by(compute_config)
    return arithmetic(call, fidelity), *fidelity.cut(x, weight, call.numerics)


def _first_row(bias: Tensor, filters: int) -> Tensor:
    if bias.ndim == 0 or bias.shape[-1] < filters:
        raise ValueError(f"a bias of shape {list(bias.shape)} does not suit {filters} filters")
    return bias.reshape(-1)[:filters]


def _image(x: Tensor, *shape: int) -> Tensor:
    """An input may have more channels than the convolution uses, for alignment."""
    return (x[..., : shape[-1]] if x.size != math.prod(shape) else x).reshape(*shape)


def _by_phase(weight: Tensor, axis: int, stride: int, dilation: int) -> Tensor:
    """Split a window's axis into [taps, stride], with the taps in the order in which they meet the input."""
    before, after = weight.shape[:axis], weight.shape[axis + 1 :]
    spaced = padded_to(weight.reshape(*before, -1, 1, *after), (*before, weight.shape[axis], dilation, *after))
    extent = (weight.shape[axis] - 1) * dilation + 1
    dilated = spaced.reshape(*before, -1, *after).narrow(axis, 0, extent)
    whole = padded_to(dilated, (*before, round_up(extent, stride), *after))
    return whole.reshape(*before, -1, stride, *after).narrow(axis, -1, None, -1)


def _spread(
    on: Arithmetic, image: Tensor, weight: Tensor, axes: Sequence[Slide], groups: int, extra: Sequence[int]
) -> Tensor:
    """A transposed convolution, less its padding and with `extra` rows and columns.

    Outputs at the same place within a stride see the same taps. Each such phase is a plain convolution, so this is one
    with a filter for each phase, and no zeros go between the pixels.
    """
    batch, filters = image.shape[0], weight.shape[0]
    stride, gaps = [axis.stride for axis in axes], [axis.dilation if axis.stride == 1 else 1 for axis in axes]
    stops = [
        (axis.size - 1) * axis.stride + axis.extent - axis.after + more for axis, more in zip(axes, extra, strict=True)
    ]
    for index in (1, 0):
        weight = _by_phase(weight, 2 + index, stride[index], axes[index].dilation // gaps[index])
    _, channels, tall, _, wide, _ = weight.shape
    phased = weight.reshape(groups, -1, *weight.shape[1:]).permute(0, 4, 6, 1, 2, 3, 5)
    padding = [
        ((taps - 1) * gap, max(ceil_div(stop, axis.stride) - axis.size, 0))
        for taps, gap, stop, axis in zip((tall, wide), gaps, stops, axes, strict=True)
    ]
    y = on.convolve(image, phased.reshape(-1, channels, tall, wide), Sweep((1, 1), padding, gaps, groups))
    _, height, width, _ = y.shape
    y = y.reshape(batch, height, width, groups, *stride, -1).permute(0, 1, 4, 2, 5, 3, 6)
    y = y.reshape(batch, height * stride[0], width * stride[1], filters)
    return y[:, axes[0].before : stops[0], axes[1].before : stops[1]]


@define("ttnn.conv2d", "ttnn.conv_transpose2d", ignoring=_TUNING)
def conv2d(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    batch_size: Size,
    input_height: Count,
    input_width: Count,
    in_channels: Count,
    out_channels: Count,
    kernel_size: Sequence[Count],
    stride: Sequence[Count],
    padding: Sequence[Size],
    dilation: Sequence[Count],
    groups: Count,
    output_padding: tuple[Size, Size] = (0, 0),
    conv2d_config: Record | None = None,
    compute_config: Record | None = None,
) -> Tensor:
    transposed, shape = call.op.name == "ttnn.conv_transpose2d", (out_channels, in_channels // groups, *kernel_size)
    borders = sides(call.op.name, padding)
    axes = slides((input_height, input_width), kernel_size, stride, dilation, borders)
    if transposed and weight.shape == (in_channels, out_channels // groups, *kernel_size):
        weight = filters_first(weight, groups)
    elif transposed or weight.shape != shape:
        weight = from_matrix(weight, shape)
    on, x, weight = _multiplicands(call, x, _loaded(call, weight, 1), compute_config)
    image = _image(x, batch_size, input_height, input_width, in_channels)
    if transposed:
        y = _spread(on, image, weight, axes, groups, output_padding)
    else:
        y = on.convolve(image, weight, Sweep(stride, borders, dilation, groups))
    if bias is not None:
        y = on.biased(y, _loaded(call, _first_row(bias, out_channels), 2))
    activation = conv2d_config.get("activation") if conv2d_config else None
    return on.packed(on.activated(as_declared(call, y), [activation]))


@define("ttnn.conv1d", ignoring=_TUNING)
def conv1d(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    batch_size: Size,
    input_length: Count,
    in_channels: Count,
    out_channels: Count,
    kernel_size: Count,
    stride: Count,
    padding: tuple[Size, Size],
    dilation: Count,
    groups: Count,
    conv2d_config: Record | None = None,
    compute_config: Record | None = None,
) -> Tensor:
    """As on the device, it is the convolution of an image of one row."""
    y = conv2d(
        call,
        x,
        weight[:, :, None] if weight.ndim == 3 else weight,
        bias,
        batch_size=batch_size,
        input_height=1,
        input_width=input_length,
        in_channels=in_channels,
        out_channels=out_channels,
        kernel_size=(1, kernel_size),
        stride=(1, stride),
        padding=(0, padding[0], 0, padding[1]),
        dilation=(1, dilation),
        groups=groups,
        conv2d_config=conv2d_config,
        compute_config=compute_config,
    )
    return y.reshape(batch_size, -1, out_channels) if len(call.result.shape) == 3 else y


def edges_repeated(x: Tensor, padding: Sequence[int]) -> Tensor:
    for axis, width in enumerate(padding, 1):
        first, last = (shaping.repeat(x.narrow(axis, *ends), width, axis) for ends in ((0, 1), (-1, None)))
        x = shaping.concat([first, x, last], axis)
    return x


@define("ttnn.conv3d")
def conv3d(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    batch_size: Size,
    input_depth: Count,
    input_height: Count,
    input_width: Count,
    in_channels: Count,
    out_channels: Count,
    kernel_size: tuple[Count, Count, Count],
    stride: tuple[Count, Count, Count],
    padding: tuple[Size, Size, Size],
    groups: Count,
    dilation: tuple[Count, Count, Count] = (1, 1, 1),
    padding_mode: Literal["zeros", "replicate"] = "zeros",
    conv3d_config: Record | None = None,
    compute_config: Record | None = None,
) -> Tensor:
    if weight.ndim == 2:
        dense = from_channel_blocks(weight, kernel_size, conv3d_config.get("c_in_block") if conv3d_config else 0)
        weight, groups = dense[:out_channels, :in_channels], 1
    weight = weight.reshape(out_channels, in_channels // groups, *kernel_size)
    on, x, weight = _multiplicands(call, x, weight, compute_config)
    volume = _image(x, batch_size, input_depth, input_height, input_width, in_channels)
    if padding_mode == "replicate":
        volume, padding = edges_repeated(volume, padding), (0, 0, 0)
    y = on.convolve(volume, weight, Sweep(stride, [(width, width) for width in padding], dilation, groups))
    return on.packed(y if bias is None else on.biased(y, _first_row(bias, out_channels)))
