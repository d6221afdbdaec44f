"""Joins neighbouring ops into groups, each of which can run as one call where its last op was."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ttbin.analysis.hoist.choosing import is_bookkeeping, is_plain, is_transfer
from ttbin.analysis.hoist.functions import tensors
from ttbin.model.program import Op, Program, Value
from ttbin.model.spellings import destinations

_RETURNED = -1  # as the position of a value's user


@dataclass(frozen=True, slots=True)
class Group:
    positions: list[int]  # of its ops, in order
    inputs: list[Value]
    outputs: list[Value]


class Flow:
    """Who makes and who uses each value of a program, by the positions of its ops."""

    def __init__(self, program: Program) -> None:
        self.ops = program.ops
        self._makers = {value.id: position for position, op in enumerate(self.ops) for value in op.results}
        self._users: dict[int, list[int]] = defaultdict(list, {value.id: [_RETURNED] for value in program.outputs})
        for position, op in enumerate(self.ops):
            for value in () if is_bookkeeping(op) else op.operands:
                self._users[value.id].append(position)
        self._with_destination = {id(self.ops[position]) for position in destinations(program)}
        writers = [op for op in self.ops if self._may_write(op) and not op.name.endswith(".load_cached")]
        self._written = {value.id for op in writers if not op.results for value in op.operands}

    def _may_write(self, op: Op) -> bool:
        return not (is_bookkeeping(op) or is_plain(op)) or id(op) in self._with_destination

    def obstacle(self, op: Op) -> str:
        """Why an op cannot be hoisted from this place, or nothing if it can."""
        if id(op) in self._with_destination:
            return "it writes into an operand"
        may_alias = op.name == "ttnn.reshape" or is_transfer(op)
        if may_alias and any(value.id in self._written for value in (op.operands[0], op.results[0])):
            return "it may share its memory with a tensor that is written in place"
        return ""

    def groups(self, chosen: Collection[int], transfers: Collection[int]) -> list[Group]:
        """`transfers` join a group that they touch, which saves a trip to the device."""
        members = set(chosen)
        for position in sorted(transfers):
            if self._makers.get(self.ops[position].operands[0].id) in members:
                members.add(position)
        for position in sorted(transfers, reverse=True):
            if (users := self._users[self.ops[position].results[0].id]) and members.issuperset(users):
                members.add(position)
        found = [sorted(positions) for positions in self._connected(members)]
        return [self._group(positions) for positions in found if any(each in chosen for each in positions)]

    def _connected(self, members: Collection[int]) -> list[list[int]]:
        """A group takes no more ops once another op has read from it, or may have changed what it reads."""
        closed: list[list[int]] = []
        growing: dict[int, list[int]] = {}  # by the position of each op in them

        def close(groups: Mapping[int, list[int]]) -> None:
            for group in groups.values():
                closed.append(group)
                for position in group:
                    del growing[position]

        for position, op in enumerate(self.ops):
            makers = [self._makers.get(value.id) for value in op.operands]
            touched = {id(growing[maker]): growing[maker] for maker in makers if maker in growing}
            if position in members:
                *smaller, group = sorted(touched.values(), key=len) or [[]]
                for joining in (*(each for other in smaller for each in other), position):
                    group.append(joining)
                    growing[joining] = group
            elif self._may_write(op):
                close({id(group): group for group in growing.values()})
            elif not is_bookkeeping(op):
                close(touched)
        close({id(group): group for group in growing.values()})
        return closed

    def _group(self, positions: Sequence[int]) -> Group:
        inside, ops = set(positions), [self.ops[position] for position in positions]
        inputs = {
            value.id: value for op in ops for value in tensors(op.operands) if self._makers.get(value.id) not in inside
        }
        outputs = [value for op in ops for value in op.results if not inside.issuperset(self._users[value.id])]
        return Group(list(positions), list(inputs.values()), outputs or list(ops[-1].results))
