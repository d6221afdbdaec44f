"""Metalium's allocator. Each kind of memory has one address space, which all its banks share."""

from bisect import bisect_left
from collections.abc import Callable
from numbers import Integral

from ttbin.device.errors import OutOfMemoryError
from ttbin.errors import Error
from ttbin.model.metal import BufferConfig
from ttbin.model.system import Chip
from ttbin.model.tensor import BufferType
from ttbin.tensors.pages import ceil_div, round_up

OverflowHandler = Callable[[OutOfMemoryError], None]
L1_SMALL_SIZE = 65536  # a binary does not record it; this is what upstream's runtime opens a device with
_LONG_SEARCH = 32  # holes


def fail(error: OutOfMemoryError) -> None:
    raise error


class Region:
    """The addresses `base` to `end` of every bank of one kind of memory, handed out first fit."""

    def __init__(self, kind: BufferType, banks: int, base: int, end: int, page_alignment: int, alignment: int) -> None:
        self.kind, self.banks, self.base, self.end = kind, banks, base, end
        self.page_alignment, self.alignment = page_alignment, alignment
        self.bottom_up = kind in (BufferType.DRAM, BufferType.TRACE)
        self.allocated = 0  # per bank
        self._low, self._high = base, end  # they move outward only when an overflow is tolerated
        self._starts, self._sizes = ([base], [end - base]) if end > base else ([], [])  # the holes, by address
        # After a long search for a size, in a direction: the address before which no hole is large enough.
        self._searched: dict[tuple[int, bool], int] = {}

    @property
    def capacity(self) -> int:
        return self.end - self.base

    @property
    def largest_free(self) -> int:
        holes = zip(self._starts, self._sizes, strict=True)
        return max([0, *(min(start + size, self.end) - max(start, self.base) for start, size in holes)])

    @property
    def lowest_occupied(self) -> int:
        """The address of the lowest buffer, or `end` if there is none."""
        return self._low + self._sizes[0] if self._starts and self._starts[0] == self._low else self._low

    def aligned_page_size(self, config: BufferConfig) -> int:
        return round_up(config.page_size, self.page_alignment)

    def pages_per_bank(self, config: BufferConfig) -> int:
        return config.sharding.pages_per_core if config.sharding else ceil_div(config.num_pages, self.banks)

    def bytes_per_bank(self, config: BufferConfig) -> int:
        return round_up(self.pages_per_bank(config) * self.aligned_page_size(config), self.alignment)

    def allocate(self, size: int, bottom_up: bool | None = None, on_overflow: OverflowHandler = fail) -> int:
        """The address of `size` bytes in each bank. If `on_overflow` returns, that lies outside the region."""
        if not size:
            return 0
        upward = self.bottom_up if bottom_up is None else bottom_up
        starts, sizes = self._starts, self._sizes
        if (hole := self._first_fit(size, upward)) is None:
            on_overflow(self._overflow(size))
            self._grow(size, upward)
            return self.allocate(size, upward, lambda _: None)
        address = starts[hole] if upward else starts[hole] + sizes[hole] - size
        if address < self.base or address + size > self.end:
            on_overflow(self._overflow(size))
        if sizes[hole] == size:
            del starts[hole], sizes[hole]
        else:
            sizes[hole] -= size
            if upward:
                starts[hole] += size
        self.allocated += size
        return address

    def _first_fit(self, size: int, upward: bool) -> int | None:
        starts, sizes = self._starts, self._sizes
        first = 0 if upward else len(sizes) - 1
        if self._searched and (
            known := [at for (least, up), at in self._searched.items() if least <= size and up == upward]
        ):
            first = bisect_left(starts, max(known)) if upward else bisect_left(starts, min(known)) - 1
        for hole in range(first, len(sizes)) if upward else range(first, -1, -1):
            if sizes[hole] >= size:
                if abs(hole - first) > _LONG_SEARCH:
                    edge = starts[hole] if upward else starts[hole] + sizes[hole]
                    self._searched = dict([*self._searched.items(), ((size, upward), edge)][-_LONG_SEARCH:])
                return hole
        return None

    def free(self, address: int, size: int) -> None:
        if not size:
            return
        self.allocated -= size
        starts, sizes = self._starts, self._sizes
        above = bisect_left(starts, address)
        if above < len(starts) and starts[above] == address + size:
            size += sizes[above]
            del starts[above], sizes[above]
        if above and starts[above - 1] + sizes[above - 1] == address:
            sizes[above - 1] += size
            address, size = starts[above - 1], sizes[above - 1]
        else:
            starts.insert(above, address)
            sizes.insert(above, size)
        for (least, upward), at in self._searched.items():
            if least <= size:
                self._searched[least, upward] = min(at, address) if upward else max(at, address + size)

    def _grow(self, size: int, upward: bool) -> None:
        self.allocated += size
        self.free(self._high if upward else self._low - size, size)
        self._low, self._high = (self._low, self._high + size) if upward else (self._low - size, self._high)

    def _overflow(self, size: int) -> OutOfMemoryError:
        free, largest = max(self.capacity - self.allocated, 0), self.largest_free
        message = (
            f"out of {self.kind.upper()}: a buffer needs {size:,} bytes in each bank, and {free:,} of "
            f"{self.capacity:,} are free"
        )
        if size <= free:
            message += f", but the largest hole has {largest:,}"
        return OutOfMemoryError(message, "buffer_allocation", self.kind, size - largest)


def regions_of(chip: Chip, l1_small_size: int = 0) -> dict[BufferType, Region]:
    """L1_SMALL is the top of each core's L1. Sizes are rounded to the DRAM alignment, even in L1."""
    l1_base, cores, alignment = cb_base(chip), chip.grid[0] * chip.grid[1], chip.dram_alignment
    if min(*chip.grid, chip.dram_channels, chip.l1_alignment) < 1:
        raise Error("the system descriptor gives a chip no cores, no DRAM channels or no alignment")
    if not isinstance(l1_small_size, Integral) or int(l1_small_size) not in range(
        0, chip.l1_size - l1_base + 1, chip.l1_alignment
    ):
        raise Error(
            f"the size of L1_SMALL must be a multiple of {chip.l1_alignment} from 0 to "
            f"{chip.l1_size - l1_base:,}, not {l1_small_size}"
        )
    small_base = chip.l1_size - round_up(int(l1_small_size), alignment)
    dram = chip.dram_unreserved_base, chip.dram_unreserved_end or chip.dram_channel_size  # old descriptors have no end
    return {
        BufferType.DRAM: Region(BufferType.DRAM, chip.dram_channels, *dram, alignment, alignment),
        BufferType.L1: Region(BufferType.L1, cores, l1_base, small_base, chip.l1_alignment, alignment),
        BufferType.L1_SMALL: Region(BufferType.L1_SMALL, cores, small_base, chip.l1_size, chip.l1_alignment, alignment),
    }


def cb_base(chip: Chip) -> int:
    """Where a program's first circular buffer lies."""
    if chip.dram_alignment < 1:
        raise Error("the system descriptor gives DRAM no alignment")
    return round_up(chip.l1_unreserved_base, chip.dram_alignment)
