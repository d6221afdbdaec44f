"""Ops that split a whole tensor over a mesh, and join it again."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from ttbin.kernels.shaping import concat
from ttbin.kernels.tensor import full
from ttbin.ops import mesh
from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import define


def _distributed(call: Call, x: Slot, shape: Sequence[int], dimensions: mesh.Dimensions) -> Slot:
    """Devices outside a grid that is smaller than the mesh hold zeros."""
    devices = mesh.devices_under(call.context.mesh_shape, shape)
    pieces = {whole: mesh.split(whole, shape, dimensions) for whole in x.shards}
    shards = [full(call.result.shape, 0, x.on(0).dtype)] * call.devices
    for place, device in enumerate(devices):
        shards[device] = pieces[x.on(device)][place]
    return call.result_slot(shards)


def _aggregated(call: Call, x: Slot, shape: Sequence[int], dimensions: mesh.Dimensions) -> Slot:
    shards = [x.on(device) for device in mesh.devices_under(call.context.mesh_shape, shape)]
    return Slot(call.result_slot([mesh.join(shards, shape, dimensions, concat)]).shards, whole=True)


def _grid(call: Call, override: Sequence[int] | None, axes: int) -> Sequence[int]:
    shape = override or ((call.devices,) if axes == 1 else call.context.mesh_shape)
    if len(shape) != axes:
        raise ValueError(f"it describes {axes} axes of a grid of {list(shape)} shards")
    return shape


@define("ttnn.distribute_tensor", ignoring=("cq_id",), whole_mesh=True)
def distribute_tensor(call: Call, x: Slot, *, mapper_config: Mapping[str, Any]) -> list[Slot]:
    dimensions = [each["dim"] if each["type"] == "shard" else None for each in mapper_config["placements"]]
    return [_distributed(call, x, _grid(call, mapper_config.get("mesh_shape_override"), len(dimensions)), dimensions)]


@define("ttnn.aggregate_tensor", whole_mesh=True)
def aggregate_tensor(call: Call, x: Slot, *, composer_config: Mapping[str, Any]) -> list[Slot]:
    dimensions = composer_config["dims"]
    return [_aggregated(call, x, _grid(call, composer_config.get("mesh_shape_override"), len(dimensions)), dimensions)]


def sharding_of(
    mesh_shape: tuple[int, int], shard_type: str, shard_shape: Sequence[int], shard_dims: Sequence[int] | None
) -> mesh.Grid:
    if shard_type not in ("devices", "identity", "manual", "replicate", "maximal"):
        raise ValueError(f"there is no shard type {shard_type!r}")
    if shard_type in ("replicate", "maximal"):  # upstream's runtime treats them alike
        return mesh.Grid.over(mesh_shape, (None,))
    if shard_dims is None:  # before 2025, the split dimensions took the mesh's axes in order
        cuts = {dimension: count for dimension, count in enumerate(shard_shape) if count > 1}
        copies = max(math.prod(mesh_shape) // math.prod(cuts.values()), 1)
        return mesh.Grid((copies, *cuts.values()), (None, *cuts))
    return mesh.Grid.over(mesh_shape, [dimension if dimension >= 0 else None for dimension in shard_dims])


@define("ttnn.mesh_shard", whole_mesh=True)
def mesh_shard(
    call: Call,
    x: Slot,
    *,
    shard_direction: str,
    shard_type: str,
    shard_shape: Sequence[int] = (),
    shard_dims: Sequence[int] | None = None,
) -> list[Slot]:
    """On a card the caller has already split an `identity` tensor, whose type is the whole's. Here it is whole."""
    if shard_type in ("identity", "manual") and x.on(0).shape == call.result.shape:
        return [x]
    move = {"full_to_shard": _distributed, "shard_to_full": _aggregated}[shard_direction]
    return [move(call, x, *sharding_of(call.context.mesh_shape, shard_type, shard_shape, shard_dims))]
