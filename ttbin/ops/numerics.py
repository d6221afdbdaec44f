"""Where the device loses precision, for each choice of numerics."""

import math
from dataclasses import dataclass
from enum import StrEnum

from ttbin.kernels.tensor import FLOATS, STORABLE, Tensor, apply, host, maximum, minimum, where
from ttbin.model.attributes import Attribute, Record
from ttbin.model.metal import FIDELITIES
from ttbin.model.tensor import DType
from ttbin.ops.block_rounding import rounded_to_blocks
from ttbin.tensors.rounding import Rounding, round_to

LEVELS = tuple(name.lower() for name in FIDELITIES)
ADJUSTMENT = "adjustment"  # the kind of a compute config that changes only what it names; `accuracy` makes them


class Numerics(StrEnum):
    FAST = "fast"
    EXACT = "exact"
    REFERENCE = "reference"


def held_as(dtype: DType, numerics: Numerics) -> DType:
    """The type in which kernels hold values of `dtype`. Every value of a block format is a bfloat16."""
    if not dtype.is_float:
        return dtype if dtype in STORABLE else DType.UINT32 if dtype is DType.UINT64 else DType.INT32
    narrow = numerics is not Numerics.REFERENCE and (dtype.is_block or dtype is DType.BFLOAT16)
    return DType.BFLOAT16 if narrow else DType.FLOAT32


def rounded(x: Tensor, dtype: DType, numerics: Numerics, rounding: Rounding = Rounding.PACKER) -> Tensor:
    """`x` as a tensor of `dtype` holds it. `rounding` is the rule for block formats."""
    held = held_as(dtype, numerics)
    if dtype in (DType.INT8, DType.INT16):
        return x.astype(held) << 32 - dtype.bits >> 32 - dtype.bits
    if (numerics, rounding, x.dtype, dtype) == (Numerics.EXACT, Rounding.HOST, DType.FLOAT32, DType.BFLOAT16):
        x = where(x.differs(x), math.nan, x)
    if numerics is Numerics.REFERENCE or not (dtype.is_block or dtype is DType.FLOAT16):
        return x.astype(held)
    if dtype is DType.FLOAT16:
        # Adding a half rounds to the spacing of float16's denormals.
        return where(abs(x) < 2.0**-14, apply("copysign", (abs(x) + 0.5) - 0.5, x), narrowed(x, 5, 10))
    if dtype.endswith("_b") and x.size:
        return rounded_to_blocks(x if x.dtype in FLOATS else x.astype(DType.FLOAT32), dtype, rounding)
    _, (result,) = host(lambda values: [round_to(values, dtype, rounding)], [x], [(x.shape, held)])
    return result


def narrowed(x: Tensor, exponent_bits: int, mantissa_bits: int) -> Tensor:
    """The nearest value of a smaller float format that has no denormals, as a float32. Ties go to even."""
    y = x = x.astype(DType.FLOAT32)
    if (dropped := 23 - mantissa_bits) > 0:
        bits = x.bitcast(DType.UINT32)
        y = ((bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1)) & -(1 << dropped)).bitcast(DType.FLOAT32)
    if exponent_bits < 8:
        bias = 2 ** (exponent_bits - 1) - 1
        y = where(abs(y) < 2.0 ** (1 - bias), y * 0.0, where(abs(y) < 2.0 ** (bias + 1), y, y * math.inf))
    return where(x.differs(x), x, y)


def converted(x: Tensor, dtype: DType, numerics: Numerics) -> Tensor:
    """The device's typecast, where it differs from `rounded`, which comes next. Only `exact` loses NaN."""
    if not dtype.is_float:
        return _to_integer(x, dtype)
    if numerics is Numerics.EXACT and dtype in FLOATS and x.dtype in FLOATS and dtype is not x.dtype:
        bits = x.bitcast(DType.UINT32)
        nearest = (bits + 0x7FFF + (bits >> 16 & 1)).bitcast(DType.BFLOAT16)  # the highest NaNs wrap round to 0
        return apply("pack_bfloat16", nearest).bitcast(dtype)
    if numerics is Numerics.REFERENCE or dtype not in FLOATS or x.dtype in FLOATS:
        return x
    x = x.astype(DType.FLOAT32)
    return x if dtype is DType.FLOAT32 else (x.bitcast(DType.UINT32) + 0x8000).bitcast(dtype)  # ties away from zero


def _to_integer(x: Tensor, dtype: DType) -> Tensor:
    """uint16 rounds ties away and saturates. Other types truncate; 32 bits saturate a float, and fewer wrap."""
    if x.dtype not in FLOATS:
        return minimum(maximum(x, 0), 0xFFFF) if dtype is DType.UINT16 else x
    if dtype is DType.BOOL:
        return x
    x = where(x.differs(x), apply("copysign", math.inf, x), x)
    if dtype is DType.UINT16:
        whole = apply("floor", x)
        return minimum(maximum(whole + (x - whole >= 0.5), 0), 0xFFFF).astype(dtype)
    if dtype.bits < 32:
        return where(abs(x) < 2.0**31, x, 0).astype(DType.INT32)  # the low bits of a larger float are 0
    return x.astype(held_as(dtype, Numerics.FAST))


@dataclass(frozen=True, slots=True)
class Fidelity:
    """How the matrix and vector units are set up for one op."""

    phases: int  # 1 is LoFi, 4 is HiFi4
    fp32_accumulator: bool = False
    l1_accumulation: bool = False
    approximate: bool = False

    def overridden_by(self, compute_config: Record | None) -> "Fidelity":
        """A config replaces all of the op's defaults: upstream's runtime fills its gaps with LoFi and no float32."""
        if compute_config is None:
            return self
        if compute_config.kind == ADJUSTMENT:
            own: dict[str, Attribute] = {
                "math_fidelity": LEVELS[self.phases - 1],
                "fp32_dest_acc_en": self.fp32_accumulator,
            }
            flags = {"packer_l1_acc": self.l1_accumulation, "math_approx_mode": self.approximate}
            compute_config = Record("", {**own, **flags, **compute_config})
        level = compute_config.get("math_fidelity") or "lofi"
        if level not in LEVELS:
            raise ValueError(f"math_fidelity is {level}, which is none of {', '.join(LEVELS)}")
        wide, in_l1 = (bool(compute_config.get(name)) for name in ("fp32_dest_acc_en", "packer_l1_acc"))
        approximate = compute_config.get("math_approx_mode") in (None, True)  # the one gap that it fills with true
        return Fidelity(LEVELS.index(level) + 1, wide, in_l1, approximate)

    def cut(self, left: Tensor, right: Tensor, numerics: Numerics) -> tuple[Tensor, Tensor]:
        """A product's operands with only the significant bits that reach the multipliers."""
        if numerics is not Numerics.FAST:  # an exact product splits its operands itself
            return left, right
        unpacked = 11 if self.fp32_accumulator else 8
        left_bits, right_bits = (11 if self.phases > 2 else 7), (10 if self.phases > 1 else 5)
        return _truncated(left, min(left_bits, unpacked)), _truncated(right, min(right_bits, unpacked))


def _truncated(x: Tensor, significant_bits: int) -> Tensor:
    if x.dtype is DType.BFLOAT16 and significant_bits >= 8:
        return x
    kept = x.astype(DType.FLOAT32).bitcast(DType.UINT32) & -(1 << 24 - significant_bits)
    return kept.bitcast(DType.BFLOAT16 if significant_bits <= 8 else DType.FLOAT32)
