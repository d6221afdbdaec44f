"""Changes of format and of place: tilize, untilize, typecast, shard, reshape. Other ops use them as steps."""

import math
from bisect import bisect_left
from dataclasses import replace

from ttbin.model.tensor import TILE, BufferType, DType, MemoryConfig, Shape, TensorSpec
from ttbin.ops.footprints.elementwise import unary
from ttbin.ops.footprints.general import upload
from ttbin.ops.footprints.parts import (
    TILE_SIDE,
    Tiles,
    in_place,
    is_sharded,
    is_tile_aligned,
    largest_divisor,
    matrices,
    tile_size,
    tiles_of,
)
from ttbin.ops.footprints.script import CB, Rule, Script, Tensor
from ttbin.tensors.pages import ceil_div, paging, round_up
from ttbin.tensors.tiles import tile_bytes

_WIDE_ROW = 32  # tiles; a wider row may be cut into blocks so that more cores get work
_RETILE_NAMES = {  # by whether the result is tiled, and whether the shape is whole tiles
    (True, True): "Tilize",
    (True, False): "TilizeWithValPadding",
    (False, True): "Untilize",
    (False, False): "UntilizeWithUnpadding",
}


def typecast(script: Script, source: Tensor, dtype: DType, memory: MemoryConfig | None = None) -> Tensor:
    """It works inside the shards only between types of one size."""
    result = replace(source.spec, dtype=dtype, memory=memory or source.spec.memory)
    if not is_sharded(source) or not result.tile or tile_bytes(dtype) == tile_size(source):
        return unary(script, source, result, "Typecast")
    output = script.allocate(result)
    cbs = [CB("in", 2 * tile_size(source)), CB("out", 2 * tile_size(output))]
    script.launch("Typecast", tiles_of(result).total, cbs, [source], output)
    return output


def retile(script: Script, source: Tensor, result: TensorSpec) -> Tensor:
    """Tilize or untilize."""
    output, tiles, aligned = script.allocate(result), tiles_of(result), is_tile_aligned(result)
    name = _RETILE_NAMES[bool(result.tile), aligned]
    if shard := source.spec.memory.shard if is_sharded(source) else None:
        across = ceil_div(shard.shape[-1], TILE_SIDE)
        outgoing = in_place("out", output) if is_sharded(output) else CB("out", 2 * across * tile_size(output))
        if name != "Tilize" or result.memory != source.spec.memory:
            script.estimate("this change of layout is not modelled for shards")
        script.launch(name, shard.cores, [in_place("in", source), outgoing], [source], output)
        return output
    if is_sharded(output):
        script.estimate("this change of layout is not modelled for shards")
    if name == "Untilize":
        script.estimate("untilize picks among several kernels")
    pair, cores = tile_size(source) + tile_size(output), script.num_cores
    fits = tiles.across <= _WIDE_ROW or tiles.across * (pair + pair // 64) < script.cb_room
    if name == "Untilize" and source.spec.dtype.bits <= 16 and fits:  # parts of rows, double-buffered if they fit
        parts = largest_divisor(tiles.across, cores // max(tiles.rows, 1))
        work, held = tiles.rows * parts, tiles.across // parts
        held *= 2 if held <= _WIDE_ROW // 2 or 2 * held * pair <= script.cb_room else 1
    elif (blocks := _square_blocks(tiles, cores)) and (blocks[0] > _row_cores(tiles, cores) or not fits):
        script.estimate("the CBs of a layout change in blocks are approximate")
        work, held = blocks[0], max(min(blocks[1], script.cb_room // (2 * pair)), 1)
    elif fits:  # each core holds a whole row
        doubled = name == "Untilize" and tiles.rows > cores and 2 * tiles.across * pair <= script.cb_room
        work, held = _row_cores(tiles, cores), tiles.across * (1 + doubled)
    else:
        script.estimate("the CBs of a layout change in blocks are approximate")
        work, held = cores, _WIDE_ROW
    script.launch(
        name, work, [CB("in", held * tile_size(source)), CB("out", held * tile_size(output))], [source], output
    )
    return output


def _row_cores(tiles: Tiles, cores: int) -> int:
    return ceil_div(tiles.rows, max(ceil_div(tiles.rows, cores), 1))


def _square_blocks(tiles: Tiles, cores: int) -> tuple[int, int] | None:
    """For a matrix with wide rows: into how many square blocks it would be cut, one per core, and their side."""
    if tiles.across <= _WIDE_ROW or cores < 2:
        return None

    def count(side: int) -> int:
        return ceil_div(tiles.across, side) * ceil_div(tiles.down, side)

    sides = range(math.isqrt(max(ceil_div(tiles.down * tiles.across, cores) - 1, 0)) + 1, max(tiles) + 1)
    side = sides[bisect_left(sides, True, key=lambda side: count(side) < cores)]
    return count(side), side


def tilized(script: Script, source: Tensor) -> Tensor:
    return source if source.spec.tile else retile(script, source, replace(source.spec, tile=TILE))


def relocate(script: Script, source: Tensor, memory: MemoryConfig) -> Tensor:
    """`to_memory_config`. A tensor that is there already is returned itself."""
    if source.spec.memory == memory:
        return source
    output = script.allocate(replace(source.spec, memory=memory))
    before, after, pages = source.spec.memory.shard, memory.shard, paging(output.spec)
    if (before and not is_sharded(source)) or (after and not is_sharded(output)) or (before and after):
        script.estimate("resharding is not modelled")
        script.launch("Reshard", pages.num_pages, [CB("pages", 2 * pages.page_size)], [source], output)
    elif after:
        alignment = script.chip.dram_alignment
        scratch = 0 if source.spec.tile else 4 * round_up(pages.page_size + alignment, alignment)
        cbs = [in_place("out", output), CB("scratch", scratch)]
        script.launch("InterleavedToSharded", after.cores, cbs, [source], output)
    elif before:
        script.launch("ShardedToInterleaved", before.cores, [in_place("in", source)], [source], output)
    else:
        page = round_up(pages.page_size, script.chip.dram_alignment)
        if not source.spec.tile and page != pages.page_size:
            script.estimate("the copy of unaligned rows is not modelled")
        cbs = [CB("in", 2 * page), CB("out", 0 if source.spec.tile else page)]
        script.launch("Copy", pages.num_pages, cbs, [source], output)
    return output


def compact(script: Script, source: Tensor) -> Tensor:
    """`ttnn.move`: free a sharded buffer, allocate it again, and so let it rise into the holes above it."""
    script.free(source)
    output = script.allocate(source.spec, "halo")
    shard = source.spec.memory.shard
    script.launch("Move", shard.cores if shard else script.num_cores, [in_place("in", source)], [source], output)
    return output


def reshape(script: Script, source: Tensor, shape: Shape, memory: MemoryConfig | None = None) -> Tensor:
    """A view if every page keeps its content."""
    before = source.spec
    after = replace(before, shape=shape, memory=memory or before.memory)
    (_, height, width), (_, new_height, new_width) = matrices(before), matrices(after)
    same_rows = not before.tile or height == new_height or not (height % TILE_SIDE or new_height % TILE_SIDE)
    same_place = [(spec.memory.buffer_type, spec.memory.shard is None) for spec in (before, after)]
    if not before.size or (width == new_width and same_rows and same_place[0] == same_place[1]):
        return source._replace(spec=after)
    if shape == before.shape:
        return relocate(script, source, after.memory)
    script.estimate("the page map of a reshape is not modelled")
    output = script.allocate(after)
    if before.tile:
        cbs = [CB("map", 512), CB("in", tile_size(source)), CB("out", tile_size(output))]
    else:
        cbs = [
            CB(name, 2 * round_up(paging(spec).page_size + 64, 64)) for name, spec in (("in", before), ("out", after))
        ]
    script.launch("ReshapeView", paging(after).num_pages, cbs, [source], output)
    return output


def replacing(script: Script, old: Tensor, new: Tensor) -> Tensor:
    """`new`, after freeing the temporary tensor that it was made from."""
    if new.slot != old.slot:
        script.drop(old)
    return new


def convert(script: Script, source: Tensor, result: TensorSpec) -> Tensor:
    """The steps from one spec to another of the same shape."""
    if bool(source.spec.tile) != bool(result.tile):
        dtype = result.dtype if result.tile or source.spec.dtype.is_block else source.spec.dtype
        memory = source.spec.memory if result.memory.shard and not source.spec.memory.shard else result.memory
        after = replace(source.spec, tile=result.tile, dtype=dtype, memory=memory)
        source = replacing(script, source, retile(script, source, after))
    if source.spec.dtype is not result.dtype:
        source = replacing(script, source, typecast(script, source, result.dtype))
    return replacing(script, source, relocate(script, source, result.memory))


def _on_device(rule: Rule) -> Rule:
    """With the operand or the result on the host, these ops are transfers."""

    def either(script: Script) -> list[Tensor | None]:
        if script.operands[0].spec.on_device and script.results[0].memory.buffer_type is not BufferType.SYSTEM_MEMORY:
            return list(rule(script))
        return upload(script)

    return either


_convert = _on_device(lambda script: [convert(script, script.operands[0], script.results[0])])
RULES: dict[str, Rule] = {
    **dict.fromkeys(("ttnn.to_layout", "ttnn.to_device", "ttnn.to_memory_config", "ttnn.to_tensor_spec"), _convert),
    "ttnn.typecast": _on_device(
        lambda script: [typecast(script, script.operands[0], script.results[0].dtype, script.results[0].memory)]
    ),
    "ttnn.reshape": _on_device(
        lambda script: [reshape(script, script.operands[0], script.results[0].shape, script.results[0].memory)]
    ),
}
