"""A .ttm file, to be looked at: each command becomes an op, with its buffers and kernels as attributes.

Nothing here depends on what a command means, so one conversion serves every layout.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ttbin.formats.flat import Table
from ttbin.formats.ttnn.container import Container
from ttbin.formats.wire_names import BUFFER_TYPES, checked_shape, keyword, read_dtype
from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.binary import Binary
from ttbin.model.cores import CoreCoord, CoreRange
from ttbin.model.program import Op, Program, Value
from ttbin.model.tensor import BufferType, DType, MemoryConfig, MemoryLayout, TensorSpec

Fields = Mapping[str, Any]

_LAYOUTS = {
    "Interleaved": MemoryLayout.INTERLEAVED,
    "HeightSharded": MemoryLayout.HEIGHT_SHARDED,
    "WidthSharded": MemoryLayout.WIDTH_SHARDED,
}


def read_ttm(data: bytes | memoryview, name: str) -> Binary:
    container = Container(data, name, "ttm")
    origin = container.origin
    programs: tuple[Program, ...] = ()
    if container.layout is None:
        origin = replace(origin, read_from="text", note="its layout is not known, so it shows only its module text")
    else:
        root = container.root.to_dict()
        # In the first two months a file was one program.
        tables = root.get("programs", [{"device_programs": [root]}] if "command_queues" in root else [])
        programs = tuple(_ProgramReader(container.root).read(table) for table in tables)
    return Binary(
        name,
        programs,
        container.system,
        container.mesh_shape or (1, 1),
        origin=origin,
        text=container.text,
        goldens=container.goldens,
        cpu_libraries=container.cpu_libraries,
    )


class _ProgramReader:
    """A buffer is a result of the first command that names it, and an operand of the later ones."""

    def __init__(self, root: Table) -> None:
        self._root = root
        self._buffers: dict[int, Value] = {}

    def read(self, program: Fields) -> Program:
        parts = program.get("device_programs", [])
        inputs = {self._value(ref): None for part in parts for ref in part.get("inputs", [])}
        queues = [queue for part in parts for queue in part.get("command_queues", [])]
        ops = tuple(
            self._op(command, {"queue": number} if len(queues) > 1 else {})
            for number, queue in enumerate(queues)
            for command in queue.get("commands", [])
        )
        outputs = tuple(self._value(ref) for part in parts for ref in part.get("outputs", []))
        return Program(program.get("name", "main"), program.get("private", False), tuple(inputs), outputs, ops)

    def _op(self, command: Fields, attributes: dict[str, Attribute]) -> Op:
        if "type" not in command:
            raise self._root.damaged("a command is empty")
        operands: list[Value] = []
        results: list[Value] = []
        for name, field in command["type"].items():
            refs = [ref for ref in (field if isinstance(field, list) else [field]) if _is_buffer(ref)]
            for ref in refs:
                if ref["global_id"] in self._buffers:
                    operands.append(self._value(ref))
                else:
                    results.append(self._value(ref))
                    attributes |= self._placement(ref)
            if not _is_tag(name, command["type"]) and len(refs) < (len(field) if isinstance(field, list) else 1):
                attributes[name] = self._attribute(field, command["type"].get(f"{name}_type", name))
        name = keyword(command["type_type"].removesuffix("Command"))
        location = command.get("loc", "")
        return Op(f"ttmetal.{name}", tuple(operands), tuple(results), attributes, location.replace("loc(unknown)", ""))

    def _placement(self, ref: Fields) -> dict[str, Attribute]:
        config = ref["desc"].get("buffer_detail", {}).get("buffer_config")
        stated = {"address": ref.get("address"), "size": ref.get("size"), "buffer_config": config}
        return {name: self._attribute(value, name) for name, value in stated.items() if value}

    def _value(self, ref: Fields) -> Value:
        if not _is_buffer(ref):
            raise self._root.damaged("a buffer has no description")
        if ref["global_id"] not in self._buffers:
            self._buffers[ref["global_id"]] = Value(len(self._buffers), self._spec(ref["desc"]))
        return self._buffers[ref["global_id"]]

    def _spec(self, desc: Fields) -> TensorSpec:
        """The facts have moved between three tables over time."""
        layout = desc.get("layout", {})
        facts = {**layout.get("memory_desc", {}), **desc.get("buffer_detail", {}), **desc}
        shape = checked_shape(self._root, facts.get("shape", ()))
        tile = tuple(facts.get("element_shape", facts.get("tile_shape", {})).values())
        place = str(facts.get("buffer_type", facts.get("memory_space"))).removeprefix("Device")
        spread = str(facts.get("buffer_config_type", facts.get("memory_layout")))
        # Unless it says otherwise, a Metal buffer has a block on each core of a grid.
        sharding = _LAYOUTS.get(spread.removesuffix("BufferConfig"), MemoryLayout.BLOCK_SHARDED)
        kind = BUFFER_TYPES.get(place, BufferType.SYSTEM_MEMORY)
        memory = MemoryConfig() if kind is BufferType.SYSTEM_MEMORY else MemoryConfig(kind, sharding)
        dtype = read_dtype(self._root, facts.get("data_type", "none"))
        return TensorSpec(shape, dtype, tile if min(tile, default=0) > 0 and tile != (1, 1) else None, memory)

    def _attribute(self, field: Any, kind: Any) -> Attribute:
        """`kind` is the name of a field or of a union's member, or a list of those for a vector of unions."""
        if isinstance(field, list):
            kinds = kind if isinstance(kind, list) else [kind] * len(field)
            return tuple(map(self._attribute, field, kinds))
        if isinstance(field, memoryview):
            return Dense((len(field),), DType.UINT8, field)
        if not isinstance(field, dict):
            assert field is None or isinstance(field, int | float | str)
            return field
        if _is_buffer(field):
            return Record("buffer", {"id": field["global_id"], "address": field.get("address")})
        if field.keys() == {"loc", "size"}:
            start, size = CoreCoord(**field["loc"]), field["size"]
            return CoreRange(start, CoreCoord(start.x + size["x"] - 1, start.y + size["y"] - 1))
        names = [name for name in field if not _is_tag(name, field)]
        return Record(
            keyword(kind), {name: self._attribute(field[name], field.get(f"{name}_type", name)) for name in names}
        )


def _is_buffer(field: object) -> bool:
    return isinstance(field, dict) and "global_id" in field and "desc" in field


def _is_tag(name: str, table: Fields) -> bool:
    return name.endswith("_type") and name.removesuffix("_type") in table
