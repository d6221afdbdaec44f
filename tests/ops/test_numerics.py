"""Number formats and fidelity: what changes a result without changing its meaning."""

import numpy as np
import pytest

import ttbin
from tests.programs import one_op, run_op, spec
from ttbin.kernels.executable import Executable
from ttbin.kernels.tensor import placeholder
from ttbin.model.attributes import Dense, Record
from ttbin.model.tensor import DType
from ttbin.ops.block_rounding import rounded_to_blocks
from ttbin.tensors.dtypes import BFLOAT16
from ttbin.tensors.rounding import Rounding, round_to


@pytest.mark.parametrize("rounding", Rounding)
@pytest.mark.parametrize("dtype", [DType.BFLOAT8_B, DType.BFLOAT4_B])
@pytest.mark.parametrize("source", [DType.FLOAT32, DType.BFLOAT16])
def test_kernels_round_to_blocks_as_numpy_does(source, dtype, rounding):
    rng = np.random.default_rng(0)
    with np.errstate(all="ignore"):
        values = (rng.standard_normal((600, 41)) * 2.0 ** rng.integers(-135, 130, (600, 1))).astype(np.float32)
        values[:100] = rng.integers(0, 2**32, (100, 41), np.uint32).view(np.float32)
        values = values.astype(source.value)
    x = placeholder(values.shape, source)
    executable = Executable([x], [rounded_to_blocks(x, dtype, rounding)], [])
    executable.prepare([])
    np.testing.assert_array_equal(executable([values])[0].astype(np.float32), round_to(values, dtype, rounding))


@pytest.mark.parametrize(
    ("source", "values", "target", "expected", "attributes"),
    [
        ("float32", [-2.7, 2.7, 3e9, -3e9], "int32", [-2, 2, 2**31 - 1, -(2**31)], {}),
        ("float32", [-2.7, 2.7, 3e9, 5e9], "uint32", [0, 2, 3e9, 2**32 - 1], {}),
        ("float32", [-2.7, 0.49999997, 2.5, 7e4], "uint16", [0, 0, 3, 65535], {}),
        ("float32", [-2.7, 2.7, 258.5, 3e9], "uint8", [254, 2, 2, 0], {}),
        ("int32", [257, -257, 259, 255], "bfloat16", [258, -258, 260, 255], {}),
        ("int32", [-1, 65537, 7, 0], "uint16", [0, 65535, 7, 0], {}),
        ("int32", [-1, 65537, 7, 0], "uint16", [65535, 1, 7, 0], {"wrap": True}),
    ],
)
def test_typecast_follows_the_devices_rules(source, values, target, expected, attributes):
    got = run_op("ttnn.typecast", [np.array(values, source)], np.zeros(4, target), **attributes)
    assert got.astype(np.float64).tolist() == expected


def test_reduce_precision_overflows_and_flushes():
    x = np.array([1.125, 1.375, 61439, 61440, 2.0**-14, -(2.0**-15), np.nan], np.float32)
    got = run_op("ttnn.reduce_precision", [x], x, exponent_bits=5, mantissa_bits=2)
    np.testing.assert_array_equal(got, [1, 1.5, 57344, np.inf, 2.0**-14, 0, np.nan])


def test_narrow_integers_wrap():
    x = np.array([200, 100], np.uint8)
    assert run_op("ttnn.add", [x, x], x).tolist() == [144, 200]


@pytest.mark.checks("ttnn.constant", "ttnn.empty", against="NumPy")
def test_constants():
    values = np.array([[2**31 + 1, 7]], np.uint32)
    assert run_op("ttnn.constant", [], values, value=Dense((1, 2), DType.UINT32, values.tobytes())).tolist() == [
        [2**31 + 1, 7]
    ]
    assert run_op("ttnn.empty", [], values, shape=(1, 2)).tolist() == [[0, 0]]


def compute(**fields):
    return {"compute_config": Record("device_compute_kernel_config", fields)}


PROGRAM = {"matmul_program_config": Record("matmul_multi_core_reuse_program_config", {})}


@pytest.mark.parametrize(
    ("dtype", "attributes", "left_bits", "right_bits"),
    [
        ("bfloat16", {}, 7, 8),
        ("bfloat16", PROGRAM, 7, 5),
        ("bfloat16", PROGRAM | compute(math_fidelity="hifi4"), 8, 8),
        ("bfloat16", compute(fp32_dest_acc_en=True), 7, 5),
        ("float32", {}, 11, 10),
        ("float32", compute(math_fidelity="hifi4"), 8, 8),
    ],
)
def test_fidelity_cuts_the_operands_of_a_matmul(dtype, attributes, left_bits, right_bits):
    ones = np.array([[2 - 2.0 ** (-7 if dtype == "bfloat16" else -23)]], dtype)  # every significant bit is set
    got = run_op("ttnn.matmul", [ones, ones], np.zeros((1, 1), np.float32), **attributes)
    assert got.item() == (2 - 2.0 ** (1 - left_bits)) * (2 - 2.0 ** (1 - right_bits))


def test_weights_dtype_rounds_a_convolutions_weights_in_blocks_of_filters():
    weight = np.array([64, 1.25], BFLOAT16).reshape(2, 1, 1, 1)
    sizes = dict.fromkeys(("batch_size", "input_height", "input_width", "in_channels", "groups"), 1)
    window = {"kernel_size": (1, 1), "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "out_channels": 2}
    config = Record("conv2d_config", {"weights_dtype": DType.BFLOAT8_B})
    operands = [spec((1, 1, 1, 1), "bfloat16"), spec(weight.shape, "bfloat16")]
    binary = one_op("ttnn.conv2d", operands, [spec((1, 1, 1, 2))], conv2d_config=config, **sizes, **window)
    inputs = [np.ones((1, 1, 1, 1)), weight]
    assert ttbin.run(binary, inputs)[0].ravel().tolist() == [64, 1]
    assert ttbin.run(binary, inputs, numerics="reference")[0].ravel().tolist() == [64, 1.25]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"op_type": "swish"}, "the activation 'swish' is not supported"),
        ({"op_type": "relu_max"}, r"the activation 'relu_max' cannot take the parameters \[\]"),
    ],
)
def test_an_activation_that_is_not_understood_is_refused(fields, message):
    x = np.zeros(2, np.float32)
    with pytest.raises(ttbin.Error, match=message):
        run_op("ttnn.add", [x, x], x, activations=(Record("unary_with_param", fields),))


def test_a_note_for_a_compiler_pass_is_ignored_on_an_op_that_only_text_can_hold():
    x = np.ones(2, np.float32)
    assert run_op("ttnn.to_tensor_spec", [x], x, **{"ttnn.hoist_generic_via_d2m": True}).tolist() == [1, 1]


def test_only_the_annotations_of_other_dialects_are_ignored():
    x = np.ones(2, np.float32)
    assert run_op("ttnn.neg", [x], x, **{"mhlo.origin": "layer 1"}).tolist() == [-1, -1]
    with pytest.raises(ttbin.Error, match=r"ttnn\.neg with the attribute ttnn\.twice"):
        run_op("ttnn.neg", [x], x, **{"ttnn.twice": True})
