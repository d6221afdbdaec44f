"""Finds what is wrong with a binary without running it."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from itertools import dropwhile

from ttbin.analysis.changes import system_differences
from ttbin.analysis.layout_checks import attribute_problems, type_problems
from ttbin.analysis.payload_checks import against_outline, against_text
from ttbin.analysis.problems import Problem, Report
from ttbin.analysis.wording import describe_op, describe_type
from ttbin.files import StrPath
from ttbin.formats.flat import map_file
from ttbin.formats.loading import load_bytes
from ttbin.formats.systems import system_named
from ttbin.formats.unpacked import missing_files
from ttbin.model.attributes import Dense
from ttbin.model.binary import Binary, port_key, side_of
from ttbin.model.program import Op, Program, Value
from ttbin.model.shapes import ShapeError, result_shape
from ttbin.model.spellings import destinations
from ttbin.model.system import Chip, System
from ttbin.model.tensor import TensorSpec


def check(binary: Binary, system: System | None = None) -> Report:
    """Check the programs, and that they were compiled for `system` if one is given."""
    checks = dict(_CHECKS.get(binary.origin.format or "mlir", {}))
    if system and binary.system:
        checks["system"] = partial(_against_system, system)
    binary = replace(binary, system=binary.system or system)
    return Report(tuple(checks), tuple(problem for run in checks.values() for problem in run(binary)))


def check_file(path: StrPath, system: System | None = None) -> Report:
    """As `check`, with what only the file can tell. One that cannot be read at all raises `ttbin.Error`."""
    data = map_file(path)
    binary = load_bytes(data, os.fspath(path))
    report = check(binary, system)
    if not (binary.origin.format == "ttnn" and binary.text):
        return report
    is_decoded = binary.origin.read_from == "payload"
    name, compare = ("payload", against_text) if is_decoded else ("payload's op names", against_outline)
    return Report((*report.checks, name), (*report.problems, *compare(data, binary)))


def _at(check: str, message: str, program: Program, index: int) -> Problem:
    op = program.ops[index]
    return Problem(check, message, program.name, describe_op(op, program), index, op.location)


def _each_op(binary: Binary, check: str, find: Callable[[Op], Iterator[str]]) -> Iterator[Problem]:
    for program in binary.programs:
        for index, op in enumerate(program.ops):
            yield from (_at(check, message, program, index) for message in find(op))


def _structure(binary: Binary) -> Iterator[Problem]:
    programs = {program.name: program for program in binary.programs}
    messages = [f"{file}, which it names, is not beside it" for file in missing_files(binary)]
    if len(programs) < len(binary.programs):
        messages.append("two programs have the same name")
    if all(program.private for program in binary.programs):
        messages.append("it has no public program")
    chips = max(len(binary.system.chips), len(binary.system.chip_ids)) if binary.system else math.inf
    if not 1 <= min(binary.mesh_shape) <= math.prod(binary.mesh_shape) <= chips:
        messages.append("its mesh of {}x{} does not fit on its system's chips".format(*binary.mesh_shape))
    try:
        TopologicalSorter({name: program.callees for name, program in programs.items()}).prepare()
    except CycleError as cycle:
        messages.append(f"its programs call each other in a circle: {' -> '.join(cycle.args[1][::-1][:20])}")
    yield from (Problem("structure", message) for message in (*messages, *_golden_problems(binary)))
    yield from _each_op(binary, "structure", lambda op: _op_structure(op, programs, binary))


def _op_structure(op: Op, programs: dict[str, Program], binary: Binary) -> Iterator[str]:
    for name, value in op.attributes.items():
        if isinstance(value, Dense) and value.elided:
            yield f"the values of `{name}` were left out of the text, so it cannot run"
    if op.is_cpu_call:
        if not binary.cpu_libraries:
            yield "it calls a CPU function, but there is no CPU library"
        return
    yield from (f"there is no program called {name}" for name in op.callees if name not in programs)
    if op.name in ("func.call", "ttcore.load_cached") and (callee := programs.get("".join(op.callees))):
        yield from _mismatches("operand", op.operands, callee.inputs, callee.name)
        yield from _mismatches("result", op.results, callee.outputs, callee.name)


def _mismatches(what: str, ours: Sequence[Value], theirs: Sequence[Value], callee: str) -> Iterator[str]:
    if len(ours) != len(theirs):
        yield f"it has {len(ours)} {what}s, but {callee} has {len(theirs)}"
        return
    for index, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        if a.type != b.type:
            yield f"{what} {index} is {describe_type(a.type)}, but in {callee} it is {describe_type(b.type)}"


def _golden_problems(binary: Binary) -> Iterator[str]:
    public = [program for program in binary.programs if not program.private]
    shapes: dict[str, list[tuple[int, ...]]] = {}
    for program in public:
        for side, values in (("input", program.inputs), ("output", program.outputs)):
            for index, value in enumerate(values):
                shapes.setdefault(port_key(side, index), []).append(getattr(value.type, "shape", ()))
    for golden in binary.goldens:
        if side_of(golden.key):
            if golden.key not in shapes:
                yield f"the golden {golden.key} is for a tensor that no public program has"
            elif golden.value.shape not in shapes[golden.key] and binary.mesh_shape == (1, 1):
                yield f"the golden {golden.key} is {list(golden.value.shape)}, not {list(shapes[golden.key][0])}"


def _lifetimes(binary: Binary) -> Iterator[Problem]:
    for program in binary.programs:
        defined = {value.id: value.type for value in program.inputs}
        freed: dict[int, int] = {}
        for index, op in enumerate(program.ops):
            for value in {value.id: value for value in op.operands}.values():
                if fault := _fault_of_use(value, defined, freed):
                    yield _at("lifetimes", f"{program.name_of(value)} {fault}", program, index)
            if op.name == "ttnn.deallocate":
                freed |= {value.id: index for value in op.operands}
            for value in op.results:
                if value.id in defined:
                    yield _at("lifetimes", f"{program.name_of(value)} is defined twice", program, index)
                defined[value.id] = value.type
        for number, value in enumerate(program.outputs):
            if fault := _fault_of_use(value, defined, freed):
                yield Problem("lifetimes", f"output {number}, {program.name_of(value)}, {fault}", program.name)


def _fault_of_use(value: Value, defined: dict[int, TensorSpec | str], freed: dict[int, int]) -> str:
    if value.id not in defined:
        return "is used before it is defined"
    if value.id in freed:
        return f"is used after op {freed[value.id]} deallocated it"
    if defined[value.id] is not value.type and defined[value.id] != value.type:
        return f"is used as {describe_type(value.type)}, but is {describe_type(defined[value.id])}"
    return ""


def _shapes(binary: Binary) -> Iterator[Problem]:
    for program in binary.programs:
        written = destinations(program)
        for index, op in enumerate(program.ops):
            if message := _shape_problem(op, index in written, binary.mesh_shape):
                yield _at("shapes", message, program, index)


def _shape_problem(op: Op, may_have_destination: bool, mesh_shape: tuple[int, int]) -> str:
    if not op.results or not isinstance(stated := op.results[0].type, TensorSpec):
        return ""
    operands = [value for value in op.operands if isinstance(value.type, TensorSpec)]
    readings = [operands, operands[:-1]] if may_have_destination else [operands]
    messages = []
    for reading in readings:
        try:
            shape = result_shape(op.name, [value.shape for value in reading], op.attributes, mesh_shape)
        except ShapeError as error:
            messages.append(str(error))
            continue
        if shape is None or _without_leading_ones(shape) == _without_leading_ones(stated.shape):
            return ""
        messages.append(f"its result should be {list(shape)}, not {list(stated.shape)}")
    return messages[0]


def _without_leading_ones(shape: Sequence[int]) -> list[int]:
    """Compilers of different ages differ in how many they put in front."""
    return list(dropwhile(lambda size: size == 1, shape))


def _sharding(binary: Binary) -> Iterator[Problem]:
    chip: Chip = (binary.system if binary.system and binary.system.chips else system_named("p150")).chips[0]
    problems_of = cache(lambda kind: list(type_problems(kind, chip)))
    for program in binary.programs:
        for number, value in enumerate(program.inputs):
            yield from (
                Problem("sharding", f"input {number}: {text}", program.name) for text in problems_of(value.type)
            )

    def find(op: Op) -> Iterator[str]:
        yield from (text for value in op.results for text in problems_of(value.type))
        yield from attribute_problems(op.attributes, chip)

    yield from _each_op(binary, "sharding", find)


def _against_system(system: System, binary: Binary) -> Iterator[Problem]:
    assert binary.system
    for name, ours, theirs in system_differences(binary.system, system):
        yield Problem("system", f"{name} is {ours} in the file, but {theirs} on that system")


def _commands(binary: Binary) -> Iterator[Problem]:
    from ttbin.analysis.light_metal.check import command_problems  # it needs the emulated device

    return command_problems(binary)


_PROGRAM_CHECKS = {"structure": _structure, "lifetimes": _lifetimes, "shapes": _shapes, "sharding": _sharding}
# By `Origin.format`. Reading a file of any kind has already verified its bytes.
_CHECKS: dict[str, Mapping[str, Callable[[Binary], Iterator[Problem]]]] = {
    "ttnn": _PROGRAM_CHECKS,
    "mlir": _PROGRAM_CHECKS,
    "json": _PROGRAM_CHECKS,
    "ttlm": {"commands": _commands},
}
