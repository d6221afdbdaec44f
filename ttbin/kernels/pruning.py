"""Moves slices towards the inputs, so that what they drop is never computed.

A model that returns only its last positions, or its class token, then runs its last layer on those rows alone.
"""

from collections.abc import Sequence
from dataclasses import replace

from ttbin.kernels import graph
from ttbin.kernels.graph import Gather, Map, Matmul, Node, Reduce, View
from ttbin.kernels.layout import Layout, compose, simplified, split

_Selection = Layout | None  # the elements that are wanted of a node, or None for all


def _whole_rows(rows: Layout, length: int) -> Layout:
    factors = ((size, stride * length) for size, stride in rows.factors)
    return Layout(rows.offset * length, simplified((*factors, (length, 1))))


def _selected_rows(selection: Layout, length: int) -> Layout | None:
    """The rows of that length which a selection takes, if it takes each one whole."""
    parts = split(selection.factors, length) if selection.size % length == 0 else None
    if parts is None:
        return None
    rows = Layout(selection.offset // length, tuple((size, stride // length) for size, stride in parts[0]))
    return rows if _whole_rows(rows, length) == selection else None


def _reads(node: Node, selection: _Selection) -> list[_Selection] | None:
    """What these elements of a node need of each source. None if the node can only be computed whole."""
    if isinstance(node, View):
        layout = compose(selection, node.layout) if selection else node.layout
        return [layout] if layout else None
    if selection is None:
        return [None] * len(node.sources)
    if isinstance(node, Map) and not isinstance(node, Gather):
        return [selection] * len(node.sources)
    if isinstance(node, Reduce) and not node.running:
        return [_whole_rows(selection, node.depth)]
    if isinstance(node, Matmul) and not node.unit and node.size == node.rows * node.columns:
        rows = _selected_rows(selection, node.columns)
        return [_whole_rows(rows, node.depth), None] if rows else None
    return None


def _worthwhile(node: Node, read: _Selection) -> _Selection:
    selection = read.without_repeats()[0] if read and not node.static else None
    return selection if selection and 2 * selection.size <= node.size else None


def _rebuilt(node: Node, size: int, sources: tuple[Node, ...]) -> Node:
    if isinstance(node, View):
        return sources[0]
    changed = replace(node, size=size, sources=sources, derived={})
    if isinstance(changed, Map):
        in_turn = iter(sources)
        changed.operands = tuple([next(in_turn) if isinstance(each, Node) else each for each in changed.operands])
    elif isinstance(changed, Matmul) and size != node.size:
        changed.rows = size // changed.columns
    return changed


def pruned(roots: Sequence[Node]) -> list[Node]:
    """Nodes with the bits of `roots`. A node shrinks if all its readers want the same small part of it."""
    order = graph.in_dependency_order(roots, lambda node: node.sources)
    wanted: dict[Node, _Selection] = dict.fromkeys(roots)
    reads: dict[Node, list[_Selection]] = {}
    for node in reversed(order):
        if (own := _reads(node, wanted[node])) is None:
            wanted[node], own = None, _reads(node, None)
        reads[node] = own or []
        for source, read in zip(node.sources, reads[node], strict=True):
            selection = _worthwhile(source, read)
            wanted[source] = selection if wanted.get(source, selection) == selection else None

    new: dict[Node, Node] = {}

    def part(source: Node, read: _Selection) -> Node:
        layout = read.without_repeats()[1] if read and wanted[source] else read
        return graph.view(new.get(source, source), layout) if layout else new.get(source, source)

    for node in order:
        selection = wanted[node]
        if selection or any(source in new for source in node.sources):
            sources = tuple(map(part, node.sources, reads[node]))
            new[node] = _rebuilt(node, selection.size if selection else node.size, sources)
    return [new.get(root, root) for root in roots]
