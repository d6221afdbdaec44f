"""What an analysis of accuracy found, as data."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ttbin.analysis.accuracy.distance import Distance, Tally
from ttbin.analysis.accuracy.shadowing import Trail
from ttbin.model.locations import describe_location
from ttbin.ops.exact.optimism import is_optimistic
from ttbin.ops.numerics import Numerics
from ttbin.runtime.comparison import Comparison

STANDS_OUT = 2.0**-7  # twice the most that rounding a result to bfloat16 can lose
_NEGLIGIBLE = 0.002  # of the outputs' error


@dataclass(slots=True)
class OpAccuracy:
    label: str  # what chooses it: "12", or "main_const_eval_0/2"
    name: str
    source: str  # "jit(f)/add model.py:3"
    location: str
    alone: Distance | None  # both sides had the device's operands; None for a loop, a branch or a CPU call
    accumulated: Distance  # each side had its own
    is_nested: bool  # it is in a loop or a branch, and `accumulated` counts from the start of one trip
    is_optimistic: bool  # the chip loses more than twice what is shown
    effect: float | None = None  # the outputs' error if this op alone had any; None if that was not measured


@dataclass(frozen=True, slots=True)
class Oddity:
    kind: Literal["nan", "inf"]
    op: str | None  # its label; None for an input
    input: int | None = None
    in_reference: bool = True  # then it is not a matter of precision


@dataclass(slots=True)
class Accuracy:
    file: str
    program: str
    numerics: Numerics
    pcc: float
    outputs: list[Comparison]  # against the reference
    ops: dict[str, OpAccuracy]  # by label, in the order in which they first ran
    contributors: list[str]  # the labels of the ops that lose anything by themselves, worst first
    first_under: str | None  # the first op whose accumulated result is under the threshold
    lasting_from: str | None  # the first from which results stay under it, all the way to an output that fails
    oddities: list[Oddity]  # the first NaN and the first infinity, and the first of each that the reference lacks
    changed: list[str] = field(default_factory=list)  # by `what_if`
    unchanged_outputs: list[Comparison] | None = None  # without `what_if`
    golden_problems: list[str] | None = None  # None if there was nothing to expect
    reference_problems: list[str] | None = None  # those of the reference, if the device's numbers have some

    @property
    def cause(self) -> Literal["graph", "precision"] | None:
        """The graph is at fault if float32 misses the goldens too. None if nothing fails."""
        if self.reference_problems:
            return "graph"
        return "precision" if self.golden_problems or any(each.problem for each in self.outputs) else None


def measured_ops(trails: Iterable[Trail], numerics: Numerics) -> dict[str, OpAccuracy]:
    ran = sorted((trail for trail in trails if trail.turn is not None), key=lambda trail: trail.turn or 0)
    return {
        trail.site.label: OpAccuracy(
            trail.site.label,
            trail.op.name,
            describe_location(trail.op.location),
            trail.op.location,
            None if trail.op.callees else (trail.alone or Tally()).distance(),
            (trail.accumulated or Tally()).distance(),
            trail.is_nested,
            bool(trail.alone) and is_optimistic(trail.op, numerics),
        )
        for trail in ran
    }


def own_error(op: OpAccuracy) -> float:
    return op.alone.error if op.alone else 0.0


def outstanding(ops: Iterable[OpAccuracy]) -> list[list[OpAccuracy]]:
    """The ops that lose more than rounding explains, worst first. Those of one kind and source line are together."""
    groups: dict[tuple[str, str], list[OpAccuracy]] = {}
    for op in sorted(ops, key=own_error, reverse=True):
        if own_error(op) > STANDS_OUT:
            groups.setdefault((op.name, op.location or op.label), []).append(op)
    return list(groups.values())


def ranked(ops: Mapping[str, OpAccuracy], output_error: float) -> list[str]:
    """Ops that make NaN or infinity, then those that stand out by their effect, then the rest by their own error.

    An op whose result cancels to nearly nothing has a huge relative error, and often no effect. Such ops come last.
    """
    effects: dict[str, float] = {}
    for worst, *others in outstanding(ops.values()):
        if worst.effect is not None:
            effects[worst.label] = worst.effect
            for op in others:  # taken to pass on their errors as the worst of their kind does
                effects[op.label] = worst.effect * own_error(op) / own_error(worst) if op.effect is None else op.effect

    def rank(op: OpAccuracy) -> tuple[int, float]:
        if op.alone and op.alone.broken:
            return 2, 0.0
        if (effect := effects.get(op.label)) is None:
            return 0, own_error(op)
        return -1 if effect < _NEGLIGIBLE * output_error else 1, effect

    losing = [op for op in ops.values() if op.alone and (op.alone.error or op.alone.broken)]
    return [op.label for op in sorted(losing, key=rank, reverse=True)]


def lasting_from(failing: Iterable[Trail | None], ops: Mapping[str, OpAccuracy], pcc: float) -> str | None:
    """Walks back from the ops that make the failing outputs, through results that are under the threshold."""
    reached: set[str] = set()
    pending = [trail for trail in failing if trail]
    while pending:
        trail = pending.pop()
        label = trail.site.label
        if label not in reached and label in ops and ops[label].accumulated.is_under(pcc):
            reached.add(label)
            pending += trail.sources
    return next((label for label in ops if label in reached), None)


def _passes_on_infinity(trail: Trail) -> bool:
    """Infinite constants are deliberate: masks, and the start of a maximum. So is what carries them along."""
    is_constant = all(isinstance(value.type, str) for value in trail.op.operands)
    return is_constant or any(each.accumulated and "inf" in each.accumulated.oddities for each in trail.sources)


def _first(trails: Sequence[Trail], kind: str) -> str | None:
    having = [each for each in trails if kind in each.oddities and not (kind == "inf" and _passes_on_infinity(each))]
    return min(having, key=lambda each: each.oddities[kind]).site.label if having else None


def first_oddities(trails: Sequence[Trail]) -> list[Oddity]:
    found = []
    for kind in ("nan", "inf"):
        first, first_new = _first(trails, kind), _first(trails, f"new {kind}")
        if first and first != first_new:
            found.append(Oddity(kind, first))
        if first_new:
            found.append(Oddity(kind, first_new, in_reference=False))
    return found
