"""How Metalium describes buffers, circular buffers (CBs) and kernels."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from ttbin.errors import Error
from ttbin.model.cores import CoreRangeSet
from ttbin.model.tensor import TILE, BufferType, DType, MemoryLayout, Shape, ShardOrientation


@dataclass(frozen=True, slots=True)
class Sharding:
    """A grid of pages cut into equal shards, which are dealt to the cores in turn."""

    cores: CoreRangeSet
    tensor_pages: Shape
    shard_pages: Shape  # of the same rank
    orientation: ShardOrientation = ShardOrientation.ROW_MAJOR
    layout: MemoryLayout = MemoryLayout.HEIGHT_SHARDED
    page_shape: tuple[int, int] = (1, 1)  # in elements

    def __post_init__(self) -> None:
        if not self.cores.ranges or any(r.end.x < r.start.x or r.end.y < r.start.y for r in self.cores.ranges):
            raise Error("a shard spec has no cores, or a core range that ends before it starts")
        if len(self.shard_pages) != len(self.tensor_pages) or min(self.shard_pages, default=0) < 1:
            raise Error(f"{list(self.tensor_pages)} pages cannot be cut into shards of {list(self.shard_pages)} pages")

    @property
    def shard_grid(self) -> Shape:
        """Shards along each axis."""
        return tuple(-(-pages // shard) for pages, shard in zip(self.tensor_pages, self.shard_pages, strict=True))

    @property
    def pages_per_core(self) -> int:
        return math.prod(self.shard_pages) * -(-math.prod(self.shard_grid) // self.cores.num_cores)

    def core_positions(self) -> list[tuple[int, int]]:
        """The (x, y) of the cores in the order of dealing."""
        return [(core.x, core.y) for core in self.cores.cores(self.orientation is ShardOrientation.ROW_MAJOR)]


@dataclass(frozen=True, slots=True)
class BufferConfig:
    buffer_type: BufferType
    size: int
    page_size: int
    sharding: Sharding | None = None  # None is interleaved
    bottom_up: bool | None = None  # None: DRAM fills from the bottom, L1 from the top

    @property
    def num_pages(self) -> int:
        return self.size // self.page_size if self.page_size else 0


@dataclass(frozen=True, slots=True)
class CircularBufferFormat:
    """How one CB index sees its memory."""

    data_format: DType | str | None  # a format that tensors cannot have goes by Metalium's name: "Tf32"
    page_size: int
    tile: tuple[int, int] = TILE
    transposed: bool = False  # whether its tiles are stored transposed
    remote: bool = False  # whether another core's kernel fills it
    face_geometry: tuple[int, int] | None = None  # rows of a face and faces of a tile, if not the tile's own


@dataclass(frozen=True, slots=True)
class CircularBufferConfig:
    total_size: int
    formats: Mapping[int, CircularBufferFormat] = field(default_factory=dict)  # by CB index; they share the memory
    address: int | None = None  # given for a CB that lies in memory allocated elsewhere


@dataclass(frozen=True, slots=True)
class DataMovementConfig:
    processor: int = 0
    noc: int = 0
    dynamic_noc: bool = False
    compile_args: tuple[int, ...] = ()
    defines: Mapping[str, str] = field(default_factory=dict)


FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")  # of one to four phases; MLIR has them in lower case


@dataclass(frozen=True, slots=True)
class ComputeConfig:
    math_fidelity: str = "hifi4"
    fp32_dest_acc_en: bool = False
    dst_full_sync_en: bool = False
    unpack_to_dest_fp32: tuple[bool, ...] = ()  # by CB index
    bfp8_pack_precise: bool = False
    math_approx_mode: bool = False
    compile_args: tuple[int, ...] = ()
    defines: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class EthernetConfig:
    eth_mode: str = "sender"
    noc: int = 0
    processor: int = 0
    compile_args: tuple[int, ...] = ()
    defines: Mapping[str, str] = field(default_factory=dict)


KernelConfig = DataMovementConfig | ComputeConfig | EthernetConfig
