"""Carries out LightMetal commands on a mesh, as far as that needs no data: it allocates, builds programs and checks."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from ttbin.device.buffer import Buffer, sharding_grid
from ttbin.device.device import Device, Mesh
from ttbin.device.grid import require_on_grid
from ttbin.device.memory_map import MemoryMap
from ttbin.device.program import Kernel, MetalProgram, RuntimeArg
from ttbin.errors import Error, UnsupportedError
from ttbin.model import commands
from ttbin.model.commands import DEVICES, SEMAPHORE, AddressOf, Command, Cores, Data, FirmwareTrace, Trace, as_range_set
from ttbin.model.cores import CoreCoord, CoreRangeSet

T = TypeVar("T")
MOST_PARTS = 1024  # kernels and CBs in one program
MOST_LAUNCHES = 4_000_000  # through traces; loading one counts as launching each of its commands


@dataclass(eq=False, slots=True)
class Placed:
    """A buffer, and the device that has it."""

    id: int
    device: Device
    buffer: Buffer


@dataclass(eq=False, slots=True)
class Built:
    """A program, and the devices that it runs on."""

    program: MetalProgram
    devices: list[Device] = field(default_factory=list)


class Interpreter:
    """Subclasses move data and run kernels, by overriding the methods that take a `Placed` or a `Built`."""

    def __init__(self, memory_map: MemoryMap, mesh_shape: tuple[int, int] = (1, 1)) -> None:
        self.memory_map, self.chip = memory_map, memory_map.chip()
        self.mesh = Mesh.open(self.chip, mesh_shape, memory_map.l1_small_size)
        self.traces: Mapping[int, Trace] = {}  # those that can be loaded
        self.buffers: dict[int, Placed] = {}
        self.programs: dict[int, Built] = {}
        self.launches = 0
        self._kernels: dict[int, tuple[int, Kernel]] = {}  # each with its program's id
        self._ids: set[int] = set()
        self._traced = 0
        self._loaded: dict[int, list[Built]] = {}
        self._handlers: dict[type, Callable[[Any], object]] = {
            commands.BufferCreate: self._create_buffer,
            commands.BufferDeallocate: lambda command: self.deallocate(self.buffer(command.buffer)),
            commands.BufferDelete: lambda command: self.delete(self.buffer(command.buffer)),
            commands.EnqueueWriteBuffer: self._write,
            commands.EnqueueReadBuffer: lambda command: self._reachable(command.buffer),
            commands.LightMetalCompare: self._compare,
            commands.Finish: lambda command: None,
            commands.ProgramConstructor: self._create_program,
            commands.EnqueueProgram: lambda command: self._launch(self._program(command.program)),
            commands.CreateKernel: self._create_kernel,
            commands.CreateCircularBuffer: self._create_circular_buffer,
            commands.SetRuntimeArgs: self._set_args,
            commands.SetRuntimeArgsUint32: self._set_args,
            commands.SetRuntimeArgsUint32VecPerCore: self._set_args_per_core,
            commands.LoadTrace: self._load_trace,
            commands.ReplayTrace: self._replay_trace,
            commands.EnqueueTrace: self._replay_trace,
            commands.ReleaseTrace: self._release_trace,
        }

    def execute(self, command: Command) -> None:
        self._handlers[type(command)](command)

    def write(self, placed: Placed, data: Data) -> None:
        """`data` has at least the buffer's size."""

    def compare(self, placed: Placed, golden: Data) -> None:
        """`golden` has the buffer's whole words."""

    def launch(self, built: Built) -> None:
        for device in built.devices:
            device.queue.launch(built.program)

    def deallocate(self, placed: Placed) -> None:
        placed.device.deallocate(placed.buffer)

    def delete(self, placed: Placed) -> None:
        placed.device.deallocate(placed.buffer)
        del self.buffers[placed.id]

    def _require_unused(self, id: int) -> None:
        if id in self._ids:
            raise Error(f"the id {id} is already taken")

    def _new(self, id: int) -> int:
        self._require_unused(id)
        self._ids.add(id)
        return id

    def buffer(self, id: int) -> Placed:
        return self._found(self.buffers, "buffer", id)

    def _program(self, id: int) -> Built:
        return self._found(self.programs, "program", id)

    def _found(self, known: Mapping[int, T], kind: str, id: int) -> T:
        if id not in known:
            raise Error(
                f"there is no {kind} with the id {id}" + " (it was deleted, or is no such thing)" * (id in self._ids)
            )
        return known[id]

    def _device(self, number: int) -> Device:
        """Upstream's captures of one chip have any numbers here."""
        devices = self.mesh.devices
        if len(devices) > 1 and not 0 <= number < len(devices):
            raise Error(f"there is no device {number} in a mesh of {len(devices)}")
        return devices[number % len(devices)]

    def _create_buffer(self, command: commands.BufferCreate) -> None:
        device, config = self._device(command.device), command.config
        if config.sharding:
            self._require_on_grid(config.sharding.cores, sharding_grid(config, self.chip))
        self._require_unused(command.id)  # an allocation that fails takes no id, and a wrong id no memory
        buffer = device.allocate(config) if command.address is None else device.view(config, command.address)
        self.buffers[self._new(command.id)] = Placed(command.id, device, buffer)

    def _reachable(self, id: int) -> Placed:
        placed = self.buffer(id)
        if not placed.buffer.allocated:
            placed.buffer.require_inside(placed.device.memory_of(placed.buffer))
        return placed

    def _write(self, command: commands.EnqueueWriteBuffer) -> None:
        placed = self._reachable(command.buffer)
        if len(command.data) < (size := placed.buffer.config.size):
            raise Error(f"{len(command.data):,} bytes cannot fill buffer {placed.id}, which has {size:,}")
        self.write(placed, command.data)

    def _compare(self, command: commands.LightMetalCompare) -> None:
        self.compare(self._reachable(command.buffer), command.golden)

    def _create_program(self, command: commands.ProgramConstructor) -> None:
        self.programs[self._new(command.id)] = Built(MetalProgram(f"program {command.id}"))

    def _extensible(self, id: int) -> Built:
        built = self._program(id)
        if len(built.program.kernels) + len(built.program.circular_buffers) >= MOST_PARTS:
            raise UnsupportedError(f"program {id} has more than {MOST_PARTS:,} kernels and circular buffers")
        return built

    def _require_on_grid(self, cores: Cores, grid: tuple[int, int] | None = None) -> CoreRangeSet:
        ranges, (width, height) = as_range_set(cores), grid or self.chip.grid
        require_on_grid(ranges, (width, height))
        if ranges.num_cores > width * height:
            raise Error("a set of core ranges names some cores twice")
        return ranges

    def _create_kernel(self, command: commands.CreateKernel) -> None:
        built, cores = self._extensible(command.program), self._require_on_grid(command.cores)
        numbers = command.config.defines.get(DEVICES, "0").split(",")
        if not all(number.strip().isdecimal() and len(number) < 8 for number in numbers):
            raise Error(f"{DEVICES} must be a list of device ids, such as 0,1")
        devices = list(dict.fromkeys([self._device(int(number)) for number in numbers]))
        if built.devices and devices != built.devices:
            raise Error(f"the kernels of program {command.program} differ in {DEVICES}")
        self._new(command.id)
        built.devices = devices
        if command.path == SEMAPHORE:
            built.program.add_semaphore(cores, *command.config.compile_args[:1])
        else:
            self._kernels[command.id] = command.program, built.program.add_kernel(command.path, cores, command.config)

    def _create_circular_buffer(self, command: commands.CreateCircularBuffer) -> None:
        built, cores = self._extensible(command.program), self._require_on_grid(command.cores)
        shadow = None if command.shadow is None else self.buffer(command.shadow).buffer
        if shadow and shadow.config.buffer_type == "dram":
            raise Error(f"a circular buffer cannot lie in buffer {command.shadow}, which is in DRAM")
        self._new(command.id)
        built.program.add_circular_buffer(cores, command.config, shadow)

    def _kernel(self, id: int, program: int | None) -> Kernel:
        owner, kernel = self._found(self._kernels, "kernel", id)
        if program not in (None, owner):
            raise Error(f"kernel {id} belongs to program {owner}, not to {program}")
        return kernel

    def _set_args(self, command: commands.SetRuntimeArgs | commands.SetRuntimeArgsUint32) -> None:
        kernel = self._kernel(command.kernel, getattr(command, "program", None))
        args: list[RuntimeArg] = [
            self.buffer(arg.buffer).buffer if isinstance(arg, AddressOf) else arg for arg in command.args
        ]
        cores = command.cores
        kernel.set_runtime_args([cores] if isinstance(cores, CoreCoord) else self._require_on_grid(cores).cores(), args)

    def _set_args_per_core(self, command: commands.SetRuntimeArgsUint32VecPerCore) -> None:
        kernel = self._kernel(command.kernel, command.program)
        if len(command.cores) != len(command.args):
            raise Error(f"there are {len(command.args)} lists of runtime args for {len(command.cores)} cores")
        for core, args in zip(command.cores, command.args, strict=True):
            kernel.set_runtime_args([core], args)

    def _launch(self, built: Built) -> None:
        self.launches += 1
        self.launch(built)

    def _count_traced(self, count: int) -> None:
        self._traced += count
        if self._traced > MOST_LAUNCHES:
            raise UnsupportedError(f"its traces launch more than {MOST_LAUNCHES:,} programs")

    def _load_trace(self, command: commands.LoadTrace) -> None:
        """A trace keeps each program as it was then: later runtime args do not reach it."""
        trace = self._found(self.traces, "trace", command.trace)
        if isinstance(trace, FirmwareTrace):
            raise UnsupportedError(
                f"trace {command.trace} holds {len(trace.data) // 4:,} words of commands for a chip's dispatch "
                "firmware, which ttbin can list but not run. Capture the workload without its trace"
            )
        self._count_traced(len(trace))
        launches = []
        for traced in trace:
            if isinstance(traced, commands.EnqueueProgram):
                launches.append(_frozen(self._program(traced.program)))
            else:
                self.execute(traced)
        self._loaded[command.trace] = launches

    def _replay_trace(self, command: commands.ReplayTrace) -> None:
        launches = self._found(self._loaded, "loaded trace", command.trace)
        self._count_traced(len(launches))
        for built in launches:
            self._launch(built)

    def _release_trace(self, command: commands.ReleaseTrace) -> None:
        self._found(self._loaded, "loaded trace", command.trace)
        del self._loaded[command.trace]


def _frozen(built: Built) -> Built:
    program = built.program
    kernels = [replace(kernel, runtime_args=dict(kernel.runtime_args)) for kernel in program.kernels]
    return Built(MetalProgram(program.name, kernels, [*program.circular_buffers], [*program.semaphores]), built.devices)


def describe_command(index: int, command: Command) -> str:
    return f"command {index} ({type(command).__name__})"
