"""A buffer: the same range of addresses in several banks."""

import math
from dataclasses import dataclass

import numpy as np

from ttbin.device.allocator import Region
from ttbin.device.grid import require_on_grid
from ttbin.device.memory import Memory
from ttbin.errors import Error
from ttbin.model.metal import BufferConfig
from ttbin.model.system import Chip
from ttbin.model.tensor import BufferType
from ttbin.tensors.dtypes import Array
from ttbin.tensors.shards import locate_pages


def sharding_grid(config: BufferConfig, chip: Chip) -> tuple[int, int]:
    """The "cores" of a sharded DRAM buffer are its banks, in one row."""
    return (chip.dram_channels, 1) if config.buffer_type is BufferType.DRAM else chip.grid


@dataclass(eq=False, slots=True)
class Buffer:
    """Made by `Device.allocate` or `Device.view`. Its address stays usable after its memory is given back."""

    config: BufferConfig
    region: Region
    address: int
    bytes_per_bank: int
    allocated: bool  # false for a view, and after deallocation

    @property
    def aligned_page_size(self) -> int:
        return self.region.aligned_page_size(self.config)

    def locate_pages(self, chip: Chip) -> tuple[Array, Array]:
        """The bank of each page in logical order, and the page's place among those of that bank."""
        sharding = self.config.sharding
        if sharding is None:
            place, bank = np.divmod(np.arange(self.config.num_pages), self.region.banks)
            return bank, place
        if math.prod(sharding.tensor_pages) != self.config.num_pages:
            raise Error(f"a buffer of {self.config.num_pages} pages is sharded as {list(sharding.tensor_pages)} pages")
        grid = sharding_grid(self.config, chip)
        require_on_grid(sharding.cores, grid)
        core, place = locate_pages(sharding)
        return np.array([y * grid[0] + x for x, y in sharding.core_positions()])[core], place

    @property
    def extent(self) -> int:
        """The bytes that its pages take in each bank."""
        return self.region.pages_per_bank(self.config) * self.aligned_page_size

    def require_inside(self, memory: Memory) -> None:
        if not 0 <= self.address <= memory.size - self.extent:
            raise Error(
                f"a buffer of {self.extent:,} bytes per bank at address {self.address:,} lies outside "
                f"{memory.name}, whose banks have {memory.size:,} bytes"
            )

    def pages_in(self, memory: Memory) -> Array:
        """A view `[bank, place, byte]` of this buffer's part of the memory."""
        self.require_inside(memory)
        shape = memory.banks, self.region.pages_per_bank(self.config), self.aligned_page_size
        return memory.in_all_banks(self.address, self.extent).reshape(shape)[:, :, : self.config.page_size]
