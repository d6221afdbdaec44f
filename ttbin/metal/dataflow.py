"""What a reader or a writer can do. A transfer is complete when its call returns, so barriers do nothing."""

import operator
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
from numpy.typing import DTypeLike

from ttbin.device.memory import Memory
from ttbin.errors import Error
from ttbin.metal.context import Context
from ttbin.metal.noc import Interleaved, NocAddress, Pages
from ttbin.metal.polling import Reads
from ttbin.tensors.dtypes import Array

_BYTES_AT_ONCE = 1 << 20


class Dataflow(Context):
    """Cores are named by their logical coordinates."""

    @cached_property
    def _reads(self) -> Reads:
        return Reads(self._running)

    def _bank(self, x: int, y: int) -> int:
        width, height = self._running.chip.grid
        if not (0 <= x < width and 0 <= y < height):
            raise Error(f"out of bounds: there is no core ({x}, {y}) in the {width}x{height} grid")
        return y * width + x

    def _local(self, address: int, size: int) -> Array:
        return self._running.l1.span(self._bank(self.core.x, self.core.y), address, size)

    def _count(self, memory: Memory, size: int, transfers: int = 1) -> None:
        if memory is self._running.dram:
            self.counts.dram_transfers += transfers
            self.counts.dram_bytes += transfers * size
        else:
            self.counts.l1_transfers += transfers
            self.counts.l1_bytes += transfers * size

    def l1(self, address: int, count: int, dtype: DTypeLike = np.uint32) -> Array:
        """A pointer: `count` elements of this core's L1, to read and to write."""
        return self._reads.pointer(address, self._local(address, count * np.dtype(dtype).itemsize).view(dtype))

    def get_noc_addr(self, x: int, y: int, address: int) -> NocAddress:
        return NocAddress(self._running.l1, (self._bank(x, y),), address)

    def get_noc_multicast_addr(self, x_start: int, y_start: int, x_end: int, y_end: int, address: int) -> NocAddress:
        (left, right), (top, bottom) = sorted((x_start, x_end)), sorted((y_start, y_end))
        banks = [self._bank(x, y) for y in range(top, bottom + 1) for x in range(left, right + 1)]
        return NocAddress(self._running.l1, tuple(banks), address)

    def get_noc_addr_from_bank_id(self, bank: int, address: int, dram: bool = True) -> NocAddress:
        return NocAddress(self._running.dram if dram else self._running.l1, (bank,), address)

    def interleaved(self, address: int, page_size: int, dram: bool = True) -> Interleaved:
        if page_size < 1:
            raise Error(f"a page cannot have {page_size} bytes")
        return Interleaved(self._running.dram if dram else self._running.l1, address, page_size)

    def noc_async_read(self, source: NocAddress, address: int, size: int) -> None:
        if len(source.banks) != 1:
            raise Error("it reads from a multicast address")
        self._local(address, size)[:] = source.memory.span(source.banks[0], source.address, size)
        self._count(source.memory, size)

    def noc_async_write(self, address: int, target: NocAddress, size: int) -> None:
        data = self._local(address, size)
        for bank in target.banks:
            target.memory.span(bank, target.address, size)[:] = data
        self._count(target.memory, size)
        self._running.idle_reads = 0

    def noc_async_write_multicast(self, address: int, targets: NocAddress, size: int, num_dests: int = 0) -> None:
        """To all of the rectangle but the sender. `num_dests`, if given, must be their number."""
        own = self._bank(self.core.x, self.core.y)
        others = tuple(bank for bank in targets.banks if bank != own)
        if num_dests not in (0, len(others)):
            raise Error(f"a multicast reaches {len(others)} cores, and would wait for {num_dests}")
        self.noc_async_write(address, NocAddress(targets.memory, others, targets.address), size)

    def noc_async_read_tile(self, page: int, buffer: Interleaved, address: int) -> None:
        self.noc_async_read(buffer.get_noc_addr(page), address, buffer.page_size)

    def noc_async_write_tile(self, page: int, buffer: Interleaved, address: int) -> None:
        self.noc_async_write(address, buffer.get_noc_addr(page), buffer.page_size)

    def noc_async_read_barrier(self) -> None:
        pass

    noc_async_write_barrier = noc_async_read_barrier

    def get_semaphore(self, id: int) -> int:
        return self._running.semaphore_address(id)

    def noc_semaphore_set(self, address: int, value: int) -> None:
        self._local(address, 4).view(np.uint32)[0] = value

    def noc_semaphore_set_multicast(self, address: int, targets: NocAddress, num_dests: int = 0) -> None:
        self.noc_async_write_multicast(address, targets, 4, num_dests)

    def noc_semaphore_inc(self, target: NocAddress, increment: int = 1) -> None:
        for bank in target.banks:
            target.memory.span(bank, target.address, 4).view(np.uint32)[:] += np.uint32(increment % (1 << 32))

    def noc_semaphore_wait(self, address: int, value: int) -> None:
        self._await_semaphore(address, operator.eq, value)

    def noc_semaphore_wait_min(self, address: int, value: int) -> None:
        self._await_semaphore(address, operator.ge, value)

    def _await_semaphore(self, address: int, holds: Callable[[int, int], bool], value: int) -> None:
        word = self._local(address, 4).view(np.uint32)
        if not holds(word[0], value):
            self._running.wait(
                lambda: holds(word[0], value), lambda: f"{value} in the semaphore at {address}, now {word[0]}"
            )

    def stream_in(self, sources: Mapping[int, Pages]) -> None:
        """The reader's usual loop: at each step, reserve, read and push the next page for each of these CBs."""
        for cb, pages in sources.items():
            self._account(cb, pages)
        self._feed(sources)

    def stream_out(self, cb: int, targets: Pages) -> None:
        """The writer's usual loop: wait for a page, write it to the next target, and pop it."""
        self._account(cb, targets)
        done, step = 0, max(_BYTES_AT_ONCE // targets.page_size, 1)
        while done < len(targets):
            (data,) = self._drain([cb], min(step, len(targets) - done))
            targets[done : done + len(data)] = data
            done += len(data)

    def _account(self, cb: int, pages: Pages) -> None:
        if pages.page_size != (size := self.get_tile_size(cb)):
            raise Error(f"it streams pages of {pages.page_size:,} bytes through CB {cb}, whose pages have {size:,}")
        self._count(pages.memory, pages.page_size, len(pages))
