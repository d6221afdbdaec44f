"""The cores and blocks that follow from a convolution's settings, and its CBs."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

from ttbin.model.cores import CoreRangeSet
from ttbin.model.system import Chip
from ttbin.model.tensor import DType, MemoryConfig, MemoryLayout
from ttbin.ops.footprints.parts import TILE_SIDE, in_tiles, largest_divisor
from ttbin.ops.footprints.script import CB, RejectedError
from ttbin.ops.footprints.windows.conv_settings import Conv
from ttbin.ops.footprints.windows.geometry import (
    BLOCK,
    HEIGHT,
    WIDTH,
    Pair,
    Spread,
    Window,
    available_cores,
    busy_cores,
)
from ttbin.ops.footprints.windows.halo import Halo, halo_dtype
from ttbin.ops.footprints.windows.split_reader import second_reader_pays
from ttbin.tensors.pages import ceil_div, round_up
from ttbin.tensors.tiles import tile_bytes

_NOC_BURST = {"blackhole": 16384}  # bytes; 8,192 on Wormhole
SCRATCH_BYTES = 64


def channel_multiple(layout: MemoryLayout, tiled: bool, as_matmul: bool, shard_width: int | None = None) -> int:
    """To what each core's input channels are padded."""
    if as_matmul or tiled or layout is WIDTH:
        return TILE_SIDE
    return 8 if shard_width is None else next((size for size in (32, 16, 8) if shard_width % size == 0), TILE_SIDE)


@dataclass(frozen=True)
class ConvBlocks:
    """A convolution as a matmul of the unrolled windows (`act`) with the weights. Sizes are in tiles."""

    chip: Chip
    conv: Conv
    spread: Spread
    channel_multiple: int
    input_dtype: DType
    as_matmul: bool = False

    @cached_property
    def output_spread(self) -> Spread:
        spread = self.spread
        if self.as_matmul or spread.layout is HEIGHT:
            return spread
        cores = busy_cores(
            in_tiles(self.conv.out_channels), available_cores(self.chip.grid, spread.layout, spread.transposed)[1]
        )
        return Spread.over(self.chip.grid, spread.layout, spread.pixel_cores, cores, spread.transposed)

    @property
    def cores(self) -> CoreRangeSet:
        """Those of the input or of the output, whichever are more."""
        return max(self.spread.cores, self.output_spread.cores, key=lambda cores: cores.num_cores)

    @cached_property
    def per_core(self) -> Pair:
        """Of the output."""
        height, width = self.output_spread.shard_shape(self.conv.window.output_pixels, self.conv.out_channels, 32, 32)
        return height // TILE_SIDE, width // TILE_SIDE

    @property
    def output_memory(self) -> MemoryConfig:
        return self.output_spread.memory((self.per_core[0] * TILE_SIDE, self.per_core[1] * TILE_SIDE))

    @cached_property
    def channels(self) -> int:
        """Input channels on each core, with padding."""
        return round_up(ceil_div(self.conv.in_channels, self.spread.channel_cores), self.channel_multiple)

    @property
    def value_bytes(self) -> int:
        return 4 if self.input_dtype is DType.FLOAT32 else 2

    @cached_property
    def reads_per_row(self) -> int:
        """A depthwise 1D convolution takes a window tap by tap, unless one burst can fetch all taps."""
        window = self.conv.window
        if not self.conv.is_depthwise_1d or self.spread.layout is not HEIGHT:
            return 1
        one_burst = self.channels * self.value_bytes * window.kernel[1] <= _NOC_BURST.get(self.chip.arch, 8192)
        return 1 if one_burst and window.dilation[1] == 1 and self.channels % TILE_SIDE == 0 else window.kernel[1]

    @cached_property
    def kernel_rows_per_block(self) -> int:
        whole = {
            HEIGHT: self.conv.enable_activation_reuse and not self.conv.is_depthwise_1d,
            BLOCK: self.conv.full_inner_dim,
        }
        return self.conv.window.kernel[0] if whole.get(self.spread.layout, True) else 1

    @cached_property
    def block(self) -> Pair:
        """Of `act`."""
        conv, height = self.conv, self.per_core[0]
        if limit := conv.act_block_h_override // TILE_SIDE:
            # For width sharding ttnn leaves a last, partial tile out of the count that a block must divide.
            rows = conv.window.output_pixels // TILE_SIDE if self.spread.layout is WIDTH else height
            height = largest_divisor(rows, limit) if rows else limit
            if height > self.per_core[0]:
                raise RejectedError(
                    "act_block_h_override is more than the whole output, which ttnn cannot shard by width"
                )
        if self.spread.layout is HEIGHT and conv.enable_activation_reuse and height <= in_tiles(conv.window.output[1]):
            raise RejectedError("activation reuse needs blocks that are taller than a row of the output")
        values = self.channels * conv.window.kernel[1] * self.kernel_rows_per_block // self.reads_per_row
        width = values // conv.act_block_w_div // TILE_SIDE if self.spread.layout is WIDTH else in_tiles(values)
        if not width:
            raise RejectedError("act_block_w_div leaves less than a tile of channels")
        return height, width

    @property
    def weight_rows(self) -> int:
        """Of the prepared weights."""
        (kernel_h, kernel_w), spread = self.conv.window.kernel, self.spread
        if self.conv.is_depthwise_1d and spread.layout is HEIGHT:
            return self.block[0] * kernel_w
        if spread.layout is WIDTH:
            return round_up(self.channels * spread.channel_cores * kernel_h * kernel_w // TILE_SIDE, self.block[1])
        return self.block[1] * spread.channel_cores * kernel_h // self.kernel_rows_per_block

    @cached_property
    def readers(self) -> tuple[int, ...]:
        """The rows of a block that each data-movement processor unrolls."""
        conv, layout, height = self.conv, self.spread.layout, self.block[0]
        split = layout is not WIDTH and height > 1 and not conv.is_depthwise_1d
        if split and conv.force_split_reader is not None:
            split = conv.force_split_reader
        elif split and layout is HEIGHT and not conv.enable_activation_reuse:
            dtypes = self.input_dtype, conv.weights_dtype, conv.output_dtype
            split = second_reader_pays(
                self.chip.arch, conv.window, self.channels, self.block, self.per_core[1], dtypes, conv.compute
            )
        return (height - height // 2, height // 2) if split else (height,)

    def cbs(self, weight_shape: Pair, has_one_channel_core: bool) -> list[CB]:
        """Those before the output, the table and the input."""
        conv, layout, (height, width), columns = self.conv, self.spread.layout, self.block, self.per_core[1]
        in_tile, out_tile, weight_tile = map(tile_bytes, (self.input_dtype, conv.output_dtype, conv.weights_dtype))
        first, second = (tiles * (1 + conv.enable_act_double_buffer) for tiles in self._reader_tiles())
        unrolls_in_act = layout is BLOCK and self.input_dtype is conv.output_dtype and not has_one_channel_core
        row_major = {WIDTH: 2 * width, BLOCK: 0 if unrolls_in_act else first}.get(layout, 0)
        return [
            CB("weights", self._weight_tiles() * weight_tile),
            self._partials(weight_shape),
            CB(
                "act",
                first * in_tile if layout is HEIGHT else 0 if has_one_channel_core else (first + second) * out_tile,
            ),
            CB("act_second_reader", 0 if unrolls_in_act else second * in_tile),
            CB("act_tilized", height * width * out_tile),
            CB("bias", conv.has_bias * columns * weight_tile),
            CB("act_row_major", row_major * in_tile),
        ]

    def _reader_tiles(self) -> Pair:
        first, second = (*self.readers, 0)[:2]
        if not (self.conv.enable_activation_reuse and second):
            return first * self.block[1], second * self.block[1]
        # With reuse a reader keeps one output row of windows, and room for the pixels by which it then slides.
        window = self.conv.window
        row = in_tiles(window.output[1])
        slide = (
            self.channels * window.kernel[1] * (1 + -window.output[1] % TILE_SIDE * window.kernel[0]) * self.value_bytes
        )
        first, second = (
            row * self.block[1] + ceil_div(ceil_div(rows, row) * slide, tile_bytes(self.input_dtype))
            for rows in (first, second)
        )
        return first, second

    def _weight_tiles(self) -> int:
        conv, (height, width), (rows, columns) = self.conv, self.block, self.per_core
        depthwise = conv.is_depthwise_1d and self.spread.layout is not WIDTH
        tiles = columns * (height * self._taps_per_read() if depthwise else width)
        if self.spread.layout is HEIGHT and conv.enable_activation_reuse:
            return tiles
        if self.spread.layout is HEIGHT and rows > height:  # all weights stay, for the next blocks
            return tiles * (self.reads_per_row if depthwise else conv.window.kernel[0])
        return tiles * (1 + conv.enable_weights_double_buffer)

    def _taps_per_read(self) -> int:
        return self.conv.window.kernel[1] // self.reads_per_row if self.spread.layout is HEIGHT else 1

    def _partials(self, weight_shape: Pair) -> CB:
        conv, (height, width), (rows, columns) = self.conv, self.block, self.per_core
        if conv.is_depthwise_1d and self.spread.layout is not WIDTH:
            scratch = self.reads_per_row > 1 and rows > height
            return CB("partials", scratch * height * width * tile_bytes(conv.output_dtype))
        steps = weight_shape[0] // width * (weight_shape[1] // columns if self.spread.layout is BLOCK else 1)
        accumulates = conv.compute.packer_l1_acc and steps > (1 if conv.has_bias else 2)
        dtype = (DType.FLOAT32 if conv.compute.fp32_dest else DType.BFLOAT16) if accumulates else conv.output_dtype
        return CB("partials", height * columns * tile_bytes(dtype), conv.tiled_output and dtype is conv.output_dtype)

    @property
    def largest_table_bytes(self) -> int:
        """One 16-bit word for each output."""
        return 2 * TILE_SIDE * self.per_core[0]

    def rough_l1_bytes(self, halo_window: Window | None = None) -> tuple[int, int]:
        """The estimate by which ttnn chooses a layout and a number of slices: the halo, and all else."""
        conv, window = self.conv, self.conv.window
        rows = round_up(conv.in_channels, self.channel_multiple) * window.kernel[0] * window.kernel[1] // TILE_SIDE
        cbs = self.cbs((rows, in_tiles(conv.out_channels)), has_one_channel_core=False)
        table = self.largest_table_bytes * conv.config_tensors_in_dram
        output = math.prod(self.per_core) * tile_bytes(conv.output_dtype)
        halo = Halo(halo_window or window, self.spread, TILE_SIDE).pixels_per_core * self.channels * self.value_bytes
        return halo, sum(cb.size for cb in cbs if not cb.aliased) + table + SCRATCH_BYTES + output


def best_layout(
    chip: Chip, conv: Conv, input_dtype: DType, tiled: bool, as_matmul: bool, halo_window: Window | None = None
) -> MemoryLayout:
    """ttnn's automatic choice: the least L1 by its estimate, with height sharding preferred."""
    best, least = HEIGHT, math.inf
    for layout in (HEIGHT,) if conv.is_depthwise_1d else (HEIGHT, BLOCK) if as_matmul else (HEIGHT, BLOCK, WIDTH):
        multiple = channel_multiple(layout, tiled, as_matmul)
        spread = conv.spread(chip, layout, multiple, as_matmul)
        blocks = ConvBlocks(
            chip, replace(conv, shard_layout=layout), spread, multiple, halo_dtype(input_dtype), as_matmul
        )
        size = sum(blocks.rough_l1_bytes(halo_window))
        if size < least and (layout is not BLOCK or blocks.cores.num_cores >= chip.grid[0]):
            best, least = layout, size
    return best
