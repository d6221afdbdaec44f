"""Goldens in a safetensors file. They can be larger than memory, and the safetensors library would copy them."""

import json
import math
from collections.abc import Iterable
from typing import BinaryIO

import safetensors

from ttbin.errors import FormatError
from ttbin.files import StrPath
from ttbin.formats.flat import map_file
from ttbin.model.attributes import Dense
from ttbin.model.binary import Golden
from ttbin.model.tensor import DType, shape_problem

_NAMES = {
    dtype: dtype.upper().replace("FLOAT", "F").replace("UINT", "U").replace("INT", "I")
    for dtype in DType
    if not dtype.is_block
}
_DTYPES = {name: dtype for dtype, name in _NAMES.items()}
_DEVICE_MARK = "@device"


def write_goldens(goldens: Iterable[Golden], stream: BinaryIO) -> None:
    """A tensor is named by its key, with `@device1` after it if it is not for the first device."""
    tensors = {_name(golden): golden.value for golden in goldens}
    header, offset = {}, 0
    for name, value in tensors.items():
        start, offset = offset, offset + math.prod(value.shape) * value.dtype.bits // 8
        header[name] = {"dtype": _NAMES[value.dtype], "shape": value.shape, "data_offsets": (start, offset)}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    stream.write(len(text).to_bytes(8, "little") + text)
    stream.writelines(value.all_bytes for value in tensors.values())


def _name(golden: Golden) -> str:
    is_plain = not golden.device and _DEVICE_MARK not in golden.key and golden.key != "__metadata__"
    return golden.key if is_plain else f"{golden.key}{_DEVICE_MARK}{golden.device}"


def map_safetensors(path: StrPath) -> dict[str, Dense]:
    """Views of the file, in its order. The library checks that the tensors lie end to end, up to its last byte."""
    data = map_file(path)
    try:
        with safetensors.safe_open(path, "numpy") as file:
            parts = {key: file.get_slice(key) for key in file.offset_keys()}
            described = [(key, part.get_dtype(), tuple(part.get_shape())) for key, part in parts.items()]
    except (OSError, safetensors.SafetensorError) as problem:
        raise FormatError(f"cannot read {path} as safetensors: it is damaged or of another kind ({problem})") from None
    tensors, end = {}, 8 + int.from_bytes(data[:8], "little")
    for key, kind, shape in described:
        if kind not in _DTYPES:
            raise FormatError(f"{path}: the tensor {key!r} is {kind}, which no program takes")
        if misfit := shape_problem(shape):
            raise FormatError(f"{path}: {key!r}: {misfit}")
        start, end = end, end + math.prod(shape) * _DTYPES[kind].bits // 8
        tensors[key] = Dense(shape, _DTYPES[kind], data[start:end])
    return tensors


def load_goldens(path: StrPath) -> tuple[Golden, ...]:
    return tuple(_golden(name, value) for name, value in map_safetensors(path).items())


def _golden(name: str, value: Dense) -> Golden:
    key, mark, device = name.rpartition(_DEVICE_MARK)
    is_marked = mark and device.isdecimal() and len(device) < 10
    return Golden(key, int(device), value) if is_marked else Golden(name, 0, value)
