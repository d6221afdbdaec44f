"""What the recorded cases are too small or too plain to show: blocks, prepared weights, and state."""

from dataclasses import replace

import numpy as np
import pytest

import ttbin
from tests.programs import one_op, run_op, spec, spec_of
from ttbin.model.attributes import Record
from ttbin.model.binary import Binary
from ttbin.model.cores import CoreRangeSet
from ttbin.model.program import Op, Program, Value
from ttbin.model.tensor import BufferType, MemoryConfig, MemoryLayout, ShardSpec
from ttbin.ops import attending

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def exactly(name, operands, shape, **attributes):
    return run_op(f"ttnn.{name}", operands, np.zeros(shape, np.float32), "reference", **attributes)


@pytest.mark.parametrize("window", [None, 50])
def test_attention_in_blocks_equals_attention_at_once(window, monkeypatch):
    monkeypatch.setattr(attending, "_BLOCK_SCORES", 1 << 16)
    q, k, v = normal(2, 4, 300, 8), normal(2, 2, 300, 8), normal(2, 2, 300, 8)
    behind = np.arange(300)[:, None] - np.arange(300)
    weights = np.exp(q @ k.repeat(2, 1).swapaxes(2, 3) / np.sqrt(8)) * (behind >= 0) * (behind < (window or 300))
    expected = weights / weights.sum(-1, keepdims=True) @ v.repeat(2, 1)
    got = exactly("scaled_dot_product_attention", [q, k, v], q.shape, sliding_window_size=window)
    np.testing.assert_allclose(got, expected, atol=1e-5)


def paged_decode(table, positions):
    cache = np.arange(3, dtype=np.float32).reshape(3, 1, 1, 1) + np.ones((1, 1, 2, 4), np.float32)
    operands = [
        np.zeros((1, 2, 1, 4), np.float32),
        cache,
        cache,
        np.array(table, np.int32),
        np.array(positions, np.int32),
    ]
    segments = (1, 1, 1, 1, 0, 1, 0)
    return exactly("paged_scaled_dot_product_attention_decode", operands, (1, 2, 1, 4), operandSegmentSizes=segments)


def test_decode_skips_a_user_at_position_minus_one():
    assert paged_decode([[2, 1], [-1, -1]], [3, -1])[0, :, 0, 0].tolist() == [2.5, 0]


@pytest.mark.parametrize(
    ("table", "positions", "message"),
    [([[0, 3], [0, 0]], [2, 0], r"page 3 at \[0, 1\]"), ([[0, 1], [0, 1]], [0, 4], r"position 4 at \[1\]")],
)
def test_decode_refuses_to_read_outside_its_cache(table, positions, message):
    with pytest.raises(ttbin.Error, match=message):
        paged_decode(table, positions)


def test_each_device_scores_its_own_stretch_of_queries():
    q, k, gates = np.ones((1, 1, 2, 1)), np.ones((1, 1, 4, 1)), np.ones((1, 1, 2, 1))
    specs = [spec(x.shape) for x in (q, k, gates)]
    binary = one_op("ttnn.indexer_score_dsa", specs, [spec((1, 1, 2, 4))], mesh=(1, 2), cluster_axis=1)
    scores = np.concatenate(ttbin.run(binary, [q, k, gates])[0], 2)[0, 0]
    np.testing.assert_array_equal(scores, np.where(np.tri(4), 1, -np.inf))


def test_a_sharded_input_has_its_heads_interleaved():
    memory = MemoryConfig(BufferType.L1, MemoryLayout.BLOCK_SHARDED, ShardSpec(CoreRangeSet.filling(1, 1), (32, 32)))
    x, heads = replace(spec((1, 1, 6)), memory=memory), [spec((1, 2, 1, 1))] * 3
    binary = one_op("ttnn.split_query_key_value_and_split_heads", [x], heads, num_heads=2, transpose_key=False)
    assert [y.ravel().tolist() for y in ttbin.run(binary, [np.arange(6.0)[None, None]])] == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.checks("ttnn.prepare_conv2d_weights", "ttnn.prepare_conv2d_bias", against="unprepared weights")
@pytest.mark.checks("ttnn.prepare_conv_transpose2d_weights", against="unprepared weights")
@pytest.mark.checks("ttnn.prepare_conv_transpose2d_bias", against="unprepared weights")
@pytest.mark.parametrize(
    ("name", "layout", "shape", "pixels", "more"),
    [
        ("conv2d", "OIHW", (6, 2, 2, 3), 6, {}),
        ("conv_transpose2d", "IOHW", (4, 3, 2, 3), 30, {"output_padding": (0, 0)}),
    ],
)
def test_prepared_weights_give_what_plain_ones_do(name, layout, shape, pixels, more):
    sizes = {"batch_size": 1, "input_height": 4, "input_width": 4, "in_channels": 4, "out_channels": 6, "groups": 2}
    sizes |= {"kernel_size": (2, 3), "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), **more}
    x, weight, bias = normal(1, 1, 16, 4), normal(*shape), normal(1, 1, 1, 6)
    shapes = [x.shape, shape, bias.shape, (1, 1, 64, 32), (1, 1, 1, 32), (1, 1, pixels, 6)]
    values = tuple(Value(number, spec(each)) for number, each in enumerate(shapes))
    ops = (
        Op(f"ttnn.prepare_{name}_weights", values[1:2], values[3:4], {"weights_format": layout, **sizes}),
        Op(f"ttnn.prepare_{name}_bias", values[2:3], values[4:5], sizes),
        Op(f"ttnn.{name}", (values[0], *values[3:5]), values[5:], sizes),
    )
    binary = Binary("test.ttnn", (Program("main", False, values[:3], values[5:], ops),))
    (got,) = ttbin.run(binary, [x, weight, bias], numerics="reference")
    np.testing.assert_array_equal(got, exactly(name, [x, weight, bias], shapes[-1], **sizes))


@pytest.mark.checks("ttnn.prepare_conv3d_weights", against="unprepared weights")
def test_prepared_conv3d_weights_are_in_blocks_of_channels():
    x, weight = normal(1, 2, 1, 2, 40), normal(4, 20, 2, 1, 2)
    prepared = exactly("prepare_conv3d_weights", [weight], (256, 4), groups=2, c_in_block=32, alignment=32)
    assert prepared[128 + 3 * 32 + 5].tolist() == [0, 0, *weight[2:, 37 - 20, 1, 0, 1]]  # channel 37, the last tap
    sizes = {"batch_size": 1, "input_depth": 2, "input_height": 1, "input_width": 2, "in_channels": 40, "groups": 2}
    sizes |= {"out_channels": 4, "kernel_size": (2, 1, 2), "stride": (1, 1, 1), "padding": (0, 0, 0)}
    config = Record("conv3d_config", {"c_in_block": 32})
    got, expected = (
        exactly("conv3d", [x, w], (1, 1, 1, 1, 4), conv3d_config=config, **sizes) for w in (prepared, weight)
    )
    np.testing.assert_allclose(got, expected, atol=1e-5)


def test_batch_norm_updates_its_running_statistics_in_place():
    x, running = normal(2, 3, 4, 5), [normal(1, 3, 1, 1), normal(1, 3, 1, 1)]
    binary = one_op("ttnn.batch_norm_training", [spec_of(each) for each in (x, *running)], [spec_of(x)], momentum=0.25)
    (program,) = binary.programs
    updated = ttbin.run(replace(binary, programs=(replace(program, outputs=program.inputs[1:]),)), [x, *running])
    for got, old, statistic in zip(updated, running, (np.mean, np.var), strict=True):
        np.testing.assert_allclose(got, 0.75 * old + 0.25 * statistic(x, (0, 2, 3), keepdims=True), atol=1e-6)


def activated(x, name, *parameters):
    activation = Record("unary_with_param", {"op_type": name, "params": parameters})
    return exactly("multiply", [x, np.ones_like(x)], x.shape, activations=(activation,))


def test_tiled_prod_multiplies_along_the_lanes_of_each_tile():
    x = 1 + normal(2, 32, 64) / 8
    expected = np.empty_like(x)
    for matrix, tile, lane in np.ndindex(2, 2, 32):
        product = 1.0
        for face, address in np.ndindex(4, 8):  # as the vector unit's load instruction addresses the tile
            row = face // 2 * 16 + address // 2 * 4 + lane // 8
            column = tile * 32 + face % 2 * 16 + lane % 8 * 2 + address % 2
            expected[matrix, row, column] = product = product * x[matrix, row, column]
    np.testing.assert_allclose(activated(x, "tiled_prod"), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        (["tiled_prod"], "would multiply padding"),
        (["zero_point", 1.0], "by tt-metal either"),
        (["elu", 1.0, 2.0], r"cannot take the parameters \[1.0, 2.0\]"),
        (["elu", "x"], "cannot take the parameters"),
        (["typecast", 0.0, 99.0], "cannot take the parameters"),
    ],
)
def test_an_activation_with_no_meaning_is_refused(activation, message):
    with pytest.raises(ttbin.Error, match=message):
        activated(normal(2, 3), *activation)
