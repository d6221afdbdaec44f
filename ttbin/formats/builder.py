"""Makes a binary from Python, op by op."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ttbin.errors import Error
from ttbin.files import StrPath
from ttbin.formats import suffixes
from ttbin.formats.mlir.aliases import as_location
from ttbin.formats.mlir.printer import as_written
from ttbin.formats.systems import system_named
from ttbin.formats.ttnn.canonical import canonical
from ttbin.formats.ttnn.forms import SEGMENTS, form_named
from ttbin.formats.ttnn.writing import write_ttnn
from ttbin.formats.unpacked import unpack
from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.binary import Binary, Golden, side_of
from ttbin.model.program import Op, Program, Value
from ttbin.model.shapes import ShapeError, result_shape
from ttbin.model.tensor import TILE, BufferType, DType, MemoryConfig, TensorSpec

DRAM = MemoryConfig(BufferType.DRAM)
L1 = MemoryConfig(BufferType.L1)
HOST = MemoryConfig(BufferType.SYSTEM_MEMORY)

Operand = Value | Sequence[Value] | None  # None is an optional operand that is left out
_ARGUMENT_KINDS = ("input", "parameter", "constant")
_CHANGES_FORMAT = re.compile(r"\.to_|from_device|cast|quantize|argmax")


def tensor(
    shape: Sequence[int], dtype: str = "bfloat16", memory: MemoryConfig = DRAM, tiled: bool = True
) -> TensorSpec:
    """A tensor type: by default bfloat16 tiles, interleaved in DRAM."""
    if any(not isinstance(size, int | np.integer) or size < 0 for size in shape):
        raise Error(f"{shape} is not a shape")
    return TensorSpec(tuple(map(int, shape)), _dtype(dtype), TILE if tiled else None, memory)


def _dtype(kind: Any) -> DType:
    try:
        return DType(kind if isinstance(kind, str) else np.dtype(kind).name)
    except (TypeError, ValueError):
        raise Error(f"{kind} is not a data type: choose from {', '.join(DType)}") from None


def _dense(values: ArrayLike) -> Dense:
    array = np.asarray(values)
    _dtype(array.dtype)  # refuses one that no tensor has
    return Dense.of(array)


def _attribute(value: Any) -> Attribute:
    if isinstance(value, np.ndarray):
        return _dense(value)
    if isinstance(value, np.generic):
        return _attribute(value.item())
    if isinstance(value, list | tuple):
        return tuple(map(_attribute, value))
    if isinstance(value, Mapping):
        return Record(getattr(value, "kind", ""), _attributes(value))
    if isinstance(value, ProgramBuilder):
        return value.name
    attribute: Attribute = value
    return attribute


def _attributes(named: Mapping[str, Any]) -> dict[str, Attribute]:
    return {name: _attribute(value) for name, value in named.items() if value is not None}


class ProgramBuilder:
    """One function of a binary. Add its inputs, then its ops, then say what it returns."""

    def __init__(self, name: str, private: bool, mesh_shape: tuple[int, int]) -> None:
        self.name = name
        self._private = private
        self._mesh_shape = mesh_shape
        self._values: list[Value] = []
        self._input_attributes: list[dict[str, Attribute]] = []
        self._ops: list[Op] = []
        self._outputs: tuple[Value, ...] | None = None
        self._device: Value | None = None

    def input(self, spec: TensorSpec, name: str = "", kind: str = "input") -> Value:
        """`kind` is "parameter" for a weight, as the compiler marks it."""
        if self._ops:
            raise Error(f"@{self.name}: add the inputs before the first op")
        if kind not in _ARGUMENT_KINDS or not isinstance(spec, TensorSpec):
            raise Error(f"@{self.name}: an input is a `tensor(...)` whose kind is one of {', '.join(_ARGUMENT_KINDS)}")
        self._input_attributes.append({"ttcore.argument_type": kind, **({"ttir.name": name} if name else {})})
        return self._define(spec)

    @property
    def device(self) -> Value:
        """The operand that ops which make or place tensors take."""
        if self._device is None:
            self._device = self.op("get_device", result="device", mesh_offset=(0, 0), mesh_shape=self._mesh_shape)
        return self._device

    def op(
        self, name: str, /, *operands: Operand, result: TensorSpec | str | None = None, location: str = "", **named: Any
    ) -> Value:
        """Add an op with one result; other keywords are its attributes.

        Where ttbin has a rule for the op's shape, `result` may be left out: it has the first operand's format.
        """
        if result is None:
            result = self._inferred(name, operands, named)
        return self.add(name, *operands, results=[result], location=location, **named)[0]

    def add(
        self,
        name: str,
        /,
        *operands: Operand,
        results: Sequence[TensorSpec | str] = (),
        location: str = "",
        **named: Any,
    ) -> tuple[Value, ...]:
        """Add an op with any number of results. A name with no dialect is in `ttnn`."""
        name, groups = _qualified(name), self._groups(name, operands)
        attributes = _attributes(named)
        if (form := form_named(name)) and form.has_segments:
            attributes.setdefault(SEGMENTS, (*map(len, groups), *[0] * (len(form.operands) - len(groups))))
        used = tuple(value for group in groups for value in group)
        self._ops.append(
            Op(name, used, tuple(map(self._define, results)), attributes, location and as_location(location))
        )
        return self._ops[-1].results

    def constant(self, values: ArrayLike, memory: MemoryConfig = DRAM, tiled: bool = True) -> Value:
        dense = _dense(values)
        device = None if memory == HOST else self.device
        return self.op("constant", device, value=dense, result=tensor(dense.shape, dense.dtype, memory, tiled))

    def call(self, callee: "ProgramBuilder", *operands: Value, cached: bool = False) -> tuple[Value, ...]:
        """With `cached`, the callee is a const-eval function: it runs again only when its inputs change."""
        types = [value.type for value in callee.build().outputs]
        return self.add("ttcore.load_cached" if cached else "func.call", *operands, results=types, callee=callee)

    def returns(self, *outputs: Value) -> None:
        self._outputs = tuple(value for group in self._groups("return", outputs) for value in group)

    def build(self) -> Program:
        if self._outputs is None:
            raise Error(f"@{self.name} returns nothing yet: call its `returns`")
        inputs = tuple(self._values[: len(self._input_attributes)])
        described = tuple(self._input_attributes)
        return Program(self.name, self._private, inputs, self._outputs, tuple(self._ops), input_attributes=described)

    def _define(self, kind: TensorSpec | str) -> Value:
        if not isinstance(kind, TensorSpec | str):
            raise Error(f"@{self.name}: a result is a `tensor(...)`, not {kind!r}")
        self._values.append(Value(len(self._values), kind))
        return self._values[-1]

    def _groups(self, name: str, operands: Sequence[Operand]) -> list[Sequence[Value]]:
        groups = [each if isinstance(each, Sequence) else [] if each is None else [each] for each in operands]
        for value in (value for group in groups for value in group):
            if not isinstance(value, Value) or not any(value is own for own in self._values[value.id : value.id + 1]):
                raise Error(f"@{self.name}: an operand of {name} is not a value of this program: {value!r:.80}")
        return groups

    def _inferred(self, name: str, operands: Sequence[Operand], named: Mapping[str, Any]) -> TensorSpec:
        name, values = _qualified(name), [value for group in self._groups(name, operands) for value in group]
        specs = [value.type for value in values if isinstance(value.type, TensorSpec)]
        try:
            shape = result_shape(name, [spec.shape for spec in specs], _attributes(named), self._mesh_shape)
        except ShapeError as error:
            raise ShapeError(f"@{self.name}: {name}: {error}") from None
        if shape is not None and specs and not _CHANGES_FORMAT.search(name):
            like = specs[1] if name in ("ttnn.embedding", "ttnn.where") else specs[0]
            if like.shape == shape or not like.memory.shard:
                return replace(like, shape=shape)
        raise Error(f"@{self.name}: ttbin cannot work out the result of {name}: give `result=tensor(...)`")


def _qualified(name: str) -> str:
    return name if "." in name else f"ttnn.{name}"


class Builder:
    """A binary for `system`, which is a card's name or a .ttsys file."""

    def __init__(self, system: StrPath = "p150", mesh_shape: tuple[int, int] = (1, 1)) -> None:
        self._system = system_named(system)
        self._mesh_shape = (mesh_shape[0], mesh_shape[1])
        if not 1 <= min(mesh_shape) <= mesh_shape[0] * mesh_shape[1] <= len(self._system.chips):
            raise Error(f"a mesh of {mesh_shape[0]}x{mesh_shape[1]} does not fit on the chips of {system}")
        self._programs: dict[str, ProgramBuilder] = {}
        self._goldens: dict[tuple[str, int], Golden] = {}
        self._libraries: dict[int, bytes] = {}

    def program(self, name: str = "main", private: bool = False) -> ProgramBuilder:
        if name in self._programs:
            raise Error(f"there is a program called {name} already")
        self._programs[name] = ProgramBuilder(name, private, self._mesh_shape)
        return self._programs[name]

    def golden(self, key: str, values: ArrayLike, device: int = 0) -> None:
        """What is expected as `input_0`, as `output_0`, or from the op that was given the location `key`."""
        if not side_of(key):
            key = as_location(key)
        self._goldens[key, device] = Golden(key, device, _dense(values))

    def cpu_library(self, elf: bytes, number: int = 0) -> None:
        self._libraries[number] = bytes(elf)

    def build(self) -> Binary:
        """The binary as `ttbin.load` would give it. It can be run without being saved."""
        programs = tuple(program.build() for program in self._programs.values())
        goldens, libraries = tuple(self._goldens.values()), dict(self._libraries)
        binary = Binary("the built binary", programs, self._system, self._mesh_shape)
        return canonical(as_written(replace(binary, goldens=goldens, cpu_libraries=libraries)))

    def save(self, path: StrPath, layout: str | None = None) -> None:
        """Write text if `path` ends in .mlir or .json, and otherwise a .ttnn in `layout`: a schema hash or a date."""
        if Path(path).suffix.lower() in suffixes.TEXT:
            unpack(self.build(), path)
        else:
            write_ttnn(self.build(), path, layout)
