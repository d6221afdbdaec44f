import numpy as np
import pytest

from tests.programs import run_op, spec
from ttbin.model.program import Op, Program, Value
from ttbin.model.spellings import destinations

X, BLANK, Y, DEVICE = Value(0, spec((2,))), Value(1, spec((2,))), Value(2, spec((2,))), Value(3, "device")


def found(*ops, maker="ttnn.empty"):
    return destinations(Program("main", False, (X,), (Y,), (Op(maker, (), (BLANK,), {}), *ops)))


@pytest.mark.parametrize("maker", ["ttnn.empty", "ttnn.construct_tensor"])
@pytest.mark.parametrize("operands", [(X, BLANK), (X, X, BLANK, DEVICE)])
def test_a_blank_last_tensor_is_a_destination(maker, operands):
    assert found(Op("ttnn.conv2d", operands, (Y,), {}), maker=maker) == {1: BLANK}


def test_an_only_operand_is_none_and_nor_is_one_that_was_filled():
    assert not found(Op("ttnn.to_device", (BLANK, DEVICE), (Y,), {}))
    assert not found(Op("ttnn.write_tensor", (X, BLANK), (), {}), Op("ttnn.linear", (X, X, BLANK), (Y,), {}))


@pytest.mark.parametrize("note", ["ttcore.weight_dtype", "ttnn.const_eval_allowed", "ttnn.hoist_generic_via_d2m"])
def test_a_compilers_note_does_not_stop_an_op_that_no_payload_has(note):
    x = np.array([2, 4], np.float32)
    assert run_op("ttnn.div", [x, x], x, **{note: True}).tolist() == [1, 1]
