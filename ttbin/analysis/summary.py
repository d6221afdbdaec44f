"""What `ttbin read` says about a file, as plain data."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ttbin.analysis.cpu_libraries import list_libraries, nested_modules
from ttbin.formats.json_values import encode, encode_attributes
from ttbin.formats.layouts.forks import LIBTT_RELEASES
from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.binary import Binary, Origin
from ttbin.model.locations import describe_location
from ttbin.model.program import Op, Program, Value
from ttbin.model.tensor import TensorSpec


def release_of(origin: Origin) -> str:
    """The name of the compiler release that wrote a file, if its hash tells."""
    return next((each.name for each in LIBTT_RELEASES if origin.schema_hash in (each.ttnn_hash, each.ttsys_hash)), "")


def op_counts(programs: Sequence[Program]) -> dict[str, int]:
    """The most common first."""
    return dict(Counter(op.name for program in programs for op in program.ops).most_common())


def port_names(program: Program) -> tuple[list[str], list[str]]:
    """What the front end called each input and each output, where the file says."""
    inputs, outputs = (
        [str(each.get("ttir.name") or each.get("jax.result_info", "")) for _, each in program.ports(side)]
        for side in ("input", "output")
    )
    places = program.input_locations or [""] * len(inputs)
    return [name or describe_location(place) for name, place in zip(inputs, places, strict=True)], outputs


def kernel_sources(binary: Binary, programs: Sequence[Program]) -> list[dict[str, str]]:
    """The C++ in a Metal binary's commands, and the functions of a module that are kernels."""
    found = [
        {"where": f"{program.name}, op {index}, kernel {number}", "source": source}
        for program in programs
        for index, op in enumerate(program.ops)
        for number, source in enumerate(_sources(Record("", op.attributes)))
    ]
    kernels = [text for text in binary.module.declarations if "ttkernel.thread" in text]
    return found + [{"where": "the module", "source": text} for text in kernels]


def _sources(value: Attribute) -> Iterator[str]:
    if isinstance(value, Record) and isinstance(source := value.get("source"), str):
        yield source
    for item in value.values() if isinstance(value, Record) else value if isinstance(value, tuple) else ():
        yield from _sources(item)


def summary(binary: Binary, programs: Sequence[Program], with_ops: bool = False) -> dict[str, Any]:
    """Data for JSON about the binary and the given ones of its programs."""
    origin = binary.origin
    indices = {program.name: index for index, program in enumerate(binary.programs)}
    return {
        "file": binary.name,
        **asdict(origin),
        "release": release_of(origin),
        "system": encode(binary.system),
        "mesh_shape": binary.mesh_shape,
        "programs": [{"index": indices[program.name], **_program(program, with_ops)} for program in programs],
        "op_counts": op_counts(programs),
        **_light_metal(binary),
        "goldens": [
            {"key": each.key, "device": each.device, "shape": each.value.shape, "dtype": each.value.dtype}
            for each in binary.goldens
        ],
        "cpu_libraries": list_libraries(binary),
        "modules": nested_modules(binary),
    }


def _light_metal(binary: Binary) -> dict[str, Any]:
    if not binary.light_metal:
        return {}
    from ttbin.analysis.light_metal import summary

    return summary.summary(binary)


def _program(program: Program, with_ops: bool) -> dict[str, Any]:
    inputs, outputs = port_names(program)
    described = zip(program.inputs, inputs, program.input_kinds, strict=True)
    return {
        "name": program.name,
        "private": program.private,
        "inputs": [{"name": name, "kind": kind, **_value(value)} for value, name, kind in described],
        "outputs": [{"name": name, **_value(value)} for value, name in zip(program.outputs, outputs, strict=True)],
        "op_count": len(program.ops),
        **({"ops": list(map(_op, program.ops))} if with_ops else {}),
    }


def _value(value: Value) -> dict[str, Any]:
    return {"id": value.id, **(encode(value.type) if isinstance(value.type, TensorSpec) else {"type": value.type})}


def _op(op: Op) -> dict[str, Any]:
    return {
        "name": op.name,
        "operands": [value.id for value in op.operands],
        "results": list(map(_value, op.results)),
        "attributes": encode_attributes(_without_data(op.attributes)),
        "location": op.location,
    }


def _without_data(attributes: Mapping[str, Attribute]) -> dict[str, Attribute]:
    return {
        name: TensorSpec(value.shape, value.dtype) if isinstance(value, Dense) else value
        for name, value in attributes.items()
    }
