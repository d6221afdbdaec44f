"""Random programs: fused or not, on one thread or many, the bits are the same, and the values are NumPy's."""

import random
import tracemalloc

import numpy as np
import pytest

from tests.kernels.running import assert_same_bits, compiled, evaluate, normal
from ttbin.kernels import shaping
from ttbin.kernels.folding import fold, matmul
from ttbin.kernels.tensor import apply, constant, maximum
from ttbin.model.tensor import DType
from ttbin.tensors.dtypes import BFLOAT16


def random_step(rng, known):
    """One op on a recent value, as a tensor and as an array. Values are small integers, so every sum is exact."""
    x, a = rng.choice(known[-3:])
    axis = rng.randrange(a.ndim)
    y, b = rng.choice([pair for pair in known if pair[1].ndim == a.ndim and _broadcasts(pair[1], a)])
    match rng.choice(
        ["add", "add", "maximum", "round", "permute", "reshape", "slice", "fold", "matmul", "linear", "join", "pad"]
    ):
        case "add":
            return x - y * 2, a - b * 2
        case "maximum":
            return maximum(x, y + 1), np.maximum(a, b + 1)
        case "round":
            return x.astype(DType.BFLOAT16), a.astype(BFLOAT16).astype(np.float64)
        case "permute":
            axes = rng.sample(range(a.ndim), a.ndim)
            return x.permute(*axes), a.transpose(axes)
        case "reshape":
            first = rng.choice([n for n in range(1, 50) if a.size % n == 0])
            last = rng.choice([n for n in range(1, 130) if a.size // first % n == 0])
            return x.reshape(first, -1, last), a.reshape(first, -1, last)
        case "slice":
            start = rng.randrange(a.shape[axis] // 2 + 1)
            key = (*[slice(None)] * axis, slice(start, rng.choice([None, start + 1, start + 4]), rng.choice([1, 1, 2])))
            return x[key], a[key]
        case "fold":
            return x - fold("maximum", x, axis, keepdims=True), a - a.max(axis, keepdims=True)
        case "matmul" if a.shape[-2] <= 256 and np.abs(a).max() ** 2 * a.shape[-1] < 2**20:
            return matmul(x, x.swapaxes(-1, -2)), a @ a.swapaxes(-1, -2)
        case "linear" if np.abs(a).max() * a.shape[-1] < 2**20:
            weight = np.random.default_rng(a.shape).integers(-2, 3, (a.shape[-1], rng.choice([5, 64, 96])))
            return matmul(maximum(x, 0), constant(weight.astype(BFLOAT16))), np.maximum(a, 0) @ weight
        case "join" if a.size < 200_000:
            return shaping.concat([x, x + 1], axis), np.concatenate([a, a + 1], axis)
        case "pad":
            widths = [(rng.randrange(3), 1) if each == axis else (0, 0) for each in range(a.ndim)]
            return shaping.pad(x, widths, 3), np.pad(a, widths, constant_values=3)
    return x * 0 + fold("add", (x > 0) * 1, axis, keepdims=True), a * 0 + (a > 0).sum(axis, keepdims=True)


def _broadcasts(small, large):
    return all(size in (1, other) for size, other in zip(small.shape, large.shape, strict=True))


def check_random_program(seed):
    rng = random.Random(seed)
    shape = rng.choice([(3, 5, 7), (2, 33, 48), (8, 64, 96), (48, 32, 32), (1, 130, 257)])
    arrays = [np.random.default_rng(seed).integers(-3, 4, each).astype(BFLOAT16) for each in (shape, (1, 1, shape[2]))]
    expected = []

    def program(*inputs):
        steps, known = (
            random.Random(seed),
            [(x, a.astype(np.float64)) for x, a in zip(inputs, arrays, strict=True)][::-1],
        )
        for _ in range(10):
            known.append(random_step(steps, known))
        outputs = [known[-1], known[-2], steps.choice(known)][: 1 + seed % 3]
        expected[:] = [array for _, array in outputs]
        # Thirds are inexact, so the last sum's bits depend on its order.
        return [*(tensor for tensor, _ in outputs), fold("add", known[-1][0] / 3, steps.randrange(3))]

    fused, plain = evaluate(program, *arrays, threads=3), evaluate(program, *arrays, fuse=False, threads=1)
    for actual, wanted in zip(fused, expected, strict=False):
        np.testing.assert_array_equal(actual.astype(np.float64), wanted)
    for actual, wanted in zip(fused, plain, strict=True):
        assert_same_bits(actual, wanted)


@pytest.mark.parametrize("seed", range(20))
def test_random_program(seed):
    check_random_program(seed)


def test_the_scores_of_a_long_attention_never_exist_whole():
    q, k, v = (normal(2, 1024, size) for size in (16, 16, 24))

    def attend(q, k, v):
        weights = apply("exp", matmul(q, k.swapaxes(1, 2)) * 0.25)
        return matmul((weights / fold("add", weights, -1, keepdims=True)).astype(DType.BFLOAT16), v)

    plain, executable = evaluate(attend, q, k, v, fuse=False), compiled(attend, q, k, v, threads=2)
    tracemalloc.start()
    (fused,) = executable([q, k, v])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert_same_bits(fused, plain)
    assert peak < 2 * 1024 * 1024 * 4 / 2


def test_a_chain_longer_than_one_kernel():
    def count(x):
        for _ in range(3000):
            x = x + 1
        return x

    assert evaluate(count, np.arange(5, dtype=np.int32)).tolist() == [3000, 3001, 3002, 3003, 3004]
