"""The host API. Each call becomes one LightMetal command for each device, which is carried out at once."""

import itertools
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from ttbin.device.device import Mesh
from ttbin.device.memory_map import MemoryMap, parse_settings
from ttbin.errors import Error
from ttbin.files import StrPath
from ttbin.formats.systems import system_named
from ttbin.metal.arguments import CoresLike, as_cores, as_data, as_word, chosen
from ttbin.metal.capture import carry_out, running_captures
from ttbin.metal.launch import TILE_NUMERICS
from ttbin.metal.library import KernelFunction, Library
from ttbin.metal.machine import Machine
from ttbin.model import commands
from ttbin.model.commands import DEVICES, NUMERICS, SEMAPHORE, AddressOf, Command, Trace, TracedCommand, as_range_set
from ttbin.model.metal import (
    BufferConfig,
    CircularBufferConfig,
    ComputeConfig,
    DataMovementConfig,
    KernelConfig,
    Sharding,
)
from ttbin.model.system import MOST_DEVICES
from ttbin.model.tensor import BufferType, TensorSpec
from ttbin.tensors.dtypes import Array
from ttbin.tensors.pages import from_pages, to_pages
from ttbin.tensors.shards import buffer_config

LARGEST_BUFFER = 2**31 - 1


class _Host:
    """What the handles of one open mesh share."""

    def __init__(self, machine: Machine) -> None:
        self._machine: Machine | None = machine
        self.ids, self.trace_ids = itertools.count(), itertools.count()
        self.traces: dict[int, Trace] = {}
        self.tracing: list[TracedCommand] | None = None
        machine.traces = self.traces

    @property
    def machine(self) -> Machine:
        if self._machine is None:
            raise Error("the device is closed")
        return self._machine

    def close(self) -> None:
        self._machine = None

    def submit(self, command: Command) -> None:
        if self.tracing is not None and isinstance(command, TracedCommand):
            self.tracing.append(command)
        elif self.tracing is not None and hasattr(command, "queue"):
            raise Error(f"a trace holds only launches, so {type(command).__name__} must wait until it has ended")
        else:
            carry_out(self.machine, command, running_captures())

    def own(self, handle: "Buffer | Program") -> None:
        if handle.device._host is not self:
            raise Error(f"that {type(handle).__name__.lower()} belongs to another device")


def open_device(system: StrPath = "p150", **options: Any) -> "Device":
    """One chip of a card, by the card's name or a .ttsys file. The options are those of `open_mesh`."""
    return open_mesh((1, 1), system, **options)


def open_mesh(
    shape: tuple[int, int],
    system: StrPath = "p150",
    *,
    numerics: str = "fast",
    l1_small_size: int = 0,
    memory_map: str | Mapping[str, object] = "",
    kernel_path: StrPath | Sequence[StrPath] = (),
) -> "Device":
    """Rows and columns of chips like the system's first."""
    layout = MemoryMap.of(system_named(system).chips[0], l1_small_size).with_settings(parse_settings(memory_map))
    if problem := layout.problem():
        raise Error(f"the memory map is impossible: {problem}")
    if shape[0] * shape[1] > MOST_DEVICES:
        raise Error(f"a {shape[0]}x{shape[1]} mesh is past the limit of {MOST_DEVICES} chips")
    if numerics not in TILE_NUMERICS:
        raise Error(f"numerics is {numerics!r}; it can be {' or '.join(TILE_NUMERICS)}")
    machine = Machine(layout, shape, Library(kernel_path), str(numerics))
    return Device(_Host(machine), shape, tuple(range(len(machine.mesh.devices))))


@dataclass(frozen=True, slots=True)
class Device:
    """A mesh, of which one chip is the simplest. What is done to a mesh is done to each of its chips."""

    _host: _Host
    shape: tuple[int, int]
    ids: tuple[int, ...]  # of its chips, in row-major order

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the whole mesh that this is a part of."""
        self._host.close()

    @property
    def grid(self) -> tuple[int, int]:
        """Worker cores as (x, y)."""
        return self._host.machine.chip.grid

    def __iter__(self) -> Iterator["Device"]:
        return (Device(self._host, (1, 1), (id,)) for id in self.ids)

    def __getitem__(self, position: tuple[int, int]) -> "Device":
        return self.submesh((1, 1), position)

    def submesh(self, shape: tuple[int, int], offset: tuple[int, int] = (0, 0)) -> "Device":
        part = Mesh(self.shape, [self._host.machine.mesh.devices[id] for id in self.ids]).submesh(shape, offset)
        return Device(self._host, shape, tuple(chip.id for chip in part))

    def command_queue(self, id: int = 0) -> "CommandQueue":
        return CommandQueue(self, as_word(id))

    def create_buffer(
        self,
        size: int,
        page_size: int,
        buffer_type: BufferType | str = BufferType.DRAM,
        *,
        sharding: Sharding | None = None,
        address: int | None = None,
        bottom_up: bool | None = None,
    ) -> "Buffer":
        """Interleaved, unless `sharding` is given. With an `address` it is a view, which owns nothing."""
        kind = chosen(BufferType, buffer_type)
        return self._buffer(BufferConfig(kind, as_word(size), as_word(page_size), sharding, bottom_up), address, None)

    def create_tensor_buffer(self, spec: TensorSpec) -> "Buffer":
        """A buffer that is written and read as arrays of that shape. In DRAM, unless the spec says otherwise."""
        placed = spec if spec.on_device else replace(spec, memory=replace(spec.memory, buffer_type=BufferType.DRAM))
        return self._buffer(buffer_config(placed), None, placed)

    def _buffer(self, config: BufferConfig, address: int | None, spec: TensorSpec | None) -> "Buffer":
        if config.size > LARGEST_BUFFER:
            raise Error(f"a buffer of {config.size:,} bytes is past the {LARGEST_BUFFER:,} that LightMetal allows")
        ids, address = {chip: next(self._host.ids) for chip in self.ids}, None if address is None else as_word(address)
        for chip, id in ids.items():
            self._host.submit(commands.BufferCreate(id, config, address, chip))
        return Buffer(self, ids, config, spec)

    def create_program(self) -> "Program":
        program = Program(self, next(self._host.ids))
        self._host.submit(commands.ProgramConstructor(program.id))
        return program


@dataclass(frozen=True, slots=True, eq=False)
class Buffer:
    device: Device
    ids: Mapping[int, int]  # for each chip, the id of its part
    config: BufferConfig
    spec: TensorSpec | None = None

    @property
    def size(self) -> int:
        return self.config.size

    @property
    def page_size(self) -> int:
        return self.config.page_size

    @property
    def address(self) -> int:
        return self._address_on(self.device)

    def _parts_on(self, device: Device) -> list[int]:
        device._host.own(self)
        if absent := [chip for chip in device.ids if chip not in self.ids]:
            raise Error(f"the buffer has no part on device {absent[0]}")
        return [self.ids[chip] for chip in device.ids]

    def _address_on(self, device: Device) -> int:
        addresses = {device._host.machine.buffer(id).buffer.address for id in self._parts_on(device)}
        if len(addresses) > 1:
            raise Error("the buffer's address differs among the chips: create a mesh's buffers before a single chip's")
        return addresses.pop()

    def _id_on(self, device: Device) -> int:
        """One part that stands for all, as they have one address."""
        self._address_on(device)
        return self._parts_on(device)[0]

    def deallocate(self) -> None:
        """Give the memory back. The address stays usable."""
        for id in self.ids.values():
            self.device._host.submit(commands.BufferDeallocate(id))

    def delete(self) -> None:
        for id in self.ids.values():
            self.device._host.submit(commands.BufferDelete(id))


@dataclass(frozen=True, slots=True)
class Program:
    device: Device
    id: int

    def create_kernel(self, source: str | KernelFunction, cores: CoresLike, config: KernelConfig) -> "Kernel":
        """`source` is the path of a stock kernel or of one on the kernel path, or else a Python function.

        A capture holds only the path, or the function's name.
        """
        host = self.device._host
        path = str(source) if not callable(source) else source.__name__
        if callable(source) and host.machine.library.found.setdefault(path, source) is not source:
            raise Error(f"another kernel is called {path}, and a capture could not tell the two apart")
        defines = {str(name): str(value) for name, value in config.defines.items()}
        if len(host.machine.mesh.devices) > 1:
            defines[DEVICES] = ",".join(map(str, self.device.ids))
        if isinstance(config, ComputeConfig):
            config = replace(config, math_fidelity=config.math_fidelity.lower())
            defines |= {NUMERICS: host.machine.numerics} if host.machine.numerics != "fast" else {}
        config = replace(config, compile_args=tuple(map(as_word, config.compile_args)), defines=defines)
        kernel = Kernel(self, next(host.ids))
        host.submit(commands.CreateKernel(kernel.id, self.id, path, as_cores(cores), config))
        return kernel

    def create_circular_buffer(
        self, cores: CoresLike, config: CircularBufferConfig, buffer: Buffer | None = None
    ) -> None:
        """With a `buffer`, the CB lies in that buffer's memory."""
        host = self.device._host
        config = replace(config, formats=dict(sorted(config.formats.items())))
        command = commands.CreateCircularBuffer(next(host.ids), self.id, as_cores(cores), config)
        if buffer is not None:
            shadow = host.machine.buffer(buffer._id_on(self.device))
            sizes = {"max_size": shadow.buffer.bytes_per_bank, "buffer_size": buffer.size}
            config = replace(config, address=shadow.buffer.address)
            command = replace(command, config=config, shadow=shadow.id, dynamic=True, **sizes)  # type: ignore[arg-type]
        host.submit(command)

    def create_semaphore(self, cores: CoresLike, initial_value: int = 0) -> int:
        """Its id, which kernels give to `get_semaphore`. Each launch starts it at its initial value."""
        self.create_kernel(SEMAPHORE, as_range_set(as_cores(cores)), DataMovementConfig(compile_args=(initial_value,)))
        return self.device._host.machine.programs[self.id].program.semaphores[-1].id


@dataclass(frozen=True, slots=True)
class Kernel:
    program: Program
    id: int

    def set_runtime_args(self, cores: CoresLike, args: Sequence[int | Buffer]) -> None:
        """A buffer stands for its address, and still does when a capture is replayed with another memory map."""
        device, where = self.program.device, as_cores(cores)
        if any(isinstance(arg, Buffer) for arg in args):
            mixed = [AddressOf(arg._id_on(device)) if isinstance(arg, Buffer) else as_word(arg) for arg in args]
            device._host.submit(commands.SetRuntimeArgs(self.id, where, tuple(mixed)))
        else:
            numbers = tuple(map(as_word, args))
            device._host.submit(commands.SetRuntimeArgsUint32(self.program.id, self.id, where, numbers))

    def set_runtime_args_per_core(self, args: Mapping[Any, Sequence[int]]) -> None:
        """Numbers for each core, which is a `CoreCoord` or (x, y)."""
        each_core = [(core, row) for cores, row in args.items() for core in as_range_set(as_cores(cores)).cores()]
        cores, rows = tuple(core for core, _ in each_core), tuple(tuple(map(as_word, row)) for _, row in each_core)
        self.program.device._host.submit(commands.SetRuntimeArgsUint32VecPerCore(self.program.id, self.id, cores, rows))


@dataclass(frozen=True, slots=True)
class CommandQueue:
    """Each command is complete when its call returns. On a mesh, data is a list with an entry for each chip."""

    device: Device
    id: int = 0

    def _each_chip(self, buffer: Buffer, data: Any) -> Iterator[tuple[int, bytes]]:
        """Data that is not a list goes to every chip."""
        parts = buffer._parts_on(self.device)
        is_split = isinstance(data, list) and all(isinstance(each, np.ndarray | bytes) for each in data)
        if is_split and len(data) != len(parts):
            raise Error(f"there are {len(data)} arrays for {len(parts)} chips")
        converted = [_bytes_for(buffer, each) for each in (data if is_split else [data])]
        return zip(parts, itertools.cycle(converted))

    def enqueue_write_buffer(self, buffer: Buffer, data: Any, blocking: bool = False) -> None:
        """Bytes, an array's bytes or a list of words, pages in logical order. A tensor buffer takes its values."""
        for id, content in self._each_chip(buffer, data):
            padded = content + bytes(-len(content) % 4)
            self.device._host.submit(commands.EnqueueWriteBuffer(id, padded, self.id, blocking))

    def enqueue_read_buffer(self, buffer: Buffer, dtype: DTypeLike = np.uint32) -> Array | list[Array]:
        """The pages in logical order, as a flat array of `dtype`. A tensor buffer gives its values."""
        host, arrays = self.device._host, []
        for id in buffer._parts_on(self.device):
            host.submit(commands.EnqueueReadBuffer(id, self.id))
            data = host.machine.read(host.machine.buffer(id))
            if not buffer.spec and data.size % np.dtype(dtype).itemsize:
                raise Error(
                    f"a buffer of {data.size:,} bytes cannot be read as {np.dtype(dtype)}: give a smaller dtype"
                )
            arrays.append(from_pages(data, buffer.spec) if buffer.spec else data.view(dtype))
        return arrays if len(arrays) > 1 else arrays[0]

    def enqueue_program(self, program: Program, blocking: bool = False) -> None:
        """It runs on the chips for which it was created."""
        self.device._host.own(program)
        self.device._host.submit(commands.EnqueueProgram(program.id, self.id, blocking))

    def finish(self) -> None:
        self.device._host.submit(commands.Finish(self.id))

    def compare(self, buffer: Buffer, golden: Any = None) -> None:
        """Require, now and in every replay, that the buffer holds `golden`, or else what it holds now."""
        host = self.device._host
        if golden is not None:
            contents = self._each_chip(buffer, golden)
        elif running_captures():
            contents = (
                (id, host.machine.read(host.machine.buffer(id)).tobytes()) for id in buffer._parts_on(self.device)
            )
        else:
            return
        for id, content in contents:
            host.submit(commands.LightMetalCompare(id, content[: len(content) // 4 * 4], self.id, golden is not None))

    def begin_trace_capture(self) -> None:
        """From now on, launches and their runtime args are noted and not run."""
        if self.device._host.tracing is not None:
            raise Error("a trace is being captured already")
        self.device._host.tracing = []

    def end_trace_capture(self) -> int:
        """The trace's id."""
        host = self.device._host
        if host.tracing is None:
            raise Error("no trace is being captured")
        trace = next(host.trace_ids)
        host.traces[trace], host.tracing = tuple(host.tracing), None
        host.submit(commands.LoadTrace(trace, self.id))
        return trace

    def replay_trace(self, trace: int, blocking: bool = False) -> None:
        self.device._host.submit(commands.ReplayTrace(operator.index(trace), self.id, blocking))

    def release_trace(self, trace: int) -> None:
        self.device._host.submit(commands.ReleaseTrace(operator.index(trace)))


def _bytes_for(buffer: Buffer, data: Any) -> bytes:
    if buffer.spec and not isinstance(data, bytes):
        if np.shape(data) != buffer.spec.shape:
            raise Error(f"an array of the shape {list(np.shape(data))} does not fit a buffer of {buffer.spec}")
        data = to_pages(np.asarray(data), buffer.spec)
    content = as_data(data)
    if len(content) != buffer.size:
        raise Error(f"the data has {len(content):,} bytes, and the buffer has {buffer.size:,}")
    return content
