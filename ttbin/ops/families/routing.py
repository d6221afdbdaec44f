"""Ops that take tokens to the devices that hold their experts, and bring the results back.

A mapping says where experts are: as one-hot [1, 1, experts, devices], or as each expert's device in [devices, experts].
Rows that no token reaches are undefined on a card, and zeros here.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

from ttbin.kernels.shaping import concat
from ttbin.kernels.tensor import Tensor, where
from ttbin.model.tensor import DType
from ttbin.ops import mesh
from ttbin.ops.call import Call, Slot, on_each_device
from ttbin.ops.definition import define
from ttbin.ops.families.collectives import in_groups
from ttbin.ops.indices import checked
from ttbin.ops.signature import Count, Slot4D
from ttbin.tensors.dtypes import Array
from ttbin.tensors.pages import ceil_div


def as_rows(x: Tensor) -> Tensor:
    return x.reshape(-1, x.shape[-1])


def checked_choices(call: Call, chosen: Slot, mapping: Slot, one_hot: bool) -> Slot:
    for shard in mapping.shards:
        call.indexes(shard, 2 if one_hot else call.devices)
    experts = mapping.on(0).shape[-2 if one_hot else -1]
    return on_each_device(lambda shard: [checked(call, shard, experts, "expert")], chosen)[0]


def experts_on(mapping: Array, device: int, one_hot: bool) -> Array:
    """A device's experts, in the order of its weights."""
    if not one_hot:
        return np.flatnonzero(mapping[device % len(mapping)] == device)
    if device >= mapping.shape[1]:
        raise ValueError(f"its expert mapping has {mapping.shape[1]} devices, but the mesh has more")
    return np.flatnonzero(mapping[:, device])


def matches(chosen: Array, mapping: Array, device: int, one_hot: bool, room: int | None = None) -> Array:
    """[tokens, choices, the device's experts]: which choice is which of them."""
    own = experts_on(mapping, device, one_hot)[:room]
    found: Array = chosen[..., None] == np.pad(own, (0, (room or len(own)) - len(own)), constant_values=-1)
    return found


def _gathered(call: Call, x: Slot, axis: int, count: int) -> Slot:
    """The rows of all the devices along an axis."""

    def gather(shards: Sequence[Tensor]) -> list[Tensor]:
        if len(shards) != count:
            raise ValueError(f"it is for {count} devices, but axis {axis} of the mesh has {len(shards)}")
        return [concat([as_rows(shard) for shard in shards], 0)] * count

    return Slot.of(in_groups(call, axis, gather, x))


def _dispatched(call: Call, tokens: Slot, chosen: Slot, mapping: Slot, one_hot: bool) -> list[Tensor]:
    def is_wanted(device: int, chosen: Array, mapping: Array) -> list[Array]:
        return [matches(chosen, mapping, device, one_hot).max((1, 2), initial=False)[:, None]]

    shards = []
    for device in range(call.devices):
        mask = [((chosen.on(device).shape[0], 1), DType.BOOL)]
        (wanted,) = call.on_host(
            partial(is_wanted, device), chosen.on(device), as_rows(mapping.on(device)), results=mask
        )
        shards.append(where(wanted, tokens.on(device), 0))
    return shards


def _results(call: Call, results: Sequence[Sequence[Tensor]], leading: Sequence[int]) -> list[Slot]:
    return [
        call.result_slot([shard.reshape(*leading, -1, shard.shape[-1]) for shard in shards], position)
        for position, shards in enumerate(results)
    ]


@define("ttnn.all_to_all_dispatch", whole_mesh=True)
def dispatch(
    call: Call, tokens: Slot, chosen: Slot, mapping: Slot, *, num_devices: Count, cluster_axis: int
) -> list[Slot]:
    chosen = checked_choices(call, chosen, mapping, one_hot=True)
    batch = tokens.on(0).shape[0] * num_devices
    tokens, chosen = (_gathered(call, each, cluster_axis, num_devices) for each in (tokens, chosen))
    return _results(call, [_dispatched(call, tokens, chosen, mapping, True), chosen.shards], (1, batch))


@define("ttnn.all_to_all_dispatch_metadata", ignoring=("drain_core",), whole_mesh=True)
def dispatch_with_scores(
    call: Call,
    tokens: Slot,
    chosen: Slot,
    scores: Slot,
    mapping: Slot,
    *buffers: Slot | None,
    num_devices: Count,
    cluster_axis: int,
) -> list[Slot]:
    chosen = checked_choices(call, chosen, mapping, one_hot=False)
    tokens, chosen, scores = (_gathered(call, each, cluster_axis, num_devices) for each in (tokens, chosen, scores))
    results = _results(call, [_dispatched(call, tokens, chosen, mapping, False), chosen.shards, scores.shards], (1,))
    for buffer, result in zip(buffers, results, strict=False):
        if buffer:
            buffer.shards = tuple(shard.reshape(*buffer.on(0).shape) for shard in result.shards)
    return results


def sent_back(
    call: Call, axis: int, size: Sequence[int], find: Callable[..., tuple[Array, Array, Array]], *operands: Slot
) -> list[Tensor]:
    """[choices, tokens, width] with the tokens shared out along an axis, from the results that each device holds.

    `find(device, *operands)` gives those results as choices, tokens and rows. The first operand has the rows' type.
    """

    def collect(group: Sequence[int], *arrays: Array) -> list[Array]:
        combined = np.zeros(size, arrays[0].dtype)
        for place, device in enumerate(group):
            choices, tokens, rows = find(device, *arrays[place :: len(group)])
            combined[choices, tokens] = rows
        return [combined]

    received: dict[int, Tensor] = {}
    for group in mesh.groups(call.context.mesh_shape, axis):
        if size[1] % len(group):
            raise ValueError(f"{size[1]} tokens cannot have come from {len(group)} devices")
        held = [slot.on(device) for slot in operands for device in group]
        (combined,) = call.on_host(partial(collect, group), *held, results=[(tuple(size), held[0].dtype)])
        received.update(zip(group, mesh.chunks(combined, len(group), 1), strict=True))
    return [received[device] for device in range(call.devices)]


def combined(call: Call, outputs: Slot, chosen: Slot, mapping: Slot, axis: int, one_hot: bool) -> list[Tensor]:
    """`outputs` has what each of a device's experts makes of every token."""
    chosen = checked_choices(call, chosen, mapping, one_hot)
    experts, width = outputs.on(0).shape[0], outputs.on(0).shape[-1]
    count, choices = as_rows(chosen.on(0)).shape
    if outputs.on(0).size != experts * count * width:
        raise ValueError(f"its experts' outputs of {list(outputs.on(0).shape)} do not suit {count} tokens")

    def find(device: int, outputs: Array, chosen: Array, mapping: Array) -> tuple[Array, Array, Array]:
        mapping = mapping.reshape(-1, mapping.shape[-1])
        token, choice, expert = np.nonzero(matches(chosen.reshape(count, choices), mapping, device, one_hot, experts))
        return choice, token, outputs.reshape(experts, count, width)[expert, token]

    return sent_back(call, axis, (choices, count, width), find, outputs, chosen, mapping)


@define("ttnn.all_to_all_combine", ignoring=("num_devices", "num_experts_per_tok"), whole_mesh=True)
def combine(
    call: Call, outputs: Slot, chosen: Slot4D, mapping: Slot, *, cluster_axis: int, output_shard_dim: Literal[1, 2] = 2
) -> list[Slot]:
    """As in the kernel, each device gets a run of tokens whichever dimension shrinks."""
    _, batch, length, choices = chosen.on(0).shape
    leading = {1: (choices, -1, length), 2: (choices, batch, -1)}[output_shard_dim]
    shards = combined(call, outputs, chosen, mapping, cluster_axis, one_hot=True)
    return [call.result_slot([shard.reshape(*leading, shard.shape[-1]) for shard in shards])]


@define("ttnn.moe_expert_token_remap", whole_mesh=True)
def remap(call: Call, scores: Slot, mapping: Slot, chosen: Slot4D, *, reduction_size: Count) -> list[Slot]:
    """Each token's scores for the device's own experts, and which of these any token in a block has chosen."""
    chosen = checked_choices(call, chosen, mapping, one_hot=True)
    _, batch, length, _ = chosen.on(0).shape
    experts, blocks = mapping.on(0).shape[-2] // mapping.on(0).shape[-1], ceil_div(batch * length, reduction_size)

    def localize(device: int, scores: Array, mapping: Array, chosen: Array) -> list[Array]:
        own = experts_on(mapping, device, one_hot=True)[:experts]
        used = matches(chosen, mapping, device, True, experts).any(1)
        local = np.where(used, np.pad(scores[:, own], [(0, 0), (0, experts - len(own))]), 0)
        in_block = np.logical_or.reduceat(used, np.arange(blocks) * reduction_size)
        return [local.reshape(1, batch, length, experts), in_block[None, None]]

    shapes = [((1, batch, length, experts), scores.on(0).dtype), ((1, 1, blocks, experts), DType.BOOL)]
    by_device = [
        call.on_host(
            partial(localize, at), *(as_rows(each.on(at)) for each in (scores, mapping, chosen)), results=shapes
        )
        for at in range(call.devices)
    ]
    return [call.result_slot(shards, position) for position, shards in enumerate(zip(*by_device, strict=True))]
