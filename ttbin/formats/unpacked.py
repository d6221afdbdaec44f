"""A binary as text that can be edited, MLIR or JSON, with its CPU libraries and goldens in files beside it.

The module's attributes name those files: `ttbin.goldens = "m.goldens.safetensors"`, `ttbin.cpu_library0 = "m.cpu0.so"`.
"""

import glob
import os
import re
from dataclasses import replace
from pathlib import Path

from ttbin.errors import Error, FormatError, UnsupportedError
from ttbin.files import StrPath, all_or_none, atomic_write
from ttbin.formats.flat import map_file
from ttbin.formats.loading import load
from ttbin.formats.mlir.parser import parse_module
from ttbin.formats.mlir.scanner import quote, unquote
from ttbin.formats.ttnn.canonical import canonical
from ttbin.model.binary import Binary

_GOLDENS = "ttbin.goldens"
_CPU_LIBRARY = "ttbin.cpu_library"
_LIBRARY_ENDING, _GOLDENS_ENDING = ".cpu{}.so", ".goldens.safetensors"
_COMPANION = re.compile(rf"{re.escape(_GOLDENS)}|{re.escape(_CPU_LIBRARY)}\d{{1,9}}")
_JSON_START = re.compile(r'\s*+[{\[]\s*+["\'{}/]')
_JSON_KEY = re.compile(r'"(?:ttbin|commands)"\s*+:')
_MLIR_OP = re.compile(r'"ttnn\.\w++"\(')  # which JSON cannot have
_TEXT_FORMATS = ("ttnn", "mlir", "json")


def unpack(binary: Binary, path: StrPath) -> list[Path]:
    """Write JSON if `path` ends in .json and MLIR otherwise. Returns the files written, the text first."""
    from ttbin.formats.golden_file import write_goldens

    target = Path(path)
    if binary.light_metal:
        from ttbin.formats.ttlm.json_form import write_json

        return [write_json(binary.light_metal, target)]
    if binary.origin.format not in ("", *_TEXT_FORMATS):
        raise UnsupportedError(f"{binary.name} is a .{binary.origin.format} file, which has no TTNN module to unpack")
    require_whole(binary)
    files = {f"{_CPU_LIBRARY}{number}": target.name + _LIBRARY_ENDING.format(number) for number in binary.cpu_libraries}
    if binary.goldens:
        files[_GOLDENS] = target.name + _GOLDENS_ENDING
    attributes = (*binary.module.attributes, *((name, quote(file)) for name, file in files.items()))
    text = _print(replace(binary, module=replace(binary.module, attributes=attributes)), target)
    with all_or_none():
        with atomic_write(target) as stream:
            stream.write(text.encode())
        for name, file in files.items():
            with atomic_write(target.with_name(file)) as stream:
                if name == _GOLDENS:
                    write_goldens(binary.goldens, stream)
                else:
                    stream.write(binary.cpu_libraries[int(name.removeprefix(_CPU_LIBRARY))])
    return [target, *map(target.with_name, files.values())]


def unpacked_with(text: Path) -> list[Path]:
    """The files beside a text that are named as `unpack` names them."""
    endings = _LIBRARY_ENDING.format("*"), _GOLDENS_ENDING
    return [file for ending in endings for file in text.parent.glob(glob.escape(text.name) + ending)]


def _print(binary: Binary, target: Path) -> str:
    from ttbin.formats.json_form import print_json_form
    from ttbin.formats.mlir.printer import print_module

    return print_json_form(binary) if target.suffix.lower() == ".json" else print_module(binary)


def read_unpacked(path: StrPath) -> Binary:
    """Open a file in order to write it as a binary. Unlike `load`, this refuses one of which a part is missing."""
    binary = load(path)
    require_whole(binary)
    if not binary.cpu_libraries and any(op.is_cpu_call for program in binary.programs for op in program.ops):
        raise Error(f"{binary.name} calls CPU functions but names no CPU library: start from `ttbin unpack`")
    return binary


def missing_files(binary: Binary) -> list[str]:
    """The files that a text names and that were not beside it."""
    return [unquote(text) for name, text in binary.module.attributes if _COMPANION.fullmatch(name)]


def require_whole(binary: Binary) -> None:
    if missing := missing_files(binary):
        raise Error(f"{binary.name} needs {' and '.join(missing)} beside it, where `ttbin unpack` wrote it")


def read_text(data: memoryview, name: str) -> Binary:
    text = str(data, "utf-8-sig", "replace")
    if not _MLIR_OP.search(text) and (_JSON_START.match(text) or _JSON_KEY.search(text)):
        from ttbin.formats.json_form import parse_json_form

        binary = parse_json_form(text, name)
        return binary if binary.light_metal else _with_companions(canonical(binary))
    return _with_companions(replace(canonical(parse_module(text, name)), text=data))


def _with_companions(binary: Binary) -> Binary:
    """Each file that is there takes the place of the attribute that names it."""
    kept = []
    for name, text in binary.module.attributes:
        path = _companion(binary.name, name, text) if _COMPANION.fullmatch(name) else None
        if path is None:
            kept.append((name, text))
        elif name == _GOLDENS:
            from ttbin.formats.golden_file import load_goldens

            binary = replace(binary, goldens=load_goldens(path))
        else:
            number = int(name.removeprefix(_CPU_LIBRARY))
            binary = replace(binary, cpu_libraries={**binary.cpu_libraries, number: _library(path)})
    return replace(binary, module=replace(binary.module, attributes=tuple(kept)))


def _companion(text_path: str, attribute: str, spelling: str) -> Path | None:
    # A text from someone else must not be able to pull any file of this machine into a binary.
    file = unquote(spelling)
    if not spelling.startswith('"') or not file or re.search(r"[/\\\0]", file):
        raise FormatError(f"{text_path}: {attribute} must be the name of a file beside it, not {spelling}")
    path = Path(text_path).parent / file
    return path if os.path.isfile(path) else None  # noqa: PTH113 (`Path.is_file` raises for a name that is too long)


def _library(path: Path) -> memoryview:
    data = map_file(path)
    if bytes(data[:4]) != b"\x7fELF":
        raise FormatError(f"{path} is not a CPU library: it does not start as an ELF file does")
    return data
