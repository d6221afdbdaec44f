"""Decides which nodes are stored in memory. The rest are computed inside the kernels that read them.

A view is folded into its reader's indexing, and an elementwise node into its reader's expression if that is its only
use. Fusion changes no bits: each rounding is a node of its own, and no sum is reordered.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ttbin.kernels.graph import Assemble, Fill, Gather, Map, Matmul, Node, Reduce, Scatter, View, in_dependency_order
from ttbin.kernels.layout import Layout, compose, split
from ttbin.kernels.packing import PackedOperands, pack
from ttbin.kernels.specs import in_whole_vectors
from ttbin.kernels.target import Target
from ttbin.model.tensor import DType

_MOST_FUSED = 96  # nodes in one kernel: compile time grows faster than their number


@dataclass(eq=False, slots=True)
class _Reader:
    """A kernel's loop over one operand."""

    static: bool
    accepts: Callable[[Layout], bool] = lambda layout: True
    room: int = _MOST_FUSED  # how many more nodes it can compute by itself


_Uses = dict[tuple[_Reader, Layout], None]  # an ordered set


@dataclass(frozen=True, slots=True)
class Fused:
    stored: list[Node]  # each after all that it reads
    operands: dict[Matmul, PackedOperands]


def _reads_terms(node: Reduce) -> Callable[[Layout], bool]:
    def accepts(layout: Layout) -> bool:
        parts = split(layout.factors, node.depth)
        return parts is not None and (node.in_order or in_whole_vectors(parts[1]))

    return accepts


def _reads_rows(node: Matmul) -> Callable[[Layout], bool]:
    def accepts(layout: Layout) -> bool:
        row = split(layout.factors, node.depth)
        run = row and split(row[1], node.run)
        return run is not None and Layout(0, run[1]).is_contiguous

    return accepts


def _whole_reader(node: Node) -> _Reader:
    return _Reader(node.static, lambda layout: layout.is_contiguous, room=0)


def _own_reads(node: Node, sources: Sequence[Node]) -> list[tuple[Node, _Reader, Layout]]:
    """What the kernel of a stored node reads."""
    if isinstance(node, View):
        return [(sources[0], _Reader(node.static), node.layout)]
    if isinstance(node, Map):
        readers = [_Reader(node.static)] * len(sources)
    elif isinstance(node, Assemble):
        readers = [_Reader(node.static) for _ in sources]
    elif isinstance(node, Reduce):
        readers = [_Reader(node.static, _reads_terms(node))]
    else:
        readers = [_whole_reader(node) for _ in sources]
        if isinstance(node, Matmul):
            readers[0].accepts = _reads_rows(node)
        elif isinstance(node, Scatter):
            readers[0] = _Reader(node.static)
    return [(source, reader, Layout.identity(source.size)) for source, reader in zip(sources, readers, strict=True)]


def _costs_nothing(node: Node) -> bool:
    widens = isinstance(node, Map) and node.function == "cast" and node.sources[0].dtype is DType.BFLOAT16
    return isinstance(node, Fill) or (widens and node.dtype is DType.FLOAT32)


def _passed_on(node: Node, uses: _Uses, fuse: bool) -> _Uses | None:
    """The uses that a node's sources get if it is not stored, or None if it must be."""
    if isinstance(node, View):
        through: _Uses = {}
        for reader, layout in uses:
            composed = compose(layout, node.layout)
            if composed is None or not reader.accepts(composed):
                return None
            through[reader, composed] = None
        return through
    if _costs_nothing(node):
        return uses if all(reader.room for reader, _ in uses) else None
    if not (fuse and isinstance(node, Map) and len(uses) == 1):
        return None
    ((reader, layout),) = uses
    repeated = layout.size > node.size or any(stride == 0 for _, stride in layout.factors)
    if repeated or reader.room <= 1 or reader.static != node.static:
        return None
    reader.room -= 1
    return uses


def fuse_graph(roots: Sequence[Node], target: Target, fuse: bool) -> Fused:
    operands: dict[Matmul, PackedOperands] = {}

    def sources_of(node: Node) -> Sequence[Node]:
        if not isinstance(node, Matmul):
            return node.sources
        if node not in operands:
            operands[node] = pack(node, target)
        return operands[node].left, operands[node].panels

    order, wanted, stored = in_dependency_order(roots, sources_of), set(roots), []
    uses: dict[Node, _Uses] = {node: {} for node in order}
    for node in reversed(order):
        own_uses, sources = uses.pop(node), sources_of(node)
        if isinstance(node, Gather):
            *sources, table = sources
            uses[table][_whole_reader(node), Layout.identity(table.size)] = None
        passed = None if node in wanted else _passed_on(node, own_uses, fuse)
        if passed is not None:
            for source in sources:
                uses[source].update(passed)
        else:
            stored.append(node)
            for source, reader, layout in _own_reads(node, sources):
                uses[source][reader, layout] = None
    return Fused(stored[::-1], operands)
