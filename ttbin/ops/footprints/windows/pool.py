"""Max and average pools."""

import math
from dataclasses import dataclass, replace

from ttbin.model.system import Chip
from ttbin.model.tensor import DType, MemoryConfig, MemoryLayout, TensorSpec
from ttbin.ops.footprints.layout import relocate, replacing, reshape
from ttbin.ops.footprints.parts import TILE_SIDE, in_place, in_tiles, is_sharded, largest_divisor
from ttbin.ops.footprints.script import CB, DRAM, Script, Tensor
from ttbin.ops.footprints.windows.geometry import BLOCK, HEIGHT, WIDTH, Spread, Window, available_cores, busy_cores
from ttbin.ops.footprints.windows.halo import Halo, gather, halo_dtype, table
from ttbin.ops.footprints.windows.slicing import Slicing, choose_slices, read_slice, write_slice
from ttbin.tensors.pages import ceil_div, round_up
from ttbin.tensors.tiles import tile_bytes

_FACE = 16


@dataclass(frozen=True)
class Pool:
    window: Window
    channels: int
    dtype: DType
    tiled_input: bool
    averages: bool = False
    divisor_varies: bool = False  # windows at the edge average over fewer pixels
    layout: MemoryLayout | None = None
    reallocate_halo_output: bool = True
    config_tensors_in_dram: bool = False

    @property
    def channel_multiple(self) -> int:
        return TILE_SIDE if self.tiled_input else 8

    def spread(self, chip: Chip, layout: MemoryLayout, channel_multiple: int) -> Spread:
        pixel_cores, channel_cores = available_cores(chip.grid, layout, transposed=False)
        groups = ceil_div(self.channels, TILE_SIDE if self.tiled_input else _FACE)
        if layout is BLOCK:
            groups = math.gcd(groups, ceil_div(self.channels, channel_multiple))
        pixel_cores = busy_cores(self.window.output_pixels, pixel_cores)
        return Spread.over(chip.grid, layout, pixel_cores, largest_divisor(groups, channel_cores), transposed=False)

    def best_spread(self, chip: Chip) -> Spread:
        if self.layout:
            return self.spread(chip, self.layout, self.channel_multiple)
        spreads = [self.spread(chip, layout, TILE_SIDE) for layout in (HEIGHT, WIDTH, BLOCK)]
        shapes = [spread.shard_shape(self.window.output_pixels, self.channels, TILE_SIDE, _FACE) for spread in spreads]
        return min(zip(spreads, shapes, strict=True), key=lambda choice: self.rough_l1_bytes(chip, *choice))[0]

    def input_memory(self, spread: Spread) -> MemoryConfig:
        multiples = TILE_SIDE if self.tiled_input else 1, self.channel_multiple
        return spread.memory(spread.shard_shape(self.window.input_pixels, self.channels, *multiples))

    def cbs(self, spread: Spread) -> list[CB]:
        """Two readers each gather windows, a few tiles of channels at a time."""
        channels = self.channels // spread.channel_cores
        taps, tile = math.prod(self.window.kernel), tile_bytes(self.dtype)
        many_taps = taps > (_FACE if 0 < channels % TILE_SIDE <= _FACE else TILE_SIDE)
        across = min(in_tiles(ceil_div(self.channels, spread.channel_cores)), 4 if self.averages and many_taps else 8)
        windows = 2 * ceil_div(across * (taps if taps <= _FACE else TILE_SIDE), TILE_SIDE) * tile
        scalars = CB("scalars", 2 * tile * (1 + self.divisor_varies))
        return [scalars, CB("neutral", tile), CB("windows0", windows), CB("windows1", windows)]

    def rough_l1_bytes(self, chip: Chip, spread: Spread, output_shard: tuple[int, int]) -> int:
        """The estimate by which ttnn chooses a layout: CBs and the output."""
        height, width = output_shard
        output = round_up(height * (width - width % _FACE) * self.dtype.bits // 8, chip.dram_alignment)
        return sum(cb.size for cb in self.cbs(spread)) + output


def pool2d(script: Script, source: Tensor, pool: Pool) -> Tensor:
    window = pool.window
    if source.spec.memory != DRAM:
        return _in_l1(script, source, pool, consumes=False)
    sliced = replace(pool, layout=pool.best_spread(script.chip).layout)
    parts = choose_slices(
        script, window, Slicing(), False, lambda part: _slice_l1_bytes(script.chip, replace(sliced, window=part))
    )
    if len(parts) == 1:
        return _in_l1(script, source, pool, consumes=True)
    script.estimate(f"it is computed in {len(parts)} slices through DRAM")
    image = reshape(script, source, (*window.input_shape, pool.channels))
    output = script.allocate(TensorSpec((1, 1, window.output_pixels, pool.channels), pool.dtype, None, DRAM))
    for part in parts:
        inner = replace(sliced, window=part, reallocate_halo_output=True)
        shards = read_slice(script, image, part, inner.input_memory(inner.best_spread(script.chip)))
        write_slice(script, _in_l1(script, shards, inner, consumes=True), output)
    return output


def _slice_l1_bytes(chip: Chip, pool: Pool) -> int:
    """The estimate by which ttnn chooses a number of slices. It leaves the batch out of the output."""
    spread, value = pool.best_spread(chip), pool.dtype.bits // 8
    shard = pool.input_memory(spread).shard
    assert shard
    (height, width), outputs = shard.shape, math.prod(pool.window.output) // spread.pixel_cores
    untilized = 4 * in_tiles(width) * tile_bytes(pool.dtype) * pool.tiled_input
    gathering = height * width * value + 2 * round_up(width * value, chip.l1_alignment) + untilized
    pooling = pool.rough_l1_bytes(chip, spread, (outputs, width)) + outputs * width * value
    return Halo(pool.window, spread, 1).pixels_per_core * width * value + max(gathering, pooling)


def _in_l1(script: Script, source: Tensor, pool: Pool, consumes: bool) -> Tensor:
    window, shards = pool.window, source
    if not is_sharded(source):
        flat = reshape(script, source, (1, 1, window.input_pixels, pool.channels))
        shards = relocate(script, flat, pool.input_memory(pool.best_spread(script.chip)))
    assert shards.spec.memory.shard
    spread = Spread.of(shards.spec.memory.layout, shards.spec.memory.shard)
    halo, in_dram = Halo(window, spread, 1), pool.config_tensors_in_dram
    gathered = gather(script, shards, halo, in_dram, consumes, pool.reallocate_halo_output)
    channels = ceil_div(pool.channels, spread.channel_cores)
    multiple = TILE_SIDE if channels > _FACE > channels % TILE_SIDE else _FACE
    memory = spread.memory(spread.shard_shape(window.output_pixels, pool.channels, 1, multiple))
    output = script.allocate(
        TensorSpec((1, 1, window.output_pixels, pool.channels), halo_dtype(pool.dtype), None, memory)
    )
    sizes = {"reader_indices": halo.reader_table_bytes(), "divisors": 6 * halo.outputs_per_core * pool.divisor_varies}
    tables = [table(script, name, spread, size, in_dram, (pool, gathered.spec)) for name, size in sizes.items() if size]
    script.launch(
        "Pool2D",
        spread.cores,
        [*pool.cbs(spread), in_place("in", gathered), *tables, in_place("out", output)],
        [gathered],
        output,
    )
    script.free(gathered)
    return output if consumes or shards is source else replacing(script, shards, output)
