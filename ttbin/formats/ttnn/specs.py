"""Tensor types, memory configs and sets of cores to and from their tables."""

from collections.abc import Mapping
from typing import Any

from ttbin.formats.flat import Schema, Table
from ttbin.formats.flat.schema import Unwritable
from ttbin.formats.wire_names import DTYPE_NAMES, core_struct, enum_name, read_dtype, read_keyword, read_shape
from ttbin.model.attributes import Attribute
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.tensor import BufferType, MemoryConfig, MemoryLayout, ShardOrientation, ShardSpec, TensorSpec

NAMESPACE = "tt.target.ttnn."
REF_TYPES = {"DeviceRef": "device", "GlobalSemaphoreRef": "global_semaphore"}
# What upstream's tables say beyond a TensorSpec: hints for the host, and what follows from the rest.
_FIELDS = {
    "TensorDesc": {"shape", "mesh_shape", "layout", "shard_status", "local_shape", "runtime_tensor_sharding"},
    "LayoutDesc": {"oob_val", "memory_desc", "strategy"},
    "MemoryDesc": {"storage_type", "tile_shape", "data_type", "memory_config", "size"},
    "MemoryConfig": {"tensor_memory_layout", "buffer_type", "shard_spec", "nd_shard_spec"},
    "ShardSpec": {"core_range_set", "shape", "orientation"},
    "NDShardSpec": {"core_range_set", "shape", "orientation", "distribution_strategy"},
}


class NotUnderstood(Exception):
    """The payload says something that the mapping has no meaning for, so the text must be read instead."""


def refuse_others(table: Table, understood: set[str] | frozenset[str]) -> Table:
    if table.unknown_fields or not understood.issuperset(table):
        field = next((name for name in table if name not in understood), "a field that its layout does not have")
        raise NotUnderstood(f"{table.kind} sets {field}")
    return table


def _checked(table: Table) -> Table:
    return refuse_others(table, _FIELDS[table.kind])


class SpecReader:
    """Reads each shared table once, and gives equal types as one object."""

    def __init__(self) -> None:
        self._by_position: dict[int, TensorSpec] = {}
        self._by_parts: dict[tuple[tuple[int, ...], int], TensorSpec] = {}
        self._layouts: dict[int, TensorSpec] = {}
        self._memories: dict[int, MemoryConfig] = {}

    def spec(self, owner: Table) -> TensorSpec:
        """The type in `owner.desc`."""
        if (spec := self._by_position.get(position := owner.target("desc"))) is None:
            desc = _checked(owner["desc"])
            key = (read_shape(desc), desc.target("layout"))
            if (spec := self._by_parts.get(key)) is None:
                layout = self._layouts.get(key[1]) or self._layouts.setdefault(key[1], self._layout(desc["layout"]))
                spec = self._by_parts[key] = TensorSpec(key[0], layout.dtype, layout.tile, layout.memory)
            self._by_position[position] = spec
        return spec

    def _layout(self, layout: Table) -> TensorSpec:
        desc = _checked(_checked(layout)["memory_desc"])
        tile = tuple(desc["tile_shape"].values())
        if min(tile) < 1:
            raise desc.damaged("a tile is empty")
        memory = self.memory(desc["memory_config"]) if "memory_config" in desc else MemoryConfig()
        return TensorSpec((), read_dtype(desc, desc["data_type"]), None if tile == (1, 1) else tile, memory)

    def memory(self, table: Table) -> MemoryConfig:
        if table.position not in self._memories:
            self._memories[table.position] = _read_memory(_checked(table))
        return self._memories[table.position]


def _read_memory(table: Table) -> MemoryConfig:
    try:
        buffer_type = BufferType(read_keyword(table, "buffer_type"))
        layout = MemoryLayout(read_keyword(table, "tensor_memory_layout"))
    except ValueError as error:
        raise NotUnderstood(str(error)) from None
    if buffer_type is BufferType.SYSTEM_MEMORY:
        return MemoryConfig()
    if "nd_shard_spec" in table:
        return MemoryConfig(buffer_type, MemoryLayout.ND_SHARDED, _read_shard(table["nd_shard_spec"]))
    is_sharded = layout.endswith("sharded") and "shard_spec" in table
    return MemoryConfig(buffer_type, layout, _read_shard(table["shard_spec"]) if is_sharded else None)


def _read_shard(table: Table) -> ShardSpec:
    cores = read_cores(_checked(table)["core_range_set"])
    orientation = ShardOrientation(read_keyword(table, "orientation"))
    if table.kind == "NDShardSpec":
        return ShardSpec(cores, read_shape(table), orientation, read_keyword(table, "distribution_strategy"))
    return ShardSpec(cores, read_shape(table), orientation)


def read_cores(table: Table) -> CoreRangeSet:
    ranges = table.get("core_ranges", ())
    table.buffer.budget.spend(32 * len(ranges))
    return CoreRangeSet(tuple(CoreRange(*(CoreCoord(**end) for end in part.values())) for part in ranges))


def cores_table(cores: CoreRangeSet) -> dict[str, Any]:
    ranges = [{"start_coord": core_struct(part.start), "end_coord": core_struct(part.end)} for part in cores.ranges]
    return {"core_ranges": ranges}


def memory_table(memory: MemoryConfig, schema: Schema) -> dict[str, Any] | None:
    """None for host memory, as upstream writes it."""
    if memory.buffer_type is BufferType.SYSTEM_MEMORY:
        return None
    is_nd = memory.layout is MemoryLayout.ND_SHARDED
    layout = MemoryLayout.BLOCK_SHARDED if is_nd else memory.layout
    table: dict[str, Any] = {
        "buffer_type": enum_name(schema.table(NAMESPACE + "MemoryConfig"), "buffer_type", memory.buffer_type),
        "tensor_memory_layout": enum_name(schema.table(NAMESPACE + "MemoryConfig"), "tensor_memory_layout", layout),
    }
    if shard := memory.shard:
        distribution = "Grid2D" if shard.distribution == "grid_2d" else "RoundRobin1D"
        table["nd_shard_spec" if is_nd else "shard_spec"] = {
            "core_range_set": cores_table(shard.cores),
            "shape": shard.shape,
            "orientation": "RowMajor" if shard.orientation is ShardOrientation.ROW_MAJOR else "ColMajor",
            "distribution_strategy": distribution if is_nd else None,
        }
    return table


def byte_size(spec: TensorSpec) -> int:
    return -(-spec.size * spec.dtype.bits // 8)


def desc_table(spec: TensorSpec, schema: Schema, port: Mapping[str, Attribute]) -> dict[str, Any]:
    """The TensorDesc. `port` has the attributes of the program's input, if the tensor is one."""
    if spec.tile == (1, 1):
        raise Unwritable("MemoryDesc.tile_shape cannot hold a tile of 1x1, which stands for row-major")
    height, width = spec.tile or (1, 1)
    host = "Host" if "Host" in schema.types[NAMESPACE + "StorageType"]["enum"] else "Owned"
    memory = {
        "storage_type": "Device" if spec.on_device else host,
        "tile_shape": {"y": height, "x": width},
        "data_type": DTYPE_NAMES[spec.dtype],
        "memory_config": memory_table(spec.memory, schema),
        "size": byte_size(spec),
    }
    layout = {"memory_desc": schema.only_known(NAMESPACE + "MemoryDesc", memory), "strategy": {}}
    local = port.get("ttcore.local_shape")
    sharding = {
        "shard_status": "Presharded" if port.get("ttcore.shard_status") == "presharded" else "Unsharded",
        "local_shape": local.shape if isinstance(local, TensorSpec) else spec.shape,
    }
    desc = {"shape": spec.shape, "mesh_shape": (1, 1), "layout": schema.only_known(NAMESPACE + "LayoutDesc", layout)}
    return schema.only_known(NAMESPACE + "TensorDesc", {**desc, **sharding, "runtime_tensor_sharding": sharding})
