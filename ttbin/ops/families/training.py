"""Losses, the norm that keeps its statistics, and the optimizer."""

from ttbin.kernels.folding import fold
from ttbin.kernels.tensor import Operand, Tensor, apply, arange, maximum
from ttbin.model.tensor import DType
from ttbin.ops.call import Call, Slot, on_each_device
from ttbin.ops.definition import define
from ttbin.ops.families.normalization import affine, moments, softmax
from ttbin.ops.families.randomness import stochastically_rounded
from ttbin.ops.functions import rsqrt
from ttbin.ops.indices import checked, take_along
from ttbin.ops.signature import Tensor4D


def _classes(call: Call, logits: Tensor, target: Tensor) -> Tensor:
    return checked(call, target, logits.shape[3], "class").reshape(*logits.shape[:3], 1)


@define("ttnn.cross_entropy_fw")
def cross_entropy(call: Call, logits: Tensor4D, target: Tensor) -> Tensor:
    largest = fold("maximum", logits, 3, keepdims=True)
    total = fold("add", apply("exp", logits - largest), 3, keepdims=True)
    return largest - take_along(logits, _classes(call, logits, target), 3) + apply("log", total)


@define("ttnn.cross_entropy_bw")
def cross_entropy_backward(call: Call, logits: Tensor4D, target: Tensor, gradient: Tensor, *, scaler: float) -> Tensor:
    return (softmax(logits, 3) - arange(logits.shape[3]).equals(_classes(call, logits, target))) * scaler * gradient


@define("ttnn.layernorm_fw")
def layer_norm(
    call: Call, x: Tensor4D, weight: Tensor, bias: Tensor, *, epsilon: float = 1e-5, return_mean_rstd: bool = False
) -> list[Tensor]:
    centre, variance = moments(x, [3])
    scale = rsqrt(variance + epsilon)
    y = affine((x - centre) * scale, weight, bias)
    return [y, centre, scale] if return_mean_rstd else [y]


@define("ttnn.adamw", whole_mesh=True)
def adamw(
    call: Call,
    parameter: Slot,
    gradient: Slot,
    mean: Slot,
    square: Slot,
    *others: Slot,
    beta1: float,
    beta2: float,
    epsilon: float,
    weight_decay: float,
    lr: float | None = None,
    beta1_pow: float | None = None,
    beta2_pow: float | None = None,
    stochastic_rounding: bool = False,
) -> list[Slot]:
    """In place. `others` are lr and the two powers, where they are no attributes, and then AMSGrad's largest square."""
    given = [each for each in (lr, beta1_pow, beta2_pow) if each is not None]
    scalars, largest_square = others[: 3 - len(given)], others[3 - len(given) :]
    if 3 not in (len(given), len(scalars)) or len(largest_square) > 1:
        raise ValueError("it takes lr, beta1_pow and beta2_pow as three attributes or three operands, then one at most")
    dtypes = [call.operand(position).dtype for position in (0, 2, 3, *[-1] * len(largest_square))]

    def step(p: Tensor, g: Tensor, m: Tensor, v: Tensor, *rest: Tensor) -> list[Tensor]:
        largest = rest[len(scalars) :]
        if any(each.shape != p.shape for each in (g, m, v, *largest)):
            raise ValueError("its operands differ in shape")
        schedule: list[Operand] = [*given, *(each.reshape() for each in rest[: len(scalars)])]
        rate, first_power, second_power = schedule
        m, v = m * beta1 + g * (1 - beta1), v * beta2 + g * g * (1 - beta2)
        scale = maximum(largest[0], v) if largest else v
        change = m / (1 - first_power) / (apply("sqrt", scale / (1 - second_power)) + epsilon)
        p = p - change * rate - p * (rate * weight_decay)
        if stochastic_rounding and call.held(dtypes[0]) is DType.BFLOAT16:
            p = stochastically_rounded(p)
        return [call.rounded(x, dtype) for x, dtype in zip((p, m, v, scale), dtypes, strict=False)]

    stepped = on_each_device(step, parameter, gradient, mean, square, *others)
    for target, new in zip((parameter, mean, square, *largest_square), stepped, strict=True):
        target.shards = new.shards
    return []
