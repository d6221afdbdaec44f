"""Writes a binary's programs as a TTNN module."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ttbin.errors import Error
from ttbin.formats.mlir import layouts
from ttbin.formats.mlir.aliases import as_location
from ttbin.formats.mlir.header import header_of
from ttbin.formats.mlir.parser import parse_module
from ttbin.formats.mlir.scanner import quote
from ttbin.formats.mlir.spelling import dictionary, identifier, spell_all
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program, Value
from ttbin.model.tensor import TensorSpec

_NAMED_TYPES = {
    "device": "!ttnn.device",
    "global_semaphore": "!ttnn.global_semaphore",
    "trace_id": "tensor<ui32, #ttnn.trace_id>",
}


def print_module(binary: Binary) -> str:
    """Text that `ttbin.load` reads back as the same programs."""
    header = header_of(binary)
    printer = Printer(binary)
    members = [*header.declarations, *(printer.function(program) for program in binary.programs)]
    name = f" @{identifier(binary.module.name)}" if binary.module.name else ""
    inner = dict(sorted(header.attributes))
    aliases = []
    if system := inner.get("ttcore.system_desc"):
        aliases, inner["ttcore.system_desc"] = [f"#system_desc = {system}"], "#system_desc"
    outer = {key: text for key, text in inner.items() if key != "ttcore.system_desc"}
    lines = [
        *aliases,
        *(f"{alias} = {layout}" for layout, alias in printer.layouts.items()),
        f"module{name}{_keyword_attributes(outer)} {{",
        "  ttcore.device_module {",
        f"    builtin.module{name}{_keyword_attributes(inner)} {{",
        *(" " * 6 + member.replace("\n", "\n" + " " * 6) for member in members),
        "    }",
        "  }",
        *([textwrap.indent(binary.module.cpu_module, "  ")] if binary.module.cpu_module else []),
        "}",
        *(f"{alias} = {location}" for location, alias in printer.locations.items()),
    ]
    return "\n".join(lines) + "\n"


def as_written(binary: Binary) -> Binary:
    """`binary` with its programs as its text gives them: values numbered in order, attributes in their types."""
    text = print_module(binary).encode(errors="replace").decode()  # JSON can hold half of a surrogate pair
    written = parse_module(text, f"the text of {binary.name}")
    return replace(binary, programs=written.programs, module=written.module, system=written.system)


def _keyword_attributes(texts: Mapping[str, str]) -> str:
    return f" attributes {dictionary(texts)}" if texts else ""


class Printer:
    """Prints a binary's functions and ops. With `aliases`, it names layouts and locations as it meets them."""

    def __init__(self, binary: Binary, aliases: bool = True) -> None:
        self.layouts: dict[str, str] = {}
        self.locations: dict[str, str] = {}
        self._name = binary.name
        self._aliases = aliases
        self._workers = binary.system.chips[0].grid if binary.system and binary.system.chips else (8, 8)
        self._types: dict[TensorSpec | str, str] = {}
        self._places: dict[str, str] = {"": ""}

    def function(self, program: Program) -> str:
        lines = [self._signature(program) + " {"]
        lines += ["  " + self.op(op, program) for op in program.ops]
        results = f" {_uses(program.outputs, program)} : {self._types_of(program.outputs)}" if program.outputs else ""
        return "\n".join([*lines, f"  return{results}", "}"])

    def op(self, op: Op, program: Program) -> str:
        try:
            results = self._types_of(op.results)
            types = f"({self._types_of(op.operands)}) -> {results if len(op.results) == 1 else f'({results})'}"
            call = _call(op, _uses(op.operands, program))
        except Error as error:
            raise type(error)(f"{self._name}: cannot write {op.name} {op.location}".strip() + f": {error}") from None
        defined = f"{_uses(op.results, program)} = " if op.results else ""
        return f"{defined}{call} : {types}{self._location(op.location)}"

    def type(self, kind: TensorSpec | str) -> str:
        if isinstance(kind, str):
            return _NAMED_TYPES.get(kind, kind)
        if (text := self._types.get(kind)) is None:
            layout = layouts.layout_of(kind, self._workers)
            if self._aliases:
                layout = self.layouts.setdefault(layout, f"#ttnn_layout{len(self.layouts) or ''}")
            text = self._types[kind] = layouts.tensor_type(kind, layout)
        return text

    def _types_of(self, values: Sequence[Value]) -> str:
        return ", ".join([self.type(value.type) for value in values])

    def _location(self, location: str) -> str:
        if location not in self._places:
            text = as_location(location)
            if self._aliases:
                text = f"loc({self.locations.setdefault(text, f'#loc{len(self.locations) + 1}')})"
            self._places[location] = " " + text
        return self._places[location]

    def _signature(self, program: Program) -> str:
        places = program.input_locations or [""] * len(program.inputs)
        inputs = [
            f"{program.name_of(value)}: {text}{self._location(place)}"
            for value, text, place in zip(program.inputs, self._ports(program, "input"), places, strict=True)
        ]
        outputs = ", ".join(self._ports(program, "output"))
        results = f" -> ({outputs})" if len(program.outputs) > 1 or "{" in outputs else outputs and f" -> {outputs}"
        attributes = _keyword_attributes(spell_all("func.func", program.attributes, program.spellings))
        visibility = "private " if program.private else ""
        return f"func.func {visibility}@{identifier(program.name)}({', '.join(inputs)}){results}{attributes}"

    def _ports(self, program: Program, side: str) -> Iterator[str]:
        """The type and the attributes of each input or output."""
        for index, (value, attributes) in enumerate(program.ports(side)):
            texts = spell_all("func.func", attributes, program.port_spellings(side, index, attributes))
            yield self.type(value.type) + (f" {dictionary(texts)}" if texts else "")


def _uses(values: Sequence[Value], program: Program) -> str:
    return ", ".join([program.name_of(value) for value in values])


def _call(op: Op, operands: str) -> str:
    """An op from its name to its attributes."""
    texts = spell_all(op.name, op.attributes, op.spellings)
    if op.name in ("func.call", "ttcore.load_cached") and (callee := texts.pop("callee", None)):
        call = f"call {callee}({operands})" if op.name == "func.call" else f"{op.name}({callee}, [{operands}])"
        return f"{call} {dictionary(texts)}" if texts else call
    # MLIR drops from `<{...}>` what an op does not declare.
    added = {name: texts.pop(name) for name in list(texts) if "." in name or name == "fmod"}
    # Newer dialects require some empty lists that older ones do not know. Outside `<{...}>` both accept them.
    added |= {name: "[]" for name, text in op.spellings.items() if text == "[]" and name not in op.attributes}
    properties = f" <{dictionary(texts)}>" if texts else ""
    return f"{quote(op.name)}({operands}){properties}" + (f" {dictionary(added)}" if added else "")
