"""Attention: prefill, decode, paged and latent, and its backward pass."""

import math
from typing import Literal

from ttbin.kernels import folding, shaping
from ttbin.kernels.tensor import Tensor, apply, arange, full, maximum, where
from ttbin.model.tensor import DType
from ttbin.ops.attending import Band, Scoring, attend, grouped_product, in_groups, logits, require_heads
from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import define
from ttbin.ops.indices import checked
from ttbin.ops.signature import Count, Size, Slot4D, Tensor4D

_TUNING = ("program_config", "core_grid")
MaskType = Literal["none", "causal", "arbitrary"]


def _scale(query: Tensor, scale: float | None) -> float:
    return query.shape[-1] ** -0.5 if scale is None else scale


def _sink_logits(sink: Tensor | None, heads: int, scale: float) -> Tensor | None:
    """The device scales a sink as it does a product. Decode has each in the first column of a row."""
    if sink is None:
        return None
    column = sink[:heads, 0] if sink.ndim == 2 and sink.size > heads else sink
    return column.reshape(1, heads, 1, 1) * scale


def _band(is_causal: bool, window: int | None) -> Band | None:
    if not window:
        return Band(ahead=0) if is_causal else None
    return Band(window - 1, 0) if is_causal else Band(window // 2, window // 2)


@define("ttnn.scaled_dot_product_attention", ignoring=_TUNING)
def prefill(
    call: Call,
    query: Tensor4D,
    key: Tensor4D,
    value: Tensor4D,
    mask: Tensor | None = None,
    sink: Tensor | None = None,
    *,
    is_causal: bool = True,
    scale: float | None = None,
    sliding_window_size: Size | None = None,
) -> Tensor:
    scale, band = _scale(query, scale), _band(is_causal, sliding_window_size)
    scoring = Scoring(scale, mask, None, band, _sink_logits(sink, query.shape[1], scale))
    return attend(call, query, key, value, scoring)[0]


@define("ttnn.flash_mla_prefill")
def latent_prefill(
    call: Call,
    query: Tensor4D,
    key: Tensor4D,
    value: Tensor4D | None = None,
    mask: Tensor | None = None,
    *,
    head_dim_v: Count,
    is_causal: bool = True,
    scale: float | None = None,
) -> Tensor:
    value = (key if value is None else value)[..., :head_dim_v]
    return prefill(call, query, key, value, mask, is_causal=is_causal, scale=scale)


def _last_keys(call: Call, positions: Tensor | None, is_causal: bool, users: int, keys: int) -> Tensor:
    """The last key that each user sees, as [users, 1]. A position of -1 marks a user who is skipped."""
    if positions is None or not is_causal:
        return full((users, 1), keys - 1, DType.INT32)
    return checked(call, positions.astype(DType.INT32).reshape(-1)[:users], keys, "position", -1).reshape(users, 1)


def _decode(
    call: Call,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    last: Tensor,
    mask: Tensor | None,
    sink: Tensor | None,
    scale: float | None,
    window: int | None,
) -> Tensor:
    """`query` is [1, users, heads, width]. Unlike prefill, the device scales the mask too."""
    _, users, heads, width = query.shape
    scale, behind = _scale(query, scale), (last - arange(key.shape[2]))[:, None, None]
    visible = (behind >= 0) & (behind < window) if window else behind >= 0
    bias = None if mask is None else mask.reshape(mask.shape[0], -1, 1, mask.shape[-1])[:, :heads] * scale
    scoring = Scoring(scale, bias, visible, None, _sink_logits(sink, heads, scale))
    return attend(call, query.reshape(users, heads, 1, width), key, value, scoring)[0].reshape(1, users, heads, -1)


@define("ttnn.scaled_dot_product_attention_decode", ignoring=_TUNING)
def decode(
    call: Call,
    query: Tensor4D,
    key: Tensor4D,
    value: Tensor4D,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    sink: Tensor | None = None,
    *,
    is_causal: bool = True,
    scale: float | None = None,
    sliding_window_size: Size | None = None,
) -> Tensor:
    last = _last_keys(call, positions, is_causal, query.shape[1], key.shape[2])
    return _decode(call, query, key, value, last, mask, sink, scale, sliding_window_size)


def _unpaged(call: Call, table: Tensor, last: Tensor, *caches: Tensor) -> list[Tensor]:
    """Caches of [blocks, heads, block, width] as [users, heads, keys, width]. Pages past `last` may be any number."""
    users, (blocks, heads, block, _) = last.shape[0], caches[0].shape
    table = table[:users].astype(DType.INT32)
    pages = checked(call, where(arange(table.shape[1]) * block <= last, table, 0), blocks, "page")
    rows = pages[:, None] * heads + arange(heads)[:, None]
    return [
        shaping.take(cache.reshape(blocks * heads, block, -1), rows).reshape(users, heads, -1, cache.shape[3])
        for cache in caches
    ]


@define(
    "ttnn.paged_scaled_dot_product_attention_decode", "ttnn.paged_flash_multi_latent_attention_decode", ignoring=_TUNING
)
def paged_decode(
    call: Call,
    query: Tensor4D,
    key: Tensor4D,
    value: Tensor4D | None,
    table: Tensor,
    mask: Tensor | None = None,
    positions: Tensor | None = None,
    sink: Tensor | None = None,
    *,
    head_dim_v: Count | None = None,
    is_causal: bool = True,
    scale: float | None = None,
    sliding_window_size: Size | None = None,
) -> Tensor:
    last = _last_keys(call, positions, is_causal, query.shape[1], table.shape[1] * key.shape[2])
    caches = _unpaged(call, table, last, key, *([] if value is None else [value]))
    return _decode(call, query, caches[0], caches[-1][..., :head_dim_v], last, mask, sink, scale, sliding_window_size)


@define("ttnn.chunked_scaled_dot_product_attention", ignoring=_TUNING)
def chunked_prefill(
    call: Call,
    query: Tensor4D,
    key: Tensor4D,
    value: Tensor4D,
    table: Tensor,
    start: Tensor,
    *,
    scale: float | None = None,
) -> Tensor:
    users, _, queries, _ = query.shape
    keys = table.shape[1] * key.shape[2]
    own = checked(call, start.reshape(1), keys - queries + 1, "chunk start") + arange(queries)
    key, value = _unpaged(call, table, own[-1:].broadcast_to((users, 1)), key, value)
    return attend(call, query, key, value, Scoring(_scale(query, scale), visible=arange(keys) <= own[:, None]))[0]


def _training_scoring(query: Tensor, mask: Tensor | None, mask_type: str, dropout_probability: float) -> Scoring:
    if dropout_probability:
        raise ValueError("dropout_probability must be 0: tt-metal refuses any other too")
    if mask is not None and mask_type != "arbitrary":
        raise ValueError(f"it has a mask, so mask_type must be arbitrary, not {mask_type}")
    return Scoring(_scale(query, None), mask, band=_band(mask_type == "causal", None))


@define("ttnn.sdpa_fw")
def forward(
    call: Call,
    query: Tensor4D,
    key: Tensor4D,
    value: Tensor4D,
    mask: Tensor | None = None,
    *,
    mask_type: MaskType = "causal",
    dropout_probability: float = 0.0,
    return_intermediates: bool = False,
) -> list[Tensor]:
    y, logarithm = attend(call, query, key, value, _training_scoring(query, mask, mask_type, dropout_probability))
    if not return_intermediates:
        return [y]
    return [y, logarithm.broadcast_to((*y.shape[:3], call.op.results[-1].shape[-1]))]


@define("ttnn.sdpa_bw")
def backward(
    call: Call,
    gradient: Tensor4D,
    output: Tensor4D,
    query: Tensor4D,
    key: Tensor4D,
    value: Tensor4D,
    logarithm: Tensor4D,
    mask: Tensor | None = None,
    *,
    mask_type: MaskType = "arbitrary",
    dropout_probability: float = 0.0,
) -> list[Tensor]:
    require_heads(query, key, value)
    scoring = _training_scoring(query, mask, mask_type, dropout_probability)
    dy, y, q, k, v, logarithm = (in_groups(x, key.shape[1]) for x in (gradient, output, query, key, value, logarithm))

    def over_queries(weights: Tensor, x: Tensor) -> Tensor:
        """Summed over the queries of all the heads that share a key."""
        weights, x = (t.reshape(*t.shape[:2], 1, -1, t.shape[-1]) for t in (weights, x))
        return grouped_product(call, weights.swapaxes(-1, -2), x)[:, :, 0]

    weights = apply("exp", logits(call, q, k, scoring, (slice(None),) * 5) - logarithm[..., :1])
    slopes = grouped_product(call, dy, v.swapaxes(-1, -2)) - folding.fold("add", dy * y, -1, keepdims=True)
    ds = weights * slopes * scoring.scale
    return [grouped_product(call, ds, k).reshape(*query.shape), over_queries(ds, q), over_queries(weights, dy)]


@define("ttnn.indexer_score_dsa", whole_mesh=True)
def indexer_scores(
    call: Call,
    query: Slot4D,
    key: Slot4D,
    gates: Slot4D,
    *,
    chunk_start_idx: Size = 0,
    cluster_axis: Literal[0, 1] | None = None,
) -> list[Slot]:
    """Each device along `cluster_axis`, or else each of the mesh, holds the next stretch of the queries."""
    shards = []
    for device in range(call.devices):
        q, k = query.on(device), key.on(device)
        require_heads(q, k, k)
        products = grouped_product(call, in_groups(q, 1), in_groups(k, 1).swapaxes(-1, -2))[:, 0]
        scores = folding.fold("add", maximum(products, 0) * gates.on(device), 1, keepdims=True)
        rank = device if cluster_axis is None else divmod(device, call.context.mesh_shape[1])[cluster_axis]
        visible = Band(ahead=chunk_start_idx + rank * q.shape[2]).visible(q.shape[2], k.shape[2])
        shards.append(where(visible, scores, -math.inf))
    return [call.result_slot(shards)]
