"""Tensors that record what is done to them, with NumPy's vocabulary. `Executable` runs the record."""

import math
import operator
import struct
from collections.abc import Callable, Sequence
from types import EllipsisType
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ttbin.kernels import graph
from ttbin.kernels.arena import require_memory
from ttbin.kernels.codegen.functions import FLOAT_ONLY, INTEGER_ONLY
from ttbin.kernels.graph import Node, Scalar
from ttbin.kernels.layout import Layout
from ttbin.kernels.specs import LANES
from ttbin.model.geometry import reshaped
from ttbin.model.tensor import DType, Shape, row_major_strides
from ttbin.tensors.dtypes import Array, numpy_dtype

Operand: TypeAlias = "Tensor | float"
Index: TypeAlias = int | slice | EllipsisType | None
FLOATS = frozenset({DType.FLOAT32, DType.BFLOAT16})
STORABLE = FLOATS | {DType.INT32, DType.UINT32, DType.UINT16, DType.UINT8, DType.BOOL}


def _binary(function: str, swapped: bool = False) -> Callable[["Tensor", Operand], "Tensor"]:
    def method(self: "Tensor", other: Operand) -> "Tensor":
        return apply(function, other, self) if swapped else apply(function, self, other)

    return method


def _comparison(function: str, swapped: bool = False) -> Callable[["Tensor", Operand], "Tensor"]:
    def method(self: "Tensor", other: Operand) -> "Tensor":
        return apply(function, *((other, self) if swapped else (self, other)), dtype=DType.BOOL)

    return method


class Tensor:
    """Arithmetic is in float32 if any operand is a float, else in 32-bit integers. Only `astype` rounds further."""

    __slots__ = ("node", "shape")
    __array_ufunc__ = None  # NumPy scalars defer to our reflected operators

    def __init__(self, node: Node, shape: Shape) -> None:
        self.node = node
        self.shape = shape

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)})"

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no values until it runs")

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def reshape(self, *shape: int) -> "Tensor":
        return Tensor(self.node, reshaped(self.shape, shape))

    def strided(self, shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> "Tensor":
        """Any view. Strides and offset count elements of this tensor in row-major order."""
        if min(shape, default=0) < 0:
            raise ValueError(f"the shape {list(shape)} has a negative size")
        return Tensor(graph.view(self.node, Layout.strided(shape, strides, offset)), tuple(shape))

    def permute(self, *axes: int) -> "Tensor":
        if len(axes) != self.ndim:
            raise ValueError(f"{list(axes)} is not a permutation of {self.ndim} dimensions")
        axes, strides = normalize_axis_tuple(axes, self.ndim), row_major_strides(self.shape)
        return self.strided([self.shape[axis] for axis in axes], [strides[axis] for axis in axes])

    def swapaxes(self, first: int, second: int) -> "Tensor":
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.permute(*axes)

    def broadcast_to(self, shape: Shape) -> "Tensor":
        if shape == self.shape:
            return self
        own = (1,) * (len(shape) - self.ndim) + self.shape
        if len(own) != len(shape) or any(size not in (1, wanted) for size, wanted in zip(own, shape, strict=True)):
            raise ValueError(f"cannot broadcast {list(self.shape)} to {list(shape)}")
        lines = (*own[:-1], shape[-1])
        if own[-1] == 1 < shape[-1] < LANES <= math.prod(shape) // max(math.prod(lines), 1) and self.size > 1:
            # Rows this short would not fill a vector. Written out once, they run on into their neighbours.
            return self.broadcast_to(lines).contiguous().broadcast_to(shape)
        strides = [0 if size == 1 else stride for size, stride in zip(own, row_major_strides(own), strict=True)]
        return self.strided(shape, strides)

    def __getitem__(self, key: Index | tuple[Index, ...]) -> "Tensor":
        indices = list(key) if isinstance(key, tuple) else [key]
        if ... not in indices:
            indices.append(...)
        at, unnamed = indices.index(...), self.ndim - sum(index is not None for index in indices) + 1
        if unnamed < 0:
            raise ValueError(f"too many indices for a tensor of shape {list(self.shape)}")
        indices[at : at + 1] = [slice(None)] * unnamed
        dimensions = zip(self.shape, row_major_strides(self.shape), strict=True)
        shape, strides, offset = [], [], 0
        for index in indices:
            size, stride = (1, 0) if index is None else next(dimensions)
            if isinstance(index, slice) or index is None:
                taken = range(size)[index or slice(None)]
                shape.append(len(taken))
                strides.append(stride * taken.step)
                offset += stride * taken.start
            else:
                offset += stride * range(size)[operator.index(index)]  # type: ignore[arg-type]
        return self.strided(shape, strides, offset)

    def narrow(self, axis: int, start: int, stop: int | None, step: int = 1) -> "Tensor":
        return self[(*[slice(None)] * normalize_axis_index(axis, self.ndim), slice(start, stop, step))]

    def contiguous(self) -> "Tensor":
        """The same values. Whatever reads them repeatedly gets a row-major copy, not the tensor that this one views."""
        if not isinstance(self.node, graph.View):
            return self
        return Tensor(graph.mapped("cast", self.dtype, self.node), self.shape)

    def astype(self, dtype: DType) -> "Tensor":
        """Floats round to nearest even; to integers they truncate and saturate at 32 bits; integers wrap."""
        if dtype is self.dtype:
            return self
        if dtype not in STORABLE:
            raise ValueError(f"kernels cannot hold {dtype}")
        return Tensor(graph.mapped("cast", dtype, self.node), self.shape)

    def bitcast(self, dtype: DType) -> "Tensor":
        """The same 32 bits as another type. A bfloat16 is the upper half: its lower half is 0, or is dropped."""
        return Tensor(graph.mapped("bitcast", dtype, self.node), self.shape)

    __add__, __radd__ = _binary("add"), _binary("add", swapped=True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", swapped=True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", swapped=True)
    __and__, __or__, __xor__ = _binary("and"), _binary("or"), _binary("xor")
    __lshift__, __rshift__ = _binary("shift_left"), _binary("shift_right")
    __lt__, __gt__ = _comparison("less"), _comparison("less", swapped=True)
    __le__, __ge__ = _comparison("less_equal"), _comparison("less_equal", swapped=True)
    equals, differs = _comparison("equal"), _comparison("not_equal")

    def __truediv__(self, other: Operand) -> "Tensor":
        return apply("divide", self.astype(DType.FLOAT32), other)

    def __rtruediv__(self, other: Operand) -> "Tensor":
        return apply("divide", other, self.astype(DType.FLOAT32))

    def __neg__(self) -> "Tensor":
        return apply("negate", self)

    def __abs__(self) -> "Tensor":
        return apply("abs", self)

    def __invert__(self) -> "Tensor":
        return self.equals(0) if self.dtype is DType.BOOL else self ^ -1


def scalar(value: float, dtype: DType) -> Scalar:
    if dtype in FLOATS:
        with np.errstate(over="ignore"):
            rounded = np.float32(float(value)).astype(numpy_dtype(dtype)).astype(np.float32)
        return Scalar(dtype, struct.unpack("I", rounded.tobytes())[0])
    return Scalar(dtype, int(bool(value)) if dtype is DType.BOOL else int(value) % (1 << dtype.bits))


def working_type(*operands: Operand) -> DType:
    """The type in which arithmetic on these operands is done."""
    dtypes = {operand.node.dtype for operand in operands if isinstance(operand, Tensor)}
    if dtypes & FLOATS or any(isinstance(operand, float | np.floating) for operand in operands):
        return DType.FLOAT32
    return DType.UINT32 if DType.UINT32 in dtypes and DType.INT32 not in dtypes else DType.INT32


def _broadcast_shape(operands: Sequence[Operand]) -> Shape:
    shapes = {operand.shape for operand in operands if isinstance(operand, Tensor)}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)


def _as_operand(operand: Operand, dtype: DType, shape: Shape) -> Node | Scalar:
    if not isinstance(operand, Tensor):
        return scalar(operand, dtype)
    widens_for_free = dtype is DType.FLOAT32 and operand.dtype is DType.BFLOAT16
    return (operand if widens_for_free else operand.astype(dtype)).broadcast_to(shape).node


def apply(function: str, *operands: Operand, dtype: DType | None = None) -> Tensor:
    """A function of `codegen.functions` on broadcast operands. `dtype` is the result's, if not the working type."""
    working, shape = working_type(*operands), _broadcast_shape(operands)
    if function in FLOAT_ONLY:
        working = DType.FLOAT32
    elif function in INTEGER_ONLY and working is DType.FLOAT32:
        raise ValueError(f"{function!r} takes integers, not floats")
    elif function in ("and", "or", "xor") and all(getattr(each, "dtype", None) is DType.BOOL for each in operands):
        working = DType.BOOL
    sources = [_as_operand(operand, working, shape) for operand in operands]
    return Tensor(graph.mapped(function, dtype or working, *sources), shape)


def where(condition: Tensor, chosen: Operand, otherwise: Operand) -> Tensor:
    """`chosen` where `condition` is not zero."""
    alike = isinstance(chosen, Tensor) and isinstance(otherwise, Tensor) and chosen.dtype is otherwise.dtype
    dtype = chosen.dtype if alike and isinstance(chosen, Tensor) else working_type(chosen, otherwise)
    shape = _broadcast_shape((condition, chosen, otherwise))
    branches = [_as_operand(branch, dtype, shape) for branch in (chosen, otherwise)]
    return Tensor(graph.mapped("select", dtype, _as_operand(condition, DType.BOOL, shape), *branches), shape)


def maximum(first: Operand, second: Operand) -> Tensor:
    return apply("maximum", first, second)


def minimum(first: Operand, second: Operand) -> Tensor:
    return apply("minimum", first, second)


def placeholder(shape: Shape, dtype: DType, static: bool = False) -> Tensor:
    """An input. What depends on static inputs alone is computed by `Executable.prepare`."""
    return Tensor(graph.Input(math.prod(shape), dtype, (), static), shape)


def full(shape: Shape, value: float, dtype: DType) -> Tensor:
    return Tensor(graph.Fill(math.prod(shape), dtype, (), True, scalar(value, dtype)), shape)


def constant(array: Array) -> Tensor:
    dtype = DType(array.dtype.name)
    if dtype not in STORABLE:
        raise ValueError(f"kernels cannot hold {dtype}")
    # What the array repeats by a stride of 0 is held once.
    distinct = array[(*[slice(None) if stride else slice(1) for stride in array.strides], ...)]
    if distinct.size <= 1:
        return full(array.shape, distinct.item() if distinct.size else 0, dtype)
    node = graph.Constant(distinct.size, dtype, (), True, np.ascontiguousarray(distinct))
    return Tensor(node, distinct.shape).broadcast_to(array.shape)


def arange(count: int) -> Tensor:
    require_memory(4 * count, f"a table of {count:,} positions")
    return constant(np.arange(count, dtype=np.int32))


def host(
    function: Callable[..., Sequence[Array]],
    operands: Sequence[Tensor],
    results: Sequence[tuple[Shape, DType]],
    pure: bool = True,
) -> tuple[Node, list[Tensor]]:
    """Call `function` on read-only arrays when the graph runs; they are valid only during the call.

    Returns the call, which `Executable` takes as an effect if it must happen whether or not its results are used, and
    those results. A pure call on static operands happens once.
    """
    sources = tuple(operand.node for operand in operands)
    static = pure and all(source.static for source in sources)
    call = graph.HostCall(0, DType.UINT8, sources, static, function, tuple(operand.shape for operand in operands))
    return call, [
        Tensor(graph.HostResult(math.prod(shape), dtype, (call,), static, index, shape), shape)
        for index, (shape, dtype) in enumerate(results)
    ]
