"""What the attributes of the TTNN and TTCore dialects mean, once their brackets are parsed.

The functions here raise ValueError; the parser adds the place.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from ttbin.formats.mlir.numbers import DTYPES
from ttbin.model.attributes import Attribute, Record
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.tensor import (
    MAX_RANK,
    BufferType,
    DType,
    MemoryConfig,
    MemoryLayout,
    Shape,
    ShardOrientation,
    ShardSpec,
    TensorSpec,
    shape_problem,
)

T = TypeVar("T")

# The names of parameters that are written without them.
PARAMETERS = {
    "conv2d_slice_config": ("slice_type", "num_slices"),
    "placement": ("type", "dim"),
    "shard_spec": ("core_grid", "shard_shape", "orientation", "mode", "physical_shard_shape"),
    "nd_shard_spec": ("core_grid", "shard_shape", "orientation", "distribution"),
    "core_coord": ("x", "y"),
    "core_range": ("start", "end"),
}
# The kind of a parameter that may be written without it: `activation = <op_type = relu>`.
KINDS = {
    "activation": "unary_with_param",
    "fused_activation": "unary_with_param",
    "compute_with_storage_grid_size": "core_coord",
    "core_coord": "core_coord",
    "core_grid": "core_range_set",
    "core_ranges": "core_range_set",
    "hop_cores": "core_range_set",
    "sub_core_grids": "core_range_set",
    "ndShardSpec": "nd_shard_spec",
    "placements": "placement",
    "shard_shape": "shape",
}
_BUFFER_TYPES = {
    **{member.value: member for member in BufferType},
    "system": BufferType.SYSTEM_MEMORY,
    "mmio": BufferType.SYSTEM_MEMORY,
}
_MEMORY_LAYOUTS = {member.value: member for member in MemoryLayout}
_ORIENTATIONS = {member.value: member for member in ShardOrientation}
_WRAPS_AT = re.compile(r"mod (\d{1,18})")

Parameters = Mapping[str, Attribute]  # those with no name have their position for a key: "0", "1"


@dataclass(frozen=True, slots=True)
class Scope:
    """What the module around an attribute says."""

    grid_width: int = 8


def expect(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise ValueError(f"{what} is missing or malformed")
    return value


def integers(value: Attribute, what: str = "a list of sizes") -> Shape:
    items = value if isinstance(value, tuple) else (value,)
    if len(items) > MAX_RANK:
        raise ValueError(f"{what} has more than {MAX_RANK} entries")
    return tuple(expect(item, int, what) for item in items)


def _named(keyword: Attribute, members: Mapping[str, T], what: str) -> T:
    if expect(keyword, str, what) not in members:
        raise ValueError(f"`{keyword}` is not {what} that ttbin knows")
    return members[str(keyword)]


def data_type(keyword: Attribute) -> DType:
    return _named(keyword, DTYPES, "an element type")


def buffer_type(keyword: Attribute) -> BufferType:
    return _named(keyword, _BUFFER_TYPES, "a buffer type")


def is_known(kind: str) -> bool:
    """Whether ttbin acts on attributes of this kind, so that one which it cannot take apart is an error."""
    return kind in _READERS or kind in PARAMETERS or kind in KINDS.values() or kind.endswith(("config", "layout"))


def interpret(kind: str, parameters: Parameters, scope: Scope) -> Attribute:
    """The value of `#dialect.kind<parameters>`."""
    if kind in ("ttnn_layout", "ttnn_nd_layout") or (kind == "layout" and len(parameters) > 1):
        return _layout(kind, parameters, scope)
    if kind in _READERS:
        return _READERS[kind](parameters)
    if list(parameters) == ["0"] and (isinstance(parameters["0"], str | tuple) or kind in ("", "loop_bound")):
        return parameters["0"]
    if not kind and all(map(str.isdigit, parameters)):
        return tuple(parameters.values())
    fields = {
        name: data_type(value) if name.endswith("dtype") and type(value) is str else value
        for name, value in parameters.items()
    }
    return Record(kind, fields)


def _dimensions(parameters: Parameters) -> Shape:
    return integers(parameters.get("0", ()))


def _core(value: Attribute) -> CoreCoord:
    if isinstance(value, CoreCoord):
        return value
    numbers = integers(value, "a core's coordinate")
    if len(numbers) != 2:
        raise ValueError("a core has two coordinates")
    return CoreCoord(*numbers)


def _core_range(parameters: Parameters) -> CoreRange:
    return CoreRange(_core(parameters.get("start")), _core(parameters.get("end")))


def _core_range_set(parameters: Parameters) -> CoreRangeSet:
    ranges = parameters.get("0", ())
    parts = ranges if isinstance(ranges, tuple) and len(parameters) < 2 else parameters.values()
    return CoreRangeSet(tuple(expect(part, CoreRange, "a core range") for part in parts))


def _shard_spec(parameters: Parameters) -> ShardSpec | None:
    if "shard_shape" not in parameters:
        return None
    cores = expect(parameters.get("core_grid"), CoreRangeSet, "a shard's set of cores")
    orientation = _named(parameters.get("orientation", "row_major"), _ORIENTATIONS, "a shard orientation")
    if problem := shape_problem(shape := integers(parameters["shard_shape"])):
        raise ValueError(problem)
    return ShardSpec(cores, shape, orientation, _distribution(list(parameters.values())))


def _distribution(parts: Sequence[Attribute]) -> str:
    return "grid_2d" if "grid_2d" in parts else "round_robin_1d"


def _first(values: Sequence[Attribute], members: Mapping[str, T], default: T) -> T:
    return next((members[value] for value in values if isinstance(value, str) and value in members), default)


def _memory_config(parameters: Parameters) -> MemoryConfig:
    """The order of the parts has changed twice, so each is known by its value."""
    parts = list(parameters.values())
    _refuse_unknown_keywords(parts)
    shard = next((part for part in parts if isinstance(part, ShardSpec)), None)
    layout = _first(parts, _MEMORY_LAYOUTS, MemoryLayout.INTERLEAVED)
    if "ndShardSpec" in parameters:
        layout = MemoryLayout.ND_SHARDED
    return MemoryConfig(_first(parts, _BUFFER_TYPES, BufferType.SYSTEM_MEMORY), layout, shard)


def _refuse_unknown_keywords(parts: Sequence[Attribute]) -> None:
    known = {*_BUFFER_TYPES, *_MEMORY_LAYOUTS, *_ORIENTATIONS, "none", "undef", "zero", "round_robin_1d", "grid_2d"}
    for part in parts:
        if isinstance(part, str) and part.isidentifier() and part not in known:
            raise ValueError(f"`{part}` is not a buffer type or a memory layout that ttbin knows")


def _layout(kind: str, parameters: Parameters, scope: Scope) -> TensorSpec:
    """A layout of any age, as a spec with the shape of one shard."""
    parts = [value for name, value in parameters.items() if name.isdigit()]
    _refuse_unknown_keywords(parts)
    memref = expect(next((part for part in parts if isinstance(part, TensorSpec)), None), TensorSpec, "a memref")
    layout = _first(parts, _MEMORY_LAYOUTS, MemoryLayout.INTERLEAVED)
    shard = None
    if layout.endswith("sharded") and memref.on_device:
        cores = parameters.get("core_ranges") or _default_cores(parts[parts.index(memref) - 1], layout, kind, scope)
        orientation = _first(parts, _ORIENTATIONS, ShardOrientation.ROW_MAJOR)
        shape, distribution = _in_elements(memref), _distribution(parts)
        shard = ShardSpec(expect(cores, CoreRangeSet, "`core_ranges`"), shape, orientation, distribution)
        layout = MemoryLayout.ND_SHARDED if kind == "ttnn_nd_layout" else layout
    memory = MemoryConfig(memref.memory.buffer_type, layout, shard) if memref.on_device else MemoryConfig()
    return TensorSpec(memref.shape, memref.dtype, memref.tile, memory)


def _in_elements(memref: TensorSpec) -> Shape:
    if memref.tile is None:
        return memref.shape
    *outer, rows, columns = (1,) * (2 - len(memref.shape)) + memref.shape
    return (*outer, rows * memref.tile[0], columns * memref.tile[1])


def _default_cores(grid: Attribute, layout: MemoryLayout, kind: str, scope: Scope) -> CoreRangeSet:
    """Where the shards are in layouts from before `core_ranges`: the grid says, sometimes through an affine map."""
    mapping = ""
    match grid:
        case tuple((sizes_alone, *_, str(mapping))):
            grid = sizes_alone
    sizes = integers(grid, "a layout's grid")
    if not sizes or min(sizes) < 1:
        raise ValueError("a layout's grid has no cores")
    count = math.prod(sizes)
    if wrap := _WRAPS_AT.search(mapping):
        return CoreRangeSet.filling(count, max(int(wrap[1]), 1))
    if layout is MemoryLayout.BLOCK_SHARDED or kind != "ttnn_layout" or mapping:
        return CoreRangeSet.filling(count, sizes[-1])
    return CoreRangeSet.filling(count, scope.grid_width)


_READERS: dict[str, Callable[[Parameters], Attribute]] = {
    "shape": _dimensions,
    "mesh_shape": _dimensions,
    "mesh_offset": _dimensions,
    "grid": _dimensions,
    "supportedDataTypes": lambda parameters: data_type(parameters.get("0")),
    "core_coord": lambda parameters: _core(tuple(parameters.values())),
    "core_range": _core_range,
    "core_range_set": _core_range_set,
    "shard_spec": _shard_spec,
    "nd_shard_spec": _shard_spec,
    "memory_config": _memory_config,
    "local_shape": lambda parameters: next(iter(parameters.values()), None),
}
