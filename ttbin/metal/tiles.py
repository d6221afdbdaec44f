"""Tiles and what is to be done to them. Nothing is computed until they are packed, and then many at once."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ttbin.errors import Error, UnsupportedError
from ttbin.model.metal import CircularBufferFormat
from ttbin.model.tensor import DType, is_tile
from ttbin.tensors.dtypes import Array
from ttbin.tensors.tiles import Tile, tile_bytes

# A step's name, which is a method of `arithmetic._Builder`, and its arguments, of which some are recipes.
Recipe = tuple[Any, ...]
_RAW_FORMATS = {"RawUInt8": DType.UINT8, "RawUInt16": DType.UINT16, "RawUInt32": DType.UINT32, "Tf32": DType.FLOAT32}


def require_tile(tile: Tile) -> None:
    if not is_tile(tile):
        raise Error("there are no tiles of {}x{}".format(*tile))


def dtype_of(format: CircularBufferFormat) -> DType:
    dtype = format.data_format if isinstance(format.data_format, DType) else _RAW_FORMATS.get(format.data_format or "")
    if dtype is None or format.transposed or format.face_geometry:
        raise UnsupportedError(f"tile math cannot use a CB of {format}")
    require_tile(format.tile)
    if format.page_size < (size := tile_bytes(dtype, format.tile)):
        raise Error(f"a CB's pages have {format.page_size:,} bytes, and a tile of {dtype} needs {size:,}")
    return dtype


@dataclass(frozen=True, slots=True)
class Tiles:
    """Any number of tiles. Each result is rounded as the destination registers hold it."""

    recipe: Recipe
    leaves: tuple[Array, ...]  # for each "unpack" of the recipe in order, the bytes `[tile, term, byte]`
    tile: Tile
    steps: int = 0

    @staticmethod
    def unpacked(pages: Array, format: CircularBufferFormat) -> "Tiles":
        dtype = dtype_of(format)
        data = pages[:, None, : tile_bytes(dtype, format.tile)]
        return Tiles(("unpack", dtype, format.tile, 1), (data,), format.tile)

    def __len__(self) -> int:
        return len(self.leaves[0])

    def loaded(self) -> "Tiles":
        """As they are in the destination registers."""
        return Tiles(("load", self.recipe), self.leaves, self.tile, self.steps + 1)

    def is_copy_of(self, dtype: DType) -> bool:
        unpacked = ("unpack", dtype, self.tile, 1)
        return self.recipe in (unpacked, ("load", unpacked))

    def apply(self, function: str, *parameters: float) -> "Tiles":
        """A function of each element, by the name that TTNN's activations have: "exp", "relu", "leaky_relu"."""
        return Tiles(("unary", self.recipe, function, parameters), self.leaves, self.tile, self.steps + 1)

    def transposed(self) -> "Tiles":
        return Tiles(("transpose", self.recipe), self.leaves, (self.tile[1], self.tile[0]), self.steps + 1)

    def combined(self, function: str, other: "Tiles") -> "Tiles":
        if (len(self), self.tile) != (len(other), other.tile):
            raise Error(f"cannot {function} {len(self)} tiles of {self.tile} and {len(other)} of {other.tile}")
        recipe = ("binary", self.recipe, other.recipe, function)
        return Tiles(recipe, self.leaves + other.leaves, self.tile, self.steps + other.steps + 1)

    def __add__(self, other: "Tiles") -> "Tiles":
        return self.combined("add", other)

    def __sub__(self, other: "Tiles") -> "Tiles":
        return self.combined("subtract", other)

    def __mul__(self, other: "Tiles") -> "Tiles":
        return self.combined("multiply", other)

    def matmul(self, other: "Tiles", depth: int = 1, transpose: bool = False) -> "Tiles":
        """Multiply the tiles of two CBs in pairs, and sum each `depth` products into one tile."""
        inner, columns = other.tile[::-1] if transpose else other.tile
        if self.steps or other.steps:
            raise Error("the matrix unit reads its operands from CBs")
        if len(self) != len(other) or depth < 1 or len(self) % depth or self.tile[1] != inner:
            sides = f"{len(self)} tiles of {self.tile} by {len(other)} of {other.tile}"
            raise Error(f"cannot multiply {sides} in sums of {depth}")
        recipes = [(*each.recipe[:-1], depth) for each in (self, other)]
        leaves = [each.leaves[0].reshape(len(self) // depth, depth, -1) for each in (self, other)]
        return Tiles(("matmul", *recipes, transpose), tuple(leaves), (self.tile[0], columns), 1)


def joined(parts: Sequence[Tiles]) -> Tiles:
    """Tiles of one recipe as one run."""
    first = parts[0]
    if any(part.recipe != first.recipe for part in parts):
        raise Error("one sum of products takes tiles of several formats")
    leaves = first.leaves if len(parts) == 1 else map(np.concatenate, zip(*[p.leaves for p in parts], strict=True))
    return Tiles(first.recipe, tuple(leaves), first.tile, first.steps)
