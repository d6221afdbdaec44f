"""Places buffers in one block of memory, reusing the room of those that are no longer needed."""

import os
import resource
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np

from ttbin.errors import UnsupportedError
from ttbin.tensors.dtypes import Array
from ttbin.tensors.pages import round_up

ALIGNMENT = 64
_Buffer = TypeVar("_Buffer")


def require_memory(size: int, purpose: str) -> None:
    """Refuse what would fail to be allocated, or be allocated lazily and then get the process killed."""
    cap, _ = resource.getrlimit(resource.RLIMIT_AS)
    available = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if cap != resource.RLIM_INFINITY:
        available = min(available, cap * 3 // 4)  # Python and LLVM need address space too
    if size > available:
        needs = f"{size / 2**30:,.1f} GiB, and this process can have {available / 2**30:,.1f}"
        raise UnsupportedError(f"{purpose} would take {needs}. `ttbin memory` and `ttbin perf` need no tensor data")


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


class Arena:
    """Takes the lowest hole that fits, which keeps the buffers in use close together and so in cache."""

    def __init__(self) -> None:
        self.size = 0
        self._holes: list[tuple[int, int]] = []  # (start, end), in order
        self._ends: dict[int, int] = {}

    def take(self, size: int) -> int:
        size = max(round_up(size, ALIGNMENT), ALIGNMENT)
        for index, (start, end) in enumerate(self._holes):
            if end - start >= size or end == self.size:
                self._holes[index : index + 1] = [(start + size, end)] if end - start > size else []
                break
        else:
            start = self.size
        self.size = max(self.size, start + size)
        self._ends[start] = start + size
        return start

    def give_back(self, start: int) -> None:
        end, index = self._ends.pop(start), bisect_left(self._holes, (start, 0))
        if index < len(self._holes) and self._holes[index][0] == end:
            end = self._holes.pop(index)[1]
        if index and self._holes[index - 1][1] == start:
            index -= 1
            start = self._holes.pop(index)[0]
        self._holes.insert(index, (start, end))


def lay_out(
    sizes: Mapping[_Buffer, int], steps: Sequence[tuple[Sequence[_Buffer], Sequence[_Buffer]]]
) -> tuple[dict[_Buffer, int], int]:
    """Where each buffer of `sizes` starts, and the bytes in all. A step is what it writes and what it reads."""
    last_use = {buffer: position for position, (_, reads) in enumerate(steps) for buffer in reads}
    arena, starts = Arena(), {}
    for position, (writes, reads) in enumerate(steps):
        for buffer in writes:
            if buffer in sizes and buffer not in starts:
                starts[buffer] = arena.take(sizes[buffer])
        for buffer in dict.fromkeys(reads):
            if last_use[buffer] == position and buffer in starts:
                arena.give_back(starts[buffer])
    return starts, arena.size
