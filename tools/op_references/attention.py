"""Attention, its heads and its rotations."""

import math

import torch
from torch.nn import functional

from tools.op_references.recorder import normal

Q, K, V = normal(2, 4, 6, 8), normal(2, 2, 6, 8), normal(2, 2, 6, 8, seed=1)
BEHIND = torch.arange(6)[:, None] - torch.arange(6)
TABLE = torch.tensor([[4, 0, 2], [5, 3, 1]])
SINK = normal(4) * 4


def attention(q, k, v, mask=None, scale=None, sink=None):
    """A sink is one more key, whose logit comes from the mask and whose value is zero."""
    if sink is not None:
        k, v = (functional.pad(x, (0, 0, 0, 1)) for x in (k, v))
        mask = torch.where(mask, 0.0, -math.inf).expand(*q.shape[:3], -1)
        mask = torch.cat([mask, sink.reshape(-1, 1, 1).expand(*q.shape[:3], 1)], -1)
    return functional.scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)


def paged(cache):
    """As blocks of two keys, placed as TABLE says."""
    blocks = cache.unflatten(2, (3, 2)).transpose(1, 2).flatten(0, 1)
    return blocks[TABLE.flatten().argsort()]


def record(case):
    _prefill(case)
    _decode(case)
    _training(case)
    _heads(case)
    _rotations(case)


def _prefill(case):
    name, mask = "scaled_dot_product_attention", normal(1, 4, 6, 6)
    case(name, [Q, K, V], attention(Q, K, V, BEHIND >= 0), narrow=True)
    case(name, [Q, K, V, mask], attention(Q, K, V, mask, 0.25), is_causal=False, scale=0.25)
    case(name, [Q, K, V], attention(Q, K, V, (BEHIND >= 0) & (BEHIND < 3)), sliding_window_size=3)
    case(name, [Q, K, V], attention(Q, K, V, BEHIND.abs() <= 2), is_causal=False, sliding_window_size=4)
    sunk = attention(Q, K, V, BEHIND >= 0, 0.25, SINK * 0.25)
    case(name, [Q, K, V, None, SINK.reshape(1, 4, 1, 1)], sunk, scale=0.25)
    latent = K[:, :1]
    case("flash_mla_prefill", [Q, latent], attention(Q, latent, latent[..., :4], BEHIND >= 0), head_dim_v=4)
    chunk = attention(Q[:, :, 2:4], K, V, BEHIND[2:4] >= 0)
    case("chunked_scaled_dot_product_attention", [Q[:, :, 2:4], paged(K), paged(V), TABLE, torch.tensor([2])], chunk)
    q, k, gates = Q[:1, :, :3], K[:1, :1], normal(1, 4, 3, 1)
    scores = ((q @ k.mT).relu() * gates).sum(1, keepdim=True).masked_fill(BEHIND[2:5] < 0, -math.inf)
    case("indexer_score_dsa", [q, k, gates], scores, chunk_start_idx=2)


def _decode(case):
    def decoded(k, v, mask, scale=None, sink=None):
        return attention(Q[:, :, :1], k, v, mask, scale, sink).permute(2, 0, 1, 3)

    name, q, positions = "scaled_dot_product_attention_decode", Q[None, :, :, 0], torch.tensor([4, 1])
    behind, mask = BEHIND[positions][:, None, None], normal(2, 1, 4, 6)
    case(name, [q, K, V, None, positions], decoded(K, V, behind >= 0), narrow=True)
    case(name, [q, K, V, mask], decoded(K, V, mask.transpose(1, 2) * 0.25, 0.25), is_causal=False, scale=0.25)
    windowed = decoded(K, V, (behind >= 0) & (behind < 3), 0.25, SINK * 0.25)
    sink = functional.pad(SINK[:, None], (0, 31))
    case(name, [q, K, V, None, positions, sink], windowed, scale=0.25, sliding_window_size=3)
    unused = TABLE.where(torch.arange(3) * 2 <= positions[:, None], -1)
    case(f"paged_{name}", [q, paged(K), paged(V), unused, None, positions], decoded(K, V, behind >= 0), narrow=True)
    latent = K[:, :1]
    expected = decoded(latent, latent[..., :4], behind >= 0)
    operands = [q, paged(latent), None, TABLE, None, positions]
    case("paged_flash_multi_latent_attention_decode", operands, expected, head_dim_v=4)


def _training(case):
    gradient, bias = normal(2, 4, 6, 8, seed=2), normal(1, 1, 6, 6)
    for mask_type, mask in (("causal", torch.where(BEHIND >= 0, 0.0, -math.inf).double()), ("arbitrary", bias)):
        inputs = [x.clone().requires_grad_() for x in (Q, K, V)]
        y, given = attention(*inputs, mask), [mask] * (mask_type == "arbitrary")
        scores = Q @ K.repeat_interleave(2, 1).mT / math.sqrt(8) + mask
        logarithm = scores.logsumexp(-1, keepdim=True).expand(-1, -1, -1, 32)
        case("sdpa_fw", [Q, K, V, *given], [y, logarithm], mask_type=mask_type, return_intermediates=True)
        gradients = torch.autograd.grad(y, inputs, gradient)
        case("sdpa_bw", [gradient, y, Q, K, V, logarithm, *given], gradients, mask_type=mask_type)


def _heads(case):
    q, k, v = (x.transpose(1, 2).flatten(2) for x in (Q, K, V))
    name, counts = "split_query_key_value_and_split_heads", {"num_heads": 4, "num_kv_heads": 2}
    case(name, [torch.cat([q, k, v], -1)], [Q, K.mT, V], transpose_key=True, **counts)
    case(name, [q, torch.cat([k, v], -1)], [Q, K, V], transpose_key=False, **counts)
    case("concatenate_heads", [Q], q)
    case("nlp_concat_heads", [Q], q[:, None])
    users, heads = torch.cat([q, k, v], -1)[:1, None], [x[:1].transpose(1, 2) for x in (Q, K, V)]
    case("nlp_create_qkv_heads_decode", [users], heads, **counts)
    case("nlp_create_qkv_heads_decode", [users, torch.tensor([3])], [x[:, 3:5] for x in heads], slice_size=2, **counts)
    case("nlp_concat_heads_decode", [heads[0]], functional.pad(q[:1, None, :, :8], (0, 0, 0, 26)), num_heads=1)


def _rotations(case):
    def rotated(x, cos, sin):
        low, high = x.chunk(2, -1)
        return x * cos + torch.cat([-high, low], -1) * sin

    cos, sin = normal(1, 1, 9, 8), normal(1, 1, 9, 8, seed=1)
    case("rotary_embedding", [K, cos, sin], rotated(K, cos[:, :, :6], sin[:, :, :6]), narrow=True)
    case("rotary_embedding", [K, cos, sin], rotated(K, cos[:, :, 7], sin[:, :, 7]), token_index=7)
    users, weight = normal(1, 1, 3, 64), normal(6, 8)
    heads = users.reshape(1, 3, 8, 8)
    turned = rotated(functional.rms_norm(heads[:, :, :6], [8], eps=0.5) * weight, cos[0, 0, 0], sin[0, 0, 0])
    operands, results = [users, weight, cos[:, :, :1], sin[:, :, :1]], [*turned.split([4, 2], 2), heads[:, :, 6:]]
    case(
        "nlp_create_qkv_heads_decode_norm_rope",
        operands,
        results,
        narrow=True,
        num_heads=4,
        num_kv_heads=2,
        epsilon=0.5,
    )
    # Llama's rotation is a complex product on neighbouring pairs.
    x, matrix = normal(1, 2, 3, 64), torch.block_diag(*[torch.tensor([[0.0, 1], [-1, 0]])] * 16)[None, None]
    for decode, angles in ((False, normal(1, 1, 3, 32)), (True, normal(1, 2, 1, 32))):
        y = torch.view_as_real(torch.view_as_complex(x.unflatten(-1, (32, 2))) * (angles * 1j).exp()).flatten(-2)
        cos, sin = (part.repeat_interleave(2, -1) for part in (angles.cos(), angles.sin()))
        case("rotary_embedding_llama", [x, cos, sin, matrix], y, is_decode_mode=decode)
