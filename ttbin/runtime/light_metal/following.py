"""Follows a TTNN program through its data, and notes what a device's queue would get: writes, launches and reads."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace

from ttbin.kernels.graph import Node
from ttbin.kernels.tensor import Tensor
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Value
from ttbin.model.spellings import modern
from ttbin.model.tensor import Shape, TensorSpec
from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import definitions
from ttbin.runtime.light_metal.built_in import OUTPUT, BuiltIn
from ttbin.runtime.light_metal.values import evaluated, given
from ttbin.runtime.lowering import Lowering, Slots
from ttbin.runtime.options import Options
from ttbin.runtime.resources import Resources
from ttbin.tensors.dtypes import Array

Shards = tuple[Tensor, ...]
_WRITES = ("ttnn.write_tensor",)  # it has an operand on the device, and yet the host does it


@dataclass(eq=False, slots=True)
class Resident:
    """A tensor that has a buffer on each of its devices."""

    spec: TensorSpec
    shapes: list[Shape]
    key: Hashable = None  # of the values that it holds now


@dataclass(slots=True)
class Transfer:
    resident: Resident
    is_read: bool
    tensors: Shards  # until they are computed
    arrays: list[Array] = field(default_factory=list)  # one for each device, or one for all


@dataclass(frozen=True, slots=True)
class Run:
    built_in: BuiltIn
    residents: list[Resident]


class Follower(Lowering):
    """A tensor that no launch has made is written just before the first launch that needs it."""

    def __init__(self, binary: Binary, options: Options, resources: Resources) -> None:
        super().__init__(binary, options, resources)
        self.steps: list[Transfer | Run] = []
        self.peek = self._peek
        self._devices = binary.mesh_shape[0] * binary.mesh_shape[1]
        self._residents: dict[tuple[Hashable, TensorSpec], list[Resident]] = {}  # copies have equal keys
        self._scalars: dict[Node, tuple[TensorSpec, Shards]] = {}  # from launches: a loop may decide by one
        self._reads: dict[Hashable, Transfer] = {}
        self._uncomputed: list[Transfer] = []
        self._originals: dict[Node, Node] = {}  # for each node that holds the values of a computed one

    def _key(self, shards: Shards) -> Hashable:
        return tuple([(self._originals.get(shard.node, shard.node), shard.shape) for shard in shards])

    def lower_op(self, op: Op, operands: Slots) -> Slots:
        before, effects = [slot.shards if slot else () for slot in operands], len(self.effects)
        identity = Call(op, self).identity
        results = super().lower_op(op, operands)
        if op.callees or op.name in _WRITES or len(self.effects) > effects:
            return results
        changed = [bool(slot and slot.shards is not old) for slot, old in zip(operands, before, strict=True)]
        made = [value for value, slot in zip(op.results, results, strict=True) if slot and slot not in operands]
        sources = [(value, shards) for value, shards in zip(op.operands, before, strict=True) if _is_on_device(value)]
        written = [value for value, is_changed in zip(op.operands, changed, strict=True) if is_changed]
        if sources and any(map(_is_on_device, [*made, *written])):
            self._launch(op, operands, before, results, identity)
        elif made or written:
            for value, shards in sources:
                self._read(value.spec, shards)
        return results

    def _place(self, resident: Resident, shards: Shards) -> Resident:
        if resident.key is not None:
            self._residents[resident.key, resident.spec].remove(resident)
        resident.key = self._key(shards)
        self._residents.setdefault((resident.key, resident.spec), []).append(resident)
        return resident

    def _find(self, spec: TensorSpec, shards: Shards, other_than: Sequence[Resident] = ()) -> Resident | None:
        found = reversed(self._residents.get((self._key(shards), spec), ()))
        return next((resident for resident in found if resident not in other_than), None)

    def _new(self, spec: TensorSpec, shards: Shards, devices: int = 0) -> Resident:
        shapes = [Slot(shards).on(device).shape for device in range(devices or self._devices)]
        return Resident(spec, shapes) if devices else self._place(Resident(spec, shapes), shards)

    def _transfer(self, resident: Resident, shards: Shards, is_read: bool) -> Transfer:
        transfer = Transfer(resident, is_read, shards)
        self.steps.append(transfer)
        self._uncomputed.append(transfer)
        return transfer

    def _resident(self, spec: TensorSpec, shards: Shards, other_than: Sequence[Resident] = ()) -> Resident:
        found = self._find(spec, shards, other_than)
        return found or self._transfer(self._new(spec, shards), shards, is_read=False).resident

    def _read(self, spec: TensorSpec, shards: Shards) -> None:
        """A tensor that the host made and no launch has used has no buffer, and nothing to compare."""
        if resident := self._find(spec, shards):
            self._reads[resident.key, spec.dtype] = self._transfer(resident, shards, is_read=True)

    def _launch(self, op: Op, operands: Slots, before: list[Shards], results: Slots, identity: Shape) -> None:
        name, attributes = modern(op)
        definition = definitions()[name]
        if not definition.whole_mesh and results and results[0] in operands:  # lowering found an old op's destination
            end = operands.index(results[0])
            op, operands, before = replace(op, operands=op.operands[:end]), operands[:end], before[:end]
        read = [(value.spec, slot, old) for value, slot, old in zip(op.operands, operands, before, strict=True) if slot]
        residents = [self._resident(spec, old) for spec, _, old in read]
        for position, (spec, slot, old) in enumerate(read):
            if slot.shards is not old and residents.count(residents[position]) > 1:  # equal values, but not one tensor
                residents[position] = self._resident(spec, old, residents)
        of_slot = {slot: resident for (_, slot, _), resident in zip(read, residents, strict=True)}
        for _, slot, old in read:
            if slot.shards is not old:
                self._place(of_slot[slot], slot.shards)
        for value, result in zip(op.results, results, strict=True):
            if result:
                is_same = result in of_slot and of_slot[result].spec == value.spec
                residents.append(of_slot[result] if is_same else self._new(value.spec, result.shards))
                if value.spec.size == 1:
                    self._scalars[result.shards[0].node] = value.spec, result.shards
        is_unseeded = "seed" in definition.attributes and not attributes.get("seed")
        self._run(op, residents, identity if is_unseeded else ())

    def _run(self, op: Op, residents: list[Resident], identity: Shape = ()) -> None:
        is_even = all(set(each.shapes) == {each.spec.shape} for each in residents)
        shapes = () if is_even else tuple(shape for each in residents for shape in each.shapes)
        self.steps.append(Run(BuiltIn(op, self.numerics.value, shapes, identity), residents))

    def output(self, value: Value, slot: Slot, arrays: list[Array]) -> None:
        """Compare an output with the arrays that the run gave for it."""
        key = self._key(slot.shards)
        read = self._reads.get((key, value.dtype))
        if not (read and read.resident.key == key and len(read.resident.shapes) == len(arrays)):
            resident = self._find(value.spec, slot.shards) if len(arrays) == self._devices else None
            if not resident:
                resident = self._transfer(self._new(value.spec, slot.shards, len(arrays)), slot.shards, False).resident
            read = self._transfer(resident, (), is_read=True)
        read.tensors, read.arrays = (), arrays
        self._run(Op(OUTPUT, (Value(0, read.resident.spec),), (), {}), [read.resident])

    def compute(self, *others: Tensor) -> list[Array]:
        """Give all transfers so far their data, and return that of `others`."""
        transfers, self._uncomputed = [each for each in self._uncomputed if each.tensors], []
        arrays = iter(evaluated([*(x for each in transfers for x in each.tensors), *others], self.options))
        for transfer in transfers:
            transfer.tensors, transfer.arrays = (), [next(arrays) for _ in transfer.tensors]
        return list(arrays)

    def _peek(self, tensor: Tensor, *live: Slot) -> Array:
        """The live tensors are computed too, so that a loop's next trip does not start again from its first."""
        if tensor.node in self._scalars:  # a replay must fail if it would have decided otherwise
            self._read(*self._scalars.pop(tensor.node))
        slots = list(dict.fromkeys(live))
        shards: Sequence[Tensor] = [shard for slot in slots for shard in slot.shards]
        value, *arrays = self.compute(tensor, *shards)
        computed: dict[Node, Node] = {}
        for shard, array in zip(shards, arrays, strict=True):
            node = computed.setdefault(shard.node, given(array, shard.dtype).node)
            self._originals[node] = self._originals.get(shard.node, shard.node)
        for slot in slots:
            slot.shards = tuple(Tensor(computed[shard.node], shard.shape) for shard in slot.shards)
        return value


def _is_on_device(value: Value) -> bool:
    return not isinstance(value.type, str) and value.type.on_device
