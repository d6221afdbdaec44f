"""How a matmul is cut into blocks: as its program config says, or as ttnn chooses without one."""

import math
from enum import Enum
from typing import NamedTuple

from ttbin.errors import Error
from ttbin.model.tensor import BufferType, DType, MemoryConfig, MemoryLayout, ShardOrientation, TensorSpec
from ttbin.ops.footprints.parts import BF16_TILE, F32_TILE, Compute, Tiles, divisors, extent, in_tiles
from ttbin.ops.footprints.script import Script, Settings, Tensor
from ttbin.tensors.pages import ceil_div
from ttbin.tensors.tiles import tile_bytes

_NARROW = 8  # an output with a longer aspect ratio is spread along one axis only
_LARGEST_BLOCK = 1024  # tiles; no CB of more fits any L1


class Scheme(Enum):
    SIMPLE = "tile by tile"
    REUSE = "no multicast"
    SHARE_A = "1D, every core gets a"
    SHARE_B = "1D, every core gets b"
    GRID = "2D"


class Blocking(NamedTuple):
    """In tiles."""

    scheme: Scheme
    per_core: tuple[int, int]  # of the output
    block: tuple[int, int]  # of the output, computed at a time
    block_k: int
    fuse_batch: bool = False


class Matmul(NamedTuple):
    a: Tensor
    b: Tensor
    bias: Tensor | None
    a_tiles: Tiles  # after any transposition
    b_tiles: Tiles
    dtype: DType
    memory: MemoryConfig
    compute: Compute
    transpose_a: bool = False

    @property
    def specs(self) -> tuple[TensorSpec, TensorSpec]:
        return self.a.spec, self.b.spec

    @property
    def all_interleaved(self) -> bool:
        return not (self.a.spec.memory.shard or self.b.spec.memory.shard or self.memory.shard)

    @property
    def all_in_dram(self) -> bool:
        return {self.a.spec.memory, self.b.spec.memory, self.memory} == {MemoryConfig(BufferType.DRAM)}

    def rough_cb_bytes(self, height: int, width: int, block_k: int) -> int:
        """The estimate by which ttnn chooses. It is not the real total."""
        a_tile, b_tile = (tile_bytes(spec.dtype) for spec in self.specs)
        partial = F32_TILE if self.compute.fp32_dest else max(BF16_TILE, tile_bytes(self.dtype))
        a_block, shard = 2 * height * block_k * a_tile, self.a.spec.memory.shard
        a_shard = height * in_tiles(shard.shape[1]) * a_tile if shard else 0
        bias = width * tile_bytes(self.bias.spec.dtype) if self.bias else 0
        total = a_block + a_shard + 2 * width * block_k * b_tile + height * width * (a_tile + partial) + bias
        return total + self.transpose_a * (a_shard or a_block)


def given_blocking(config: Settings, script: Script) -> Blocking:
    per_core = config.integer("per_core_m"), config.integer("per_core_n")
    block = config.integer("out_block_h", 0) or per_core[0], config.integer("out_block_w", 0) or per_core[1]
    if "dram_sharded" in config.kind or config.flag("gather_in0"):
        script.estimate("the CBs of this matmul program config are not modelled")
        scheme = Scheme.SHARE_A
    elif "cast_1d" in config.kind:
        scheme = Scheme.SHARE_A if config.flag("mcast_in0") else Scheme.SHARE_B
    else:
        scheme = Scheme.GRID if "cast" in config.kind else Scheme.REUSE
    blocking = Blocking(scheme, per_core, block, config.integer("in0_block_w"), config.flag("fuse_batch"))
    if min(*per_core, *block, blocking.block_k) < 1:
        raise Error("its program config has an empty block")
    return blocking


def default_blocking(matmul: Matmul, script: Script) -> Blocking:
    if matmul.a.spec.memory.shard:
        return _follow_shards(matmul, script)
    (a_batch, m, k), (b_batch, _, n), (columns, rows) = matmul.a_tiles, matmul.b_tiles, script.chip.grid
    narrow = matmul.all_interleaved and (max(m, n) // min(m, n) > _NARROW or (matmul.all_in_dram and min(m, n) == 1))
    a_is_shared = matmul.all_interleaved and a_batch == 1 < b_batch
    side = next((side for side in (16, 8, 4, 2) if matmul.rough_cb_bytes(side, side, 2) < script.cb_room), 1)
    per_core = min(side, m), min(side, n)
    down, across = ceil_div(m, per_core[0]), ceil_div(n, per_core[1])
    block_k = 1 if k % 2 and (matmul.memory.shard or down * across > 1) else 2
    if not matmul.all_in_dram and (down * across > script.num_cores or k % block_k):
        return Blocking(Scheme.SIMPLE, (1, 1), (1, 1), 1)
    on_grid = not matmul.all_in_dram and down * across > 1 and down <= rows and across <= columns
    sharded_as = matmul.memory.layout if matmul.memory.shard and not on_grid else None
    wide = (narrow and n > m) or (on_grid and down == 1)
    if (wide and not a_is_shared) or sharded_as is MemoryLayout.WIDTH_SHARDED:
        return _fitted(matmul, script, Scheme.SHARE_A, (m, ceil_div(n, script.num_cores)), 2 - k % 2)
    if narrow or a_is_shared or (on_grid and across == 1) or sharded_as is MemoryLayout.HEIGHT_SHARDED:
        return _fitted(matmul, script, Scheme.SHARE_B, (ceil_div(m, script.num_cores), n), 2 - k % 2)
    if matmul.all_in_dram:
        per_core = ceil_div(m, rows), ceil_div(n, columns)
        return _fitted(matmul, script, Scheme.GRID, per_core, 1 if k % columns else k // columns, shrink_k=True)
    if on_grid or sharded_as is MemoryLayout.BLOCK_SHARDED:
        return Blocking(Scheme.GRID, per_core, per_core, block_k, bool(matmul.memory.shard) and a_batch > 1 == b_batch)
    return Blocking(Scheme.SIMPLE, (1, 1), (1, 1), 1)


def _follow_shards(matmul: Matmul, script: Script) -> Blocking:
    memory, m, k, n = matmul.a.spec.memory, matmul.a_tiles.rows, matmul.a_tiles.across, matmul.b_tiles.across
    assert memory.shard
    height, width = map(in_tiles, memory.shard.shape)
    if matmul.b_tiles.batch > 1:
        return Blocking(Scheme.REUSE, (height, n), (height, n), width)
    if memory.layout is MemoryLayout.HEIGHT_SHARDED:
        scheme, per_core, block_k = Scheme.SHARE_B, (height, n), k
    elif memory.layout is MemoryLayout.WIDTH_SHARDED:
        scheme, per_core, block_k = Scheme.SHARE_A, (m, ceil_div(n, memory.shard.cores.num_cores)), math.gcd(width, k)
    else:
        x, y = extent(memory.shard.cores)
        across, down = (x, y) if memory.shard.orientation is ShardOrientation.ROW_MAJOR else (y, x)
        scheme, per_core = Scheme.GRID, (ceil_div(m, down), ceil_div(n, across))
        block_k = math.gcd(width, k) if across == k // width else 1
        if min(across, down) == 1:
            script.estimate("the default blocks for shards in one line of cores are not modelled")
    blocking = _fitted(matmul, script, scheme, per_core, block_k)._replace(fuse_batch=True)
    if matmul.memory.shard and scheme is not Scheme.GRID and blocking.block[1] != per_core[1]:
        return blocking._replace(block=(1, blocking.block[1]))
    return blocking


def _fitted(
    matmul: Matmul, script: Script, scheme: Scheme, per_core: tuple[int, int], block_k: int, shrink_k: bool = False
) -> Blocking:
    """The largest block that divides a core's output and fits L1; of equal ones, the squarest."""
    room, (m, n) = script.cb_room, per_core
    if matmul.rough_cb_bytes(m, n, block_k) < room:
        return Blocking(scheme, per_core, per_core, block_k)
    by_area: dict[int, tuple[int, int]] = {}
    for height in _sides(m):
        for width in _sides(n):
            best = by_area.setdefault(height * width, (height, width))
            if max(height, width) <= max(best):
                by_area[height * width] = height, width
    for _, block in sorted(by_area.items(), reverse=True):
        for size in divisors(block_k, _LARGEST_BLOCK) if shrink_k else [block_k]:
            if matmul.rough_cb_bytes(*block, size) < room:
                return Blocking(scheme, per_core, block, size)
    return Blocking(scheme, per_core, (1, 1), 1 if shrink_k else block_k)


def _sides(count: int) -> list[int]:
    """In ttnn's order, which breaks ties."""
    return [count, 1, *(size for size in divisors(count, min(count // 2, _LARGEST_BLOCK)) if size > 1)]
