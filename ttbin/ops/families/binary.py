"""Functions of two or three broadcast operands."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Literal

from ttbin.kernels.tensor import Tensor, apply, maximum, minimum, where
from ttbin.model.attributes import Record
from ttbin.model.spellings import modern
from ttbin.model.tensor import DType
from ttbin.ops import functions
from ttbin.ops.arithmetic import Binary, arithmetic
from ttbin.ops.call import Call
from ttbin.ops.definition import define


def _logical(function: Binary) -> Binary:
    return lambda a, b: function(a.differs(0), b.differs(0))


_FUNCTIONS: dict[str, Binary] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "mulhi": partial(apply, "multiply_high"),
    "maximum": maximum,
    "minimum": minimum,
    "atan2": functions.atan2,
    "eq": Tensor.equals,
    "ne": Tensor.differs,
    "gt": operator.gt,
    "ge": operator.ge,
    "lt": operator.lt,
    "le": operator.le,
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "logical_left_shift": operator.lshift,
    "logical_right_shift": partial(functions.shift_right, arithmetic=False),
    "bitwise_right_shift": partial(functions.shift_right, arithmetic=True),
}


def _function(call: Call, name: str, fmod: bool) -> Binary:
    if name == "divide":  # integers give a truncated quotient only if the result is an integer too
        return operator.truediv if call.result.dtype.is_float else partial(apply, "divide")
    if name == "remainder":
        return partial(apply, "fmod") if fmod else functions.remainder
    return functions.power if name == "pow_tensor" else _FUNCTIONS[name]


@define(*(f"ttnn.{name}" for name in (*_FUNCTIONS, "divide", "remainder", "pow_tensor")))
def binary(
    call: Call,
    a: Tensor,
    b: Tensor,
    *,
    activations: Sequence[Record | str] = (),
    input_tensor_a_activations: Sequence[Record | str] = (),
    input_tensor_b_activations: Sequence[Record | str] = (),
    fmod: bool = False,
) -> Tensor:
    on, name = arithmetic(call), modern(call.op)[0].removeprefix("ttnn.")
    # An activated input goes through a circular buffer of the input's own format.
    if input_tensor_a_activations:
        a = call.rounded(on.activated(a, input_tensor_a_activations), call.operand(0).dtype)
    if input_tensor_b_activations:
        b = call.rounded(on.activated(b, input_tensor_b_activations), call.operand(1).dtype)
    y = on.binary(name, _function(call, name, fmod), a, b)
    y = y.astype(call.held(call.result.dtype)) if y.dtype is DType.BOOL and activations else y
    return on.packed(on.activated(y, activations))


@define("ttnn.where")
def select(call: Call, condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return where(condition, chosen, otherwise)


@define("ttnn.clamp_tensor")
def clamp_tensor(call: Call, x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    return functions.clamp(x, low, high)


@define("ttnn.gelu_bw")
def gelu_backward(call: Call, gradient: Tensor, x: Tensor, *, approximate: Literal["none", "tanh"] = "none") -> Tensor:
    return gradient * (functions.gelu_slope(x) if approximate == "none" else functions.gelu_tanh_slope(x))
