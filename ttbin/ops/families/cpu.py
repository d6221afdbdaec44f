"""Calls into the binary's CPU library."""

from ttbin.kernels.tensor import Tensor
from ttbin.model.spellings import CPU_CALL
from ttbin.ops.call import Call, Slot, on_each_device
from ttbin.ops.definition import define


@define(CPU_CALL, ignoring=("callee", "dylib_id", "hoisted_call", "cpu_hoisted_call"), whole_mesh=True)
def call_library(call: Call, *operands: Slot) -> list[Slot]:
    """Once for each device. Like any op, it is taken to depend on its operands alone."""
    (run, in_place), values = call.context.cpu_function(call.op), call.op.results
    declared = [value.shape for value in call.op.operands]

    def on_one_device(*tensors: Tensor) -> list[Tensor]:
        if [tensor.shape for tensor in tensors] != declared:
            raise ValueError(f"it is compiled for the shapes {declared}, but a device holds {list(tensors)}")
        results = call.on_host(run, *tensors, effect=not values)
        return [call.rounded(result, value.dtype) for result, value in zip(results, values, strict=True)]

    results = on_each_device(on_one_device, *operands)
    for result in results:
        result.whole = bool(operands) and all(operand.whole for operand in operands)
    if not in_place:
        return results
    destinations = operands[-len(results) :]
    for destination, result in zip(destinations, results, strict=True):
        destination.shards, destination.whole = result.shards, result.whole
    return list(destinations)
