"""How compilers of other ages wrote ops. Definitions know today's spelling alone."""

from collections.abc import Callable, Mapping
from typing import Any

from ttbin.model.program import Op, Program, Value

CPU_CALL = "func.cpu_call"  # our name for a `func.call` into the CPU library
# What upstream's passes leave on ops for each other. No payload has them. A fork's may matter, so others are kept.
NOTES = ("ttcore.weight_dtype", "ttir.skip_qdq_commute", "ttnn.const_eval_allowed", "ttnn.hoist_generic_via_d2m")

NAMES = {
    "tt.load_cached": "ttcore.load_cached",
    "ttnn.avg": "ttnn.mean",
    "ttnn.clamp": "ttnn.clamp_scalar",
    "ttnn.composite_to_layout": "ttnn.to_tensor_spec",
    "ttnn.construct_tensor": "ttnn.empty",
    "ttnn.dealloc": "ttnn.deallocate",
    "ttnn.div": "ttnn.divide",
    "ttnn.moreh_cumsum": "ttnn.cumsum",
    "ttnn.pow": "ttnn.pow_tensor",
    "ttnn.slice": "ttnn.slice_static",
    "ttnn.to_dtype": "ttnn.to_tensor_spec",
}

# Those that a payload has under both names are renamed when a file is read.
_ATTRIBUTES = {
    "ttnn.all_gather": {"dim": "all_gather_dim"},
    "ttnn.all_reduce": {"math_op": "reduce_type"},
    "ttnn.full": {"fullValue": "fill_value"},
    "ttnn.reduce_scatter": {"math_op": "reduce_type", "scatter_split_dim": "scatter_dim"},
    "ttnn.repeat": {"shape": "repeat_dims"},
    "ttnn.transpose": {"dimension1": "dim0", "dimension2": "dim1"},
}


def _pair_up(attributes: dict[str, Any]) -> None:
    """A window had one attribute for each direction."""
    for old, new in {"kernel": "kernel_size", "stride": "stride", "padding": "padding", "dilation": "dilation"}.items():
        if f"{old}_height" in attributes and f"{old}_width" in attributes:
            attributes[new] = attributes.pop(f"{old}_height"), attributes.pop(f"{old}_width")


def _drop_dimension(attributes: dict[str, Any]) -> None:
    if attributes.pop("all_dimensions", False):
        attributes.pop("dim_arg", None)


_REWRITES: Mapping[str, Callable[[dict[str, Any]], None]] = {
    "ttnn.conv2d": _pair_up,
    "ttnn.max_pool2d": _pair_up,
    "ttnn.prod": _drop_dimension,
}
_CHANGED = frozenset({*NAMES, *_ATTRIBUTES, *_REWRITES, "func.call", "ttnn.batch_norm"})


def modern(op: Op) -> tuple[str, Mapping[str, Any]]:
    """The name of the op's definition, and the attributes as that definition knows them."""
    if op.name not in _CHANGED:
        return op.name, op.attributes
    name = CPU_CALL if op.is_cpu_call else NAMES.get(op.name, op.name)
    renamed = _ATTRIBUTES.get(name, {})
    attributes = {renamed.get(key, key): value for key, value in op.attributes.items()}
    if name == "ttnn.batch_norm":
        name += "_training" if attributes.pop("training", False) else "_inference"
        if name.endswith("inference"):
            attributes.pop("momentum", None)
    elif name in _REWRITES:
        _REWRITES[name](attributes)
    return name, attributes


def destinations(program: Program) -> dict[int, Value]:
    """Until 2025, an op wrote its result into a blank last tensor operand. These are those, by their ops' positions."""
    blank: set[int] = set()
    found = {}
    for position, op in enumerate(program.ops):
        if NAMES.get(op.name, op.name) == "ttnn.empty":
            blank.update(value.id for value in op.results)
        elif blank and not op.results:  # it fills them, as `write_tensor` does, or frees them
            blank.difference_update(value.id for value in op.operands)
        elif blank and len(op.results) == 1:
            tensors = [value for value in op.operands if not isinstance(value.type, str)]
            if len(tensors) > 1 and tensors[-1].id in blank:
                found[position] = tensors[-1]
    return found
