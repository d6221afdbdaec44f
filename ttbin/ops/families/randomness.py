"""Ops that draw random numbers. They have the device's distributions, but not its generator."""

import math
from collections.abc import Sequence

import numpy as np

from ttbin.kernels import folding, shaping
from ttbin.kernels.tensor import Tensor, apply, arange, maximum, minimum, where
from ttbin.model.tensor import DType, Shape
from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import define
from ttbin.ops.families.normalization import softmax
from ttbin.ops.families.sorting import leading
from ttbin.ops.functions import is_nan
from ttbin.ops.indices import checked, take_along
from ttbin.tensors.dtypes import Array
from ttbin.tensors.pages import ceil_div

_THREEFRY_PARITY = 0x1BD11BDA
_MOST_CANDIDATES = 32  # that the device's sampling keeps


def _uniform(call: Call, shape: Shape, seed: int | None, device: int = 0) -> Tensor:
    """In [0, 1), and the same on every run and machine. Without a seed, each op has a stream of its own."""
    key = [device, seed % (1 << 32)] if seed else [device, 0, *(number + 1 for number in call.identity)]

    def draw() -> list[Array]:
        size = math.prod(shape)
        return [np.random.PCG64(key).random_raw(ceil_div(size, 2)).view(np.uint32)[:size].reshape(shape)]

    return (call.on_host(draw, results=[(shape, DType.UINT32)])[0] >> 8).astype(DType.INT32) * 2.0**-24


@define("ttnn.rand")
def rand(call: Call, *, size: Sequence[int], low: float = 0.0, high: float = 1.0, seed: int = 0) -> Tensor:
    if tuple(size) != call.result.shape or not low <= high:
        raise ValueError(f"it cannot fill {call.result} with {list(size)} values from {low} to {high}")
    values = low + _uniform(call, call.result.shape, seed) * (float(high) - low)
    values = (values if call.result.dtype.is_float else apply("floor", values)).astype(call.held(call.result.dtype))
    return where(values < high, values, low)  # rounding can reach `high`, which is not in the range


@define("ttnn.dropout", whole_mesh=True)
def dropout(
    call: Call, x: Slot, *, prob: float = 0.0, scale: float = 1.0, seed: int = 0, use_per_device_seed: bool = True
) -> list[Slot]:
    if not 0 <= prob <= 1:
        raise ValueError(f"prob is {prob}, which is not from 0 to 1")
    shards = [x.on(device) for device in range(call.devices if use_per_device_seed else len(x.shards))]
    draws = [_uniform(call, shard.shape, seed, device * use_per_device_seed) for device, shard in enumerate(shards)]
    return [call.result_slot(where(draw < prob, 0.0, shard * scale) for draw, shard in zip(draws, shards, strict=True))]


@define("ttnn.sampling")
def sampling(
    call: Call, logits: Tensor, tokens: Tensor, k: Tensor, p: Tensor, coldness: Tensor, *, seed: int | None = None
) -> Tensor:
    """Top-k, then top-p, then one draw for each user. The device multiplies by `coldness`: 1 / temperature."""
    logits, tokens = (x.reshape(-1, x.shape[-1]) for x in (logits, tokens))
    users, count = logits.shape[0], min(logits.shape[1], _MOST_CANDIDATES)
    k, p, coldness = (x.reshape(-1, 1)[:users] for x in (k, p, coldness))
    best, positions = leading(call, logits, count, -1, descending=True)
    kept = arange(count) < checked(call, k, _MOST_CANDIDATES + 1, "k")
    chances = softmax(where(kept | arange(count).equals(0), best * coldness, -math.inf), -1)
    running = folding.scan("add", chances, -1)

    def first_past(limit: Tensor) -> Tensor:
        """Counted among the candidates that have a chance."""
        possible = folding.fold("add", chances > 0, -1, keepdims=True)
        return minimum(folding.fold("add", running <= limit, -1, keepdims=True), maximum(possible - 1, 0))

    nucleus = take_along(running, first_past(p), 1)
    choice = minimum(first_past(_uniform(call, (users, 1), seed) * nucleus), first_past(p))
    return take_along(tokens, take_along(positions, choice, 1), 1).reshape(*call.result.shape)


def _threefry(key: Sequence[Tensor], x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    """Threefry-2x32 with 20 rounds."""
    keys = (*key, key[0] ^ key[1] ^ _THREEFRY_PARITY)
    x, y = x + keys[0], y + keys[1]
    for stage in range(1, 6):
        for turn in (13, 15, 26, 6) if stage % 2 else (17, 29, 16, 24):
            x = x + y
            y = (y << turn | y >> 32 - turn) ^ x
        x, y = x + keys[stage % 3], y + (keys[(stage + 1) % 3] + stage)
    return x, y


def stochastically_rounded(x: Tensor) -> Tensor:
    """To bfloat16, with no bias. The draw is a cipher of the value and its place, so each training step has its own."""
    bits, place = x.bitcast(DType.UINT32), arange(x.size).astype(DType.UINT32).reshape(*x.shape)
    noise, _ = _threefry((bits, place), place, bits)
    return where(is_nan(x), x, (bits + (noise >> 16)).bitcast(DType.BFLOAT16))


def _philox(key: Sequence[Tensor], a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """The first word of Philox-4x32 with 10 rounds."""
    for step in range(10):
        high_a, high_c = apply("multiply_high", a, 0xD2511F53), apply("multiply_high", c, 0xCD9E8D57)
        first, second = key[0] + step * 0x9E3779B9, key[1] + step * 0xBB67AE85
        a, b, c, d = high_c ^ b ^ first, c * 0xCD9E8D57, high_a ^ d ^ second, a * 0xD2511F53
    return a


@define("ttnn.rng_bit_generator")
def random_bits(call: Call, state: Tensor, *, philox: bool = False) -> list[Tensor]:
    """The libtt fork's, with its kernel's stream, which is not XLA's. The state is a key and a counter of two words."""
    if state.shape != (2, 2) or state.dtype is not DType.UINT32:
        raise ValueError(f"the state must be uint32[2, 2], not {call.operand(0)}")
    key, low, high, shape = (state[0, 0], state[0, 1]), state[1, 0], state[1, 1], call.op.results[-1].shape
    place, zero = arange(math.prod(shape)).astype(DType.UINT32), low & 0
    if philox:
        bits = _philox(key, place, low, zero, high)
    else:
        bits, _ = _threefry(_threefry(key, high, zero + _THREEFRY_PARITY), place, low)
    carried = high + (low + 1).equals(0).astype(DType.UINT32)
    return [shaping.stack([*key, low + 1, carried], 0).reshape(2, 2), bits.reshape(*shape)]
