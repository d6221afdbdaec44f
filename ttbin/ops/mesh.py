"""The geometry of a mesh. Devices are numbered in row-major order."""

import math
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ttbin.kernels.tensor import Tensor
from ttbin.model.tensor import Shape
from ttbin.tensors.dtypes import Array
from ttbin.tensors.pages import ceil_div

Values = TypeVar("Values", Tensor, Array)
Dimensions = Sequence[int | None]  # for each axis of a mesh, the dimension that it splits; None replicates


class Grid(NamedTuple):
    """How a tensor is split."""

    shape: Sequence[int]
    dimensions: Dimensions

    @staticmethod
    def over(mesh_shape: tuple[int, int], dimensions: Dimensions) -> "Grid":
        """A single dimension goes over all devices."""
        return Grid(mesh_shape if len(dimensions) > 1 else (math.prod(mesh_shape),), dimensions)


def whole_shape(shard: Shape, shape: Sequence[int], dimensions: Dimensions) -> Shape:
    """What splits evenly into shards of that shape."""
    whole = list(shard)
    for count, dimension in zip(shape, dimensions, strict=True):
        if dimension is not None:
            whole[dimension] *= count
    return tuple(whole)


def ways_to_split(whole: Shape, shard: Shape, mesh_shape: tuple[int, int]) -> list[Grid]:
    choices = [None, *range(len(shard))]
    ways = product(*([None] if size == 1 else choices for size in mesh_shape))
    return [Grid(mesh_shape, way) for way in ways if whole != shard and whole == whole_shape(shard, mesh_shape, way)]


def groups(mesh_shape: tuple[int, int], axis: int | None) -> list[list[int]]:
    """The devices that take part in each instance of a collective along `axis`, or over the whole mesh."""
    rows, columns = mesh_shape
    if axis is None:
        return [list(range(rows * columns))]
    if axis == 0:
        return [list(range(column, rows * columns, columns)) for column in range(columns)]
    if axis == 1:
        return [list(range(row * columns, (row + 1) * columns)) for row in range(rows)]
    raise ValueError(f"a mesh has the axes 0 and 1, not {axis}")


def device_at(mesh_shape: tuple[int, int], coordinate: Sequence[int]) -> int:
    if len(coordinate) != 2 or not all(0 <= index < size for index, size in zip(coordinate, mesh_shape, strict=True)):
        raise ValueError(f"a {mesh_shape[0]}x{mesh_shape[1]} mesh has no device at {list(coordinate)}")
    return coordinate[0] * mesh_shape[1] + coordinate[1]


def devices_under(mesh_shape: tuple[int, int], shape: Sequence[int]) -> list[int]:
    """Where a grid of shards lies: on the mesh's corner if it fits there, else on its first devices."""
    if min(shape, default=0) < 1 or math.prod(shape) > math.prod(mesh_shape):
        raise ValueError(f"a grid of {list(shape)} shards does not fit a {mesh_shape[0]}x{mesh_shape[1]} mesh")
    if len(shape) == 2 and shape[0] <= mesh_shape[0] and shape[1] <= mesh_shape[1]:
        return [device_at(mesh_shape, coordinate) for coordinate in np.ndindex(*shape)]
    return list(range(math.prod(shape)))


def chunks(x: Values, count: int, dimension: int | None) -> list[Values]:
    """As `torch.chunk`: where the size does not divide, the last ones are smaller."""
    if dimension is None:
        return [x] * count
    axis = normalize_axis_index(dimension, x.ndim)
    size = ceil_div(x.shape[axis], count)
    keys: list[Any] = [(slice(None),) * axis + (slice(index * size, (index + 1) * size),) for index in range(count)]
    return [x[key] for key in keys]


def split(x: Values, shape: Sequence[int], dimensions: Dimensions) -> list[Values]:
    """The shard for each place in a grid of `shape`. Replicas are one object."""
    parts = [x]
    for count, dimension in zip(shape, dimensions, strict=True):
        cut = {id(part): chunks(part, count, dimension) for part in parts}
        parts = [chunk for part in parts for chunk in cut[id(part)]]
    return parts


def join(
    shards: Sequence[Values],
    shape: Sequence[int],
    dimensions: Dimensions,
    concatenate: Callable[[Sequence[Values], int], Values],
) -> Values:
    """The reverse of `split`. Of replicas it takes the first."""
    for count, dimension in reversed(list(zip(shape, dimensions, strict=True))):
        lines = [shards[start : start + count] for start in range(0, len(shards), count)]
        shards = [line[0] if dimension is None or count == 1 else concatenate(line, dimension) for line in lines]
    return shards[0]
