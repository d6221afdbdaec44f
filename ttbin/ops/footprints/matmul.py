"""Matmul and linear."""

from ttbin.model.tensor import TILE, DType, MemoryLayout, Shape, TensorSpec
from ttbin.ops.footprints.elementwise import binary, unary
from ttbin.ops.footprints.layout import replacing
from ttbin.ops.footprints.matmul_blocks import Blocking, Matmul, Scheme, default_blocking, given_blocking
from ttbin.ops.footprints.parts import Tiles, compute_of, in_place, is_sharded, tile_size, tiles_of
from ttbin.ops.footprints.script import CB, Rule, Script, Tensor
from ttbin.tensors.pages import ceil_div, round_up
from ttbin.tensors.tiles import tile_bytes


def multiply(script: Script, matmul: Matmul, shape: Shape, given: Blocking | None, activated: bool = False) -> Tensor:
    """What the kernel cannot fuse follows as programs of their own: a bias, and an activation outside the config."""
    blocking = given or default_blocking(matmul, script)
    bias = matmul.bias
    if bias and not _fuses_bias(matmul, bias, given):
        matmul = matmul._replace(bias=None)
        blocking = given or default_blocking(matmul, script)
    result = TensorSpec(shape, matmul.dtype, TILE, matmul.memory)
    output = script.allocate(result)
    inputs = [tensor for tensor in (matmul.a, matmul.b, matmul.bias) if tensor]
    sizes = {"in0_block_w": blocking.block_k, "per_core_M": blocking.per_core[0], "per_core_N": blocking.per_core[1]}
    sizes["num_blocks"] = 1 if blocking.scheme is Scheme.SIMPLE else matmul.a_tiles.across // blocking.block_k
    script.launch(
        "Matmul", _busy_cores(matmul, blocking), _cbs(script, matmul, blocking, output), inputs, output, **sizes
    )
    if bias and not matmul.bias:
        output = replacing(script, output, binary(script, output, bias, result))
    return replacing(script, output, unary(script, output, result)) if activated else output


def _fuses_bias(matmul: Matmul, bias: Tensor, given: Blocking | None) -> bool:
    if matmul.b_tiles.batch > 1 or tiles_of(bias.spec) != (1, 1, matmul.b_tiles.across):
        return False
    if given:
        return given.scheme is not Scheme.REUSE
    return matmul.all_in_dram or (is_sharded(matmul.a) and matmul.memory == matmul.b.spec.memory)


def _busy_cores(matmul: Matmul, blocking: Blocking) -> int:
    a, (height, width) = matmul.a_tiles, blocking.per_core
    spread_batches = blocking.fuse_batch or blocking.scheme in (Scheme.REUSE, Scheme.SIMPLE)
    return ceil_div(a.rows if spread_batches else a.down, height) * ceil_div(matmul.b_tiles.across, width)


def _cbs(script: Script, matmul: Matmul, blocking: Blocking, output: Tensor) -> list[CB]:
    if blocking.scheme is Scheme.SIMPLE:
        if matmul.transpose_a or script.settings.flag("transpose_b"):
            script.estimate("the transposed copies that this matmul makes are not modelled")
        return [CB(name, 2 * tile_size(tensor)) for name, tensor in (("a", matmul.a), ("b", matmul.b), ("out", output))]
    a, b = _operand_cbs(script, matmul, blocking)
    (height, width), steps = blocking.block, matmul.a_tiles.across // blocking.block_k
    out = in_place("out", output) if is_sharded(output) else CB("out", height * width * tile_size(output))
    accumulates = matmul.compute.packer_l1_acc and steps > (2 if blocking.scheme is Scheme.REUSE else 1)
    partials = DType.FLOAT32 if matmul.compute.fp32_dest else DType.BFLOAT16 if accumulates else matmul.dtype
    separate = partials is not matmul.dtype or (is_sharded(output) and height != blocking.per_core[0])
    cbs = [a, b, out, CB("partials", separate * height * width * tile_bytes(partials))]
    if matmul.bias:
        cbs.append(CB("bias", width * round_up(tile_size(matmul.bias), script.chip.dram_alignment)))
    return [*cbs, CB("a_transposed", a.size * matmul.transpose_a)]


def _operand_cbs(script: Script, matmul: Matmul, blocking: Blocking) -> tuple[CB, CB]:
    """Blocks of `a` and `b`, double-buffered unless there is only one."""
    a, b, scheme, (height, width) = matmul.a_tiles, matmul.b_tiles, blocking.scheme, blocking.block
    a_tile, b_tile = (round_up(tile_size(tensor), script.chip.dram_alignment) for tensor in (matmul.a, matmul.b))
    steps, a_batch = a.across // blocking.block_k, 1 if blocking.fuse_batch else a.batch
    b_batch = a_batch if scheme is Scheme.GRID else 1 if blocking.fuse_batch else b.batch
    a_depth, b_depth = (2 if scheme is Scheme.REUSE or batch * steps > 1 else 1 for batch in (a_batch, b_batch))
    if scheme is Scheme.REUSE:
        height = min(height, a.down)
    a_tiles, a_in_place = a_depth * height * blocking.block_k, False
    if scheme is Scheme.SHARE_B and a_batch == 1 < b_batch:
        a_tiles = blocking.per_core[0] * a.across
    elif is_sharded(matmul.a) and scheme is Scheme.SHARE_B:
        a_tiles = blocking.per_core[0] * a.across * a_batch
        a_in_place = steps == 1 and (height == blocking.per_core[0] or width == blocking.per_core[1])
    elif is_sharded(matmul.a):
        a_in_place = scheme is Scheme.REUSE or matmul.a.spec.memory.layout is MemoryLayout.HEIGHT_SHARDED
    a_cb = in_place("a", matmul.a) if a_in_place else CB("a", a_tiles * a_tile)
    if is_sharded(matmul.b) and scheme is not Scheme.SHARE_B:
        return a_cb, in_place("b", matmul.b)
    return a_cb, CB("b", b_depth * width * blocking.block_k * b_tile)


def _oriented(tensor: Tensor, transposed: bool) -> Tiles:
    batch, down, across = tiles_of(tensor.spec)
    return Tiles(batch, across, down) if transposed else Tiles(batch, down, across)


def _matmul(script: Script) -> list[Tensor]:
    settings, result, (a, b, *rest) = script.settings, script.results[0], script.operands
    bias = rest[0] if rest and script.name == "ttnn.linear" else None
    transpose_a, transpose_b = settings.flag("transpose_a"), settings.flag("transpose_b") or len(b.spec.shape) == 1
    tiles = _oriented(a, transpose_a), _oriented(b, transpose_b)
    matmul = Matmul(a, b, bias, *tiles, result.dtype, result.memory, compute_of(script), transpose_a)
    config = settings.record("matmul_program_config")
    blocking = given_blocking(config, script) if config else None
    if min(len(a.spec.shape), len(b.spec.shape)) < 2:
        script.estimate("the reshapes around a product with a vector are not modelled")
    return [multiply(script, matmul, result.shape, blocking, settings.has("activation"))]


RULES: dict[str, Rule] = {"ttnn.matmul": _matmul, "ttnn.linear": _matmul}
