"""How ttnn sets up the matrix and vector units for an op that has no compute config."""

from ttbin.model import kinds
from ttbin.model.attributes import Record
from ttbin.model.program import Op
from ttbin.model.spellings import modern
from ttbin.model.tensor import DType
from ttbin.ops.numerics import Fidelity

ATTENTION = Fidelity(2, approximate=True)  # upstream's runtime gives these ops no compute config
_WIDE, _NORM = Fidelity(4, fp32_accumulator=True), Fidelity(4, approximate=True)
_FIXED = {
    "ttnn.conv3d": Fidelity(4, fp32_accumulator=True, approximate=True),  # upstream's runtime overrules ttnn's HiFi2
    **dict.fromkeys(("ttnn.dit_rms_norm_unary_fused", "ttnn.rms_norm", "ttnn.rms_norm_residual"), _NORM),
    **dict.fromkeys(("ttnn.layer_norm", "ttnn.max", "ttnn.mean", "ttnn.min", "ttnn.sum"), _WIDE),
}


def weights_dtype(op: Op) -> DType:
    """In which a convolution uploads its weights and its bias."""
    config = op.attributes.get("conv2d_config")
    dtype = config.get("weights_dtype") if isinstance(config, Record) else None
    return dtype if isinstance(dtype, DType) else op.operands[1].dtype


def _of_matmul(op: Op) -> Fidelity:
    """The operands decide the phases, and the result the accumulator."""
    left, right, wide = op.operands[0].dtype, op.operands[1].dtype, op.results[0].dtype is DType.FLOAT32
    has_config = any(op.attributes.get(name) is not None for name in ("matmul_program_config", "program_config"))
    phases = 4 if left is right is DType.FLOAT32 else 1 if has_config or (left.is_block and right.is_block) else 2
    return Fidelity(phases, fp32_accumulator=wide, l1_accumulation=not wide)


def default_fidelity(op: Op) -> Fidelity:
    name, _ = modern(op)
    if name in kinds.MATMULS:
        return _of_matmul(op)
    if name in kinds.CONVOLUTIONS:
        return Fidelity(4, op.operands[0].dtype is weights_dtype(op) is DType.FLOAT32)
    if name == "ttnn.softmax":
        return Fidelity(4, fp32_accumulator=True, approximate=op.operands[0].dtype is not DType.FLOAT32)
    if any(word in name for word in ("attention", "sdpa", "flash_mla")):
        return ATTENTION
    return _FIXED.get(name, Fidelity(4))


def fidelity_of(op: Op) -> Fidelity:
    """With its compute config, if it has one."""
    config = op.attributes.get("compute_config")
    return default_fidelity(op).overridden_by(config if isinstance(config, Record) else None)
