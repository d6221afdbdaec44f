"""A convolution and its settings."""

import math
from dataclasses import dataclass, fields

from ttbin.model.system import Chip
from ttbin.model.tensor import DType, MemoryLayout
from ttbin.ops.footprints.parts import TILE_SIDE, Compute, in_tiles, largest_divisor
from ttbin.ops.footprints.script import RejectedError
from ttbin.ops.footprints.windows.geometry import BLOCK, HEIGHT, WIDTH, Spread, Window, available_cores, busy_cores
from ttbin.tensors.pages import ceil_div


@dataclass(frozen=True, kw_only=True)
class ConvSettings:
    """The numbers and flags of ttnn's `Conv2dConfig`, with its defaults."""

    act_block_h_override: int = 0
    act_block_w_div: int = 1
    transpose_shards: bool = False
    enable_act_double_buffer: bool = False
    enable_weights_double_buffer: bool = False
    full_inner_dim: bool = False
    enable_activation_reuse: bool = False
    force_split_reader: bool | None = None
    enable_kernel_stride_folding: bool | None = None
    deallocate_activation: bool = False
    reallocate_halo_output: bool = True
    config_tensors_in_dram: bool = False
    reshard_if_not_optimal: bool = False


PLAIN_SETTINGS = [field.name for field in fields(ConvSettings)]


@dataclass(frozen=True)
class Conv(ConvSettings):
    window: Window
    in_channels: int
    out_channels: int
    groups: int
    has_bias: bool
    weights_dtype: DType
    output_dtype: DType
    compute: Compute
    tiled_output: bool = True
    activated: bool = False
    shard_layout: MemoryLayout | None = None

    def __post_init__(self) -> None:
        if min(self.in_channels, self.out_channels, self.groups, self.act_block_w_div) < 1:
            raise RejectedError("channels, groups and act_block_w_div must be positive")
        if self.act_block_h_override < 0 or self.act_block_h_override % TILE_SIDE:
            raise RejectedError(f"act_block_h_override must be a multiple of 32, not {self.act_block_h_override}")
        if self.shard_layout not in (None, HEIGHT, BLOCK, WIDTH):
            raise RejectedError(f"a convolution is sharded by height, block or width, not {self.shard_layout}")
        if self.output_dtype.is_block and not self.tiled_output:
            raise RejectedError(f"a {self.output_dtype} output must be tiled")

    @property
    def is_matmul(self) -> bool:
        window = self.window
        plain = window.kernel == window.stride == window.dilation == (1, 1) and not any(window.padding)
        return plain and self.shard_layout is not WIDTH

    @property
    def is_depthwise_1d(self) -> bool:
        is_1d = self.window.kernel[0] == self.window.size[0] == 1
        return is_1d and 1 < self.groups == self.in_channels == self.out_channels and not self.has_bias

    def spread(self, chip: Chip, layout: MemoryLayout, channel_multiple: int, as_matmul: bool = False) -> Spread:
        """The cores of the input. A matmul cannot pad channels, so there they must divide evenly."""
        pixel_cores, channel_cores = available_cores(chip.grid, layout, self.transpose_shards)
        rows, block_rows = in_tiles(self.window.output_pixels), max(self.act_block_h_override // TILE_SIDE, 1)
        groups = ceil_div(self.in_channels, channel_multiple if layout is BLOCK else TILE_SIDE)
        if as_matmul:
            common = math.gcd(groups, in_tiles(self.out_channels)) if layout is BLOCK else groups
            channel_cores = largest_divisor(common, channel_cores)
        pixel_cores = busy_cores(rows, pixel_cores, block_rows)
        return Spread.over(chip.grid, layout, pixel_cores, busy_cores(groups, channel_cores), self.transpose_shards)
