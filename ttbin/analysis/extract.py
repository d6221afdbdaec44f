"""Cuts a stretch of ops out of a binary, with the values that they are given and those that they should give."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ttbin.analysis.hoist.choosing import is_bookkeeping
from ttbin.analysis.hoist.drafts import Draft
from ttbin.analysis.opening import open_session, planned
from ttbin.errors import Error
from ttbin.files import StrPath
from ttbin.model.attributes import Dense
from ttbin.model.binary import Binary, Golden, Origin, op_key, port_key
from ttbin.model.program import Op, Value
from ttbin.model.tensor import TensorSpec
from ttbin.ops.call import Call, shards_in
from ttbin.ops.numerics import Numerics
from ttbin.runtime.calls import reachable
from ttbin.runtime.lowering import Observer, Slots
from ttbin.runtime.plan import Output, shards_of
from ttbin.runtime.report import Report
from ttbin.runtime.session import Session, Tensors
from ttbin.runtime.watching import Selectors, Site, SiteFinder, select, sites
from ttbin.tensors.dtypes import Array, numpy_dtype

_INHERITED = ("inputs", "init", "seed", "split", "enable_golden", "disable_golden", "program_index")


@dataclass(frozen=True, slots=True)
class Extracted:
    binary: Binary  # its one public program has the ops, and its goldens have the inputs and outputs
    first: Site  # in the original
    last: Site
    inputs: list[str]  # what the original calls them: "%arg3", "%351"
    outputs: list[str]
    inherited: list[str]  # the keys of the goldens that come from the original's; the others are the reference's
    report: Report  # of a run of `binary`


def extract(
    binary: Binary | StrPath, ops: Selectors, inputs: Tensors | None = None, *, trip: int = 0, **options: Any
) -> Extracted:
    """`ops` are neighbours in one function: "351:407". If that runs more than once, `trip` says which time counts.

    The other keywords are those of `ttbin run` that say what is computed.
    """
    with open_session(binary, options | {"inputs": inputs}) as session:
        cut = _Cut(session, ops, trip)
        with planned(session, replace(session.program, outputs=()), session.supplied(inputs), [cut], "Running") as run:
            run()
        if not cut.has_run:
            times = "never run" if cut.trips == 0 else f"run {cut.trips} times, so there is no trip {trip}"
            raise Error(f"{session.binary.name}: with these inputs, the ops from {cut.sites[0].label} on {times}")
        small, outputs = _binary_of(cut, session)
        inherited = list(_inherited(session, cut, small, outputs))
    own = {name: value for name, value in options.items() if name not in _INHERITED}
    given = [cut.arrays[value.id] for value in cut.inputs]
    with open_session(small, own | {"numerics": Numerics.REFERENCE}) as reference:
        expected = reference.run(given)
    keys = list(dict.fromkeys(golden.key for golden in inherited))
    computed = [golden for golden in as_goldens("output", expected) if golden.key not in keys]
    small = replace(small, goldens=(*as_goldens("input", given), *computed, *inherited))
    with open_session(small, own) as check:
        names = ([cut.function.name_of(value) for value in side] for side in (cut.inputs, outputs))
        return Extracted(small, cut.sites[0], cut.sites[-1], next(names), next(names), keys, check.report())


class _Cut(Observer):
    """The chosen ops. As the whole program runs, it keeps what they take from outside."""

    def __init__(self, session: Session, ops: Selectors, trip: int) -> None:
        file, self.sites = session.binary.name, select(session.binary, session.program, ops)
        first, last = self.sites[0], self.sites[-1]
        if first.function != last.function or last.number - first.number >= len(self.sites):
            chosen = ", ".join(site.label for site in self.sites[:6]) + ", ..." * (len(self.sites) > 6)
            raise Error(f"{file}: the ops {chosen} are not one stretch of one function; give FIRST:LAST")
        if not isinstance(trip, int) or trip < 0:
            raise Error(f"trip is {trip!r}; it must be a whole number, at least 0")
        functions = {each.name: each for each in (*session.binary.programs, session.program)}
        self.function = functions[first.function]
        self.ops = _without_strays([site.op for site in self.sites])
        if all(map(is_bookkeeping, self.ops)):
            raise Error(f"{file}: the ops {first.label} to {last.label} compute nothing")
        made = {value.id for op in self.ops for value in op.results}
        self.outside = list({v.id: v for op in self.ops for v in op.operands if v.id not in made}.values())
        self.inputs = [value for value in self.outside if isinstance(value.type, TensorSpec)]
        self.arrays: dict[int, Output] = {}  # by the value's id
        self.written: dict[int, Value] = {}  # what the ops change in place
        self.trips, self._trip = 0, trip
        self._first_readers = {value.id: op for op in reversed(self.ops) for value in op.operands}
        own = {id(op) for op in self.ops}
        self._is_own = SiteFinder(site for site in self.sites if id(site.op) in own)
        self._before: list[Sequence[object]] = []

    @property
    def has_run(self) -> bool:
        return self.trips > self._trip

    def before(self, call: Call, operands: Slots) -> None:
        if not self._is_own(call):
            return
        self._before.append(shards_in(operands))
        if call.op is self.ops[0]:
            call.on_host(self._count, results=[], effect=True)
        for value, slot in zip(call.op.operands, operands, strict=True):
            if slot and value in self.inputs and self._first_readers[value.id] is call.op:
                call.on_host(partial(self._keep, value), *slot.shards, results=[], effect=True)

    def after(self, call: Call, operands: Slots, results: Slots) -> None:
        if self._is_own(call):
            for value, slot, old in zip(call.op.operands, operands, self._before.pop(), strict=True):
                if slot and slot.shards != old and slot not in results:
                    self.written[value.id] = value

    def _count(self) -> list[Array]:
        self.trips += 1
        return []

    def _keep(self, value: Value, *shards: Array) -> list[Array]:
        if self.trips == self._trip + 1:
            kept = [shard.astype(numpy_dtype(value.dtype)) for shard in shards]
            self.arrays[value.id] = kept if kept[1:] else kept[0]
        return []


def _without_strays(ops: Sequence[Op]) -> list[Op]:
    """Freeing a tensor that no other of these ops touches would make an input of it."""
    touched = {value.id for op in ops for value in (*op.results, *(() if is_bookkeeping(op) else op.operands))}
    return [op for op in ops if not is_bookkeeping(op) or all(value.id in touched for value in op.operands)]


def _outputs_of(cut: _Cut) -> list[Value]:
    """What the ops make or change and do not free, if something later reads it or nothing among them does."""

    def read_by(ops: Iterable[Op], frees: bool) -> set[int]:
        return {value.id for op in ops if is_bookkeeping(op) is frees for value in op.operands}

    later = read_by(cut.function.ops[cut.sites[-1].number + 1 :], False) | {each.id for each in cut.function.outputs}
    unwanted = (read_by(cut.ops, False) - later - cut.written.keys()) | read_by(cut.ops, True)
    made = {value.id: value for op in cut.ops for value in op.results} | cut.written
    return [value for value in made.values() if isinstance(value.type, TensorSpec) and value.id not in unwanted]


def _binary_of(cut: _Cut, session: Session) -> tuple[Binary, list[Value]]:
    """Also gives its outputs, as values of the original."""
    binary, function, outputs = session.binary, cut.function, _outputs_of(cut)
    if not outputs:
        raise Error(f"{binary.name}: the ops {cut.sites[0].label} to {cut.sites[-1].label} leave no tensor behind")
    draft = Draft(binary.mesh_shape)
    draft.values = {value.id: draft.input(value.type) for value in cut.inputs}
    for value in cut.outside:
        maker = next((op for op in function.ops if value in op.results), None) if isinstance(value.type, str) else None
        if value.type == "device":
            draft.values[value.id] = draft.device
        elif maker and value.type == "global_semaphore" and all(each.type == "device" for each in maker.operands):
            draft.values |= {each.id: draft.device for each in maker.operands}
            draft.copy(maker)
        elif isinstance(value.type, str):
            raise Error(f"{binary.name}: the ops need the {value.type} {function.name_of(value)}; include its maker")
    for op in cut.ops:
        draft.copy(op)
    declared = dict(zip(function.inputs, function.input_kinds, strict=True))
    kinds = [declared.get(value, "input") for value in cut.inputs]
    empty = replace(session.program, outputs=tuple(outputs), output_attributes=(), input_locations=())
    program = replace(draft.finished(empty), input_attributes=tuple({"ttcore.argument_type": each} for each in kinds))
    called = reachable(binary, program.callees)
    programs = (program, *(replace(each, private=True) for each in binary.programs if each.name in called))
    small = replace(binary, name=f"ops of {binary.name}", programs=programs, text=b"", goldens=(), origin=Origin())
    if not any(op.is_cpu_call for each in programs for op in each.ops):
        small = replace(small, cpu_libraries={}, module=replace(small.module, cpu_module=""))
    return small, outputs


def _golden(key: str, tensor: Output | Mapping[int, Array]) -> Iterator[Golden]:
    shards = tensor if isinstance(tensor, Mapping) else dict(enumerate(shards_of(tensor)))
    for device, array in shards.items():
        yield Golden(key, device, Dense.of(array))


def as_goldens(side: str, tensors: Sequence[Output]) -> list[Golden]:
    return [golden for number, tensor in enumerate(tensors) for golden in _golden(f"{side}_{number}", tensor)]


def _inherited(session: Session, cut: _Cut, small: Binary, outputs: Sequence[Value]) -> Iterator[Golden]:
    """The original's goldens for these ops. Unlike the reference, they do not share a mistake in the graph."""
    known = session.goldens
    if not known or not (known.inputs is not None or known.is_seeded or session.options.enable_golden):
        return  # they are for other inputs
    program = small.programs[0]
    labels = {id(site.op): site.label for site in cut.sites}
    copies = zip(reversed(cut.ops), reversed(range(len(program.ops))), strict=False)
    originals = {str(number): labels[id(op)] for op, number in copies}
    wanted: dict[int, Output | Mapping[int, Array]] = {}
    if cut.function is session.program:
        wanted = {cut.function.outputs[number].id: tensor for number, tensor in known.outputs.items()}
    for site in sites(small, program):
        label = originals.get(site.label) if site.function == program.name else site.label
        if golden := known.ops.get(label or ""):
            yield from _golden(op_key(site.label), golden.shards)
            value = [each for each in golden.site.op.results if isinstance(each.type, TensorSpec)][golden.result]
            if site.function == program.name and value.id not in cut.written:
                wanted.setdefault(value.id, {at: each.reshape(value.shape) for at, each in golden.shards.items()})
    for number, value in enumerate(outputs):
        if value.id in wanted:
            yield from _golden(port_key("output", number), wanted[value.id])
