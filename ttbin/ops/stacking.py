"""Lowers an op once for all devices, where their tensors lie evenly spaced in one: a stack.

The op's definition sees a template, which is the first device's tensor. Each node that it makes is then made again with
a leading axis for the devices. Every element is computed by the same steps as on one device, so no bit changes.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ttbin.kernels import graph
from ttbin.kernels.graph import Node
from ttbin.kernels.layout import Factors, Layout, simplified
from ttbin.kernels.shaping import take
from ttbin.kernels.tensor import Tensor, arange
from ttbin.model.tensor import DType
from ttbin.tensors.dtypes import Array

_STACK = "stack"  # among a node's derived ones: the same for all devices, or the node itself if they all share it


class _Part(Tensor):
    """One device's tensor in a stack."""

    __slots__ = ("parts", "template")
    parts: tuple[Tensor, ...]
    template: Tensor


def _parts(template: Tensor, nodes: Sequence[Node]) -> tuple[Tensor, ...]:
    parts = tuple([_Part(node, template.shape) for node in nodes])
    for part in parts:
        part.parts, part.template = parts, template
    return parts


def _spacing(offsets: Sequence[int]) -> Factors | None:
    """Their distances from the first, if they make a grid of one or two axes."""
    step = offsets[1] - offsets[0]
    width = next((at for at, offset in enumerate(offsets) if offset != offsets[0] + at * step), len(offsets))
    rows, jump = len(offsets) // width, offsets[width % len(offsets)] - offsets[0]
    grid = [offsets[0] + row * jump + column * step for row in range(rows) for column in range(width)]
    return ((rows, jump), (width, step)) if grid == list(offsets) else None


def stacked(shards: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The same shards, as the parts of a stack if that takes no copy."""
    first, distinct = shards[0], list(dict.fromkeys(shards))
    views = [each.node for each in distinct if isinstance(each.node, graph.View) and each.shape == first.shape]
    if isinstance(first, _Part) or not 1 < len(views) == len(distinct):
        return shards
    (source,), layout = views[0].sources, views[0].layout
    if any(each.sources != (source,) or each.layout.factors != layout.factors for each in views):
        return shards
    if not (spacing := _spacing([each.layout.offset for each in views])):
        return shards
    # A copy, so that views of the template do not reach past it into `source`.
    template = graph.Map(first.size, first.dtype, (first.node,), source.static, "cast", (first.node,))
    template.derived[_STACK] = graph.view(source, Layout(layout.offset, simplified((*spacing, *layout.factors))))
    parts = dict(zip(distinct, _parts(Tensor(template, first.shape), views), strict=True))
    return tuple([parts[shard] for shard in shards])


def for_each(
    compute: Callable[..., Sequence[Tensor]], cases: Sequence[tuple[Tensor | None, ...]]
) -> Sequence[Sequence[Tensor]]:
    """`compute(*case)` for each case. It is called once if every operand is the same in all, or is a stack."""
    templates: list[Tensor | None] = []
    for operand in zip(*cases, strict=True) if cases[1:] else ():
        if isinstance(first := operand[0], _Part) and first.parts == operand:
            templates.append(first.template)
        elif operand.count(first) == len(cases):
            templates.append(first)
        else:
            templates = []
            break
    if not templates:
        return [compute(*case) for case in cases]
    if not (results := compute(*templates)):  # it has only effects, and the first device's are in place
        return [results, *(compute(*case) for case in cases[1:])]
    return list(zip(*[_on_all(result, len(cases)) for result in results], strict=True))


def _on_all(template: Tensor, count: int) -> tuple[Tensor, ...]:
    for node in graph.in_dependency_order([template.node], lambda node: () if _STACK in node.derived else node.sources):
        if _STACK not in node.derived:
            is_shared = all(source.derived[_STACK] is source for source in node.sources)
            node.derived[_STACK] = node if is_shared else _stack_of(node, count)
    stack, size = template.node.derived[_STACK], template.size
    if stack is template.node:
        return (template,) * count
    factors = Layout.identity(size).factors
    return _parts(template, [graph.view(stack, Layout(place * size, factors)) for place in range(count)])


def _repeated(layout: Layout, count: int, distance: int) -> Layout:
    return Layout(layout.offset, simplified(((count, distance), *layout.factors)))


def _stack_of(node: Node, count: int) -> Node:
    def spread(source: Node) -> Node:
        stack = source.derived[_STACK]
        return graph.view(source, _repeated(Layout.identity(source.size), count, 0)) if stack is source else stack

    size, first = count * node.size, node.sources[0]
    match node:
        case graph.View():
            return graph.view(spread(first), _repeated(node.layout, count, first.size))
        case graph.Gather(sources=(_, own)):
            table = own.derived[_STACK]
            starts = arange(count).astype(DType.UINT32).reshape(-1, 1) * (0 if table is own else own.size)
            return take(Tensor(table, (table.size,)), Tensor(spread(first), (count, first.size)) + starts).node
        case graph.Map():
            operands = [spread(each) if isinstance(each, Node) else each for each in node.operands]
            return graph.mapped(node.function, node.dtype, *operands)
        case graph.Assemble():
            places = [_repeated(place, count, node.size) for place in node.places]
            return graph.assembled(size, node.dtype, zip(map(spread, node.sources), places, strict=True))
        case graph.Matmul(sources=(_, right)) if (
            right.derived[_STACK] is right and first.size == node.rows * node.depth
        ):
            return replace(node, size=size, sources=(spread(first), right), rows=count * node.rows, derived={})
        case graph.HostCall():
            shared = [source.derived[_STACK] is source for source in node.sources]
            shapes = tuple([(1 if one else count, *own) for one, own in zip(shared, node.operand_shapes, strict=True)])
            sources = tuple([source.derived[_STACK] for source in node.sources])
            return replace(node, sources=sources, function=_looped(node, count), operand_shapes=shapes, derived={})
        case graph.HostResult():
            return replace(node, size=size, sources=(spread(first),), shape=(count, *node.shape), derived={})
    assert isinstance(
        node, graph.Matmul | graph.Reduce | graph.Scatter
    )  # their outermost axis is as long as it is given
    return replace(node, size=size, sources=tuple(map(spread, node.sources)), derived={})


def _looped(call: graph.HostCall, count: int) -> Callable[..., list[Array]]:
    def on_all(*stacks: Array) -> list[Array]:
        cases = ([each[place % len(each), ...] for each in stacks] for place in range(count))
        by_device = [list(map(np.array, call.function(*case))) for case in cases]  # the next call may reuse them
        return [np.stack(results) for results in zip(*by_device, strict=True)]

    return on_all
