"""Traces: ops that are recorded once and replayed. A run here is a replay, so a trace is its ops, run once."""

from collections.abc import Sequence
from dataclasses import replace

from ttbin.errors import Error
from ttbin.model.program import Op, Program, Value
from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import define

_BEGIN, _END, _EXECUTE = "ttnn.begin_trace_capture", "ttnn.end_trace_capture", "ttnn.execute_trace"


def in_running_order(program: Program, file: str) -> Sequence[Op]:
    """A program's ops, with those that a trace records moved to wherever it is executed."""
    if not any(op.name in (_BEGIN, _EXECUTE) for op in program.ops):
        return program.ops
    ordered: list[Op] = []
    traces: dict[int, list[Op]] = {}
    adding_to = ordered
    for op in program.ops:
        if op.name == _END:
            adding_to = ordered
        adding_to.append(op)
        if op.name == _BEGIN and op.results:
            adding_to = traces[op.results[0].id] = []
        elif op.name == _EXECUTE:
            if not op.operands or op.operands[-1].id not in traces or adding_to is not ordered:
                raise Error(f"{file}: {program.name} executes a trace that it has not captured")
            ordered += traces[op.operands[-1].id]
    made = {value.id for value in program.inputs}
    for op in (*ordered, Op("return", program.outputs, (), {})):
        if early := [value for value in op.operands if value.id not in made]:
            raise Error(f"{file}: {program.name} reads %{early[0].id} before it executes the trace that computes it")
        made.update(value.id for value in op.results)
    return ordered


def _without_warm_up(capture: Program, outputs: tuple[Value, ...]) -> Program:
    """Before it records its ops, a capture runs them to compile their kernels. That would apply in-place ops twice."""
    names = [op.name for op in capture.ops]
    if _BEGIN not in names or _END not in names:
        raise ValueError(f"{capture.name} captures no trace")
    begin, end = names.index(_BEGIN), names.index(_END)
    recorded = {callee for op in capture.ops[begin:end] for callee in op.callees}
    ops: list[Op] = []
    dropped: set[int] = set()
    for position, op in enumerate(capture.ops):
        warms_up = position < begin and recorded.intersection(op.callees)
        if warms_up or any(value.id in dropped for value in op.operands):
            dropped.update(value.id for value in op.results)
        elif op.name != _EXECUTE:
            ops.append(op)
        if position == end:
            ops.append(Op(_EXECUTE, op.operands, (), {}, op.location))
    return replace(capture, ops=tuple(ops), outputs=outputs)


@define(
    "ttnn.capture_or_execute_trace",
    ignoring=("execute_callee", "device_resident_input_count", "trace_key_input_indices"),
    whole_mesh=True,
)
def run_trace(
    call: Call, *operands: Slot | None, capture_callee: str, allocate_slots_callee: str | None = None
) -> list[Slot | None]:
    context, count = call.context, len(call.op.results)
    capture = context.function(capture_callee)
    tensors = [slot for slot in operands if slot]
    semaphores = [None] * sum(value.type == "global_semaphore" for value in capture.inputs)
    if allocate_slots_callee is None:  # older: the capture makes the slots, and returns those of the outputs last
        outputs = capture.outputs[len(capture.outputs) - count :]
        return context.lower(_without_warm_up(capture, outputs), [*tensors, *semaphores])
    specs = [value.spec for value in call.op.operands if not isinstance(value.type, str)]
    allocate = context.function(allocate_slots_callee)
    # Upstream's inputs on the device are all their own slots. The fork stages those that change, and lists them last.
    resident = [at for at, spec in enumerate(specs) if spec.on_device][: len(allocate.inputs)]
    slots = context.lower(allocate, [tensors[at] for at in resident])
    if len(slots) != len(tensors) + count:
        raise ValueError(f"{allocate_slots_callee} makes {len(slots)} slots, not one for each input and output")
    staged = dict(enumerate(tensors))
    for at in resident:
        given = staged.pop(at)
        if slot := slots[at]:
            slot.shards = given.shards
    context.lower(_without_warm_up(capture, ()), [*staged.values(), *slots, *semaphores])
    return slots[len(tensors) :]


@define("ttnn.trace", ignoring=("cq_id", "blocking"), whole_mesh=True)
def run_traced_function(call: Call, *operands: Slot | None, callee: str) -> list[Slot | None]:
    return call.context.lower(call.context.function(callee), operands)


@define(_BEGIN, _END, _EXECUTE, ignoring=("cq_id", "blocking"), whole_mesh=True)
def mark(call: Call, trace: Slot | None = None) -> list[None]:
    """`in_running_order` has done what these ask for."""
    return [None] * len(call.op.results)
