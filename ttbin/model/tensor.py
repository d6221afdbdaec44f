"""What a tensor is and where it lives."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from ttbin.model.cores import CoreRangeSet

Shape = tuple[int, ...]
TILE = (32, 32)
MAX_RANK = 64  # of what ttbin reads; it is NumPy's limit too
MAX_ELEMENTS = 1 << 59  # likewise; sizes of 0 count as 1


def shape_problem(shape: Shape) -> str:
    """Why no tensor can have this shape, or the empty string."""
    if len(shape) > MAX_RANK:
        return f"a tensor has at most {MAX_RANK} dimensions"
    if min(shape, default=0) < 0:
        return "a tensor's sizes cannot be negative"
    return "a tensor has at most 2^59 elements" if math.prod(filter(None, shape)) > MAX_ELEMENTS else ""


def is_tile(tile: tuple[int, int]) -> bool:
    """Whether a chip has tiles of this height and width."""
    return tile[0] in (1, 2, 4, 8, 16, 32) and tile[1] in (16, 32)


def row_major_strides(shape: Sequence[int]) -> list[int]:
    strides, stride = [], 1
    for size in reversed(shape):
        strides.append(stride)
        stride *= size
    return strides[::-1]


class DType(StrEnum):
    """Element types, named as in `ttnn`. Those that NumPy has are also valid NumPy dtype names."""

    FLOAT32 = "float32"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    BFLOAT8_B = "bfloat8_b"
    BFLOAT4_B = "bfloat4_b"
    BFLOAT2_B = "bfloat2_b"
    BFLOAT8_A = "bfloat8_a"
    BFLOAT4_A = "bfloat4_a"
    BFLOAT2_A = "bfloat2_a"
    INT32 = "int32"
    UINT32 = "uint32"
    UINT16 = "uint16"
    UINT8 = "uint8"
    # Host-only types.
    FLOAT64 = "float64"
    INT64 = "int64"
    UINT64 = "uint64"
    INT16 = "int16"
    INT8 = "int8"
    BOOL = "bool"

    @property
    def is_float(self) -> bool:
        return "float" in self

    @property
    def is_block(self) -> bool:
        """Whether 16 neighbours share one exponent."""
        return self.endswith(("_a", "_b"))

    @cached_property
    def bits(self) -> int:
        """Bits per element, without a block's shared exponent."""
        return 8 if self is DType.BOOL else int("".join(filter(str.isdigit, self)))


# In the order of tt-metal's numbers for them.
NUMBERED_DTYPES = ("bfloat16", "float32", "uint32", "bfloat8_b", "bfloat4_b", "uint8", "uint16", "int32", "int8")


class BufferType(StrEnum):
    SYSTEM_MEMORY = "system_memory"
    DRAM = "dram"
    L1 = "l1"
    L1_SMALL = "l1_small"
    TRACE = "trace"


class MemoryLayout(StrEnum):
    INTERLEAVED = "interleaved"
    SINGLE_BANK = "single_bank"
    HEIGHT_SHARDED = "height_sharded"
    WIDTH_SHARDED = "width_sharded"
    BLOCK_SHARDED = "block_sharded"
    ND_SHARDED = "nd_sharded"


class ShardOrientation(StrEnum):
    ROW_MAJOR = "row_major"
    COL_MAJOR = "col_major"


@dataclass(frozen=True, slots=True)
class ShardSpec:
    cores: CoreRangeSet
    shape: Shape  # of one shard, in elements; (height, width) unless the layout is ND-sharded
    orientation: ShardOrientation = ShardOrientation.ROW_MAJOR
    distribution: str = "round_robin_1d"  # how ND shards are dealt to the cores; the other way is "grid_2d"


@dataclass(frozen=True, slots=True)
class MemoryConfig:
    buffer_type: BufferType = BufferType.SYSTEM_MEMORY
    layout: MemoryLayout = MemoryLayout.INTERLEAVED
    shard: ShardSpec | None = None


@dataclass(frozen=True, slots=True)
class Quantization:
    """How stored integers stand for real numbers: `real = (stored - zero_point) * scale`."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None  # with one scale per index of this axis; None is one for the whole tensor


@dataclass(frozen=True, slots=True)
class TensorSpec:
    """A tensor's logical shape and its format. On a mesh, it describes what one device holds."""

    shape: Shape
    dtype: DType
    tile: tuple[int, int] | None = None  # None is row-major
    memory: MemoryConfig = MemoryConfig()
    quantization: Quantization | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def padded_shape(self) -> Shape:
        """With at least two dimensions, of which the last two are whole tiles."""
        *outer, height, width = (1, 1, *self.shape)
        rows, columns = self.tile or (1, 1)
        return (*outer[2:], height + -height % rows, width + -width % columns)

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """The padded shape with all dimensions but the last folded into rows, which is what gets sharded."""
        *outer, width = self.padded_shape
        return math.prod(outer), width

    @property
    def on_device(self) -> bool:
        return self.memory.buffer_type is not BufferType.SYSTEM_MEMORY

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"
