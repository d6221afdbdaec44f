"""Sum, mean, max and min. The kernels reduce the last two axes; any other is first swapped with the height."""

from dataclasses import replace

from ttbin.model.tensor import DType, MemoryConfig
from ttbin.ops.footprints.layout import replacing, reshape, tilized, typecast
from ttbin.ops.footprints.movement import permute
from ttbin.ops.footprints.parts import (
    BF16_TILE,
    F32_TILE,
    TILE_SIDE,
    Compute,
    compute_of,
    is_sharded,
    largest_divisor,
    matrices,
    tile_size,
    tiles_of,
)
from ttbin.ops.footprints.script import CB, Rule, Script, Tensor

_READ_BATCH = 4  # tiles
_TALL = 20  # tiles; a taller column is cut into slices when cores would idle


def _reduce(script: Script) -> list[Tensor]:
    source, result, rank = script.operands[0], script.results[0], len(script.operands[0].spec.shape)
    axes = sorted({axis % rank - rank for axis in script.settings.integers("dim_arg")} or range(-rank, 0), reverse=True)
    compute = compute_of(script)
    if is_sharded(source) or result.memory.shard or not source.spec.tile or not source.spec.dtype.is_float:
        script.estimate("reductions are modelled only for interleaved tiles of floats")
    memory = MemoryConfig(result.memory.buffer_type)
    source = _fill_padding(script, tilized(script, source))
    for axis in axes:
        # Between two steps, a sum of bfloat16 stays in float32.
        wide = axis != axes[-1] and script.name == "ttnn.sum" and source.spec.dtype is DType.BFLOAT16
        dtype = DType.FLOAT32 if wide else result.dtype
        if len(axes) > 1 and (axes != [-1, -2] or script.name != "ttnn.max"):
            script.estimate("the steps of a reduction over several axes are approximate")
        step = _reduce_tiles if axis >= -2 else _reduce_outer
        source = replacing(script, source, step(script, source, axis, dtype, memory, compute))
    return [replacing(script, source, reshape(script, source, result.shape, result.memory))]


def _fill_padding(script: Script, source: Tensor) -> Tensor:
    """The padding of partial tiles gets the reduction's neutral value, in place."""
    partial = sum(size % TILE_SIDE != 0 for size in matrices(source.spec)[1:])
    if not partial:
        return source
    filled = typecast(script, source, DType.BFLOAT16) if source.spec.dtype.is_block else source
    tile = tile_size(filled)
    cbs = [CB("in", 2 * tile), CB("masks", partial * tile), CB("out", 2 * tile)]
    script.launch("FillPad", tiles_of(source.spec).total, cbs, [filled], filled)
    return source if filled is source else replacing(script, filled, typecast(script, filled, source.spec.dtype))


def _allocate_reduced(script: Script, source: Tensor, axis: int, dtype: DType, memory: MemoryConfig) -> Tensor:
    shape = list(source.spec.shape)
    shape[axis] = 1
    return script.allocate(replace(source.spec, shape=tuple(shape), dtype=dtype, memory=memory))


def _reduce_tiles(
    script: Script, source: Tensor, axis: int, dtype: DType, memory: MemoryConfig, compute: Compute
) -> Tensor:
    tiles, output = tiles_of(source.spec), _allocate_reduced(script, source, axis, dtype, memory)
    work = tiles.rows if axis == -1 else tiles.batch * tiles.across
    least_work = max(work // script.num_cores, 1)
    if axis == -1:
        batch = _READ_BATCH if least_work * tiles.across >= _READ_BATCH else 1
    else:
        batch = compute.dest_tiles if least_work >= compute.dest_tiles else 1
    if axis == -2 and tiles.down >= _TALL and 2 * work <= script.num_cores:
        script.estimate("ttnn cuts so tall a reduction into slices")
        work *= min(script.num_cores // max(work, 1), tiles.down)
    by_vector_unit = source.spec.dtype is DType.BFLOAT16 or (source.spec.dtype is DType.FLOAT32 and compute.fp32_dest)
    negated = 0
    if script.name == "ttnn.min" and not by_vector_unit:
        script.estimate("this minimum is computed as a maximum of negated values")
        negated, batch = 2 * (tiles.down if axis == -2 else 1) * tile_size(output), 1
        if negated > script.cb_room // 2:  # then it is negated by programs of its own
            negated = 0
    scaler = F32_TILE if source.spec.dtype is DType.FLOAT32 else BF16_TILE
    cbs = [CB("in", 2 * batch * tile_size(source)), CB("scaler", scaler), CB("out", 2 * tile_size(output))]
    cbs.append(CB("negated", negated))
    script.launch("Reduce", work, cbs, [source], output)
    return output


def _reduce_outer(
    script: Script, source: Tensor, axis: int, dtype: DType, memory: MemoryConfig, compute: Compute
) -> Tensor:
    script.estimate("the steps of a reduction over an outer axis are approximate")
    if script.name == "ttnn.sum" and source.spec.dtype is not DType.FLOAT32:
        output = _allocate_reduced(script, source, axis, dtype, memory)
        batch = largest_divisor(source.spec.shape[axis], 8)
        cbs = [CB("in", 2 * batch * tile_size(source)), CB("zero", BF16_TILE), CB("out", 2 * tile_size(output))]
        script.launch("FastReduceNC", tiles_of(output.spec).total, cbs, [source], output)
        return output
    order = list(range(len(source.spec.shape)))
    order[axis], order[-2] = order[-2], order[axis]
    swapped = permute(script, source, order)
    reduced = replacing(script, swapped, _reduce_tiles(script, swapped, -2, dtype, memory, compute))
    return replacing(script, reduced, permute(script, reduced, order))


RULES: dict[str, Rule] = dict.fromkeys(("ttnn.sum", "ttnn.mean", "ttnn.max", "ttnn.min"), _reduce)
