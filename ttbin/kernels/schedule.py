"""Chains of kernels bound to memory and machine code, so that a stretch of them is one native call."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

import numpy as np

from ttbin.kernels import loader
from ttbin.kernels.arena import ALIGNMENT, aligned_bytes, lay_out, require_memory
from ttbin.kernels.chains import CACHED_BYTES, Chain
from ttbin.kernels.graph import Node
from ttbin.kernels.specs import Job, KernelCall
from ttbin.kernels.stages import HostStage
from ttbin.kernels.target import Target
from ttbin.kernels.threads import pool
from ttbin.model.tensor import Shape
from ttbin.tensors.dtypes import Array, numpy_dtype
from ttbin.tensors.pages import ceil_div, round_up

Progress = Callable[[float], None]
Place = tuple[int, int]  # a block of memory by its number, and a byte in it

# Work is counted in rough processor cycles.
_LEAST_TASK = 6_000  # below this, handing work to another thread costs more than it saves
_LONGEST_CALL = 500_000_000  # Python gets a turn this often, to see Ctrl-C and to show progress
_TASKS_PER_THREAD = 16


def _slabs_per_task(chain: Chain, threads: int) -> int:
    tasks = min(chain.cycles // _LEAST_TASK, threads * _TASKS_PER_THREAD)
    if len(chain.stages) > 1:
        tasks = max(tasks, sum(node.nbytes for node in chain.writes) // CACHED_BYTES)
    return ceil_div(chain.slabs, max(1, tasks - tasks % threads if tasks > threads else tasks))


class Schedule:
    """Nodes that are not in `places` are temporary. They live in a block of their own, after the `blocks` others."""

    def __init__(
        self,
        steps: Sequence[Chain | HostStage],
        places: Mapping[Node, Place],
        blocks: int,
        target: Target,
        threads: int,
        progress: Progress | None,
    ) -> None:
        self._threads = threads
        self._places = dict(places)
        # Of what lives only within a chain, each thread has its own few slabs: their size, and that of one slab.
        self._private: dict[Node, tuple[int, int]] = {}
        self.scratch_bytes = self._place_temporaries(steps, blocks)
        require_memory(self.scratch_bytes, "the program's tensors")
        self._blocks: list[Array | None] = [None] * (blocks + 1)
        self._addresses = np.zeros(blocks + 1, np.int64)
        self._link([step for step in steps if isinstance(step, Chain)], target, progress)
        self._plan_calls(steps)

    def _place_temporaries(self, steps: Sequence[Chain | HostStage], block: int) -> int:
        uses = [(step.writes, [region.node for region in step.reads]) for step in steps]
        touching = Counter(node for writes, reads in uses for node in {*writes, *reads})
        sizes = {node: node.nbytes for writes, _ in uses for node in writes if node not in self._places}
        for step, (writes, reads) in zip(steps, uses, strict=True):
            for node in writes:
                if isinstance(step, Chain) and node in sizes and node in reads and touching[node] == 1:
                    share = _slabs_per_task(step, self._threads) * (node.nbytes // step.slabs)
                    self._private[node] = round_up(share, ALIGNMENT), node.nbytes // step.slabs
                    sizes[node] = self._private[node][0] * self._threads
        starts, size = lay_out(sizes, uses)
        self._places |= {node: (block, start) for node, start in starts.items()}
        return size

    def _locate(self, node: Node, offset: int) -> Place:
        block, start = self._places[node]
        return block, start + offset

    def _link(self, chains: Sequence[Chain], target: Target, progress: Progress | None) -> None:
        """Lay out the tables of pointers and of kernel calls."""
        regions = [each for chain in chains for stage in chain.stages for each in (stage.output, *stage.reads)]
        located = [self._locate(region.node, region.layout.offset) for region in regions]
        self._pointer_blocks, self._pointer_offsets = np.array(located, np.int64).reshape(-1, 2).T.copy()
        self._pointers = np.zeros(len(regions), np.int64)
        self._shifts = np.array([self._private.get(region.node, (0, 0)) for region in regions], np.int64)
        kernels = [(kernel, chain) for chain in chains for kernel in chain.kernels]
        functions = loader.load([kernel for kernel, _ in kernels], target, progress, self._threads)
        calls, pointers, shifts = [], self._pointers.ctypes.data, self._shifts.ctypes.data
        for (kernel, chain), function in zip(kernels, functions, strict=True):
            count = len(kernel.accesses)
            shifted = count if len(chain.kernels) > 1 else 0
            calls.append(KernelCall(function, kernel.units // chain.slabs, pointers, shifts, shifted))
            pointers, shifts = pointers + 8 * count, shifts + 16 * count
        self._kernel_calls = np.array(calls, np.uint64)

    def _jobs_of(self, chain: Chain, calls: int) -> Iterator[tuple[Job, int]]:
        """A chain in pieces that are short enough for one native call, each with its cycles."""
        cycles, per_task = chain.cycles, _slabs_per_task(chain, self._threads)
        pieces = min(ceil_div(chain.slabs, self._threads), 1 + cycles // _LONGEST_CALL)
        for piece in range(pieces):
            begin, end = piece * chain.slabs // pieces, (piece + 1) * chain.slabs // pieces
            tasks = min(end - begin, ceil_div(chain.slabs, per_task))
            yield Job(calls, len(chain.kernels), begin, end - begin, tasks), cycles // pieces

    def _plan_calls(self, steps: Sequence[Chain | HostStage]) -> None:
        jobs: list[Job] = []
        # Each with the work done by its end. Bound methods would be a cycle, which would keep the weights alive.
        self._calls: list[tuple[Callable[[Schedule], None], int]] = []
        kernel_calls = self._kernel_calls.ctypes.data
        first = work = started_at = 0

        def end_stretch() -> None:
            nonlocal first, started_at
            if len(jobs) > first:
                threads = self._threads if any(job.tasks > 1 for job in jobs[first:]) else 1
                self._calls.append(
                    (partial(Schedule._run_jobs, first=first, count=len(jobs) - first, threads=threads), work)
                )
            first, started_at = len(jobs), work

        for step in steps:
            if isinstance(step, HostStage):
                end_stretch()
                work += sum(node.size for node in step.writes)
                self._calls.append((partial(Schedule._run_on_host, stage=step), work))
                continue
            for job, cycles in self._jobs_of(step, kernel_calls):
                jobs.append(job)
                work += cycles
                if work - started_at > _LONGEST_CALL // 2:
                    end_stretch()
            kernel_calls += len(step.kernels) * self._kernel_calls.strides[0]
        end_stretch()
        self._work = max(work, 1)
        self._jobs = np.array(jobs, np.uint64)
        self._jobs_address = self._jobs.ctypes.data

    def _run_jobs(self, first: int, count: int, threads: int) -> None:
        pool.run(self._jobs_address + first * self._jobs.strides[0], count, threads)

    def _array(self, node: Node, offset: int, shape: Shape) -> Array:
        block, start = self._locate(node, offset)
        memory = self._blocks[block]
        assert memory is not None
        return np.ndarray(shape, numpy_dtype(node.dtype), memory.reshape(-1).view(np.uint8), start)

    def _run_on_host(self, stage: HostStage) -> None:
        operands = []
        for region, shape in zip(stage.reads, stage.call.operand_shapes, strict=True):
            operands.append(self._array(region.node, region.layout.offset, shape))
            operands[-1].flags.writeable = False
        results = stage.call.function(*operands)
        for node in stage.writes:
            np.copyto(self._array(node, 0, node.shape), results[node.index], casting="unsafe")

    def bind(self, block: int, memory: Array | None) -> None:
        """Give a block its memory, which must be contiguous, or take it away."""
        self._blocks[block] = memory
        if memory is not None:
            self._addresses[block] = memory.ctypes.data

    def run(self, progress: Progress | None = None) -> None:
        if self._blocks[-1] is None:
            self.bind(-1, aligned_bytes(self.scratch_bytes))
        np.add(self._addresses[self._pointer_blocks], self._pointer_offsets, out=self._pointers)
        for call, work in self._calls:
            call(self)
            if progress:
                progress(work / self._work)
