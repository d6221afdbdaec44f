"""Lowers an op a second time, under other numerics or with other operands, into the graph that is being made."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from ttbin.kernels.graph import Map, Node
from ttbin.kernels.tensor import Tensor
from ttbin.model.program import Op
from ttbin.model.tensor import DType
from ttbin.ops.call import Call, Slot, shards_in
from ttbin.ops.numerics import Numerics, held_as
from ttbin.runtime.lowering import Lowering, Slots

Shards = tuple[Tensor, ...]
Operands = Sequence[Shards | None]


def widened(shards: Shards) -> Shards:
    return tuple(shard.astype(held_as(shard.dtype, Numerics.REFERENCE)) for shard in shards)


def unwidened(node: Node) -> Node:
    """The bfloat16 node that has the same values, if there is one."""
    is_cast = isinstance(node, Map) and node.function == "cast" and node.dtype is DType.FLOAT32
    return node.sources[0] if is_cast and node.sources[0].dtype is DType.BFLOAT16 else node


def pairs(*sides: Shards) -> list[tuple[Tensor, ...]]:
    """What each device holds of each side. A side may have one tensor for all devices."""
    devices = max(map(len, sides))
    return [tuple(side[device % len(side)] for side in sides) for device in range(devices)]


class Stream(Lowering):
    """What it lowers has no effects: only the program's own stream prints, or writes files."""

    def __init__(self, call: Call, numerics: Numerics) -> None:
        leader = call.context
        assert isinstance(leader, Lowering)
        super().__init__(leader.binary, replace(leader.options, numerics=numerics), leader.resources)
        self.callers = leader.callers  # random ops draw by their place among the calls
        self.dumped = leader.dumped

    @contextmanager
    def nested(self, observed: bool = True) -> Iterator[list[Node]]:
        with super().nested(observed) as effects:
            yield effects
            effects.clear()

    def again(self, op: Op, slots: Slots, operands: Operands) -> list[Shards | None]:
        """The op's results and then its operands, once it has run on `operands` in place of what `slots` hold."""
        twins = {
            slot: Slot(shards, slot.whole) for slot, shards in zip(slots, operands, strict=True) if slot and shards
        }
        given = [twins[slot] if slot else None for slot in slots]
        return shards_in([*self.lower_op(op, given), *given])


def written(operands: Slots, before: Operands, results: Slots) -> dict[int, Slot]:
    """The slots that an op made or changed, by their position among its results and then its operands."""
    changed = [slot if slot and slot.shards != old else None for slot, old in zip(operands, before, strict=True)]
    positions = {slot: position for position, slot in reversed(list(enumerate([*results, *changed]))) if slot}
    return {position: slot for slot, position in reversed(positions.items())}
