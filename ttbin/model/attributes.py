"""The values that an op's attributes can have.

Numbers, booleans and strings are Python's own. An enum is its MLIR keyword (`"hifi4"`), except for data types and
memory settings, which have model classes. A function reference is the function's name. Arrays and shapes are tuples.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.tensor import DType, MemoryConfig, Shape, ShardSpec, TensorSpec

if TYPE_CHECKING:
    from numpy.typing import NDArray

Attribute: TypeAlias = (
    "bool | int | float | str | tuple[Attribute, ...] | Record | Dense"
    " | CoreCoord | CoreRange | CoreRangeSet | MemoryConfig | ShardSpec | TensorSpec | None"
)


@dataclass(frozen=True, slots=True)
class Record(Mapping[str, Attribute]):
    """A structured attribute: `#ttnn.conv2d_config<weights_dtype = bf16>` has the kind `conv2d_config`."""

    kind: str
    fields: Mapping[str, Attribute]

    def __getitem__(self, name: str) -> Attribute:
        return self.fields[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.fields)

    def __len__(self) -> int:
        return len(self.fields)


@dataclass(frozen=True, slots=True)
class Dense:
    """A constant tensor: little-endian elements in row-major order, or one element that stands for all."""

    shape: Shape
    dtype: DType
    data: bytes | memoryview

    @staticmethod
    def of(array: "NDArray[Any]") -> "Dense":
        data = array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
        return Dense(array.shape, DType(array.dtype.name), data)

    @property
    def elided(self) -> bool:
        """Whether the values were left out of the text that this came from."""
        return not self.data and 0 not in self.shape

    @property
    def all_bytes(self) -> bytes | memoryview:
        """Every element, also where one stands for all."""
        size = math.prod(self.shape)
        return bytes(self.data) * size if size != 1 and len(self.data) * 8 == self.dtype.bits else self.data
