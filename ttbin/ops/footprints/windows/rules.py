"""Reads the attributes of convolutions and pools."""

from dataclasses import replace

from ttbin.model.geometry import sides
from ttbin.model.tensor import BufferType, DType, MemoryLayout, TensorSpec
from ttbin.ops.footprints.layout import convert, relocate, replacing, reshape
from ttbin.ops.footprints.parts import compute_of
from ttbin.ops.footprints.script import DRAM, Script, Settings, Tensor
from ttbin.ops.footprints.windows.conv import Weights, conv2d
from ttbin.ops.footprints.windows.conv_settings import PLAIN_SETTINGS, Conv
from ttbin.ops.footprints.windows.geometry import Pair, Window
from ttbin.ops.footprints.windows.halo import halo_dtype
from ttbin.ops.footprints.windows.pool import Pool, pool2d
from ttbin.ops.footprints.windows.slicing import AXES, Slicing


def _pair(settings: Settings, name: str) -> Pair:
    """A 1D op has one value, for the width."""
    down, across = (1, 1, *settings.integers(name))[-2:]
    return down, across


def _window(script: Script) -> Window:
    settings, padding = script.settings, script.settings.integers("padding")
    if script.name == "ttnn.conv1d":
        size, (top, bottom, left, right) = (1, settings.integer("input_length")), (0, 0, padding[0], padding[-1])
    else:
        size = settings.integer("input_height"), settings.integer("input_width")
        (top, bottom), (left, right) = sides(script.name, padding)
    kernel, stride, dilation = (_pair(settings, name) for name in ("kernel_size", "stride", "dilation"))
    batch, padding = settings.integer("batch_size"), (top, bottom, left, right)
    if script.name != "ttnn.conv_transpose2d":
        return Window(batch, size, kernel, stride, padding, dilation)
    # The halo op spreads the pixels out and pads them; what follows is a convolution with stride 1.
    script.estimate("a transposed convolution is modelled as a plain one of its spread-out input")
    extra_down, extra_across = (0, 0, *settings.integers("output_padding"))[-2:]
    down, across = (dilation[axis] * (kernel[axis] - 1) for axis in (0, 1))
    added = down - top, down - bottom + extra_down, across - left, across - right + extra_across
    top, bottom, left, right = (max(side, 0) for side in added)
    spread_out = (size[0] - 1) * stride[0] + 1, (size[1] - 1) * stride[1] + 1
    return Window(batch, spread_out, kernel, (1, 1), (top, bottom, left, right), dilation, spacing=stride)


def _layout(settings: Settings, name: str) -> MemoryLayout | None:
    value = settings.optional(name, str)
    return None if value is None else MemoryLayout(value)


def _on_device(script: Script, source: Tensor) -> Tensor:
    if source.spec.on_device:
        return source
    script.estimate("an input on the host is modelled as passing through DRAM")
    return script.allocate(replace(source.spec, memory=DRAM), "input")


def _deliver(script: Script, output: Tensor, result: TensorSpec) -> Tensor:
    """Bring the output to where the binary says that it is."""
    if output.spec.size != result.size:
        script.estimate("its result has another size than its attributes give")
        return replacing(script, output, script.allocate(result))
    output = replacing(script, output, relocate(script, output, result.memory))
    output = replacing(script, output, reshape(script, output, result.shape))
    return convert(script, output, result)


def conv(script: Script) -> list[Tensor]:
    settings, config, result = script.settings, script.settings.record("conv2d_config"), script.results[0]
    source, weight, *rest = script.operands
    bias = rest[0] if rest and rest[0].spec != result else None
    weights_dtype = config.optional("weights_dtype", DType) or weight.spec.dtype
    convolution = Conv(
        _window(script),
        settings.integer("in_channels"),
        settings.integer("out_channels"),
        groups=settings.integer("groups", 1),
        has_bias=bias is not None,
        weights_dtype=weights_dtype,
        output_dtype=result.dtype,
        compute=compute_of(script),
        tiled_output=config.optional("output_layout", str) != "row_major",
        activated=config.has("activation"),
        shard_layout=_layout(config, "shard_layout"),
        **{name: config.integer(name) for name in PLAIN_SETTINGS if config.has(name)},  # type: ignore[arg-type]
    )
    if config.flag("override_sharding_config") or config.flag("override_output_sharding_config"):
        script.estimate("a core grid of the convolution's own is not modelled")
    prepared = [
        tensor if tensor and tensor.spec.on_device and tensor.spec.tile and tensor.spec.shape[:2] == (1, 1) else None
        for tensor in (weight, bias)
    ]
    source = _on_device(script, source)
    return [_deliver(script, conv2d(script, source, convolution, Weights(*prepared), _slicing(script, source)), result)]


def _slicing(script: Script, source: Tensor) -> Slicing | None:
    config = script.settings.record("conv2d_slice_config")
    if not config:
        return Slicing() if source.spec.memory.buffer_type is BufferType.DRAM else None
    axis = AXES.get(config.optional("slice_type", str) or "")
    return None if axis is None else Slicing(axis, config.integer("num_slices", 0))


def _with_ceiling(window: Window) -> Window:
    """Ceil mode pads for a last, partial window."""
    (top, bottom), (left, right) = ((s.before, max(s.after, s.padding[1])) for s in window.slides(ceil_mode=True))
    return replace(window, padding=(top, bottom, left, right))


def pool(script: Script) -> list[Tensor]:
    settings, source, plain = script.settings, _on_device(script, script.operands[0]), _window(script)
    window = _with_ceiling(plain) if settings.flag("ceil_mode") else plain
    averages = script.name == "ttnn.avg_pool2d"
    skips_padding = any(plain.padding) and not settings.flag("count_include_pad", True)
    pooling = Pool(
        window,
        settings.integer("channels"),
        halo_dtype(source.spec.dtype),
        bool(source.spec.tile),
        averages,
        averages and (skips_padding or window != plain) and not settings.integer("divisor_override", 0),
        _layout(settings, "applied_shard_scheme"),
        settings.flag("reallocate_halo_output", True),
        settings.flag("config_tensors_in_dram"),
    )
    if len(script.results) > 1 or pooling.dtype is not DType.BFLOAT16 or (averages and window.kernel == window.size):
        script.estimate("pools are modelled for bfloat16 windows smaller than the image, without indices")
    output = _deliver(script, pool2d(script, source, pooling), script.results[0])
    return [output, *map(script.allocate, script.results[1:])]
