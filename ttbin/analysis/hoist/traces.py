"""A trace records commands for the device, and so cannot hold a CPU call. Its function is called directly instead."""

from collections.abc import Callable
from dataclasses import replace

from ttbin.analysis.hoist.drafts import Draft
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program, Value
from ttbin.model.tensor import TensorSpec
from ttbin.runtime.calls import reachable

_BEGIN = "ttnn.begin_trace_capture"


def traced_functions(binary: Binary) -> set[str]:
    captures = {program.name for program in binary.programs if any(op.name == _BEGIN for op in program.ops)}
    calls = [op for program in binary.programs for op in program.ops if op.name == "ttnn.trace"]
    return set(reachable(binary, captures | {name for op in calls for name in op.callees}))


def without_traces(binary: Binary, is_affected: Callable[[Program], bool]) -> tuple[Binary, list[str]]:
    """Also gives the names of the functions that are no longer traced."""
    programs = {program.name: program for program in binary.programs}
    bodies: dict[int, Program] = {}
    machinery: set[str] = set()
    for op in (op for program in binary.programs for op in program.ops if op.name == "ttnn.capture_or_execute_trace"):
        body = _body(op, programs)
        if body and any(is_affected(programs[name]) for name in reachable(binary, [body.name])):
            bodies[id(op)] = body
            machinery.update(op.callees)
    if not bodies:
        return binary, []
    rewritten = [_with_calls(program, bodies, binary.mesh_shape) for program in binary.programs]
    machinery -= {name for program in rewritten if program.name not in machinery for name in program.callees}
    kept = tuple(program for program in rewritten if program.name not in machinery)
    return replace(binary, programs=kept), list(dict.fromkeys(body.name for body in bodies.values()))


def _kinds(values: tuple[Value, ...]) -> list[object]:
    return [(each.shape, each.dtype) if isinstance(each.type, TensorSpec) else each.type for each in values]


def _body(op: Op, programs: dict[str, Program]) -> Program | None:
    """The function that a trace records, if it takes the op's operands and returns or fills its results."""
    capture = programs.get(str(op.attributes.get("capture_callee")))
    called = {name for each in capture.ops if each.name == "func.call" for name in each.callees} if capture else set()
    body = programs.get(called.pop()) if len(called) == 1 else None
    if body is None:
        return None
    given, semaphores = _operands(op)
    slots = () if body.outputs else op.results
    fits = _kinds(body.inputs) == _kinds((*given, *slots, *semaphores))
    return (
        body if fits and [each.type for each in body.outputs or slots] == [each.type for each in op.results] else None
    )


def _operands(op: Op) -> tuple[list[Value], list[Value]]:
    tensors = [value for value in op.operands if isinstance(value.type, TensorSpec)]
    return tensors, [value for value in op.operands if value.type == "global_semaphore"]


def _with_calls(program: Program, bodies: dict[int, Program], mesh_shape: tuple[int, int]) -> Program:
    draft = Draft.of(program, mesh_shape)
    for op in program.ops:
        if (body := bodies.get(id(op))) is None:
            draft.copy(op)
            continue
        given, semaphores = ([draft.values[value.id] for value in values] for values in _operands(op))
        uploaded = [draft.convert(each, slot.spec, op.location) for each, slot in zip(given, body.inputs, strict=False)]
        slots = [
            draft.add("ttnn.empty", [draft.device], [value.type], op.location, {"shape": value.shape})[0]
            for value in (() if body.outputs else op.results)
        ]
        types, callee = [value.type for value in body.outputs], {"callee": body.name}
        results = draft.add("func.call", [*uploaded, *slots, *semaphores], types, op.location, callee) or slots
        draft.values.update(zip([value.id for value in op.results], results, strict=True))
        for value, copy in zip(given, uploaded, strict=True):
            if copy is not value:
                draft.release(copy, op.location)
    return draft.finished(program)
