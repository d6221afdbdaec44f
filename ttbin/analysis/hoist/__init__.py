"""Moves chosen ops of a binary into a CPU library, as tt-mlir's hoisting does. There they compute in float32."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ttbin.analysis.hoist.choosing import Choice, is_transfer
from ttbin.analysis.hoist.functions import cpu_function, graph_of, module_text, named
from ttbin.analysis.hoist.grouping import Flow, Group
from ttbin.analysis.hoist.linking import find_linker, link
from ttbin.analysis.hoist.splitting import Call, split
from ttbin.analysis.hoist.traces import traced_functions, without_traces
from ttbin.errors import Error, UnsupportedError
from ttbin.formats.cpu_calls import Convention, CpuLibraries, helper_symbol
from ttbin.formats.ttnn.forms import CPU_MARK
from ttbin.kernels.standalone import object_files, portable_target
from ttbin.model.attributes import Attribute
from ttbin.model.binary import Binary
from ttbin.model.program import Program


@dataclass(slots=True)
class Function:
    program: Program  # as the CPU module has it
    calls: int = 0


@dataclass(slots=True)
class Hoisted:
    binary: Binary
    functions: dict[str, Function] = field(default_factory=dict)
    ops: Counter[str] = field(default_factory=Counter)  # that moved, without transfers
    left: Counter[tuple[str, str]] = field(default_factory=Counter)  # ops that were asked for and stay, with why
    absent: list[str] = field(default_factory=list)  # names that were asked for, and that no op matches
    untraced: list[str] = field(default_factory=list)  # functions that were traced, and are now called
    library: int | None = None  # the id of the new library, unless an earlier one had all the functions
    processor: str = ""


def hoist(binary: Binary, ops: Sequence[str] = (), const_eval: bool = False, at: str | None = None) -> Hoisted:
    """Hoist the ops named in `ops`, which may say "all", and with `const_eval` all those of const-eval functions.

    `at` keeps only the ops whose location contains it. Given alone, it chooses all of them.
    """
    choice, linker = Choice(binary, [ops] if isinstance(ops, str) else ops, const_eval, at), find_linker()
    hoisting = _Hoisting(binary, choice)
    hoisted = hoisting.hoisted
    programs = tuple(map(hoisting.rewritten, hoisted.binary.programs))
    if not hoisted.functions:
        reasons = [f"  {name}: {why}" for name, why in hoisted.left] or [
            "  none matches: `ttbin read --ops` lists them"
        ]
        raise Error("\n".join([f"{binary.name}: there is no op to hoist", *reasons]))
    hoisted.absent = choice.absent()
    hoisted.binary = replace(hoisted.binary, programs=programs, text=b"")
    new = [each.program for name, each in hoisted.functions.items() if name not in hoisting.compiled]
    if new:
        target, graphs = portable_target(), {helper_symbol(each.name): graph_of(each, binary) for each in new}
        libraries = {**binary.cpu_libraries, hoisting.library: link(linker, object_files(graphs, target), graphs)}
        module = replace(binary.module, cpu_module=module_text(new, binary))
        hoisted.binary = replace(hoisted.binary, module=module, cpu_libraries=libraries)
        hoisted.library = hoisting.library
        hoisted.processor = target.cpu if target.is_x86 else target.triple.split("-")[0]
    return hoisted


class _Hoisting:
    def __init__(self, binary: Binary, choice: Choice) -> None:
        self._choice = choice
        libraries = CpuLibraries(binary)
        if any(libraries.convention(call) is Convention.DESTINATION_PASSING for call in libraries.calls):
            raise UnsupportedError(
                f"{binary.name} has a CPU library of the older convention, and no runtime can call both: compile it "
                "without hoisting"
            )
        self.compiled = {name: call.library for call in libraries.calls for name in call.op.callees}
        self.library = max([*binary.cpu_libraries, *self.compiled.values()], default=-1) + 1
        binary, untraced = without_traces(binary, self._is_affected)
        self._traced = traced_functions(binary)
        self.hoisted = Hoisted(binary, untraced=untraced)

    def _is_affected(self, program: Program) -> bool:
        wanted = (op for op in program.ops if self._choice.wants(program, op) and not is_transfer(op))
        return any(not self._choice.obstacle(op) for op in wanted)

    def rewritten(self, program: Program) -> Program:
        wanted = [position for position, op in enumerate(program.ops) if self._choice.wants(program, op)]
        if not wanted:
            return program
        flow = Flow(program)

        def obstacle(position: int) -> str:
            op = program.ops[position]
            return self._choice.obstacle(op) or flow.obstacle(op) or "it is in a trace" * (program.name in self._traced)

        transfers = {position for position, op in enumerate(program.ops) if is_transfer(op) and not obstacle(position)}
        groups = flow.groups({each for each in wanted if not obstacle(each)} - transfers, transfers)
        moved = {position for group in groups for position in group.positions}
        self.hoisted.ops.update(program.ops[position].name for position in sorted(moved - transfers))
        for position in wanted:
            if position not in moved:
                why = obstacle(position) or "a transfer moves only with the op beside it"
                self.hoisted.left[program.ops[position].name, why] += 1
        calls = [self._call(program, group) for group in groups]
        return split(program, calls, self.hoisted.binary.mesh_shape) if calls else program

    def _call(self, program: Program, group: Group) -> Call:
        ops = [program.ops[position] for position in group.positions]
        function = named(cpu_function(ops, group.inputs, group.outputs), self.hoisted.binary)
        self.hoisted.functions.setdefault(function.name, Function(function)).calls += 1
        attributes: dict[str, Attribute] = {"callee": function.name, CPU_MARK: True}
        if library := self.compiled.get(function.name, self.library):
            attributes["dylib_id"] = library
        return group, attributes
