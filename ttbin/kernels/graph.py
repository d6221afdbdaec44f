"""The nodes of a computation. Each is a flat run of elements; shapes belong to `Tensor`."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ttbin.kernels.layout import Layout, compose
from ttbin.kernels.specs import MatrixUnit
from ttbin.model.tensor import DType, Shape
from ttbin.tensors.dtypes import Array


class Scalar(NamedTuple):
    """A literal, as its bits so that it is a sound key: -0.0 equals 0.0, and NaN equals nothing."""

    dtype: DType
    bits: int


@dataclass(eq=False, slots=True, repr=False)
class Node:
    size: int
    dtype: DType
    sources: tuple["Node", ...]
    static: bool  # whether it is the same on every run
    # Nodes made from this one, so that asking twice for the same thing computes it once.
    derived: dict[Hashable, "Node"] = field(default_factory=dict, kw_only=True)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.bits // 8


@dataclass(eq=False, slots=True, repr=False)
class Input(Node):
    """An array that the caller supplies."""


@dataclass(eq=False, slots=True, repr=False)
class Constant(Node):
    array: Array


@dataclass(eq=False, slots=True, repr=False)
class Fill(Node):
    value: Scalar


@dataclass(eq=False, slots=True, repr=False)
class View(Node):
    layout: Layout


@dataclass(eq=False, slots=True, repr=False)
class Map(Node):
    """A function of `codegen.functions` on each element."""

    function: str
    operands: tuple[Node | Scalar, ...]


@dataclass(eq=False, slots=True, repr=False)
class Gather(Map):
    """The element of a table, its second source, at each position. `shaping.take` keeps those within the table."""


@dataclass(eq=False, slots=True, repr=False)
class Reduce(Node):
    """Folds each run of `depth` elements into one: in order, or as 16 interleaved partial results."""

    function: str
    depth: int
    in_order: bool
    running: bool = False  # keeps the result after each element, not only after the last


@dataclass(eq=False, slots=True, repr=False)
class Matmul(Node):
    """[batch, rows, depth] times [batch, depth, columns], summed in float32.

    Depth is cut into runs of `run` terms, and each run into pairs, whose odd term is added first. That is the order
    of x86's bfloat16 dot product, and keeping to it everywhere gives the same bits everywhere. With a `unit`, the
    order and the roundings are the chip's instead.
    """

    rows: int
    depth: int
    columns: int
    run: int
    unit: MatrixUnit | None = None


@dataclass(eq=False, slots=True, repr=False)
class Scatter(Node):
    """Tables [group, count, width] after each row of updates [group, depth, width] went where its index says.

    The sources are those three: tables, indices, updates. `function` folds a row in; None overwrites.
    """

    function: str | None
    count: int
    depth: int
    width: int


@dataclass(eq=False, slots=True, repr=False)
class Assemble(Node):
    """Each source is written to its place. Together they cover every element once."""

    places: tuple[Layout, ...]


@dataclass(eq=False, slots=True, repr=False)
class HostCall(Node):
    """A Python function of arrays. It has no elements of its own; its results are `HostResult`s."""

    function: Callable[..., Sequence[Array]]
    operand_shapes: tuple[Shape, ...]


@dataclass(eq=False, slots=True, repr=False)
class HostResult(Node):
    index: int
    shape: Shape


def empty(dtype: DType) -> Node:
    return Fill(0, dtype, (), True, Scalar(dtype, 0))


def view(node: Node, layout: Layout) -> Node:
    size = layout.size
    if size == 0:
        return empty(node.dtype)
    if not layout.fits(node.size):
        raise ValueError("a view reaches outside its tensor")
    if isinstance(node, Fill):
        return Fill(size, node.dtype, (), True, node.value)
    if isinstance(node, View) and (composed := compose(layout, node.layout)):
        node, layout = node.sources[0], composed
    if size == node.size and layout.is_contiguous:
        return node
    if layout not in node.derived:
        node.derived[layout] = View(size, node.dtype, (node,), node.static, layout)
    return node.derived[layout]


def mapped(function: str, dtype: DType, *operands: Node | Scalar) -> Node:
    sources = tuple([operand for operand in operands if isinstance(operand, Node)])
    first, key = sources[0], (function, dtype, operands)
    if first.size == 0:
        return empty(dtype)
    if key not in first.derived:
        static = all(source.static for source in sources)
        first.derived[key] = Map(first.size, dtype, sources, static, function, operands)
    return first.derived[key]


def assembled(size: int, dtype: DType, parts: Iterable[tuple[Node, Layout]]) -> Node:
    filled = [part for part in parts if part[0].size]
    if len(filled) <= 1:
        return filled[0][0] if filled else empty(dtype)
    sources, places = zip(*filled, strict=True)
    return Assemble(size, dtype, sources, all(source.static for source in sources), places)


def in_dependency_order(roots: Sequence[Node], sources_of: Callable[[Node], Sequence[Node]]) -> list[Node]:
    """All that `roots` need, depth first, so that a value is computed shortly before its first use."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(roots)]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            pending += [(source, False) for source in reversed(sources_of(node))]
    return order
