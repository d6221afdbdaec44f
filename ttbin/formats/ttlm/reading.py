"""A .ttlm file of either version, as commands. Data stays in the file."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from ttbin.errors import Error, FormatError
from ttbin.formats.flat import Table, open_root
from ttbin.formats.ttlm import schema
from ttbin.formats.ttlm.listing import as_binary
from ttbin.formats.wire_names import BUFFER_TYPES
from ttbin.model.binary import Binary
from ttbin.model.commands import (
    AddressOf,
    BufferCreate,
    Command,
    Cores,
    CreateCircularBuffer,
    FirmwareTrace,
    LightMetal,
    Trace,
    TracedCommand,
)
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.metal import (
    BufferConfig,
    CircularBufferConfig,
    CircularBufferFormat,
    ComputeConfig,
    DataMovementConfig,
    EthernetConfig,
    KernelConfig,
    Sharding,
)
from ttbin.model.tensor import MAX_RANK, TILE, MemoryLayout

T = TypeVar("T")
_CLASSES = {f"{kind.__name__}Command": kind for kind in schema.FIELDS}
# Data may be shared, as among the chips of a mesh. This lets it stand for some hundred times the file's size.
_BYTES_PER_VALUE = 32


def read_ttlm(data: bytes | memoryview, name: str) -> Binary:
    version = schema.version_of(data, name)
    root = open_root(data, schema.schema_of(version or schema.LAUNCHING), name)
    reader = _Reader(name)
    commands = reader.commands(root)
    traces = {entry["trace_id"]: reader.trace(entry["desc"]) for entry in root.each("trace_descriptors")}
    if len(traces) < root.count("trace_descriptors"):
        raise root.damaged("two traces have the same id")
    note = "" if version else "its commands read alike in both versions"
    return as_binary(LightMetal(commands, traces, reader.unknown), name, version or schema.LAUNCHING, note)


class _Reader:
    def __init__(self, name: str) -> None:
        self._name = name
        self.unknown = ""
        self._data: dict[tuple[object, int], memoryview] = {}
        self._converters: dict[str, Callable[[Table, str], Any]] = {
            "src": self._words,
            "golden_data": self._words,
            "sub_device_ids": lambda table, name: tuple(_vector(table, name)),
            "core_spec": _cores,
            "kernel_config": self._kernel_config,
            "args": _args,
        }

    def commands(self, root: Table) -> tuple[Command, ...]:
        return tuple([self._command(self._known(entry["cmd"])) for entry in root.each("commands")])

    def trace(self, table: Table) -> Trace:
        data = self._words(table, "trace_data")
        if data[: len(schema.TRACE_MARK)] != schema.TRACE_MARK:
            workers = tuple(
                (entry["sub_device_id"], *[entry["descriptor"][name] for name in schema.WORKER_FIELDS])
                for entry in _vector(table, "sub_device_descriptors")
            )
            return FirmwareTrace(data, workers, tuple(_vector(table, "sub_device_ids")))
        inner = open_root(
            data[len(schema.TRACE_MARK) :], schema.schema_of(schema.LAUNCHING), f"a trace of {self._name}"
        )
        inner.buffer.budget = table.buffer.budget
        inner.buffer.budget.spend(len(data))
        commands = self.commands(inner)
        traced = tuple(command for command in commands if isinstance(command, TracedCommand))
        if len(traced) < len(commands):
            raise table.damaged("a trace holds something else than launches and their runtime args")
        return traced

    def _known(self, table: Table) -> Table:
        if table.unknown_fields:
            self.unknown = table.kind
        return table

    def _command(self, table: Table) -> Command:
        if kind := _CLASSES.get(table.kind):
            converter = self._converters.get
            command: Command = kind(*[converter(name, Table.__getitem__)(table, name) for name in schema.FIELDS[kind]])
            return command
        return _buffer(table) if table.kind == "BufferCreateCommand" else self._circular_buffer(table)

    def _words(self, table: Table, name: str) -> memoryview:
        """Data that the file stores once is one object."""
        start, size = table.target(name) + 4, 4 * table.count(name)
        table.buffer.budget.spend(size // _BYTES_PER_VALUE)
        return self._data.setdefault((table.buffer, start), table.buffer.data[start : start + size])

    def _kernel_config(self, command: Table, name: str) -> KernelConfig:
        table = self._known(command[name])
        args = _vector(table, "compile_args")
        defines = {entry["key"]: entry.get("value", "") for entry in _vector(table, "defines")}
        if table.kind == "ComputeConfig":
            return ComputeConfig(
                _enum(table, "math_fidelity", schema.FIDELITIES),
                table["fp32_dest_acc_en"],
                table["dst_full_sync_en"],
                tuple([mode != "Default" for mode in _vector(table, "unpack_to_dest_mode")]),
                table["bfp8_pack_precise"],
                table["math_approx_mode"],
                args,
                defines,
            )
        processor, noc = (int(str(table[field]).rpartition("_")[2]) for field in ("processor", "noc"))
        if table.kind == "EthernetConfig":
            return EthernetConfig(str(table["eth_mode"]).lower(), noc, processor, args, defines)
        return DataMovementConfig(processor, noc, table["noc_mode"] == "DM_DYNAMIC_NOC", args, defines)

    def _circular_buffer(self, command: Table) -> CreateCircularBuffer:
        table = self._known(command["config"])
        config = CircularBufferConfig(
            table["total_size"], _formats(table), _optional(table, "globally_allocated_address")
        )
        return CreateCircularBuffer(
            command["global_id"],
            command["program_global_id"],
            _core_spec(command["core_spec"]),
            config,
            _optional(table, "shadow_buf_global_id"),
            table["dynamic_cb"],
            table["max_size"],
            table["buffer_size"],
        )


def _vector(table: Table, name: str) -> Any:
    """Each use counts, so that sharing cannot make a small file take long."""
    values = table.get(name, ())
    table.buffer.budget.spend(len(values))
    return values


def _optional(table: Table, name: str) -> Any:
    return table[name]["value"] if name in table else None


def _enum(table: Table, name: str, meanings: Mapping[str, T]) -> T:
    if (value := table[name]) not in meanings:
        raise table.damaged(f"a {table.kind} has the unknown {name} {value}")
    return meanings[value]


def _coordinate(table: Table) -> CoreCoord:
    return CoreCoord(table["x"], table["y"])


def _range(table: Table) -> CoreRange:
    return CoreRange(_coordinate(table["start"]), _coordinate(table["end"]))


def _range_set(table: Table) -> CoreRangeSet:
    return CoreRangeSet(tuple(map(_range, _vector(table, "ranges"))))


def _cores(command: Table, name: str) -> Cores | tuple[CoreCoord, ...]:
    if command.kind == "SetRuntimeArgsUint32VecPerCoreCommand":
        return tuple(map(_coordinate, _vector(command, name)))
    return _core_spec(command[name])


def _core_spec(table: Table) -> Cores:
    if table.kind == "CoreCoord":
        return _coordinate(table)
    return _range(table) if table.kind == "CoreRange" else _range_set(table)


def _args(command: Table, name: str) -> tuple[Any, ...]:
    args: tuple[Any, ...] = _vector(command, name)
    if command.kind == "SetRuntimeArgsUint32VecPerCoreCommand":
        return tuple([_vector(each, "values") for each in args])
    if command.kind == "SetRuntimeArgsCommand":
        values = [each["value"] for each in args]
        return tuple([AddressOf(value["id"]) if "id" in value else value["value"] for value in values])
    return args


def _formats(table: Table) -> dict[int, CircularBufferFormat]:
    formats, sizes, tiles, faces = (
        {entry["index"]: entry for entry in _vector(table, name)}
        for name in ("data_formats", "page_sizes", "tiles", "unpack_face_geometry")
    )
    remote = set(_vector(table, "remote_buffer_indices"))
    found = {}
    for index in sorted({*_vector(table, "buffer_indices"), *remote, *formats, *sizes}):
        name, tile = str(formats[index]["format"]) if index in formats else None, tiles.get(index)
        found[index] = CircularBufferFormat(
            schema.DATA_FORMATS.get(name or "", name),
            sizes[index]["size"] if index in sizes else 0,
            (tile["height"], tile["width"]) if tile else TILE,
            bool(tile and tile["transpose"]),
            index in remote,
            (faces[index]["face_r_dim"], faces[index]["num_faces"]) if index in faces else None,
        )
    return found


def _buffer(table: Table) -> BufferCreate:
    layout = _enum(table, "buffer_layout", schema.LAYOUTS)
    try:
        sharding = _sharding(table, layout)
    except FormatError:
        raise
    except Error as error:
        raise table.damaged(str(error)) from None
    kind = _enum(table, "buffer_type", BUFFER_TYPES)
    config = BufferConfig(kind, table["size"], table["page_size"], sharding, _optional(table, "bottom_up"))
    address, sub_device = _optional(table, "address"), _optional(table, "sub_device_id")
    return BufferCreate(table["global_id"], config, address, table["device_id"], sub_device)


def _sharding(table: Table, layout: MemoryLayout) -> Sharding | None:
    """Where a buffer has both descriptions, the distribution spec only repeats the other."""
    if layout is MemoryLayout.SINGLE_BANK:
        pages = (max(table["size"] // max(table["page_size"], 1), 1), 1)
        return Sharding(CoreRangeSet.filling(1, 1), pages, pages, layout=layout)
    if "buffer_distribution_spec" in table and (layout is MemoryLayout.ND_SHARDED or "shard_parameters" not in table):
        spec = table["buffer_distribution_spec"]
        if spec.count("tensor_shape_in_pages") > MAX_RANK:
            raise Error(f"a buffer has more than {MAX_RANK} dimensions")
        cores = CoreRangeSet(tuple(CoreRange(core, core) for core in map(_coordinate, _vector(spec, "cores"))))
        whole, shard = _vector(spec, "tensor_shape_in_pages"), _vector(spec, "shard_shape_in_pages")
        return Sharding(cores, whole, (1,) * (len(whole) - len(shard)) + shard, layout=MemoryLayout.ND_SHARDED)
    if layout is MemoryLayout.INTERLEAVED:
        return None
    outer = table["shard_parameters"]
    spec, page = outer["tensor_shard_spec"], (outer["page_shape_h"], outer["page_shape_w"])
    padded = spec.get("physical_shard_shape")
    shape = (padded["height"], padded["width"]) if padded else (spec["shape_h"], spec["shape_w"])
    if 0 in page:
        raise Error(f"a sharded buffer has pages of {page[0]}x{page[1]} elements")
    return Sharding(
        _range_set(spec["grid"]),
        (outer["tensor2d_shape_in_pages_h"], outer["tensor2d_shape_in_pages_w"]),
        tuple(-(-elements // each) for elements, each in zip(shape, page, strict=True)),
        _enum(spec, "orientation", schema.ORIENTATIONS),
        layout,
        page,
    )
