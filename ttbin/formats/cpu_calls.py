"""What a call into a CPU library means: which function it names, and how that function hands back its results."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

from ttbin.errors import Error, FormatError, UnsupportedError
from ttbin.formats.mlir.parser import parse_module
from ttbin.model import kinds
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program
from ttbin.model.spellings import NAMES

if TYPE_CHECKING:
    from ttbin.formats.elf import SharedObject

RESULTS_RETURNED_SINCE = "2025-12-23"
_LAYOUT_OF_BOTH = "2025-12-19"  # the one that was current on that day

_DECLARATION = re.compile(r'llvm\.func (?:\w+ )?@"?([^\s"(]{1,999}_helper)"?\((?:"[^"\n]*+"|[^"\n{>])*+(>)?')  # of `->`
_ALLOCATORS = {"malloc", "calloc", "realloc", "aligned_alloc", "memalign", "posix_memalign"}


class Convention(StrEnum):
    DESTINATION_PASSING = "destination-passing"  # its last operands are the results, and it writes them in place
    CALLEE_ALLOCATED = "callee-allocated"  # it returns results that it got from malloc


@dataclass(frozen=True, slots=True)
class CpuCall:
    program: Program
    position: int
    op: Op
    library: int
    symbol: str


def helper_symbol(callee: str) -> str:
    return f"{callee.removesuffix('_decl')}_helper"


def library_of(op: Op) -> int:
    number = op.attributes.get("dylib_id", 0)
    return number if isinstance(number, int) else -1


def with_cpu_sources(binary: Binary) -> Binary:
    """With plain calls of the functions that its CPU module has as TTNN ops, as it does after `ttbin hoist`.

    That shows what the functions do with their operands. It is not what runs: the library may differ.
    """
    if "func.func" not in binary.module.cpu_module:
        return binary
    try:
        sources = parse_module(binary.module.cpu_module.replace("ttcore.cpu_module", "module", 1), binary.name).programs
    except Error:
        return binary
    names = {source.name for source in sources}

    def plain(op: Op) -> Op:
        known = op.is_cpu_call and op.attributes.get("callee") in names
        return replace(op, attributes={"callee": op.attributes["callee"]}) if known else op

    programs = [replace(program, ops=tuple(map(plain, program.ops))) for program in binary.programs]
    return replace(binary, programs=(*programs, *sources))


class CpuLibraries:
    """A binary's libraries and its calls of them."""

    def __init__(self, binary: Binary) -> None:
        self._binary = binary
        self._described: dict[int, SharedObject] = {}
        self._origins: dict[str, dict[int, str]] = {}
        self.calls = [
            CpuCall(program, position, op, library_of(op), helper_symbol(str(op.attributes.get("callee"))))
            for program in binary.programs
            for position, op in enumerate(program.ops)
            if op.is_cpu_call
        ]

    def describe(self, number: int) -> "SharedObject":
        from ttbin.formats.elf import read_elf  # construct takes longer to import than a library's process to start

        if number not in self._described:
            name = f"{self._binary.name}: its CPU library {number}"
            if number not in self._binary.cpu_libraries:
                raise FormatError(f"{name} is missing: use the .ttnn, or a text that `ttbin unpack` made from it")
            self._described[number] = read_elf(self._binary.cpu_libraries[number], name)
        return self._described[number]

    def convention(self, call: CpuCall) -> Convention:
        """No field says which it is, so this weighs the evidence, the strongest first."""
        operands, results = call.op.operands, call.op.results
        destinations = operands[len(operands) - len(results) :]
        fits = [(each.shape, each.dtype) for each in destinations] == [(each.shape, each.dtype) for each in results]
        if not results or not fits:
            return Convention.CALLEE_ALLOCATED
        if call.symbol in self._declared:
            return self._declared[call.symbol]
        origins = {self._origins_in(call.program).get(each.id) for each in destinations}
        if origins <= {"ttnn.empty"} or self._cannot_allocate(call.library):
            return Convention.DESTINATION_PASSING
        date = self._binary.origin.layout_date
        if date and date != _LAYOUT_OF_BOTH:
            return Convention.DESTINATION_PASSING if date < _LAYOUT_OF_BOTH else Convention.CALLEE_ALLOCATED
        if not origins <= {"ttnn.empty", "ttnn.zeros"}:
            return Convention.CALLEE_ALLOCATED
        raise UnsupportedError(
            f"{self._binary.name}: nothing tells whether {call.symbol} returns its results or writes them to its last "
            "operands: use a file that has its CPU module's text"
        )

    def _cannot_allocate(self, number: int) -> bool:
        try:
            return _ALLOCATORS.isdisjoint(self.describe(number).imports)
        except FormatError:
            return False

    @cached_property
    def _declared(self) -> dict[str, Convention]:
        """What the CPU module's text says: a helper that returns nothing writes in place."""
        return {
            symbol: Convention.CALLEE_ALLOCATED if arrow else Convention.DESTINATION_PASSING
            for symbol, arrow in _DECLARATION.findall(self._binary.module.cpu_module)
        }

    def _origins_in(self, program: Program) -> dict[int, str]:
        """For each value, the op that made it, looking through conversions."""
        if program.name not in self._origins:
            origins = self._origins[program.name] = {}
            for op in program.ops:
                name = NAMES.get(op.name, op.name)
                converts = name in kinds.CONVERSIONS and op.operands
                for result in op.results:
                    origins[result.id] = origins.get(op.operands[0].id, "") if converts else name
        return self._origins[program.name]
