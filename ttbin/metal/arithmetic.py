"""Computes tiles with the generated kernels, the functions and the rounding that TTNN's ops use."""

import threading
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np

from ttbin.errors import Error
from ttbin.kernels import folding
from ttbin.kernels.executable import Executable
from ttbin.kernels.specs import MatrixUnit
from ttbin.kernels.tensor import FLOATS, STORABLE, Tensor, apply, placeholder
from ttbin.metal.tiles import Recipe, Tiles
from ttbin.model.attributes import Record
from ttbin.model.metal import ComputeConfig
from ttbin.model.program import Op, Value
from ttbin.model.tensor import DType, TensorSpec
from ttbin.ops.arithmetic import arithmetic
from ttbin.ops.call import NONSENSE, Call, Context
from ttbin.ops.numerics import Fidelity, Numerics, converted, held_as
from ttbin.tensors.dtypes import Array, numpy_dtype
from ttbin.tensors.rounding import Rounding
from ttbin.tensors.tiles import Tile, faces_of, pack_tiles, unpack_tiles

# A call takes at most so many tiles, and reads at most so many, which then stay in the processor's cache.
_MOST_RESULTS, _MOST_OPERANDS = 64, 1024


class _Settings(NamedTuple):
    fidelity: Fidelity
    numerics: Numerics
    dtype: DType  # that the tiles are packed in


class _Builder:
    """Turns a recipe into a graph for `count` tiles."""

    def __init__(self, settings: _Settings, count: int) -> None:
        self._fidelity, self._numerics, self._count = settings.fidelity, settings.numerics, count
        fidelity, result = settings.fidelity, Value(0, TensorSpec((), settings.dtype))
        # Of an op and its context, these steps ask only for the result's type and the numerics.
        self.steps = arithmetic(Call(Op("", (), (result,), {}), cast(Context, settings)), fidelity)
        self._register = DType.FLOAT32 if fidelity.fp32_accumulator else DType.BFLOAT16
        self.inputs: list[tuple[Tensor, DType, Tile]] = []

    def build(self, recipe: Recipe) -> Tensor:
        """The values `[tile, term, row, column]`."""
        result: Tensor = getattr(self, recipe[0])(*recipe[1:])
        return result if recipe[0] == "unpack" or result.dtype not in FLOATS else result.astype(self._register)

    def unpack(self, dtype: DType, tile: Tile, depth: int) -> Tensor:
        if dtype is DType.FLOAT16:
            self._register = DType.FLOAT32  # a register of 16 bits would then hold float16, not bfloat16
        shape = faces_of(tile) if dtype in STORABLE else tile
        given = placeholder((self._count, depth, *shape), held_as(dtype, Numerics.FAST))
        self.inputs.append((given, dtype, tile))
        return given.swapaxes(3, 4).reshape(self._count, depth, *tile) if dtype in STORABLE else given

    def load(self, recipe: Recipe) -> Tensor:
        return self.build(recipe)

    def unary(self, operand: Recipe, function: str, parameters: tuple[float, ...]) -> Tensor:
        return self.steps.activated(
            self.build(("load", operand)), [Record("", {"op_type": function, "params": parameters})]
        )

    def binary(self, left: Recipe, right: Recipe, function: str) -> Tensor:
        a, b = self.build(left), self.build(right)
        if not (left[0] == right[0] == "unpack" and {a.dtype, b.dtype} <= FLOATS) or function == "divide":
            return apply(function, a, b)
        if function == "multiply":  # on the matrix unit's multipliers, with the sides swapped
            b, a = self._fidelity.cut(b, a, self._numerics)
        return {"add": self.steps.add, "subtract": self.steps.subtract, "multiply": self.steps.multiply}[function](a, b)

    def transpose(self, operand: Recipe) -> Tensor:
        return self.build(operand).swapaxes(2, 3)

    def matmul(self, left: Recipe, right: Recipe, transpose: bool) -> Tensor:
        a, b = self.build(left), self.build(right)
        b = b.swapaxes(2, 3) if transpose else b
        rows = a.swapaxes(1, 2).reshape(self._count, a.shape[2], -1)
        columns = b.reshape(self._count, -1, b.shape[3])
        fidelity = self._fidelity
        # The whole sum stays in its register, where an op's would spill to L1 between blocks.
        unit = MatrixUnit(fidelity.phases, fidelity.fp32_accumulator) if self._numerics is Numerics.EXACT else None
        return folding.matmul(*fidelity.cut(rows, columns, self._numerics), unit=unit)[:, None]


class _Compiled(NamedTuple):
    executable: Executable
    inputs: list[tuple[Tensor, DType, Tile]]
    lock: threading.Lock


@lru_cache(maxsize=128)
def _compiled(recipe: Recipe, settings: _Settings, count: int, spelling: str) -> _Compiled:
    """`spelling` tells apart what compares equal, as -0.0 and 0.0 do."""
    builder, dtype = _Builder(settings, count), settings.dtype
    try:
        result = converted(builder.steps.packed(builder.build(("load", recipe))), dtype, settings.numerics)
    except NONSENSE as problem:
        raise Error(str(problem)) from problem
    result = result[:, 0].astype(DType.FLOAT32 if dtype.is_block else held_as(dtype, Numerics.FAST))
    executable = Executable([tensor for tensor, _, _ in builder.inputs], [result])
    return _Compiled(executable, builder.inputs, threading.Lock())


def fidelity_of(config: ComputeConfig) -> Fidelity:
    fields = {name: getattr(config, name) for name in ("math_fidelity", "fp32_dest_acc_en", "math_approx_mode")}
    try:
        return Fidelity(4).overridden_by(Record("", fields))
    except ValueError as problem:
        raise Error(str(problem)) from problem


def _batch_size(tiles: Tiles) -> int:
    """How many such tiles are best computed together."""
    return max(1, min(_MOST_RESULTS, _MOST_OPERANDS // sum(leaf.shape[1] for leaf in tiles.leaves)))


def packed(tiles: Tiles, config: ComputeConfig, numerics: str, dtype: DType) -> Array:
    """The bytes `[tile, byte]`. Kernels are made for two counts only, so that few are compiled."""
    settings = _Settings(fidelity_of(config), Numerics(numerics), dtype)
    full, parts, done = _batch_size(tiles), [], 0
    while done < len(tiles):
        count = full if 8 * (len(tiles) - done) > full else 1
        compiled = _compiled(tiles.recipe, settings, count, repr(tiles.recipe))
        leaves = zip(tiles.leaves, compiled.inputs, strict=True)
        arrays = [_elements(leaf[done : done + count], *given) for leaf, given in leaves]
        with compiled.lock:
            parts.append(compiled.executable(arrays)[0][: len(tiles) - done])
        done += count
    return pack_tiles(np.concatenate(parts), dtype, Rounding.PACKER if dtype.is_block else Rounding.HOST)


def _elements(data: Array, given: Tensor, dtype: DType, tile: Tile) -> Array:
    if missing := given.shape[0] - len(data):
        data = np.pad(data, ((0, missing), (0, 0), (0, 0)))
    if dtype in STORABLE:
        return np.ascontiguousarray(data).view(numpy_dtype(dtype))
    return unpack_tiles(data, dtype, tile).astype(numpy_dtype(given.dtype), order="C")
