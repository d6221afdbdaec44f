"""What all attention ops share: softmax(query @ key.T * scale + bias) @ value, in blocks that fit in the cache."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ttbin.kernels import folding, shaping
from ttbin.kernels.tensor import Tensor, apply, constant, maximum, where
from ttbin.ops.arithmetic import arithmetic
from ttbin.ops.call import Call
from ttbin.ops.fidelities import ATTENTION
from ttbin.tensors.pages import ceil_div

_BLOCK_SCORES = 1 << 20
_MOST_BLOCKS = 512  # past this they grow, so that planning stays quick
_BAND_STEPS = 4  # a band's blocks have this many key counts at most: each count needs kernels of its own
_LOWEST = float(np.finfo(np.float32).min)


@dataclass(frozen=True, slots=True)
class Band:
    """A query sees the keys from `behind` places before its own to `ahead` places after it."""

    behind: float = math.inf
    ahead: float = math.inf

    def visible(self, queries: int, keys: int) -> Tensor:
        """[queries, keys], as a view of one row: it depends only on the distance."""
        row, own = np.zeros(queries + keys - 1, bool), queries - 1
        row[int(max(own - self.behind, 0)) : int(min(own + self.ahead + 1, len(row)))] = True
        return constant(row).strided((queries, keys), (-1, 1), own)

    def keys_for(self, queries: slice, keys: int) -> slice:
        """Those that some of the queries see, widened to a few common lengths."""
        step = max(ceil_div(keys, _BAND_STEPS), 128)
        start, stop = max(queries.start - self.behind, 0), min(queries.stop + self.ahead, keys)
        length = min(max(math.ceil((stop - start) / step), 1) * step, keys)
        start = int(min(start, keys - length))
        return slice(start, start + length)


@dataclass(frozen=True, slots=True)
class Scoring:
    """How products become logits. Tensors broadcast against [batch, heads, queries, keys]."""

    scale: float
    bias: Tensor | None = None
    visible: Tensor | None = None
    band: Band | None = None
    sink: Tensor | None = None  # one more logit for each head, which has no value


def in_groups(x: Tensor, groups: int) -> Tensor:
    """[batch, heads or 1, ...] as [batch, groups, heads of a group, ...]. A group shares its keys and values."""
    x = x.reshape(*[1] * (4 - x.ndim), *x.shape)
    return x.reshape(x.shape[0], *((1, 1) if x.shape[1] == 1 else (groups, x.shape[1] // groups)), *x.shape[2:])


def grouped_product(call: Call, a: Tensor, b: Tensor, by_tile: bool = False) -> Tensor:
    """[batch, groups, heads, rows, depth] @ [batch, groups, 1, depth, columns], with no copy of `b` for each head."""
    a, b = ATTENTION.cut(a.astype(b.dtype), b, call.numerics)
    y = arithmetic(call, ATTENTION).matmul(a.reshape(*a.shape[:2], -1, a.shape[-1]), b[:, :, 0], by_tile)
    return y.reshape(*a.shape[:-1], b.shape[-1])


def require_heads(query: Tensor, key: Tensor, value: Tensor) -> None:
    fits = key.shape[:3] == value.shape[:3] and key.size and query.size
    if not (fits and key.shape[0] in (1, query.shape[0]) and query.shape[1] % key.shape[1] == 0):
        shapes = f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
        raise ValueError(f"query, key and value of {shapes} are not [batch, heads, sequence, width] alike")


def _part(x: Tensor, index: tuple[slice, ...]) -> Tensor:
    return x[tuple(slice(None) if size == 1 else part for size, part in zip(x.shape, index, strict=False))]


def logits(call: Call, query: Tensor, key: Tensor, scoring: Scoring, block: tuple[slice, ...]) -> Tensor:
    """For one block of [batch, groups, heads of a group, queries, keys]. `query` and `key` are in groups."""
    groups, keys = key.shape[1], _part(key, (*block[:3], block[4]))
    scores = grouped_product(call, _part(query, block[:4]), keys.swapaxes(-1, -2)) * scoring.scale
    if scoring.bias is not None:
        scores = scores + _part(in_groups(scoring.bias, groups), block)
    for visible in (scoring.visible, scoring.band.visible(query.shape[3], key.shape[3]) if scoring.band else None):
        if visible is not None:
            scores = where(_part(in_groups(visible, groups), block), scores, -math.inf)
    return scores


def _slices(size: int, longest: int) -> Iterator[slice]:
    step = ceil_div(size, ceil_div(size, max(longest, 1)))
    return (slice(start, min(start + step, size)) for start in range(0, size, step))


def _block_slices(query: Tensor, keys: int, banded: bool) -> list[list[slice]]:
    """How the batch, the groups and the queries are cut."""
    batch, groups, heads, queries, _ = query.shape
    room = max(_BLOCK_SCORES, batch * groups * heads * queries * keys // _MOST_BLOCKS) // (heads * keys)
    rows = min(max(room, 32), max(ceil_div(queries, _BAND_STEPS), 128) if banded else queries, queries)
    return [list(_slices(*cut)) for cut in ((batch, room // (rows * groups)), (groups, room // rows), (queries, rows))]


def _joined(blocks: list[Tensor], cuts: list[list[slice]]) -> Tensor:
    for axis, count in zip((3, 1, 0), map(len, reversed(cuts)), strict=True):
        blocks = [shaping.concat(blocks[start : start + count], axis) for start in range(0, len(blocks), count)]
    return blocks[0].reshape(blocks[0].shape[0], -1, *blocks[0].shape[3:])


def attend(call: Call, query: Tensor, key: Tensor, value: Tensor, scoring: Scoring) -> tuple[Tensor, Tensor]:
    """The result, and the logarithm of each row's denominator. A query that sees no key gets zeros."""
    require_heads(query, key, value)
    on, (groups, keys) = arithmetic(call, ATTENTION), key.shape[1:3]
    for mask in (scoring.bias, scoring.visible, scoring.sink):
        if mask is not None:
            mask.broadcast_to((*query.shape[:3], keys))  # refuses one of another shape, which slicing would hide
    query, key, value = (in_groups(x, groups) for x in (query, key, value))
    cuts, results, logarithms = _block_slices(query, keys, scoring.band is not None), [], []
    for users, some_groups, rows in itertools.product(*cuts):
        block = (users, some_groups, slice(None), rows, (scoring.band or Band()).keys_for(rows, keys))
        scores = logits(call, query, key, scoring, block)
        sink = None if scoring.sink is None else _part(in_groups(scoring.sink, groups), block)
        largest = maximum(folding.fold("maximum", scores, -1, keepdims=True), _LOWEST if sink is None else sink)
        weights = on.exp(scores - largest).astype(value.dtype)
        total = folding.fold("add", weights, -1, keepdims=True)
        total = maximum(total if sink is None else total + on.exp(sink - largest), 0.5)
        result = grouped_product(call, weights, _part(value, (*block[:3], block[4])), by_tile=True) / total
        results.append(on.packed(result).astype(call.held(call.result.dtype)))
        logarithms.append(largest + apply("log", total))
    return _joined(results, cuts), _joined(logarithms, cuts)
