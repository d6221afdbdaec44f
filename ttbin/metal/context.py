"""What every kernel has, on the core where it runs: its args, its defines and the core's circular buffers."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ttbin.device.memory import Memory
from ttbin.device.program import Kernel
from ttbin.errors import Error, UnsupportedError
from ttbin.metal.circular import Ring, Stream, drain
from ttbin.metal.noc import Pages
from ttbin.metal.tiles import Tiles
from ttbin.model.cores import CoreCoord
from ttbin.model.metal import ComputeConfig
from ttbin.model.system import Chip
from ttbin.model.tensor import DType
from ttbin.tensors.dtypes import Array

MOST_PAGES = 1 << 26  # that the streams of one launch move; a product of two 8192x8192 matrices takes half of that


@dataclass(slots=True)
class Counts:
    """The work of one kernel on one core."""

    dram_transfers: int = 0
    dram_bytes: int = 0
    l1_transfers: int = 0
    l1_bytes: int = 0
    steps: Counter[str] = field(default_factory=Counter)  # tiles that went through "pack", "matmul", "add", "exp", ...


class Running(Protocol):
    """A launch, as its kernels see it."""

    chip: Chip
    dram: Memory
    l1: Memory
    streamed: int
    idle_reads: int  # of L1, that have shown nothing new since anything else happened

    def wait(self, until: Callable[[], object], what: Callable[[], str]) -> None:
        """Let the other kernels run. `what` describes the wait, should it never end."""

    def make_way(self, what: Callable[[], str]) -> None:
        """Give the other kernels one turn, for a kernel that polls."""

    def packed(self, tiles: Tiles, config: ComputeConfig, dtype: DType) -> Array:
        """Compute tiles, together with those that other cores want at the same time."""

    def semaphore_address(self, id: int) -> int: ...


class Context:
    """The methods with Metalium's names do what its functions do."""

    def __init__(self, running: Running, kernel: Kernel, core: CoreCoord, rings: Mapping[int, Ring]) -> None:
        self._running, self._rings = running, rings
        self.core, self.path, self.config = core, kernel.path, kernel.config
        self.runtime_args = tuple(kernel.args_on(core))
        self.compile_args, self.defines = kernel.config.compile_args, kernel.config.defines
        self.counts = Counts()

    def get_arg_val(self, index: int) -> int:
        return _picked(self.runtime_args, index, "runtime arg")

    def get_compile_time_arg_val(self, index: int) -> int:
        return _picked(self.compile_args, index, "compile arg")

    def args(self, count: int) -> list[int]:
        """The first `count` runtime args."""
        return [self.get_arg_val(index) for index in range(count)]

    def _ring(self, cb: int) -> Ring:
        try:
            return self._rings[cb]
        except KeyError:
            raise Error(f"there is no CB {cb} on this core") from None

    def get_tile_size(self, cb: int) -> int:
        return self._ring(cb).page_size

    def get_write_ptr(self, cb: int) -> int:
        ring = self._ring(cb)
        return ring.address_of(ring.pushed)

    def get_read_ptr(self, cb: int) -> int:
        ring = self._ring(cb)
        return ring.address_of(ring.popped)

    def cb_reserve_back(self, cb: int, pages: int) -> None:
        ring = self._ring(cb)
        if ring.room < pages:
            self._running.wait(lambda: ring.room >= pages, lambda: f"room for {_pages(pages)} in {ring}")

    def cb_push_back(self, cb: int, pages: int) -> None:
        self._ring(cb).push(pages)

    def cb_wait_front(self, cb: int, pages: int) -> None:
        ring = self._ring(cb)
        if ring.filled < pages:
            self._running.wait(lambda: ring.filled >= pages, lambda: f"{_pages(pages)} in {ring}")

    def cb_pop_front(self, cb: int, pages: int) -> None:
        self._ring(cb).pop(pages)

    def will_stream(self, pages: int) -> None:
        """Refuse at once what would pass the limit only after hours."""
        if self._running.streamed + pages > MOST_PAGES:
            raise UnsupportedError(f"the launch would move more than {MOST_PAGES:,} pages, which is ttbin's limit")

    def _feed(self, sources: Mapping[int, Array | Pages]) -> None:
        rings = [self._ring(cb) for cb in sources]
        stream = Stream(rings, list(sources.values()))
        self.will_stream(stream.left * len(rings))
        self._running.streamed += stream.left * len(rings)
        rings[0].stream = stream
        while stream.left:
            if stream.room:
                stream.step(stream.room)
            else:
                self._running.wait(
                    lambda: stream.room or not stream.left,
                    lambda: "room for a page in " + " and in ".join(str(ring) for ring in rings if not ring.room),
                )
        rings[0].stream = None

    def _drain(self, cbs: Sequence[int], most: int, group: int = 1) -> list[Array]:
        """Pop whole groups of pages from each CB: at least one, and as many more as need no waiting."""
        rings, pieces, count = [self._ring(cb) for cb in cbs], [], 0

        def has_pages() -> object:
            stream = rings[0].stream
            return all(ring.filled for ring in rings) or (stream and stream.rings == rings and stream.room)

        while count < most:
            if piece := drain(rings, most - count):
                pieces.append(piece)
                count += len(piece[0])
            elif count and not count % group:
                break
            else:
                most = count + group - count % group if count else most
                self._running.wait(
                    has_pages, lambda: "a page in " + " and in ".join(str(ring) for ring in rings if not ring.filled)
                )
        return [parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in zip(*pieces, strict=True)]


def _picked(args: Sequence[int], index: int, kind: str) -> int:
    if not 0 <= index < len(args):
        raise Error(f"out of bounds: it reads {kind} {index}, and was given {len(args)}")
    return args[index]


def _pages(count: int) -> str:
    return "a page" if count == 1 else f"{count} pages"
