"""Puts programs into one form, whichever compiler wrote them and whether they came from text or from the payload.

That form is the one of upstream's newest dialect. Ops keep their names, and nothing that affects a result is lost.
"""

from collections.abc import Mapping
from dataclasses import replace

from ttbin.formats.ttnn.forms import CPU_MARK, SEGMENTS, Form, form_of, group_values, restated
from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program
from ttbin.model.spellings import NOTES

_RESTATING = {"dtype": "dtype", "output_dtype": "dtype", "layout": "layout", "memory_config": "memory_config"}
_RENAMED = {"fillValue": "fill_value", "send_coord": "sender_coord", "receive_coord": "receiver_coord"}
_ONCE_TOOK_A_DEVICE = ("ttnn.to_layout", "ttnn.all_gather", "ttnn.all_reduce", "ttnn.reduce_scatter")


def canonical(binary: Binary) -> Binary:
    """Public programs come first, as in a payload."""
    # Ops that are written alike share their attributes and their types, so each kind is worked out once.
    known: dict[tuple[object, ...], Mapping[str, Attribute] | None] = {}

    def canonical_op(op: Op) -> Op:
        operands = op.operands
        if op.name in _ONCE_TOOK_A_DEVICE and len(operands) == 2 and operands[1].type == "device":
            operands = operands[:1]
        key = (op.name, id(op.attributes), len(operands), id(op.results[0].type) if op.results else None)
        if key not in known:
            form = form_of(op)
            attributes = _attributes(op, form, binary.mesh_shape) if form else op.attributes
            known[key] = None if _are_same(attributes, op.attributes) else attributes
        changed = known[key]
        if changed is None and operands is op.operands:
            return op
        return Op(
            op.name, operands, op.results, op.attributes if changed is None else changed, op.location, op.spellings
        )

    programs = [replace(program, ops=tuple(map(canonical_op, program.ops))) for program in binary.programs]
    return replace(binary, programs=public_first(programs))


def public_first(programs: list[Program]) -> tuple[Program, ...]:
    return tuple(sorted(programs, key=lambda program: program.private))


def _are_same(one: Mapping[str, Attribute], other: Mapping[str, Attribute]) -> bool:
    return len(one) == len(other) and all(name in other and other[name] is value for name, value in one.items())


def _attributes(op: Op, form: Form, mesh_shape: tuple[int, int]) -> dict[str, Attribute]:
    attributes = {
        _RENAMED.get(name, name): _value(value)
        for name, value in op.attributes.items()
        if _says_something(op, form, name, value)
    }
    for part in form.attributes.values():
        if part.mark == "=":
            attributes.setdefault(part.name, part.value)
    if op.is_cpu_call:
        attributes[CPU_MARK] = True
    if op.name == "ttnn.get_device":
        attributes.setdefault("mesh_shape", mesh_shape)
    if form.has_segments and (groups := group_values(form.operands, op.operands, attributes.get(SEGMENTS))):
        attributes[SEGMENTS] = tuple(map(len, groups))
    return attributes


def _says_something(op: Op, form: Form, name: str, value: Attribute) -> bool:
    if part := form.attributes.get(name):
        return value is not None and not (part.mark == "~" and value == part.value)
    if name in _RESTATING:
        return value is not None and value != restated(_RESTATING[name], op.results)
    return name not in NOTES and not (op.is_cpu_call and "hoist" in name)


def _value(value: Attribute) -> Attribute:
    if isinstance(value, Dense):
        return as_splat(value)
    if isinstance(value, Record) and isinstance(placements := value.get("placements"), tuple):
        return Record(value.kind, {**value, "placements": tuple(map(_placement, placements))})
    return value


def _placement(placement: Attribute) -> Attribute:
    is_copy = isinstance(placement, Record) and placement.get("type") == "replicate"
    return Record("placement", {"type": "replicate", "dim": -1}) if is_copy else placement


def as_splat(constant: Dense) -> Dense:
    """With one element for all, if all are the same."""
    data, size = memoryview(constant.data), constant.dtype.bits // 8
    if 0 < size < len(data) and data[size:] == data[:-size]:
        return replace(constant, data=bytes(data[:size]))
    return constant
