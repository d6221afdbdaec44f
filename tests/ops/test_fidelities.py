"""The defaults are those in the sources of ttnn and of upstream's runtime."""

import numpy as np
import pytest

import ttbin
from tests.programs import one_op, run_op, spec
from ttbin.analysis.timing import predict
from ttbin.formats.builder import Builder, tensor
from ttbin.model.attributes import Record

SQUARE = tensor((64, 64), "bfloat16")


def settings_of(name, operands, result=SQUARE, **attributes):
    builder = Builder()
    main = builder.program()
    main.returns(main.op(name, *map(main.input, operands), result=result, **attributes))
    launches = [launch.task for op in predict(builder.build()).steady for launch in op.launches]
    return [(task.settings.phases, task.settings.fp32_dest) for task in launches]


@pytest.mark.parametrize(
    ("left", "right", "result", "expected"),
    [
        ("bfloat16", "bfloat16", "bfloat16", (2, False)),
        ("bfloat16", "bfloat16", "float32", (2, True)),
        ("float32", "float32", "bfloat16", (4, False)),
        ("bfloat8_b", "bfloat8_b", "bfloat16", (1, False)),
    ],
)
def test_a_matmuls_operands_decide_its_phases_and_its_result_the_accumulator(left, right, result, expected):
    left, right, result = (tensor((64, 64), dtype) for dtype in (left, right, result))
    assert settings_of("matmul", [left, right], result) == [expected]


def test_a_float32_result_keeps_more_bits_of_a_float32_operand():
    one, fine = np.ones((1, 1), np.float32), np.full((1, 1), 1 + 2.0**-9, np.float32)
    binary = one_op("ttnn.matmul", [spec((1, 1), "bfloat16"), spec((1, 1), "float32")], [spec((1, 1), "float32")])
    assert ttbin.run(binary, [one, fine])[0] == fine


def test_conv3d_has_all_phases_and_a_wide_accumulator():
    x = np.full((1, 1, 1, 1, 1), 1 + 2.0**-9, np.float32)
    sizes = "batch_size input_depth input_height input_width in_channels out_channels groups"
    window = {"kernel_size": (1, 1, 1), "stride": (1, 1, 1), "padding": (0, 0, 0)}
    assert run_op("ttnn.conv3d", [x, x], x, **dict.fromkeys(sizes.split(), 1), **window) == x * x


def test_time_is_predicted_with_the_settings_that_a_run_has():
    assert settings_of("softmax", [SQUARE], dimension=1) == [(4, True)]
    config = Record("device_compute_kernel_config", {"fp32_dest_acc_en": True})
    product, bias = settings_of("linear", [SQUARE] * 3, compute_config=config)
    assert (product, bias) == ((1, True), (4, False))
