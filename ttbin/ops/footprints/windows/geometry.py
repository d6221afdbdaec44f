"""A sliding window, and how its work is spread over cores."""

import math
from dataclasses import dataclass
from functools import cached_property

from ttbin.errors import Error
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.geometry import Slide, slides
from ttbin.model.tensor import BufferType, MemoryConfig, MemoryLayout, ShardOrientation, ShardSpec
from ttbin.ops.footprints.parts import extent
from ttbin.ops.footprints.script import RejectedError
from ttbin.tensors.pages import ceil_div, round_up

Pair = tuple[int, int]  # down, across
HEIGHT, BLOCK, WIDTH = MemoryLayout.HEIGHT_SHARDED, MemoryLayout.BLOCK_SHARDED, MemoryLayout.WIDTH_SHARDED
MAX_PIXELS = 1 << 31  # ttnn counts them in 32 bits


@dataclass(frozen=True)
class Window:
    batch: int
    size: Pair
    kernel: Pair
    stride: Pair = (1, 1)
    padding: tuple[int, int, int, int] = (0, 0, 0, 0)  # top, bottom, left, right
    dilation: Pair = (1, 1)
    spacing: Pair = (1, 1)  # of the real pixels within `size`: a transposed convolution puts zeros between them

    def __post_init__(self) -> None:
        if min(self.batch, *self.size, *self.kernel, *self.stride, *self.dilation) < 1 or min(self.padding) < 0:
            raise RejectedError("sizes, strides and dilations must be positive, and padding cannot be negative")
        if min(self.output) < 1:
            raise RejectedError(
                "the kernel reaches over {}x{} pixels, but the padded image has {}x{}".format(*self.reach, *self.padded)
            )
        if self.batch * self.padded[0] * self.padded[1] >= MAX_PIXELS:
            raise Error(f"the padded images have {MAX_PIXELS:,} pixels or more")

    @cached_property
    def padded(self) -> Pair:
        top, bottom, left, right = self.padding
        return top + self.size[0] + bottom, left + self.size[1] + right

    def slides(self, ceil_mode: bool = False) -> list[Slide]:
        top, bottom, left, right = self.padding
        return slides(self.size, self.kernel, self.stride, self.dilation, ((top, bottom), (left, right)), ceil_mode)

    @cached_property
    def reach(self) -> Pair:
        down, across = self.slides()
        return down.extent, across.extent

    @cached_property
    def output(self) -> Pair:
        down, across = self.slides()
        return down.count, across.count

    @property
    def input_shape(self) -> tuple[int, int, int]:
        return self.batch, ceil_div(self.size[0], self.spacing[0]), ceil_div(self.size[1], self.spacing[1])

    @property
    def input_pixels(self) -> int:
        return math.prod(self.input_shape)

    @property
    def output_pixels(self) -> int:
        return self.batch * self.output[0] * self.output[1]


@dataclass(frozen=True, slots=True)
class Spread:
    """Pixels are divided among `pixel_cores`, and each pixel's channels among `channel_cores`."""

    layout: MemoryLayout
    cores: CoreRangeSet
    pixel_cores: int
    channel_cores: int
    transposed: bool = False  # for block sharding: pixels go across the grid, not down it

    @classmethod
    def over(cls, grid: Pair, layout: MemoryLayout, pixel_cores: int, channel_cores: int, transposed: bool) -> "Spread":
        if layout is not BLOCK:
            return cls(layout, CoreRangeSet.filling(pixel_cores * channel_cores, grid[0]), pixel_cores, channel_cores)
        x, y = (pixel_cores, channel_cores) if transposed else (channel_cores, pixel_cores)
        cores = CoreRangeSet((CoreRange(CoreCoord(0, 0), CoreCoord(x - 1, y - 1)),))
        return cls(layout, cores, pixel_cores, channel_cores, transposed)

    @classmethod
    def of(cls, layout: MemoryLayout, shard: ShardSpec) -> "Spread":
        count, transposed = shard.cores.num_cores, shard.orientation is ShardOrientation.COL_MAJOR
        if layout is not BLOCK:
            return cls(layout, shard.cores, *((1, count) if layout is WIDTH else (count, 1)), transposed)
        x, y = extent(shard.cores)
        return cls(layout, shard.cores, *((x, y) if transposed else (y, x)), transposed)

    def shard_shape(self, pixels: int, channels: int, pixel_multiple: int, channel_multiple: int) -> Pair:
        height = round_up(ceil_div(pixels, self.pixel_cores), pixel_multiple)
        return height, round_up(ceil_div(channels, self.channel_cores), channel_multiple)

    def memory(self, shard_shape: Pair) -> MemoryConfig:
        orientation = ShardOrientation.COL_MAJOR if self.transposed else ShardOrientation.ROW_MAJOR
        return MemoryConfig(BufferType.L1, self.layout, ShardSpec(self.cores, shard_shape, orientation))


def available_cores(grid: Pair, layout: MemoryLayout, transposed: bool) -> Pair:
    """The most cores that pixels, and channels, can be divided among."""
    if layout is BLOCK:
        return grid if transposed else (grid[1], grid[0])
    return (grid[0] * grid[1], 1) if layout is HEIGHT else (1, grid[0] * grid[1])


def busy_cores(items: int, cores: int, multiple: int = 1) -> int:
    """The most cores, each with the same whole number of `multiple` items, of which none has only padding."""
    while cores > 1 and (padded := round_up(items, cores * multiple)) - items >= padded // cores:
        cores -= 1
    return cores
