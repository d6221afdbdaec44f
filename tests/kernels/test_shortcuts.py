"""Work that is left out changes no bit: zero terms, functions that are looked up, and rows that nothing reads."""

import numpy as np
import pytest

from tests.kernels.running import assert_same_bits, evaluate, normal
from ttbin.kernels import loader
from ttbin.kernels.folding import convolve, fold, matmul, mean
from ttbin.kernels.specs import Kernel, Product
from ttbin.kernels.target import host_target
from ttbin.kernels.tensor import apply, maximum
from ttbin.model.tensor import DType
from ttbin.tensors.dtypes import BFLOAT16

AVX2 = host_target().without_avx512()
on_avx2 = pytest.mark.skipif(AVX2.register_lanes != 8, reason="only AVX2 kernels skip zeros")


@pytest.fixture
def kernels(monkeypatch):
    """Every kernel that the test asks for."""
    seen, load = [], loader.load

    def spy(specs, *rest):
        seen.extend(spec for spec in specs if isinstance(spec, Kernel))
        return load(specs, *rest)

    monkeypatch.setattr(loader, "load", spy)
    return seen


def products(kernels):
    return [kernel for kernel in kernels if isinstance(kernel.method, Product)]


def narrow(x):
    return x.astype(DType.BFLOAT16)


def sparse_and_plain(function, x, weight, kernels):
    sparse = evaluate(lambda x, w: function(maximum(x, 0).astype(x.dtype), w), x, weight, target=AVX2)
    plain = evaluate(function, np.maximum(x.astype("f4"), 0).astype(x.dtype), weight, target=AVX2)
    assert [bool(kernel.method.sparse_block) for kernel in products(kernels)] == [True, False]
    return sparse, plain


@on_avx2
@pytest.mark.parametrize(
    ("left", "right", "dtypes"),
    [
        ((301, 128), (128, 192), (BFLOAT16, BFLOAT16)),
        ((49, 144), (144, 77), (BFLOAT16, np.float32)),
        ((3, 50, 34), (3, 34, 121), (np.float32, BFLOAT16)),
    ],
)
def test_skipping_zeros(left, right, dtypes, kernels):
    x, weight = normal(*left, dtype=dtypes[0]), normal(*right, dtype=dtypes[1])
    sparse, plain = sparse_and_plain(matmul, x, weight, kernels)
    assert_same_bits(sparse, plain)
    np.testing.assert_allclose(sparse, np.maximum(x.astype("f8"), 0) @ weight.astype("f8"), atol=1e-4)


@on_avx2
def test_skipping_zeros_in_a_padded_strided_convolution(kernels):
    def function(x, weight):
        return convolve(x, weight, (2, 1), [(1, 1), (1, 1)], (1, 1))

    assert_same_bits(*sparse_and_plain(function, normal(2, 11, 9, 32), normal(64, 32, 3, 3), kernels))


@on_avx2
def test_zero_times_infinity_is_not_skipped(kernels):
    x, weight = normal(60, 128), normal(128, 64)
    weight[70, 3], weight[5, 40], x[7, 9] = np.inf, np.nan, np.nan
    sparse, plain = sparse_and_plain(matmul, x, weight, kernels)
    np.testing.assert_array_equal(sparse, plain)
    np.testing.assert_array_equal(np.isnan(np.delete(sparse, 7, 0)[:, 3]), np.delete(x, 7, 0)[:, 70] < 0)
    assert np.isnan(sparse[7]).all()


@on_avx2
def test_a_sum_that_underflows_has_the_same_sign_of_zero(kernels):
    x, weight = np.zeros((49, 64), BFLOAT16), np.ones((64, 64), BFLOAT16)
    x[:, 0], weight[0] = 1e-30, -1e-30
    assert_same_bits(*sparse_and_plain(matmul, x, weight, kernels))


def gelu(x):
    return narrow(0.5 * x * apply("erfc", x * -(0.5**0.5)))


@pytest.mark.parametrize(
    ("function", "lookups"),
    [
        (lambda x, y: gelu(x), 1),
        (lambda x, y: gelu(narrow(x + y)) * y, 1),
        (lambda x, y: gelu(x).reshape(-1, 1024).swapaxes(0, 1), 1),
        (lambda x, y: narrow(apply("tanh", gelu(x)) * x), 1),
        (lambda x, y: gelu(x[:-1].reshape(-1, 3))[:, ::-1], 1),
        (lambda x, y: narrow(apply("tanh", x * y)), 0),
        (lambda x, y: apply("tanh", x), 0),
    ],
)
def test_a_table_gives_the_function_of_every_bfloat16(function, lookups, kernels):
    every = np.tile(np.arange(1 << 16, dtype=np.uint16).view(BFLOAT16), 4)
    arrays = every, normal(every.size)
    fused, plain = evaluate(function, *arrays), evaluate(function, *arrays, fuse=False)
    assert sum(step.function == "lookup" for kernel in kernels for step in kernel.value) == lookups
    assert_same_bits(np.where(fused == fused, fused, 0), np.where(plain == plain, plain, 0))
    np.testing.assert_array_equal(fused == fused, plain == plain)


def layer(x, weight):
    centred = x - mean(x, -1, keepdims=True)
    return x + matmul(narrow(centred * fold("maximum", centred, -1, keepdims=True)), weight)


@pytest.mark.parametrize(
    ("taken", "rows"),
    [
        (lambda y: y[:, -4:], 12),
        (lambda y: y[:, 0], 3),
        (lambda y: y[1, ::3, None].broadcast_to((14, 5, 48)), 14),
        (lambda y: [y[:, 0] + 1, y[:, 0] * 2], 3),
        (lambda y: [y[:, 0], y[:, 1]], 120),
        (lambda y: y[..., :8], 120),
        (lambda y: y[:, ::-8], 15),
        (lambda y: y[:, 1:], 120),
    ],
)
def test_rows_that_nothing_reads_are_not_computed(taken, rows, kernels):
    def function(x, weight):
        parts = taken(layer(x, weight))
        return parts if isinstance(parts, list) else [parts, weight]

    arrays = normal(3, 40, 48), normal(48, 48)
    pruned, whole = evaluate(function, *arrays), evaluate(function, *arrays, fuse=False)
    assert [kernel.rows for kernel in products(kernels)] == [rows, 120]
    for actual, expected in zip(pruned, whole, strict=True):
        assert_same_bits(actual, expected)
