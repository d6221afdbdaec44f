"""Finds all that stands in the way of running a program, before anything runs."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress

from ttbin.errors import Error, UnsupportedError
from ttbin.model.binary import Binary
from ttbin.model.program import MOST_NESTED_CALLS, MOST_OPS, Op, Program
from ttbin.ops.definition import definitions
from ttbin.ops.spellings import modern

_NOTES = {"ttnn.hoist_generic_via_d2m", "ttnn.const_eval_allowed"}  # one compiler pass leaves them for another
_REASONS = dict.fromkeys(("ttnn.generic", "ttnn.tt_lang_op"), " (its kernels are C++ for a chip's own processors)")


def choose_program(binary: Binary, index: int | None) -> Program:
    public = [(number, program) for number, program in enumerate(binary.programs) if not program.private]
    if not public:
        raise Error(f"{binary.name} has no program to run")
    if index is None:
        return _finding_its_device(public[0][1])
    if not 0 <= index < len(binary.programs) or binary.programs[index].private:
        listed = ", ".join(f"{number} ({program.name})" for number, program in public)
        raise Error(f"{binary.name} has no public program {index}; it has {listed}")
    return _finding_its_device(binary.programs[index])


def _finding_its_device(program: Program) -> Program:
    """A device that a hand-written function takes as an argument is none of the caller's inputs."""
    devices = [value for value in program.inputs if value.type == "device"]
    if not devices:
        return program
    kept = [value.type != "device" for value in program.inputs]
    return replace(
        program,
        inputs=tuple(compress(program.inputs, kept)),
        input_attributes=tuple(compress(program.input_attributes, kept)),
        ops=(*(Op("ttnn.get_device", (), (device,), {}) for device in devices), *program.ops),
    )


def reachable_ops(binary: Binary, program: Program) -> Iterator[Op]:
    unvisited = {other.name: other for other in binary.programs if other is not program}
    pending = [program]
    while pending:
        function = pending.pop()
        yield from function.ops
        pending += [unvisited.pop(name) for name in sorted(function.callees) if name in unvisited] if unvisited else ()


def check_size(file: str, program: Program, depth: int, ops: int) -> None:
    if depth > MOST_NESTED_CALLS:
        raise UnsupportedError(f"{file}: {program.name} calls itself, or is nested over {MOST_NESTED_CALLS} calls deep")
    if ops > MOST_OPS:
        raise UnsupportedError(f"{file}: with the calls of {program.name} written out, it has over {MOST_OPS:,} ops")


def check_calls(binary: Binary, program: Program) -> None:
    """Count the ops and the nesting that writing out every call would give, without doing so."""
    functions, known = {each.name: each for each in binary.programs}, dict[str, tuple[int, int]]()

    def height_and_size(function: Program, depth: int) -> tuple[int, int]:
        if function.name not in known:
            check_size(binary.name, function, depth, 0)
            names = (name for op in function.ops for name in op.callees) if function.callees else ()
            callees = [height_and_size(functions[name], depth + 1) for name in names if name in functions]
            heights, sizes = zip((0, len(function.ops)), *callees, strict=True)
            known[function.name] = 1 + max(heights), sum(sizes)
            check_size(binary.name, function, *known[function.name])
        return known[function.name]

    height_and_size(program, 1)


def require_support(binary: Binary, program: Program) -> None:
    """Raise one error that lists every op and attribute that ttbin cannot run."""
    known = definitions()
    missing: dict[str, list[Op]] = {}
    for op in reachable_ops(binary, program):
        name, attributes = modern(op)
        if name not in known:
            missing.setdefault(op.name + _REASONS.get(name, ""), []).append(op)
        else:
            for attribute in set(known[name].strangers(attributes)) - _NOTES:
                missing.setdefault(f"{op.name} with the attribute {attribute}", []).append(op)
    if missing:
        lines = [f"  {what}{_occurrences(ops)}" for what, ops in sorted(missing.items())]
        heading = f"{binary.name}: cannot run {program.name}, because ttbin does not support"
        raise UnsupportedError("\n".join([heading, *lines, "`ttbin read` can still list the program."]))
    check_calls(binary, program)


def _occurrences(ops: list[Op]) -> str:
    times = f", {len(ops)} times" if len(ops) > 1 else ""
    return f"{times}, {'first ' if times else ''}at {ops[0].location}" if ops[0].location else times


def on_its_mesh(binary: Binary, program: Program) -> Binary:
    from ttbin.runtime import submeshes

    return submeshes.on_its_mesh(binary, program)
