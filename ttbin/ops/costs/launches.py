"""Describes a launch of a binary's op as the profiler would."""

import math
from contextlib import suppress
from dataclasses import replace

from ttbin.errors import Error
from ttbin.model.program import Op
from ttbin.model.tensor import TILE, TensorSpec
from ttbin.ops.costs.task import Settings, Task, is_local
from ttbin.ops.fidelities import fidelity_of
from ttbin.ops.footprints import script
from ttbin.ops.numerics import Fidelity
from ttbin.tensors.pages import ceil_div

_ACTIVATIONS = ("activations", "input_tensor_a_activations", "input_tensor_b_activations")
_ELEMENTWISE = ("binaryng", "unary", "typecast")  # these take no compute config, whichever op launches them
_DEFAULT_LINKS = {"wormhole_b0": 1, "blackhole": 2}  # between neighbours, and free for collectives


def task_of(op: Op, launch: script.Launch, mesh_shape: tuple[int, int], arch: str) -> Task:
    settings = Settings()
    with suppress(Error, LookupError, ArithmeticError, ValueError):  # `ttbin check` reports senseless attributes
        found = _on_mesh(_settings(op, launch), op, mesh_shape, arch)
        if min(found.block_k, found.block_m, found.groups, found.links, *found.window, *found.per_core) >= 0:
            settings = found
    inputs, outputs = (tuple(map(_as_profiled, specs)) for specs in (launch.inputs, launch.outputs))
    return Task(launch.name, launch.cores.num_cores, inputs, outputs, settings)


def _as_profiled(spec: TensorSpec) -> TensorSpec:
    """A profile has no shard specs, so the rules do without them."""
    return replace(spec, memory=replace(spec.memory, shard=None)) if spec.memory.shard else spec


def _settings(op: Op, launch: script.Launch) -> Settings:
    attributes, blocking, name = script.Settings(op.attributes), launch.blocking, launch.name.lower()
    config, chunks = attributes.record("matmul_program_config"), attributes.record("program_config")
    fidelity = Fidelity(4) if name in _ELEMENTWISE else fidelity_of(op)
    return Settings(
        phases=fidelity.phases,
        fp32_dest=fidelity.fp32_accumulator,
        functions=_functions(op, name, attributes),
        per_core=_per_core(launch) if name in ("matmul", "conv2d") else (),
        block_k=blocking.get("in0_block_w") or ceil_div(chunks.integer("k_chunk_size", 0), TILE[0]),
        block_m=blocking.get("act_block_h_ntiles") or ceil_div(chunks.integer("q_chunk_size", 0), TILE[0]),
        subblock=config.integers("out_subblock_h") + config.integers("out_subblock_w"),
        double_buffered=attributes.record("conv2d_config").flag("enable_act_double_buffer"),
        transpose_a=attributes.flag("transpose_a"),
        window=_window(attributes) if "conv" in name or "pool" in name else (),
        permutation=_permutation(launch, attributes) if name in ("permute", "transpose") else (),
        groups=attributes.integer("num_groups", 0),
        rms="rms" in op.name,
        causal=attributes.flag("is_causal", "chunked" in op.name),
    )


def _on_mesh(settings: Settings, op: Op, mesh_shape: tuple[int, int], arch: str) -> Settings:
    attributes = script.Settings(op.attributes)
    if not attributes.has("cluster_axis") and not any(word in op.name for word in ("all_", "reduce_scatter", "point")):
        return settings
    axis = attributes.optional("cluster_axis", int)
    return settings._replace(
        devices=math.prod(mesh_shape) if axis is None else mesh_shape[axis],
        links=attributes.integer("num_links", _DEFAULT_LINKS[arch]),
        ring=attributes.optional("topology", str) == "ring",
    )


def _functions(op: Op, name: str, attributes: script.Settings) -> tuple[str, ...]:
    """What this launch applies. A matmul's bias and activation may have launches of their own."""
    own = op.name.rpartition(".")[2]
    if own in ("matmul", "linear") or "conv" in own:
        configs = attributes.record("conv2d_config"), attributes.record("matmul_program_config")
        fused = configs[0].record("activation") or configs[1].record("fused_activation")
        applied = {
            "binaryng": "add",
            "unary": attributes.optional("activation", str),
            **dict.fromkeys(("matmul", "conv2d"), fused.optional("op_type", str)),
        }.get(name)
        return (applied,) if applied else ()
    if name not in ("binaryng", "unary"):
        return ()
    listed = (item for key in _ACTIVATIONS for item in attributes.optional(key, tuple) or ())
    return own, *(str(item.get("op_type")) for item in listed if hasattr(item, "get"))


def _per_core(launch: script.Launch) -> tuple[int, ...]:
    if "per_core_M" in launch.blocking:
        return launch.blocking["per_core_M"], launch.blocking["per_core_N"]
    shard = launch.outputs[0].memory.shard if is_local(launch.outputs[0]) else None
    return tuple(ceil_div(size, TILE[0]) for size in shard.shape[-2:]) if shard else ()


def _window(attributes: script.Settings) -> tuple[int, ...]:
    window = attributes.integers("kernel_size")
    return (1, *window) if len(window) == 1 else window


def _permutation(launch: script.Launch, attributes: script.Settings) -> tuple[int, ...]:
    """Empty, which stands for a swap of the last two axes, if the op only uses a transpose on its way."""
    order = list(range(len(launch.inputs[0].shape)))
    if attributes.has("dim0"):
        first, second = attributes.integer("dim0"), attributes.integer("dim1")
        order[first], order[second] = order[second], order[first]
        return tuple(order)
    return tuple(order[axis] for axis in attributes.integers("permutation"))
