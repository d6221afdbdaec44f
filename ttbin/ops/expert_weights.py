"""The layout in which the fused expert kernels read their weights: [cores, layers, experts, groups, rows, 128].

Cores form a ring, and each has some tile columns. Gate and up alternate tile by tile. The down projection's rows come
in the order in which the ring brings them to a core. A bias is one more tile of rows.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from ttbin.kernels.folding import fold
from ttbin.kernels.shaping import concat, pad, stack
from ttbin.kernels.tensor import Tensor
from ttbin.model.tensor import TILE, Shape

MOST_CORES = 64  # a chip has one for each DRAM bank: 12 at most
_TILE = TILE[0]
_GROUP = 4 * _TILE
Projection = tuple[Tensor, Tensor | None]  # [experts, inputs, outputs], and a bias of [experts, 1, outputs]


def _spans(tiles: Sequence[int]) -> list[slice]:
    ends = [_TILE * end for end in itertools.accumulate(tiles, initial=0)]
    return [slice(*pair) for pair in itertools.pairwise(ends)]


def _spread(tiles: int, cores: int) -> list[int]:
    each, extra = divmod(tiles, cores)
    return [each + (core * extra % cores < extra) for core in range(cores)]


def _in_groups(columns: Tensor, packed: Shape) -> Tensor:
    """One core's [layers, experts, rows, columns], padded and cut to its part of `packed`."""
    *_, groups, rows, _ = packed
    padded = pad(columns, [(0, 0), (0, 0), (0, rows - columns.shape[2]), (0, groups * _GROUP - columns.shape[3])])
    return padded.reshape(*columns.shape[:2], rows, groups, _GROUP).swapaxes(2, 3)


def _side_by_side(groups: Tensor) -> Tensor:
    """One core's [experts, groups, rows, 128] as [experts, rows, columns]."""
    return groups.swapaxes(1, 2).reshape(groups.shape[0], groups.shape[2], -1)


def _with_bias(weight: Tensor, bias: Tensor | None) -> Tensor:
    if bias is None:
        return weight
    return concat([weight, bias.astype(weight.dtype).reshape(*weight.shape[:2], 1, weight.shape[3])], 2)


def _without_bias(rows: Tensor, depth: int, has_bias: bool) -> Projection:
    """The kernel multiplies the bias's tile by ones, which adds up its rows."""
    if rows.shape[1] < depth + _TILE * has_bias:
        raise ValueError(f"its weights have {rows.shape[1]} rows, not {depth + _TILE * has_bias}")
    return rows[:, :depth], fold("add", rows[:, depth : depth + _TILE], 1, keepdims=True) if has_bias else None


@dataclass(frozen=True, slots=True)
class Ring:
    inner: Sequence[slice]  # each core's columns of gate and up
    outer: Sequence[slice]  # and of down

    @staticmethod
    def balanced(cores: int, hidden: int, intermediate: int) -> "Ring":
        """`moe_compute`'s. Where it evens things out, a core with more of one has less of the other."""
        if not 0 < cores <= MOST_CORES:
            raise ValueError(f"its weights are packed for {cores:,} cores, but a ring has from 1 to {MOST_CORES}")
        if hidden % _TILE or intermediate % _TILE:
            raise ValueError(f"its sizes {hidden} and {intermediate} are not whole tiles")
        inner, outer = _spread(intermediate // _TILE, cores), _spread(hidden // _TILE, cores)
        if sum(inner) % cores + sum(outer) % cores == cores:
            outer = [min(outer) + (tiles == min(inner)) for tiles in inner]
        return Ring(_spans(inner), _spans(outer))

    @staticmethod
    def of_gpt() -> "Ring":
        """`moe_gpt`'s, which is fixed: 2880 columns on 12 cores."""
        return Ring(*[_spans((8, 8, 7, 7) * 3)] * 2)

    def _arrivals(self, core: int) -> list[slice]:
        return [self.inner[(core - step) % len(self.inner)] for step in range(len(self.inner))]

    def _check(self, packed: Tensor) -> None:
        if packed.ndim != 6 or (packed.shape[0], packed.shape[-1]) != (len(self.inner), _GROUP):
            raise ValueError(f"{list(packed.shape)} is not the shape of weights packed for {len(self.inner)} cores")

    def pack_gate_up(self, weights: Sequence[Tensor], biases: Sequence[Tensor | None], packed: Shape) -> Tensor:
        both = [_with_bias(weight, bias) for weight, bias in zip(weights, biases, strict=True)]
        leading = both[0].shape[:3]
        alternating = stack([each.reshape(*leading, -1, _TILE) for each in both], 4).reshape(*leading, -1)
        return stack([_in_groups(alternating[..., 2 * own.start : 2 * own.stop], packed) for own in self.inner], 0)

    def pack_down(self, weight: Tensor, bias: Tensor | None, packed: Shape) -> Tensor:
        rows, bias_row = _with_bias(weight, bias), slice(weight.shape[2], None)
        by_core = [
            concat([rows[:, :, span, own] for span in (*self._arrivals(core), bias_row)], 2)
            for core, own in enumerate(self.outer)
        ]
        return stack([_in_groups(columns, packed) for columns in by_core], 0)

    def unpack_gate_up(self, packed: Tensor, layer: int, has_bias: bool) -> list[Projection]:
        self._check(packed)
        parts = [
            _side_by_side(packed[core, layer])[..., : 2 * (own.stop - own.start)] for core, own in enumerate(self.inner)
        ]
        experts, rows = parts[0].shape[:2]
        pairs = concat(parts, 2).reshape(experts, rows, -1, 2, _TILE)
        both = [pairs[:, :, :, which].reshape(experts, rows, -1) for which in (0, 1)]
        return [_without_bias(each, self.outer[-1].stop, has_bias) for each in both]

    def unpack_down(self, packed: Tensor, layer: int, has_bias: bool) -> Projection:
        self._check(packed)
        depth, parts = self.inner[-1].stop, []
        for core, own in enumerate(self.outer):
            rows, arrivals = _side_by_side(packed[core, layer])[..., : own.stop - own.start], self._arrivals(core)
            places = _spans([(span.stop - span.start) // _TILE for span in arrivals])
            in_order = [places[(core - source) % len(places)] for source in range(len(places))]
            parts.append(concat([rows[:, span] for span in (*in_order, slice(depth, None))], 1))
        return _without_bias(concat(parts, 2), depth, has_bias)
