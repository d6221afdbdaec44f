"""Convolutions, and the ops that prepare their weights. Images are channels-last."""

import math
from collections.abc import Sequence

from ttbin.kernels import shaping
from ttbin.kernels.tensor import Tensor, arange, where
from ttbin.model.attributes import Record
from ttbin.model.geometry import sides, slides
from ttbin.model.tensor import DType, Shape
from ttbin.ops.arithmetic import Arithmetic, arithmetic
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.numerics import Fidelity, rounded
from ttbin.tensors.rounding import Rounding

_TUNING = ("conv2d_slice_config", "output_dtype")
# A prepare op is told all about its convolution, but only to choose a blocking.
_DESCRIBING = (
    *("batch_size", "input_height", "input_width", "in_channels", "out_channels", "groups", "has_bias"),
    *("kernel_size", "stride", "padding", "output_padding", "dilation", "conv2d_config", "conv2d_slice_config"),
    *("input_dtype", "output_dtype", "input_memory_config", "input_tensor_layout"),
)


def as_declared(call: Call, image: Tensor) -> Tensor:
    """Flattened to [1, 1, pixels, channels], unless the binary declares it as an image."""
    if image.shape == call.result.shape:
        return image
    return image.reshape(1, 1, math.prod(image.shape[:-1]), image.shape[-1])


def _padded_to(x: Tensor, shape: Shape) -> Tensor:
    if len(shape) != x.ndim or any(wanted < size for size, wanted in zip(x.shape, shape, strict=True)):
        raise ValueError(f"values of shape {list(x.shape)} do not fit in {list(shape)}")
    return shaping.pad(x, [(0, wanted - size) for size, wanted in zip(x.shape, shape, strict=True)])


def _as_matrix(weight: Tensor, rows: int, columns: int) -> Tensor:
    """[filters, channels, *window] as a column for each filter, with a padded run of channels for each tap.

    That is the device's form for an ungrouped, height-sharded convolution. Here it serves for all of them.
    """
    filters, channels, *window = weight.shape
    taps = math.prod(window)
    by_tap = _padded_to(weight.reshape(filters, channels, taps).permute(2, 1, 0), (taps, rows // taps, columns))
    return _padded_to(by_tap.reshape(-1, columns), (rows, columns))


def _from_matrix(matrix: Tensor, shape: Shape) -> Tensor:
    filters, channels, *window = shape
    taps, (rows, columns) = math.prod(window), matrix.shape[-2:]
    if matrix.size != rows * columns or rows < taps * channels or columns < filters:
        raise ValueError(f"a weight of shape {list(matrix.shape)} is neither {list(shape)} nor prepared from that")
    by_tap = matrix.reshape(rows, columns)[: rows - rows % taps].reshape(taps, -1, columns)
    return by_tap[:, :channels, :filters].permute(2, 1, 0).reshape(*shape)


def _filters_first(weight: Tensor, groups: int) -> Tensor:
    """A transposed convolution's [channels, filters / groups, ...] as [filters, channels / groups, ...]."""
    channels, group_filters, *window = weight.shape
    grouped = weight.reshape(groups, channels // groups, group_filters, *window)
    return grouped.swapaxes(1, 2).reshape(groups * group_filters, channels // groups, *window)


@define("ttnn.prepare_conv2d_weights", "ttnn.prepare_conv_transpose2d_weights", ignoring=_DESCRIBING)
def prepare_weights(
    call: Call, weight: Tensor, *, weights_format: str, groups: int, mirror_kernel: bool = True
) -> Tensor:
    transposed = call.op.name == "ttnn.prepare_conv_transpose2d_weights"
    if weights_format != (expected := "IOHW" if transposed else "OIHW"):
        raise ValueError(f"weights_format must be {expected}, not {weights_format}")
    if transposed:
        weight = _filters_first(weight if mirror_kernel else weight[..., ::-1, ::-1], groups)
    call.rounding = Rounding.HOST
    return _as_matrix(weight, *call.result.shape[-2:]).reshape(*call.result.shape)


@define("ttnn.prepare_conv2d_bias", "ttnn.prepare_conv_transpose2d_bias", ignoring=_DESCRIBING)
def prepare_bias(call: Call, bias: Tensor) -> Tensor:
    call.rounding = Rounding.HOST
    return _padded_to(bias.reshape(*[1] * (len(call.result.shape) - 1), -1), call.result.shape)


def _weights_dtype(call: Call, config: Record | None) -> DType:
    dtype = config.get("weights_dtype") if config else None
    return dtype if isinstance(dtype, DType) else call.operand(1).dtype


def _loaded(call: Call, x: Tensor, position: int, dtype: DType) -> Tensor:
    """An operand in the type in which the convolution uploads it. Blocks run along the last axis: the filters."""
    return x if call.operand(position).dtype is dtype else rounded(x, dtype, call.numerics, Rounding.HOST)


def _multiplicands(
    call: Call, x: Tensor, weight: Tensor, config: Record | None, compute_config: Record | None
) -> tuple[Arithmetic, Tensor, Tensor]:
    dtype = _weights_dtype(call, config)
    if dtype.is_block:
        weight = _loaded(call, weight.swapaxes(0, -1), 1, dtype).swapaxes(0, -1)
    else:
        weight = _loaded(call, weight, 1, dtype)
    fidelity = Fidelity(4, call.operand(0).dtype is dtype is DType.FLOAT32).overridden_by(compute_config)
    return arithmetic(call, fidelity), *fidelity.cut(x, weight, call.numerics)


def _first_row(bias: Tensor, filters: int) -> Tensor:
    if bias.ndim == 0 or bias.shape[-1] < filters:
        raise ValueError(f"a bias of shape {list(bias.shape)} does not suit {filters} filters")
    return bias.reshape(-1)[:filters]


def _finished(call: Call, on: Arithmetic, y: Tensor, bias: Tensor | None, config: Record | None) -> Tensor:
    if bias is not None:
        y = on.biased(y, _loaded(call, _first_row(bias, y.shape[-1]), 2, _weights_dtype(call, config)))
    return as_declared(call, on.packed(on.activated(y, [config.get("activation") if config else None])))


def _image(x: Tensor, *shape: int) -> Tensor:
    """An input may have more channels than the convolution uses, for alignment."""
    return (x[..., : shape[-1]] if x.size != math.prod(shape) else x).reshape(*shape)


@define("ttnn.conv2d", ignoring=_TUNING)
def conv2d(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    batch_size: int,
    input_height: int,
    input_width: int,
    in_channels: int,
    out_channels: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    conv2d_config: Record | None = None,
    compute_config: Record | None = None,
) -> Tensor:
    axes = slides((input_height, input_width), kernel_size, stride, dilation, sides(call.op.name, padding))
    shape = (out_channels, in_channels // groups, *kernel_size)
    weight = weight if weight.shape == shape else _from_matrix(weight, shape)
    on, x, weight = _multiplicands(call, x, weight, conv2d_config, compute_config)
    image = _image(x, batch_size, input_height, input_width, in_channels)
    y = on.convolve(image, weight, stride, [(axis.before, axis.after) for axis in axes], dilation, groups)
    return _finished(call, on, y, bias, conv2d_config)


@define("ttnn.conv1d", ignoring=_TUNING)
def conv1d(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    batch_size: int,
    input_length: int,
    in_channels: int,
    out_channels: int,
    kernel_size: int,
    stride: int,
    padding: tuple[int, int],
    dilation: int,
    groups: int,
    conv2d_config: Record | None = None,
    compute_config: Record | None = None,
) -> Tensor:
    shape = (out_channels, in_channels // groups, kernel_size)
    raw = weight.shape in (shape, (*shape[:2], 1, kernel_size))
    weight = weight.reshape(*shape) if raw else _from_matrix(weight, shape)
    on, x, weight = _multiplicands(call, x, weight, conv2d_config, compute_config)
    signal = _image(x, batch_size, input_length, in_channels)
    y = on.convolve(signal, weight, [stride], [padding], [dilation], groups)
    return _finished(call, on, y, bias, conv2d_config)


def _by_phase(weight: Tensor, axis: int, stride: int, dilation: int) -> Tensor:
    """Split a window's axis into [taps, stride], with the taps in the order in which they meet the input."""
    before, after = weight.shape[:axis], weight.shape[axis + 1 :]
    spaced = _padded_to(weight.reshape(*before, -1, 1, *after), (*before, weight.shape[axis], dilation, *after))
    extent = (weight.shape[axis] - 1) * dilation + 1
    dilated = spaced.reshape(*before, -1, *after).narrow(axis, 0, extent)
    whole = _padded_to(dilated, (*before, extent + -extent % stride, *after))
    return whole.reshape(*before, -1, stride, *after).narrow(axis, -1, None, -1)


def _spread(
    on: Arithmetic,
    image: Tensor,
    weight: Tensor,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    wanted: Sequence[range],
) -> Tensor:
    """The `wanted` rows and columns of a transposed convolution.

    Outputs at the same place within a stride see the same taps. Each such phase is a plain convolution, so this is one
    with a filter for each phase, and no zeros go between the pixels.
    """
    batch, filters = image.shape[0], weight.shape[0]
    gaps = [gap if hop == 1 else 1 for hop, gap in zip(stride, dilation, strict=True)]
    for axis in (1, 0):
        weight = _by_phase(weight, 2 + axis, stride[axis], dilation[axis] // gaps[axis])
    _, channels, tall, _, wide, _ = weight.shape
    phased = weight.reshape(groups, -1, *weight.shape[1:]).permute(0, 4, 6, 1, 2, 3, 5)
    padding = [
        ((taps - 1) * gap, max(-(-part.stop // hop) - size, 0))
        for taps, gap, part, hop, size in zip((tall, wide), gaps, wanted, stride, image.shape[1:3], strict=True)
    ]
    y = on.convolve(image, phased.reshape(-1, channels, tall, wide), (1, 1), padding, gaps, groups)
    _, height, width, _ = y.shape
    y = y.reshape(batch, height, width, groups, *stride, -1).permute(0, 1, 4, 2, 5, 3, 6)
    y = y.reshape(batch, height * stride[0], width * stride[1], filters)
    return y[:, wanted[0].start : wanted[0].stop, wanted[1].start : wanted[1].stop]


@define("ttnn.conv_transpose2d", ignoring=_TUNING)
def conv_transpose2d(
    call: Call,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    batch_size: int,
    input_height: int,
    input_width: int,
    in_channels: int,
    out_channels: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    conv2d_config: Record | None = None,
    compute_config: Record | None = None,
) -> Tensor:
    axes = slides((input_height, input_width), kernel_size, stride, dilation, sides(call.op.name, padding))
    if min(*padding, *output_padding) < 0:
        raise ValueError("padding must not be negative")
    if weight.shape == (in_channels, out_channels // groups, *kernel_size):
        weight = _filters_first(weight, groups)
    else:
        weight = _from_matrix(weight, (out_channels, in_channels // groups, *kernel_size))
    on, x, weight = _multiplicands(call, x, weight, conv2d_config, compute_config)
    image = _image(x, batch_size, input_height, input_width, in_channels)
    wanted = [
        range(axis.before, (axis.size - 1) * axis.stride + axis.extent - axis.after + extra)
        for axis, extra in zip(axes, output_padding, strict=True)
    ]
    return _finished(call, on, _spread(on, image, weight, stride, dilation, groups, wanted), bias, conv2d_config)


def _channel_block(block: object, taps: int, channels: int) -> int:
    """How many channels conv3d keeps together in its weights. ttnn's default is the fewest that fill whole tiles."""
    if not isinstance(block, int) or block == 0:
        block = min(math.lcm(16, 32 // math.gcd(taps, 32)), channels)
    if block < 1 or channels % block:
        raise ValueError(f"c_in_block = {block} does not divide {channels} channels")
    return block


@define("ttnn.prepare_conv3d_weights")
def prepare_conv3d_weights(call: Call, weight: Tensor, *, groups: int, c_in_block: int, alignment: int) -> Tensor:
    """The device's form: rows are [blocks, taps, channels of a block], with zeros between groups."""
    filters, group_channels, *window = weight.shape
    channels, taps = group_channels * groups, math.prod(window)
    aligned = channels + -channels % alignment
    by_group = weight.reshape(groups, -1, group_channels, taps)
    same = arange(groups).reshape(-1, 1, 1, 1, 1).equals(arange(groups).reshape(-1, 1, 1))
    dense = where(same, by_group[:, :, None], 0).reshape(filters, channels, taps)
    blocks = _padded_to(dense, (filters, aligned, taps)).reshape(
        filters, -1, _channel_block(c_in_block, taps, aligned), taps
    )
    return blocks.permute(1, 3, 2, 0).reshape(-1, filters)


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
    batch_size: int,
    input_depth: int,
    input_height: int,
    input_width: int,
    in_channels: int,
    out_channels: int,
    kernel_size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    groups: int,
    dilation: Sequence[int] = (1, 1, 1),
    padding_mode: str = "zeros",
    conv3d_config: Record | None = None,
    compute_config: Record | None = None,
) -> Tensor:
    if padding_mode not in ("zeros", "replicate"):
        raise ValueError(f"padding_mode must be 'zeros' or 'replicate', not {padding_mode!r}")
    if weight.ndim == 2:
        taps = math.prod(kernel_size)
        block = _channel_block(conv3d_config.get("c_in_block") if conv3d_config else 0, taps, weight.shape[0] // taps)
        dense = weight.reshape(-1, taps, block, weight.shape[1]).permute(3, 0, 2, 1)
        weight, groups = dense.reshape(weight.shape[1], -1, *kernel_size)[:out_channels, :in_channels], 1
    weight = weight.reshape(out_channels, in_channels // groups, *kernel_size)
    fidelity = Fidelity(2).overridden_by(compute_config)
    on, (x, weight) = arithmetic(call, fidelity), fidelity.cut(x, weight, call.numerics)
    volume = _image(x, batch_size, input_depth, input_height, input_width, in_channels)
    if padding_mode == "replicate":
        volume, padding = edges_repeated(volume, padding), (0, 0, 0)
    y = on.convolve(volume, weight, stride, [(width, width) for width in padding], dilation, groups)
    return on.packed(y if bias is None else on.biased(y, _first_row(bias, out_channels)))
