"""Computes the reference beside the device's numbers, in one graph, and compares them after each op.

An op is lowered three times: as the device runs it, in float32 on the device's operands ("alone"), and in float32 on
the reference's operands ("accumulated"). The graph frees each tensor after its last use, as in any run.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count

from ttbin.analysis.accuracy.distance import Tally
from ttbin.analysis.accuracy.streams import Operands, Shards, Stream, pairs, unwidened, widened, written
from ttbin.analysis.accuracy.what_if import Change
from ttbin.kernels.graph import Assemble, Node, View
from ttbin.kernels.tensor import Tensor
from ttbin.model.program import Op
from ttbin.ops.call import Call, Slot, shards_in
from ttbin.ops.numerics import Numerics
from ttbin.runtime.lowering import Observer, Slots
from ttbin.runtime.plan import Output
from ttbin.runtime.watching import Site, SiteFinder
from ttbin.tensors.dtypes import Array

# Their functions are graphs of their own. The reference runs them whole, and so takes its own decisions.
_NESTING = ("ttcore.while_loop", "ttcore.case")


@dataclass(eq=False, slots=True)
class Trail:
    """What was measured at one op."""

    site: Site
    op: Op  # as it ran, which `what_if` may have changed
    is_nested: bool  # in a loop or a branch, where errors accumulate from the start of its function only
    alone: Tally | None = None  # None if it cannot lose anything
    accumulated: Tally | None = None  # None if nothing can have been lost so far
    sources: set["Trail"] = field(default_factory=set)
    turn: int | None = None  # when it first ran, among all ops
    oddities: dict[str, int] = field(default_factory=dict)  # the turn at which each of the tally's first showed


def _origins(nodes: Iterable[Node], known: frozenset[Node] = frozenset()) -> frozenset[Node]:
    """The nodes of which these are views. Given `known` ones, a concatenation of those is looked through too."""
    found, pending = set(), list(nodes)
    while pending:
        node = unwidened(pending.pop())
        if isinstance(node, View) or (known and isinstance(node, Assemble) and node not in known):
            pending += node.sources
        else:
            found.add(node)
    return frozenset(found)


def _only_moves(operands: Operands, results: Iterable[Slot]) -> bool:
    given = _origins(shard.node for shards in operands for shard in shards or ())
    return _origins((shard.node for slot in results for shard in slot.shards), given) <= given


class Shadow(Observer):
    """`last` is an op that is given the program's outputs. Once that has run, `outputs` are the reference's."""

    def __init__(self, sites: Iterable[Site], changes: Mapping[str, Change], last: Op) -> None:
        self._site_of = SiteFinder(sites)
        self._changes, self._last = changes, last
        self._streams: dict[Numerics, Stream] = {}
        self._before: list[tuple[Op, Operands]] = []
        self._references: dict[Shards, Shards] = {}
        self._makers: dict[Shards, Trail] = {}
        self._turns = count()
        self.trails: dict[str, Trail] = {}
        self.outputs: list[Output] = []
        self.output_makers: list[Trail | None] = []

    def _stream(self, call: Call, numerics: Numerics = Numerics.REFERENCE) -> Stream:
        if numerics not in self._streams:
            self._streams[numerics] = Stream(call, numerics)
        return self._streams[numerics]

    def _reference(self, shards: Shards) -> Shards:
        return self._references.get(shards) or widened(shards)

    def _is_exact(self, shards: Shards | None) -> bool:
        return shards not in self._makers or self._makers[shards].accumulated is None

    def before(self, call: Call, operands: Slots) -> None:
        self._before.append((call.op, shards_in(operands)))

    def after(self, call: Call, operands: Slots, results: Slots) -> None:
        op, given = self._before.pop()
        if op is self._last:
            self._keep_outputs(call, [slot for slot in operands if slot])
        site = self._site_of(call)
        is_call = op.callees and not op.is_cpu_call and op.name not in _NESTING  # its function's ops stand for it
        if site and not is_call and (made := written(operands, given, results)):
            self._follow(call, site, operands, given, made)

    def _follow(self, call: Call, site: Site, slots: Slots, given: Operands, made: Mapping[int, Slot]) -> None:
        change, is_nested = self._changes.get(site.label), any(op.name in _NESTING for op, _ in self._before)
        trail = self.trails.setdefault(site.label, Trail(site, change.op if change else site.op, is_nested))
        trail.sources.update(self._makers[shards] for shards in given if shards in self._makers)
        references = [shards and self._reference(shards) for shards in given]
        if change:
            given = change.operands(given, references)
            changed = change.lowered(self._stream(call, call.numerics), slots, given)
            for position, slot in made.items():
                slot.shards = changed[position] or ()
        accumulated = self._stream(call).again(site.op, slots, references)
        inexact = [shards for shards in given if shards and not self._is_exact(shards)]
        sides = [accumulated]
        if site.op.name == "ttnn.empty" or _only_moves(given, made.values()):
            sides *= bool(inexact) and not self._borrows(call, trail, inexact[0])
        elif not site.op.callees:
            own = [widened(new) if new and new in inexact else old for new, old in zip(given, references, strict=True)]
            sides.append(self._stream(call).again(site.op, slots, own) if inexact else accumulated)
            trail.alone = trail.alone or Tally()
        if sides:
            trail.accumulated = trail.accumulated or Tally()
        devices = []
        for position, slot in made.items():
            self._references[slot.shards], self._makers[slot.shards] = accumulated[position] or (), trail
            devices += pairs(slot.shards, *(side[position] or () for side in sides)) if sides else []
        self._measure(call, trail, devices)

    def _borrows(self, call: Call, trail: Trail, shards: Shards) -> bool:
        """A reshape, a permutation or a transfer can share its source's tally, if that is of one tensor in one run."""
        source, op = self._makers[shards], trail.op
        sizes = [value.spec.size for value in (*op.operands, *op.results) if not isinstance(value.type, str)]
        runs_once = len(call.context.callers) == 1 and source.site.function == trail.site.function
        if runs_once and len(shards) == len(source.op.results) == 1 and sizes == [shards[0].size] * 2:
            trail.accumulated = source.accumulated
        return trail.accumulated is source.accumulated

    def _measure(self, call: Call, trail: Trail, devices: Sequence[Sequence[Tensor]]) -> None:
        def measure(*arrays: Array) -> list[Array]:
            turn = next(self._turns)
            trail.turn = turn if trail.turn is None else trail.turn
            remaining = iter(arrays)
            for sides in devices:
                got, *wanted = (next(remaining) for _ in sides)
                for tally, want in zip((trail.accumulated, trail.alone), wanted, strict=False):
                    assert tally
                    tally.add(got, want)
            if trail.accumulated and devices:
                trail.oddities = dict.fromkeys(trail.accumulated.oddities, turn) | trail.oddities
            return []

        tensors = [Tensor(unwidened(each.node), each.shape) for sides in devices for each in sides]
        call.on_host(measure, *tensors, results=[], effect=True)

    def _keep_outputs(self, call: Call, slots: Sequence[Slot]) -> None:
        self.output_makers = [self._makers.get(slot.shards) for slot in slots]
        references = [Slot(self._reference(slot.shards), slot.whole) for slot in slots]
        by_output = [[slot.on(device) for device in range(1 if slot.whole else call.devices)] for slot in references]

        def keep(*arrays: Array) -> list[Array]:
            remaining = iter(arrays)
            kept = [[next(remaining).copy() for _ in shards] for shards in by_output]
            self.outputs = [shards if shards[1:] else shards[0] for shards in kept]
            return []

        call.on_host(keep, *(shard for shards in by_output for shard in shards), results=[], effect=True)
