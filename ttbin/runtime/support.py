"""Finds all that stands in the way of running a program, before anything runs."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import compress

from ttbin.errors import Error, UnsupportedError
from ttbin.model.binary import Binary
from ttbin.model.program import MOST_NESTED_CALLS, MOST_OPS, Op, Program
from ttbin.ops.definition import definitions
from ttbin.ops.spellings import modern

FREE_OPS, MOST_GROWTH = 20_000, 200  # written out, a program may have so many ops, and so many more for each of its own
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
        input_locations=tuple(compress(program.input_locations, kept)),
        ops=(*(Op("ttnn.get_device", (), (device,), {}) for device in devices), *program.ops),
    )


def reachable(binary: Binary, names: Iterable[str]) -> dict[str, Program]:
    """Those of these functions that the binary has, and all that they run."""
    unvisited, found = {program.name: program for program in binary.programs}, {}
    pending = sorted(names)
    while pending:
        if function := unvisited.pop(pending.pop(), None):
            found[function.name] = function
            pending += sorted(function.callees)
    return found


def reachable_ops(binary: Binary, program: Program) -> Iterator[Op]:
    yield from program.ops
    for function in reachable(binary, program.callees).values():
        yield from function.ops if function.name != program.name else ()


def count_ops(binary: Binary) -> int:
    return sum(len(program.ops) for program in binary.programs)


def most_ops(binary: Binary) -> int:
    """A small file whose functions each call the next twice must not plan for minutes."""
    return min(MOST_OPS, FREE_OPS + MOST_GROWTH * count_ops(binary))


def check_size(file: str, program: Program, depth: int, ops: int, most: int) -> None:
    if depth > MOST_NESTED_CALLS:
        raise UnsupportedError(f"{file}: {program.name} calls itself, or is nested over {MOST_NESTED_CALLS} calls deep")
    if ops > most:
        raise UnsupportedError(f"{file}: with the calls of {program.name} written out, it has over {most:,} ops")


def check_calls(binary: Binary, program: Program) -> None:
    """Count the ops and the nesting that writing out every call would give, without doing so."""
    functions, known = {each.name: each for each in binary.programs}, dict[str, tuple[int, int]]()
    most = most_ops(binary)

    def height_and_size(function: Program, depth: int) -> tuple[int, int]:
        if function.name not in known:
            check_size(binary.name, function, depth, 0, most)
            height, size = 1, len(function.ops)
            for ops in _written_alike(function.ops):
                for name in filter(functions.__contains__, ops[0].callees):
                    below, each = height_and_size(functions[name], depth + 1)
                    height, size = max(height, 1 + below), size + len(ops) * each
            check_size(binary.name, function, height, size, most)
            known[function.name] = height, size
        return known[function.name]

    height_and_size(program, 1)


def _written_alike(ops: Iterable[Op]) -> Iterable[list[Op]]:
    """Readers give such ops one mapping of attributes, so a large program has few kinds."""
    kinds: dict[tuple[str, int], list[Op]] = {}
    for op in ops:
        kinds.setdefault((op.name, id(op.attributes)), []).append(op)
    return kinds.values()


def require_support(binary: Binary, program: Program) -> None:
    """Raise one error that lists every op and attribute that ttbin cannot run."""
    known = definitions()
    missing: dict[str, list[Op]] = {}
    for ops in _written_alike(reachable_ops(binary, program)):
        name, attributes = modern(ops[0])
        if name not in known:
            missing.setdefault(ops[0].name + _REASONS.get(name, ""), []).extend(ops)
        else:
            for attribute in known[name].strangers(attributes):
                missing.setdefault(f"{ops[0].name} with the attribute {attribute}", []).extend(ops)
    if missing:
        lines = [f"  {what}{_occurrences(ops)}" for what, ops in sorted(missing.items())]
        heading = f"{binary.name}: cannot run {program.name}, because ttbin does not support"
        raise UnsupportedError("\n".join([heading, *lines, "`ttbin read` can still list the program."]))


def _occurrences(ops: list[Op]) -> str:
    times = f", {len(ops)} times" if len(ops) > 1 else ""
    return f"{times}, {'first ' if times else ''}at {ops[0].location}" if ops[0].location else times
