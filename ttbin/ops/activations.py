"""Functions of one element by name: those of the unary ops, and those that other ops carry in their attributes."""

import math
import operator
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from ttbin.kernels.folding import scan
from ttbin.kernels.tensor import Tensor, apply, full, maximum, minimum, where
from ttbin.model.attributes import Attribute, Record
from ttbin.model.tensor import NUMBERED_DTYPES, TILE, DType
from ttbin.ops import functions as f
from ttbin.ops.numerics import Numerics, converted, rounded
from ttbin.tensors.rounding import Rounding

Function = Callable[..., Tensor]


def _kernel(name: str) -> Function:
    return lambda x: apply(name, x)


# Each of these is also an op. Where the device has a faster, rougher mode, both modes are the true function here.
UNARY: dict[str, Function] = {
    **{name: _kernel(name) for name in ("exp", "expm1", "log", "log1p", "sqrt", "sin", "cos", "tanh", "erf", "erfc")},
    "abs": abs,
    "acos": f.acos,
    "asin": f.asin,
    "asinh": f.asinh,
    "atan": f.atan,
    "bitwise_not": operator.invert,
    "cbrt": f.cbrt,
    "ceil": partial(f.rounded_by, "ceil"),
    "floor": partial(f.rounded_by, "floor"),
    "gelu": f.gelu,
    "hardsigmoid": lambda x: f.clamp(x * (1 / 6) + 0.5, 0.0, 1.0),
    "isfinite": lambda x: abs(x) < math.inf,
    "logical_not": lambda x: x.equals(0),
    "mish": f.mish,
    "neg": operator.neg,
    "reciprocal": lambda x: 1.0 / x,
    "relu": lambda x: maximum(x, 0),
    "relu6": lambda x: f.clamp(x, 0, 6),
    "round": f.round_decimals,
    "rsqrt": f.rsqrt,
    "sigmoid": f.sigmoid,
    "sign": f.sign,
    "silu": f.silu,
    "tan": lambda x: apply("sin", x) / apply("cos", x),
}


def _divide_into(x: Tensor, dividend: float, rounding: float = 0) -> Tensor:
    quotient = dividend / x
    return apply({1: "trunc", 2: "floor"}[int(rounding)], quotient) if rounding else quotient


def _typecast(x: Tensor, dtype: DType) -> Tensor:
    return rounded(converted(x, dtype, Numerics.FAST), dtype, Numerics.FAST, Rounding.TYPECAST)


def _tiled_product(x: Tensor) -> Tensor:
    """The running product in each lane of the vector unit, through one tile.

    A vector is four rows of a face, at its even columns and then at its odd ones.
    """
    if x.ndim < 2 or x.shape[-2] % TILE[0] or x.shape[-1] % TILE[1]:
        raise ValueError(f"tiled_prod of {list(x.shape)} would multiply padding, which has no defined values")
    # Tile, face, four rows, row; tile, face, pair of columns, column.
    parts = x.reshape(-1, 2, 4, 4, x.shape[-1] // TILE[1], 2, 8, 2).permute(0, 4, 3, 6, 1, 5, 2, 7)
    running = scan("multiply", parts.reshape(-1, 32), 1).reshape(*parts.shape)
    return running.permute(0, 4, 6, 2, 1, 5, 3, 7).reshape(*x.shape)


def _with_element(function: Function) -> Function:
    return lambda x, value: function(x, f.as_element(value, x))


_WITH_PARAMETERS: dict[str, Function] = {
    "add_unary_sfpu": _with_element(operator.add),
    "sub_unary_sfpu": _with_element(operator.sub),
    "mul_unary_sfpu": _with_element(operator.mul),
    "div_unary_sfpu": operator.truediv,
    "rsub": _with_element(lambda x, minuend: minuend - x),
    "rdiv": _divide_into,
    "remainder": _with_element(f.remainder),
    "fmod": _with_element(partial(apply, "fmod")),
    "power": f.power,
    "bitwise_and": _with_element(operator.and_),
    "bitwise_or": _with_element(operator.or_),
    "bitwise_xor": _with_element(operator.xor),
    "left_shift": _with_element(operator.lshift),
    "right_shift": _with_element(partial(f.shift_right, arithmetic=True)),
    "unary_gt": _with_element(operator.gt),
    "unary_lt": _with_element(operator.lt),
    "unary_ne": _with_element(Tensor.differs),
    "relu_max": _with_element(lambda x, highest: maximum(minimum(x, highest), 0)),
    "relu_min": _with_element(maximum),
    "fill": _with_element(lambda x, value: full(x.shape, value, DType.FLOAT32 if f.is_float(x) else x.dtype)),
    "heaviside": lambda x, at_zero: where(x.equals(0), float(at_zero), x > 0),
    "hardtanh": lambda x, low=-1.0, high=1.0: f.clamp(x, low, high),
    "selu": lambda x, scale=1.0507009873554805, alpha=1.6732632423543772: scale * f.elu(x, alpha),
    "elu": f.elu,
    "leaky_relu": f.leaky_relu,
    "prelu_sfpu": f.leaky_relu,
    "soft_plus": f.softplus,
    "softplus": f.softplus,
    "round": f.round_decimals,
    "typecast": lambda x, _, to: _typecast(x, DType(NUMBERED_DTYPES[int(to)])),
}

# The parameters of these only choose among the device's approximations.
_PLAIN: dict[str, Function] = {
    **UNARY,
    "abs_int32": abs,
    "cosh": f.cosh,
    "eqz": UNARY["logical_not"],
    "erfinv": f.erfinv,
    "exp2": lambda x: apply("power", 2.0, x),
    "gelu_approx": f.gelu,
    "gelu_tanh": f.gelu_tanh,
    "gez": lambda x: x >= 0,
    "gtz": lambda x: x > 0,
    "hardmish": lambda x: x * f.clamp(0.5 * x + 1.0, 0.0, 1.0),
    "i0": partial(f.bessel, order=0),
    "i1": partial(f.bessel, order=1),
    "identity": lambda x: x,
    "identity_uint32": lambda x: x,
    "is_finite": UNARY["isfinite"],
    "is_inf": lambda x: abs(x).equals(math.inf),
    "is_nan": f.is_nan,
    "is_neg_inf": lambda x: x.equals(-math.inf),
    "is_pos_inf": lambda x: x.equals(math.inf),
    "lez": lambda x: x <= 0,
    "log10": lambda x: apply("log", x) * math.log10(math.e),
    "log2": lambda x: apply("log", x) / math.log(2),
    "logical_not_unary": UNARY["logical_not"],
    "ltz": lambda x: x < 0,
    "mish_approx": f.mish,
    "nez": lambda x: x.differs(0),
    "recip": UNARY["reciprocal"],
    "sigmoid_approx": f.sigmoid,
    "signbit": f.sign_bit,
    "sinh": f.sinh,
    "square": lambda x: x * x,
    "tiled_prod": _tiled_product,
}
_REFUSED_BY_TTNN = ("dropout", "zero_point")  # the one is now an op, and the other is private to quantization


def _activate(x: Tensor, name: str, parameters: tuple[Attribute, ...]) -> Tensor:
    if name in _PLAIN and name not in _WITH_PARAMETERS:
        return _PLAIN[name](x)
    if name not in _WITH_PARAMETERS:
        by_whom = ", by tt-metal either" * (name in _REFUSED_BY_TTNN)
        raise ValueError(f"the activation {name!r} is not supported{by_whom}")
    if all(isinstance(parameter, int | float) for parameter in parameters):
        with suppress(TypeError, LookupError, OverflowError):  # too many, too few, or one that names no mode
            return _WITH_PARAMETERS[name](x, *parameters)
    raise ValueError(f"the activation {name!r} cannot take the parameters {list(parameters)}")


def named(activation: Attribute) -> tuple[str, tuple[Attribute, ...]]:
    """Its name and its parameters."""
    record = activation if isinstance(activation, Record) else Record("", {"op_type": activation})
    parameters = record.get("params") or ()
    return str(record.get("op_type")).lower(), parameters if isinstance(parameters, tuple) else (parameters,)


def activated(x: Tensor, activations: Iterable[Attribute]) -> Tensor:
    """Apply each in turn: a name, a `unary_with_param` record, or nothing."""
    for activation in filter(None, activations):
        y = _activate(x, *named(activation))
        x = y.astype(x.dtype) if y.dtype is DType.BOOL else y
    return x
