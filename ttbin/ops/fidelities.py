"""How ttnn sets up the matrix and vector units for an op that has no compute config."""

from ttbin.model.attributes import Record
from ttbin.model.program import Op
from ttbin.model.tensor import DType
from ttbin.ops import kinds
from ttbin.ops.numerics import Fidelity
from ttbin.ops.spellings import modern

_NORM = Fidelity(4, approximate=True)
_FIXED = {
    "ttnn.conv3d": Fidelity(2),
    "ttnn.dit_rms_norm_unary_fused": _NORM,
    "ttnn.layer_norm": Fidelity(4, fp32_accumulator=True),
    "ttnn.mean": Fidelity(4, fp32_accumulator=True),
    "ttnn.rms_norm": _NORM,
    "ttnn.rms_norm_residual": _NORM,
    "ttnn.sum": Fidelity(4, fp32_accumulator=True),
}


def weights_dtype(op: Op) -> DType:
    """In which a convolution uploads its weights and its bias."""
    config = op.attributes.get("conv2d_config")
    dtype = config.get("weights_dtype") if isinstance(config, Record) else None
    return dtype if isinstance(dtype, DType) else op.operands[1].dtype


def _of_matmul(op: Op) -> Fidelity:
    left, right = op.operands[0].dtype, op.operands[1].dtype
    if left is right is DType.FLOAT32:
        return Fidelity(4, fp32_accumulator=True)
    has_config = any(op.attributes.get(name) is not None for name in ("matmul_program_config", "program_config"))
    return Fidelity(1 if has_config or (left.is_block and right.is_block) else 2, l1_accumulation=True)


def default_fidelity(op: Op) -> Fidelity:
    name, _ = modern(op)
    if name in kinds.MATMULS:
        return _of_matmul(op)
    if name in kinds.CONVOLUTIONS:
        return Fidelity(4, op.operands[0].dtype is weights_dtype(op) is DType.FLOAT32)
    if name == "ttnn.softmax":
        return Fidelity(4, fp32_accumulator=True, approximate=op.operands[0].dtype is not DType.FLOAT32)
    return _FIXED.get(name, Fidelity(4))


def fidelity_of(op: Op) -> Fidelity:
    """With its compute config, if it has one."""
    config = op.attributes.get("compute_config")
    return default_fidelity(op).overridden_by(config if isinstance(config, Record) else None)
