"""Ops that move a tensor or change its format. Values stay row-major here, so only a new type changes anything."""

from ttbin.kernels.tensor import Tensor, full
from ttbin.model import kinds
from ttbin.ops.call import Call, Slot, on_each_device
from ttbin.ops.definition import define
from ttbin.ops.families.casting import typecast


@define("ttnn.typecast", "ttnn.assign", ignoring=("output_dtype",), whole_mesh=True)
def converted_copy(call: Call, x: Slot, *, wrap: bool = False) -> list[Slot]:
    result, shards = call.result, x.shards
    if result.dtype is not call.operand(0).dtype:
        shards = on_each_device(lambda shard: [typecast(call, shard, wrap)], x)[0].shards
    return [Slot(shards, x.whole and not result.on_device)]


@define(*kinds.TRANSFERS, whole_mesh=True)
def convert(call: Call, x: Slot, destination: Slot | None = None) -> list[Slot]:
    """With nothing to change, ttnn returns the tensor itself, so a later write in place shows in both."""
    if destination:
        destination.shards = converted_copy(call, x)[0].shards
        return [destination]
    return [x] if call.operand(0) == call.result else converted_copy(call, x)


@define("ttcore.optimization_barrier", whole_mesh=True)
def barrier(call: Call, *operands: Slot) -> list[Slot]:
    return list(operands)


@define("ttnn.get_device", "ttnn.open_device", ignoring=("mesh_shape", "mesh_offset", "device_ids"), whole_mesh=True)
def get_device(call: Call) -> list[None]:
    """The program's mesh is chosen before it is lowered."""
    return [None]


@define("ttnn.alloc", ignoring=("address", "size", "buffer_type", "memory_space"))
def allocate(call: Call) -> Tensor:
    return full(call.result.shape, 0, call.held(call.result.dtype))


@define("ttnn.deallocate", "ttnn.close_device", ignoring=("force",), whole_mesh=True)
def release(call: Call, x: Slot | None = None) -> list[Slot]:
    return []
