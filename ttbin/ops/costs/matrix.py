"""Programs that keep the matrix unit busy: matmuls, convolutions and attention."""

import math

from ttbin.model.tensor import TILE, DType, MemoryLayout, TensorSpec
from ttbin.ops.costs.hardware import PHASE_CYCLES
from ttbin.ops.costs.task import in_dram, is_local, is_sharded, tiles
from ttbin.ops.costs.vector import apply_functions
from ttbin.ops.costs.work import Mover, Work
from ttbin.ops.footprints.parts import matrices
from ttbin.tensors.pages import ceil_div, paging
from ttbin.tensors.tiles import tile_bytes

_ACTIVATION_TILE = tile_bytes(DType.BFLOAT16)
_SUBBLOCK = 4  # tiles that are written at once


def _multiply(work: Work, products: float, right: TensorSpec) -> None:
    work.engine.known_cycles += products * PHASE_CYCLES * (work.task.settings.phases or 2)
    work.engine.operand_kib += products * tile_bytes(right.dtype) / 1024


def _finish(work: Work, count: int, biased: bool) -> None:
    """The results are packed, after a pass for the bias. The packer applies a ReLU for nothing."""
    work.engine.tile += count * (1 + biased)
    work.engine.reconfigure += 1 + biased
    apply_functions(work, count, tuple(name for name in work.task.settings.functions if name != "relu"))


def _part_per_core(work: Work, down: int, across: int) -> tuple[int, int]:
    """The program's own blocks if they are known, or else the evenest cut over the cores that it used."""
    if given := work.task.settings.per_core:
        return given[0], given[1]
    cores, layout = work.task.cores, work.task.outputs[0].memory.layout
    if "minimal" in work.task.name.lower():  # always the whole grid, however few rows there are
        return ceil_div(down, math.isqrt(cores)), ceil_div(across, math.isqrt(cores))
    if layout is MemoryLayout.HEIGHT_SHARDED:
        return ceil_div(down, cores), across
    if layout is MemoryLayout.WIDTH_SHARDED:
        return down, ceil_div(across, cores)
    widths = [width for width in range(1, cores + 1) if cores % width == 0]
    parts = [(ceil_div(down, cores // width), ceil_div(across, width)) for width in widths]
    return min(parts, key=lambda part: math.prod(part) + 4 * sum(part))


def _send(work: Work, mover: Mover, spec: TensorSpec, count: int, blocks: int, senders: int) -> None:
    """One core reads an operand block by block, and multicasts each to the cores that share it."""
    if not is_local(spec):
        work.move(mover, spec, count, max(paging(spec).num_pages, count * senders), ceil_div(count, blocks))
    if senders < work.task.cores:
        mover.bytes += count * tile_bytes(spec.dtype)
        mover.commands += 2 * blocks  # the data, and the semaphore that says so


def matmul(work: Work) -> None:
    task, settings = work.task, work.task.settings
    (a, b, *bias), output = task.inputs, task.outputs[0]
    shape, depth = tiles(output), tiles(a).down if settings.transpose_a else tiles(a).across
    blocks = ceil_div(depth, settings.block_k or 2 - depth % 2)
    if in_dram(b) and is_sharded(b):
        return _bank_by_bank(work, shape.rows * depth * ceil_div(shape.across, work.hardware.dram_banks), blocks)

    batched = tiles(b).batch > 1
    in_turn = batched and not is_local(a) and task.cores <= shape.down * shape.across
    height, width = _part_per_core(work, shape.down if in_turn else shape.rows, shape.across)
    down, across = ceil_div(shape.down if in_turn else shape.rows, height), ceil_div(shape.across, width)
    turns = shape.batch if in_turn else work.share(down * across)
    _send(work, work.reader, a, turns * height * depth, turns * blocks, down)
    senders = task.cores if batched and not in_turn else across
    _send(work, work.writer, b, turns * width * depth, turns * blocks, senders)
    _multiply(work, turns * height * width * depth, b)
    work.steps = turns * blocks

    # No result is complete before the last block of the depth, so little hides the way out.
    work.then = Work(task, work.hardware, steps=height * width)
    _finish(work.then, turns * height * width, bool(bias))
    work.then.write(output, min(_SUBBLOCK, height * width))
    if bias:
        work.move(work.writer, bias[0], width, shape.across, width)
    return None


def _bank_by_bank(work: Work, products: int, blocks: int) -> None:
    """The core beside each DRAM bank multiplies the weights in that bank, whatever other cores the program has."""
    weights = work.task.inputs[1]
    _multiply(work, products, weights)
    work.streamed_bytes = paging(weights).size
    work.reader.dram_trips = work.reader.l1_trips = work.steps = blocks


def convolution(work: Work) -> None:
    """A matmul whose left operand each core gathers from its halo and tilizes. Grouped weights are dense."""
    settings, (source, weights, *bias), output = work.task.settings, work.task.inputs, work.task.outputs[0]
    *outer, window_width = settings.window or (3, 3)
    lines, channels = math.prod(outer), matrices(source)[2]
    depth = lines * ceil_div(window_width * channels, TILE[1])
    shape = tiles(output)
    height, width = _part_per_core(work, shape.rows, shape.across)
    columns = ceil_div(shape.across, width)

    gathered = height * depth / columns
    work.reader.commands += height * TILE[0] * lines / 3  # the address is in the core's own L1, and set up once
    work.reader.bytes += gathered * _ACTIVATION_TILE
    work.engine.tile += gathered
    # A core with all input channels keeps its weights. Otherwise they come again for each block of rows.
    passes = ceil_div(height, settings.block_m or height) if columns > 1 else 1
    if columns > 1:
        work.reader.bytes += height * depth * _ACTIVATION_TILE
        work.reader.l1_trips += passes * columns
    tiled = TensorSpec((depth * TILE[0], shape.across * TILE[1]), weights.dtype, TILE, weights.memory)
    _send(work, work.writer, tiled, passes * width * depth, passes * lines * columns, columns)
    _multiply(work, height * width * depth, weights)
    _finish(work, height * width, bool(bias))
    work.read(source, TILE[0])
    work.write(output, _SUBBLOCK)
    work.steps = 2  # few buffers are double, so about half of the waiting shows


def attention(work: Work) -> None:
    """Flash attention: two products and an online softmax for each tile of scores."""
    settings, (query, key, *others), output = work.task.settings, work.task.inputs, work.task.outputs[0]
    value = others[0] if others and others[0].dtype.is_float else key
    devices, decoding = settings.devices or 1, "decode" in work.task.name.lower()
    if decoding:  # each cached position is visited once, by one tile of query heads
        scores = tiles(key).rows
    else:
        seen = devices - 0.5 * settings.causal
        blocks = max(key.shape[0] // query.shape[0], 1)  # of a paged cache
        scores = math.ceil(tiles(query).rows * tiles(key).down * blocks * seen)
    count = work.share(scores)
    _multiply(work, count * (tiles(query).across + tiles(output).across), key)
    work.engine.tile += 4 * count
    work.engine.simple += count
    work.engine.reconfigure += 5 * count / ((settings.block_m or 1) * (settings.block_k or 1))
    work.read(query, tiles(query).across)
    # Keys and values are read again for each chunk of queries. Where it can, one core reads for all of its head.
    chained = devices > 1 or not (settings.causal or decoding)
    sharing = max(work.task.cores / tiles(query).batch, 1) if chained else 1
    for spec in (key, value):
        pages = ceil_div(scores, settings.block_m or 1) * tiles(spec).across
        work.move(work.reader, spec, work.share(pages), pages / sharing, 8)
    work.write(output, tiles(output).across)
    work.steps = count
