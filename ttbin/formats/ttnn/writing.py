"""Writes a binary as a .ttnn file."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

from ttbin.errors import Error, UnsupportedError
from ttbin.files import StrPath
from ttbin.formats.flat.schema import Unwritable
from ttbin.formats.golden_file import load_goldens
from ttbin.formats.layouts import Layout, layout_named, own_layout, upstream_layouts
from ttbin.formats.layouts.stamp import write_root
from ttbin.formats.mlir.printer import print_module
from ttbin.formats.systems.cards import CARDS
from ttbin.formats.systems.tables import dim2d, system_table
from ttbin.formats.ttnn.canonical import canonical
from ttbin.formats.ttnn.decoding import FIRST_DATE
from ttbin.formats.ttnn.encoding import Encoder
from ttbin.formats.ttnn.goldens import golden_info
from ttbin.formats.ttnn.specs import NAMESPACE
from ttbin.model.attributes import Dense
from ttbin.model.binary import Binary, op_key, port_key
from ttbin.model.system import System


class Written(NamedTuple):
    layout: Layout
    why_own: str = ""  # if it is ttbin's own layout, the first thing that upstream's could not hold


def write_ttnn(binary: Binary, path: StrPath, layout: str | None = None) -> Written:
    """Write the programs, goldens and CPU libraries, for the runtime that `layout` names by its hash or by a date.

    Without `layout` that is upstream's newest. If the programs need more than it has, they get ttbin's own layout,
    which upstream's runtime refuses.
    """
    wanted = None if layout is None else layout_named("ttnn", layout)
    if wanted and wanted.date < FIRST_DATE:
        raise UnsupportedError(
            f"{binary.name}: ttbin cannot write {wanted}, in which elementwise ops had one table "
            f"(EltwiseOp) and ops took their destination as an operand: choose one from {FIRST_DATE} on"
        )
    _refuse_incomplete(binary)
    binary = canonical(replace(binary, system=binary.system or _default_system(binary)))
    # Our own layout only adds to upstream's newest, so which of the two a file has is settled once it is encoded.
    encoder = Encoder(binary, wanted or own_layout(), print_module(binary).encode())
    try:
        root = _root_fields(binary, encoder)
        used = wanted or (own_layout() if encoder.first_foreign else upstream_layouts("ttnn")[-1])
        write_root(path, used, root, builder=encoder.builder)
    except Unwritable as problem:
        raise UnsupportedError(f"{binary.name}: {wanted or 'a .ttnn file'} cannot hold {problem}") from None
    return Written(used, encoder.first_foreign and f"upstream's layout cannot hold {encoder.first_foreign}")


def with_goldens(binary: Binary, path: StrPath) -> Binary:
    """Add the tensors of a safetensors file. They replace the goldens that have the same keys."""
    added = load_goldens(path)
    ports = {
        port_key(side, index)
        for program in binary.programs
        if not program.private
        for side, values in (("input", program.inputs), ("output", program.outputs))
        for index in range(len(values))
    }
    known = ports | {op.location for program in binary.programs for op in program.ops}
    known |= {
        op_key(f"{function}{number}")
        for program in binary.programs
        for function in [f"{program.name}/" * program.private]
        for number in range(len(program.ops))
    }
    for golden in added:
        if golden.key not in known:
            raise Error(
                f"{path}: the key {golden.key!r} names nothing in {binary.name}. "
                "A golden's key is input_0, output_0, op_0, ..., or the location of an op"
            )
    keys = {golden.key for golden in added}
    return replace(binary, goldens=(*(golden for golden in binary.goldens if golden.key not in keys), *added))


def _refuse_incomplete(binary: Binary) -> None:
    if not binary.programs or binary.origin.format in ("ttm", "ttlm"):
        raise Error(f"{binary.name} has no TTNN program to pack")
    for program in binary.programs:
        for op in program.ops:
            where = f"{binary.name}: {op.name} {op.location}".strip()
            if any(isinstance(value, Dense) and value.elided for value in op.attributes.values()):
                raise Error(f"{where} has no values: print the module without eliding constants")
            if op.is_cpu_call and not binary.cpu_libraries:
                raise Error(f"{where} calls a CPU library, which is missing: `ttbin unpack` writes it beside the text")


def _default_system(binary: Binary) -> System:
    """The P150, or for a mesh the smallest system that has room for it."""
    for name in ("p150", "n300", "llmbox", "galaxy"):
        if len((system := CARDS[name]()).chips) >= math.prod(binary.mesh_shape):
            return system
    raise Error(f"{binary.name} describes no system, and its mesh is larger than any that ttbin knows: give one")


def _root_fields(binary: Binary, encoder: Encoder) -> dict[str, Any]:
    assert binary.system
    schema, module = encoder.schema, {"name": "ttnn", "source": encoder.text}
    debug_info = {"mlir": module, "cpp": "", "mlir_stages": [], "golden_info": golden_info(binary.goldens, schema)}
    shared = {
        "dylibs": [{"dylib_id": number, "raw_file": data} for number, data in sorted(binary.cpu_libraries.items())],
        "debug_info": schema.only_known("tt.target.DebugInfo", debug_info),
        "mesh_shape": dim2d(*binary.mesh_shape[::-1]),
    }
    programs = [schema.only_known(NAMESPACE + "Program", encoder.program(each) | shared) for each in binary.programs]
    root = {"system_desc": system_table(binary.system, schema), "mlir": module, "programs": programs}
    return schema.only_known(schema.root, root)
