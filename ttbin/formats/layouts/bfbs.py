"""Binary schemas, as `flatc --schema` writes them and as tt-mlir's build embeds them in a header."""

import hashlib
import re
import struct
from typing import Any

from ttbin.errors import Error, FormatError, UnsupportedError
from ttbin.formats.flat import Schema, Table, open_root
from ttbin.formats.flat.schema import SCALAR_CODES, Definition

# The part of FlatBuffers' reflection schema that says how data is laid out. Slots of no use here have the type "tag".
_SKIP = ["", "tag"]
REFLECTION = Schema(
    {
        "Type": {"table": [["base", "i8"], ["element", "i8"], ["index", "i32", -1], _SKIP, _SKIP, ["stride", "u32"]]},
        "Value": {"table": [["name", "string"], ["value", "i64"], _SKIP, ["type", "Type"]]},
        "Enum": {"table": [["name", "string"], ["values", "[Value]"], ["is_union", "bool"], ["type", "Type"]]},
        "Field": {
            "table": [
                *(["name", "string"], ["type", "Type"], ["id", "u16"], ["offset", "u16"]),
                *(["integer", "i64"], ["real", "f64"], *[_SKIP] * 5, ["optional", "bool"]),
            ]
        },
        "Object": {
            "table": [
                ["name", "string"],
                ["fields", "[Field]"],
                ["is_struct", "bool"],
                ["align", "i32"],
                ["size", "i32"],
            ]
        },
        "Schema": {
            "table": [
                *(["objects", "[Object]"], ["enums", "[Enum]"], ["identifier", "string"], _SKIP, ["root", "Object"]),
                *(_SKIP, _SKIP, ["file_names", "u32"]),
            ]
        },
    },
    root="Schema",
    identifier="BFBS",
)
_BASE_TYPES = "none tag bool i8 u8 i16 u16 i32 u32 i64 u64 f32 f64 string vector object union"
_BASES = dict(enumerate(_BASE_TYPES.split()))
_NAME = re.compile(r"[A-Za-z_][\w.]*", re.ASCII)
_BYTES_PER_LINE = 20


def read_bfbs(data: bytes | memoryview, name: str) -> Schema:
    root = open_root(data, REFLECTION, name)
    root.to_dict()  # verifies all of it, and bounds the work below
    types = {_name(table): _object(table, root) for table in root["objects"]}
    types |= {_name(table): _enum(table, root) for table in root["enums"]}
    if "table" not in types.get(root_type := _name(root["root"]), {}):
        raise root.damaged(f"its root, {root_type}, is not among its tables")
    return Schema(types, root_type, root.get("identifier"), size_prefixed=True)


def _name(table: Table) -> str:
    if not _NAME.fullmatch(name := table["name"]):
        raise table.damaged("a name in the schema is not an identifier")
    return str(name)


def _type_name(kind: Table, root: Table) -> str:
    is_vector = _BASES.get(kind["base"]) == "vector"
    base, index = _BASES.get(kind["element" if is_vector else "base"], "none"), kind["index"]
    if base in ("none", "vector"):
        raise UnsupportedError(f"{kind.buffer.name} has an array or a 64-bit vector, which ttbin cannot read")
    if base not in ("tag", "string") and (index >= 0 or base in ("object", "union")):
        named = root["objects" if base == "object" else "enums"]
        if not 0 <= index < len(named):
            raise kind.damaged("a field's type is not in the schema")
        base = _name(named[index])
    return f"[{base}]" if is_vector else base


def _object(table: Table, root: Table) -> Definition:
    fields = sorted(table["fields"], key=lambda field: field["id"])
    rows: list[list[Any]] = [[_name(field), _type_name(field["type"], root)] for field in fields]
    if table["is_struct"]:
        placed = [[*row, field["offset"]] for row, field in zip(rows, fields, strict=True)]
        return {"struct": placed, "size": table["size"], "align": table["align"]}
    for row, field in zip(rows, fields, strict=True):
        is_scalar = _BASES[field["type"]["base"]] in SCALAR_CODES and row[1] != "tag"
        if is_scalar and (field["optional"] or field["integer"] or field["real"]):
            row.append(None if field["optional"] else field["integer"] or field["real"])
    return {"table": rows}


def _enum(table: Table, root: Table) -> Definition:
    values = sorted(table["values"], key=lambda value: value["value"])
    if not table["is_union"]:
        if (base := _BASES.get(table["type"]["base"])) not in SCALAR_CODES:
            raise table.damaged("an enum is not of an integer type")
        return {"enum": {_name(value): value["value"] for value in values}, "base": base}
    if [value["value"] for value in values] != list(range(len(values))):
        raise UnsupportedError(f"{table.buffer.name}: the members of {table['name']} have numbers of their own")
    return {"union": [[_name(value), _type_name(value["type"], root)] for value in values[1:]]}


def bfbs_in_header(header: bytes, name: str) -> bytes:
    """The schema in a `*_bfbs_generated.h`."""
    _, found, rest = header.partition(b"bfbsData[")
    if not found:
        raise FormatError(f"{name} is neither a binary schema (.bfbs) nor a header that embeds one (_bfbs_generated.h)")
    return bytes(int(digits, 16) for digits in re.findall(rb"0x([0-9A-Fa-f]{2})\b", rest.partition(b"}")[0]))


def schema_hash(bfbs: bytes, stem: str, name: str) -> str:
    """Upstream's hash: that of the header in which flatc 24.3.25 embeds the schema of `stem`.fbs."""
    if "file_names" in open_root(bfbs, REFLECTION, name):
        raise Error(
            f"{name} was not compiled as upstream's build does it, so its hash cannot be worked out: "
            "add --hash with one of the compiler's files, or give the checkout"
        )
    bfbs = _as_newer_flatc_writes(bfbs, name)
    *namespaces, root = read_bfbs(bfbs, name).root.split(".")
    guard = "_".join(["FLATBUFFERS_GENERATED", stem.replace("_", ""), *namespaces, "BFBS_H_"]).upper()
    rows = (bfbs[start : start + _BYTES_PER_LINE] for start in range(0, len(bfbs), _BYTES_PER_LINE))
    lines = [
        "// automatically generated by the FlatBuffers compiler, do not modify\n\n",
        f"#ifndef {guard}\n#define {guard}\n\n#include <cstddef>\n#include <cstdint>",
        *(f"namespace {space} {{" for space in namespaces),
        f"\nstruct {root}BinarySchema {{\n  static const uint8_t *data() {{",
        f"    // Buffer containing the binary schema.\n    static const uint8_t bfbsData[{len(bfbs)}] = {{",
        ",\n".join("      " + ",".join(f"0x{byte:02X}" for byte in row) for row in rows),
        f"    }};\n    return bfbsData;\n  }}\n  static size_t size() {{\n    return {len(bfbs)};\n  }}",
        "  const uint8_t *begin() {\n    return data();\n  }",
        "  const uint8_t *end() {\n    return data() + size();\n  }\n};\n",
        *(f"}}  // namespace {space}" for space in reversed(namespaces)),
        f"\n#endif  // {guard}\n",
    ]
    return hashlib.sha256("\n".join(lines).encode()).hexdigest()


def _as_newer_flatc_writes(bfbs: bytes, name: str) -> bytes:
    """flatc 2.0, which Debian and Ubuntu ship, differs in one thing: it gives structs in vectors the size 4."""
    patched, objects = bytearray(bfbs), open_root(bfbs, REFLECTION, name)["objects"]
    for kind in (field["type"] for table in objects for field in table["fields"]):
        is_of_objects = (_BASES.get(kind["base"]), _BASES.get(kind["element"])) == ("vector", "object")
        if is_of_objects and objects[kind["index"]]["is_struct"] and "stride" in kind:
            struct.pack_into("<i", patched, kind.place("stride"), objects[kind["index"]]["size"])
    return bytes(patched)
