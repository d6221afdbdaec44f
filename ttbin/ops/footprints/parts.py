"""What the footprints of many ops are made of."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ttbin.model.cores import CoreRangeSet
from ttbin.model.tensor import TILE, BufferType, DType, TensorSpec
from ttbin.ops.footprints.script import CB, Script, Tensor
from ttbin.tensors.pages import ceil_div, round_up
from ttbin.tensors.shards import buffer_config
from ttbin.tensors.tiles import tile_bytes

TILE_SIDE = TILE[0]
BF16_TILE = tile_bytes(DType.BFLOAT16)
F32_TILE = tile_bytes(DType.FLOAT32)


class Tiles(NamedTuple):
    """A tensor as matrices of tiles."""

    batch: int
    down: int
    across: int

    @property
    def rows(self) -> int:
        return self.batch * self.down

    @property
    def total(self) -> int:
        return self.rows * self.across


class Compute(NamedTuple):
    """The part of a compute config that decides the size of CBs."""

    fp32_dest: bool = False
    packer_l1_acc: bool = False

    @property
    def dest_tiles(self) -> int:
        return 4 if self.fp32_dest else 8

    @property
    def dest_tile_bytes(self) -> int:
        return F32_TILE if self.fp32_dest else BF16_TILE


def compute_of(script: Script) -> Compute:
    return Compute(script.fidelity.fp32_accumulator, script.fidelity.l1_accumulation)


def in_tiles(elements: int) -> int:
    return ceil_div(elements, TILE_SIDE)


def matrices(spec: TensorSpec) -> tuple[int, int, int]:
    """A tensor's batch, height and width."""
    *batch, height, width = (1, 1, *spec.shape)
    return math.prod(batch), height, width


def tiles_of(spec: TensorSpec) -> Tiles:
    batch, height, width = matrices(spec)
    return Tiles(batch, in_tiles(height), in_tiles(width))


def is_tile_aligned(spec: TensorSpec) -> bool:
    return not any(size % TILE_SIDE for size in matrices(spec)[1:])


def tile_size(tensor: Tensor) -> int:
    return tile_bytes(tensor.spec.dtype)


def is_sharded(tensor: Tensor) -> bool:
    """Whether a kernel finds its part of the tensor in its own core."""
    return tensor.spec.memory.shard is not None and tensor.spec.memory.buffer_type is not BufferType.DRAM


def in_place(name: str, tensor: Tensor) -> CB:
    """The CB that is a core's shard."""
    config = buffer_config(tensor.spec)
    pages = config.sharding.pages_per_core if config.sharding else 1
    return CB(name, pages * round_up(config.page_size, 16), aliased=True)


def stream(name: str, tensor: Tensor) -> CB:
    """The double-buffered CB through which a tensor's tiles pass, or else its shard."""
    return in_place(name, tensor) if is_sharded(tensor) else CB(name, 2 * tile_size(tensor))


def extent(cores: CoreRangeSet) -> tuple[int, int]:
    """The width and height of the rectangle around `cores`."""
    width = max(part.end.x for part in cores.ranges) - min(part.start.x for part in cores.ranges) + 1
    return width, max(part.end.y for part in cores.ranges) - min(part.start.y for part in cores.ranges) + 1


def divisors(count: int, limit: int) -> Iterator[int]:
    """Those up to `limit`, largest first."""
    return (divisor for divisor in range(min(count, limit), 0, -1) if count % divisor == 0)


def largest_divisor(count: int, limit: int) -> int:
    return next(divisors(count, limit), 1)
