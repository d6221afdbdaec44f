"""A chip with its allocator and its command queue, and a mesh of chips."""

from collections.abc import Iterator, Sequence

import numpy as np

from ttbin.device.allocator import OverflowHandler, Region, fail, regions_of
from ttbin.device.buffer import Buffer
from ttbin.device.errors import OutOfMemoryError
from ttbin.device.memory import Memory
from ttbin.device.program import MetalProgram
from ttbin.errors import Error
from ttbin.model.metal import BufferConfig
from ttbin.model.system import Chip
from ttbin.model.tensor import BufferType
from ttbin.tensors.dtypes import Array


class Recorder:
    """Hears of what takes memory on a device, in order."""

    def created(self, device: "Device", buffer: Buffer) -> None:
        """`buffer.allocated` tells an allocation from a view."""

    def deallocated(self, device: "Device", buffer: Buffer) -> None: ...

    def launched(self, device: "Device", program: MetalProgram) -> None: ...


class Device:
    def __init__(self, chip: Chip, l1_small_size: int = 0, device_id: int = 0, mesh_size: int = 1) -> None:
        self.chip, self.id = chip, device_id
        self.regions = regions_of(chip, l1_small_size)
        self.dram = Memory("DRAM", chip.dram_channels, chip.dram_channel_size, chip.dram_alignment, mesh_size)
        self.l1 = Memory("L1", chip.grid[0] * chip.grid[1], chip.l1_size, chip.l1_alignment, mesh_size)
        self.queue = CommandQueue(self)
        self.recorder: Recorder | None = None
        self.on_overflow: OverflowHandler = fail  # if it returns, the device carries on as if it had room

    def allocate(self, config: BufferConfig) -> Buffer:
        region = self._region_for(config)
        size = region.bytes_per_bank(config)
        return self._created(
            Buffer(config, region, region.allocate(size, config.bottom_up, self.on_overflow), size, True)
        )

    def view(self, config: BufferConfig, address: int) -> Buffer:
        """A buffer at `address` that owns nothing."""
        region = self._region_for(config)
        return self._created(Buffer(config, region, address, region.bytes_per_bank(config), False))

    def deallocate(self, buffer: Buffer) -> None:
        """Give a buffer's memory back, if it still holds any."""
        if buffer.allocated:
            buffer.allocated = False
            buffer.region.free(buffer.address, buffer.bytes_per_bank)
        if self.recorder:
            self.recorder.deallocated(self, buffer)

    def memory_of(self, buffer: Buffer) -> Memory:
        return self.dram if buffer.config.buffer_type is BufferType.DRAM else self.l1

    def _region_for(self, config: BufferConfig) -> Region:
        if config.buffer_type not in self.regions:
            raise Error(f"a buffer cannot be created in {config.buffer_type}: use DRAM, L1 or L1_SMALL")
        if min(config.size, config.page_size) < 0 or config.num_pages * config.page_size != config.size:
            raise Error(f"a buffer of {config.size:,} bytes cannot be cut into pages of {config.page_size:,}")
        return self.regions[config.buffer_type]

    def _created(self, buffer: Buffer) -> Buffer:
        if self.recorder:
            self.recorder.created(self, buffer)
        return buffer


class CommandQueue:
    """Each command is complete when its call returns."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def write(self, buffer: Buffer, data: Array | bytes | memoryview) -> None:
        """Copy the first `size` bytes of `data`, which holds the pages in logical order."""
        device, config = self._device, buffer.config
        whole = (
            np.ascontiguousarray(data).reshape(-1) if isinstance(data, np.ndarray) else np.frombuffer(data, np.uint8)
        )
        used = whole.view(np.uint8)[: config.size]
        if used.size < config.size:
            raise Error(f"{used.size:,} bytes cannot fill a buffer of {config.size:,}")
        pages = buffer.pages_in(device.memory_of(buffer))
        pages[buffer.locate_pages(device.chip)] = used.reshape(config.num_pages, config.page_size)

    def read(self, buffer: Buffer) -> Array:
        """A copy of the pages in logical order, as a flat uint8 array."""
        device = self._device
        pages = buffer.pages_in(device.memory_of(buffer))
        return np.asarray(pages[buffer.locate_pages(device.chip)].reshape(-1))

    def launch(self, program: MetalProgram) -> None:
        """Check that the program's cores exist and that its CBs have room. Running its kernels is up to the caller."""
        device = self._device
        l1, end = device.regions[BufferType.L1], program.cb_end(device.chip)
        if end > device.chip.l1_size:
            message = f"the circular buffers of {program.name or 'a program'} end at {end:,}"
            message += f", beyond the {device.chip.l1_size:,} bytes of L1"
            device.on_overflow(OutOfMemoryError(message, "cbs_exceed_l1", shortfall=end - l1.lowest_occupied))
        elif end and l1.allocated and end > l1.lowest_occupied >= l1.base:  # below the base, a tensor has overflowed
            message = f"the circular buffers of {program.name or 'a program'} end at {end:,}"
            message += f", and clash with the L1 tensor at {l1.lowest_occupied:,}"
            device.on_overflow(OutOfMemoryError(message, "cbs_clash_with_tensors", shortfall=end - l1.lowest_occupied))
        if device.recorder:
            device.recorder.launched(device, program)


class Mesh:
    """Devices in row-major order, each with its own allocator and memory."""

    def __init__(self, shape: tuple[int, int], devices: Sequence[Device]) -> None:
        self.shape, self.devices = shape, tuple(devices)

    @classmethod
    def open(cls, chip: Chip, shape: tuple[int, int], l1_small_size: int = 0) -> "Mesh":
        if min(shape) < 1:
            raise Error(f"a mesh cannot have the shape {shape[0]}x{shape[1]}")
        size = shape[0] * shape[1]
        return cls(shape, [Device(chip, l1_small_size, index, size) for index in range(size)])

    def __iter__(self) -> Iterator[Device]:
        return iter(self.devices)

    def submesh(self, shape: tuple[int, int], offset: tuple[int, int] = (0, 0)) -> "Mesh":
        if any(
            start < 0 or not 0 < size <= whole - start
            for start, size, whole in zip(offset, shape, self.shape, strict=True)
        ):
            raise Error(
                f"a {shape[0]}x{shape[1]} submesh at {offset} does not fit a {self.shape[0]}x{self.shape[1]} mesh"
            )
        rows, columns = (range(start, start + size) for start, size in zip(offset, shape, strict=True))
        return Mesh(shape, [self.devices[row * self.shape[1] + column] for row in rows for column in columns])
