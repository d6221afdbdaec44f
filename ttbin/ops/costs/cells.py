"""A task's tensors and settings as tt-metal's profiler spells them."""

import math
import re
from dataclasses import replace

from ttbin.model.tensor import TILE, BufferType, DType, MemoryConfig, MemoryLayout, Shape, TensorSpec
from ttbin.ops.costs.task import Settings, Task, in_dram, is_sharded
from ttbin.ops.numerics import LEVELS
from ttbin.tensors.pages import ceil_div, paging

_TRANSPOSITIONS = {"WH": (0, 1, 3, 2), "HC": (0, 2, 1, 3), "CN": (1, 0, 2, 3), "NH": (2, 1, 0, 3)}
_TRANSPOSITIONS |= {"NW": (3, 1, 2, 0), "CW": (0, 3, 2, 1)}
_FUNCTION = re.compile(r"(?:binaryoptype::|unaryoptype::|binary_op_type=(?!b\w+::)|\bunary=)([\w+]+)")
_NUMBERS = r"(?:\w*vector)?[(\[{ ]{0,2}(\d{1,9}(?:[;,x] ?\d{1,9}){0,15})"


def parse_tensor(shape: Shape, dtype: str, layout: str, memory: str) -> TensorSpec:
    """From cells such as BFLOAT8_B, TILE and DEV_0_L1_HEIGHT_SHARDED. Blank ones stand for the usual."""
    dtype, memory = dtype.lower(), memory.lower()
    kind = next((kind for kind in MemoryLayout if kind in memory), None)
    kind = kind or (MemoryLayout.BLOCK_SHARDED if "sharded" in memory else MemoryLayout.INTERLEAVED)
    return TensorSpec(
        shape,
        next((known for known in DType if known == dtype), DType.BFLOAT16),
        None if "row" in layout.lower() else TILE,
        MemoryConfig(BufferType.L1 if "l1" in memory else BufferType.DRAM, kind),
    )


def spell_tensor(spec: TensorSpec) -> list[str]:
    """The four axes as `padded[logical]`, then the layout, the data type and the memory."""
    padded = paging(replace(spec, memory=MemoryConfig())).padded_shape
    axes = [f"{full}[{used}]" for full, used in zip(_four_axes(padded), _four_axes(spec.shape), strict=True)]
    memory = f"DEV_0_{spec.memory.buffer_type}_{spec.memory.layout}"
    return [*axes, "TILE" if spec.tile else "ROW_MAJOR", spec.dtype.upper(), memory.upper()]


def _four_axes(shape: Shape) -> Shape:
    *outer, z, y, x = (1, 1, 1, *shape)
    return math.prod(outer), z, y, x


def spell_settings(task: Task) -> str:
    """The ATTRIBUTES cell, with the keys that tt-perf-report and `parse_settings` look for."""
    settings, kind = task.settings, task.name.lower()
    fields: dict[str, object] = {
        "op_chain": ";".join(f"UnaryOpType::{re.sub(r'[^a-z0-9_]', '_', name).upper()}" for name in settings.functions),
        "fp32_dest_acc_en": settings.fp32_dest,
        "transpose_a": settings.transpose_a,
        "dims": settings.permutation and f"SmallVector([{'; '.join(map(str, settings.permutation))}])",
        "num_groups": settings.groups,
        "norm_type": settings.rms and "LayerNormType::RMSNORM",
        "is_causal": settings.causal,
        "ring_size": settings.devices,
        "num_links": settings.links,
        "topology": settings.ring and "Topology::Ring",
    }
    height, width = settings.per_core or (0, 0)
    if "matmul" in kind:
        streamed = len(task.inputs) > 1 and in_dram(task.inputs[1]) and is_sharded(task.inputs[1])
        fields["program_config"] = _record(
            "MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig" if streamed else "MatmulProgramConfig",
            in0_block_w=settings.block_k,
            **dict(zip(("out_subblock_h", "out_subblock_w"), settings.subblock, strict=False)),
            per_core_M=height,
            per_core_N=width,
        )
    elif settings.window:
        window = f"({';'.join(map(str, settings.window))})"
        fields["sliding_window_config"] = _record("SlidingWindowConfig", window_hw=window)
        fields["enable_act_double_buffer"] = str(settings.double_buffered).lower()
        fields["block_config"] = _record(
            "Conv2dBlockConfig",
            act_block_h_ntiles=settings.block_m,
            per_core_out_matrix_height_ntile=height,
            per_core_out_matrix_width_ntile=width,
        )
    else:
        chunks = {"q_chunk_size": settings.block_m * TILE[0], "k_chunk_size": settings.block_k * TILE[0]}
        fields["program_config"] = _record("SDPAProgramConfig", **chunks)
    spelled = (f"'{key}': '{'true' if value is True else value}'" for key, value in fields.items() if value)
    return f"{{{'; '.join(spelled)}}}"


def _record(kind: str, **fields: object) -> str:
    # tt-perf-report reads a value up to the next semicolon and space.
    spelled = "".join(f"{key}={value}; " for key, value in fields.items() if value)
    return spelled and f"{kind}({spelled})"


def parse_settings(attributes: str, fidelity: str, old_kernels: bool) -> Settings:
    """From the ATTRIBUTES cell, where a value follows `'key': '` or, in a nested record, `key=`."""
    text = re.sub(r"['\"]\s?:\s?['\"]", "=", attributes.lower())

    def numbers(*keys: str) -> tuple[int, ...]:
        found = re.search(rf"\b(?:{'|'.join(keys)})_?={_NUMBERS}", text)
        return tuple(map(int, re.findall(r"\d+", found[1]))) if found else ()

    def number(*keys: str) -> int:
        return (*numbers(*keys), 0)[0]

    def flag(key: str) -> bool:
        return bool(re.search(rf"\b{key}=(1|true)", text))

    per_core = numbers("per_core_m", "per_core_out_matrix_height_ntile")
    per_core += numbers("per_core_n", "per_core_out_matrix_width_ntile")
    shard = tuple(ceil_div(size, TILE[0]) for size in numbers("shard_shape", "shape"))
    swapped = re.search(r"\bdim=(?:transposeopdim::)?([nchw]{2})\b", text)
    functions = [name for found in _FUNCTION.findall(text) for name in found.split("+")]
    return Settings(
        phases=LEVELS.index(fidelity.lower()) + 1 if fidelity.lower() in LEVELS else 0,
        fp32_dest=flag("fp32_dest_acc_en"),
        functions=tuple(functions),
        per_core=per_core if len(per_core) == 2 else shard if len(shard) == 2 else (),
        block_k=number("in0_block_w", "k_block_size") or ceil_div(number("k_chunk_size"), TILE[0]),
        block_m=number("act_block_h_ntiles") or ceil_div(number("q_chunk_size"), TILE[0]),
        subblock=numbers("out_subblock_h") + numbers("out_subblock_w"),
        double_buffered=flag("enable_act_double_buffer"),
        transpose_a=flag("transpose_a"),
        window=numbers("window_hw", "kernel_size"),
        permutation=_TRANSPOSITIONS.get(swapped[1].upper(), ()) if swapped else numbers("dims"),
        groups=number("num_groups"),
        rms="rmsnorm" in text,
        causal=flag("is_causal"),
        devices=number("ring_size", "num_devices"),
        links=number("num_links"),
        ring=bool(re.search(r"\btopology=(topology::)?ring", text)),
        old_kernels=old_kernels,
    )
