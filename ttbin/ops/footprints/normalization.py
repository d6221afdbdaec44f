"""Softmax, layer norm and RMS norm. They keep a whole row in L1 if it fits, and else stream it twice."""

from ttbin.device.allocator import cb_base
from ttbin.model.tensor import DType
from ttbin.ops.footprints.parts import (
    BF16_TILE,
    F32_TILE,
    TILE_SIDE,
    Compute,
    Tiles,
    compute_of,
    divisors,
    in_place,
    is_sharded,
    tile_size,
    tiles_of,
)
from ttbin.ops.footprints.script import CB, Rule, Script, Tensor
from ttbin.tensors.pages import ceil_div, round_up

_SMALL_SOFTMAX_END = 512 * 1024  # the address below which the CBs of the general one-pass kernel must end
_STREAMED_SOFTMAX_TILES = 80
_STREAMED_NORM_BYTES = 56 * BF16_TILE  # twice that without weights


def _softmax(script: Script) -> list[Tensor]:
    source, output = script.operands[0], script.allocate(script.results[0])
    rank, tiles = len(source.spec.shape), tiles_of(source.spec)
    axis = script.settings.integer("dimension") % max(rank, 1) - rank
    compute = compute_of(script)
    if is_sharded(source) or not source.spec.tile:
        script.estimate("softmax is modelled only for interleaved tiles")
    if axis == -1 and rank <= 4:
        work, cbs = tiles.rows, _row_softmax_cbs(script, source, tiles, compute)
    elif axis >= -2:
        length = tiles.across if axis == -1 else tiles.down
        work, cbs = tiles.total // max(length, 1), _general_softmax_cbs(script, source, length, compute)
    else:
        tile = tile_size(source)
        work = tiles.total // max(source.spec.shape[axis], 1)
        inner = F32_TILE if compute.fp32_dest else tile
        cbs = [CB("in", 2 * tile), CB("out", 2 * tile), CB("sums", 5 * inner), CB("max", tile)]
    script.launch("Softmax", work, cbs, [source], output)
    return [output]


def _row_softmax_cbs(script: Script, source: Tensor, tiles: Tiles, compute: Compute) -> list[CB]:
    block = compute.dest_tiles
    even = next((size for size in divisors(tiles.across, block) if size not in (5, 7)), 1)
    if ceil_div(tiles.across, block) == tiles.across // even:
        block = even
    row, tile, is_float32 = round_up(tiles.across, block), tile_size(source), source.spec.dtype is DType.FLOAT32
    bulk = F32_TILE if compute.fp32_dest and (is_float32 or script.settings.has("compute_config")) else BF16_TILE
    stable, padded = script.settings.flag("numericStable"), source.spec.shape[-1] % TILE_SIDE != 0
    held, masked = row if stable and not padded else 2 * block, row * (stable and padded)
    streamed = (held + 2 * block) * tile + (row + masked + 5) * bulk > 0.9 * script.chip.l1_size
    if streamed:
        held = row = masked = _STREAMED_SOFTMAX_TILES // block * block
    return [
        CB("in", held * tile),
        CB("out", 2 * block * tile),
        CB("sums", (2 + 2 * streamed) * compute.dest_tile_bytes),
        CB("max_scaler", F32_TILE if is_float32 else BF16_TILE),
        CB("exps", row * bulk),
        CB("padding_mask", BF16_TILE),
        CB("max", (stable + streamed) * bulk),
        CB("masked", masked * bulk),
    ]


def _general_softmax_cbs(script: Script, source: Tensor, length: int, compute: Compute) -> list[CB]:
    tile, inner = tile_size(source), compute.dest_tile_bytes
    scaler = BF16_TILE if source.spec.dtype.is_block else tile
    if cb_base(script.chip) + 2 * length * (tile + inner) + 2 * scaler + 3 * inner <= _SMALL_SOFTMAX_END:
        held, working = length, 2 * length + 3
    else:
        held, working = 2, 6
    return [CB("in", held * tile), CB("scalers", 3 * scaler), CB("out", held * tile), CB("exps", working * inner)]


def _norm(script: Script) -> list[Tensor]:
    source, *affine = script.operands
    output, tiles, rms = script.allocate(script.results[0]), tiles_of(source.spec), script.name == "ttnn.rms_norm"
    compute = compute_of(script)
    if shard := source.spec.memory.shard if is_sharded(source) else None:
        script.estimate("the CBs of a sharded norm are not modelled")
        held = in_place("in", source)
        cbs = [
            held,
            CB("centred", 2 * held.size // tile_size(source) * compute.dest_tile_bytes),
            in_place("out", output),
        ]
        script.launch("LayerNorm", shard.cores, cbs, script.operands, output)
        return [output]
    if not all(tensor.spec.tile for tensor in script.operands):
        script.estimate("norms are modelled only for tiles")
    row, room = round_up(tiles.across, compute.dest_tiles), script.cb_room * 95 // 100
    cbs = _norm_cbs(source, affine, row, compute, rms, streamed=False)
    if sum(cb.size for cb in cbs) >= room:
        weighted = affine or source.spec.dtype is DType.FLOAT32
        row = min(row, _STREAMED_NORM_BYTES * (1 if weighted else 2) // compute.dest_tile_bytes)
        for size in range(row, 0, -compute.dest_tiles):
            cbs = _norm_cbs(source, affine, size, compute, rms, streamed=True)
            if sum(cb.size for cb in cbs) < room:
                break
    script.launch("LayerNorm", tiles.rows, cbs, script.operands, output)
    return [output]


def _norm_cbs(source: Tensor, affine: list[Tensor], row: int, compute: Compute, rms: bool, streamed: bool) -> list[CB]:
    block, inner = compute.dest_tiles, compute.dest_tile_bytes
    return [
        CB("in", row * tile_size(source)),
        CB("out", 2 * block * tile_size(source)),
        CB("mean", 0 if rms else 2 * inner),
        CB("scaler", 2 * BF16_TILE),
        CB("epsilon", 2 * BF16_TILE),
        CB("variance", 2 * inner),
        CB("centred", row * inner * (streamed or not rms)),
        CB("squares", row * inner),
        CB("scale", 8 * inner),
        CB("accumulator", inner * streamed),
        CB("normalized", 2 * block * inner * bool(affine)),
        *(CB(name, row * tile_size(tensor)) for name, tensor in zip(("weight", "bias"), affine, strict=False)),
    ]


RULES: dict[str, Rule] = {"ttnn.softmax": _softmax, "ttnn.layer_norm": _norm, "ttnn.rms_norm": _norm}
