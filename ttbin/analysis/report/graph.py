"""A program's data flow as one tree of nodes: functions and the model's own modules are groups around their ops."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby

from ttbin.analysis.summary import port_names
from ttbin.analysis.timing import TimedOp, Timing
from ttbin.model import kinds
from ttbin.model.locations import names_in
from ttbin.model.program import Program, Value
from ttbin.model.spellings import modern
from ttbin.model.tensor import TensorSpec

_DEEPEST_MODULE = 16


@dataclass(eq=False, slots=True)
class Node:
    kind: str  # "input", "output", "op", or for a group "module", "function", "const-eval"
    label: str
    parent: "Node | None"
    values: tuple[Value, ...] = ()  # what it makes
    op: TimedOp | None = None
    note: str = ""
    sources: list[tuple["Node", int]] = field(default_factory=list)  # for each operand, a node and one of its values


Source = tuple[Node, int]


@lru_cache(maxsize=4096)
def modules_of(location: str) -> tuple[str, ...]:
    """The modules that an op came from, outermost first. Failing those, the Python function."""
    first, *others = names_in(location) or [""]
    if re.match(r"\d+\|", first):  # from PyTorch: an index, the modules, and then the file, function, line and op
        return tuple(first.split("|")[1:-4][:_DEEPEST_MODULE])
    scopes = [scope for scope in first.split("/")[:-1] if scope and not scope.startswith(("jit(", "pjit("))]
    function = next((name for name in others if "/" not in name and "/" in first), "").rpartition(".<locals>.")[2]
    return tuple(scopes[:_DEEPEST_MODULE] or [function] * bool(function))


def graph_of(timing: Timing) -> list[Node]:
    """In an order in which a group comes before its members, and a value's maker before its users."""
    builder, program = _Builder(timing), timing.program
    input_names, output_names = port_names(program)
    waiting: dict[int, Node | TimedOp] = {
        value.id: Node("input", name or program.name_of(value), None, (value,), note=f"{kind} {value.id}")
        for value, name, kind in zip(program.inputs, input_names, program.input_kinds, strict=True)
    }
    made = _Function(builder, None, {}, waiting).walk(timing.top, program.outputs)
    for number, (value, name, source) in enumerate(zip(program.outputs, output_names, made, strict=True)):
        note = f"output {number}"
        builder.nodes.append(Node("output", name or note, None, (value,), None, note, [source] if source else []))
    return _without_needless_groups(builder.nodes)


class _Builder:
    def __init__(self, timing: Timing) -> None:
        self.nodes: list[Node] = []
        self.programs = {program.name: program for program in timing.binary.programs}

    def add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node


class _Function:
    """One entry into a function. Inputs and const-eval programs wait, to be drawn beside their first user."""

    def __init__(
        self, builder: _Builder, home: Node | None, made: dict[int, Source], waiting: dict[int, Node | TimedOp]
    ) -> None:
        self._builder, self._home, self._made, self._waiting = builder, home, made, waiting
        self._open: list[Node] = []

    def walk(self, ops: Sequence[TimedOp], outputs: Sequence[Value]) -> list[Source | None]:
        for timed in ops:
            op = timed.op
            if op.name == "ttcore.load_cached" and op.results and not self._is_chained(timed):
                self._waiting |= dict.fromkeys((value.id for value in op.results), timed)
            elif modern(op)[0] not in kinds.BOOKKEEPING:
                if op.location:
                    self._enter(modules_of(op.location))
                self._add(timed)
        self._enter(())
        for number in list(self._waiting):
            self._source(number)
        return [self._source(value.id) for value in outputs]

    def _is_chained(self, timed: TimedOp) -> bool:
        return any(isinstance(self._waiting.get(value.id), TimedOp) for value in timed.op.operands)

    @property
    def _parent(self) -> Node | None:
        return self._open[-1] if self._open else self._home

    def _enter(self, modules: tuple[str, ...]) -> None:
        """A module is a stretch of consecutive ops, so that folding one never makes a cycle."""
        while [group.label for group in self._open] != list(modules[: len(self._open)]):
            self._open.pop()
        for label in modules[len(self._open) :]:
            self._open.append(self._builder.add(Node("module", label, self._parent)))

    def _source(self, number: int) -> Source | None:
        waiting = self._waiting.pop(number, None)
        if isinstance(waiting, Node):
            waiting.parent = self._parent
            self._made[number] = self._builder.add(waiting), 0
        elif waiting and number not in self._made:
            self._add(waiting)
        return self._made.get(number)

    def _add(self, timed: TimedOp) -> None:
        op = timed.op
        sources = [self._source(value.id) for value in op.operands]
        if timed.called:
            results = self._call(timed, sources)
        else:
            label = f"CPU: {op.callees[0]}" if op.is_cpu_call and op.callees else op.name.removeprefix("ttnn.")
            node = Node("op", label, self._parent, op.results, timed, sources=list(filter(None, sources)))
            results = [(self._builder.add(node), 0), *((node, number) for number in range(1, len(op.results)))]
        self._made |= {value.id: source for value, source in zip(op.results, results, strict=False) if source}

    def _call(self, timed: TimedOp, sources: list[Source | None]) -> list[Source | None]:
        op, builder = timed.op, self._builder
        entries = [(builder.programs[name], list(ops)) for name, ops in groupby(timed.called, lambda op: op.function)]
        label = entries[0][0].name if len(entries) == 1 else op.name.rpartition(".")[2]
        kind = "const-eval" if op.name == "ttcore.load_cached" else "function"
        group = builder.add(Node(kind, label, self._parent, op=timed))
        selectors = 1 if op.name == "ttcore.case" else 0
        offered = list(zip(op.operands, sources, strict=True))[selectors:]
        returned: list[tuple[Value, Source | None]] = []
        slots = returned
        for function, ops in entries:
            home = builder.add(Node("function", function.name, group)) if len(entries) > 1 else group
            returned = self._run(function, ops, home, offered)
            if function.name == op.attributes.get("allocate_slots_callee"):
                slots, offered = returned, offered + returned
        # A trace's results are the last of its slots.
        return _paired(op.results, slots[len(slots) - len(op.results) :] or returned)

    def _run(
        self, function: Program, ops: list[TimedOp], home: Node, offered: list[tuple[Value, Source | None]]
    ) -> list[tuple[Value, Source | None]]:
        arguments = zip(function.inputs, _paired(function.inputs, offered), strict=True)
        inner = _Function(self._builder, home, {value.id: source for value, source in arguments if source}, {})
        return list(zip(function.outputs, inner.walk(ops, function.outputs), strict=True))


def _paired(wanted: Sequence[Value], offered: Sequence[tuple[Value, Source | None]]) -> list[Source | None]:
    """Values of one shape pair up in order. Loops and traces pass only some of their operands on."""

    def key(value: Value) -> object:
        return value.type.shape if isinstance(value.type, TensorSpec) else value.type

    alike: defaultdict[object, deque[Source | None]] = defaultdict(deque)
    for value, source in offered:
        alike[key(value)].append(source)
    return [alike[key(value)].popleft() if alike[key(value)] else None for value in wanted]


def _without_needless_groups(nodes: list[Node]) -> list[Node]:
    """A module needs two members, one of them an op, and something beside it."""
    members: defaultdict[Node | None, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.kind not in ("input", "output", "const-eval"):
            members[node.parent].append(node)
    gone = {
        node
        for node in nodes
        if node.kind == "module" and ([each.kind for each in members[node]] == ["op"] or members[None] == [node])
    }
    for node in nodes:
        if node.parent in gone:
            node.parent = node.parent.parent
    return [node for node in nodes if node not in gone]
