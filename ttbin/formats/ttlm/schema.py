"""The two versions of the format, how to tell them apart, and what each calls the model's fields and enums."""

from functools import cache

from ttbin.errors import UnsupportedError
from ttbin.formats.flat import Schema, open_root
from ttbin.formats.flat.schema import Definition
from ttbin.formats.layouts import upstream_layouts
from ttbin.model import commands, metal
from ttbin.model.tensor import DType, MemoryLayout, ShardOrientation

LAUNCHING, LATEST = "2025-03", "latest"
TRACE_MARK = b"ttbin.trace.v1\0\0"
_NAMESPACE = "tt.tt_metal.flatbuffer."

# The fields of each command's table, in the order of its class's. Buffers and CBs are not so regular.
FIELDS: dict[type, tuple[str, ...]] = {
    commands.BufferDeallocate: ("global_id",),
    commands.BufferDelete: ("global_id",),
    commands.EnqueueWriteBuffer: ("buffer_global_id", "src", "cq_global_id", "blocking"),
    commands.EnqueueReadBuffer: ("buffer_global_id", "cq_global_id", "blocking"),
    commands.LightMetalCompare: ("buffer_global_id", "golden_data", "cq_global_id", "is_user_data"),
    commands.Finish: ("cq_global_id", "sub_device_ids"),
    commands.ProgramConstructor: ("global_id",),
    commands.EnqueueProgram: ("program_global_id", "cq_global_id", "blocking"),
    commands.CreateKernel: ("global_id", "program_global_id", "file_name", "core_spec", "kernel_config"),
    commands.SetRuntimeArgsUint32: ("program_global_id", "kernel_global_id", "core_spec", "args"),
    commands.SetRuntimeArgsUint32VecPerCore: ("program_global_id", "kernel_global_id", "core_spec", "args"),
    commands.SetRuntimeArgs: ("kernel_global_id", "core_spec", "args"),
    commands.LoadTrace: ("tid", "cq_id"),
    commands.ReplayTrace: ("tid", "cq_id", "blocking"),
    commands.EnqueueTrace: ("tid", "cq_id", "blocking"),
    commands.ReleaseTrace: ("tid",),
}
WORKER_FIELDS = (
    "num_completion_worker_cores",
    "num_traced_programs_needing_go_signal_multicast",
    "num_traced_programs_needing_go_signal_unicast",
)
LAYOUTS = {
    "Interleaved": MemoryLayout.INTERLEAVED,
    "SingleBank": MemoryLayout.SINGLE_BANK,
    "HeightSharded": MemoryLayout.HEIGHT_SHARDED,
    "WidthSharded": MemoryLayout.WIDTH_SHARDED,
    "BlockSharded": MemoryLayout.BLOCK_SHARDED,
    "NdSharded": MemoryLayout.ND_SHARDED,
}
ORIENTATIONS = {"RowMajor": ShardOrientation.ROW_MAJOR, "ColMajor": ShardOrientation.COL_MAJOR}
FIDELITIES = {name: name.lower() for name in (*metal.FIDELITIES, "Invalid")}
DATA_FORMATS = {
    "Float32": DType.FLOAT32,
    "Float16": DType.FLOAT16,
    "Float16_b": DType.BFLOAT16,
    "Bfp8": DType.BFLOAT8_A,
    "Bfp4": DType.BFLOAT4_A,
    "Bfp2": DType.BFLOAT2_A,
    "Bfp8_b": DType.BFLOAT8_B,
    "Bfp4_b": DType.BFLOAT4_B,
    "Bfp2_b": DType.BFLOAT2_B,
    "Int32": DType.INT32,
    "Int16": DType.INT16,
    "Int8": DType.INT8,
    "UInt32": DType.UINT32,
    "UInt16": DType.UINT16,
    "UInt8": DType.UINT8,
}

# Sees any command's tag, and which of its slots are set.
_PROBE = Schema(
    {
        "Root": {"table": [["commands", "[Command]"]]},
        "Command": {"table": [["tag", "u8"], ["body", "Body"]]},
        "Body": {"table": [[str(slot), "u8"] for slot in range(11)]},
    },
    "Root",
)
# The latest version has lowered each tag above 12 by one. For a tag: a slot, and whether the older version sets it.
_TELLING_SLOTS = {12: ("6", False), 13: ("6", True), 14: ("4", True), 16: ("4", False), 17: ("4", True)}
_BUFFER_CREATE, _LAST_COMMON_TAG = 5, 11


@cache
def schema_of(version: str) -> Schema:
    types: dict[str, Definition] = dict(upstream_layouts("ttlm")[0].definitions)
    if version == LATEST:
        union = f"{_NAMESPACE}CommandType"
        types[union] = {"union": [member for member in types[union]["union"] if member[0] != "EnqueueProgramCommand"]}
    return Schema(types, f"{_NAMESPACE}LightMetalBinary")


def version_of(data: bytes | memoryview, name: str) -> str | None:
    """None if the file has only commands that read alike in both versions."""
    version, buffers = None, []
    for command in open_root(data, _PROBE, name).each("commands"):
        if (tag := command["tag"]) == _BUFFER_CREATE:
            buffers.append(set(command["body"]))
        elif tag > _LAST_COMMON_TAG:
            slot, is_set = _TELLING_SLOTS.get(tag, ("", False))
            version = LAUNCHING if (slot in command["body"]) == is_set else LATEST
            break
    if buffers and all("1" in slots and slots <= {"0", "1", "2"} for slots in buffers):
        raise UnsupportedError(f"{name} is a .ttlm of early February 2025, which ttbin cannot read: capture it again")
    return version
