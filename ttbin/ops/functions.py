"""Functions of elements, built on those that kernels have. Floats are good to a few units in float32's last place."""

import math
from collections.abc import Sequence

from ttbin.kernels.tensor import FLOATS, Operand, Tensor, apply, maximum, minimum, where, working_type
from ttbin.model.tensor import DType


def is_float(x: Tensor) -> bool:
    return x.dtype in FLOATS


def is_nan(x: Tensor) -> Tensor:
    return x.differs(x)


def as_element(value: float, x: Tensor) -> float:
    """An attribute's number as an element of `x`, so that integers never pass through float32."""
    if is_float(x):
        return float(value)
    if isinstance(value, int):
        return value
    if math.isnan(value):
        raise ValueError(f"NaN is no value of {x.dtype}")
    lowest, highest = (-(1 << 31), (1 << 31) - 1) if x.dtype is DType.INT32 else (0, (1 << x.dtype.bits) - 1)
    return int(min(max(value, lowest), highest))


def clamp(x: Tensor, low: Operand, high: Operand) -> Tensor:
    return minimum(maximum(x, low), high)


def sign(x: Tensor) -> Tensor:
    return where(x > 0, 1, where(x < 0, -1, x))


def sign_bit(x: Tensor) -> Tensor:
    return x.astype(DType.FLOAT32).bitcast(DType.INT32) < 0


def rounded_by(function: str, x: Tensor) -> Tensor:
    return apply(function, x) if is_float(x) else x


def round_decimals(x: Tensor, decimals: float = 0) -> Tensor:
    scale = 10.0**decimals
    return apply("roundeven", x * scale) / scale if decimals else rounded_by("roundeven", x)


def remainder(a: Tensor, b: Operand) -> Tensor:
    """Takes the sign of `b`."""
    rest = apply("fmod", a, b)
    return where(rest.differs(0) & (rest < 0).differs(b < 0), rest + b, rest)


def shift_right(a: Tensor, count: Operand, arithmetic: bool) -> Tensor:
    dtype = working_type(a) if arithmetic or is_float(a) else DType.UINT32
    return (a.astype(dtype) >> (count.astype(dtype) if isinstance(count, Tensor) else count)).astype(a.dtype)


def power(x: Tensor, exponent: Operand) -> Tensor:
    if isinstance(exponent, Tensor):
        return apply("power", x, exponent) if is_float(x) or is_float(exponent) else _integer_power(x, exponent)
    if exponent >= 1 and float(exponent).is_integer() and exponent <= (4 if is_float(x) else 1 << 32):
        half, odd = divmod(int(exponent), 2)
        if not half:
            return x
        root = power(x, half)
        return root * root * x if odd else root * root
    return apply("power", x, float(exponent))


def _integer_power(x: Tensor, exponent: Tensor) -> Tensor:
    """Wraps as repeated multiplication does. A negative exponent gives the truncated reciprocal."""
    result, square = where(exponent & 1, x, 1), x
    for bit in range(1, 31):  # in 32 bits, the square after these is 0 or 1
        square = square * square
        result = where(exponent & 1 << bit, result * square, result)
    return where((exponent < 0) & abs(x).differs(1), 0, result)


def rsqrt(x: Tensor) -> Tensor:
    return 1.0 / apply("sqrt", x)


def cbrt(x: Tensor) -> Tensor:
    size = abs(x)
    guess = apply("exp", apply("log", size) * (1 / 3))
    refined = guess + (size / (guess * guess) - guess) * (1 / 3)
    return where((size > 0) & (size < math.inf), apply("copysign", refined, x), x)


def polynomial(x: Tensor, coefficients: Sequence[float], multiply_add: str = "fma") -> Tensor:
    """From the constant term upward."""
    total = apply(multiply_add, x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = apply(multiply_add, total, x, coefficient)
    return total


def _first_quadrant_angle(y: Tensor, x: Operand) -> Tensor:
    ratio = minimum(y, x) / maximum(maximum(y, x), 2.0**-149)
    far = ratio > math.tan(math.pi / 8)  # there, the angle is measured from the diagonal
    t = where(far, (ratio - 1.0) / (ratio + 1.0), ratio)
    angle = t * polynomial(t * t, [(-1) ** n / (2 * n + 1) for n in range(8)]) + where(far, math.pi / 4, 0.0)
    return where(y > x, math.pi / 2 - angle, angle)


def atan(x: Tensor) -> Tensor:
    return apply("copysign", _first_quadrant_angle(abs(x), 1.0), x)


def atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = where(minimum(abs(y), abs(x)).equals(math.inf), math.pi / 4, _first_quadrant_angle(abs(y), abs(x)))
    return apply("copysign", where(sign_bit(x), math.pi - angle, angle), y)


def _other_leg(x: Tensor) -> Tensor:
    return apply("sqrt", (1.0 - x) * (1.0 + x))


def asin(x: Tensor) -> Tensor:
    return apply("copysign", _first_quadrant_angle(abs(x), _other_leg(x)), x)


def acos(x: Tensor) -> Tensor:
    angle = _first_quadrant_angle(_other_leg(x), abs(x))
    return where(x < 0, math.pi - angle, angle)


def asinh(x: Tensor) -> Tensor:
    size, square = abs(x), x * x
    huge = size > 1e9  # before the square overflows, asinh(x) is log(2x)
    logarithm = apply("log1p", where(huge, size, size + square / (1.0 + apply("sqrt", 1.0 + square))))
    return apply("copysign", logarithm + where(huge, math.log(2), 0.0), x)


def sinh(x: Tensor) -> Tensor:
    return 0.5 * (apply("expm1", x) - apply("expm1", -x))


def cosh(x: Tensor) -> Tensor:
    return 0.5 * (apply("exp", x) + apply("exp", -x))


def erfinv(x: Tensor) -> Tensor:
    """Winitzki's approximation, then two steps of Newton's method."""
    size = abs(x)
    logarithm = apply("log", (1.0 - size) * (1.0 + size))
    middle = 2 / (math.pi * 0.147) + 0.5 * logarithm
    y = apply("sqrt", abs(apply("sqrt", middle * middle - logarithm / 0.147) - middle))
    for _ in range(2):
        excess = where(size < 0.5, apply("erf", y) - size, (1.0 - size) - apply("erfc", y))
        y = y - excess * apply("exp", y * y) * (math.sqrt(math.pi) / 2)
    return apply("copysign", where(size.equals(1), math.inf, where(size < 1e-4, size * (math.sqrt(math.pi) / 2), y)), x)


def bessel(x: Tensor, order: int) -> Tensor:
    """The modified function of the first kind, of order 0 or 1, by as much of its series as float32's range needs."""
    quarter, total = 0.25 * x * x, None
    for term in range(72, 0, -1):
        total = apply("fma", quarter * (1 / (term * (term + order))), 1.0 if total is None else total, 1.0)
    assert total is not None
    return 0.5 * x * total if order else total


def sigmoid(x: Tensor) -> Tensor:
    return 1.0 / (1.0 + apply("exp", -x))


def silu(x: Tensor) -> Tensor:
    return x / (1.0 + apply("exp", -x))


def _normal_below(x: Tensor) -> Tensor:
    return 0.5 * apply("erfc", x * -math.sqrt(0.5))


def gelu(x: Tensor) -> Tensor:
    return x * _normal_below(x)


def gelu_slope(x: Tensor) -> Tensor:
    return _normal_below(x) + x * apply("exp", -0.5 * x * x) * (1 / math.sqrt(2 * math.pi))


_GELU_LINEAR, _GELU_CUBIC = math.sqrt(8 / math.pi), math.sqrt(8 / math.pi) * 0.044715


def _tanh_gate(x: Tensor) -> Tensor:
    return sigmoid(x * (_GELU_LINEAR + _GELU_CUBIC * x * x))


def gelu_tanh(x: Tensor) -> Tensor:
    return x * _tanh_gate(x)


def gelu_tanh_slope(x: Tensor) -> Tensor:
    gate = _tanh_gate(x)
    return gate + x * gate * (1.0 - gate) * (_GELU_LINEAR + 3 * _GELU_CUBIC * x * x)


def softplus(x: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    scaled = x * beta
    return where(scaled > threshold, x, apply("log1p", apply("exp", scaled)) / beta)


def mish(x: Tensor) -> Tensor:
    grown = apply("exp", minimum(x, 20.0))
    numerator = grown * (grown + 2.0)  # tanh(log(1 + e)) is n / (n + 2)
    return x * (numerator / (numerator + 2.0))


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return where(x > 0, x, alpha * apply("expm1", x))


def leaky_relu(x: Tensor, slope: float = 0.01) -> Tensor:
    return where(x < 0, x * slope, x)
