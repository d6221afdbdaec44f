"""The vector unit's functions, by the algorithms and constants of tt-metal's kernels for Blackhole.

Each takes a float32 and whether the destination register is `wide` (32 bits), which selects the more precise
algorithm. A narrow result is rounded if its kernel rounds it; otherwise the store truncates it.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ttbin.kernels.tensor import Operand, Tensor, apply, maximum, minimum, where
from ttbin.model.tensor import DType
from ttbin.ops.functions import clamp, is_nan, polynomial, sign_bit

Function = Callable[[Tensor, bool], Tensor]

_LOG2_E = 1 / math.log(2)
_FRACTION = 0x7F_FFFF
_TO_INTEGER = 1.5 * 2**23  # adding this rounds to a whole number, which is left in the low bits
_hex = float.fromhex


def _bits(x: Tensor) -> Tensor:
    return x.bitcast(DType.INT32)


def _float(bits: Tensor) -> Tensor:
    return bits.bitcast(DType.FLOAT32)


def _mad(a: Operand, b: Operand, c: Operand) -> Tensor:
    return apply("sfpu_mad", a, b, c)


def one_nan(x: Tensor) -> Tensor:
    """The unit's arithmetic gives a positive NaN. Processors differ, and the packer would keep their sign."""
    return where(is_nan(x), math.nan, x)


def _times(a: Tensor, b: Tensor) -> Tensor:
    """A multiply-add of +0."""
    return one_nan(a * b + 0.0)


def _is_zero(x: Tensor) -> Tensor:
    """Not a denormal, which a comparison of floats might take for one."""
    return (_bits(x) << 1).equals(0)


def _is_tiny(x: Tensor) -> Tensor:
    return (_bits(x) & 0x7F80_0000).equals(0)


def _polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    return polynomial(x, coefficients, "sfpu_mad")


def _copysign(size: Operand, sign: Tensor) -> Tensor:
    return apply("copysign", size, sign)


def _at_most(x: Tensor, limit: float) -> Tensor:
    """The unit orders numbers by sign and magnitude, so a NaN lies beyond the infinity of its sign."""
    return where(is_nan(x), minimum(_copysign(math.inf, x), limit), minimum(x, limit))


def _nearest_whole(size: Tensor, limit: float) -> Tensor:
    """Of a magnitude, with ties upward."""
    whole = apply("floor", size)
    return _at_most(where(size - whole >= 0.5, whole + 1.0, whole), limit)


def nearest_bfloat16(x: Tensor) -> Tensor:
    """Ties go away from zero, in the vector unit as in the packer."""
    return apply("pack_bfloat16", x)


def _rounded(x: Tensor, wide: bool) -> Tensor:
    return x if wide else nearest_bfloat16(x)


def stored(x: Tensor, wide: bool) -> Tensor:
    """As the destination register keeps it."""
    x = where(_is_tiny(x), _copysign(0.0, x), x)
    return x if wide else x.bitcast(DType.BFLOAT16)


def _power_of_two(biased: Tensor, constant: float = 1.0017248) -> Tensor:
    """Of `biased - 127`: the whole part becomes the exponent, and a parabola gives the significand."""
    fixed = (biased * 2.0**23).astype(DType.INT32)
    parabola = _polynomial((fixed & _FRACTION).astype(DType.FLOAT32), (constant, *_EXP_PARABOLA))
    return _float(_bits(parabola) & _FRACTION | fixed & ~_FRACTION)


_EXP_PARABOLA = (7.839635491371155e-08, 4.791750143340323e-15)
_EXP_SERIES = (1.0, 1.0, 4.99999851e-1, 1.66664720e-1, 4.16695364e-2, 8.37312452e-3, 1.37805939e-3)


def _biased_logarithm(x: Tensor) -> Tensor:
    return maximum(_at_most(_mad(x, _LOG2_E, 127.0), 255.0), 0.0)


def _exp_unrounded(x: Tensor, wide: bool) -> Tensor:
    if not wide:
        return _power_of_two(_biased_logarithm(x))
    doublings = _copysign(_nearest_whole(abs(x * 1.442695), 32767.0), x)
    y = _polynomial(_mad(doublings, -1.42860677e-6, _mad(doublings, -6.93145752e-1, x)), _EXP_SERIES)
    exponent = (_bits(y) >> 23 & 0xFF) + doublings.astype(DType.INT32)
    y = where(exponent < 255, where(exponent < 1, 0.0, _float(_bits(y) & _FRACTION | exponent << 23)), math.inf)
    return where(is_nan(x), math.nan, y)


def exp(x: Tensor, wide: bool) -> Tensor:
    if wide:
        return _exp_unrounded(x, wide)
    # The op's own kernel loads the parabola's constant term as a float16.
    return nearest_bfloat16(_power_of_two(_biased_logarithm(x), 1 + 2**-9))


def rough_exp(x: Tensor, wide: bool) -> Tensor:
    """Schraudolph's: a scaled and shifted argument, read as the bits of a float."""
    floored = where(is_nan(x) & sign_bit(x), -88.5, maximum(x, -88.5))
    level = _nearest_whole(abs(_mad(floored, 256 * _LOG2_E, 32500.818359375)), 65535.0)
    return _float(level.astype(DType.INT32) << 15)


def _estimate(x: Tensor) -> Tensor:
    return apply("sfpu_reciprocal", x)


def _refined_reciprocal(x: Tensor, steps: int) -> Tensor:
    y = estimate = _estimate(x)
    converges = _mad(x, y, -2.0) < 0
    for _ in range(steps):
        y = y * -_mad(x, y, -2.0)
    return where(converges, y, estimate)


def reciprocal(x: Tensor, wide: bool) -> Tensor:
    y = _estimate(x)
    if not wide:  # half a step is added to the estimate, and the sign of the residual decides whether it carries
        halfway = _float(_bits(y) | 0x8000)
        return _float(_bits(halfway) + (_bits(_mad(x, halfway, -1.0)) >> 16 & 0xFFFF))
    error = _mad(-x, y, 1.0)
    return _mad(_at_most(_mad(_mad(error, error, error), error, error), 1.0), y, y)


def rough_reciprocal(x: Tensor, wide: bool) -> Tensor:
    return _estimate(x)


def _inverse_root(x: Tensor, rough: bool) -> Tensor:
    """An integer subtraction halves and negates the exponent; one polynomial step follows."""
    y = _float((0x5F0B3892 if rough else 0x5F1110A0) - (_bits(x) >> 1 & 0x7FFF_FFFF))
    if rough:
        return y * _mad(-y, x * y, 1.89099014875)
    residual = -y * (x * y)
    return y * _mad(residual, residual + 2.2533049, 2.2825186)


def sqrt(x: Tensor, wide: bool) -> Tensor:
    y = _inverse_root(x, rough=False)
    root = _mad(_mad(-y, x * y, 1.0), 0.5 * (x * y), x * y)
    return _rounded(where(_is_zero(x) | x.equals(math.inf), x, where(sign_bit(x), math.nan, root)), wide)


def _as_rsqrt(x: Tensor, y: Tensor, wide: bool) -> Tensor:
    return _rounded(where(_is_zero(x) | x.equals(math.inf), 1.0 / x, where(sign_bit(x), math.nan, y)), wide)


def rsqrt(x: Tensor, wide: bool) -> Tensor:
    y = _inverse_root(x, rough=False)
    return _as_rsqrt(x, _mad(_mad(-y, x * y, 1.0), 0.5 * y, y), wide)


def rough_rsqrt(x: Tensor, wide: bool) -> Tensor:
    return _as_rsqrt(x, _inverse_root(x, rough=True), wide)


_LOG_SERIES = {
    False: "-0x1.008p-1 0x1.744p-2 -0x1p-2",
    True: "-0x1p-1 0x1.555572p-2 -0x1.00001ap-2 0x1.998p-3 -0x1.55p-3 0x1.274p-3 -0x1.0c4p-3 0x1.b84p-4 -0x1.92cp-5",
}


def log(x: Tensor, wide: bool) -> Tensor:
    exponent = _bits(x) - 0x3F40_0000 & ~_FRACTION  # what remains lies between 0.75 and 1.5
    rest = _float(_bits(x) - exponent) - 1.0
    series = _mad(_polynomial(rest, [*map(_hex, _LOG_SERIES[wide].split())]), rest * rest, rest)
    y = _mad(exponent.astype(DType.FLOAT32), math.log(2) * 2.0**-23, series)
    return _rounded(where(_is_tiny(x), -math.inf, where(x > 0, where(x < math.inf, y, x), math.nan)), wide)


def _sigmoid_unrounded(x: Tensor, wide: bool) -> Tensor:
    return _refined_reciprocal(1.0 + _exp_unrounded(-x, wide), 2 if wide else 1)


def sigmoid(x: Tensor, wide: bool) -> Tensor:
    return _rounded(_sigmoid_unrounded(x, wide), wide)


def silu(x: Tensor, wide: bool) -> Tensor:
    return _rounded(_times(x, _sigmoid_unrounded(x, wide)), wide)


def _in_pieces(size: Tensor, ends: Sequence[float], slopes: Sequence[float], offsets: Sequence[float]) -> Tensor:
    """The unit's look-up instruction: a straight line for each range of magnitudes."""

    def chosen(values: Sequence[float]) -> Operand:
        value: Operand = float(values[-1])
        for end, earlier in zip(reversed(ends), reversed(values[:-1]), strict=True):
            value = where(size < end, float(earlier), value)
        return value

    return _mad(size, chosen(slopes), chosen(offsets))


def _in_six_pieces(x: Tensor, slopes: Sequence[float], offsets: Sequence[float]) -> Tensor:
    halves = [[float(np.float16(value)) for value in values] for values in (slopes, offsets)]
    return _in_pieces(abs(x), (0.5, 1.0, 1.5, 2.0, 3.0), *halves)


def rough_sigmoid(x: Tensor, wide: bool) -> Tensor:
    return one_nan(_copysign(_in_pieces(abs(x), (1.0, 2.0), (29 / 128, 17 / 64, 0), (0, -3 / 64, 0.5)), x) + 0.5)


def rough_tanh(x: Tensor, wide: bool) -> Tensor:
    slopes = 0.96191406, 0.57617188, 0.28710938, 0.0964355469, 0.0390625, 0
    return _copysign(_in_six_pieces(x, slopes, (0, 0.192871094, 0.48193359, 0.76806641, 0.8828125, 1)), x)


def rough_gelu(x: Tensor, wide: bool) -> Tensor:
    slopes, offsets = (
        (0.1928, 0.4939, 0.6188, 0.6099, 0.5402, 0.5),
        (-0.00010443, -0.1604, -0.2795, -0.2635, -0.1194, 0),
    )
    return _mad(x, 0.5, _in_six_pieces(x, slopes, offsets))


_TANH_SERIES = (0.0, 0.999004364, 3.08974385e-2, -0.489065975, 0.281917632, -6.66490197e-2, 5.87673392e-3)
_EXPM1_SERIES = (0.5, 1.666667163e-1, 4.166680202e-2, 8.331298828e-3, 1.393318176e-3, 1.974105835e-04)


def tanh(x: Tensor, wide: bool) -> Tensor:
    size = abs(x)
    if not wide:
        return nearest_bfloat16(_copysign(_at_most(_polynomial(size, _TANH_SERIES), 1.0), x))
    doublings = _nearest_whole(size * (2 * 1.442695), 255.0)
    rest = _mad(doublings, -math.log(2), size + size)
    scale = _float(doublings.astype(DType.INT32) + 126 << 23)
    above = _mad(_mad(_polynomial(rest, _EXPM1_SERIES), rest * rest, rest), scale, scale - 0.5)  # expm1(2x) / 2
    below = above + 1.0
    inverse = _mad(_estimate(below), _mad(-below, _estimate(below), 1.0), _estimate(below))
    quotient = _mad(_mad(-below, above * inverse, above), inverse, above * inverse)
    return _copysign(where(size >= 2.0**-12, where(doublings < 61, quotient, 1.0), size), x)


# The odd terms of a numerator and the even terms of a denominator.
_ERF_RATIOS = {
    False: (
        (1.1280932447, 2.7609212279e-01, 4.5400281738e-02, 7.4481184425e-04),
        (1.0, 5.7439188334e-01, 1.3675764810e-01, 8.2844606784e-03, 2.4813862145e-05),
    ),
    True: (
        (1.1283791065, 2.1477432549e-01, 6.2133435160e-02, 5.6230435148e-03, 6.1307044234e-04, 1.7678321456e-05,
         2.7384647439e-08, -2.8632063387e-10),
        (1.0, 5.2367275953e-01, 1.2961706519e-01, 1.9642570987e-02, 1.9545555115e-03, 1.3179056987e-04,
         1.3156344494e-06, -3.5153888689e-09, -6.7350725691e-12),
    ),
}  # fmt: skip


def erf(x: Tensor, wide: bool, steps: int = 2) -> Tensor:
    x = _copysign(_at_most(abs(x), 10.0), one_nan(x))
    above, below = (_polynomial(x * x, terms) for terms in _ERF_RATIOS[wide])
    return clamp(_times(above * x, _refined_reciprocal(below, steps)), -1.0, 1.0)


def rough_erf(x: Tensor, wide: bool) -> Tensor:
    return erf(x, wide, steps=0)


_GELU_VANISHES = -5.54259443
_GELU_TAIL = (3.0369991064e-01, 9.5413386822e-02, 1.3809983619e-02, 7.5950479368e-04)
_GELU_CORE = (3.9894227818e-01, -6.6361041488e-02, 9.7720050615e-03, -1.0717806322e-03, 8.1812159812e-05,
              -3.8082057209e-06, 7.9821413868e-08)  # fmt: skip


def gelu(x: Tensor, wide: bool) -> Tensor:
    if wide:
        error = erf(x * math.sqrt(0.5), wide)
        share = where(error.equals(-1), 2.0**-25, _mad(error, 0.5, 0.5))
    else:
        bell = _power_of_two(_mad(x * x, -0.5 * _LOG2_E, 127.0))
        tail = _mad(bell, _polynomial(x, _GELU_TAIL), 0.375) - 0.375  # to the spacing that PyTorch's has there
        share = where(x < -3.125, tail, where(x < 2.78125, _mad(x, _polynomial(x * x, _GELU_CORE), 0.5), 1.0))
    return _rounded(where(_at_most(x, math.inf) > _GELU_VANISHES, _times(x, share), 0.0), wide)


def gelu_tanh(x: Tensor, wide: bool) -> Tensor:
    gate = tanh(math.sqrt(2 / math.pi) * (x * _mad(x * x, 0.044715, 1.0)), wide=True)
    return _rounded(_mad(0.5 * x, gate, 0.5 * x), wide)


_HALF_TURN = "-0x1.92p+1 -0x1.fbp-11 -0x1.51p-21 -0x1.0b4612p-33"  # the parts of -pi
_SINE_SERIES = {
    False: "-0x1.5554a4p-3 0x1.10c2a2p-7 -0x1.8b10a4p-13",
    True: "-0x1.55554cp-3 0x1.110edap-7 -0x1.9f70fp-13 0x1.5dc908p-19",
}


def _sine(x: Tensor, turns: Tensor, shift: float, wide: bool) -> Tensor:
    """`turns` has the whole number of half turns in its low bits; `shift` of them are left in the angle."""
    count = turns - _TO_INTEGER - shift
    for part in _HALF_TURN.split():
        x = _mad(count, _hex(part), x)
    square, angle = x * x, _float(_bits(x) ^ _bits(turns) << 31)
    return _rounded(_mad(_polynomial(square, [*map(_hex, _SINE_SERIES[wide].split())]), angle * square, angle), wide)


def sin(x: Tensor, wide: bool) -> Tensor:
    return _sine(x, _mad(x, 1 / math.pi, _TO_INTEGER), 0.0, wide)


def cos(x: Tensor, wide: bool) -> Tensor:
    return _sine(x, _mad(x, 1 / math.pi, 0.5) + _TO_INTEGER, 0.5, wide)


def multiply(a: Tensor, b: Tensor, wide: bool) -> Tensor:
    y = _times(a, b)
    return y if wide else where(_bits(a).equals(0) | _bits(b).equals(0), 0.0, y).astype(DType.BFLOAT16)


def divide(a: Tensor, b: Tensor, wide: bool) -> Tensor:
    if not wide:
        return where(_is_zero(b), one_nan(a / b), _times(a, _refined_reciprocal(b, 2))).astype(DType.BFLOAT16)
    # The significands are divided, and the exponents are put back in two halves, so that nothing overflows early.
    above, below = (_float(_bits(x) & ~0x7F80_0000 | 127 << 23) for x in (a, b))
    inverse = _refined_reciprocal(below, 1)
    quotient = _mad(_mad(-(above * inverse), below, above), inverse, above * inverse)
    shift = (_bits(a) >> 23 & 0xFF) - (_bits(b) >> 23 & 0xFF)
    first, second = (_float(half + 127 << 23) for half in (shift >> 1, shift - (shift >> 1)))
    ordinary = ~_is_tiny(a) & ~_is_tiny(b) & (maximum(abs(a), abs(b)) < math.inf)
    return where(ordinary, _times(quotient * first, second), one_nan(a / b + 0.0))


PRECISE: dict[str, Function] = {
    "recip": reciprocal,
    **{
        function.__name__: function
        for function in (exp, log, sqrt, rsqrt, reciprocal, sigmoid, silu, tanh, erf, gelu, gelu_tanh, sin, cos)
    },
}
ROUGH: dict[str, Function] = {
    "exp": rough_exp,
    "sigmoid": rough_sigmoid,
    "tanh": rough_tanh,
    "erf": rough_erf,
    "gelu": rough_gelu,
}
