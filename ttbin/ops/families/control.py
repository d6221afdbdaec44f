"""Ops that run other functions of the binary: calls, loops and branches."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ttbin.kernels.tensor import Tensor, full
from ttbin.model.tensor import DType
from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import define
from ttbin.ops.nesting import Leaders, Lowered, Nest, Runnable, leaders_of, packed, unpacked
from ttbin.ops.trips import Trips, trip_count
from ttbin.tensors.dtypes import Array

Bound = int | Mapping[str, Any] | None  # a constant, or a constant and the operand that replaces it


@define("func.call", "ttcore.load_cached", whole_mesh=True)
def call_function(call: Call, *operands: Slot | None, callee: str) -> list[Slot | None]:
    """Const-eval needs no cache of its own: all that depends on `put` tensors alone is computed once."""
    function, tensors = call.context.function(callee), iter(operands)
    if len(function.inputs) == len(call.op.operands):  # a device is no argument of a definition, but is one here
        operands = tuple(None if value.type == "device" else next(tensors, None) for value in call.op.operands)
    return call.context.lower(function, operands)


@define("ttcore.composite", ignoring=("composite_name", "composite_attributes"), whole_mesh=True)
def call_decomposition(call: Call, *operands: Slot, decomposition: str) -> list[Slot | None]:
    return call_function(call, *operands, callee=decomposition)


@define("ttnn.d2m_subgraph", whole_mesh=True)
def call_subgraph(call: Call, *operands: Slot, d2m_func: str) -> list[Slot | None]:
    """Its last operands are room for the results."""
    function = call.context.function(d2m_func)
    return call.context.lower(function, operands[: len(function.inputs)])


def _scalars(slot: Slot, leaders: Leaders) -> list[Tensor]:
    if any(shard.size != 1 for shard in slot.shards):
        raise ValueError(f"it decides by a tensor of shape {list(slot.on(0).shape)}, not by one number")
    return packed(slot, leaders)


def _agreed(call: Call, slot: Slot, live: Iterable[Slot]) -> Any:
    """A number's value now, for a lowering that follows the data."""
    assert call.context.peek
    values = {call.context.peek(each, *live).item() for each in _scalars(slot, leaders_of(call.devices, slot))}
    if len(values) > 1:
        raise ValueError("the devices decide differently, which one stream of commands cannot follow")
    return values.pop()


def _check_alike(name: str, got: Sequence[Tensor], wanted: Sequence[Tensor]) -> None:
    if [(each.shape, each.dtype) for each in got] != [(each.shape, each.dtype) for each in wanted]:
        raise ValueError(f"{name} returns {list(got)}, not {list(wanted)}")


@dataclass(frozen=True, slots=True)
class _Loop:
    call: Call
    operands: Sequence[Slot]
    body: str
    condition: str | None
    bounds: Sequence[Slot]  # without a condition: initial, limit and step
    targets: Sequence[int]  # the operand that each of the body's outputs replaces

    def unrolled(self) -> list[Slot]:
        call, state = self.call, list(self.operands)

        def run(name: str) -> list[Slot]:
            return [slot for slot in call.context.lower(call.context.function(name), state) if slot]

        counted = [_agreed(call, bound, [*state, *self.bounds]) for bound in self.bounds]
        with call.context.trips.of_a_loop(None if self.condition else trip_count(*counted)) as trips:
            for _ in trips:
                if self.condition and not _agreed(call, run(self.condition)[0], state):
                    break
                for position, slot in zip(self.targets, run(self.body), strict=True):
                    state[position] = slot
        return [state[position] for position in self.targets]

    def _lowered(self, carried: Mapping[int, Leaders], observed: bool) -> tuple[Nest, Lowered, Lowered | None]:
        nest = Nest(self.call, self.operands, carried, repeats=True)
        test = nest.lower(self.condition, observed) if self.condition else None
        if test and (len(test.outputs) != 1 or test.written):
            raise ValueError(f"{self.condition} must give one value, and change nothing")
        body = nest.lower(self.body, observed)
        if len(body.outputs) != len(self.targets):
            raise ValueError(f"{self.body} has {len(body.outputs)} results, not {len(self.targets)}")
        return nest, body, test

    def _next_state(self, nest: Nest, body: Lowered) -> dict[int, Slot]:
        following = body.written | dict(zip(self.targets, body.outputs, strict=True))
        return {at: slot for at, slot in following.items() if slot.shards != nest.stand_ins[at].shards}

    def _settled(self) -> tuple[dict[int, Leaders], Nest, Lowered, Lowered | None]:
        """Lower the body until it is known which operands change, and which devices keep holding the same."""
        devices, function = self.call.devices, self.call.context.function(self.body)
        replaced = [at for at, value in zip(self.targets, function.outputs, strict=False) if value.id != at]
        carried = {position: leaders_of(devices, self.operands[position]) for position in replaced}
        while True:
            nest, body, test = self._lowered(carried, observed=False)
            deciders, following = test.outputs if test else self.bounds, self._next_state(nest, body)
            found = carried | {
                at: leaders_of(devices, carried.get(at, self.operands[at]), slot, *deciders)
                for at, slot in following.items()
            }
            if found == carried:
                return carried, *(self._lowered(carried, True) if self.call.context.is_observed else (nest, body, test))
            carried = found

    def compiled(self) -> list[Slot]:
        carried, nest, body, test = self._settled()
        following = nest.state(dict(enumerate(nest.stand_ins)) | self._next_state(nest, body))
        _check_alike(self.body, following, nest.state(self.operands))
        deciding = leaders_of(self.call.devices, *(test.outputs if test else self.bounds))
        graphs = [(following, body.effects), *([(_scalars(test.outputs[0], deciding), test.effects)] if test else [])]
        bounds = [tensor for bound in self.bounds for tensor in _scalars(bound, deciding)]
        results = nest.run(partial(_repeat, self.call.context.trips, _owners(deciding, carried)), graphs, bounds)
        for fed in (results, nest.state(nest.stand_ins)):
            self.call.context.links += zip(fed, following, strict=True)
        final = dict(enumerate(self.operands)) | _slots(results, carried)
        returned = dict(zip(self.targets, body.outputs, strict=True))
        for position, slot in body.written.items():
            # It is one buffer all along, unless the body returns another or it starts several values of state.
            is_alone = position not in returned or self.operands.count(self.operands[position]) == 1
            if is_alone and returned.get(position, slot) is slot:
                self.operands[position].shards = final[position].shards
                final[position] = self.operands[position]
        return [final[position] for position in self.targets]


def _slots(tensors: Sequence[Tensor], sharing: Mapping[int, Leaders]) -> dict[int, Slot]:
    remaining = iter(tensors)
    return {key: unpacked(lambda _: next(remaining), leaders) for key, leaders in sharing.items()}


def _repeat(
    limits: Trips, owners: Sequence[int], graphs: list[Runnable], state: list[Array], bounds: list[Array]
) -> list[Array]:
    """`owners` has the decision that each array of the state follows: devices may leave a loop at different trips."""
    body, *condition = graphs
    numbers, deciders = [bound.item() for bound in bounds], len(bounds) // 3
    counts = [trip_count(*numbers[decider::deciders]) for decider in range(deciders)]
    with limits.of_a_loop(None if condition else max(counts)) as trips:
        for trip in trips:
            goes_on = [bool(each.item()) for each in condition[0](state)] if condition else [trip < n for n in counts]
            if not any(goes_on):
                break
            following = body(state)
            if not all(goes_on):
                following = [new if goes_on[at] else old for at, old, new in zip(owners, state, following, strict=True)]
            checks_now = condition and trip >= 16 and not trip & (trip - 1)
            if checks_now and all(old.tobytes() == new.tobytes() for old, new in zip(state, following, strict=True)):
                raise ValueError("it would never end: its condition holds, and its body changes nothing")
            state = following
    return state


def _bound(bound: Bound, operands: Sequence[Slot]) -> Slot:
    if bound is None:
        raise ValueError("it has neither a condition nor all of initial, limit and step")
    constant, *position = [bound] if isinstance(bound, int) else bound.values()
    if position:
        return Slot(operands[position[0]].shards)
    if not -(1 << 31) <= constant < 1 << 32:
        raise ValueError(f"its bound {constant} does not fit 32 bits")
    return Slot((full((), constant, DType.INT32 if constant < 0 else DType.UINT32),))


@define("ttcore.while_loop", whole_mesh=True)
def while_loop(
    call: Call,
    *operands: Slot,
    body_program: str,
    state_count: int,
    output_indices: Sequence[int],
    condition_program: str | None = None,
    initial: Bound = None,
    limit: Bound = None,
    step: Bound = None,
) -> list[Slot]:
    if not all(0 <= position < state_count <= len(operands) for position in output_indices):
        raise ValueError(f"its outputs {list(output_indices)} are not among its {state_count} values of state")
    bounds = [] if condition_program else [_bound(bound, operands) for bound in (initial, limit, step)]
    loop = _Loop(call, operands, body_program, condition_program, bounds, output_indices)
    return loop.unrolled() if call.context.peek else loop.compiled()


def _branch(index: float, count: int) -> int:
    """As in StableHLO, an index out of range takes the last. A float is a truth value."""
    number = int(index != 0) if isinstance(index, float) and count == 2 else index
    return int(number) if 0 <= number < count else count - 1


@define("ttcore.case", whole_mesh=True)
def case(call: Call, index: Slot, *operands: Slot, branch_programs: Sequence[str]) -> Sequence[Slot | None]:
    context, count, results = call.context, len(branch_programs), len(call.op.results)
    if not count:
        raise ValueError("it has no branch")
    if context.peek:
        chosen = branch_programs[_branch(_agreed(call, index, operands), count)]
        return context.lower(context.function(chosen), operands)
    nest = Nest(call, operands, {}, repeats=False)
    branches = [nest.lower(name) for name in branch_programs]
    if any(len(branch.outputs) != results for branch in branches):
        raise ValueError(f"not all its branches have {results} results")
    written = sorted({position for branch in branches for position in branch.written})
    gives = [[*each.outputs, *(each.written.get(at, nest.stand_ins[at]) for at in written)] for each in branches]
    sharing = dict(enumerate(leaders_of(call.devices, index, *slots) for slots in zip(*gives, strict=True)))
    outputs = [[each for at, slot in enumerate(slots) for each in packed(slot, sharing[at])] for slots in gives]
    for name, own in zip(branch_programs, outputs, strict=True):
        _check_alike(name, own, outputs[0])
    deciding = leaders_of(call.devices, index)
    owners = _owners(deciding, sharing)

    def choose(graphs: list[Runnable], state: list[Array], indices: list[Array]) -> list[Array]:
        chosen = [_branch(each.item(), count) for each in indices]
        computed = {number: graphs[number](state) for number in dict.fromkeys(chosen)}
        return [computed[chosen[owner]][position] for position, owner in enumerate(owners)]

    graphs = [(own, branch.effects) for own, branch in zip(outputs, branches, strict=True)]
    tensors = nest.run(choose, graphs, _scalars(index, deciding))
    context.links += [pair for own in outputs for pair in zip(tensors, own, strict=True)]
    slots = list(_slots(tensors, sharing).values())
    for position, slot in zip(written, slots[results:], strict=True):
        operands[position].shards = slot.shards
    return slots[:results]


def _owners(deciding: Leaders, sharing: Mapping[int, Leaders]) -> list[int]:
    """For each packed tensor, which of the distinct decisions its devices follow."""
    deciders = list(dict.fromkeys(deciding))
    return [deciders.index(deciding[leader]) for leaders in sharing.values() for leader in dict.fromkeys(leaders)]
