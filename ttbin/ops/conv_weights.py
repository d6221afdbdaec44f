"""The forms that a convolution's weights take. The plain one is [filters, channels of a group, *window]."""

import math
from collections.abc import Sequence

from ttbin.kernels import shaping
from ttbin.kernels.tensor import Tensor, arange, where
from ttbin.model.tensor import Shape


def padded_to(x: Tensor, shape: Shape) -> Tensor:
    if len(shape) != x.ndim or any(wanted < size for size, wanted in zip(x.shape, shape, strict=True)):
        raise ValueError(f"values of shape {list(x.shape)} do not fit in {list(shape)}")
    return shaping.pad(x, [(0, wanted - size) for size, wanted in zip(x.shape, shape, strict=True)])


def as_matrix(weight: Tensor, shape: Shape) -> Tensor:
    """[filters, channels, *window] as a column for each filter, with a padded run of channels for each tap.

    That is the device's form for an ungrouped, height-sharded convolution. Here it serves for all of them.
    """
    filters, channels, *window = weight.shape
    taps, (rows, columns) = math.prod(window), (1, 1, *shape)[-2:]
    by_tap = padded_to(weight.reshape(filters, channels, taps).permute(2, 1, 0), (taps, rows // taps, columns))
    return padded_to(by_tap.reshape(-1, columns), (rows, columns)).reshape(*shape)


def from_matrix(matrix: Tensor, shape: Shape) -> Tensor:
    filters, channels, *window = shape
    taps, (rows, columns) = math.prod(window), (1, 1, *matrix.shape)[-2:]
    if matrix.size != rows * columns or rows < taps * channels or columns < filters:
        raise ValueError(f"a weight of shape {list(matrix.shape)} is neither {list(shape)} nor prepared from that")
    by_tap = matrix.reshape(rows, columns)[: rows - rows % taps].reshape(taps, -1, columns)
    return by_tap[:, :channels, :filters].permute(2, 1, 0).reshape(*shape)


def filters_first(weight: Tensor, groups: int) -> Tensor:
    """A transposed convolution's [channels, filters / groups, ...] as [filters, channels / groups, ...]."""
    channels, group_filters, *window = weight.shape
    grouped = weight.reshape(groups, channels // groups, group_filters, *window)
    return grouped.swapaxes(1, 2).reshape(groups * group_filters, channels // groups, *window)


def block_diagonal(by_group: Tensor) -> Tensor:
    """[..., groups, filters, channels, taps] as [..., all filters, all channels, taps], with zeros between groups."""
    *outer, groups, filters, channels, taps = by_group.shape
    if groups > 1:
        same = arange(groups).reshape(-1, 1, 1, 1, 1).equals(arange(groups).reshape(-1, 1, 1))
        by_group = where(same, by_group[..., None, :, :], 0)
    return by_group.reshape(*outer, groups * filters, groups * channels, taps)


def _channel_block(block: object, taps: int, channels: int) -> int:
    """How many channels conv3d keeps together in its weights. ttnn's default is the fewest that fill whole tiles."""
    if not isinstance(block, int) or block == 0:
        block = min(math.lcm(16, 32 // math.gcd(taps, 32)), channels)
    if block < 1 or channels % block:
        raise ValueError(f"c_in_block = {block} does not divide {channels} channels")
    return block


def as_channel_blocks(weight: Tensor, groups: int, block: int, alignment: int) -> Tensor:
    """conv3d's form: a column for each filter, whose rows are [blocks, taps, channels of a block]."""
    filters, group_channels, *window = weight.shape
    taps, channels = math.prod(window), group_channels * groups
    channels += -channels % alignment
    dense = padded_to(block_diagonal(weight.reshape(groups, -1, group_channels, taps)), (filters, channels, taps))
    blocks = dense.reshape(filters, -1, _channel_block(block, taps, channels), taps)
    return blocks.permute(1, 3, 2, 0).reshape(-1, filters)


def from_channel_blocks(matrix: Tensor, window: Sequence[int], block: object) -> Tensor:
    """As one group, with any padding channels."""
    taps, (rows, filters) = math.prod(window), matrix.shape
    blocks = matrix.reshape(-1, taps, _channel_block(block, taps, rows // taps), filters)
    return blocks.permute(3, 0, 2, 1).reshape(filters, -1, *window)
