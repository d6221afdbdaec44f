"""Programs as the tables of a payload."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

from ttbin.errors import Error
from ttbin.formats.cpu_calls import RESULTS_RETURNED_SINCE, Convention, CpuLibraries, helper_symbol
from ttbin.formats.flat.schema import TableType, Union, Unwritable, Vector
from ttbin.formats.flat.writer import MAX_SIZE, Builder
from ttbin.formats.layouts import Layout
from ttbin.formats.layouts.forks import LIBTT_HASHES, libtt_meaning
from ttbin.formats.mlir.printer import Printer
from ttbin.formats.mlir.spelling import spell_all
from ttbin.formats.ttnn.binding import Binding
from ttbin.formats.ttnn.fields import write_field
from ttbin.formats.ttnn.forms import CPU_MARK, SEGMENTS, Form, Part, form_in, form_of, group_values, restated
from ttbin.formats.ttnn.specs import NAMESPACE, REF_TYPES, byte_size, desc_table
from ttbin.formats.wire_names import DTYPE_NAMES
from ttbin.model.attributes import Attribute, Dense
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program, Value
from ttbin.model.spellings import CPU_CALL
from ttbin.model.tensor import DType, TensorSpec

Fields = dict[str, Any]

_TRACE_ID = TensorSpec((), DType.UINT32)
_REF_TYPES = REF_TYPES | {"TensorRef": "trace_id"}
_LISTED_BYTES = 64  # an op's own text leaves out larger constants


class Encoder:
    def __init__(self, binary: Binary, layout: Layout, text: bytes) -> None:
        self._binary, self._layout, self.schema = binary, layout, layout.schema
        self.builder = Builder(layout.schema)
        self.text = text
        self.first_foreign = ""  # the first op that needed a ForeignOp, and why
        self._text_digest = hashlib.sha256(text).hexdigest()
        self._printer = Printer(binary, aliases=False)
        self._indices = {program.name: index for index, program in enumerate(binary.programs)}
        self._libraries = CpuLibraries(binary)
        self._cpu_calls = {id(call.op): call for call in self._libraries.calls}
        self._bindings: dict[str, Binding] = {}
        self._descs: dict[TensorSpec, Fields] = {}
        self._makers: dict[str, dict[int, Op]] = {}
        self._next_id = 0
        # Of the program being written:
        self._program = Program("", False, (), (), ())
        self._refs: dict[int, Fields] = {}
        self._ports: dict[int, Mapping[str, Attribute]] = {}
        self._devices: list[Fields] = []

    def program(self, program: Program) -> Fields:
        """The parts of the Program table that differ from one program to the next."""
        self._program, self._refs, self._devices = program, {}, []
        self._ports = {value.id: port for value, port in zip(program.inputs, program.input_attributes, strict=False)}
        operations = [self._operation(op) for op in program.ops]
        try:
            return {"name": program.name, "private": program.private, "operations": operations, **self._signature()}
        except Unwritable as problem:
            raise Unwritable(f"@{program.name}: {problem}") from None

    def _signature(self) -> Fields:
        inputs, outputs = self._program.inputs, self._program.outputs
        tensors = sum(value.type != "global_semaphore" for value in inputs)
        if tensors < len(inputs) and "semaphore_inputs" not in self.schema.table(NAMESPACE + "Program").fields:
            raise Unwritable("Program has no field semaphore_inputs")
        return {
            "inputs": [self._ref(value, "TensorRef", "Program.inputs") for value in inputs[:tensors]],
            "semaphore_inputs": [self._any_ref(value) for value in inputs[tensors:]],
            "outputs": [self._ref(value, "TensorRef", "Program.outputs") for value in outputs],
        }

    def _operation(self, op: Op) -> Fields:
        try:
            kind, table = self._upstream_table(op)
        except Unwritable as problem:
            reason = f"{op.name} {op.location}".strip() + f": {problem}"
            if "ForeignOp" not in self._op_types.tags:
                raise Unwritable(reason) from None
            self.first_foreign = self.first_foreign or reason
            kind, table = "ForeignOp", self._foreign_table(op)
        return {
            "type_type": kind,
            "type": table,
            "debug_info": self._text_of(op),
            "loc_info": op.location or "loc(unknown)",
        }

    @property
    def _op_types(self) -> Union:
        union = self.schema.type(NAMESPACE + "OpType")
        assert isinstance(union, Union)
        return union

    def _text_of(self, op: Op) -> str:
        value = op.attributes.get("value")
        if isinstance(value, Dense) and len(value.data) > _LISTED_BYTES:
            attributes = {**op.attributes, "value": Dense(value.shape, value.dtype, b"")}
            op = Op(op.name, op.operands, op.results, attributes, op.location)
        return self._printer.op(op, self._program)

    def _upstream_table(self, op: Op) -> tuple[str, Fields]:
        binding = self._binding(op)
        form = binding.form
        if form.name == CPU_CALL and op.results:
            self._check_cpu_convention(op)
        fields = self._value_fields(binding, binding.operands, op.operands, op.attributes.get(SEGMENTS))
        fields |= self._value_fields(binding, binding.results, op.results)
        fields |= self._implied_fields(binding, op) | self._attribute_fields(binding, op)
        if binding.inner:
            inner = {name: fields.pop(name) for name in list(fields) if binding.is_inner(name.removesuffix("_type"))}
            fields |= {form.union: inner, f"{form.union}_type": form.member}
        self.builder.place(binding.table, fields)
        return form.table, fields

    def _binding(self, op: Op) -> Binding:
        if (form := form_of(op)) is None:
            raise Unwritable("it has no table for this op")
        if form.name not in self._bindings:
            self._bindings[form.name] = self._bind(form)
        return self._bindings[form.name]

    def _bind(self, form: Form) -> Binding:
        if form.table not in self._op_types.tags:
            raise Unwritable(f"it has no table {form.table}")
        binding = Binding(form, self.schema.table(NAMESPACE + form.table))
        kind = form.kind if "type" in binding.table.fields else ""
        if (held := form_in(form.table, kind, self._layout.date)) is not form:
            raise Unwritable(f"its {form.table} is {held.name if held else 'another op'}")
        if binding.unexplained:
            raise Unwritable(f"{form.table}.{binding.unexplained[0]} needs a value")
        return binding

    def _check_cpu_convention(self, op: Op) -> None:
        """No field says how a library is to be called, so a runtime of the other convention would misread it."""
        returns = self._libraries.convention(self._cpu_calls[id(op)]) is Convention.CALLEE_ALLOCATED
        if returns != (self._layout.date >= RESULTS_RETURNED_SINCE):
            raise Unwritable(f"the way in which CpuOp.outs gets its values changed on {RESULTS_RETURNED_SINCE}")

    def _value_fields(
        self, binding: Binding, parts: Sequence[tuple[Part, str]], values: Sequence[Value], sizes: Attribute = None
    ) -> Fields:
        groups = group_values([part for part, _ in parts], values, sizes)
        if groups is None:
            wanted = " ".join(part.name + part.mark for part, _ in parts) or "none"
            raise Unwritable(f"{binding.table.name} has no place for {len(values)} values where it takes {wanted}")
        fields: Fields = {}
        for (part, name), group in zip(parts, groups, strict=True):
            if name:
                fields |= self._refer(binding.owner(name), name, group)
            elif group and part.name != "device":
                raise Unwritable(f"{binding.table.name} has no field {part.name}")
        return fields

    def _refer(self, table: TableType, name: str, values: Sequence[Value]) -> Fields:
        kind, field = table.fields[name].type, f"{table.name}.{name}"
        if isinstance(kind, Vector):
            return {name: [self._ref(value, kind.element.name, field) for value in values]}
        if len(values) > 1:
            raise Unwritable(f"{field} holds one value, not {len(values)}")
        if isinstance(kind, Union):
            return self._quantization_field(name, kind, values[0], field)
        return {name: self._ref(values[0], kind.name, field)} if values else {}

    def _ref(self, value: Value, kind: str, field: str) -> Fields:
        if value.type != _REF_TYPES.get(kind) and (kind != "TensorRef" or isinstance(value.type, str)):
            raise Unwritable(f"{field} cannot hold a {value.type}")
        return self._any_ref(value)

    def _any_ref(self, value: Value) -> Fields:
        if value.id not in self._refs:
            if value.type == "device":
                ref: Fields = {"global_id": len(self._devices)}
                self._devices.append(ref)
            else:
                ref = {"global_id": self._next_id}
                self._next_id += 1
            spec = _TRACE_ID if value.type == "trace_id" else value.type
            if isinstance(spec, TensorSpec):
                ref |= {"desc": self._desc(spec, self._ports.get(value.id)), "size": byte_size(spec)}
                ref = self.schema.only_known(NAMESPACE + "TensorRef", ref)
                self.builder.place(self.schema.table(NAMESPACE + "TensorRef"), ref)
            self._refs[value.id] = ref
        return self._refs[value.id]

    def _desc(self, spec: TensorSpec, port: Mapping[str, Attribute] | None) -> Fields:
        if port:
            return desc_table(spec, self.schema, port)
        if spec not in self._descs:
            self._descs[spec] = desc_table(spec, self.schema, {})
        return self._descs[spec]

    def _quantization_field(self, name: str, union: Union, value: Value, field: str) -> Fields:
        """A scale or a zero point is a tensor if it goes by an axis, and otherwise must be a number."""
        per_tensor, per_axis = union.tags
        part = "scale" if "Scale" in union.name else "zero_point"
        if value.spec.size != 1:
            return {name: {part: self._any_ref(value)}, f"{name}_type": per_axis}
        if (number := self._filled_with(value, self._program)) is None:
            raise Unwritable(f"{field} must be the result of a ttnn.full")
        return {name: {part: number}, f"{name}_type": per_tensor}

    def _filled_with(self, value: Value, program: Program) -> Attribute:
        if program.name not in self._makers:
            self._makers[program.name] = {result.id: op for op in program.ops for result in op.results}
        maker = self._makers[program.name].get(value.id)
        if maker and maker.name == "ttcore.load_cached" and program is self._program:
            callee = self._binary.programs[self._index_of(maker.attributes.get("callee"))]
            returned = dict(zip((result.id for result in maker.results), callee.outputs, strict=False)).get(value.id)
            return self._filled_with(returned, callee) if returned and callee is not program else None
        return maker.attributes.get("fill_value") if maker and maker.name == "ttnn.full" else None

    def _index_of(self, callee: Attribute) -> int:
        if not isinstance(callee, str) or callee not in self._indices:
            raise Error(f"{self._binary.name}: @{self._program.name} calls @{callee}, which is not defined")
        return self._indices[callee]

    def _implied_fields(self, binding: Binding, op: Op) -> Fields:
        callee = op.attributes.get("callee")
        implied = {
            "type": binding.form.kind,
            # Before the device was left implicit, some ops named it. It is always the one that the program gets.
            "device": None if op.name == "ttnn.to_layout" and not op.results[0].spec.on_device else {"global_id": 0},
            "chip_ids": list(range(math.prod(self._binary.mesh_shape))),
            "callee_name": callee,
            # The runtime shares results between binaries by this, so it must differ whenever the function might.
            "program_hash": hashlib.sha256(f"{self._text_digest} {callee}".encode()).hexdigest() if callee else None,
        }
        return {name: implied.get(name) for name in binding.implied}

    def _attribute_fields(self, binding: Binding, op: Op) -> Fields:
        left = {name: value for name, value in op.attributes.items() if name not in (SEGMENTS, CPU_MARK)}
        meaning = libtt_meaning(op) if self._layout.schema_hash in LIBTT_HASHES else ""
        if meaning and not left.pop(meaning, False):
            raise Unwritable(f"that runtime would run it as with `{meaning} = true`")
        fields: Fields = {}
        for part, name in binding.attributes:
            value = left.pop(part.name, part.value)
            table = binding.owner(name)
            if name and value is not None:
                fields |= self._attribute_field(table, name, part, value, op)
            elif name and (not part.mark or table.fields[name].default is not None):
                raise Unwritable(f"{table.name}.{name} needs a value")
            elif value != part.value:
                raise Unwritable(f"{table.name} has no field {part.fields[0]}")
        for name, attribute in binding.restating.items():
            value = left.pop(
                attribute, None if _goes_unsaid(binding.form, name, op) else restated(attribute, op.results)
            )
            if value is not None:
                fields |= write_field(binding.table, name, value, self.schema)
        for name in left:
            raise Unwritable(f"{binding.table.name} has no field {name}")
        return fields

    def _attribute_field(self, table: TableType, name: str, part: Part, value: Attribute, op: Op) -> Fields:
        if isinstance(value, Dense) and table.name == "ConstantOp":
            return _constant_fields(table, name, value, op.results[0].spec)
        if table.name == "CpuOp" and part.name == "callee":
            return {name: helper_symbol(str(value))}
        if part.name.endswith("callee"):
            return {name: self._index_of(value)}
        return write_field(table, name, value, self.schema)

    def _foreign_table(self, op: Op) -> Fields:
        def values(side: Sequence[Value]) -> list[Fields]:
            return [{**self._any_ref(each), "type": each.type if isinstance(each.type, str) else None} for each in side]

        texts = spell_all(op.name, op.attributes, op.spellings)
        attributes = [{"name": name, "value": text} for name, text in texts.items()]
        return {
            "name": op.name,
            "operands": values(op.operands),
            "results": values(op.results),
            "attributes": attributes,
        }


def _goes_unsaid(form: Form, field: str, op: Op) -> bool:
    if op.name == "ttnn.to_layout" and field == "dtype":  # the runtime takes it as a request for a cast
        return op.operands[0].dtype == op.results[0].dtype
    return field in form.left_empty


def _constant_fields(table: TableType, name: str, constant: Dense, result: TensorSpec) -> Fields:
    if constant.shape != result.shape or constant.dtype is DType.BOOL:
        raise Unwritable(f"ConstantOp.{name} cannot hold {constant.dtype}{list(constant.shape)} for {result}")
    if result.size * constant.dtype.bits // 8 > MAX_SIZE:
        raise Unwritable(f"ConstantOp.{name} cannot hold over 2 GiB")
    is_typed = "input_dtype" in table.fields or constant.dtype is not result.dtype
    return {name: constant.all_bytes, "input_dtype": DTYPE_NAMES[constant.dtype] if is_typed else None}
