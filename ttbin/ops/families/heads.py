"""Ops that split attention heads, join them, and rotate them by position."""

from collections.abc import Sequence

from ttbin.kernels import shaping
from ttbin.kernels.tensor import Tensor, arange
from ttbin.model.attributes import Record
from ttbin.model.tensor import TILE, DType
from ttbin.ops.arithmetic import FLOAT32
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.families.matmul import product
from ttbin.ops.families.normalization import normalized
from ttbin.ops.indices import checked
from ttbin.ops.numerics import Fidelity
from ttbin.ops.signature import Count, Size, Tensor4D
from ttbin.tensors.pages import round_up


def _in_heads(x: Tensor, counts: Sequence[int], groups: int = 1) -> list[Tensor]:
    """Cut the last dimension into parts of so many heads: [..., heads, width]. Each group has a share of every part."""
    if x.shape[-1] % sum(counts) or any(count % groups for count in counts):
        raise ValueError(f"{x.shape[-1]} columns do not make {' + '.join(map(str, counts))} heads")
    heads, parts, start = x.reshape(*x.shape[:-1], groups, sum(counts) // groups, -1), [], 0
    for count in counts:
        parts.append(heads[..., start : start + count // groups, :].reshape(*x.shape[:-1], count, -1))
        start += count // groups
    return parts


@define("ttnn.split_query_key_value_and_split_heads")
def split_heads(
    call: Call,
    x: Tensor,
    key_value: Tensor | None = None,
    *,
    num_heads: Count,
    num_kv_heads: Size | None = None,
    transpose_key: bool,
) -> list[Tensor]:
    """A sharded input has each key and value beside their queries; any other has all queries first."""
    kv_heads = num_kv_heads or num_heads
    if key_value is None:
        parts = _in_heads(x, [num_heads, kv_heads, kv_heads], kv_heads if call.operand(0).memory.shard else 1)
    else:
        parts = _in_heads(x, [num_heads]) + _in_heads(key_value, [kv_heads, kv_heads])
    query, key, value = (part.permute(0, 2, 1, 3) for part in parts)
    return [query, key.swapaxes(2, 3) if transpose_key else key, value]


@define("ttnn.nlp_create_qkv_heads_decode", ignoring=("overlap_qk_coregrid",))
def split_heads_decode(
    call: Call,
    x: Tensor,
    batch_offset: Tensor | None = None,
    *,
    num_heads: Count,
    num_kv_heads: Size | None = None,
    slice_size: Size | None = None,
) -> list[Tensor]:
    if (batch_offset is None) != (slice_size is None):
        raise ValueError("batch_offset and slice_size must be given together")
    users = x.reshape(*x.shape[-2:])
    if batch_offset is not None and slice_size is not None:
        if slice_size > users.shape[0]:
            raise ValueError(f"slice_size is {slice_size}, but there are {users.shape[0]} users")
        first = checked(call, batch_offset.reshape(1), users.shape[0] - slice_size + 1, "batch offset")
        users = shaping.take(users, first + arange(slice_size))
    return _in_heads(users[None], [num_heads, num_kv_heads or num_heads, num_kv_heads or num_heads])


@define("ttnn.concatenate_heads", "ttnn.nlp_concat_heads")
def join_heads(call: Call, x: Tensor4D) -> Tensor:
    rows = x.permute(0, 2, 1, 3)
    joined = rows.reshape(*rows.shape[:2], rows.shape[2] * rows.shape[3])
    return joined[:, None] if call.op.name == "ttnn.nlp_concat_heads" else joined


def _rows_as_declared(call: Call, y: Tensor) -> Tensor:
    """These ops show the padding of their last tile of rows, in some releases. It is zeros here."""
    rows, declared = y.shape[-2], call.result.shape[-2]
    spare = declared - rows if declared == round_up(rows, TILE[0]) else 0
    return shaping.pad(y, [*[(0, 0)] * (y.ndim - 2), (0, spare), (0, 0)])


@define("ttnn.nlp_concat_heads_decode")
def join_heads_decode(call: Call, x: Tensor4D, *, num_heads: Count) -> Tensor:
    steps, users, _, width = x.shape
    return _rows_as_declared(call, x[:, :, :num_heads].reshape(steps, 1, users, num_heads * width))


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Each column turns with the one half a row away."""
    halves, cos, sin = (t.reshape(*t.shape[:-1], 2, -1) for t in (x, cos, sin))
    signs = (arange(2) * 2.0 - 1.0)[:, None]
    return (halves * cos + halves[..., ::-1, :] * signs * sin).reshape(*x.shape)


@define("ttnn.rotary_embedding")
def rotary(call: Call, x: Tensor, cos: Tensor, sin: Tensor, *, token_index: int | None = None) -> Tensor:
    if token_index is not None and not 0 <= token_index < cos.shape[-2]:
        raise ValueError(f"token_index is {token_index}, but the caches have {cos.shape[-2]} rows")
    rows = (0, x.shape[-2]) if token_index is None else (token_index, token_index + 1)
    return _rows_as_declared(call, _rotated(x, cos.narrow(-2, *rows), sin.narrow(-2, *rows)))


@define("ttnn.nlp_create_qkv_heads_decode_norm_rope")
def split_norm_and_rotate(
    call: Call,
    x: Tensor,
    weight: Tensor,
    cos: Tensor,
    sin: Tensor,
    *,
    num_heads: Count,
    num_kv_heads: Count,
    epsilon: float,
) -> list[Tensor]:
    """The libtt fork's. `weight` has a row for each head of queries and of keys, and all turn by one row of angles."""
    heads, value = _in_heads(x.reshape(1, *x.shape[-2:]), [num_heads + num_kv_heads, num_kv_heads])
    scaled = normalized(heads, epsilon, False, FLOAT32) * weight.reshape(*heads.shape[2:])
    turned = _rotated(scaled, cos.reshape(heads.shape[3]), sin.reshape(heads.shape[3]))
    return [turned[:, :, :num_heads], turned[:, :, num_heads:], value]


@define("ttnn.rotary_embedding_llama")
def rotary_by_matrix(
    call: Call,
    x: Tensor,
    cos: Tensor,
    sin: Tensor,
    rotation: Tensor,
    *,
    is_decode_mode: bool = False,
    compute_config: Record | None = None,
) -> Tensor:
    """`rotation` is one tile, which turns every 32 columns. In decode mode, a user's heads share one row of angles."""
    side, width = TILE[1], x.shape[-1]
    tiles = shaping.pad(x.reshape(-1, width), [(0, 0), (0, -width % side)]).reshape(-1, side)
    turned = product(call, tiles, rotation.reshape(-1, side)[:side], Fidelity(4).overridden_by(compute_config))
    turned = call.rounded(turned, DType.BFLOAT16).reshape(*x.shape[:-1], -1)[..., :width]
    cos, sin = (angles.narrow(-2, 0, 1 if is_decode_mode else x.shape[-2]) for angles in (cos, sin))
    return x * cos + turned * sin
