"""Short descriptions of types, attributes and ops, for listings, differences and problems."""

import zlib
from functools import lru_cache

from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.program import FUNCTION_ATTRIBUTES, Op, Program
from ttbin.model.tensor import TILE, MemoryConfig, MemoryLayout, ShardOrientation, ShardSpec, TensorSpec


@lru_cache(maxsize=4096)
def describe_type(kind: TensorSpec | str) -> str:
    """`bfloat16[32, 64] tile dram`. Memory is interleaved unless it says otherwise."""
    if isinstance(kind, str):
        return kind
    layout = "row_major" if kind.tile is None else "tile" if kind.tile == TILE else "tile{}x{}".format(*kind.tile)
    text = f"{kind} {layout} {_memory(kind.memory)}"
    if scale := kind.quantization:
        text += f" scale={describe(scale.scales)} zero_point={describe(scale.zero_points)}"
    return text


def _memory(memory: MemoryConfig) -> str:
    words = ["host" if memory.buffer_type == "system_memory" else memory.buffer_type]
    if memory.layout is not MemoryLayout.INTERLEAVED:
        words.append(memory.layout)
    return " ".join([*words, describe(memory.shard)] if memory.shard else words)


def describe(value: Attribute) -> str:
    match value:
        case bool():
            return str(value).lower()
        case float():
            return short if abs(float(short := f"{value:.6g}") - value) < abs(value) * 6e-8 else f"{value:.9g}"
        case str() if "\n" in value:
            return f"<{len(value.splitlines())} lines, crc {zlib.crc32(value.encode(errors='replace')):08x}>"
        case tuple():
            return f"[{', '.join(map(describe, value))}]"
        case Record():
            return f"{value.kind}({', '.join(f'{name}={describe(item)}' for name, item in value.items())})"
        case Dense():
            values = "elided" if value.elided else f"crc {zlib.crc32(value.data):08x}"
            return f"{TensorSpec(value.shape, value.dtype)} ({values})"
        case TensorSpec():
            return str(value)
        case MemoryConfig():
            return _memory(value)
        case ShardSpec():
            order = " col_major" if value.orientation is ShardOrientation.COL_MAJOR else ""
            dealing = "" if value.distribution == "round_robin_1d" else f" {value.distribution}"
            return f"{'x'.join(map(str, value.shape))} on {describe(value.cores)}{order}{dealing}"
        case CoreRangeSet():
            return "+".join(map(describe, value.ranges)) or "no cores"
        case CoreRange():
            return f"{describe(value.start)}-{describe(value.end)}"
        case CoreCoord():
            return f"({value.x},{value.y})"
    return "none" if value is None else str(value)


def plain_attributes(op: Op) -> dict[str, Attribute]:
    """Without those that name functions, which `describe_op` shows as operands."""
    return {name: value for name, value in op.attributes.items() if not name.endswith(FUNCTION_ATTRIBUTES)}


def describe_op(op: Op, program: Program) -> str:
    """`%3 = ttnn.add(%arg0, %2)`"""
    operands = [*(f"@{name}" for name in op.callees), *map(program.name_of, op.operands)]
    results = ", ".join(map(program.name_of, op.results))
    return f"{results}{results and ' = '}{op.name}({', '.join(operands)})"
