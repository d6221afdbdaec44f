"""How ttnn cuts the depth of a matmul or convolution into blocks. The op's footprint knows, so this reads it there."""

from typing import NamedTuple

from ttbin.kernels.specs import SLICE, MatrixUnit
from ttbin.model.tensor import DType
from ttbin.ops.call import Call
from ttbin.ops.footprints import footprint_of
from ttbin.ops.footprints.script import L1State, Launch
from ttbin.ops.numerics import Fidelity
from ttbin.tensors.pages import ceil_div


class Blocks(NamedTuple):
    """The default is one block."""

    tiles: int = 0  # of depth in each
    has_bias: bool = False  # whether the same program adds one
    window_channels: int | None = None  # of a convolution that is not a matmul: those on one core, with padding


def _launch(call: Call) -> Launch | None:
    """Nothing else is taken to be in L1. Where other tensors leave too little room, ttnn picks smaller blocks."""
    chip = call.context.chip
    launches = footprint_of(chip, L1State(chip.l1_size - chip.l1_unreserved_base, chip.l1_size), call.op).launches
    return next((launch for launch in launches if "in0_block_w" in launch.blocking), None)


def blocks_of(call: Call) -> Blocks:
    launch = _launch(call)
    if launch is None:
        return Blocks(has_bias=True)
    tiles = 0 if launch.blocking.get("num_blocks") == 1 else launch.blocking["in0_block_w"]
    shard = launch.inputs[0].memory.shard if launch.name == "Conv2d" else None
    return Blocks(tiles, len(launch.inputs) > 2, shard.shape[1] if shard else None)


def _partials_of(fidelity: Fidelity, in_l1: bool, output: DType, is_convolution: bool) -> DType:
    if fidelity.fp32_accumulator and (in_l1 or not is_convolution):
        return DType.FLOAT32
    return DType.BFLOAT16 if in_l1 else output


def matrix_unit(fidelity: Fidelity, blocks: Blocks, depth: int, output: DType) -> MatrixUnit:
    """For a product of `depth` terms, with padding."""
    count, is_convolution = ceil_div(depth, blocks.tiles * SLICE) if blocks.tiles else 1, bool(blocks.window_channels)
    in_l1 = fidelity.l1_accumulation and count > (2 if is_convolution and not blocks.has_bias else 1)
    partials = _partials_of(fidelity, in_l1, output, is_convolution)
    loses_bits = partials.is_block or (fidelity.fp32_accumulator and partials is DType.BFLOAT16)
    block = blocks.tiles if count > 1 and (in_l1 or loses_bits) else 0
    return MatrixUnit(fidelity.phases, fidelity.fp32_accumulator, block, partials, in_l1, in_l1 and blocks.has_bias)
