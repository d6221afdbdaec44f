"""Addresses that come from data: the fork's block ops, selections among many, and indices out of range."""

import itertools

import numpy as np
import pytest

import ttbin
from tests.programs import one_op, run_op, spec, spec_of
from ttbin.tensors.dtypes import BFLOAT16

RNG = np.random.default_rng(0)
TABLE = RNG.integers(-9, 9, (2, 5, 6, 3)).astype(np.float32)
BLOCKS = {"sizes": (5, 6), "windows": (2, 3), "column": False}
STARTS = np.array([[[0, 3, -1, 1, 1], [3, 0, 2, 4, 2]], [[2, 4, 2, 0, 3], [1, 1, 1, 0, 3]]], np.int32)


def blocks(starts):
    """For each batch and position: its block of the table once clamped, and whether it was in bounds."""
    for batch, position in itertools.product(range(2), range(5)):
        start = starts[batch % len(starts), :, position]
        row, column = np.clip(start.astype(np.int64), 0, 3)
        yield (batch, position), np.s_[batch, row : row + 2, column : column + 3], [row, column] == start.tolist()


@pytest.mark.checks("ttnn.rows_gather", against="NumPy")
@pytest.mark.parametrize(("starts", "fill"), [(STARTS, False), (STARTS, True), (STARTS[:1].astype(np.uint32), False)])
def test_rows_gather_clamps_or_fills(starts, fill):
    expected = np.zeros((2, 5, 2, 3, 3), np.float32)
    for place, block, inside in blocks(starts):
        expected[place] = TABLE[block] if inside or not fill else 0
    got = run_op("ttnn.rows_gather", [TABLE, starts], expected, fill_out_of_bounds=fill, **BLOCKS)
    np.testing.assert_array_equal(got, expected)


@pytest.mark.checks("ttnn.rows_scatter", against="NumPy")
@pytest.mark.parametrize(
    ("reduce", "combine"),
    [("invalid", lambda old, new: new), ("sum", np.add), ("prod", np.multiply), ("min", np.minimum)],
)
def test_rows_scatter_goes_in_order_and_skips_what_is_out_of_bounds(reduce, combine):
    updates, expected = RNG.integers(-9, 9, (2, 5, 2, 3, 3)).astype(np.float32), TABLE.copy()
    for place, block, inside in blocks(STARTS):
        if inside:
            expected[block] = combine(expected[block], updates[place])
    got = run_op("ttnn.rows_scatter", [TABLE, STARTS, updates], expected, reduce=reduce, **BLOCKS)
    np.testing.assert_array_equal(got, expected)


def test_rows_scatter_of_one_row_skips_it_when_out_of_bounds():
    table, expected = TABLE[..., 0].copy(), TABLE[..., 0].copy()
    expected[0, 3] = 50
    operands = [table, np.array([[[3]], [[5]]], np.int32), np.full((2, 1, 6), 50, np.float32)]
    np.testing.assert_array_equal(run_op("ttnn.rows_scatter", operands, table, sizes=(5,), windows=(1,)), expected)


@pytest.mark.parametrize(("dtype", "largest"), [(np.float32, True), (BFLOAT16, False)])
def test_a_few_of_many_are_the_first_of_a_stable_sort(dtype, largest):
    x = RNG.integers(-200, 200, (4, 1003)).astype(dtype)
    x[0], x[1, -2:] = 0, (250, -250)
    binary = one_op("ttnn.topk", [spec_of(x)], [spec_of(x[:, :5]), spec((4, 5), "uint16")], k=5, largest=largest)
    values, positions = ttbin.run(binary, [x])
    np.testing.assert_array_equal(positions, np.argsort(x.astype(int) * (-1) ** largest, kind="stable")[:, :5])
    np.testing.assert_array_equal(values, np.take_along_axis(x, positions, 1))


X = np.zeros((4, 2), np.float32)


@pytest.mark.parametrize(
    ("name", "operands", "like", "attributes", "message"),
    [
        ("embedding", [np.array([0, 4], np.uint32), X], X[:2], {}, r"index 4 at \[1\] is not from 0 to 3"),
        ("embedding_bw", [np.array([-1, 0], np.int32), X, X[:2]], X, {}, r"index -1 at \[0\]"),
        ("gather", [X, np.array([[0, 2]], np.uint32)], X[:1], {"dim": 1}, r"index 2 at \[0, 1\]"),
        ("slice_dynamic", [X, *np.array([[3, 0], [5, 2]], np.int32)], X[:2], {}, r"of \[4, 2\] is \[1, 2\]"),
        ("slice_dynamic", [X, *np.array([[0, 0], [3, 2]], np.int32)], X[:2], {}, r"to \[3, 2\] .* declares \[2, 2\]"),
    ],
)
def test_an_index_out_of_range_is_an_error(name, operands, like, attributes, message):
    with pytest.raises(ttbin.Error, match=rf"ttnn\.{name} at .*model\.py.*{message}"):
        run_op(f"ttnn.{name}", operands, like, **attributes)


@pytest.mark.parametrize("dtype", ["int32", "uint32", "uint16"])
def test_scatter_skips_an_index_out_of_range(dtype):
    indices = np.array([[2, 1], [-1, 0], [40_000, -40_000]]).astype(dtype)
    got = run_op("ttnn.scatter", [X, indices, np.arange(1, 7, dtype=np.float32).reshape(3, 2)], X, dim=1)
    assert got.tolist() == [[0, 2], [4, 0], [0, 0], [0, 0]]


def test_generated_indices_are_in_range():
    binary = one_op("ttnn.gather", [spec((3, 2)), spec((3, 50), "uint32")], [spec((3, 50))], dim=1)
    assert [len(set(row)) for row in ttbin.run(binary)[0].tolist()] == [2, 2, 2]


def test_an_index_type_that_would_wrap_is_refused():
    binary = one_op("ttnn.topk", [spec((70000,))], [spec((1,)), spec((1,), "uint16")], k=1)
    with pytest.raises(ttbin.Error, match="uint16 indices cannot tell 70,000 positions apart"):
        ttbin.run(binary)


def test_the_gradient_of_a_large_vocabulary_is_zero_where_no_token_occurs():
    tokens, expected = np.array([37, 2, 37, 0], np.int32), np.zeros((40, 2), np.float32)
    np.add.at(expected, tokens, X)
    np.testing.assert_array_equal(run_op("ttnn.embedding_bw", [tokens, expected, X], expected), expected)
