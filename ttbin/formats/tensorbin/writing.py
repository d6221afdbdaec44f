"""Writes a .tensorbin that `ttnn.load_tensor` reads."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import product
from typing import Any

import numpy as np

from ttbin.errors import Error
from ttbin.files import StrPath, atomic_write
from ttbin.formats.flat.writer import build
from ttbin.formats.tensorbin.header import SCHEMA
from ttbin.model.tensor import NUMBERED_DTYPES, BufferType, DType, MemoryConfig, MemoryLayout, Shape, TensorSpec
from ttbin.tensors.dtypes import Array, numpy_dtype
from ttbin.tensors.pages import paging, round_up, to_pages

_DATA_ALIGNMENT = 64


def write_tensorbin(
    path: StrPath,
    tensor: Array | Sequence[Array],
    spec: TensorSpec | None = None,
    mesh_shape: tuple[int, int] | None = None,
) -> None:
    """`tensor` is an array, or one for each device. `spec` gives the stored type, layout and memory config.

    Without it, the arrays are stored in rows and in their own type, or in a wider one if the format lacks theirs.
    Its shape is the first array's. If another has a different one, only ttbin can read the file.
    """
    shards = (
        [np.asarray(tensor)] if isinstance(tensor, np.ndarray | np.generic) else [np.asarray(each) for each in tensor]
    )
    mesh_shape = mesh_shape or (1, len(shards))
    if not shards or min(mesh_shape) < 1 or len(shards) != mesh_shape[0] * mesh_shape[1]:
        raise Error(f"cannot write {path}: {len(shards)} shards do not fill a {mesh_shape[0]}x{mesh_shape[1]} mesh")
    spec = spec or TensorSpec(shards[0].shape, _exact_dtype(path, shards))
    if spec.shape != shards[0].shape:
        raise Error(f"cannot write {path}: the tensor has the shape {list(shards[0].shape)}, and its spec is {spec}")
    if spec.dtype not in NUMBERED_DTYPES:
        spec = replace(spec, dtype=_exact_dtype(path, shards))
    if spec.dtype.is_block and not spec.tile:
        raise Error(f"cannot write {path}: {spec.dtype} must be tiled")
    distinct = {id(shard): shard for shard in shards}
    stored, offset = {}, 0
    for key, shard in distinct.items():
        size = paging(replace(spec, shape=shard.shape)).size
        stored[key] = _storage(spec, shard.shape, offset, size)
        offset += round_up(size, _DATA_ALIGNMENT)
    header = bytes(build(SCHEMA, _root(spec, mesh_shape, [stored[id(shard)] for shard in shards], len(distinct) == 1)))
    length = round_up(8 + len(header), _DATA_ALIGNMENT) - 8
    with atomic_write(path) as stream:
        stream.write(length.to_bytes(8, "little") + header.ljust(length, b"\0"))
        for shard in distinct.values():
            stream.write(bytes(-stream.tell() % _DATA_ALIGNMENT))
            stream.write(to_pages(shard, replace(spec, shape=shard.shape)).data)


def _exact_dtype(path: StrPath, shards: Sequence[Array]) -> DType:
    own = {shard.dtype.name for shard in shards}
    if len(own) == 1 and own <= set(NUMBERED_DTYPES):
        return DType(own.pop())
    if not any(shard.dtype.kind in "cOSUMm" for shard in shards):
        is_float = any("float" in name for name in own)
        for dtype in (
            (DType.FLOAT32,) if is_float else (DType.UINT8,) if own == {"bool"} else (DType.INT32, DType.UINT32)
        ):
            with np.errstate(all="ignore"):
                if all(np.array_equal(each.astype(numpy_dtype(dtype)), each, equal_nan=is_float) for each in shards):
                    return dtype
    raise Error(f"cannot write {path}: a .tensorbin has no type that holds these {' and '.join(sorted(own))} values")


def _storage(spec: TensorSpec, shape: Shape, offset: int, size: int) -> dict[str, Any]:
    storage = {"offset": offset, "size": size}
    if shape == spec.shape:
        return {"buffer_type": "InlineFileStorage", "buffer": storage}
    return {"uneven": {"shape": shape, "storage": storage}}


def _root(
    spec: TensorSpec, mesh_shape: tuple[int, int], shards: list[dict[str, Any]], is_copied: bool
) -> dict[str, Any]:
    coordinates = [{"values": list(place)} for place in product(*map(range, mesh_shape))]
    tile = {"tile": {"tile_shape_h": spec.tile[0], "tile_shape_w": spec.tile[1]}} if spec.tile else {}
    layout = {
        "data_type": spec.dtype.value,
        "page_config_type": "tile" if spec.tile else "row_major",
        "page_config": tile,
        "memory_config": _memory(spec.memory),
        "alignment": list(spec.tile or [spec.memory.shard.shape[-1] if spec.memory.shard else 1]),
    }
    # ttnn takes shards on a replicated axis for equal, so those that differ are declared as a split.
    placement = {"type": "replicate", "tensor_dim": -1} if is_copied else {"type": "shard", "tensor_dim": 0}
    return {
        "tensor_spec": {"shape": list(spec.shape), "tensor_layout": layout},
        "mesh_shape": {"dimensions": list(mesh_shape)},
        "shards": [shard | {"mesh_coordinate": place} for shard, place in zip(shards, coordinates, strict=True)],
        "tensor_topology": {
            "distribution_shape": {"dimensions": [len(shards)]},
            "placements": [placement],
            "mesh_coords": coordinates,
        },
    }


def _memory(memory: MemoryConfig) -> dict[str, Any]:
    """ttnn uploads a loaded tensor by this config, so one on the host says DRAM."""
    buffer_type = BufferType.DRAM if memory.buffer_type is BufferType.SYSTEM_MEMORY else memory.buffer_type
    config: dict[str, Any] = {"buffer_type": buffer_type.value, "memory_layout": "interleaved"}
    if shard := memory.shard:
        common = {"grid": asdict(shard.cores), "orientation": shard.orientation.value}
        config["memory_layout"] = memory.layout.value
        if memory.layout is MemoryLayout.ND_SHARDED:
            sizes = {"shard_shape": list(shard.shape), "shard_distribution_strategy": shard.distribution}
            config |= {"nd_shard_spec": common | sizes, "created_with_nd_shard_spec": True}
        else:
            config["shard_spec"] = common | {"shape_h": shard.shape[0], "shape_w": shard.shape[1]}
    return config
