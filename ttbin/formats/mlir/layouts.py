"""Writes tensor types, with the `ttnn_layout` that upstream's compiler would build for them."""

import math

from ttbin.errors import UnsupportedError
from ttbin.formats.mlir.numbers import DTYPE_KEYWORDS, SCALAR_TYPES
from ttbin.model.cores import CoreRangeSet
from ttbin.model.tensor import (
    TILE,
    BufferType,
    MemoryLayout,
    Shape,
    ShardOrientation,
    ShardSpec,
    TensorSpec,
    row_major_strides,
)


def dimensions(shape: Shape) -> str:
    return "x".join(map(str, shape))


def core_ranges(cores: CoreRangeSet) -> str:
    ranges = [f"#ttnn.core_range<({r.start.x},{r.start.y}), ({r.end.x},{r.end.y})>" for r in cores.ranges]
    return f"<[{', '.join(ranges)}]>" if ranges else "<>"


def tensor_type(spec: TensorSpec, layout: str = "") -> str:
    """`tensor<...>`, with `layout` for its encoding."""
    element = _tile(spec) if spec.dtype.is_block else _scalar(spec)
    return f"tensor<{''.join(f'{size}x' for size in spec.shape)}{element}{layout and ', '}{layout}>"


def layout_of(spec: TensorSpec, workers: tuple[int, int]) -> str:
    """The encoding of `spec` on a chip with a grid of `workers` as (x, y), without aliases."""
    memory, shard = spec.memory, spec.memory.shard
    if shard:
        grid, shape = _shard_grid(spec, shard), _in_tiles(spec, shard.shape)
    elif memory.layout.endswith("sharded") and spec.on_device:
        raise UnsupportedError(f"a {memory.layout} tensor, {spec}, has no shard spec")
    elif memory.buffer_type is BufferType.L1:
        grid = (max(workers[1], 1), max(workers[0], 1))
        shape = (1, -(-math.prod(_in_tiles(spec, spec.matrix_shape)) // math.prod(grid)))
    else:
        grid, shape = (1, 1), _in_tiles(spec, spec.matrix_shape)
    element = _tile(spec) if spec.tile else _scalar(spec)
    memref = f"memref<{dimensions(shape)}x{element}, #ttnn.buffer_type<{memory.buffer_type}>>"
    if shard and memory.layout is MemoryLayout.ND_SHARDED:
        rest = f"<block_sharded>, <{shard.orientation}>, <{shard.distribution}>"
        if shard.cores != CoreRangeSet.filling(math.prod(grid), grid[1]):
            rest += f", core_ranges = {core_ranges(shard.cores)}"
        return f"#ttnn.ttnn_nd_layout<<{dimensions(grid)}>, {memref}, {rest}>"
    parts = [_linear_map(spec), f"<{dimensions(grid)}>", memref]
    if spec.on_device:
        parts.append(f"<{memory.layout}>")
    if shard:
        # Upstream's layout cannot say this. Its parser will refuse the text, which is better than other cores.
        if shard.orientation is ShardOrientation.COL_MAJOR:
            parts.append(f"<{shard.orientation}>")
        parts.append(f"core_ranges = {core_ranges(shard.cores)}")
    return f"#ttnn.ttnn_layout<{', '.join(parts)}>"


def _tile(spec: TensorSpec) -> str:
    return f"!ttcore.tile<{dimensions(spec.tile or TILE)}, {DTYPE_KEYWORDS[spec.dtype]}>"


def _scalar(spec: TensorSpec) -> str:
    if spec.dtype.is_block:
        raise UnsupportedError(f"a row-major tensor cannot be {spec.dtype}: block formats exist only in tiles")
    if not (quantization := spec.quantization):
        return SCALAR_TYPES[spec.dtype]
    pairs = zip(quantization.scales, quantization.zero_points, strict=True)
    values = ",".join(f"{scale:.16e}:{zero}" for scale, zero in pairs)
    storage = DTYPE_KEYWORDS[spec.dtype].removeprefix("s")
    if quantization.axis is None:
        return f"!quant.uniform<{storage}:f32, {values}>"
    return f"!quant.uniform<{storage}:f32:{quantization.axis}, {{{values}}}>"


def _in_tiles(spec: TensorSpec, shape: Shape) -> Shape:
    if spec.tile is None:
        return shape
    *outer, height, width = (1,) * (2 - len(shape)) + shape
    if height % spec.tile[0] or width % spec.tile[1]:
        raise UnsupportedError(f"the shards of {spec} are {dimensions(shape)}, which is not a whole number of tiles")
    return (*outer, height // spec.tile[0], width // spec.tile[1])


def _shard_grid(spec: TensorSpec, shard: ShardSpec) -> Shape:
    count = shard.cores.num_cores
    if spec.memory.layout is MemoryLayout.HEIGHT_SHARDED:
        return count, 1
    if spec.memory.layout is MemoryLayout.WIDTH_SHARDED:
        return 1, count
    ranges = shard.cores.ranges
    rows = max((part.end.y for part in ranges), default=0) - min((part.start.y for part in ranges), default=0) + 1
    return rows, max(count // max(rows, 1), 1)


def _linear_map(spec: TensorSpec) -> str:
    """The affine map that folds all dimensions but the last into rows."""
    names = [f"d{axis}" for axis in range(len(spec.shape))]
    strides = row_major_strides(spec.padded_shape[:-1]) if names[1:] else []
    terms = [name if stride <= 1 else f"{name} * {stride}" for name, stride in zip(names, strides, strict=False)]
    return f"({', '.join(names)}) -> ({' + '.join(terms) or 0}, {names[-1] if names else 0})"
