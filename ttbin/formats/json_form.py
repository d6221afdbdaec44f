"""A binary's programs as JSON, for scripts to read and to edit."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from ttbin.errors import FormatError
from ttbin.formats.json_values import Json, Place, decode, decode_attributes, encode, encode_attributes, parse_json
from ttbin.formats.mlir.printer import as_written
from ttbin.formats.mlir.spelling import spell_all
from ttbin.model.attributes import Attribute
from ttbin.model.binary import Binary, Origin
from ttbin.model.program import Module, Op, Program, Value
from ttbin.model.system import System
from ttbin.model.tensor import TensorSpec

VERSION = 1


def to_json(binary: Binary) -> dict[str, Json]:
    """Everything but goldens and CPU libraries."""
    return {
        "ttbin": VERSION,
        "mesh_shape": encode(binary.mesh_shape),
        "system": encode(binary.system),
        "module": encode(binary.module),
        "programs": [_program_to_json(program) for program in binary.programs],
    }


def print_json_form(binary: Binary) -> str:
    """`to_json` as text, with a line for each op."""
    return "".join(_lines(to_json(binary), depth=4)) + "\n"


def _lines(data: Json, depth: int, indent: str = "\n") -> Iterator[str]:
    if not depth or not isinstance(data, list | dict) or not any(isinstance(item, list | dict) for item in _in(data)):
        yield json.dumps(data)
        return
    keys = [f"{json.dumps(key)}: " for key in data] if isinstance(data, dict) else [""] * len(data)
    opening, closing = "{}" if isinstance(data, dict) else "[]"
    for index, (key, item) in enumerate(zip(keys, _in(data), strict=True)):
        yield f"{',' if index else opening}{indent}  {key}"
        yield from _lines(item, depth - 1, indent + "  ")
    yield indent + closing


def _in(data: list[Json] | dict[str, Json]) -> list[Json]:
    return list(data.values()) if isinstance(data, dict) else data


def _program_to_json(program: Program) -> dict[str, Json]:
    def port(side: str, index: int, attributes: Mapping[str, Attribute]) -> dict[str, Json]:
        return _attributes_to_json("func.func", attributes, program.port_spellings(side, index, attributes))

    places = program.input_locations or [""] * len(program.inputs)
    return {
        "name": program.name,
        "private": program.private,
        **_attributes_to_json("func.func", program.attributes, program.spellings),
        "inputs": [
            {**encode(value), **port("input", index, attributes), "location": places[index]}
            for index, (value, attributes) in enumerate(program.ports("input"))
        ],
        "ops": [
            {
                "name": op.name,
                "operands": [value.id for value in op.operands],
                "results": encode(op.results),
                **_attributes_to_json(op.name, op.attributes, op.spellings),
                "location": op.location,
            }
            for op in program.ops
        ],
        "outputs": [
            {"id": value.id, **port("output", index, attributes)}
            for index, (value, attributes) in enumerate(program.ports("output"))
        ],
    }


def _attributes_to_json(op: str, attributes: Mapping[str, Attribute], spellings: Mapping[str, str]) -> dict[str, Json]:
    """With the spellings that the printer would not find by itself."""
    spelled = {name: value for name, value in attributes.items() if spellings.get(name)}
    usual = spell_all(op, spelled, {})
    unusual = {name: spellings[name] for name in usual if usual[name] != spellings[name]}
    unusual |= {name: text for name, text in spellings.items() if text == "[]" and name not in attributes}
    return {"attributes": encode_attributes(attributes), **({"spellings": unusual} if unusual else {})}


def parse_json_form(text: str, name: str) -> Binary:
    root = parse_json(text, name)
    if "commands" in root.need(dict):
        from ttbin.formats.ttlm.json_form import from_json

        return from_json(root.data, name)
    if root.get("ttbin", None).data != VERSION:
        raise FormatError(f'{name} is JSON, but not what `ttbin unpack` writes, which has "ttbin": {VERSION}')
    root.allow("ttbin", "mesh_shape", "system", "module", "programs")
    binary = Binary(
        name,
        tuple(_program_from_json(place) for place in root.get("programs").items()),
        decode(root.get("system", None), System | None),
        decode(root.get("mesh_shape", [1, 1]), tuple[int, int]),
        module=decode(root.get("module", {}), Module),
    )
    if min(binary.mesh_shape) < 1:
        root.get("mesh_shape").fail("a mesh has at least one row and one column")
    return replace(as_written(binary), origin=Origin("json", read_from="text"))


def _program_from_json(place: Place) -> Program:
    place.allow("name", "private", "attributes", "spellings", "inputs", "ops", "outputs")
    values: dict[int, Value] = {}

    def define(entry: Place) -> Value:
        number = decode(entry.get("id"), int)
        if number in values:
            entry.fail(f"the id {number} is defined twice")
        values[number] = Value(len(values), decode(entry.get("type"), TensorSpec | str))
        return values[number]

    def use(entry: Place) -> Value:
        return values.get(decode(entry, int)) or entry.fail(f"the id {entry.data} is not defined before this use")

    def read_op(entry: Place) -> Op:
        entry.allow("name", "operands", "results", "attributes", "spellings", "location")
        operands = tuple(map(use, entry.get("operands", []).items()))
        results = tuple(map(define, entry.get("results", []).items()))
        return Op(
            decode(entry.get("name"), str), operands, results, _attributes(entry), _location(entry), _spelled(entry)
        )

    inputs, outputs = place.get("inputs", []).items(), place.get("outputs", []).items()
    spellings = _spelled(place)
    for side, entries in (("input", inputs), ("output", outputs)):
        for index, entry in enumerate(entries):
            entry.allow("id", "type", "attributes", "spellings", "location")
            spellings |= {f"{side} {index} {name}": text for name, text in _spelled(entry).items()}
    return Program(
        name=decode(place.get("name"), str),
        private=decode(place.get("private", False), bool),
        inputs=tuple(map(define, inputs)),
        ops=tuple(map(read_op, place.get("ops", []).items())),
        outputs=tuple(use(entry.get("id")) for entry in outputs),
        attributes=_attributes(place),
        input_attributes=tuple(map(_attributes, inputs)),
        output_attributes=tuple(map(_attributes, outputs)),
        input_locations=tuple(map(_location, inputs)),
        spellings=spellings,
    )


def _attributes(entry: Place) -> dict[str, Attribute]:
    return decode_attributes(entry.get("attributes", {}))


def _spelled(entry: Place) -> dict[str, str]:
    return {name: decode(text, str) for name, text in entry.get("spellings", {}).entries().items()}


def _location(entry: Place) -> str:
    location: str = decode(entry.get("location", ""), str)
    return location
