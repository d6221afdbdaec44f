"""Functions that run as graphs of their own, inside one host call: the bodies of loops, and branches."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ttbin.kernels.executable import Executable
from ttbin.kernels.graph import Node
from ttbin.kernels.tensor import Tensor, placeholder
from ttbin.model.tensor import DType
from ttbin.ops.call import Call, Context, Slot
from ttbin.tensors.dtypes import Array

Leaders = tuple[int, ...]  # for each device, the first one that holds the same values
Runnable = Callable[[Sequence[Array]], list[Array]]


def leaders_of(devices: int, *parts: Slot | Leaders) -> Leaders:
    """Devices go together if they do in every part."""
    first: dict[Hashable, int] = {}
    return tuple(
        first.setdefault(tuple(part.on(device) if isinstance(part, Slot) else part[device] for part in parts), device)
        for device in range(devices)
    )


def packed(slot: Slot, leaders: Leaders) -> list[Tensor]:
    return [slot.on(leader) for leader in dict.fromkeys(leaders)]


def unpacked(next_tensor: Callable[[int], Tensor], leaders: Leaders) -> Slot:
    tensors = {leader: next_tensor(leader) for leader in dict.fromkeys(leaders)}
    return Slot.of([tensors[leader] for leader in leaders])


class Lowered(NamedTuple):
    outputs: list[Slot]
    written: dict[int, Slot]  # the operands that it changed in place, by position
    effects: list[Node]


class _Graph:
    """Compiled once. What depends on its fixed inputs alone is computed when they are new, not on every call."""

    def __init__(self, context: Context, inputs: list[Tensor], outputs: list[Tensor], effects: list[Node]) -> None:
        self._context, self._parts = context, (inputs, outputs, effects)
        self._executable: Executable | None = None
        self.is_prepared = False

    @property
    def executable(self) -> Executable:
        # Not a `cached_property`, whose lock in Python 3.11 would stay held in a child forked while this compiles.
        self._executable = self._executable or self._context.compile(*self._parts)
        return self._executable

    def bound(self, changing: Sequence[Array], fixed: Sequence[Array]) -> Runnable:
        def run(state: Sequence[Array]) -> list[Array]:
            if not self.is_prepared:
                self.executable.prepare(fixed)
                self.is_prepared = True
            return self.executable([*state, *changing])

        return run


class Nest:
    """Stand-ins for an op's operands. Those in `carried` are its state, which differs from one call to the next."""

    def __init__(self, call: Call, operands: Sequence[Slot], carried: Mapping[int, Leaders], repeats: bool) -> None:
        self._call, self._operands, self._carried = call, operands, carried
        others = [slot for position, slot in enumerate(operands) if position not in carried]
        outside = dict.fromkeys(shard for slot in others for shard in slot.shards)
        # What a loop does not change is prepared for once a run, unless most of it can be once for all runs.
        static_size = sum(shard.size for shard in outside if shard.node.static)
        fix_all = repeats and 2 * static_size < sum(shard.size for shard in outside)
        self._inside = {each: placeholder(each.shape, each.dtype, fix_all or each.node.static) for each in outside}
        self.stand_ins = [self._stand_in(position, slot) for position, slot in enumerate(operands)]

    def _stand_in(self, position: int, slot: Slot) -> Slot:
        if position not in self._carried:
            return Slot(tuple(self._inside[shard] for shard in slot.shards))
        return unpacked(lambda device: placeholder(slot.on(device).shape, slot.on(0).dtype), self._carried[position])

    def state(self, slots: Sequence[Slot] | Mapping[int, Slot]) -> list[Tensor]:
        """The tensors of the carried ones among `slots`."""
        return [tensor for position, leaders in self._carried.items() for tensor in packed(slots[position], leaders)]

    def lower(self, name: str, observed: bool = True) -> Lowered:
        context, given = self._call.context, []
        aliases: dict[Slot | int, Slot] = {}  # an operand that is passed twice is one tensor inside too
        for position, (operand, stand_in) in enumerate(zip(self._operands, self.stand_ins, strict=True)):
            given.append(aliases.setdefault(position if position in self._carried else operand, Slot(stand_in.shards)))
        with context.nested(observed) as effects:
            outputs = context.lower(context.function(name), given)
        if not all(outputs):
            raise ValueError(f"{name} returns something that is not a tensor")
        written = {at: slot for at, slot in enumerate(given) if slot.shards != self.stand_ins[at].shards}
        return Lowered([slot for slot in outputs if slot], written, effects)

    def run(
        self,
        drive: Callable[[list[Runnable], list[Array], list[Array]], Sequence[Array]],
        graphs: Sequence[tuple[list[Tensor], list[Node]]],
        controls: Sequence[Tensor],
    ) -> list[Tensor]:
        """Call `drive(graphs, state, controls)` when the program runs. It gives arrays like the first graph's outputs.

        A graph is its outputs and its effects. `drive` gets it as a function of the state.
        """
        call, links = self._call, self._call.context.links
        changing = [each for each, inside in self._inside.items() if not inside.node.static]
        fixed = [each for each, inside in self._inside.items() if inside.node.static]
        state, state_inside = self.state(self._operands), self.state(self.stand_ins)
        inputs = [*state_inside, *(self._inside[each] for each in (*changing, *fixed))]
        compiled = [_Graph(call.context, inputs, outputs, effects) for outputs, effects in graphs]
        sections = state, controls, changing, fixed

        def forget(*fixed: Array) -> list[Array]:
            for graph in compiled:
                graph.is_prepared = False
                _ = graph.executable  # so that compiling counts as preparing, not as running
            return [np.zeros((), np.uint8)]

        def enter(_: Array, *arrays: Array) -> Sequence[Array]:
            remaining = iter(arrays)
            state, controls, changing, fixed = ([next(remaining) for _ in section] for section in sections)
            return drive([graph.bound(changing, fixed) for graph in compiled], state, controls)

        # As a pure function of the fixed operands, this happens exactly when they may have changed.
        (forgotten,) = call.on_host(forget, *fixed, results=[((), DType.UINT8)])
        results = call.on_host(
            enter,
            forgotten,
            *(tensor for section in sections for tensor in section),
            results=[(each.shape, each.dtype) for each in graphs[0][0]],
            effect=any(effects for _, effects in graphs),
        )
        links += zip(inputs, (*state, *changing, *fixed), strict=True)
        return results
