"""Turns each stored node into stages: what one kernel computes, from which memory and into which."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ttbin.kernels.fusion import Fused
from ttbin.kernels.graph import (
    Assemble,
    Fill,
    Gather,
    HostCall,
    HostResult,
    Map,
    Matmul,
    Node,
    Reduce,
    Scalar,
    Scatter,
    View,
)
from ttbin.kernels.layout import Layout, compose, lane_stride, split
from ttbin.kernels.packing import PackedOperands
from ttbin.kernels.specs import Expression, Step, in_whole_vectors
from ttbin.model.tensor import DType


class Region(NamedTuple):
    """Elements in the memory of a stored node. The layout is in bytes."""

    node: Node
    dtype: DType
    layout: Layout

    @staticmethod
    def of(node: Node, layout: Layout) -> "Region":
        itemsize = node.dtype.bits // 8
        factors = tuple([(size, stride * itemsize) for size, stride in layout.factors])
        return Region(node, node.dtype, Layout(layout.offset * itemsize, factors))


@dataclass(frozen=True, slots=True)
class Fold:
    """The sums that a stage starts from. A reduction's term loads `regions`; a product's are its two operands."""

    node: Reduce | Matmul | Scatter
    regions: tuple[Region, ...]
    term: Expression = ()
    operands: PackedOperands | None = None

    @property
    def step(self) -> Step:
        node = self.node
        is_plain_product = isinstance(node, Matmul) and not node.unit
        narrow = is_plain_product and all(source.dtype is DType.BFLOAT16 for source in node.sources)
        return Step("folded", node.dtype, (), int(narrow))


@dataclass(frozen=True, slots=True)
class Stage:
    output: Region
    value: Expression  # its loads count from 0 in `regions`
    regions: tuple[Region, ...]
    fold: Fold | None = None

    @property
    def reads(self) -> tuple[Region, ...]:
        return self.regions + self.fold.regions if self.fold else self.regions

    @property
    def writes(self) -> tuple[Node, ...]:
        return (self.output.node,)

    @property
    def static(self) -> bool:
        return self.output.node.static


@dataclass(frozen=True, slots=True)
class HostStage:
    call: HostCall
    reads: tuple[Region, ...]
    writes: tuple[HostResult, ...]

    @property
    def static(self) -> bool:
        return self.call.static


def _follow_views(node: Node, layout: Layout, stored: Collection[Node]) -> tuple[Node, Layout]:
    while isinstance(node, View) and node not in stored:
        composed = compose(layout, node.layout)
        assert composed, "fusion stores the views that do not compose"
        node, layout = node.sources[0], composed
    return node, layout


class _ExpressionWriter:
    def __init__(self, stored: Collection[Node]) -> None:
        self._stored = stored
        self._seen: dict[tuple[Node, Layout], int] = {}
        self.steps: list[Step] = []
        self.regions: list[Region] = []

    def _add(self, step: Step) -> int:
        self.steps.append(step)
        return len(self.steps) - 1

    def _load(self, region: Region, function: str = "load", *operands: int) -> int:
        self.regions.append(region)
        return self._add(Step(function, region.dtype, operands, len(self.regions) - 1))

    def read(self, node: Node | Scalar, layout: Layout) -> int:
        if isinstance(node, Scalar):
            return self._add(Step("literal", node.dtype, (), node.bits))
        key = node, layout = _follow_views(node, layout, self._stored)
        if key not in self._seen:
            self._seen[key] = (
                self._load(Region.of(node, layout)) if node in self._stored else self.compute(node, layout)
            )
        return self._seen[key]

    def compute(self, node: Node, layout: Layout) -> int:
        if isinstance(node, View):
            return self.read(node.sources[0], node.layout)
        if isinstance(node, Fill):
            return self.read(node.value, layout)
        assert isinstance(node, Map)
        if isinstance(node, Gather):
            position, (table,) = self.read(node.sources[0], layout), _in_memory(node.sources[1:], self._stored)
            everywhere = Layout.strided([layout.size], [0], table.layout.offset)
            return self._load(table._replace(layout=everywhere), "gather", position)
        if node.function == "pair":
            (even, first), (odd, second) = (_follow_views(source, layout, self._stored) for source in node.sources)
            if even is odd and even in self._stored and second == first._replace(offset=first.offset + 1):
                return self._load(Region.of(even, first)._replace(dtype=node.dtype))  # they share a word already
        return self._add(Step(node.function, node.dtype, tuple([self.read(each, layout) for each in node.operands])))


def _stages_of(node: Node, fused: Fused, stored: Collection[Node]) -> list[Stage]:
    def written(
        method: Callable[[_ExpressionWriter, Node, Layout], int], of: Node
    ) -> tuple[Expression, tuple[Region, ...]]:
        writer = _ExpressionWriter(stored)
        method(writer, of, Layout.identity(of.size))
        return tuple(writer.steps), tuple(writer.regions)

    if isinstance(node, Assemble):
        parts = zip(node.sources, node.places, strict=True)
        return [Stage(Region.of(node, place), *written(_ExpressionWriter.read, source)) for source, place in parts]
    output = Region.of(node, Layout.identity(node.size))
    if isinstance(node, Map | View | Fill):
        return [Stage(output, *written(_ExpressionWriter.compute, node))]
    if isinstance(node, Scatter):  # a copy of the tables, which a second kernel then changes
        changing = Fold(node, (output, *_in_memory(node.sources[1:], stored)))
        return [Stage(output, *written(_ExpressionWriter.read, node.sources[0])), Stage(output, (), (), changing)]
    if isinstance(node, Reduce):
        term, regions = written(_ExpressionWriter.read, node.sources[0])
        fold = Fold(node, regions, term)
    elif isinstance(node, Matmul):
        operands = fused.operands[node]
        fold = Fold(node, _in_memory((operands.left, operands.panels), stored), operands=operands)
    else:
        return []
    return [Stage(output, (fold.step,), (), fold)]


def _in_memory(nodes: Sequence[Node], stored: Collection[Node]) -> tuple[Region, ...]:
    return tuple(Region.of(*_follow_views(node, Layout.identity(node.size), stored)) for node in nodes)


def _suits(region: Region, node: Reduce | Matmul) -> bool:
    """Whether a fold's kernel can reach this region with whole vectors as it finishes."""
    if isinstance(node, Reduce):
        return not node.running or split(region.layout.factors, node.depth) is not None
    parts = split(region.layout.factors, node.columns)
    return parts is not None and in_whole_vectors(parts[1]) and lane_stride(parts[1]) in (0, region.dtype.bits // 8)


def _as_ending(stage: Stage, index: int, fold: Fold) -> Stage | None:
    """`stage` as the end of `fold`'s kernel, in that kernel's order, given that region `index` reads the fold."""
    read, node = stage.regions[index].layout, fold.node
    in_elements = Layout(read.offset // 4, tuple((size, stride // 4) for size, stride in read.factors))
    inverse = in_elements.inverse() if in_elements.size == node.size else None
    if inverse is None or isinstance(node, Scatter) or stage.static != node.static:
        return None
    regions = []
    for region in (stage.output, *stage.regions[:index], *stage.regions[index + 1 :]):
        layout = compose(inverse, region.layout)
        if layout is None or not _suits(reordered := region._replace(layout=layout), node):
            return None
        regions.append(reordered)

    def renumbered(step: Step) -> Step:
        if not step.has_pointer or step.literal < index:
            return step
        return fold.step if step.literal == index else step._replace(literal=step.literal - 1)

    return replace(
        stage, output=regions[0], value=tuple(map(renumbered, stage.value)), regions=tuple(regions[1:]), fold=fold
    )


def _join_endings(stages: list[Stage | HostStage], roots: Sequence[Node]) -> list[Stage | HostStage]:
    """Let each reduction and product finish with the elementwise stage that alone reads it."""
    readers = Counter([*roots, *(region.node for stage in stages for region in stage.reads)])
    joined: dict[int, Stage | HostStage] = {}
    folds: dict[Node, tuple[int, Fold]] = {}
    for position, stage in enumerate(stages):
        joined[position] = stage
        if isinstance(stage, HostStage):
            continue
        if stage.fold:
            if readers[stage.fold.node] == 1:
                folds[stage.fold.node] = position, stage.fold
            continue
        candidates = [
            (*folds[region.node], index) for index, region in enumerate(stage.regions) if region.node in folds
        ]
        for earlier, fold, index in sorted(candidates, key=lambda candidate: -candidate[0]):
            if ending := _as_ending(stage, index, fold):
                joined[position] = ending
                del joined[earlier]
                break
    return list(joined.values())


def make_stages(fused: Fused, roots: Sequence[Node], fuse: bool) -> list[Stage | HostStage]:
    stored = set(fused.stored)
    results: dict[Node, list[HostResult]] = {}
    for node in fused.stored:
        if isinstance(node, HostResult):
            results.setdefault(node.sources[0], []).append(node)
    stages: list[Stage | HostStage] = []
    for node in fused.stored:
        if isinstance(node, HostCall):
            stages.append(HostStage(node, _in_memory(node.sources, stored), tuple(results.get(node, ()))))
        elif node.size:
            stages += _stages_of(node, fused, stored)
    return _join_endings(stages, roots) if fuse else stages
