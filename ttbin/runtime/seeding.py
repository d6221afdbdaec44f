"""Seeded inputs that suit their use, which is read off the program's graph."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ttbin.kernels.arena import require_memory
from ttbin.kernels.graph import (
    Assemble,
    HostCall,
    HostResult,
    Map,
    Matmul,
    Node,
    Reduce,
    Scalar,
    View,
    in_dependency_order,
)
from ttbin.model.binary import Binary
from ttbin.model.program import Program
from ttbin.model.tensor import TensorSpec
from ttbin.ops import mesh
from ttbin.ops.families.indexing import slice_extents
from ttbin.ops.families.traces import in_running_order
from ttbin.runtime.options import Init, Options
from ttbin.runtime.plan import Output, Plan
from ttbin.runtime.prepared import CONVERSIONS
from ttbin.runtime.splitting import input_grids
from ttbin.tensors.dtypes import Array, numpy_dtype

_SMALL_INTEGERS = 8  # where nothing says more: these are often counts, masks or shifts
_POOL = 1 << 16
_Source = Callable[[int, int], Array]  # the values from a position on, and how many


@dataclass(slots=True)
class _Use:
    limit: int | None = None  # it indexes something this long
    positive: bool = False  # it is a variance, a divisor, or the like
    terms: int = 1  # it is a weight in sums this long


def _only_moves(node: Node) -> bool:
    """Whether a node has the values of one source, perhaps rounded."""
    if isinstance(node, Map):
        return node.function in ("cast", "bitcast") or (node.function == "and" and len(node.sources) == 1)
    return isinstance(node, View | Assemble | HostResult) or (isinstance(node, HostCall) and len(node.sources) == 1)


def _keeps_sign(node: Node) -> bool:
    if isinstance(node, Map) and node.function in ("add", "multiply", "divide"):
        return len(set(node.sources)) == len(node.sources)  # a square is positive whatever it is given
    return _only_moves(node)


def _needs_positive(node: Node) -> list[Node]:
    position = {"sqrt": 0, "log": 0, "log1p": 0, "power": 0, "divide": 1, "fmod": 1}
    operand = node.operands[position[node.function]] if isinstance(node, Map) and node.function in position else None
    return [operand] if isinstance(operand, Node) else []


def _passes_indices(node: Node) -> bool:
    return not isinstance(node, Matmul | Reduce)


def _index_limits(plan: Plan) -> list[tuple[Node, int]]:
    """The tightest first. A clamp on the way counts: the compiler clamps each coordinate of a flattened index."""
    limits = [(indices.node, limit) for indices, limit in plan.lowering.index_limits]
    for node in in_dependency_order([node for node, _ in limits], lambda node: node.sources * _passes_indices(node)):
        if isinstance(node, Map) and node.function == "minimum" and not node.dtype.is_float:
            limits += [(node, bound.bits + 1) for bound in node.operands if isinstance(bound, Scalar)]
    return sorted(limits, key=lambda entry: entry[1])


def _uses(plan: Plan) -> list[_Use]:
    uses = {tensor.node: _Use() for tensor in plan.inputs}
    fed: dict[Node, list[Node]] = {}  # where values enter and leave loops and branches
    for tensor, source in plan.lowering.links:
        fed.setdefault(tensor.node, []).append(source.node)

    def behind(starts: Iterable[Node], through: Callable[[Node], bool], seen: set[Node]) -> Iterator[_Use]:
        pending = list(starts)
        while pending:
            node = pending.pop()
            if node not in seen:
                seen.add(node)
                pending += fed.get(node) or (node.sources if through(node) else ())
                if node in uses:
                    yield uses[node]

    roots = [*plan.lowering.effects, *(shard.node for slot in plan.outputs for shard in slot.shards)]
    nodes = in_dependency_order(roots, lambda node: fed.get(node) or node.sources)
    seen: set[Node] = set()
    for indices, limit in _index_limits(plan):
        for use in behind([indices], _passes_indices, seen):
            use.limit = limit
    for use in behind([operand for node in nodes for operand in _needs_positive(node)], _keeps_sign, set()):
        use.positive = True
    for product in (node for node in nodes if isinstance(node, Matmul)):
        left, right = (list(behind([side], _only_moves, set())) for side in product.sources)
        for use in right or left:
            use.terms = max(use.terms, product.depth)
    return list(uses.values())


def _random_floats(rng: np.random.Generator, spec: TensorSpec, use: _Use) -> _Source:
    def draw(start: int, count: int) -> Array:
        values = rng.random(count, np.float32) + 0.5 if use.positive else rng.standard_normal(count, np.float32)
        return (values / math.sqrt(use.terms)).astype(numpy_dtype(spec.dtype))

    if spec.size <= 2 * _POOL:
        return draw
    # Picking from a pool is several times faster than drawing, and a large model has billions of weights.
    pool = draw(0, _POOL)
    return lambda _, count: pool.take(rng.bit_generator.random_raw(_POOL // 4).view(np.uint16)[:count], mode="wrap")


def _source(rng: np.random.Generator, options: Options, spec: TensorSpec, use: _Use) -> _Source:
    if options.init is Init.ARANGE:
        return lambda start, count: np.arange(start, start + count) % (use.limit or spec.size)
    if options.init is Init.ZEROS:
        return lambda _, count: np.zeros(count, bool)
    if options.init is Init.ONES:
        return lambda _, count: rng.integers(options.ones_density, size=count) == 0
    if spec.dtype.is_float and use.limit is None:
        return _random_floats(rng, spec, use)
    limit = min(max(use.limit or _SMALL_INTEGERS, 1), 1 << min(spec.dtype.bits, 31))
    return lambda _, count: rng.integers(use.positive and limit > 1, limit, count)


def _filled(spec: TensorSpec, source: _Source) -> Array:
    """In pieces, because NumPy makes its numbers 64 bits wide."""
    values = np.empty(spec.size, numpy_dtype(spec.dtype))
    for start in range(0, values.size, _POOL):
        values[start : start + _POOL] = source(start, min(_POOL, values.size - start))
    return values.reshape(spec.shape)


def _slice_bounds(program: Program, file: str) -> Iterator[tuple[int, int, list[int]]]:
    """Each pair of inputs that are the begins and the ends of a slice, with how far apart they must be."""
    numbers = {value.id: number for number, value in enumerate(program.inputs)}
    for op in in_running_order(program, file):
        given = [numbers.get(value.id) for value in op.operands]
        match given:
            case [int(number), *_] if op.name in CONVERSIONS:
                numbers.update((value.id, number) for value in op.results)
            case [_, int(begins), int(ends)] if op.name == "ttnn.slice_dynamic":
                attributes: Mapping[str, Any] = op.attributes
                yield begins, ends, slice_extents(op.results[0].shape, attributes.get("step"))


def seeded_inputs(binary: Binary, program: Program, options: Options, plan: Plan) -> list[Output]:
    """An input's values depend on the seed, its position, its use and how it is split.

    Only the ends of a slice depend on another input.
    """
    grids = input_grids(binary, program, options.split)
    specs = [value.spec for value in program.inputs]
    for number, grid in grids.items():
        specs[number] = replace(specs[number], shape=mesh.whole_shape(specs[number].shape, *grid))
    sizes = [spec.size * numpy_dtype(spec.dtype).itemsize for spec in specs]
    require_memory(sum(sizes), f"the inputs of {program.name}")
    wholes = [
        _filled(spec, _source(np.random.default_rng([options.seed, value.id]), options, spec, use))
        for value, spec, use in zip(program.inputs, specs, _uses(plan), strict=True)
    ]
    for begins, ends, extents in _slice_bounds(program, binary.name):
        wholes[ends].flat[:] = wholes[begins].reshape(-1, len(extents) or 1) + extents
    return [mesh.split(whole, *grids[at]) if at in grids else whole for at, whole in enumerate(wholes)]
