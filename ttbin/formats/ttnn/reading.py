"""A .ttnn file to the model: through its payload where that is fully understood, else through its module text."""

from dataclasses import replace
from typing import Literal

from ttbin.errors import Error, FormatError, UnsupportedError
from ttbin.formats.layouts.forks import LIBTT_HASHES, libtt_meaning
from ttbin.formats.mlir.parser import parse_module
from ttbin.formats.ttnn.canonical import canonical
from ttbin.formats.ttnn.container import Container
from ttbin.model.binary import Binary
from ttbin.model.program import Program


def read_ttnn(data: bytes | memoryview, name: str, prefer: Literal["payload", "text"] = "payload") -> Binary:
    """With `prefer="text"`, the payload is left aside if the file has a text."""
    container = Container(data, name)
    if container.layout is None:
        binary = _from_text(container, "its layout is not known")
    elif container.text and prefer == "text":
        binary = _from_text(container, "the text was asked for")
    else:
        binary = _from_payload(container)
    if container.origin.schema_hash in LIBTT_HASHES:
        binary = replace(binary, programs=tuple(map(_with_libtt_meanings, binary.programs)))
    return replace(binary, text=container.text, goldens=container.goldens, cpu_libraries=container.cpu_libraries)


def _decoded(text: bytes | memoryview, name: str) -> str:
    try:
        return str(text, "utf-8")
    except UnicodeDecodeError as error:
        line = bytes(text[: error.start]).count(b"\n") + 1
        raise FormatError(f"{name} is damaged: line {line:,} of its module text is not UTF-8") from None


def _from_payload(container: Container) -> Binary:
    # Imported here because most files are of unknown layouts.
    from ttbin.formats.ttnn.decoding import decode_programs
    from ttbin.formats.ttnn.outline import outline
    from ttbin.formats.ttnn.specs import NotUnderstood

    assert container.layout
    text = _decoded(outline(container.text), container.name)
    if "!quant." in text:
        return _from_text(container, "a payload does not hold quantized types")
    declared, note = None, container.origin.note
    try:
        declared = parse_module(text, container.name, bodies=False) if text else None
    except Error as error:
        note = f"its module text cannot be read ({error})"
    try:
        programs = decode_programs(container.root, container.layout, declared)
    except NotUnderstood as reason:
        if not text:
            raise UnsupportedError(
                f"{container.name} embeds no module text, and its payload is not understood: {reason}"
            ) from None
        return _from_text(container, str(reason))
    binary = declared or Binary(container.name, ())
    return replace(
        binary,
        programs=programs,
        system=container.system or binary.system,
        mesh_shape=container.mesh_shape or binary.mesh_shape,
        origin=replace(container.origin, note=note),
    )


def _from_text(container: Container, reason: str) -> Binary:
    binary = canonical(parse_module(_decoded(container.text, container.name), container.name))
    origin = replace(container.origin, read_from="text", note=reason)
    return replace(binary, system=binary.system or container.system, origin=origin)


def _with_libtt_meanings(program: Program) -> Program:
    ops = [
        replace(op, attributes={**op.attributes, meaning: True}) if (meaning := libtt_meaning(op)) else op
        for op in program.ops
    ]
    return replace(program, ops=tuple(ops))
