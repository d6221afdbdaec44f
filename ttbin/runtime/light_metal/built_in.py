"""How a capture writes a TTNN op down: as a kernel whose path names the op, and whose defines hold the rest.

Its runtime args are buffers: for each tensor operand and then each tensor result, one for each device.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count, takewhile
from typing import Any

import numpy as np

from ttbin.errors import Error, FormatError
from ttbin.formats.json_values import Place, decode, decode_attributes, encode, encode_attributes, parse_json
from ttbin.metal.tiles import require_tile
from ttbin.model.commands import BUILT_IN, NUMERICS, Data
from ttbin.model.metal import BufferConfig
from ttbin.model.program import Op, Value
from ttbin.model.tensor import MAX_RANK, BufferType, MemoryLayout, Shape, TensorSpec
from ttbin.tensors.dtypes import Array, numpy_dtype
from ttbin.tensors.pages import from_pages, paging, round_up, to_pages
from ttbin.tensors.shards import buffer_config

OUTPUT = "output"  # in place of an op's name: its one operand is the run's next output


@dataclass(frozen=True, slots=True)
class BuiltIn:
    op: Op
    numerics: str = "fast"
    shapes: tuple[Shape, ...] = ()  # of each runtime arg, where an uneven split makes devices differ
    identity: tuple[int, ...] = ()  # tells this op's random numbers from another's, where it has no seed

    @property
    def path(self) -> str:
        return BUILT_IN + self.op.name

    def specs(self, devices: int) -> list[TensorSpec]:
        """What each runtime arg holds."""
        values = (*self.op.operands, *self.op.results)
        specs = [value.type for value in values if not isinstance(value.type, str) for _ in range(devices)]
        if self.shapes and len(self.shapes) != len(specs):
            raise Error(f"TTBIN_SHAPES has {len(self.shapes)} shapes for {len(specs)} buffers")
        return [replace(spec, shape=shape) for spec, shape in zip(specs, self.shapes, strict=False)] or specs

    def defines(self) -> dict[str, str]:
        sides = (("IN", self.op.operands), ("OUT", self.op.results))
        defines = {
            f"TTBIN_{side}{at}": _type_text(value.type) for side, values in sides for at, value in enumerate(values)
        }
        optional = {
            "ATTRIBUTES": encode_attributes(self.op.attributes),
            "SHAPES": self.shapes,
            "IDENTITY": self.identity,
        }
        defines |= {NUMERICS: self.numerics} if self.numerics != "fast" else {}
        return defines | {f"TTBIN_{name}": _json(value) for name, value in optional.items() if value}

    @staticmethod
    def of(path: str, defines: Mapping[str, str]) -> "BuiltIn":
        def types(side: str) -> list[TensorSpec | str]:
            return [
                _type(defines[name]) for name in takewhile(defines.__contains__, (f"TTBIN_{side}{n}" for n in count()))
            ]

        def place(name: str, default: str) -> Place:
            return parse_json(defines.get(f"TTBIN_{name}", default), f"the define TTBIN_{name}")

        operands = types("IN")
        values = [Value(id, kind) for id, kind in enumerate([*operands, *types("OUT")])]
        attributes = decode_attributes(place("ATTRIBUTES", "{}"))
        op = Op(path.removeprefix(BUILT_IN), tuple(values[: len(operands)]), tuple(values[len(operands) :]), attributes)
        shapes = tuple(map(_sane, decode(place("SHAPES", "[]"), tuple[Shape, ...])))
        return BuiltIn(op, defines.get(NUMERICS, "fast"), shapes, decode(place("IDENTITY", "[]"), Shape))


def _json(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))


@lru_cache(maxsize=4096)
def _type_text(kind: TensorSpec | str) -> str:
    return _json(encode(kind))


def _sane(shape: Shape) -> Shape:
    if len(shape) > MAX_RANK or not all(0 <= size < 1 << 32 for size in shape):
        raise FormatError(f"no tensor has the shape {list(shape)!s:.80}")
    return shape


@lru_cache(maxsize=4096)
def _type(text: str) -> TensorSpec | str:
    kind: TensorSpec | str = decode(parse_json(text, "the define of a type"), TensorSpec | str)
    if not isinstance(kind, str):
        _sane(kind.shape)
        if kind.tile:
            require_tile(kind.tile)
        if kind.memory.shard and not min(kind.memory.shard.shape, default=0) > 0:
            raise FormatError(f"there are no shards of the shape {list(kind.memory.shard.shape)}")
    return kind


def _is_paged(spec: TensorSpec) -> bool:
    """A host tensor that an op reads is one page of plain elements. All else has the chip's own bytes."""
    return spec.on_device and bool(spec.size) and bool(spec.tile or not spec.dtype.is_block)


@lru_cache(maxsize=4096)
def interleaved_config(spec: TensorSpec) -> BufferConfig:
    """A DRAM buffer that can hold the tensor. Pages are padded to whole words, which is what the format counts."""
    if not _is_paged(spec):
        size = round_up(spec.size * numpy_dtype(spec.dtype).itemsize, 4)
        return BufferConfig(BufferType.DRAM, size, max(size, 4))
    pages = paging(spec)
    return BufferConfig(BufferType.DRAM, pages.num_pages * round_up(pages.page_size, 4), round_up(pages.page_size, 4))


def declared_config(spec: TensorSpec) -> BufferConfig:
    """The same pages, where the spec says that they lie. The format of 2025 has no ND shards."""
    plain = interleaved_config(spec)
    if not _is_paged(spec) or spec.memory.layout is MemoryLayout.ND_SHARDED:
        return plain
    return replace(buffer_config(spec), size=plain.size, page_size=plain.page_size)


def as_bytes(values: Array, spec: TensorSpec) -> memoryview:
    config, values = interleaved_config(spec), values.astype(numpy_dtype(spec.dtype), copy=False)
    data = to_pages(values, spec) if _is_paged(spec) else np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    if data.size < config.size:
        pages = data.reshape(config.num_pages, -1)
        data = np.pad(pages, ((0, 0), (0, config.page_size - pages.shape[1]))).reshape(-1)
    return data.data


def as_values(data: Data | Array, spec: TensorSpec) -> Array:
    config = interleaved_config(spec)
    if not _is_paged(spec):
        return np.frombuffer(data, numpy_dtype(spec.dtype), spec.size).reshape(spec.shape)
    pages = np.frombuffer(data, np.uint8, config.size).reshape(config.num_pages, config.page_size)
    return from_pages(np.ascontiguousarray(pages[:, : paging(spec).page_size]).reshape(-1), spec)
