"""Opens a file of any kind that ttbin knows, telling the kinds apart by content."""

import os
import re
from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path

from ttbin.errors import FormatError
from ttbin.files import StrPath
from ttbin.formats import suffixes
from ttbin.formats.flat import identifier_of, map_file
from ttbin.formats.tensorbin.header import is_tensorbin
from ttbin.formats.ttlm import looks_like_ttlm
from ttbin.model.binary import Binary

Reader = Callable[[memoryview, str], Binary]

# For each FlatBuffer identifier, a module and its `Reader`. Only the one that is needed is imported.
_READERS = {
    "TTNN": ("ttbin.formats.ttnn.reading", "read_ttnn"),
    "TTSY": ("ttbin.formats.systems", "read_ttsys"),
    "TTM0": ("ttbin.formats.ttm", "read_ttm"),
}
_TTLM_READER = ("ttbin.formats.ttlm.reading", "read_ttlm")
_TEXT_READER = ("ttbin.formats.unpacked", "read_text")
_KINDS = "a .ttnn, .ttlm, .ttm or .ttsys file, TTNN MLIR text or ttbin's JSON"
_OTHER_KINDS = {
    rb"\x7fELF": "an ELF program or library",
    rb"PK\x03\x04": "a zip archive",
    rb"\x1f\x8b": "compressed with gzip",
    rb"\x93NUMPY": "a NumPy array",
    rb'.{4}\0{4}\{"': "a safetensors file",
    rb"ML\xefR": "MLIR bytecode: print it as text with ttmlir-opt",
    rb"\xff\xfe.\0|\xfe\xff\0|\0?(?:[ -~\s]\0){8}": "UTF-16 text: save it as UTF-8",
    rb"version https://git-lfs": "a Git LFS pointer: fetch the file with `git lfs pull`",
}


def load(path: StrPath) -> Binary:
    """Open a binary, a system descriptor or a module's text. Large parts are read only when they are used."""
    return load_bytes(map_file(path), os.fspath(path))


def load_bytes(data: memoryview, name: str) -> Binary:
    if is_tensor_file(data):
        raise FormatError(f"{name} looks like a .tensorbin, which holds no program: open it with `ttbin.load_tensor`")
    unmarked = _TTLM_READER if looks_like_ttlm(data) else None
    module, function = _READERS.get(identifier_of(data)) or unmarked or _text_reader(bytes(data[:256]), name)
    read: Reader = getattr(import_module(module), function)
    return read(data, name)


def is_tensor_file(data: memoryview) -> bool:
    return identifier_of(data) not in _READERS and is_tensorbin(data)


def files_in(paths: Iterable[StrPath]) -> list[str]:
    """The files among `paths`, and the binaries and descriptors in and below the folders."""
    found = []
    for path in [os.fspath(each) for each in paths]:
        if os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises for a name that is too long)
            found += sorted(str(file) for file in Path(path).rglob("*") if _is_binary(file))
        else:
            found.append(path)
    return found


def _is_binary(file: Path) -> bool:
    return file.suffix.lower() in suffixes.BINARY and file.is_file()


def _text_reader(start: bytes, name: str) -> tuple[str, str]:
    if not start:
        raise FormatError(f"{name} is empty")
    for signature, kind in _OTHER_KINDS.items():
        if re.match(signature, start, re.DOTALL):
            raise FormatError(f"{name} is not {_KINDS}. It is {kind}")
    if b"\0" in start:
        found = f"bytes 8 to 11, which name the kind, are {start[8:12]!r}"
        raise FormatError(f"{name} is not {_KINDS}: {found if len(start) >= 12 else 'it ends before byte 12'}")
    return _TEXT_READER
