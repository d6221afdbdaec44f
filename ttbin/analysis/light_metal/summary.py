"""What a .ttlm holds, as plain data."""

from collections import Counter
from typing import Any

from ttbin.model import commands
from ttbin.model.binary import Binary
from ttbin.model.commands import MEMORY_MAP, MESH, Data, FirmwareTrace, LightMetal, Trace


def summary(binary: Binary) -> dict[str, Any]:
    content = binary.light_metal
    assert content
    counts = Counter(type(command).__name__ for command in content.commands)
    buffers = content.all_of(commands.BufferCreate)
    return {
        "schema_version": binary.origin.layout_date,
        "command_count": len(content.commands),
        "commands": dict(counts.most_common()),
        "compare_count": counts["LightMetalCompare"],
        "buffers": dict(Counter(each.config.buffer_type for each in buffers if each.address is None)),
        "views": sum(each.address is not None for each in buffers),
        "kernels": sorted({kernel.path for kernel in content.all_of(commands.CreateKernel)}),
        "traces": [{"id": id, **_trace(trace)} for id, trace in sorted(content.traces.items())],
        "memory_map": content.define(MEMORY_MAP),
        "mesh": content.define(MESH),
        "unknown_table": content.unknown or None,
    }


def _trace(trace: Trace) -> dict[str, Any]:
    if isinstance(trace, FirmwareTrace):
        return {"firmware": True, "words": len(trace.data) // 4}
    return {"firmware": False, "launches": sum(isinstance(each, commands.EnqueueProgram) for each in trace)}


def size_parts(content: LightMetal, total: int) -> dict[str, int]:
    """Data that is stored once counts once."""
    kinds: dict[str, list[Data]] = {
        "written data": [each.data for each in content.all_of(commands.EnqueueWriteBuffer)],
        "golden data": [each.golden for each in content.all_of(commands.LightMetalCompare)],
        "firmware traces": [each.data for each in content.traces.values() if isinstance(each, FirmwareTrace)],
    }
    parts, seen = dict.fromkeys(kinds, 0), set()
    for name, blobs in kinds.items():
        for data in blobs:
            parts[name] += 0 if id(data) in seen else min(len(data), total - sum(parts.values()))
            seen.add(id(data))
    return parts | {"commands": total - sum(parts.values())}
