"""Everything that a kernel's code depends on, as small hashable values. They are the keys of the kernel cache."""

import math
from typing import NamedTuple

from ttbin.kernels.layout import Factors, lane_stride
from ttbin.model.tensor import DType
from ttbin.tensors.pages import ceil_div, round_up

# Kernels are written for vectors of this many elements on every target, so that they all sum in one order.
LANES = 16
SLICE = 32  # the depth of one tile of the chip's matrix unit


class Access(NamedTuple):
    """How a kernel walks one of its pointers. Strides are in bytes."""

    dtype: DType
    rows: Factors
    columns: Factors
    depth: Factors = ()

    @property
    def itemsize(self) -> int:
        return self.dtype.bits // 8

    @property
    def runs_along_rows(self) -> bool:
        """Whether the next element in memory is in the next row, and the next column is far away."""
        return lane_stride(self.columns) not in (0, self.itemsize) and lane_stride(self.rows) == self.itemsize


class Step(NamedTuple):
    """One value of an expression. `function` is an elementwise function, or one of these.

    "load", "gather" (at its operand) and "lookup" (at the bits of a bfloat16) read through pointer `literal`.
    "literal" has those bits. "folded" is the kernel's sum; `literal` is 1 if its terms are products of bfloat16s.
    """

    function: str
    dtype: DType
    operands: tuple[int, ...] = ()  # earlier steps
    literal: int = 0

    @property
    def has_pointer(self) -> bool:
        return self.function in ("load", "gather", "lookup")


Expression = tuple[Step, ...]  # its value is that of its last step


class Reduction(NamedTuple):
    function: str
    depth: int
    in_order: bool
    term: Expression
    running: bool


class MatrixUnit(NamedTuple):
    """How the chip's matrix unit sums a product. Each run of depth is padded to whole slices."""

    phases: int  # 1 is LoFi, 4 is HiFi4
    wide: bool  # whether its accumulators have 32 bits, not 16
    block: int = 0  # the slices between two spills to L1; 0 if no spill changes a sum
    partials: DType = DType.FLOAT32
    adds_in_l1: bool = False  # else the sums are packed and reloaded
    spills_last: bool = False  # else the last block starts from the partial sums


class Steps(NamedTuple):
    """The function that takes one slice through the matrix unit. Exact products of all shapes share it."""

    phases: int
    wide: bool
    patch_rows: int  # that it works on at a time


class Product(NamedTuple):
    """The kernel's last two pointers are the left operand and the right one's panels."""

    matrix_rows: int
    run: int
    tile_rows: int
    panel_columns: int
    block_tiles: int  # row tiles in one unit of work
    unit: MatrixUnit | None = None
    patch_rows: int = 0
    sparse_block: int = 0  # if the left operand's zeros are skipped: the depth that is searched for them at a time

    @property
    def steps(self) -> Steps | None:
        return Steps(self.unit.phases, self.unit.wide, self.patch_rows) if self.unit else None

    @property
    def padded_run(self) -> int:
        """The depth of a run in the panels."""
        return round_up(self.run, SLICE if self.unit else 2)

    @property
    def row_tiles(self) -> int:
        return ceil_div(self.matrix_rows, self.tile_rows)

    @property
    def row_blocks(self) -> int:
        return ceil_div(self.row_tiles, self.block_tiles)


class Transposition(NamedTuple):
    """Some loads run along rows, not columns. Every access has one stride through each `height` rows."""

    height: int


class Scattering(NamedTuple):
    """The pointers are a table, that table again, indices and updates. A row of the kernel is one group of them."""

    function: str | None


class Kernel(NamedTuple):
    """Stores `value` at each row and column through pointer 0. A reduction or product supplies its "folded" step.

    The compiled function takes an array of pointers and a range of units; threads share out the units.
    """

    rows: int
    columns: int
    accesses: tuple[Access, ...]
    value: Expression
    method: Reduction | Product | Transposition | Scattering | None = None

    @property
    def block_columns(self) -> int:
        """The most columns in one unit."""
        if isinstance(self.method, Product):
            return self.method.panel_columns
        # The rows of these are few and long, so their threads share out the columns.
        if isinstance(self.method, Scattering):
            return 16 * LANES
        return 4 * LANES if isinstance(self.method, Reduction) and self.method.running else 64 * LANES

    @property
    def column_blocks(self) -> int:
        return ceil_div(self.columns, self.block_columns)

    @property
    def units(self) -> int:
        match self.method:
            case Product() as product:
                return self.rows // product.matrix_rows * product.row_blocks * self.column_blocks
            case Transposition(height):
                return self.rows // height * ceil_div(height, LANES) * self.column_blocks
        return self.rows * self.column_blocks


def fold_identity(function: str, dtype: DType) -> float:
    lowest, highest = {DType.INT32: (-(2**31), 2**31 - 1), DType.UINT32: (0, 2**32 - 1)}.get(
        dtype, (-math.inf, math.inf)
    )
    return {"multiply": 1, "maximum": lowest, "minimum": highest, "and": -1}.get(function, 0)


class Scheduler(NamedTuple):
    """The loop that takes threads through a list of jobs: the calling thread's, or a worker's."""

    leads: bool


class KernelCall(NamedTuple):
    """A kernel of a job, as the scheduler reads it: one 64-bit word a field."""

    function: int
    units_per_slab: int
    pointers: int
    shifts: int  # two words for each pointer: it moves on by one for each thread, and back by one for each slab
    shifted: int  # how many pointers there are, or 0 if none moves


class Job(NamedTuple):
    """Kernels that are called in turn on each task's share of the slabs."""

    calls: int
    length: int
    first_slab: int
    slabs: int
    tasks: int


MOST_POINTERS = 1024  # of one kernel; the limit on fusion keeps well below it
# What the threads share, in bytes. Each item has cache lines of its own; thread i's tasks are at TASKS + i * SPACING.
SPACING = 128
CURRENT_JOB, FINISHED_TASKS, RUNNING, TASKS = (index * SPACING for index in range(4))


def in_whole_vectors(factors: Factors) -> bool:
    """Whether no vector of a loop over these factors straddles two of them."""
    return len(factors) <= 1 or factors[-1][0] % LANES == 0


Spec = Kernel | Scheduler | Steps
