"""Turns a program's ops into one graph of tensors, through their definitions. No data is needed."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

from ttbin.kernels.executable import Executable
from ttbin.kernels.graph import Node
from ttbin.kernels.tensor import Tensor
from ttbin.model.binary import Binary
from ttbin.model.program import MOST_OPS, Op, Program, Value
from ttbin.model.spellings import modern
from ttbin.model.system import Chip
from ttbin.ops.call import NONSENSE, Call, Folder, Slot, on_each_device
from ttbin.ops.definition import Definition, definitions
from ttbin.ops.families.traces import in_running_order
from ttbin.ops.stacking import stacked
from ttbin.ops.trips import Trips
from ttbin.runtime.calls import check_size, count_ops, most_ops
from ttbin.runtime.capacity import chip_for
from ttbin.runtime.options import Options
from ttbin.runtime.prepared import CONCERNED, PreparedWeights
from ttbin.runtime.resources import Resources
from ttbin.runtime.submeshes import Submeshes
from ttbin.tensors.dtypes import Array

Slots = Sequence[Slot | None]  # one for each of an op's operands or results; None for what is not a tensor
Attributes = dict[str, Any]


class Observer:
    """Sees each op as it is lowered. The ops of a function that it calls come between its `before` and its `after`.

    Values exist only when the graph runs: `call.on_host(..., effect=True)` sees them then, each time that the op runs.
    """

    def before(self, call: Call, operands: Slots) -> None:
        pass

    def after(self, call: Call, operands: Slots, results: Slots) -> None:
        """Later ops read whatever this leaves in a result's `shards`."""


class Lowering:
    def __init__(
        self,
        binary: Binary,
        options: Options,
        resources: Resources | None = None,
        observers: Sequence[Observer] = (),
        stacks: bool = False,
    ) -> None:
        """With `stacks`, what the program itself splits evenly is lowered once for all devices from there on."""
        self.binary, self.options, self.resources = binary, options, resources or Resources()
        self.file = binary.name
        self.numerics = options.numerics
        self.mesh_shape = binary.mesh_shape
        self.effects: list[Node] = []
        self.index_limits: list[tuple[Tensor, int]] = []
        self.links: list[tuple[Tensor, Tensor]] = []
        self.callers: list[tuple[Op | None, Program]] = []
        self.dumped: dict[Path, Slot] = {}
        self.is_observed = bool(observers)
        self.peek: Callable[..., Array] | None = None
        self.trips = Trips(count_ops(binary), options.while_seconds)
        self.weights = PreparedWeights()
        self._observers, self._stacks = observers, stacks
        self._programs = {program.name: program for program in binary.programs}
        self._definitions = definitions()
        self._blank: set[Tensor] = set()  # what `ttnn.empty` gave
        self._op: Op | None = None
        self._ops, self._most_ops = 0, most_ops(binary)

    @cached_property
    def chip(self) -> Chip:
        return chip_for(self.binary, self.options.system)

    def function(self, name: str) -> Program:
        if name not in self._programs:
            raise ValueError(f"the binary has no function {name}")
        return self._programs[name]

    def cpu_function(self, op: Op) -> tuple[Callable[..., Sequence[Array]], bool]:
        from ttbin.runtime.cpu.library import Library  # most binaries have none

        return self.resources.get(Library, lambda: Library(self.binary, self.options)).function(op)

    def folder(self) -> Folder:
        from ttbin.runtime.tensor_folder import TensorFolder  # most binaries reach no file

        key = TensorFolder, self.mesh_shape
        return self.resources.get(key, lambda: nullcontext(TensorFolder(self.options, self.mesh_shape)))

    def compile(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], effects: Sequence[Node]) -> Executable:
        return Executable(inputs, outputs, effects, fuse=self.options.fuse, threads=self.options.threads)

    @contextmanager
    def nested(self, observed: bool = True) -> Iterator[list[Node]]:
        outside = self.effects, self.is_observed
        self.effects, self.is_observed = [], self.is_observed and observed
        try:
            yield self.effects
        finally:
            self.effects, self.is_observed = outside

    def lower(self, program: Program, inputs: Slots, submeshes: Submeshes | None = None) -> list[Slot | None]:
        self._enter(program, inputs)
        slots = {value.id: slot for value, slot in zip(program.inputs, inputs, strict=True)}
        for op in in_running_order(program, self.file):
            operands = [slots[operand.id] for operand in op.operands]
            lowering = self._on(submeshes.shape_for(op), op, operands) if submeshes and submeshes.are_several else self
            results = lowering.lower_op(op, operands)
            for value, slot in zip(op.results, results, strict=True):
                slots[value.id] = slot
        self._op, _ = self.callers.pop()
        return [slots[value.id] for value in program.outputs]

    def _on(self, mesh_shape: tuple[int, int], op: Op, operands: Slots) -> "Lowering":
        """The same lowering, as an op on a submesh sees it."""
        lowering = copy(self)
        lowering.mesh_shape = mesh_shape
        call = Call(op, lowering)
        if misfit := next((slot for slot in operands if slot and len(slot.shards) not in (1, call.devices)), None):
            raise call.error(f"it is given {len(misfit.shards)} shards, but runs on {call.devices} devices")
        return lowering

    def _enter(self, program: Program, inputs: Slots) -> None:
        if len(inputs) != len(program.inputs):
            raise ValueError(f"{program.name} takes {len(program.inputs)} operands, not {len(inputs)}")
        for value, slot in zip(program.inputs, inputs, strict=True):
            if (slot.shards[0].shape if slot else None) != getattr(value.type, "shape", None):
                given = list(slot.shards[0].shape) if slot else "no tensor"
                raise ValueError(f"input {value.id} of {program.name} is {value.type}, but it is given {given}")
        self.callers.append((self._op, program))
        self._ops += len(program.ops) + 1
        # A loop's body may be lowered more than once, and with `peek` it is for every trip.
        check_size(self.file, program, len(self.callers), self._ops, MOST_OPS if self.peek else self._most_ops)

    def lower_op(self, op: Op, operands: Slots) -> Slots:
        self._op, call = op, Call(op, self)
        if not self.is_observed:
            return self._results(call, operands)
        for observer in self._observers:
            observer.before(call, operands)
        results = self._results(call, operands)
        for observer in self._observers:
            observer.after(call, operands, results)
        return results

    def _results(self, call: Call, operands: Slots) -> Slots:
        if call.op.name == "ttnn.deallocate" and not call.op.results:  # half of a program's ops, with nothing to do
            return ()
        name, given = modern(call.op)
        definition, arguments = self._definitions[name], _arguments(call.op, operands)
        is_old = not definition.whole_mesh and self._ends_with_destination(definition, call.op, arguments)
        destination = arguments.pop() if is_old else None
        try:
            attributes = definition.accepted(call, arguments, given)
            results = self._applied(definition, call, arguments, attributes)
            if name in CONCERNED:
                self.weights.note(call, name, attributes, arguments, results)
        except NONSENSE as problem:
            raise call.misfit(problem) from problem
        if destination and results[0]:
            destination.shards = results[0].shards
            return [destination]
        if name == "ttnn.empty":
            self._blank.update(shard for slot in results if slot for shard in slot.shards)
        return results

    def _applied(self, definition: Definition, call: Call, arguments: Slots, attributes: Attributes) -> Slots:
        if not definition.whole_mesh:
            return _computed(definition, call, arguments, attributes)
        results = _checked(call, definition.compute(call, *arguments, **attributes))
        for slot in results if self._stacks else ():
            if slot and len(slot.shards) > 1:
                slot.shards = stacked(slot.shards)
        return results

    def _ends_with_destination(self, definition: Definition, op: Op, arguments: Slots) -> bool:
        """Until 2025, an op wrote into a further operand. Only its being blank tells that from an optional one."""
        if len(arguments) < 2 or len(op.results) != 1 or not (last := arguments[-1]):
            return False
        code = definition.compute.__code__
        most = code.co_argcount - 1
        if last.shards[0] in self._blank:
            spare = len(arguments) > most - len(definition.compute.__defaults__ or ())
        else:
            spare = len(arguments) > most and not code.co_flags & inspect.CO_VARARGS
        return spare and last.shards[0].shape == op.results[0].shape


def _arguments(op: Op, operands: Slots) -> list[Slot | None]:
    """The operands but for the device, with None for each optional one that is absent."""
    segments = op.attributes.get("operandSegmentSizes")
    if not isinstance(segments, tuple) or not all(size in (0, 1) for size in segments):
        return [slot for value, slot in zip(op.operands, operands, strict=True) if slot or value.type != "device"]
    present, arguments = zip(op.operands, operands, strict=True), []
    for value, slot in [next(present, (None, None)) if size else (None, None) for size in segments]:
        if value is None or value.type != "device":
            arguments.append(slot)
    while arguments and arguments[-1] is None:
        arguments.pop()
    return arguments


def _computed(definition: Definition, call: Call, arguments: Slots, attributes: Attributes) -> list[Slot]:
    values = call.op.results

    def compute(*tensors: Tensor | None) -> list[Tensor]:
        computed = definition.compute(call, *tensors, **attributes)
        results = [computed] if isinstance(computed, Tensor) else computed
        _check_count(call.op, results)
        return [call.rounded(result, value.dtype) for value, result in zip(values, results, strict=True)]

    slots = on_each_device(compute, *arguments)
    whole = any(arguments) and all(slot.whole for slot in arguments if slot)
    for value, slot in zip(values, slots, strict=True):
        _check_shape(value, slot)
        slot.whole = whole and not value.spec.on_device
    return slots


def _checked(call: Call, results: Slots) -> Slots:
    _check_count(call.op, results)
    for value, slot in zip(call.op.results, results, strict=True):
        if (slot is None) != isinstance(value.type, str):
            raise ValueError(f"its result is {'a' if slot else 'no'} tensor, but the binary declares {value.type}")
        if slot:
            _check_shape(value, slot)
            if slot.shards[0].dtype is not call.held(value.dtype):
                raise ValueError(f"its result is {slot.shards[0].dtype}, but the binary declares {value.dtype}")
    return results


def _check_count(op: Op, results: Sequence[object]) -> None:
    if len(results) != len(op.results):
        raise ValueError(f"it has {len(results)} results, but the binary declares {len(op.results)}")


def _check_shape(value: Value, slot: Slot) -> None:
    """A binary declares the first device's shape. After an uneven split, later devices hold less."""
    if (shape := slot.shards[0].shape) != value.shape:
        raise ValueError(f"its result has the shape {list(shape)}, but the binary declares {list(value.shape)}")
