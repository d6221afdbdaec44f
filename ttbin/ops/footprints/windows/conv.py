"""`ttnn.conv2d`, step by step."""

from dataclasses import replace
from typing import NamedTuple

from ttbin.model.tensor import TILE, BufferType, MemoryConfig, MemoryLayout, TensorSpec
from ttbin.ops.footprints.layout import compact, relocate, replacing, reshape, tilized
from ttbin.ops.footprints.matmul import multiply
from ttbin.ops.footprints.matmul_blocks import Blocking, Matmul, Scheme
from ttbin.ops.footprints.parts import TILE_SIDE, in_place, in_tiles, is_sharded, tiles_of
from ttbin.ops.footprints.script import CB, DRAM, RejectedError, Script, Tensor
from ttbin.ops.footprints.windows.conv_blocks import SCRATCH_BYTES, ConvBlocks, best_layout, channel_multiple
from ttbin.ops.footprints.windows.conv_settings import Conv
from ttbin.ops.footprints.windows.geometry import BLOCK, HEIGHT, WIDTH, Spread, Window
from ttbin.ops.footprints.windows.halo import Halo, gather, halo_dtype, table
from ttbin.ops.footprints.windows.slicing import Slicing, choose_slices, read_slice, write_slice
from ttbin.tensors.pages import ceil_div, paging, round_up


class Weights(NamedTuple):
    """The op's own operands, if they are on the device and prepared."""

    weight: Tensor | None = None
    bias: Tensor | None = None


def conv2d(script: Script, source: Tensor, conv: Conv, weights: Weights, slicing: Slicing | None) -> Tensor:
    """The output as ttnn leaves it: sharded in L1, or in DRAM. Without `slicing` the whole image is in L1 at once."""
    source, conv = _fold(script, source, conv)
    if slicing is None or conv.is_matmul:
        return _in_l1(script, source, conv, weights)
    window, caller = conv.window, source
    if source.spec.memory != DRAM:
        raise RejectedError("only an input that is interleaved in DRAM can be sliced")
    image = reshape(script, source, (*window.input_shape, conv.in_channels))
    parts = choose_slices(
        script, window, slicing, conv.tiled_output, lambda part: _slice_l1_bytes(script, conv, part, image)
    )
    inner = replace(conv, deallocate_activation=True, reallocate_halo_output=True, tiled_output=True)
    if len(parts) == 1:
        output = _in_l1(script, image, inner, weights)
        output = replacing(script, output, relocate(script, output, DRAM))
    else:
        script.estimate(f"it is computed in {len(parts)} slices through DRAM")
        shape = (window.batch, *window.output, conv.out_channels)
        output = script.allocate(TensorSpec(shape, conv.output_dtype, TILE if conv.tiled_output else None, DRAM))
        for part in parts:
            memory = _slice_memory(script, replace(conv, shard_layout=inner.shard_layout), part, image)
            inner = replace(inner, window=part, shard_layout=memory.layout)  # the first slice's layout stays
            write_slice(script, _in_l1(script, read_slice(script, image, part, memory), inner, weights), output)
    if image.slot != caller.slot:
        script.free(image)
    return replacing(script, output, reshape(script, output, (1, 1, window.output_pixels, conv.out_channels)))


def _slice_memory(script: Script, conv: Conv, part: Window, image: Tensor) -> MemoryConfig:
    tiled, whole = bool(image.spec.tile), part.size == conv.window.size
    # To choose a layout, ttnn gives the slice's halo the padding of the whole image.
    halo_window = (
        replace(part, padding=conv.window.padding)
        if min(part.size[axis] - part.reach[axis] for axis in (0, 1)) >= 0
        else part
    )
    conv = replace(conv, window=part)
    layout = conv.shard_layout or best_layout(script.chip, conv, image.spec.dtype, tiled, False, halo_window)
    multiple = channel_multiple(layout, tiled and whole, as_matmul=False)
    spread = replace(conv, act_block_h_override=0).spread(script.chip, layout, multiple)
    return spread.memory(
        spread.shard_shape(part.input_pixels, conv.in_channels, _pixel_multiple(layout, tiled), multiple)
    )


def _slice_l1_bytes(script: Script, conv: Conv, part: Window, image: Tensor) -> int:
    memory, dtype = _slice_memory(script, conv, part, image), image.spec.dtype
    assert memory.shard
    multiple = channel_multiple(memory.layout, bool(image.spec.tile), as_matmul=False)
    blocks = ConvBlocks(
        script.chip, replace(conv, window=part), Spread.of(memory.layout, memory.shard), multiple, halo_dtype(dtype)
    )
    (height, width), (halo, rest) = memory.shard.shape, blocks.rough_l1_bytes()
    return halo // blocks.channels * width + max(height * width * blocks.value_bytes // (1 + dtype.is_block), rest)


def _pixel_multiple(layout: MemoryLayout, tiled: bool) -> int:
    return 1 if layout is WIDTH and not tiled else TILE_SIDE


def _fold(script: Script, source: Tensor, conv: Conv) -> tuple[Tensor, Conv]:
    """Turn each stride x stride patch into one pixel, so that the stride becomes 1."""
    window, memory = conv.window, source.spec.memory
    down, across = window.stride
    divides = not (window.padded[0] % down or window.padded[1] % across)
    wanted = conv.enable_kernel_stride_folding
    if wanted is None:
        readable = memory.layout is HEIGHT or (
            memory.buffer_type is BufferType.DRAM and not (source.spec.tile and any(window.padding))
        )
        wanted = window.stride == window.kernel and window.dilation == (1, 1) and divides and readable
    if not wanted or window.stride == (1, 1):
        return source, conv
    if not divides or down > window.kernel[0] or across > window.kernel[1]:
        raise RejectedError("folding needs a stride that divides the padded image and is no larger than the kernel")
    if source.spec.tile and not is_sharded(source) and (window.padding[0] or window.padding[2]):
        raise RejectedError("folding cannot pad a tiled input at the top or the left")
    script.estimate("the programs that fold the stride into the channels are not modelled")
    size, channels = (window.padded[0] // down, window.padded[1] // across), conv.in_channels * down * across
    kernel = ceil_div(window.kernel[0], down), ceil_div(window.kernel[1], across)
    folded = Window(window.batch, size, kernel, dilation=(1, 1) if kernel == (1, 1) else window.dilation)
    spec = TensorSpec(
        (1, 1, folded.input_pixels, channels), halo_dtype(source.spec.dtype), None, MemoryConfig(memory.buffer_type)
    )
    output = script.allocate(spec, "folded input")
    script.launch(
        "Fold", folded.input_pixels, [CB("pixels", 2 * round_up(paging(spec).page_size, 64))], [source], output
    )
    return output, replace(conv, window=folded, in_channels=channels, enable_kernel_stride_folding=False)


def _in_l1(script: Script, source: Tensor, conv: Conv, weights: Weights) -> Tensor:
    if conv.enable_activation_reuse:
        conv = replace(conv, enable_act_double_buffer=False, enable_weights_double_buffer=False)
    as_matmul, automatic = conv.is_matmul, not is_sharded(source) and conv.shard_layout is None
    if automatic:
        conv = replace(
            conv, shard_layout=best_layout(script.chip, conv, source.spec.dtype, bool(source.spec.tile), as_matmul)
        )
    flat = reshape(script, source, (1, 1, conv.window.input_pixels, conv.in_channels))
    if as_matmul and automatic:
        return _interleaved_matmul(script, flat, conv, weights)
    shards = _shard(script, flat, conv, as_matmul)
    if flat.slot not in (source.slot, shards.slot):
        script.free(flat)
    memory = shards.spec.memory
    assert memory.shard
    multiple = channel_multiple(memory.layout, bool(shards.spec.tile), as_matmul, memory.shard.shape[1])
    dtype = shards.spec.dtype if as_matmul else halo_dtype(shards.spec.dtype)
    blocks = ConvBlocks(script.chip, conv, Spread.of(memory.layout, memory.shard), multiple, dtype, as_matmul)
    own_shards = shards.slot != source.slot
    if as_matmul:
        return _sharded_matmul(script, shards, blocks, weights, own_shards)
    return _convolve(script, shards, blocks, weights, own_shards)


def _shard(script: Script, source: Tensor, conv: Conv, as_matmul: bool) -> Tensor:
    """The input on the cores that suit the output. Shards that ttnn can work with stay as they are."""
    memory, tiled = source.spec.memory, bool(source.spec.tile)
    shard = memory.shard if is_sharded(source) else None
    layout = conv.shard_layout or memory.layout
    multiple = channel_multiple(memory.layout, tiled, as_matmul, shard.shape[1] if shard else None)
    if shard:
        present = Spread.of(memory.layout, shard)
        usable = shard.shape[1] % multiple == 0 and (memory.layout is BLOCK or not present.transposed)
        if as_matmul and memory.layout is BLOCK and conv.in_channels != present.channel_cores * shard.shape[1]:
            usable, layout = False, BLOCK
        usable &= not as_matmul or shard.shape[0] % TILE_SIDE == 0
        if usable and (
            not conv.reshard_if_not_optimal or present == conv.spread(script.chip, layout, multiple, as_matmul)
        ):
            return source
    spread = conv.spread(script.chip, layout, multiple, as_matmul)
    multiples = _pixel_multiple(layout, tiled), channel_multiple(layout, tiled, as_matmul)
    target = spread.memory(spread.shard_shape(conv.window.input_pixels, conv.in_channels, *multiples))
    consumes = conv.deallocate_activation and memory.buffer_type is not BufferType.DRAM
    tiles = tilized(script, source) if as_matmul and layout is not HEIGHT else source
    if consumes and tiles is not source:
        script.free(source)
    shards = relocate(script, tiles, target)
    if consumes or tiles is not source:
        script.free(tiles)
    return compact(script, shards) if consumes else shards


def _prepared(script: Script, conv: Conv, weights: Weights, rows: int, columns: int) -> tuple[Tensor, Tensor | None]:
    """Weights that come unprepared are laid out on the host and uploaded on every call."""
    weight = weights.weight or script.allocate(
        TensorSpec((1, 1, rows * 32, columns * 32), conv.weights_dtype, TILE, DRAM), "weights"
    )
    if weights.bias or not conv.has_bias:
        return weight, weights.bias
    return weight, script.allocate(TensorSpec((1, 1, 1, columns * 32), conv.weights_dtype, TILE, DRAM), "bias")


def _finish(script: Script, weights: Weights, used: tuple[Tensor, Tensor | None], *temporaries: Tensor | None) -> None:
    for tensor in (*(tensor for tensor in used if tensor not in weights), *temporaries):
        if tensor:
            script.free(tensor)


def _convolve(script: Script, shards: Tensor, blocks: ConvBlocks, weights: Weights, own_shards: bool) -> Tensor:
    conv, spread, window = blocks.conv, blocks.spread, blocks.conv.window
    _refuse_unsupported(blocks)
    weight_shape = blocks.weight_rows, blocks.per_core[1] * blocks.output_spread.channel_cores
    prepared, halo, gathered = _prepared(script, conv, weights, *weight_shape), Halo(window, spread, TILE_SIDE), shards
    if spread.layout is not WIDTH or shards.spec.tile or any(window.padding):
        free_shards = own_shards or conv.deallocate_activation
        gathered = gather(script, shards, halo, conv.config_tensors_in_dram, free_shards, conv.reallocate_halo_output)
    shape, tile = (1, 1, window.output_pixels, conv.out_channels), TILE if conv.tiled_output else None
    output = script.allocate(TensorSpec(shape, conv.output_dtype, tile, blocks.output_memory))
    table_bytes = halo.reader_table_bytes(tuple(rows * TILE_SIDE for rows in blocks.readers))
    if table_bytes > blocks.largest_table_bytes:
        raise RejectedError("act_block_h_override gives so many blocks that their table outgrows its CB")
    indices = table(script, "reader_indices", spread, table_bytes, conv.config_tensors_in_dram, (conv, gathered.spec))
    cbs = blocks.cbs(weight_shape, spread.channel_cores == blocks.output_spread.channel_cores == 1)
    cbs += [in_place("out", output), indices, CB("scratch", SCRATCH_BYTES), in_place("input", gathered)]
    inputs = [gathered, *filter(None, prepared)]
    height, width = blocks.block
    script.launch("Conv2d", blocks.cores, cbs, inputs, output, act_block_h_ntiles=height, in0_block_w=width)
    _finish(script, weights, prepared, gathered if own_shards or gathered is not shards else None)
    return output


def _refuse_unsupported(blocks: ConvBlocks) -> None:
    conv, layout, window = blocks.conv, blocks.spread.layout, blocks.conv.window
    if blocks.per_core[0] % blocks.block[0]:
        raise RejectedError(f"act_block_h_override gives blocks that do not divide {blocks.per_core[0]} rows of tiles")
    if layout is WIDTH and conv.is_depthwise_1d:
        raise RejectedError("a depthwise 1D convolution cannot be sharded by width")
    if layout is WIDTH:
        tiles_per_core = blocks.channels * window.kernel[0] * window.kernel[1] // TILE_SIDE
        if tiles_per_core % blocks.block[1]:
            raise RejectedError(f"act_block_w_div does not divide the {tiles_per_core} tiles of a core's windows")
    elif conv.enable_activation_reuse and (
        layout is BLOCK or window.stride + window.dilation != (1, 1, 1, 1) or len(blocks.readers) == 1
    ):
        raise RejectedError("activation reuse needs height sharding, two readers, and no stride or dilation")


def _as_matmul(source: Tensor, conv: Conv, prepared: tuple[Tensor, Tensor | None], memory: MemoryConfig) -> Matmul:
    tiles = tiles_of(source.spec), tiles_of(prepared[0].spec)
    return Matmul(source, *prepared, *tiles, conv.output_dtype, memory, conv.compute)


def _sharded_matmul(script: Script, shards: Tensor, blocks: ConvBlocks, weights: Weights, own_shards: bool) -> Tensor:
    conv, spread = blocks.conv, blocks.spread
    prepared = _prepared(script, conv, weights, blocks.weight_rows, blocks.per_core[1] * spread.channel_cores)
    tiles, consumes = tilized(script, shards), own_shards or conv.deallocate_activation
    if tiles is not shards and consumes:
        script.free(shards)
    scheme = Scheme.SHARE_B if spread.layout is HEIGHT else Scheme.GRID
    blocking = Blocking(scheme, blocks.per_core, blocks.per_core, blocks.block[1], fuse_batch=True)
    shape = (1, 1, conv.window.output_pixels, conv.out_channels)
    output = multiply(script, _as_matmul(tiles, conv, prepared, blocks.output_memory), shape, blocking)
    _finish(script, weights, prepared, tiles if consumes or tiles is not shards else None)
    return output


def _interleaved_matmul(script: Script, source: Tensor, conv: Conv, weights: Weights) -> Tensor:
    tiles = tilized(script, source)
    consumes = conv.deallocate_activation and source.spec.memory.buffer_type is not BufferType.DRAM
    if consumes and tiles is not source:
        script.free(source)
    prepared = _prepared(script, conv, weights, in_tiles(conv.in_channels), in_tiles(conv.out_channels))
    shape = (1, 1, conv.window.output_pixels, conv.out_channels)
    output = multiply(script, _as_matmul(tiles, conv, prepared, DRAM), shape, None, conv.activated)
    _finish(script, weights, prepared, tiles if consumes or tiles is not source else None)
    return output
