"""Runs a program's kernels together. Each runs until it must wait, in a fixed order, so every run is the same."""

import traceback
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from greenlet import getcurrent, greenlet

from ttbin.device.device import Device
from ttbin.device.program import Kernel, MetalProgram
from ttbin.errors import Error, UnsupportedError
from ttbin.metal.circular import Ring
from ttbin.metal.compute import Compute
from ttbin.metal.context import Context
from ttbin.metal.dataflow import Dataflow
from ttbin.metal.library import KernelFunction, Library
from ttbin.metal.tiles import Tiles, joined
from ttbin.model.commands import NUMERICS
from ttbin.model.cores import CoreCoord
from ttbin.model.metal import ComputeConfig, DataMovementConfig
from ttbin.model.tensor import DType
from ttbin.tensors.dtypes import Array

TILE_NUMERICS = ("fast", "exact")
MOST_IDLE_READS = 200_000
_MOST_LISTED = 12
_ENOUGH_TILES = 512  # operands that make a call worth its cost alone


class KernelError(Error):
    """A kernel did what it must not. The message names it and its core."""


class DeadlockError(Error):
    """No kernel can go on. The message says what each one waits for."""


@dataclass(eq=False, slots=True)
class _Task:
    context: Context
    thread: greenlet
    until: Callable[[], object] = lambda: True
    what: Callable[[], str] = str
    is_polling: bool = False


@dataclass(slots=True)
class _Request:
    """Tiles of one recipe that kernels wait for."""

    parts: list[Tiles] = field(default_factory=list)
    is_due: bool = False
    result: Array | None = None


class Launch:
    def __init__(self, device: Device, program: MetalProgram, library: Library, numerics: str = "fast") -> None:
        """`numerics` are those of the kernels that state none."""
        self._numerics = numerics
        self.chip, self._program = device.chip, program
        self.dram, self.l1 = device.dram, device.l1
        self.streamed = self.idle_reads = 0
        self._requests: dict[Hashable, _Request] = {}
        self._scheduler = getcurrent()
        require_own_processors(program)
        functions = [library.find(kernel.path) for kernel in program.kernels]
        rings = self._rings()
        self._tasks = [
            self._task(kernel, function, core, rings.get(core, {}))
            for kernel, function in zip(program.kernels, functions, strict=True)
            for core in kernel.cores.cores()
        ]
        self.contexts = [task.context for task in self._tasks]

    def _on_core(self, core: CoreCoord, address: int, size: int) -> Array:
        return self.l1.span(core.y * self.chip.grid[0] + core.x, address, size)

    def _rings(self) -> dict[CoreCoord, dict[int, Ring]]:
        rings: dict[CoreCoord, dict[int, Ring]] = {}
        for cb, address in zip(self._program.circular_buffers, self._program.cb_addresses(self.chip), strict=True):
            for core in cb.cores.cores():
                memory = self._on_core(core, address, cb.config.total_size)
                for index, format in cb.config.formats.items():
                    rings.setdefault(core, {})[index] = Ring(index, format, address, memory)
        return rings

    def _task(self, kernel: Kernel, function: KernelFunction, core: CoreCoord, rings: dict[int, Ring]) -> _Task:
        context = (Compute if isinstance(kernel.config, ComputeConfig) else Dataflow)(self, kernel, core, rings)
        return _Task(context, greenlet(lambda: _guarded(function, context)))

    def run(self) -> None:
        for semaphore in self._program.semaphores:
            for core in semaphore.cores.cores():
                word = self._on_core(core, semaphore.address(self.chip), 4)
                word.view("<u4")[0] = semaphore.initial_value
        tasks = self._tasks
        try:
            while tasks:
                moved = sum(self._take_turn(task) for task in tasks if task.until())
                tasks = [task for task in tasks if not task.thread.dead]
                if moved:
                    self.idle_reads = 0
                else:
                    self._unblock(tasks)
        finally:
            for task in tasks:
                if task.thread:
                    task.thread.throw()

    def _take_turn(self, task: _Task) -> bool:
        """Whether it did more than go on polling."""
        self._current, was_polling, task.is_polling = task, task.is_polling, False
        task.thread.switch()
        return not (was_polling and task.is_polling)

    def _unblock(self, waiting: list[_Task]) -> None:
        may_stop_polling = self.idle_reads < MOST_IDLE_READS and any(task.is_polling for task in waiting)
        if not (self._requests or may_stop_polling):
            raise DeadlockError(_deadlock(waiting))
        for request in self._requests.values():
            request.is_due = True
        self._requests = {}

    def wait(self, until: Callable[[], object], what: Callable[[], str]) -> None:
        self._current.until, self._current.what = until, what
        self._scheduler.switch()

    def make_way(self, what: Callable[[], str]) -> None:
        self._current.is_polling = True
        self.wait(lambda: True, what)

    def packed(self, tiles: Tiles, config: ComputeConfig, dtype: DType) -> Array:
        """Few tiles wait until no kernel can do anything else. The first kernel to wake computes those of all."""
        from ttbin.metal.arithmetic import packed  # a launch that only moves data needs no code generator

        if (numerics := config.defines.get(NUMERICS, self._numerics)) not in TILE_NUMERICS:
            raise Error(f"{NUMERICS} is {numerics!r:.40}; it can be {' or '.join(TILE_NUMERICS)}")
        if len(tiles) * sum(leaf.shape[1] for leaf in tiles.leaves) >= _ENOUGH_TILES:
            return packed(tiles, config, numerics, dtype)
        key = (
            repr(tiles.recipe),
            config.math_fidelity,
            config.fp32_dest_acc_en,
            config.math_approx_mode,
            numerics,
            dtype,
        )
        request = self._requests.setdefault(key, _Request())
        start = sum(map(len, request.parts))
        request.parts.append(tiles)
        self.wait(lambda: request.is_due, str)
        if request.result is None:
            request.result = packed(joined(request.parts), config, numerics, dtype)
        return request.result[start : start + len(tiles)]

    def semaphore_address(self, id: int) -> int:
        for semaphore in self._program.semaphores:
            if semaphore.id == id:
                return semaphore.address(self.chip)
        raise Error(f"the program has no semaphore {id}")


def require_own_processors(program: MetalProgram) -> None:
    taken: dict[tuple[CoreCoord, str], Kernel] = {}
    for kernel in program.kernels:
        if not isinstance(config := kernel.config, ComputeConfig | DataMovementConfig):
            raise UnsupportedError(f"{kernel.path} is for an Ethernet core, and ttbin has only worker cores")
        processor = "the compute processors" if isinstance(config, ComputeConfig) else f"RISCV_{config.processor}"
        for core in kernel.cores.cores():
            if other := taken.get((core, processor)):
                raise Error(f"both {other.path} and {kernel.path} run on {processor} of core {_core(core)}")
            taken[core, processor] = kernel


def _guarded(function: KernelFunction, context: Context) -> None:
    """Whatever a user's kernel raises is its fault. In a stock kernel, anything but an `Error` is ours."""
    is_stock = str(getattr(function, "__module__", "")).startswith("ttbin.metal.stock.")
    try:
        function(context)
    except Exception as problem:
        if is_stock and not isinstance(problem, Error):
            raise
        source = getattr(getattr(function, "__code__", None), "co_filename", None)
        lines = [frame for frame in traceback.extract_tb(problem.__traceback__) if frame.filename == source]
        place = f" ({lines[-1].filename}, line {lines[-1].lineno})" if lines and not is_stock else ""
        cause = problem if isinstance(problem, Error) else f"{type(problem).__name__}: {problem}"
        raise KernelError(f"{context.path} on core {_core(context.core)}: {cause}{place}") from problem


def _deadlock(waiting: list[_Task]) -> str:
    cores: dict[tuple[str, str], list[CoreCoord]] = {}
    for task in waiting:
        cores.setdefault((task.context.path, task.what()), []).append(task.context.core)
    lines = [
        f"{path} on core {_core(first)}{f' and {len(more)} more' if more else ''} waits for {what}"
        for (path, what), (first, *more) in cores.items()
    ]
    rest = [f"and {len(lines) - _MOST_LISTED} more"] * (len(lines) > _MOST_LISTED)
    return "\n  ".join(["deadlock: every kernel that has not ended is waiting", *lines[:_MOST_LISTED], *rest])


def _core(core: CoreCoord) -> str:
    return f"({core.x}, {core.y})"
