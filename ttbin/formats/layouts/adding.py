"""Teaches ttbin the layout of a compiler that its history does not have."""

import gzip
import hashlib
import os
import shutil
import struct
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ttbin.errors import Error, FormatError, UnsupportedError
from ttbin.files import StrPath, atomic_write, make_folder
from ttbin.formats.flat import Schema, identifier_of, map_file
from ttbin.formats.flat.schema import Definition, short_name
from ttbin.formats.layouts import FORMATS, SCHEMA_HASH, Layout, added_path, layout_with_hash, upstream_layouts
from ttbin.formats.layouts.bfbs import bfbs_in_header, read_bfbs, schema_hash
from ttbin.formats.layouts.history import Version, print_changes, print_history
from ttbin.formats.layouts.identify import identify

_SOURCES = {
    "ttnn": "include/ttmlir/Target/TTNN/binary",
    "ttsys": "include/ttmlir/Target/Common/system_desc",
    "ttm": "include/ttmlir/Target/TTMetal/binary",
}
_FLATC_WITH_UPSTREAMS_HASH = ("24.3.25", "2.0.8")
# Readers count on the fields that they know in these tables to keep their types. Ops are read by their types.
_FRAME = """TTNNBinary TTMetalBinary SystemDescRoot Program Operation DebugInfo MLIR DynamicLib GoldenInfo GoldenKV
    GoldenDeviceTensor GoldenTensor SystemDesc ChipDesc CPUDesc TensorRef TensorDesc LayoutDesc MemoryDesc MemoryConfig
    ShardSpec NDShardSpec CoreRangeSet DeviceRef GlobalSemaphoreRef Dim2d CoreCoord CoreRange ChipCoord ChipChannel
    ChipCapability"""


class Lesson(NamedTuple):
    layout: Layout
    path: Path | None  # where it is kept; None if it was known


class _Found(NamedTuple):
    bfbs: bytes
    name: str
    schema_hash: str = ""  # if the source states it


def add_layouts(source: StrPath, hash_or_file: str | None = None) -> list[Lesson]:
    """Learn from a tt-mlir checkout, its build folder, a `.bfbs`, or a `_bfbs_generated.h`.

    `hash_or_file` is the schema hash that files of the layout carry, or one such file. By default the hash is worked
    out as upstream's build does. Given for a folder, it selects one format: the file's, or else .ttnn.
    """
    wanted_format, wanted_hash = _wanted(hash_or_file)
    if os.path.isdir(source):  # noqa: PTH112 (Path.is_dir can raise)
        formats = [wanted_format or "ttnn"] if wanted_hash else list(FORMATS)
        found = [each for format in formats for each in _in_checkout(Path(source), format, bool(wanted_hash))]
        if not found:
            raise Error(f"{source} is not a tt-mlir checkout: it has no {_SOURCES[formats[0]]}.fbs")
    else:
        found = [_in_file(Path(source))]
    layouts = [_layout(each, wanted_format, wanted_hash) for each in found]
    return [_keep(layout) for layout in layouts]


def _wanted(hash_or_file: str | None) -> tuple[str, str]:
    if hash_or_file is None:
        return "", ""
    if SCHEMA_HASH.fullmatch(digits := hash_or_file.strip().lower()):
        return "", digits
    if not os.path.lexists(hash_or_file):
        raise Error(f"{hash_or_file} is neither a schema hash of 64 digits nor a file")
    data = map_file(hash_or_file)
    format = next((format for format, (_, mark) in FORMATS.items() if mark == identifier_of(data)), "")
    if not format or not SCHEMA_HASH.fullmatch(digits := identify(data, hash_or_file, format)[0].schema_hash):
        raise Error(f"{hash_or_file} is not a .ttnn, .ttsys or .ttm file that has a schema hash")
    return format, digits


def _in_file(path: Path) -> _Found:
    data = bytes(map_file(path))
    if data[4:8] == b"BFBS":
        return _Found(data, str(path))
    header = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    return _Found(bfbs_in_header(header, str(path)), str(path), hashlib.sha256(header).hexdigest())


def _in_checkout(folder: Path, format: str, is_hash_given: bool) -> Iterator[_Found]:
    """What was built comes first: it is what the compiler really has."""
    built = [
        path for base in (folder, folder / "build") if (path := base / f"{_SOURCES[format]}_bfbs_generated.h").is_file()
    ]
    if built:
        yield _in_file(built[0])
    elif (source := folder / f"{_SOURCES[format]}.fbs").is_file():
        if not is_hash_given and (version := _flatc("--version").split()[-1]) not in _FLATC_WITH_UPSTREAMS_HASH:
            raise Error(
                f"flatc {version} gives other hashes than upstream's 24.3.25: name a binary of yours with --hash"
            )
        yield _Found(compile_schema(source, folder / "include"), str(source))


def compile_schema(source: Path, includes: Path) -> bytes:
    """In the schema's own folder, as upstream's build does: another path would give other bytes."""
    with tempfile.TemporaryDirectory() as scratch:
        _flatc("--binary", "--schema", "-I", includes.absolute(), "-o", scratch, source.name, folder=source.parent)
        return Path(scratch, f"{source.stem}.bfbs").read_bytes()


def _flatc(*arguments: StrPath, folder: Path | None = None) -> str:
    if (flatc := shutil.which("flatc")) is None:
        raise Error("flatc is needed to read .fbs files: install it (flatbuffers-compiler), or give a built checkout")
    result = subprocess.run(
        [Path(flatc).absolute(), *arguments], cwd=folder, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        raise FormatError(f"flatc failed: {(result.stderr + result.stdout).strip()[-2000:]}")
    return result.stdout


def _layout(found: _Found, wanted_format: str, wanted_hash: str) -> Layout:
    """It takes its date from the upstream layout that it is most like, since dates decide what some ops mean."""
    schema = read_bfbs(found.bfbs, found.name)
    format = next((name for name, marks in FORMATS.items() if marks == (schema.root, schema.identifier)), "")
    if not format or wanted_format not in ("", format):
        wanted = f".{wanted_format}" if wanted_format else ".ttnn, .ttsys or .ttm"
        raise Error(f"{found.name} is not the schema of {wanted} files: its root is {schema.root}")
    changes = print_changes(schema.types)
    lines = set(changes.splitlines())
    nearest = min(reversed(upstream_layouts(format)), key=lambda layout: len(lines ^ layout.definitions.lines()))
    _check_readable(schema, nearest.schema.types, found.name)
    digits = wanted_hash or found.schema_hash or schema_hash(found.bfbs, Path(_SOURCES[format]).name, found.name)
    return Layout(format, [Version(nearest.date, "", digits, (), changes)])


def _check_readable(schema: Schema, known: Mapping[str, Definition], name: str) -> None:
    try:
        for type_name, definition in schema.types.items():
            getattr(schema.type(type_name), "fields", None)
            if any(at + schema.type(kind).size > definition["size"] for _, kind, at in definition.get("struct", ())):
                raise KeyError(type_name)
    except (KeyError, RecursionError, struct.error, OverflowError):
        raise FormatError(f"{name} is damaged: {type_name} is not a valid type") from None
    for type_name in known.keys() & schema.types.keys():
        old, new = known[type_name], schema.types[type_name]
        if short_name(type_name) in _FRAME.split() and not _keeps_types(old, new):
            raise UnsupportedError(f"{name}: {short_name(type_name)} has changed in a way that ttbin cannot follow")


def _keeps_types(old: Definition, new: Definition) -> bool:
    if "table" not in old or "table" not in new:
        return old == new
    types = {name: kind for name, kind, *_ in old["table"]}
    return all(types.get(name, kind) == kind for name, kind, *_ in new["table"])


def _keep(layout: Layout) -> Lesson:
    known = layout_with_hash(layout.format, layout.schema_hash)
    if known and dict(known.schema.types) == dict(layout.schema.types):
        return Lesson(known, None)
    path = added_path(layout.format, layout.schema_hash)
    if known and known in upstream_layouts(layout.format):
        raise Error(f"{layout.schema_hash} is the hash of {known}, and this schema is another")
    try:
        make_folder(path.parent)
    except Error as error:
        raise Error(f"{error}. Set TTBIN_DATA_DIR") from error
    with atomic_write(path) as stream:
        stream.write(compressed_history([Version(layout.date, "", layout.schema_hash, (), layout.changes)]))
    return Lesson(layout, path)


def compressed_history(versions: list[Version]) -> bytes:
    return gzip.compress(print_history(versions).encode(), mtime=0)
