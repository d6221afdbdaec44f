"""What a program reaches through its calls, and how far it may grow when they are written out."""

from collections.abc import Iterable, Iterator

from ttbin.errors import UnsupportedError
from ttbin.model.binary import Binary
from ttbin.model.program import MOST_NESTED_CALLS, MOST_OPS, Op, Program

FREE_OPS, MOST_GROWTH = 20_000, 200  # written out, a program may have so many ops, and so many more for each of its own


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
            for ops in written_alike(function.ops):
                for name in filter(functions.__contains__, ops[0].callees):
                    below, each = height_and_size(functions[name], depth + 1)
                    height, size = max(height, 1 + below), size + len(ops) * each
            check_size(binary.name, function, height, size, most)
            known[function.name] = height, size
        return known[function.name]

    height_and_size(program, 1)


def written_alike(ops: Iterable[Op]) -> Iterable[list[Op]]:
    """Readers give such ops one mapping of attributes, so a large program has few kinds."""
    kinds: dict[tuple[str, int], list[Op]] = {}
    for op in ops:
        kinds.setdefault((op.name, id(op.attributes)), []).append(op)
    return kinds.values()
