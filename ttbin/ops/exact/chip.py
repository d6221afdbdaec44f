"""The steps of `ops.arithmetic`, on the chip's matrix unit, vector unit and packer."""

import math
from collections.abc import Iterable
from functools import cached_property

from numpy.lib.array_utils import normalize_axis_tuple

from ttbin.kernels import folding
from ttbin.kernels.folding import Axes
from ttbin.kernels.specs import SLICE, MatrixUnit
from ttbin.kernels.tensor import FLOATS, Tensor, apply, full, where
from ttbin.model.attributes import Attribute
from ttbin.model.tensor import DType
from ttbin.ops.activations import activated, named
from ttbin.ops.arithmetic import Arithmetic, Binary, Sweep
from ttbin.ops.call import Call
from ttbin.ops.exact import vector
from ttbin.ops.exact.blocking import Blocks, blocks_of, matrix_unit
from ttbin.ops.exact.windows import unrolled
from ttbin.ops.functions import is_nan
from ttbin.ops.numerics import Fidelity, Numerics, rounded
from ttbin.tensors.pages import round_up


def _elementwise(*dtypes: DType) -> Fidelity:
    return Fidelity(4, fp32_accumulator=DType.FLOAT32 in dtypes)


def _packed(x: Tensor, dtype: DType) -> Tensor:
    if dtype is DType.BFLOAT16 and x.dtype in FLOATS:
        return vector.nearest_bfloat16(x).bitcast(dtype)
    return rounded(x, dtype, Numerics.EXACT) if dtype.is_block else x


def _unmodelled(y: Tensor, x: Tensor) -> Tensor:
    """A float32 function's result. A NaN that it made has the vector unit's sign."""
    return where(is_nan(x), y, vector.one_nan(y)) if y.dtype in FLOATS else y


class ChipArithmetic(Arithmetic):
    def __init__(self, call: Call, fidelity: Fidelity | None) -> None:
        self._call = call
        self._dtypes = [value.dtype for value in call.op.operands if not isinstance(value.type, str)]
        self._fidelity = fidelity or _elementwise(*self._dtypes, call.result.dtype)
        self._wide = self._fidelity.fp32_accumulator
        self._bits = 32 if self._wide else 16
        self._partials = DType.FLOAT32  # the format in which the last product waits for its bias

    @cached_property
    def _blocks(self) -> Blocks:
        return blocks_of(self._call)

    def _product(self, a: Tensor, b: Tensor, blocks: Blocks, run: int | None = None) -> Tensor:
        depth = a.shape[-1] // run * round_up(run, SLICE) if run else math.prod(a.shape[-1:])
        unit = matrix_unit(self._fidelity, blocks, depth, self._call.result.dtype)
        self._partials = unit.partials
        return folding.matmul(a, b, run, unit)

    def matmul(self, a: Tensor, b: Tensor, by_tile: bool = False) -> Tensor:
        if not by_tile:
            return self._product(a, b, self._blocks)
        partials = DType.FLOAT32 if self._wide else DType.BFLOAT16
        return folding.matmul(a, b, unit=MatrixUnit(self._fidelity.phases, self._wide, 1, partials, True, True))

    def convolve(self, x: Tensor, weight: Tensor, sweep: Sweep) -> Tensor:
        folding.require_groups(x, weight, sweep.groups)
        parts = unrolled(x, weight, sweep, self._blocks)
        return self._product(parts.patches, parts.weights, parts.blocks, parts.run).swapaxes(0, 1).reshape(*parts.shape)

    def biased(self, product: Tensor, bias: Tensor) -> Tensor:
        if self._blocks.has_bias:
            return self.add(_packed(product, self._partials), bias)
        own_program = ChipArithmetic(self._call, _elementwise(self._call.result.dtype, self._dtypes[2]))
        return own_program._summed(self.packed(product), bias, self._call.result.dtype, self._dtypes[2])

    def add(self, a: Tensor, b: Tensor | float) -> Tensor:
        return apply(f"fpu_add{self._bits}", a, b)

    def subtract(self, a: Tensor, b: Tensor) -> Tensor:
        return self.add(a, -b)

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return apply(f"fpu_multiply{self._bits}x{self._fidelity.phases}", a, b)

    def _summed(self, a: Tensor, b: Tensor, *dtypes: DType) -> Tensor:
        """Only two float32 operands go to the vector unit."""
        return vector.one_nan(a + b) if set(dtypes) == {DType.FLOAT32} else self.add(a, b)

    def binary(self, name: str, function: Binary, a: Tensor, b: Tensor) -> Tensor:
        dtypes = self._dtypes[:2]
        if not all(dtype.is_float and dtype is not DType.FLOAT16 for dtype in dtypes):
            return function(a, b)
        if name in ("add", "subtract"):
            return self._summed(a, b if name == "add" else -b, *dtypes)
        if name == "multiply":
            return self.multiply(a, b) if any(each.is_block for each in dtypes) else vector.multiply(a, b, self._wide)
        return vector.divide(a, b, self._wide) if name == "divide" else _unmodelled(function(a, b), a)

    def _scaled_sum(self, x: Tensor, axis: int, scale: float = 1.0) -> Tensor:
        """A product with a column of `scale`, or a row of it where the axis is not the last."""
        if x.dtype not in FLOATS or not x.size:
            return super().row_sum(x, axis)
        unit, count = MatrixUnit(self._fidelity.phases, self._wide), x.shape[axis]
        factor = full((count, 1), scale, DType.FLOAT32).bitcast(DType.BFLOAT16)
        if axis % x.ndim == x.ndim - 1:
            return folding.matmul(x, factor, unit=unit)
        return folding.matmul(factor.reshape(1, count), x.swapaxes(axis, -2), unit=unit).swapaxes(axis, -2)

    def row_sum(self, x: Tensor, axis: int) -> Tensor:
        return self._scaled_sum(x, axis)

    def row_mean(self, x: Tensor) -> Tensor:
        return self.spilled(vector.stored(self._scaled_sum(x, -1) * (1 / max(x.shape[-1], 1)), self._wide))

    def reduced(self, x: Tensor, axes: Axes, keepdims: bool, average: bool) -> Tensor:
        if x.dtype is not DType.BFLOAT16 or not x.size or not x.ndim:  # the vector unit sums float32 and integers
            return super().reduced(x, axes, keepdims, average)
        folded = sorted(range(x.ndim) if axes is None else normalize_axis_tuple(axes, x.ndim), reverse=True)
        scale = 1 / math.prod(x.shape[axis] for axis in folded) if average else 1.0
        for axis in folded:  # a sum across matrices adds whole tiles to the accumulator, which loses nothing
            across = axis < x.ndim - 2 and not average
            x, scale = super().row_sum(x, axis) if across else self._scaled_sum(x, axis, scale), 1.0
        x = self.packed(x)
        return x if keepdims else x.reshape(*(size for axis, size in enumerate(x.shape) if axis not in folded))

    def _on_vector_unit(self, function: vector.Function, x: Tensor) -> Tensor:
        return vector.stored(function(x.astype(DType.FLOAT32), self._wide), self._wide)

    def exp(self, x: Tensor) -> Tensor:
        return self._on_vector_unit(vector.rough_exp if self._fidelity.approximate else vector.exp, x)

    def reciprocal(self, x: Tensor) -> Tensor:
        rough = self._fidelity.approximate and not self._wide
        return self._on_vector_unit(vector.rough_reciprocal if rough else vector.reciprocal, x)

    def rsqrt(self, x: Tensor) -> Tensor:
        return self._on_vector_unit(vector.rough_rsqrt if self._fidelity.approximate else vector.rsqrt, x)

    def activated(self, x: Tensor, activations: Iterable[Attribute]) -> Tensor:
        for activation in filter(None, activations):
            function = vector_function(activation) if x.dtype in FLOATS else None
            x = self._on_vector_unit(function, x) if function else _unmodelled(activated(x, [activation]), x)
        return x

    def spilled(self, x: Tensor, narrow: bool = False) -> Tensor:
        return _packed(x, DType.FLOAT32 if self._wide and not narrow else DType.BFLOAT16)

    def packed(self, x: Tensor) -> Tensor:
        return _packed(x, self._call.result.dtype)

    def afterwards(self, result: Tensor, activation: Attribute) -> Tensor:
        if not activation:
            return result
        own_program = ChipArithmetic(self._call, _elementwise(self._call.result.dtype))
        return self.packed(own_program.activated(result, [activation]))


def vector_function(activation: Attribute) -> vector.Function | None:
    """Its last parameter, or the end of its name, asks for the rough mode."""
    name, parameters = named(activation)
    plain = name.removesuffix("_approx")
    flags = parameters[1:] if name == "sigmoid" else parameters  # a sigmoid's first says which faces of a tile
    rough = name != plain or flags[:1] == (1,)
    return (vector.ROUGH.get(plain) if rough else None) or vector.PRECISE.get(plain)
