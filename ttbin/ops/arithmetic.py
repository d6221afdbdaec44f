"""The steps that definitions are written in, wherever the chip's arithmetic differs from float32's."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from ttbin.kernels import folding
from ttbin.kernels.folding import Axes
from ttbin.kernels.tensor import Tensor, apply
from ttbin.model.attributes import Attribute, Record
from ttbin.ops import functions
from ttbin.ops.activations import activated
from ttbin.ops.call import Call
from ttbin.ops.fidelities import default_fidelity
from ttbin.ops.numerics import Fidelity, Numerics

Binary = Callable[[Tensor, Tensor], Tensor]


class Sweep(NamedTuple):
    """How a convolution's window moves, with an entry for each dimension of space, and how its channels are grouped."""

    stride: Sequence[int]
    padding: Sequence[tuple[int, int]]
    dilation: Sequence[int]
    groups: int


class Arithmetic:
    """In float32, as `fast` and `reference` compute. `exact.chip.ChipArithmetic` overrides every step."""

    def matmul(self, a: Tensor, b: Tensor, by_tile: bool = False) -> Tensor:
        """The operands have been cut to their fidelity. With `by_tile`, the chip adds up each tile of depth in L1."""
        return folding.matmul(a, b)

    def convolve(self, x: Tensor, weight: Tensor, sweep: Sweep) -> Tensor:
        return folding.convolve(x, weight, *sweep)

    def biased(self, product: Tensor, bias: Tensor) -> Tensor:
        return product + bias

    def add(self, a: Tensor, b: Tensor | float) -> Tensor:
        return a + b

    def subtract(self, a: Tensor, b: Tensor) -> Tensor:
        return a - b

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def binary(self, name: str, function: Binary, a: Tensor, b: Tensor) -> Tensor:
        """The elementwise op `name`, whose meaning is `function`."""
        return function(a, b)

    def row_sum(self, x: Tensor, axis: int) -> Tensor:
        return folding.fold("add", x, axis, keepdims=True)

    def row_mean(self, x: Tensor) -> Tensor:
        return folding.mean(x, -1, keepdims=True)

    def reduced(self, x: Tensor, axes: Axes, keepdims: bool, average: bool) -> Tensor:
        """The op `sum` or `mean`."""
        return folding.mean(x, axes, keepdims) if average else folding.fold("add", x, axes, keepdims)

    def exp(self, x: Tensor) -> Tensor:
        return apply("exp", x)

    def reciprocal(self, x: Tensor) -> Tensor:
        return 1.0 / x

    def rsqrt(self, x: Tensor) -> Tensor:
        return functions.rsqrt(x)

    def activated(self, x: Tensor, activations: Iterable[Attribute]) -> Tensor:
        return activated(x, activations)

    def spilled(self, x: Tensor, narrow: bool = False) -> Tensor:
        """After a circular buffer between two steps: of the accumulator's width, or bfloat16 if `narrow`."""
        return x

    def packed(self, x: Tensor) -> Tensor:
        """The op's result."""
        return x

    def afterwards(self, result: Tensor, activation: Attribute) -> Tensor:
        """An activation that the chip runs as a program of its own."""
        return activated(result, [activation])


FLOAT32 = Arithmetic()


def arithmetic(call: Call, fidelity: Fidelity | None = None) -> Arithmetic:
    """For an op that runs with these settings. Without any, it is an elementwise op, whose types decide them."""
    if call.numerics is not Numerics.EXACT:
        return FLOAT32
    from ttbin.ops.exact.chip import ChipArithmetic  # other numerics start sooner without it

    return ChipArithmetic(call, fidelity)


def configured(call: Call, compute_config: Record | None) -> Arithmetic:
    return arithmetic(call, default_fidelity(call.op).overridden_by(compute_config))
