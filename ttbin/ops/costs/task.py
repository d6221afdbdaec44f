"""One launch of a program, in as much detail as a row of the profiler's CSV has."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from ttbin.model.tensor import BufferType, MemoryLayout, TensorSpec
from ttbin.ops.footprints.parts import Tiles, in_tiles, tiles_of


class Settings(NamedTuple):
    """The attributes that bear on time. Zero and empty stand for unknown. Blocks are counted in tiles."""

    phases: int = 0
    fp32_dest: bool = False
    functions: tuple[str, ...] = ()  # what is applied to each element, in lower case: "add", "gelu"
    per_core: tuple[int, ...] = ()  # the height and width of a core's part of a product
    block_k: int = 0
    block_m: int = 0
    subblock: tuple[int, ...] = ()  # this and the next are only passed on to tt-perf-report
    double_buffered: bool = False
    transpose_a: bool = False
    window: tuple[int, ...] = ()
    permutation: tuple[int, ...] = ()
    groups: int = 0
    rms: bool = False
    causal: bool = False
    devices: int = 0  # that take part in a collective
    links: int = 0
    ring: bool = False
    # Until 2026 some readers waited for each row, and broadcasts were written out by a RISC-V core.
    old_kernels: bool = False


@dataclass(frozen=True, slots=True)
class Task:
    name: str  # of tt-metal's op, such as "Matmul" or "BinaryNgDeviceOperation"
    cores: int
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    settings: Settings = field(default_factory=Settings)


def tiles(spec: TensorSpec) -> Tiles:
    """The tiles that a tensor has, or that its rows fill."""
    return tiles_of(spec) if spec.tile else Tiles(1, in_tiles(rows(spec)), tiles_of(spec).across)


def rows(spec: TensorSpec) -> int:
    return math.prod(spec.shape[:-1])


def in_dram(spec: TensorSpec) -> bool:
    return spec.memory.buffer_type is BufferType.DRAM


def is_sharded(spec: TensorSpec) -> bool:
    return spec.memory.layout not in (MemoryLayout.INTERLEAVED, MemoryLayout.SINGLE_BANK)


def is_local(spec: TensorSpec) -> bool:
    """Whether each core finds its part in its own L1."""
    return is_sharded(spec) and not in_dram(spec)
