"""Ops that exchange tensors between the devices of a mesh."""

import operator
from collections.abc import Callable, Sequence
from functools import reduce

from ttbin.kernels.shaping import concat
from ttbin.kernels.tensor import Tensor, apply, full, maximum, minimum
from ttbin.model.attributes import Dense
from ttbin.ops import mesh
from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import define
from ttbin.tensors.dtypes import dense_array

ROUTING = ("num_links", "topology")  # how data travels, not what arrives
_SEMAPHORE_PLACES = ("core_range", "core_range_set", "mux_core_range_set", "output_height_shard_dim", "hidden_size")
_FOLDS = {"sum": operator.add, "prod": operator.mul, "max": maximum, "min": minimum}


def in_groups(call: Call, axis: int | None, exchange: Callable[..., Sequence[Tensor]], *operands: Slot) -> list[Tensor]:
    """What each device gets. `exchange` takes each operand's tensors in one group, and gives one for each member."""
    exchanged: dict[tuple[tuple[Tensor, ...], ...], Sequence[Tensor]] = {}
    received: dict[int, Tensor] = {}
    for group in mesh.groups(call.context.mesh_shape, axis):
        held = tuple([tuple([slot.on(device) for device in group]) for slot in operands])
        if held not in exchanged:
            exchanged[held] = exchange(*held)
        received.update(zip(group, exchanged[held], strict=True))
    return [received[device] for device in range(call.devices)]


def reduced(shards: Sequence[Tensor], reduce_type: str) -> Tensor:
    """In the order of the devices, without rounding between them. A variance is a sample's, as upstream has it."""
    if len({shard.shape for shard in shards}) > 1:
        raise ValueError(f"the devices hold different shapes: {', '.join(str(list(each.shape)) for each in shards)}")
    if reduce_type in _FOLDS:
        return reduce(_FOLDS[reduce_type], shards)
    if reduce_type not in ("mean", "var", "std"):
        raise ValueError(f"there is no reduce type {reduce_type!r}")
    mean = reduced(shards, "sum") / len(shards)
    if reduce_type == "mean":
        return mean
    variance = reduced([(shard - mean) * (shard - mean) for shard in shards], "sum") / (len(shards) - 1)
    return variance if reduce_type == "var" else apply("sqrt", variance)


@define("ttnn.all_gather", ignoring=ROUTING, whole_mesh=True)
def all_gather(call: Call, x: Slot, *, all_gather_dim: int, cluster_axis: int | None = None) -> list[Slot]:
    def gather(shards: Sequence[Tensor]) -> list[Tensor]:
        return [concat(shards, all_gather_dim)] * len(shards)

    return [call.result_slot(in_groups(call, cluster_axis, gather, x))]


@define("ttnn.all_reduce", "ttnn.all_reduce_async", ignoring=(*ROUTING, "scatter_dim", "scatter_num"), whole_mesh=True)
def all_reduce(call: Call, x: Slot, *, reduce_type: str, cluster_axis: int | None = None) -> list[Slot]:
    def combine(shards: Sequence[Tensor]) -> list[Tensor]:
        return [reduced(shards, reduce_type)] * len(shards)

    return [call.result_slot(in_groups(call, cluster_axis, combine, x))]


@define("ttnn.reduce_scatter", ignoring=ROUTING, whole_mesh=True)
def reduce_scatter(
    call: Call, x: Slot, *, reduce_type: str, scatter_dim: int, cluster_axis: int | None = None
) -> list[Slot]:
    def scatter(shards: Sequence[Tensor]) -> list[Tensor]:
        return mesh.chunks(reduced(shards, reduce_type), len(shards), scatter_dim)

    return [call.result_slot(in_groups(call, cluster_axis, scatter, x))]


@define("ttnn.mesh_partition", whole_mesh=True)
def mesh_partition(call: Call, x: Slot, *, dim: int, cluster_axis: int | None = None) -> list[Slot]:
    def keep_own(shards: Sequence[Tensor]) -> list[Tensor]:
        return [mesh.chunks(shard, len(shards), dim)[place] for place, shard in enumerate(shards)]

    return [call.result_slot(in_groups(call, cluster_axis, keep_own, x))]


@define("ttnn.point_to_point", whole_mesh=True)
def point_to_point(
    call: Call,
    x: Slot,
    destination: Slot | None = None,
    *,
    sender_coord: Sequence[int],
    receiver_coord: Sequence[int],
) -> list[Slot]:
    """Without a destination, what the other devices get is undefined on a card. Here they keep their input."""
    sender, receiver = (mesh.device_at(call.context.mesh_shape, place) for place in (sender_coord, receiver_coord))
    shards = [(destination or x).on(device) for device in range(call.devices)]
    shards[receiver] = x.on(sender)
    result = call.result_slot(shards)
    if destination:
        destination.shards = result.shards
    return [destination or result]


@define("ttnn.collective_permute", whole_mesh=True)
def collective_permute(call: Call, x: Slot, *, source_target_pairs: Dense) -> list[Slot]:
    """A device that nothing is sent to gets zeros."""
    shards = [full(x.on(0).shape, 0, x.on(0).dtype)] * call.devices
    for source, target in dense_array(source_target_pairs).reshape(-1, 2).tolist():
        if not (0 <= source < call.devices and 0 <= target < call.devices):
            raise ValueError(f"it sends from device {source} to {target}, but the mesh has {call.devices}")
        shards[target] = x.on(source)
    return [call.result_slot(shards)]


@define(
    "ttnn.create_global_semaphore",
    "ttnn.reset_global_semaphore",
    "ttnn.allocate_moe_compute_semaphore",
    ignoring=(*_SEMAPHORE_PLACES, "initial_value", "value"),
    whole_mesh=True,
)
def synchronize(call: Call, semaphore: None = None) -> list[None]:
    """Devices advance together here, so none ever waits."""
    return [None] * len(call.op.results)
