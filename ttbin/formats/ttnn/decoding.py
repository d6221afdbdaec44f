"""The programs in a payload of a known layout."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ttbin.errors import Error
from ttbin.formats.flat import Table
from ttbin.formats.layouts import Layout
from ttbin.formats.mlir.values import parse_attribute
from ttbin.formats.ttnn.binding import Binding
from ttbin.formats.ttnn.canonical import as_splat, public_first
from ttbin.formats.ttnn.fields import read_field
from ttbin.formats.ttnn.forms import CPU_MARK, SEGMENTS, Part, form_in, restated
from ttbin.formats.ttnn.specs import REF_TYPES, NotUnderstood, SpecReader, refuse_others
from ttbin.formats.wire_names import read_dtype
from ttbin.model.attributes import Attribute, Dense
from ttbin.model.binary import Binary
from ttbin.model.program import MOST_OPS, Op, Program, Value
from ttbin.model.spellings import CPU_CALL

# Until then ops took their destination as an operand, and one table held all the elementwise ones.
FIRST_DATE = "2025-04-09"
_OP_COST = 128  # of the file's budget: an op that is not shared takes well over 16 bytes
_VALUE_COST = 8
_PROGRAM_FIELDS = frozenset(
    ["name", "inputs", "outputs", "operations", "dylibs", "debug_info", "private", "mesh_shape", "semaphore_inputs"]
)


def decode_programs(root: Table, layout: Layout, declared: Binary | None) -> tuple[Program, ...]:
    """`declared` has the signatures in the file's text, which give what no payload holds: names and roles of inputs."""
    if layout.date < FIRST_DATE:
        raise NotUnderstood(f"ttbin reads the payload of layouts from {FIRST_DATE} on")
    tables = root["programs"]
    if sum(table.count("operations") for table in tables) > MOST_OPS:
        raise Error(f"{root.buffer.name} has more than {MOST_OPS:,} ops, which is the most that ttbin reads")
    names = [table["name"] for table in tables]
    if len(set(names)) < len(names):
        raise root.damaged("two programs have the same name")
    signatures = {program.name: program for program in declared.programs} if declared else {}
    decoder = _Decoder(layout.date, names, declared.module.declarations if declared else ())
    programs = [decoder.program(table, signatures.get(name)) for table, name in zip(tables, names, strict=True)]
    called = {name for program in programs for name in program.callees}
    places = {name: place for place, name in enumerate(signatures)}
    programs.sort(key=lambda program: places.get(program.name, len(places)))
    return public_first([replace(each, private=True) if each.name in called else each for each in programs])


class _Decoder:
    def __init__(self, date: str, program_names: Sequence[str], declarations: Sequence[str]) -> None:
        self._date, self._program_names = date, program_names
        self._declared = {text.partition("@")[2].partition("(")[0] for text in declarations}
        self._specs = SpecReader()
        self._bindings: dict[tuple[str, object], Binding] = {}
        # Of the program being read:
        self._values: dict[tuple[str, int], Value] = {}
        self._by_position: dict[int, Value] = {}
        self._device: Value | None = None
        self._count = 0

    def program(self, table: Table, signature: Program | None) -> Program:
        refuse_others(table, _PROGRAM_FIELDS)
        self._values, self._by_position, self._device, self._count = {}, {}, None, 0
        refs = (*table.get("inputs", ()), *table.get("semaphore_inputs", ()))
        table.buffer.budget.spend(_OP_COST * table.count("operations") + _VALUE_COST * len(refs))
        if signature and len(signature.inputs) != len(refs):
            signature = None
        # A trace's id is a plain number on the wire.
        traces = {value.id for value in signature.inputs if value.type == "trace_id"} if signature else set()
        inputs = tuple(self._define(ref, "trace_id" if index in traces else "") for index, ref in enumerate(refs))
        ops = tuple(map(self._op, table.each("operations")))
        outputs = tuple(self._uses(table, "outputs"))
        program = Program(table["name"], table.get("private", False), inputs, outputs, ops)
        if signature is None or len(signature.outputs) != len(outputs):
            return program
        if any(isinstance(value.type, str) and value.type != inputs[value.id].type for value in signature.inputs):
            raise NotUnderstood(f"@{program.name} takes something that is not a tensor")
        return replace(signature, private=program.private or signature.private, inputs=inputs, outputs=outputs, ops=ops)

    def _define(self, ref: Table, type_name: str = "") -> Value:
        key = _key(ref)
        if key in self._values and key[0] != "device":
            raise NotUnderstood("an op writes to a tensor that exists already")
        kind = key[0] or type_name or ref.get("type") or self._specs.spec(ref)
        value = self._values[key] = self._by_position[ref.position] = Value(self._count, kind)
        self._count += 1
        if kind == "device":
            self._device = value
        return value

    def _uses(self, table: Table, field: str) -> list[Value]:
        # Compilers point all uses of a value to one table, which then need not be read.
        if value := self._by_position.get(table.target(field)):
            return [value]
        return [self._by_position.get(ref.position) or self._look_up(ref) for ref in _refs(table, field)]

    def _look_up(self, ref: Table) -> Value:
        if "global_id" not in ref.type.fields:
            raise NotUnderstood(f"it has a {ref.kind} in the place of an operand")
        key = _key(ref)
        if key[0] == "device":
            return self._values.get(key) or self._only_device()
        if key not in self._values:
            raise ref.damaged(f"value {key[1]} is used, but nothing before defines it")
        return self._values[key]

    def _only_device(self) -> Value:
        if self._device is None:
            raise NotUnderstood("an op uses a device that no op gets")
        return self._device

    def _op(self, operation: Table) -> Op:
        table: Table = operation["type"]
        location = operation.get("loc_info", "")
        if location == "loc(unknown)":
            location = ""
        if table.kind == "ForeignOp":
            return self._foreign_op(table, location)
        binding = self._binding(table)
        form, inner = binding.form, table
        refuse_others(table, binding.understood)
        if binding.inner:
            inner = refuse_others(table[form.union], binding.understood)
            if inner.kind != form.member:
                raise table.damaged(f"a {form.name} has {inner.kind}")
        groups = [
            self._operand(inner if binding.is_inner(name) else table, name, part) for part, name in binding.operands
        ]
        results = tuple([value for part, name in binding.results for value in self._results(table, name, part)])
        attributes = self._attributes(binding, table, inner, results)
        if form.has_segments:
            attributes[SEGMENTS] = tuple(map(len, groups))
        if form.name == CPU_CALL:
            attributes[CPU_MARK] = True
        operands = tuple([value for group in groups for value in group])
        return Op("func.call" if form.name == CPU_CALL else form.name, operands, results, attributes, location)

    def _binding(self, table: Table) -> Binding:
        key = (table.kind, table.get("type", ""))
        if key not in self._bindings:
            if isinstance(key[1], int):
                raise table.damaged(f"{table.kind}.type has the unknown value {key[1]}")
            if (form := form_in(*key, self._date)) is None:
                raise NotUnderstood(f"ttbin has no mapping for {' '.join(filter(None, key))}")
            binding = self._bindings[key] = Binding(form, table.type)
            missing = [part.name for part, field in binding.results if not field]
            if unexplained := binding.unexplained + missing:
                raise NotUnderstood(f"{table.kind}.{unexplained[0]} is not as ttbin knows it")
        return self._bindings[key]

    def _operand(self, table: Table, field: str, part: Part) -> list[Value]:
        if field in table:
            return self._uses(table, field)
        if part.mark:
            return []
        if part.name == "device":
            return [self._only_device()]
        raise table.damaged(f"a {table.kind} has no {field}") if field else NotUnderstood(f"{part.name} has no field")

    def _results(self, table: Table, field: str, part: Part) -> list[Value]:
        refs = _refs(table, field)
        if not refs and not part.mark:
            raise table.damaged(f"a {table.kind} has no {field}")
        return [self._define(ref, "trace_id" if field == "trace_id" else "") for ref in refs]

    def _attributes(
        self, binding: Binding, table: Table, inner: Table, results: Sequence[Value]
    ) -> dict[str, Attribute]:
        attributes: dict[str, Attribute] = {}
        for part, field in binding.attributes:
            value = (
                self._attribute(inner if binding.is_inner(field) else table, field, part, results) if field else None
            )
            if value is None and field and not part.mark:
                raise table.damaged(f"a {table.kind} has no {field}")
            if value is None and part.mark == "=":
                value = part.value
            if value is not None and not (part.mark == "~" and value == part.value):
                attributes[part.name] = value
        for field, name in binding.restating.items():
            value = read_field(table, field, self._specs)
            if value is not None and value != restated(name, results):
                attributes[name] = value
        return attributes

    def _attribute(self, table: Table, field: str, part: Part, results: Sequence[Value]) -> Attribute:
        if table.kind == "ConstantOp":
            return _constant(table, field, results[0])
        value = read_field(table, field, self._specs)
        if not part.name.endswith("callee") or value is None:
            return value
        if isinstance(value, str):
            name = value.removesuffix("_helper")
            return f"{name}_decl" if f"{name}_decl" in self._declared else name
        if not isinstance(value, int) or value >= len(self._program_names):
            raise table.damaged(f"a {table.kind} runs program {value}, and there are {len(self._program_names)}")
        return self._program_names[value]

    def _foreign_op(self, table: Table, location: str) -> Op:
        operands = tuple(self._uses(table, "operands"))
        results = tuple(map(self._define, _refs(table, "results")))
        spellings: Mapping[str, str] = {entry["name"]: entry["value"] for entry in _refs(table, "attributes")}
        table.buffer.budget.spend(sum(map(len, spellings.values())) // 8)
        try:
            attributes = {name: parse_attribute(text) for name, text in spellings.items()}
        except Error as error:
            raise table.damaged(f"{table['name']} has a malformed {error}") from None
        return Op(table["name"], operands, results, attributes, location, spellings)


def _refs(table: Table, field: str) -> tuple[Table, ...]:
    refs: Any = table.get(field, ())
    if isinstance(refs, Table):
        return (refs,)
    if not isinstance(refs, tuple) or not all(isinstance(ref, Table) for ref in refs):
        raise NotUnderstood(f"{table.kind}.{field} does not refer to values")
    table.buffer.budget.spend(_VALUE_COST * len(refs))
    return refs


def _key(ref: Table) -> tuple[str, int]:
    """Devices and semaphores are numbered apart from tensors."""
    type_name = REF_TYPES.get(ref.kind) or ref.get("type", "")
    return type_name if type_name in REF_TYPES.values() else "", ref["global_id"]


def _constant(table: Table, field: str, result: Value) -> Dense:
    data, spec = table[field], result.spec
    dtype = read_dtype(table, table["input_dtype"]) if "input_dtype" in table.type.fields else spec.dtype
    if dtype.is_block or len(data) * 8 not in (dtype.bits, dtype.bits * spec.size):
        raise NotUnderstood(f"a constant of {spec} has {len(data):,} bytes")
    return as_splat(Dense(spec.shape, dtype, data))
