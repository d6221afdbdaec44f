"""Notices a kernel that waits by reading L1 again and again. Kernels run in turn, so it has to make way."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from ttbin.metal.context import Running
from ttbin.tensors.dtypes import Array

_REPEATS_IN_A_TURN = 64
_BYTES_NOTED = 16


class Reads:
    """What one kernel last saw at each place in L1."""

    def __init__(self, running: Running) -> None:
        self._running, self._repeats = running, 0
        self._seen: dict[Hashable, bytes] = {}

    def pointer(self, address: int, elements: Array) -> Array:
        pointer = elements.view(_Pointer)
        pointer.reads, pointer.address = self, address
        self.note(address, None, elements[:_BYTES_NOTED].tobytes())
        return pointer

    def note(self, address: int, index: Hashable, value: bytes) -> None:
        if self._seen.get((address, index)) != value:
            self._seen[address, index], self._running.idle_reads = value, 0
            return
        self._running.idle_reads += 1
        self._repeats += 1
        if not self._repeats % _REPEATS_IN_A_TURN:
            self._running.make_way(lambda: f"a change in L1 at {address}, which it polls")


class _Pointer(np.ndarray[Any, Any]):
    """Tells of each element that is read or written, and of each NumPy function of it. Views of it tell nothing."""

    reads: Reads | None = None
    address = 0

    def __getitem__(self, index: Any) -> Any:
        value = super().__getitem__(index)
        if self.reads and isinstance(value, np.generic) and isinstance(index, int | np.integer):
            self.reads.note(self.address, index, value.tobytes())
        return value

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(index, value)
        self[index]  # a new value is progress

    def __array_wrap__(self, result: Any, context: Any = None, return_scalar: bool = False) -> Any:
        if self.reads:
            self.reads.note(self.address, None, self[:_BYTES_NOTED].tobytes())
        return result[()] if return_scalar else result
