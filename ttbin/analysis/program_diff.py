"""What changed between two programs."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import zip_longest

from ttbin.analysis.alignment import Keys, Pair, align, align_with_moves
from ttbin.analysis.changes import Change, Kind, attribute_changes
from ttbin.analysis.wording import describe, describe_op, describe_type, plain_attributes
from ttbin.model.attributes import Attribute
from ttbin.model.program import Op, Program, Value

KeyMaker = Callable[[Sequence[Op], Mapping[int, int]], Keys]
_DEALLOCATE = "ttnn.deallocate"
_MOST_ORIGINS = 16


class _Flow:
    """One program of a pair. A value's label is shared with its partner in the other program."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.indices = [index for index, op in enumerate(program.ops) if op.name != _DEALLOCATE]
        self.ops = [program.ops[index] for index in self.indices]
        self.labels: dict[int, int] = {}
        # For a value with no partner, the labels of those that it was computed from.
        self.origins: dict[int, frozenset[int]] = {}
        self.disturbed: set[int] = set()  # values used by the other ops
        self.ops_in_place: set[int] = set()  # those with a partner, unless they moved

    def origins_of(self, value: Value) -> frozenset[int]:
        return (
            frozenset([self.labels[value.id]]) if value.id in self.labels else self.origins.get(value.id, frozenset())
        )

    def trace_unpaired(self) -> None:
        for index, op in zip(self.indices, self.ops, strict=True):
            if index not in self.ops_in_place:
                sources = sorted({label for value in op.operands for label in self.origins_of(value)})
                self.origins |= {value.id: frozenset(sources[-_MOST_ORIGINS:]) for value in op.results}
                self.disturbed.update(value.id for value in op.operands)

    def alone(self, kind: Kind, position: int, name: str) -> Change:
        op, index = self.ops[position], self.indices[position]
        types = tuple(describe_type(value.type) for value in op.results)
        before, after = (index, None) if kind == "removed" else (None, index)
        return Change(kind, name, describe_op(op, self.program), types, before, after, op.location)

    def frees(self) -> dict[int, list[tuple[int, int]]]:
        """For each label: how many of the ops in place ran before each of its deallocations, and that op's index."""
        found: dict[int, list[tuple[int, int]]] = {}
        step = 0
        for index, op in enumerate(self.program.ops):
            step += index in self.ops_in_place
            if op.name == _DEALLOCATE and op.operands and op.operands[0].id in self.labels:
                found.setdefault(self.labels[op.operands[0].id], []).append((step, index))
        return found


class ProgramPair:
    """`are_partners` tells whether two functions that the programs call correspond."""

    def __init__(self, a: Program, b: Program, are_partners: Callable[[str, str], bool]) -> None:
        self._are_partners = are_partners
        self._a, self._b = _Flow(a), _Flow(b)
        self._name = a.name if a.name == b.name else f"{a.name} -> {b.name}"

    def changes(self, keys_a: KeyMaker, keys_b: KeyMaker) -> Iterator[Change]:
        a, b = self._a, self._b
        own = list(attribute_changes(a.program.attributes, b.program.attributes))
        if a.program.private != b.program.private:
            own.append(f"private: {describe(a.program.private)} -> {describe(b.program.private)}")
        if not a.program.private and a.program.name != b.program.name:
            own.append(f"name: {self._name}")
        if own:
            yield Change("changed", self._name, "the program", tuple(own))
        yield from self._ports("input")
        yield from self._ops(keys_a(a.ops, a.labels), keys_b(b.ops, b.labels))
        yield from self._deallocations()
        yield from self._ports("output")

    def _ops(self, keys_a: Keys, keys_b: Keys) -> Iterator[Change]:
        a, b = self._a, self._b
        pairs, moved = align_with_moves(keys_a, keys_b)
        for i, j in pairs:
            if i is not None and j is not None:
                for old, new in zip(a.ops[i].results, b.ops[j].results, strict=False):
                    self._label(old, new)
                if j not in moved:
                    a.ops_in_place.add(a.indices[i])
                    b.ops_in_place.add(b.indices[j])
        a.trace_unpaired()
        b.trace_unpaired()
        for i, j in pairs:
            if i is not None and j is not None:
                yield from self._op(i, j, j in moved)
            elif i is not None:
                yield a.alone("removed", i, self._name)
            elif j is not None:
                yield b.alone("added", j, self._name)

    def _label(self, old: Value, new: Value) -> None:
        self._a.labels[old.id] = self._b.labels[new.id] = old.id

    def _rewired(self, old: Value, new: Value) -> bool:
        """Whether a use changed for another reason than an op that was put in or taken out on its way."""
        if old.id not in self._a.labels and new.id not in self._b.labels:
            return False
        return self._a.origins_of(old).isdisjoint(self._b.origins_of(new))

    def _names(self, old: Value, new: Value) -> str:
        return f"{self._a.program.name_of(old)} -> {self._b.program.name_of(new)}"

    def _op(self, i: int, j: int, is_moved: bool) -> Iterator[Change]:
        a, b = self._a, self._b
        old, new = a.ops[i], b.ops[j]
        details = [
            f"{what}: {len(ours)} -> {len(theirs)}"
            for what, ours, theirs in (
                ("operands", old.operands, new.operands),
                ("results", old.results, new.results),
                ("functions", old.callees, new.callees),
            )
            if len(ours) != len(theirs)
        ]
        for index, (x, y) in enumerate(zip(old.operands, new.operands, strict=False)):
            if self._rewired(x, y):
                details.append(f"operand {index}: {self._names(x, y)}")
        for x, y in zip(old.results, new.results, strict=False):
            details += _type_change(x, y)
        callees = zip(old.callees, new.callees, strict=False)
        details += [f"calls @{x} -> @{y}" for x, y in callees if not self._are_partners(x, y)]
        details += attribute_changes(plain_attributes(old), plain_attributes(new))
        if is_moved:
            details.append(f"moved from op {a.indices[i]}")
        if details:
            subject = describe_op(new, b.program)
            yield Change("changed", self._name, subject, tuple(details), a.indices[i], b.indices[j], new.location)

    def _deallocations(self) -> Iterator[Change]:
        a, b = self._a, self._b
        disturbed = {flow.labels.get(number) for flow in (a, b) for number in flow.disturbed}
        old, new = a.frees(), b.frees()
        for label in sorted((old.keys() | new.keys()) - disturbed):
            for ours, theirs in zip_longest(old.get(label, ()), new.get(label, ())):
                yield from self._deallocation(ours, theirs)

    def _deallocation(self, ours: tuple[int, int] | None, theirs: tuple[int, int] | None) -> Iterator[Change]:
        a, b = self._a.program, self._b.program
        if ours and theirs:
            old, new = a.ops[ours[1]], b.ops[theirs[1]]
            details = list(attribute_changes(old.attributes, new.attributes))
            if moved := theirs[0] - ours[0]:
                details.append(f"{abs(moved)} op{'s' * (abs(moved) > 1)} {'later' if moved > 0 else 'earlier'}")
            if details:
                yield Change("changed", self._name, describe_op(new, b), tuple(details), ours[1], theirs[1])
        elif ours:
            yield Change("removed", self._name, describe_op(a.ops[ours[1]], a), index_a=ours[1])
        elif theirs:
            yield Change("added", self._name, describe_op(b.ops[theirs[1]], b), index_b=theirs[1])

    def _ports(self, side: str) -> Iterator[Change]:
        old, new = self._a.program.ports(side), self._b.program.ports(side)
        pairs: list[Pair] = [(index, index) for index in range(len(old))]
        if len(old) != len(new):
            pairs = align([_port_keys(*port) for port in old], [_port_keys(*port) for port in new])
        for i, j in pairs:
            if i is not None and j is not None:
                (x, x_attributes), (y, y_attributes) = old[i], new[j]
                if side == "input":
                    self._label(x, y)
                details = [*_type_change(x, y), *attribute_changes(x_attributes, y_attributes)]
                if self._rewired(x, y):
                    details.append(self._names(x, y))
                if details:
                    yield Change("changed", self._name, f"{side} {j}", tuple(details))
            elif i is not None:
                yield Change("removed", self._name, f"{side} {i}", (describe_type(old[i][0].type),))
            elif j is not None:
                yield Change("added", self._name, f"{side} {j}", (describe_type(new[j][0].type),))


def _type_change(old: Value, new: Value) -> list[str]:
    if old.type == new.type:
        return []
    same = f"{old.type} " if str(old.type) == str(new.type) else ""
    return [f"{describe_type(old.type)} -> {describe_type(new.type).removeprefix(same)}"]


def _port_keys(value: Value, attributes: Mapping[str, Attribute]) -> tuple[Hashable, ...]:
    return (value.type, describe(attributes.get("ttir.name"))), value.type, str(value.type)
