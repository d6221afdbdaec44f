"""The sections of `ttrt read --section`, in the shapes that ttrt gives them.

A file's own tables are used where its layout is known. Otherwise they are made from its programs, in the newest layout.
"""

import json
from collections.abc import Callable
from typing import Any

from ttbin.errors import Error
from ttbin.formats.flat import Schema, Table, open_root
from ttbin.formats.flat.schema import Unwritable
from ttbin.formats.json_form import to_json
from ttbin.formats.layouts import upstream_layouts
from ttbin.formats.layouts.identify import identify
from ttbin.formats.mlir.printer import print_module
from ttbin.formats.systems.tables import system_table
from ttbin.formats.ttnn.specs import desc_table
from ttbin.model.binary import Binary
from ttbin.model.program import Value
from ttbin.model.tensor import TensorSpec

MAX_BYTES_AS_JSON = 200_000_000


def section(name: str, binary: Binary, data: memoryview) -> Any:
    """`data` is the file that `binary` was read from."""
    origin = binary.origin
    layout = identify(data, binary.name, origin.format)[1] if origin.format in ("ttnn", "ttm", "ttsys") else None
    root = open_root(data, layout.schema, binary.name) if layout else None
    try:
        return _plain(SECTIONS[name](binary, root))
    except Unwritable as problem:
        raise Error(f"{binary.name}: ttrt's `{name}` cannot describe it: {problem}") from None


def _plain(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: _plain(value) for key, value in data.items() if value is not None}
    if isinstance(data, list | tuple):
        return [_plain(item) for item in data]
    return list(data) if isinstance(data, bytes | memoryview) else data


def _newest() -> Schema:
    return upstream_layouts("ttnn")[-1].schema


def _all(binary: Binary, root: Table | None) -> str:
    if root and len(root.buffer.data) > MAX_BYTES_AS_JSON:
        limit = f"{MAX_BYTES_AS_JSON // 10**6} MB"
        raise Error(f"{binary.name} is over {limit}, and `all` writes each byte as a number: use `ttbin unpack`")
    return json.dumps(_plain(root.to_dict()) if root else to_json(binary))


def _version(binary: Binary, root: Table | None) -> dict[str, str]:
    origin = binary.origin
    return {"version": origin.version, "schema_hash": origin.schema_hash, "tt-mlir git hash": origin.git_hash}


def _system_desc(binary: Binary, root: Table | None) -> dict[str, Any]:
    if root and "system_desc" in root:
        table: Table = root["system_desc"]
        return table.to_dict()
    if not binary.system:
        raise Error(f"{binary.name} describes no system")
    return system_table(binary.system, _newest())


def _mlir(binary: Binary, root: Table | None) -> dict[str, str]:
    kind = binary.origin.format
    if not binary.text and kind not in ("ttnn", "json"):
        raise Error(f"{binary.name} has no module text")
    text = str(binary.text, "utf-8", "replace") or print_module(binary)
    return {"name": "ttmetal" if kind == "ttm" else "ttnn", "source": text}


def _ports(side: str) -> Callable[[Binary, Table | None], list[dict[str, Any]]]:
    def ports(binary: Binary, root: Table | None) -> list[dict[str, Any]]:
        if root and "programs" in root.type.fields:
            return [{each["name"]: [ref.to_dict() for ref in each.each(side)]} for each in root.each("programs")]
        return [
            {program.name: [_reference(value, attributes) for value, attributes in program.ports(side[:-1])]}
            for program in binary.programs
        ]

    return ports


def _reference(value: Value, attributes: Any) -> dict[str, Any]:
    is_tensor = isinstance(value.type, TensorSpec)
    return {"global_id": value.id, "desc": desc_table(value.spec, _newest(), attributes) if is_tensor else None}


def _op_stats(binary: Binary, root: Table | None) -> str:
    def tensors(values: tuple[Value, ...]) -> list[dict[str, Any]]:
        specs = [value.type for value in values if isinstance(value.type, TensorSpec)]
        described = [(spec.shape, desc_table(spec, _newest(), {})["layout"]["memory_desc"]) for spec in specs]
        wanted = ("data_type", "size", "memory_config")
        return [{"shape": shape, **{key: memory.get(key) for key in wanted}} for shape, memory in described]

    unset = {"framework_op_name": "", "dialect_op_name": "", "ttir_op_name": ""}
    programs = [
        [
            {
                "op_name": op.name,
                **unset,
                "inputs": tensors(op.operands),
                "outputs": tensors(op.results),
                "attributes": {},
            }
            for op in program.ops
        ]
        for program in binary.programs
    ]
    return repr(_plain(programs))


SECTIONS: dict[str, Callable[[Binary, Table | None], Any]] = {
    "all": _all,
    "version": _version,
    "system_desc": _system_desc,
    "mlir": _mlir,
    "inputs": _ports("inputs"),
    "outputs": _ports("outputs"),
    "op_stats": _op_stats,
    "mesh_shape": lambda binary, _: binary.mesh_shape,
}
