"""What the command queue launches: kernels, with their circular buffers (CBs), semaphores and runtime args."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ttbin.device.allocator import cb_base
from ttbin.device.buffer import Buffer
from ttbin.device.grid import overlap, require_on_grid
from ttbin.errors import Error
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.metal import CircularBufferConfig, KernelConfig
from ttbin.model.system import Chip
from ttbin.tensors.pages import round_up

MAX_SEMAPHORES = 16
RuntimeArg = int | Buffer  # a buffer stands for its address


@dataclass(eq=False, slots=True)
class Kernel:
    path: str
    cores: CoreRangeSet
    config: KernelConfig
    runtime_args: dict[CoreCoord, tuple[RuntimeArg, ...]] = field(default_factory=dict)

    def set_runtime_args(self, cores: Iterable[CoreCoord], args: Sequence[RuntimeArg]) -> None:
        for core in cores:
            if not overlap(self.cores, CoreRangeSet((CoreRange(core, core),))):
                raise Error(f"runtime args are set on core ({core.x}, {core.y}), where {self.path} does not run")
            self.runtime_args[core] = tuple(args)

    def args_on(self, core: CoreCoord) -> list[int]:
        return [arg.address if isinstance(arg, Buffer) else arg for arg in self.runtime_args.get(core, ())]


@dataclass(eq=False, slots=True)
class CircularBuffer:
    cores: CoreRangeSet
    config: CircularBufferConfig
    shadow: Buffer | None = None  # the buffer that it lies in

    @property
    def fixed_address(self) -> int | None:
        return self.config.address if self.shadow is None else self.shadow.address


@dataclass(frozen=True, slots=True)
class Semaphore:
    id: int
    cores: CoreRangeSet
    initial_value: int

    def address(self, chip: Chip) -> int:
        """Semaphores lie in the firmware's part of L1, so they cost a program nothing."""
        return chip.l1_unreserved_base - (MAX_SEMAPHORES - self.id) * chip.l1_alignment


@dataclass(eq=False, slots=True)
class MetalProgram:
    """It belongs to no device, and may be launched many times."""

    name: str = ""
    kernels: list[Kernel] = field(default_factory=list)
    circular_buffers: list[CircularBuffer] = field(default_factory=list)
    semaphores: list[Semaphore] = field(default_factory=list)
    _known_end: tuple[Chip, int] | None = None

    def add_kernel(self, path: str, cores: CoreRangeSet, config: KernelConfig) -> Kernel:
        self._known_end = None
        self.kernels.append(Kernel(path, cores, config))
        return self.kernels[-1]

    def add_circular_buffer(
        self, cores: CoreRangeSet, config: CircularBufferConfig, shadow: Buffer | None = None
    ) -> CircularBuffer:
        if config.total_size < 0:
            raise Error(f"a circular buffer cannot have {config.total_size} bytes")
        if shadow is not None and config.total_size > shadow.bytes_per_bank:
            raise Error(
                f"a circular buffer of {config.total_size:,} bytes cannot lie in a buffer "
                f"that has {shadow.bytes_per_bank:,} on each core"
            )
        for other in self.circular_buffers:
            if (taken := other.config.formats.keys() & config.formats.keys()) and overlap(other.cores, cores):
                raise Error(f"circular buffer {min(taken)} is created twice on one core")
        self._known_end = None
        self.circular_buffers.append(CircularBuffer(cores, config, shadow))
        return self.circular_buffers[-1]

    def add_semaphore(self, cores: CoreRangeSet, initial_value: int = 0) -> Semaphore:
        unused = set(range(MAX_SEMAPHORES)) - {other.id for other in self.semaphores if overlap(other.cores, cores)}
        if not unused:
            raise Error(f"a core has room for {MAX_SEMAPHORES} semaphores")
        self._known_end = None
        self.semaphores.append(Semaphore(min(unused), cores, initial_value))
        return self.semaphores[-1]

    def cb_addresses(self, chip: Chip) -> list[int]:
        """CBs are not allocated. Each starts above the earlier ones that share a core with it."""
        addresses = []
        ends: dict[CoreRangeSet, int] = {}
        for cb in self.circular_buffers:
            address = cb.fixed_address
            if address is None:
                below = (end for cores, end in ends.items() if overlap(cores, cb.cores))
                address = round_up(max(below, default=cb_base(chip)), chip.dram_alignment)
                ends[cb.cores] = address + cb.config.total_size
            addresses.append(address)
        return addresses

    def cb_end(self, chip: Chip) -> int:
        """Where the CBs that need room of their own end on the fullest core, or 0 without any."""
        if self._known_end is None or self._known_end[0] is not chip:
            for parts in (self.kernels, self.circular_buffers, self.semaphores):
                for part in parts:
                    require_on_grid(part.cores, chip.grid)
            placed = zip(self.circular_buffers, self.cb_addresses(chip), strict=True)
            ends = (address + cb.config.total_size for cb, address in placed if cb.fixed_address is None)
            self._known_end = chip, max(ends, default=0)
        return self._known_end[1]
