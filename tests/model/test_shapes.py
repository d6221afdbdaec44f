import numpy as np
import pytest

from ttbin.model.shapes import ShapeError, result_shape

X = (2, 3, 4)
POOL = {
    "batch_size": 2,
    "input_height": 7,
    "input_width": 9,
    "kernel_size": (3, 2),
    "stride": (2, 2),
    "dilation": (1, 1),
}


@pytest.mark.parametrize(
    ("name", "shapes", "attributes", "numpy"),
    [
        ("add", [(5, 1, 4), (3, 1)], {}, np.add),
        ("add", [(0, 4), (1, 4)], {}, np.add),
        ("where", [(4,), (3, 1), ()], {}, np.where),
        ("matmul", [(5, 1, 3, 4), (2, 4, 6)], {}, np.matmul),
        ("matmul", [(4,), (2, 4, 6)], {}, np.matmul),
        ("matmul", [(3, 4), (4,)], {}, np.matmul),
        ("matmul", [(4, 3), (6, 4)], {"transpose_a": True, "transpose_b": True}, lambda a, b: a.T @ b.T),
        ("linear", [(3, 4), (4, 6), (2, 1, 6)], {}, lambda a, b, c: a @ b + c),
        ("reshape", [X], {"shape": (-1, 6)}, lambda x: x.reshape(-1, 6)),
        ("permute", [X], {"permutation": (2, 0, 1)}, lambda x: x.transpose(2, 0, 1)),
        ("transpose", [X], {"dim0": -1, "dim1": 0}, lambda x: x.swapaxes(-1, 0)),
        ("concat", [X, (2, 5, 4)], {"dim": -2}, lambda *xs: np.concatenate(xs, -2)),
        ("slice_static", [X], {"begins": (0, 1, -4), "ends": (2, 3, 4), "step": (1, 1, 3)}, lambda x: x[:, 1:, ::3]),
        ("pad", [(2, 3)], {"padding": (1, 0, 2, 3)}, lambda x: np.pad(x, ((1, 0), (2, 3)))),
        ("pad", [(2, 3)], {"padding": (2, 3)}, lambda x: np.pad(x, ((0, 0), (2, 3)))),
        ("matmul", [(3, 4), (4, 6)], {"ttnn.fused_swiglu": True}, lambda a, b: (a @ b)[:, :3]),
        ("repeat", [X], {"repeat_dims": (2, 1, 1, 3)}, lambda x: np.tile(x, (2, 1, 1, 3))),
        ("repeat", [X], {"repeat_dims": (2, 1, 3)}, lambda x: np.tile(x, (2, 1, 3))),
        ("repeat_interleave", [X], {"dim": 1, "repeats": 2}, lambda x: x.repeat(2, 1)),
        ("sum", [X], {"dim_arg": (0, -1), "keep_dim": True}, lambda x: x.sum((0, -1), keepdims=True)),
        ("max", [X], {"keep_dim": False}, np.max),
        ("argmax", [X], {"dim": 1, "keep_dim": False}, lambda x: x.argmax(1)),
        ("embedding", [(2, 5), (9, 8)], {}, lambda ids, table: table[ids]),
    ],
)
def test_shapes_are_numpys(name, shapes, attributes, numpy):
    assert result_shape(f"ttnn.{name}", shapes, attributes) == np.shape(
        numpy(*(np.zeros(each, int) for each in shapes))
    )


def test_windows():
    # Padded by top 1, bottom 0, left 2, right 2, a 7x9 image has 3x6 windows, or 4x6 if part of one is enough.
    image = [(1, 1, 126, 5)]
    pool = {**POOL, "channels": 5, "padding": (1, 2, 0, 2)}
    assert result_shape("ttnn.max_pool2d", image, pool) == (1, 1, 2 * 3 * 6, 5)
    assert result_shape("ttnn.max_pool2d", image, {**pool, "ceil_mode": True}) == (1, 1, 2 * 4 * 6, 5)
    convolution = {**POOL, "in_channels": 5, "out_channels": 8, "padding": (1, 0, 2, 2)}
    assert result_shape("ttnn.conv2d", image, convolution) == (1, 1, 2 * 3 * 6, 8)


def test_collectives_follow_the_mesh():
    assert result_shape("ttnn.all_gather", [X], {"all_gather_dim": 1, "cluster_axis": 1}, (2, 4)) == (2, 12, 4)
    assert result_shape("ttnn.reduce_scatter", [X], {"scatter_dim": 2, "cluster_axis": 0}, (2, 4)) == (2, 3, 2)


@pytest.mark.parametrize(
    ("name", "shapes", "attributes", "message"),
    [
        ("add", [(2, 3), (4,)], {}, "cannot be broadcast"),
        ("add", [(2, 3)], {}, "needs 2 tensor operands"),
        ("reshape", [X], {"shape": (5, -1)}, "cannot reshape"),
        ("reshape", [X], {}, "`shape` is missing"),
        ("permute", [X], {"permutation": (0, 0, 1)}, "not a permutation"),
        ("softmax", [X], {"dimension": 3}, "`dimension` is 3"),
        ("concat", [X, (3, 3, 5)], {"dim": 0}, "cannot join"),
        ("slice_static", [(4,)], {"begins": (0,), "ends": (5,), "step": (1,)}, "not a slice"),
        ("pad", [X], {"padding": (1, "x")}, "must be integers"),
    ],
)
def test_impossible_ops(name, shapes, attributes, message):
    with pytest.raises(ShapeError, match=message):
        result_shape(f"ttnn.{name}", shapes, attributes)


def test_an_op_with_no_rule():
    assert result_shape("ttnn.moe_gpt", [X], {}) is None
