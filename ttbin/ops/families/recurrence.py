"""The libtt fork's ops for gated DeltaNet layers. A pool has a state in each slot; slot 0 is never written."""

import math

import numpy as np

from ttbin.kernels import folding, shaping
from ttbin.kernels.tensor import Tensor, apply, where
from ttbin.model.tensor import DType
from ttbin.ops.call import Call, Slot, on_each_device
from ttbin.ops.definition import define
from ttbin.ops.functions import rsqrt, sigmoid, silu, softplus
from ttbin.ops.indices import checked
from ttbin.ops.signature import Slot4D, Tensor4D
from ttbin.tensors.dtypes import Array

_NORM_EPSILON = 1e-6
_CHUNK = 32  # tokens


def _recalled(call: Call, pool: Tensor, slots: Tensor, has_state: Tensor) -> Tensor:
    states = shaping.take(pool, checked(call, slots, pool.shape[0], "slot"))
    return where(has_state.reshape(-1, *[1] * (pool.ndim - 1)), states, 0.0)


def _stored(call: Call, pool: Tensor, slots: Tensor, states: Tensor) -> Tensor:
    if states.shape != (slots.size, *pool.shape[1:]):
        raise ValueError(f"cannot write {list(states.shape)} into {slots.size} slots of {list(pool.shape)}")
    slots, width = checked(call, slots, pool.shape[0], "slot").reshape(1, -1), math.prod(pool.shape[1:])
    rows = pool.reshape(1, -1, width), where(slots, slots, -1), states.reshape(1, -1, width)
    return shaping.scatter(None, *rows).reshape(*pool.shape)


@define("ttnn.state_pool_update", whole_mesh=True)
def update_pool(call: Call, pool: Slot, slots: Slot, states: Slot) -> list[Slot]:
    pool.shards = on_each_device(lambda *tensors: [_stored(call, *tensors)], pool, slots, states)[0].shards
    return []


@define("ttnn.causal_conv1d_update", whole_mesh=True)
def convolve_step(call: Call, pool: Slot, x: Slot, weight: Slot, slots: Slot, has_state: Slot) -> list[Slot]:
    """A state is each channel's last inputs: [channels, taps - 1]."""

    def step(pool: Tensor, x: Tensor, weight: Tensor, slots: Tensor, has_state: Tensor) -> list[Tensor]:
        window = shaping.concat([_recalled(call, pool, slots, has_state), x[..., None]], -1)
        y = silu(folding.fold("add", window * weight, -1, in_order=True))
        return [_stored(call, pool, slots, window[..., 1:]), y]

    updated, y = on_each_device(step, pool, x, weight, slots, has_state)
    pool.shards = updated.shards
    return [call.result_slot(y.shards)]


def _for_each_head(x: Tensor, heads: int, axis: int) -> Tensor:
    """A head of queries or keys serves a group of value heads."""
    if not x.shape[axis] or heads % x.shape[axis]:
        raise ValueError(f"{x.shape[axis]} heads of queries and keys do not suit {heads} heads of values")
    return shaping.repeat(x, heads // x.shape[axis], axis)


@define("ttnn.gated_delta_decode", whole_mesh=True)
def decode_step(
    call: Call, pool: Slot4D, mixed: Slot, b: Slot, a: Slot, log_rate: Slot, bias: Slot, slots: Slot, has_state: Slot
) -> list[Slot]:
    """`mixed` has each user's heads of queries, keys and values in turn. `b` sets the strength, and `a` the decay."""

    def step(
        pool: Tensor, mixed: Tensor, b: Tensor, a: Tensor, log_rate: Tensor, bias: Tensor, *own: Tensor
    ) -> list[Tensor]:
        _, heads, width, _ = pool.shape
        rows = mixed.reshape(mixed.shape[0], -1, width)
        both, v = rows[:, :-heads].reshape(rows.shape[0], 2, -1, width), rows[:, -heads:, None]
        both = both * rsqrt(folding.fold("add", both * both, -1, keepdims=True) + _NORM_EPSILON)
        q, k = (_for_each_head(both[:, which], heads, 1)[..., None] for which in (0, 1))
        decay = apply("exp", -apply("exp", log_rate) * softplus(a + bias))
        state = _recalled(call, pool, *own) * decay[..., None, None]
        state = state + k * ((v - folding.fold("add", k * state, 2, keepdims=True)) * sigmoid(b)[..., None, None])
        return [_stored(call, pool, own[0], state), folding.fold("add", q * state, 2) * width**-0.5]

    updated, y = on_each_device(step, pool, mixed, b, a, log_rate, bias, slots, has_state)
    pool.shards = updated.shards
    return [call.result_slot(y.shards)]


def _scanned(q: Array, k: Array, v: Array, log_decay: Array, strength: Array, state: Array) -> list[Array]:
    """All are [users, heads, tokens, columns]. What a chunk's tokens write to the state solves a triangular system."""
    y, state = np.empty_like(v), state.astype(np.float64)
    for start in range(0, v.shape[2], _CHUNK):
        part = np.s_[:, :, start : start + _CHUNK]
        queries, keys, so_far = q[part].astype(np.float64), k[part].astype(np.float64), log_decay[part].cumsum(2, float)
        between, kept = np.tril(np.exp(so_far - so_far.mT)), np.exp(so_far)
        system = np.tril(strength[part] * (keys @ keys.mT) * between, -1) + np.eye(keys.shape[2])
        written = np.linalg.inv(system) @ (strength[part] * (v[part] - kept * (keys @ state)))
        y[part] = kept * (queries @ state) + (queries @ keys.mT * between) @ written
        state = kept[:, :, -1:] * state + (keys.mT * between[:, :, -1:]) @ written
    return [state, y.swapaxes(1, 2)]


@define("ttnn.gated_delta_rule")
def delta_rule(
    call: Call,
    q: Tensor4D,
    k: Tensor4D,
    v: Tensor4D,
    log_decay: Tensor,
    strength: Tensor,
    state: Tensor4D,
    *masks: Tensor,
) -> list[Tensor]:
    """Over [users, tokens, heads, width]: the last state, and the result. `masks` are constants of the kernel."""
    q, k = (_for_each_head(x, v.shape[2], 2) for x in (q, k))
    by_token = [q, k, v, *(x.reshape(*v.shape[:3], 1) for x in (log_decay, strength))]
    if not (q.shape == k.shape == (*v.shape[:3], state.shape[2]) and state.shape[:2] == v.shape[:3:2]):
        raise ValueError(f"keys of {list(k.shape)} and values of {list(v.shape)} do not suit {list(state.shape)}")
    operands = [*(x.swapaxes(1, 2) for x in by_token), state]
    return call.on_host(_scanned, *(x.astype(DType.FLOAT32) for x in operands))
