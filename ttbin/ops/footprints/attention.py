"""Flash attention. A core holds one chunk of queries, two of keys and of values, and the scores between them."""

import math

from ttbin.model.cores import CoreCoord
from ttbin.model.tensor import DType
from ttbin.ops.footprints.elementwise import unary
from ttbin.ops.footprints.parts import (
    BF16_TILE,
    TILE_SIDE,
    compute_of,
    in_tiles,
    is_sharded,
    tile_size,
)
from ttbin.ops.footprints.script import CB, Rule, Script, Tensor
from ttbin.tensors.pages import ceil_div
from ttbin.tensors.tiles import tile_bytes

_WINDOW_EDGE_TILES = 4


def _prefill(script: Script) -> list[Tensor]:
    query, key, value, *others = script.operands
    given = script.settings.integers("operandSegmentSizes")[3:] or (len(others),)
    mask, sinks = (others[0], others[1:]) if given[0] else (None, others)
    if any(is_sharded(tensor) or not tensor.spec.tile for tensor in script.operands) or query.spec.shape[3] % TILE_SIDE:
        script.estimate("attention is modelled only for interleaved, whole tiles")
    if mask and script.settings.optional("scale", float) != 1:
        # The kernel scales the mask too, so that is undone first.
        mask = unary(script, mask, mask.spec, "BinaryNg")
    output, config = script.allocate(script.results[0]), script.settings.record("program_config")
    compute = compute_of(script)
    chunk = config.integer("q_chunk_size", TILE_SIDE), config.integer("k_chunk_size", TILE_SIDE)
    (rows, keys), width = map(in_tiles, chunk), in_tiles(query.spec.shape[3])
    grid = config.optional("compute_with_storage_grid_size", CoreCoord)
    cores = grid.x * grid.y if grid else script.num_cores
    chunks = ceil_div(query.spec.shape[2], chunk[0])
    work = math.prod(query.spec.shape[:2]) * chunks
    if causal := script.settings.flag("is_causal", True):
        script.estimate("cores that pass keys on to each other have more CBs, which are not modelled")
    paired = causal and chunks % 2 == 0  # a short chunk with a long one
    streams, wide = not compute.fp32_dest, compute.dest_tile_bytes
    cbs = [
        CB("query", rows * width * (2 if paired or work > cores else 1) * tile_size(query)),
        CB("key", 2 * keys * width * tile_size(key)),
        CB("value", 2 * keys * width * tile_size(value)),
        CB("mask", 2 * rows * keys * tile_size(mask) if mask else _own_mask_bytes(script, chunk, streams)),
        CB("scalers", 2 * max(tile_size(query), BF16_TILE)),
        *(CB("sink", (1 if streams else rows) * tile_size(sink)) for sink in sinks),
        CB("reciprocal", streams * BF16_TILE),
        CB("scores", rows * keys * wide),
        CB("partials", 2 * rows * width * BF16_TILE),
        CB("statistics", rows * (3 * BF16_TILE + 2 * wide)),
        CB("out", (2 * _rows_at_a_time(rows, width) if streams else rows) * width * tile_size(output)),
    ]
    script.launch("SDPA", min(work, cores), cbs, [query, key, value, *filter(None, [mask]), *sinks], output)
    if mask:
        script.drop(mask)
    return [output]


def _own_mask_bytes(script: Script, chunk: tuple[int, int], streams: bool) -> int:
    """Where it can, the kernel keeps one tile for each kind of edge, and not the mask of a whole chunk."""
    queries, keys = (tensor.spec.shape[2] for tensor in script.operands[:2])
    causal, windowed = script.settings.flag("is_causal", True), script.settings.flag("sliding_window_size")
    padded = not causal and bool(queries % chunk[0] or keys % chunk[1])
    if not (causal or windowed or padded):
        return 0
    if streams or (causal and not windowed):
        return (1 + (_WINDOW_EDGE_TILES if windowed else causal) + (padded and keys % TILE_SIDE > 0)) * BF16_TILE
    return 2 * math.prod(map(in_tiles, chunk)) * tile_bytes(DType.BFLOAT4_B)


def _rows_at_a_time(rows: int, width: int) -> int:
    """Two rows of tiles leave together, unless the kernel prefers a subblock that is one long row."""
    shapes = (2, 4), (1, 8), (1, 7), (2, 3), (1, 6), (1, 5)
    down, across = next(((down, across) for down, across in shapes if not (rows % down or width % across)), (1, 1))
    return down if across > 4 else min(rows, 2)


RULES: dict[str, Rule] = {"ttnn.scaled_dot_product_attention": _prefill}
