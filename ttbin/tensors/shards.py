"""Which buffer holds a tensor, and which core holds which of its pages."""

import math

import numpy as np

from ttbin.model.metal import BufferConfig, Sharding
from ttbin.model.tensor import MemoryLayout, Shape, TensorSpec
from ttbin.tensors.dtypes import Array
from ttbin.tensors.pages import ceil_div, paging


def buffer_config(spec: TensorSpec) -> BufferConfig:
    pages, shard = paging(spec), spec.memory.shard
    if shard is None:
        return BufferConfig(spec.memory.buffer_type, pages.size, pages.page_size)
    if spec.memory.layout is MemoryLayout.ND_SHARDED:
        rank = max(len(pages.padded_shape), len(shard.shape), 2)
        tensor_pages = _in_pages(pages.padded_shape, pages.page_shape, rank)
    else:
        rank, tensor_pages = 2, pages.grid
    shard_pages = _in_pages(shard.shape, pages.page_shape, rank)
    sharding = Sharding(shard.cores, tensor_pages, shard_pages, shard.orientation, spec.memory.layout, pages.page_shape)
    return BufferConfig(spec.memory.buffer_type, pages.size, pages.page_size, sharding)


def locate_pages(sharding: Sharding) -> tuple[Array, Array]:
    """For each page in logical order: its core's place in `core_positions()`, and its place in that core."""
    shard = within = np.zeros(1, np.int64)
    for pages, each, shards in zip(sharding.tensor_pages, sharding.shard_pages, sharding.shard_grid, strict=True):
        along, inside = np.divmod(np.arange(pages), each)
        shard, within = np.add.outer(shard * shards, along).ravel(), np.add.outer(within * each, inside).ravel()
    turn, core = np.divmod(shard, sharding.cores.num_cores)
    return core, turn * math.prod(sharding.shard_pages) + within


def _in_pages(shape: Shape, page_shape: tuple[int, int], rank: int) -> Shape:
    *outer, height, width = (1,) * (rank - len(shape)) + shape
    return (*outer, ceil_div(height, page_shape[0]), ceil_div(width, page_shape[1]))
