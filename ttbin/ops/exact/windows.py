"""A convolution as the product that the chip makes of it. The order of its depth decides which terms meet."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ttbin.kernels import shaping
from ttbin.kernels.specs import SLICE
from ttbin.kernels.tensor import Tensor
from ttbin.ops.arithmetic import Sweep
from ttbin.ops.conv_weights import block_diagonal
from ttbin.ops.exact.blocking import Blocks
from ttbin.tensors.pages import ceil_div


class Unrolled(NamedTuple):
    patches: Tensor  # [bundles, positions, depth]
    weights: Tensor  # [bundles, depth, filters of a bundle]
    run: int
    blocks: Blocks
    shape: tuple[int, ...]  # of the result


def _bundled(weight: Tensor, groups: int) -> Tensor:
    """[bundles, filters, channels, taps]. The chip has zeros between all groups; these keep them within a tile."""
    filters, channels, *window = weight.shape
    size = SLICE // math.gcd(channels, SLICE)
    if groups % size:
        size = max(size for size in range(1, SLICE + 1) if groups % size == 0)
    return block_diagonal(weight.reshape(groups // size, size, filters // groups, channels, math.prod(window)))


def _taps_per_block(window: Sequence[int], blocks: Blocks) -> int:
    """One row of the window, unless ttnn's blocks hold all of it."""
    taps, channels = math.prod(window), blocks.window_channels
    return taps if channels and blocks.tiles * SLICE >= taps * channels else window[-1]


def unrolled(x: Tensor, weight: Tensor, sweep: Sweep, blocks: Blocks) -> Unrolled:
    """A block has some taps of one core's channels. The cores take turns before the next taps come."""
    window, weight = weight.shape[2:], _bundled(weight, sweep.groups)
    bundles, filters, channels, _ = weight.shape
    width = blocks.window_channels if blocks.window_channels and bundles == 1 else channels
    extra, cores, taps = -channels % width, ceil_div(channels, width), _taps_per_block(window, blocks)
    image = shaping.pad(x, [(0, 0), *sweep.padding, (0, extra)]).contiguous()
    patches = shaping.windows(image, window, sweep.stride, sweep.dilation)
    positions = patches.shape[: x.ndim - 1]
    patches = patches.reshape(math.prod(positions), -1, taps, bundles, cores, width).permute(3, 0, 1, 4, 2, 5)
    weight = shaping.pad(weight, [(0, 0), (0, 0), (0, extra), (0, 0)]).reshape(bundles, filters, cores, width, -1, taps)
    return Unrolled(
        patches.reshape(bundles, math.prod(positions), -1),
        weight.permute(0, 4, 2, 5, 3, 1).reshape(bundles, -1, filters),
        taps * width if width % SLICE else width,
        blocks._replace(tiles=ceil_div(taps * width, SLICE)) if blocks.window_channels else blocks,
        (*positions, bundles * filters),
    )
