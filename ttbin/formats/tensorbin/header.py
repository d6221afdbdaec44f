"""What a .tensorbin says of its tensor. Enums go by the model's names, since only their numbers are in the file."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

from ttbin.errors import FormatError
from ttbin.formats.flat import Schema, Table, open_root
from ttbin.formats.wire_names import read_keyword, read_shape
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.tensor import (
    NUMBERED_DTYPES,
    BufferType,
    DType,
    MemoryConfig,
    MemoryLayout,
    Shape,
    ShardOrientation,
    ShardSpec,
    TensorSpec,
    is_tile,
)

MAX_SHARDS = 65536
_LENGTH_BYTES = 8


def _table(**fields: str) -> dict[str, Any]:
    return {"table": [[name, kind] for name, kind in fields.items()]}


def _enum(base: str, *names: str) -> dict[str, Any]:
    return {"enum": {name: number for number, name in enumerate(names)}, "base": base}


TYPES = {
    "Tensor": _table(
        tensor_spec="TensorSpec", mesh_shape="MeshShape", shards="[TensorShard]", tensor_topology="TensorTopology"
    ),
    "TensorSpec": _table(shape="[u32]", tensor_layout="TensorLayout"),
    "TensorLayout": _table(
        data_type="DataType",
        page_config_type="tag",
        page_config="PageConfig",
        memory_config="MemoryConfig",
        alignment="[u32]",
    ),
    "DataType": _enum("u8", *NUMBERED_DTYPES),
    "PageConfig": {"union": [["row_major", "RowMajorPageConfig"], ["tile", "TilePageConfig"]]},
    "RowMajorPageConfig": _table(),
    "TilePageConfig": _table(tile="Tile"),
    "Tile": _table(tile_shape_h="u32", tile_shape_w="u32", transpose_tile="bool"),
    "MemoryConfig": _table(
        memory_layout="TensorMemoryLayout",
        buffer_type="BufferType",
        shard_spec="ShardSpec",
        nd_shard_spec="NdShardSpec",
        created_with_nd_shard_spec="bool",
    ),
    "TensorMemoryLayout": _enum(
        "u16", "interleaved", "single_bank", "height_sharded", "width_sharded", "block_sharded", "nd_sharded"
    ),
    "BufferType": _enum("u16", "dram", "l1", "system_memory", "l1_small", "trace"),
    "ShardSpec": _table(grid="CoreRangeSet", shape_h="u32", shape_w="u32", orientation="ShardOrientation"),
    "NdShardSpec": _table(
        shard_shape="[u32]",
        grid="CoreRangeSet",
        orientation="ShardOrientation",
        shard_distribution_strategy="ShardDistributionStrategy",
    ),
    "ShardOrientation": _enum("u8", "row_major", "col_major"),
    "ShardDistributionStrategy": _enum("u8", "round_robin_1d", "grid_2d", "contiguous_1d"),
    "CoreRangeSet": _table(ranges="[CoreRange]"),
    "CoreRange": _table(start="CoreCoord", end="CoreCoord"),
    "CoreCoord": _table(x="i32", y="i32"),
    "MeshShape": _table(dimensions="[u32]"),
    "MeshCoordinate": _table(values="[u32]"),
    "TensorShard": _table(
        buffer_type="tag",
        buffer="TensorBuffer",
        mesh_coordinate="MeshCoordinate",
        **{f"left_to_upstream{slot}": "tag" for slot in range(3, 16)},
        uneven="UnevenShard",
    ),
    # Ours. It takes the place of the buffer, so that ttnn refuses the file and does not read it with a wrong shape.
    "UnevenShard": _table(shape="[u32]", storage="InlineFileStorage"),
    "TensorBuffer": {"union": [["InlineFileStorage", "InlineFileStorage"]]},
    "InlineFileStorage": {"struct": [["offset", "u64", 0], ["size", "u64", 8]], "size": 16, "align": 8},
    "TensorTopology": _table(
        distribution_shape="MeshShape", placements="[MeshMapperPlacement]", mesh_coords="[MeshCoordinate]"
    ),
    "MeshMapperPlacement": _table(type="MeshMapperPlacementType", tensor_dim="i32"),
    "MeshMapperPlacementType": _enum("u8", "replicate", "shard"),
}
SCHEMA = Schema(TYPES, "Tensor")


@dataclass(frozen=True, slots=True)
class Shard:
    coordinate: tuple[int, ...]
    shape: Shape
    offset: int  # from the start of the file; replicas have the same
    size: int


@dataclass(frozen=True, slots=True)
class Header:
    spec: TensorSpec  # of each shard, but for the shapes of uneven ones
    alignment: Shape  # for the last axes: to what the width is padded, and the rows within each outer axis
    transposed_tiles: bool
    mesh_shape: Shape
    shards: tuple[Shard, ...]  # in row-major order of their devices
    split_axes: tuple[int | None, ...]  # for each axis of the distribution, the tensor's axis that it splits


def is_tensorbin(data: bytes | memoryview) -> bool:
    """The file has no mark. Its length and root offset are plausible, which tells it from the other kinds."""
    length, root = int.from_bytes(data[:8], "little"), int.from_bytes(data[8:12], "little")
    return 4 <= root < min(length, 256) and length % 8 == 0 and length <= len(data) - _LENGTH_BYTES


def read_header(data: bytes | memoryview, name: str) -> Header:
    start = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    if start > len(data):
        raise FormatError(
            f"{name} is not a .tensorbin, or is cut short: its header ends at byte {start:,} of {len(data):,}"
        )
    root = open_root(data[_LENGTH_BYTES:start], SCHEMA, f"the header of {name}")
    root.to_dict()  # verifies all of it, and bounds the work below
    shape, layout = read_shape(root["tensor_spec"]), root["tensor_spec"]["tensor_layout"]
    pages, alignment = layout["page_config"], read_shape(layout, "alignment")
    tile = pages["tile"] if pages.kind == "TilePageConfig" else None
    sides = None if tile is None else (tile["tile_shape_h"], tile["tile_shape_w"])
    spec = TensorSpec(shape, DType(read_keyword(layout, "data_type")), sides, _memory(layout["memory_config"]))
    if 0 in alignment:
        raise layout.damaged("the tensor has an alignment of 0")
    if not (is_tile(sides) if sides else not spec.dtype.is_block):
        raise layout.damaged(
            f"{spec.dtype} cannot have {'tiles of {}x{}'.format(*sides) if sides else 'rows as pages'}"
        )
    mesh_shape = read_shape(root["mesh_shape"], "dimensions")
    placements = root["tensor_topology"].get("placements", ()) if "tensor_topology" in root else ()
    split_axes = tuple(each["tensor_dim"] if each["type"] == "shard" else None for each in placements)
    shards = _shards(root, shape, mesh_shape, start, len(data), name)
    return Header(spec, alignment, tile is not None and tile["transpose_tile"], mesh_shape, shards, split_axes)


def _memory(config: Table) -> MemoryConfig:
    layout = MemoryLayout(read_keyword(config, "memory_layout"))
    table, shard = config.get("nd_shard_spec" if layout is MemoryLayout.ND_SHARDED else "shard_spec"), None
    if table is not None:
        ranges = (
            (CoreCoord(**part[corner].to_dict()) for corner in ("start", "end")) for part in table["grid"]["ranges"]
        )
        cores = CoreRangeSet(tuple(CoreRange(*corners) for corners in ranges))
        orientation = ShardOrientation(read_keyword(table, "orientation"))
        if layout is MemoryLayout.ND_SHARDED:
            shard = ShardSpec(
                cores, table["shard_shape"], orientation, read_keyword(table, "shard_distribution_strategy")
            )
        else:
            shard = ShardSpec(cores, (table["shape_h"], table["shape_w"]), orientation)
    return MemoryConfig(BufferType(read_keyword(config, "buffer_type")), layout, shard)


def _shards(root: Table, shape: Shape, mesh_shape: Shape, start: int, end: int, name: str) -> tuple[Shard, ...]:
    if not 0 < min(mesh_shape, default=0) <= math.prod(mesh_shape) <= MAX_SHARDS:
        raise root.damaged(f"its mesh has no devices, or more than {MAX_SHARDS:,}")
    vacant, shards = set(product(*map(range, mesh_shape))), []
    for table in root["shards"]:
        coordinate, uneven = read_shape(table["mesh_coordinate"], "values"), table.get("uneven")
        own_shape, storage = (read_shape(uneven), uneven["storage"]) if uneven else (shape, table["buffer"])
        if coordinate not in vacant:
            raise table.damaged(f"the shard at {coordinate} is given twice, or is outside the mesh {mesh_shape}")
        vacant.remove(coordinate)
        shards.append(Shard(coordinate, own_shape, start + storage["offset"], storage["size"]))
        if (last := start + storage["offset"] + storage["size"]) > end:
            raise FormatError(f"{name} is cut short: the shard at {coordinate} ends at byte {last:,} of {end:,}")
    if not shards:
        raise root.damaged("it has no shards")
    return tuple(sorted(shards, key=lambda shard: shard.coordinate))
