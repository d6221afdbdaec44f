import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.kernels.running import assert_same_bits, evaluate, normal
from ttbin.kernels.folding import convolve, fold, matmul, scan
from ttbin.kernels.shaping import scatter
from ttbin.model.tensor import DType
from ttbin.tensors.dtypes import BFLOAT16


def summed_in_pairs(a, b):
    """x86's bfloat16 dot product as its manual gives it: of each pair the odd product first, rounding each sum."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    total = np.zeros((a.shape[0], b.shape[1]), np.float32)
    for even in range(0, len(b), 2):
        for k in range(min(even + 1, len(b) - 1), even - 1, -1):
            total = (total + np.outer(a[:, k], b[k])).astype(np.float32)
    return total


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((5, 3), 1),
        ((7, 37), 1),
        ((37, 53), 0),
        ((3, 5, 18), (0, 2)),
        ((3, 32, 5), 1),
        ((1031, 19), 0),
        ((2, 20011), -1),
        ((129, 256), None),
        ((4, 1), 1),
    ],
)
def test_reductions(shape, axes):
    x = normal(*shape)
    total, largest = evaluate(lambda x: [fold("add", x, axes), fold("maximum", x, axes, keepdims=True)], x)
    wide = x.astype(np.float64)
    np.testing.assert_allclose(total, wide.sum(axes), atol=2e-7 * np.abs(wide).sum(axes).max())
    np.testing.assert_array_equal(largest, wide.max(axes, keepdims=True))


def test_integer_reductions_are_exact():
    x = np.random.default_rng(0).integers(-(2**31), 2**31, (5, 41), np.int32)
    folds = {"add": np.add, "multiply": np.multiply, "minimum": np.minimum, "and": np.bitwise_and}
    for result, ufunc in zip(evaluate(lambda x: [fold(name, x, 1) for name in folds], x), folds.values(), strict=True):
        assert_same_bits(result, ufunc.reduce(x, 1, np.int32))


@pytest.mark.parametrize(("shape", "axis"), [((5,), 0), ((37, 83), 0), ((83, 37), -1), ((3, 4, 18), 1), ((2, 0), 1)])
def test_running_sums(shape, axis):
    x = normal(*shape)
    expected = np.cumsum(x.astype(np.float32), axis).astype(BFLOAT16)
    assert_same_bits(evaluate(lambda x: scan("add", x, axis).astype(DType.BFLOAT16), x), expected)


def test_a_long_sum_stays_accurate():
    x = np.full((3_000_000, 2), 0.1, np.float32)
    np.testing.assert_allclose(evaluate(lambda x: fold("add", x, 0), x), 3e5, rtol=2e-6)


def test_folds_of_nothing():
    total, product = evaluate(lambda x: [fold("add", x, 1), matmul(x, x.permute(1, 0))], normal(3, 0))
    assert total.tolist() == [0] * 3
    assert product.tolist() == [[0] * 3] * 3


@pytest.mark.parametrize("dtype", [BFLOAT16, np.float32])
@pytest.mark.parametrize(
    "sizes", [(1, 1, 1), (1, 65, 131), (2, 7, 3), (13, 64, 64), (37, 33, 35), (151, 130, 203), (2, 300, 4096)]
)
def test_matmul_has_the_bits_of_its_stated_order(sizes, dtype):
    rows, depth, columns = sizes
    a, b = normal(rows, depth, dtype=dtype), normal(depth, columns, dtype=dtype)
    assert_same_bits(evaluate(matmul, a, b), summed_in_pairs(a, b))


@pytest.mark.parametrize("depth", [38, 41])
def test_matmul_of_transposed_operands(depth):
    a, b = normal(depth, 23), normal(85, depth)
    assert_same_bits(evaluate(lambda a, b: matmul(a.permute(1, 0), b.permute(1, 0)), a, b), summed_in_pairs(a.T, b.T))


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3, 5, 8), (3, 8, 19)),
        ((2, 1, 5, 8), (3, 8, 19)),
        ((2, 3, 5, 8), (8, 19)),
        ((8,), (3, 8, 5)),
        ((3, 5, 8), (8,)),
        ((5, 77), (3, 77, 1)),
    ],
)
def test_matmul_broadcasts_like_numpy(left, right):
    a, b = normal(*left), normal(*right)
    np.testing.assert_allclose(evaluate(matmul, a, b), a.astype(np.float64) @ b.astype(np.float64), atol=1e-5)


def test_what_follows_a_matmul_may_broadcast_and_permute():
    a, b, bias, gain = normal(21, 24), normal(24, 96), normal(96), normal(21, 1)

    def heads(a, b, bias, gain):
        return ((matmul(a, b) + bias) * gain).astype(DType.BFLOAT16).reshape(21, 3, 32).permute(1, 0, 2)

    expected = ((summed_in_pairs(a, b) + bias) * gain).astype(BFLOAT16).reshape(21, 3, 32).transpose(1, 0, 2)
    assert_same_bits(evaluate(heads, a, b, bias, gain), expected)


@pytest.mark.parametrize(
    ("channels", "filters", "window", "stride", "padding", "dilation", "groups"),
    [
        (3, 17, (7, 7), (2, 2), [(3, 3), (3, 3)], (1, 1), 1),
        (8, 35, (3, 3), (1, 1), [(1, 1), (1, 1)], (1, 1), 1),
        (10, 16, (1, 1), (2, 2), [(0, 0), (0, 0)], (1, 1), 1),
        (6, 4, (3, 2), (1, 2), [(0, 2), (1, 0)], (2, 3), 2),
        (35, 35, (3, 3), (1, 1), [(1, 1), (1, 1)], (1, 1), 35),
        (5, 10, (5, 5), (2, 1), [(2, 2), (2, 2)], (1, 1), 5),
    ],
)
def test_convolution(channels, filters, window, stride, padding, dilation, groups):
    x, weight = normal(2, 11, 13, channels), normal(filters, channels // groups, *window)
    padded = np.pad(x.astype(np.float64), [(0, 0), *padding, (0, 0)])
    extent = [(size - 1) * gap + 1 for size, gap in zip(window, dilation, strict=True)]
    patches = sliding_window_view(padded, extent, (1, 2))[
        :, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]
    ]
    patches = patches.reshape(*patches.shape[:3], groups, -1, *window)
    expected = np.einsum(
        "nhwgcij,gfcij->nhwgf", patches, weight.astype(np.float64).reshape(groups, -1, *weight.shape[1:])
    )
    actual = evaluate(lambda x, weight: convolve(x, weight, stride, padding, dilation, groups), x, weight)
    np.testing.assert_allclose(actual, expected.reshape(*expected.shape[:3], filters), atol=3e-5)


@pytest.mark.parametrize(("groups", "count", "depth", "width"), [(1, 9, 40, 517), (64, 33, 50, 1), (3, 1, 5, 16)])
@pytest.mark.parametrize(("function", "ufunc"), [("add", np.add), ("maximum", np.maximum), (None, None)])
def test_scatter_goes_in_order_and_skips_indices_outside_the_table(groups, count, depth, width, function, ufunc):
    tables, updates = normal(groups, count, width), normal(groups, depth, width)
    indices = np.random.default_rng(0).integers(-2, count + 2, (groups, depth), np.int32)
    indices[0, :2] = -(2**31), 2**31 - 1
    expected = tables.astype(np.float32 if function else tables.dtype)
    for (group, number), row in np.ndenumerate(indices):
        if 0 <= row < count:
            update = updates[group, number].astype(expected.dtype)
            expected[group, row] = ufunc(expected[group, row], update) if ufunc else update
    assert_same_bits(evaluate(lambda *x: scatter(function, *x), tables, indices, updates, threads=2), expected)
    doubled = evaluate(lambda t, i, u: scatter(function, (t * 1).astype(t.dtype), i, u) * 2, tables, indices, updates)
    assert_same_bits(doubled, expected.astype(np.float32) * 2)


@pytest.mark.parametrize("keepdims", [False, True])
def test_groups_of_a_few_channels(keepdims):
    x = normal(2, 50, 1, 7, 3, dtype=np.float32)

    def centred(x):
        sums = fold("add", x, (1, 2, 4), keepdims)
        return [sums, x - sums.reshape(2, 1, 1, 7, 1) / 150]

    sums, rest = evaluate(centred, x)
    np.testing.assert_allclose(sums, x.sum((1, 2, 4), np.float64, keepdims=keepdims), atol=1e-5)
    assert sums.ndim == (5 if keepdims else 2)
    np.testing.assert_allclose(rest, x - x.mean((1, 2, 4), np.float64, keepdims=True), atol=1e-6)
