"""The values in a .tensorbin."""

import math
import os
from dataclasses import replace

import numpy as np

from ttbin.errors import FormatError, UnsupportedError
from ttbin.files import StrPath
from ttbin.formats.flat import map_file
from ttbin.formats.tensorbin.header import Header, Shard, read_header
from ttbin.model.tensor import Shape, TensorSpec
from ttbin.tensors.dtypes import Array, numpy_dtype
from ttbin.tensors.pages import from_pages, paging, round_up
from ttbin.tensors.tiles import tilize, untilize


def read_tensorbin(path: StrPath) -> Array | list[Array]:
    """An array, or for a mesh one for each device in row-major order. Replicas are one and the same array."""
    name = os.fspath(path)
    data = map_file(name)
    header = read_header(data, name)
    distinct = {_content(shard): shard for shard in header.shards}
    if sum(shard.size for shard in distinct.values()) > len(data):
        raise FormatError(f"{name} is damaged: its shards overlap")
    values = {place: _values(data, header, shard, name) for place, shard in distinct.items()}
    arrays = [values[_content(shard)] for shard in header.shards]
    return arrays if math.prod(header.mesh_shape) > 1 else arrays[0]


def _content(shard: Shard) -> tuple[int, int, Shape]:
    return shard.offset, shard.size, shard.shape


def _values(data: memoryview, header: Header, shard: Shard, name: str) -> Array:
    spec, rank = replace(header.spec, shape=shard.shape), max(len(shard.shape), len(header.alignment), 1)
    *outer, width = (1,) * (rank - len(spec.shape)) + spec.shape
    *row_multiples, width_multiple = (1,) * (rank - len(header.alignment)) + header.alignment
    rows = [1]  # with padding: of all outer axes, then of all but the first, ...
    for size, multiple in zip(reversed(outer), reversed(row_multiples), strict=True):
        rows.insert(0, round_up(rows[0] * size, multiple))
    stored = TensorSpec((rows[0], round_up(width, width_multiple)), spec.dtype, spec.tile)
    if shard.size != paging(stored).size or stored.shape != stored.padded_shape:
        raise FormatError(
            f"{name} is damaged: the shard at {shard.coordinate} has {shard.size:,} bytes, "
            f"and {spec} with the alignment {list(header.alignment)} takes {paging(stored).size:,}"
        )
    if not shard.size:
        return np.empty(spec.shape, numpy_dtype(spec.dtype))
    matrix = from_pages(np.frombuffer(data, np.uint8, shard.size, shard.offset), stored)
    if header.transposed_tiles and spec.tile:
        if spec.tile[0] != spec.tile[1]:
            raise UnsupportedError(f"{name} has transposed tiles that are not square, which ttbin cannot read")
        matrix = untilize(tilize(matrix, spec.tile).swapaxes(1, 2), *matrix.shape)
    values = matrix[None, :, :width]
    for size, inner in zip(outer, rows[1:], strict=True):
        values = values[:, : size * inner].reshape(-1, inner, width)
    return np.array(values[:, 0].reshape(spec.shape))
