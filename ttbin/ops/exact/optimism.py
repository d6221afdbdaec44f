"""Where ttbin's numbers are much better than the chip's: under half of its error against float64.

The rules sum up the recordings, and for products also `exact` at greater depths. They hold for operands of moderate
size. An op of a kind that was never recorded is not called optimistic, since nothing is known of it.
"""

import math

from ttbin.model.attributes import Attribute
from ttbin.model.program import Op
from ttbin.model.spellings import modern
from ttbin.model.tensor import DType
from ttbin.ops.exact import vector
from ttbin.ops.exact.chip import vector_function
from ttbin.ops.fidelities import fidelity_of
from ttbin.ops.numerics import Numerics

_ROUNDING = ("add", "subtract", "multiply", "divide", "sum", "mean", "softmax", "layer_norm", "rms_norm")
_PRODUCTS = ("matmul", "linear", "conv1d", "conv2d", "conv3d", "conv_transpose2d")
# By phases and L1 accumulation: the depth from which a 16-bit accumulator loses more than the cut operands do.
_DEEP = {(1, False): 4096, (1, True): 32768, (2, False): 256, (2, True): 1024}


def _activations(op: Op) -> list[Attribute]:
    return [each for fused in op.activations.values() for each in (fused if isinstance(fused, tuple) else [fused])]


def _integers(attribute: Attribute) -> list[int]:
    return [item for item in (attribute if isinstance(attribute, tuple) else (attribute,)) if isinstance(item, int)]


def _product_is_optimistic(op: Op, name: str) -> bool:
    left, right, result, given = *op.operands[:2], op.results[0], modern(op)[1]
    taps, fidelity = math.prod(_integers(given.get("kernel_size"))), fidelity_of(op)
    if name.startswith("conv"):
        depth = taps * sum(_integers(given.get("in_channels"))) // max([1, *_integers(given.get("groups"))])
    else:
        depth = left.shape[-2 if given.get("transpose_a") and len(left.shape) > 1 else -1]
    # With these, `fast` multiplies every bit and its only error is the result's rounding.
    uncut = fidelity.phases > 2 and DType.FLOAT32 not in (left.dtype, right.dtype)
    if fidelity.fp32_accumulator:  # a convolution still spills in the result's format
        return uncut and (result.dtype is DType.FLOAT32 or (taps > 1 and not fidelity.l1_accumulation))
    spills_blocks = result.dtype.is_block and not fidelity.l1_accumulation and depth >= 128
    return uncut or spills_blocks or depth >= _DEEP[min(fidelity.phases, 2), fidelity.l1_accumulation]


def _fast_is_optimistic(op: Op, name: str) -> bool:
    source = op.operands[0]
    wide = source.dtype is DType.FLOAT32
    if name in _PRODUCTS:
        return _product_is_optimistic(op, name)
    if name in ("sum", "mean"):  # the chip truncates a mean's factor, and what passes from one axis to the next
        folded = [source.shape[axis] for axis in _integers(op.attributes.get("dim_arg"))] or source.shape
        rough = sum(size > 1 for size in folded) > 1 or (name == "mean" and math.prod(folded).bit_count() > 1)
        return not wide and (rough or not fidelity_of(op).fp32_accumulator)
    if name in ("softmax", "layer_norm", "rms_norm"):
        fidelity = fidelity_of(op)
        return wide or fidelity.approximate or not fidelity.fp32_accumulator
    return wide and name in ("erf", "gelu")


def is_optimistic(op: Op, numerics: Numerics) -> bool:
    """Whether the op's error under `numerics` is likely to be less than half of the chip's."""
    if not (op.results and op.operands) or isinstance(op.results[0].type, str) or not op.results[0].dtype.is_float:
        return False
    name, functions = modern(op)[0].removeprefix("ttnn."), set(map(vector_function, _activations(op)))
    if numerics is Numerics.EXACT:
        return vector.rough_tanh in functions  # it was recorded when it had three pieces, not six
    if functions & set(vector.ROUGH.values()) or "dot_product_attention" in name or "mla" in name:
        return True
    if name not in (*_PRODUCTS, *_ROUNDING, *vector.PRECISE):
        return numerics is Numerics.REFERENCE and any(functions) and op.results[0].dtype is not DType.FLOAT32
    if numerics is Numerics.REFERENCE and (name in _PRODUCTS or op.results[0].dtype is not DType.FLOAT32):
        return True
    return _fast_is_optimistic(op, name)
