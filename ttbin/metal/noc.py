"""Addresses on the network on chip (NoC), and runs of pages at them."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from ttbin.device.memory import Memory
from ttbin.tensors.dtypes import Array
from ttbin.tensors.pages import round_up


@dataclass(frozen=True, slots=True)
class NocAddress:
    """An address in one bank or, for a multicast, in several. Add a number of bytes to move it."""

    memory: Memory
    banks: tuple[int, ...]
    address: int

    def __add__(self, offset: int) -> "NocAddress":
        return NocAddress(self.memory, self.banks, self.address + offset)

    def pages(self, count: int, page_size: int) -> "Pages":
        """Pages that follow one another from here."""
        (bank,) = self.banks
        self.memory.require_bank(bank)
        self.memory.require_range(self.address, self.address + count * page_size)
        return Pages(self.memory, np.full(count, bank), self.address + page_size * np.arange(count), page_size)


class Pages:
    """Pages in device memory. Taking a slice reads them, and assigning to one writes them, as `[page, byte]`."""

    def __init__(self, memory: Memory, banks: Array, addresses: Array, page_size: int) -> None:
        low, high = (int(addresses.min()), int(addresses.max()) + page_size) if len(banks) else (0, page_size)
        self.memory, self.page_size = memory, page_size
        self._starts = banks * memory.bytes.shape[1] + addresses + (memory.column(low, high) - low)
        self._windows = sliding_window_view(memory.bytes.reshape(-1), page_size, writeable=True)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, part: slice) -> Array:
        return np.asarray(self._windows[self._starts[part]])

    def __setitem__(self, part: slice, data: Array) -> None:
        self._windows[self._starts[part]] = data


@dataclass(frozen=True, slots=True)
class Interleaved:
    """Finds the pages of an interleaved buffer, as `InterleavedAddrGen` does."""

    memory: Memory
    address: int
    page_size: int

    @property
    def _stride(self) -> int:
        return round_up(self.page_size, self.memory.alignment)

    def get_noc_addr(self, page: int, offset: int = 0) -> NocAddress:
        place, bank = divmod(page, self.memory.banks)
        return NocAddress(self.memory, (bank,), self.address + place * self._stride + offset)

    def pages(self, numbers: ArrayLike) -> Pages:
        places, banks = np.divmod(np.asarray(numbers, np.int64).reshape(-1), self.memory.banks)
        return Pages(self.memory, banks, self.address + places * self._stride, self.page_size)
