"""Reads a TTNN module's text into the model."""

import re
from dataclasses import replace

from ttbin.errors import FormatError
from ttbin.formats.mlir import dialect
from ttbin.formats.mlir.aliases import allowance_for
from ttbin.formats.mlir.functions import Body, FunctionParser, Signature, canonical_name
from ttbin.formats.mlir.scanner import STRING
from ttbin.formats.mlir.sections import AT_TOP_LEVEL_OP, TOP_LEVEL_OP, Section, ttnn_sections
from ttbin.formats.systems.text import parse_system
from ttbin.model.attributes import Attribute, Record
from ttbin.model.binary import Binary, Origin
from ttbin.model.program import Module, Program, Value
from ttbin.model.system import System

MAX_CHIPS = 65_536

_VISIBILITY = re.compile(r"(?:public|private|nested)\b")
_REST_OF_LINE = re.compile(rf'(?:[^-"/<(\[{{}}\n]++|{STRING}|->?|/(?!/))*+')
_TRAILING_LOCATION = re.compile(r" loc\((?:#loc\d*|unknown)\)")
_MODULES = ("module", "builtin.module", "ttcore.device_module")
_PRIVATE_ROLES = ("const_eval", "trace")


def parse_module(text: str, name: str, *, bodies: bool = True) -> Binary:
    """The programs in `text`. `name` is for messages. Without `bodies`, programs have their signatures but no ops."""
    sections = ttnn_sections(text, name)
    parts, allowance = [], allowance_for(text)
    for section in sections:
        parser = _ModuleParser(section, name, bodies)
        parser.aliases.allowance = allowance
        parts.append(parser.parse())
        allowance = parser.aliases.allowance
    programs = tuple(program for part in parts for program in part.programs)
    hardware = {(part.system, part.mesh_shape) for part in parts}
    if len(hardware) > 1 or len({program.name for program in programs}) < len(programs):
        lines = ", ".join(str(section.first_line) for section in sections[:20])
        raise FormatError(f"{name} holds {len(parts)} separate modules, from lines {lines}: copy one to its own file")
    declarations = tuple(dict.fromkeys(text for part in parts for text in part.module.declarations))
    note = sections[0].title and f"{sections[0].title}, from line {sections[0].first_line}"
    return replace(
        parts[0],
        programs=programs,
        module=replace(parts[0].module, declarations=declarations),
        origin=Origin("mlir", read_from="text", note=note),
    )


def _mesh_shape(value: Attribute) -> tuple[int, int] | None:
    sizes = dialect.integers(value, "a mesh's shape")
    *outer, rows, columns = (1, 1, *sizes)
    if min(rows, columns) < 1 or set(outer) - {1}:
        raise ValueError(f"{list(sizes)} is not the shape of a mesh, which has rows and columns")
    if rows * columns > MAX_CHIPS:
        raise ValueError(f"a mesh of {rows}x{columns} has more than {MAX_CHIPS:,} chips")
    return (rows, columns) if sizes else None


class _ModuleParser(FunctionParser):
    def __init__(self, section: Section, name: str, bodies: bool) -> None:
        super().__init__(section.text, name, section.first_line)
        self._bodies = bodies
        self._programs: dict[str, Program] = {}
        self._module_name = ""
        self._module_attributes: dict[str, str] = {}
        self._declarations: list[str] = []
        self._cpu_module = ""
        self._system: System | None = None
        self._mesh_shape: tuple[int, int] | None = None

    def parse(self) -> Binary:
        while start := self.match(AT_TOP_LEVEL_OP) or TOP_LEVEL_OP.search(self.text, self.position):
            self.position = start.end()
            self._member()
        called = {name for program in self._programs.values() for name in program.callees}
        programs = [replace(each, private=True) if each.name in called else each for each in self._programs.values()]
        attributes = tuple(self._module_attributes.items())
        module = Module(self._module_name, attributes, tuple(self._declarations), self._cpu_module)
        return Binary(self.name, tuple(programs), self._system, self._mesh_shape or (1, 1), module=module)

    def _member(self) -> None:
        """Read one op of a module's body."""
        start = self.skip()
        generic = self.at('"')
        name = canonical_name(self.identifier())
        if name in _MODULES:
            self._module(generic)
        elif name == "func.func":
            self._function(generic, start)
        elif name == "ttcore.cpu_module":
            self._cpu_module = self._verbatim(start)
        else:
            if name == "ttcore.device":
                self._device(generic)
            self._declarations.append(self._verbatim(start))

    def _module(self, generic: bool) -> None:
        if generic:
            self._generic_head()
            self._read_module_attributes(self.accept("<"), ">")
            self.expect("(")
        else:
            if self.at("@"):
                self._module_name = self.symbol()
            self._read_module_attributes(self.accept("attributes"))
        self.expect("{")
        self.descend()
        if self.accept("^bb0"):
            self.expect(":")
        while not self.accept("}"):
            self._member()
        self.ascend()
        if generic:
            self.expect(")")
            self._read_module_attributes(self.at("{"))
            self._generic_end()
        self.aliases.location()

    def _generic_head(self) -> None:
        self.expect("(")
        self.expect(")")

    def _generic_end(self) -> None:
        for token in (":", "(", ")", "->", "(", ")"):
            self.expect(token)

    def _read_module_attributes(self, present: bool, closing: str = "") -> None:
        if not present:
            return
        start = self.skip()
        values: dict[str, Attribute] = {}
        spellings: dict[str, str] = {}
        self.dictionary(values, spellings)
        self.expect(closing)
        if spellings.pop("sym_name", None):
            self._module_name = str(values["sym_name"])
        for name, text in spellings.items():
            self._note(canonical_name(name), values[name], text, start)
            self._module_attributes[canonical_name(name)] = text

    def _note(self, name: str, value: Attribute, spelling: str, at: int) -> None:
        """Take what ttbin needs from one of a module's attributes."""
        try:
            if name == "ttcore.system_desc":
                earlier, self._system = self._system, parse_system(spelling)
                if earlier not in (None, self._system):
                    raise ValueError("this module is for another system than the one before: keep one in a file")
                self.scope = dialect.Scope(max((1, *(chip.grid[0] for chip in self._system.chips[:1]))))
            elif name == "ttcore.device" and isinstance(value, Record):
                self._mesh_shape = _mesh_shape(value.get("meshShape") or ()) or self._mesh_shape
            elif name == "ttcore.meshes" and isinstance(value, tuple) and value and not self._mesh_shape:
                shapes = dialect.expect(value[0], Record, "a mesh").values()
                self._mesh_shape = _mesh_shape(next(iter(shapes), ()))
        except (ValueError, FormatError) as error:
            self.fail(str(error), at)

    def _device(self, generic: bool) -> None:
        start = self.position
        values: dict[str, Attribute] = {}
        if generic:
            self._generic_head()
            self.accept("<")
            self.dictionary(values, {})
        else:
            self.symbol()
            self.expect("=")
            values["device_attr"] = self.attribute()
        self._note("ttcore.device", values.get("device_attr"), "", start)

    def _verbatim(self, start: int) -> str:
        """Pass over the op at `start`, which ends with a line on which no bracket is open."""
        self.position = start
        while True:
            self.position = self.past(_REST_OF_LINE, self.position)
            if not self.text.startswith(("<", "(", "[", "{"), self.position):
                return self._text_from(start)
            self.skip_brackets()

    def _text_from(self, start: int) -> str:
        """The text up to here, as it would stand alone: with no aliases, no locations and no indentation."""
        indentation = start - self.text.rfind("\n", max(start - 80, 0), start) - 1
        text = _TRAILING_LOCATION.sub("", self.text[start : self.position].strip())
        return self.aliases.write_out(text).replace("\n" + " " * min(indentation, 80), "\n")

    def _function(self, generic: bool, start: int) -> None:
        signature = Signature()
        name, visibility, body = (self._generic_function if generic else self._custom_function)(signature)
        self.aliases.location()
        if body is None:
            self._declarations.append(self._text_from(start))
            return
        if name in self._programs:
            self.fail(f"there are two functions called @{name}: keep one module in a file", start)
        if [value.type for value in body.outputs] != signature.output_types:
            self.fail(f"@{name} does not return the types that it declares", start)
        role = str(signature.attributes.get("tt.function_type", ""))
        private = visibility == "private" or role.startswith(_PRIVATE_ROLES)
        self._programs[name] = Program(
            name,
            private or "const_eval" in signature.attributes or "ttnn.trace" in signature.attributes,
            body.inputs,
            body.outputs,
            body.ops,
            signature.attributes,
            tuple(signature.input_attributes) if any(signature.input_attributes) else (),
            tuple(signature.output_attributes) if any(signature.output_attributes) else (),
            tuple(signature.locations) if any(signature.locations) else (),
            signature.spellings,
        )

    def _custom_function(self, signature: Signature) -> tuple[str, str, Body | None]:
        visibility = self.match(_VISIBILITY)
        name = self.symbol()
        self.arguments(signature)
        if self.accept("->"):
            self.results(signature)
        if self.accept("attributes"):
            self.dictionary(signature.attributes, signature.spellings)
        return name, visibility[0] if visibility else "", self._program_body(signature) if self.at("{") else None

    def _generic_function(self, signature: Signature) -> tuple[str, str, Body | None]:
        self._generic_head()
        self.expect("<")
        properties = self.properties(signature)
        self.expect(">")
        self.expect("(")
        region = self.skip()
        is_empty = not self.skip_brackets()[1:-1].strip()
        self.expect(")")
        if self.at("{"):
            self.dictionary(signature.attributes, signature.spellings)
        self._generic_end()
        # Only now is it known whether the region is a program.
        end, self.position = self.position, region
        body = None if is_empty else self._program_body(signature)
        self.position = end
        return str(properties.get("sym_name", "")), str(properties.get("sym_visibility", "")), body

    def _program_body(self, signature: Signature) -> Body | None:
        """The ops of a function, or None if it is the source of a kernel."""
        if "ttkernel.thread" in signature.attributes or signature.attributes.get("tt.function_type") == "kernel":
            self.skip_brackets()
            return None
        if self._bodies:
            return self.body(signature)
        self.skip_brackets()
        values = tuple(Value(*each) for each in enumerate(signature.input_types + signature.output_types))
        return Body(values[: len(signature.input_types)], (), values[len(signature.input_types) :])
