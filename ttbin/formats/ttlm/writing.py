"""Commands as a .ttlm file of the version that can launch programs."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from ttbin.errors import UnsupportedError
from ttbin.files import StrPath, atomic_write
from ttbin.formats.flat.schema import Unwritable, Vector
from ttbin.formats.flat.writer import Builder
from ttbin.formats.ttlm import schema
from ttbin.formats.wire_names import BUFFER_TYPES, core_struct
from ttbin.model.commands import (
    AddressOf,
    BufferCreate,
    Command,
    Cores,
    CreateCircularBuffer,
    FirmwareTrace,
    LightMetal,
    SetRuntimeArgs,
    SetRuntimeArgsUint32VecPerCore,
    Trace,
)
from ttbin.model.cores import CoreCoord, CoreRange
from ttbin.model.metal import ComputeConfig, EthernetConfig, KernelConfig, Sharding
from ttbin.model.tensor import TILE, MemoryLayout

Tree = dict[str, Any]  # in the form of flatc's JSON, with data as bytes
_NAMES: dict[object, str] = {
    meaning: name
    for table in (BUFFER_TYPES, schema.LAYOUTS, schema.ORIENTATIONS, schema.FIDELITIES, schema.DATA_FORMATS)
    for name, meaning in table.items()
}


def write_ttlm(light_metal: LightMetal, path: StrPath) -> None:
    try:
        content = build_ttlm(as_tree(light_metal))
    except Unwritable as error:
        raise Unwritable(f"cannot write {path}: {error}") from None
    with atomic_write(path) as stream:
        stream.write(content)


def build_ttlm(tree: Mapping[str, Any]) -> memoryview:
    """An error names the command that does not fit the format."""
    layout = schema.schema_of(schema.LAUNCHING)
    builder, commands = Builder(layout), layout.table(layout.root).fields["commands"].type
    assert isinstance(commands, Vector)
    for index, command in enumerate(tree["commands"]):
        try:
            builder.place(commands.element, command)
        except Unwritable as error:
            raise Unwritable(f"command {index}: {error}") from None
    return builder.finish(tree)


def as_tree(light_metal: LightMetal) -> Tree:
    if light_metal.unknown:
        raise UnsupportedError(f"a {light_metal.unknown} has fields that ttbin does not know, and would lose")
    traces = sorted(light_metal.traces.items())
    return {
        "commands": _commands(light_metal.commands),
        "trace_descriptors": [{"trace_id": number, "desc": _trace(trace)} for number, trace in traces],
    }


def _commands(commands: Iterable[Command]) -> list[Tree]:
    return [{"cmd_type": f"{type(command).__name__}Command", "cmd": _command(command)} for command in commands]


def _trace(trace: Trace) -> Tree:
    if not isinstance(trace, FirmwareTrace):
        return {"trace_data": b"".join([schema.TRACE_MARK, build_ttlm({"commands": _commands(trace)})])}
    descriptors = [
        {"sub_device_id": number, "descriptor": dict(zip(schema.WORKER_FIELDS, counts, strict=True))}
        for number, *counts in trace.workers
    ]
    return {"trace_data": trace.data, "sub_device_descriptors": descriptors, "sub_device_ids": trace.sub_devices}


def _command(command: Command) -> Tree:
    if isinstance(command, BufferCreate):
        return _buffer(command)
    if isinstance(command, CreateCircularBuffer):
        ids = {"global_id": command.id, "program_global_id": command.program}
        return {**ids, **_core_spec(command.cores), "config": _circular_buffer(command)}
    tree: Tree = {}
    for name, field in zip(schema.FIELDS[type(command)], fields(command), strict=True):
        value = getattr(command, field.name)
        if isinstance(value, Cores):
            tree |= _core_spec(value)
        elif isinstance(value, KernelConfig):
            tree |= {"kernel_config_type": type(value).__name__, name: _kernel_config(value)}
        else:
            tree[name] = value
    if isinstance(command, SetRuntimeArgsUint32VecPerCore):
        tree |= {"core_spec": list(map(_cores, command.cores)), "args": [{"values": each} for each in command.args]}
    elif isinstance(command, SetRuntimeArgs):
        tree["args"] = list(map(_runtime_arg, command.args))
    return tree


def _runtime_arg(arg: int | AddressOf) -> Tree:
    if isinstance(arg, AddressOf):
        return {"value_type": "BufferGlobalId", "value": {"id": arg.buffer}}
    return {"value_type": "UInt32Value", "value": {"value": arg}}


def _core_spec(cores: Cores) -> Tree:
    return {"core_spec_type": type(cores).__name__, "core_spec": _cores(cores)}


def _cores(cores: Cores) -> Tree:
    if isinstance(cores, CoreCoord):
        return core_struct(cores)
    if isinstance(cores, CoreRange):
        return {"start": _cores(cores.start), "end": _cores(cores.end)}
    return {"ranges": list(map(_cores, cores.ranges))}


def _optionals(**values: int | None) -> Tree:
    return {name: {"value": value} for name, value in values.items() if value is not None}


def _buffer(command: BufferCreate) -> Tree:
    config = command.config
    return {
        "global_id": command.id,
        "device_id": command.device,
        "size": config.size,
        "page_size": config.page_size,
        "buffer_type": _NAMES[config.buffer_type],
        "buffer_layout": _NAMES[config.sharding.layout if config.sharding else MemoryLayout.INTERLEAVED],
        **_optionals(address=command.address, bottom_up=config.bottom_up, sub_device_id=command.sub_device),
        **(_sharding(config.sharding) if config.sharding else {}),
    }


def _sharding(sharding: Sharding) -> Tree:
    if sharding.layout is MemoryLayout.SINGLE_BANK:
        return {}
    if sharding.layout is MemoryLayout.ND_SHARDED:
        spec = {
            "tensor_shape_in_pages": sharding.tensor_pages,
            "shard_shape_in_pages": sharding.shard_pages,
            "cores": [{"x": x, "y": y} for x, y in sharding.core_positions()],
        }
        return {"buffer_distribution_spec": spec}
    (page_height, page_width), (down, across) = sharding.page_shape, sharding.shard_pages
    shard = {
        "grid": _cores(sharding.cores),
        "shape_h": down * page_height,
        "shape_w": across * page_width,
        "orientation": _NAMES[sharding.orientation],
    }
    parameters = {
        "tensor_shard_spec": shard,
        "page_shape_h": page_height,
        "page_shape_w": page_width,
        "tensor2d_shape_in_pages_h": sharding.tensor_pages[0],
        "tensor2d_shape_in_pages_w": sharding.tensor_pages[1],
    }
    return {"shard_parameters": parameters}


def _circular_buffer(command: CreateCircularBuffer) -> Tree:
    formats = command.config.formats.items()
    faces = [
        {"index": index, "face_r_dim": each.face_geometry[0], "num_faces": each.face_geometry[1]}
        for index, each in formats
        if each.face_geometry
    ]
    return {
        "total_size": command.config.total_size,
        **_optionals(globally_allocated_address=command.config.address, shadow_buf_global_id=command.shadow),
        "data_formats": [
            {"index": index, "format": _NAMES.get(each.data_format, each.data_format)}
            for index, each in formats
            if each.data_format
        ],
        "page_sizes": [{"index": index, "size": each.page_size} for index, each in formats if each.page_size],
        "tiles": [
            {"index": index, "height": each.tile[0], "width": each.tile[1], "transpose": each.transposed}
            for index, each in formats
            if each.tile != TILE or each.transposed
        ],
        "buffer_indices": [index for index, _ in formats],
        "local_buffer_indices": [index for index, each in formats if not each.remote],
        "remote_buffer_indices": [index for index, each in formats if each.remote],
        "dynamic_cb": command.dynamic,
        "max_size": command.max_size,
        "buffer_size": command.buffer_size,
        **({"unpack_face_geometry": faces} if faces else {}),
    }


def _kernel_config(config: KernelConfig) -> Tree:
    # Upstream's reader takes it for granted that every vector is there.
    common = {
        "compile_args": config.compile_args,
        "defines": [{"key": key, "value": value} for key, value in config.defines.items()],
    }
    if isinstance(config, ComputeConfig):
        return {
            "math_fidelity": _NAMES.get(config.math_fidelity, config.math_fidelity),
            "fp32_dest_acc_en": config.fp32_dest_acc_en,
            "dst_full_sync_en": config.dst_full_sync_en,
            "unpack_to_dest_mode": ["UnpackToDestFp32" if whole else "Default" for whole in config.unpack_to_dest_fp32],
            "bfp8_pack_precise": config.bfp8_pack_precise,
            "math_approx_mode": config.math_approx_mode,
            **common,
        }
    place = {"processor": f"RISCV_{config.processor}", "noc": f"NOC_{config.noc}"}
    if isinstance(config, EthernetConfig):
        return {"eth_mode": config.eth_mode.upper(), **place, **common}
    return {**place, "noc_mode": "DM_DYNAMIC_NOC" if config.dynamic_noc else "DM_DEDICATED_NOC", **common}
