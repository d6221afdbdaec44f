"""The bytes of a chip. They cost host memory only once they are written."""

import mmap
import resource
from functools import cached_property

import numpy as np

from ttbin.errors import Error, UnsupportedError
from ttbin.tensors.dtypes import Array

_MAP_NORESERVE = 0x4000  # the mmap module names it only from Python 3.13


class Memory:
    """All banks of DRAM, or the L1 of all cores, where the bank of core (x, y) is `y * grid width + x`.

    A chip's DRAM is more address space than `ulimit -v` usually leaves. Under that limit only the two ends of each
    bank exist, since those are where buffers are allocated from.
    """

    def __init__(self, name: str, banks: int, size: int, alignment: int, chips: int = 1) -> None:
        self.name, self.banks, self.size, self.alignment = name, banks, size, alignment
        cap, _ = resource.getrlimit(resource.RLIMIT_AS)
        share = size if cap == resource.RLIM_INFINITY else cap // (4 * chips * banks)
        self._kept = size if size <= share else share - share % mmap.PAGESIZE

    @cached_property
    def bytes(self) -> Array:
        """uint8 `[bank, column]`."""
        total = self.banks * self._kept
        try:
            pages = mmap.mmap(-1, total, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        except (OSError, OverflowError) as error:
            raise Error(f"cannot reserve {total:,} bytes of address space for {self.name}: {error}") from error
        return np.frombuffer(pages, np.uint8).reshape(self.banks, self._kept)

    def require_bank(self, bank: int) -> None:
        if not 0 <= bank < self.banks:
            raise Error(f"out of bounds: there is no bank {bank} of {self.name}, which has {self.banks}")

    def require_range(self, start: int, stop: int) -> None:
        if not 0 <= start <= stop <= self.size:
            raise Error(f"out of bounds: bytes {start:,} to {stop:,} of {self.name}, whose banks have {self.size:,}")

    def column(self, start: int, stop: int) -> int:
        """Where in `bytes` this range of addresses starts."""
        self.require_range(start, stop)
        gap, half = self.size - self._kept, self._kept // 2
        if not gap or stop <= half:
            return start
        if start >= half + gap:
            return start - gap
        raise UnsupportedError(
            f"under this process's limit on address space, only the first and last {half:,} bytes of each bank of "
            f"{self.name} exist, and bytes {start:,} to {stop:,} are used: raise `ulimit -v`"
        )

    def in_all_banks(self, address: int, size: int) -> Array:
        start = self.column(address, address + size)
        return self.bytes[:, start : start + size]

    def span(self, bank: int, address: int, size: int) -> Array:
        self.require_bank(bank)
        start = self.column(address, address + size)
        return self.bytes[bank, start : start + size]
