"""Norms and softmax. Statistics stay in float32, and variances are taken about the mean."""

import math
from collections.abc import Sequence

from ttbin.kernels.folding import fold, mean
from ttbin.kernels.tensor import Tensor
from ttbin.model.attributes import Record
from ttbin.model.tensor import TILE, DType
from ttbin.ops.arithmetic import FLOAT32, Arithmetic, configured
from ttbin.ops.call import Call, Slot, on_each_device
from ttbin.ops.definition import define
from ttbin.ops.functions import rsqrt
from ttbin.ops.signature import Count
from ttbin.tensors.pages import round_up


def softmax(x: Tensor, axis: int, on: Arithmetic = FLOAT32, narrow: bool = False) -> Tensor:
    """`narrow` says that the chip keeps the exponentials as bfloat16."""
    grown = on.spilled(on.exp(on.subtract(x, fold("maximum", x, axis, keepdims=True))), narrow)
    return on.multiply(grown, on.spilled(on.reciprocal(on.row_sum(grown, axis))))


def _squared_distance(x: Tensor, centre: Tensor, on: Arithmetic = FLOAT32) -> Tensor:
    distance = on.subtract(centre, x)  # not `x - centre`: the result needs that too, so it would be stored
    return on.multiply(distance, distance)


def moments(x: Tensor, axes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The mean and the biased variance."""
    centre = mean(x, axes, keepdims=True)
    return centre, mean(_squared_distance(x, centre), axes, keepdims=True)


def normalized(x: Tensor, epsilon: float, centred: bool, on: Arithmetic) -> Tensor:
    """Along the last dimension."""
    if centred:
        centre = on.row_mean(x)
        x, squares = on.subtract(x, centre), _squared_distance(x, centre, on)
    else:
        squares = on.multiply(x, x)
    return on.multiply(x, on.rsqrt(on.add(on.row_mean(squares), epsilon)))


def affine(y: Tensor, weight: Tensor | None, bias: Tensor | None, on: Arithmetic = FLOAT32) -> Tensor:
    """With an entry for each index of the last dimension, which ttnn may hold in rows of 32."""

    def per_column(vector: Tensor) -> Tensor:
        width = y.shape[-1]
        if vector.size not in (1, width, round_up(width, TILE[1])):
            raise ValueError(f"a weight or bias of shape {list(vector.shape)} does not suit {width} channels")
        return vector.reshape(-1)[:width]

    y = y if weight is None else on.multiply(y, per_column(weight))
    return y if bias is None else on.add(y, per_column(bias))


@define("ttnn.softmax", ignoring=("numericStable",))
def softmax_op(call: Call, x: Tensor, *, dimension: int, compute_config: Record | None = None) -> Tensor:
    on, is_narrow = configured(call, compute_config), call.operand(0).dtype is not DType.FLOAT32
    y = softmax(x, dimension, on, is_narrow and compute_config is None) if x.ndim else softmax(x[None], 0)[0]
    return on.packed(y)


@define("ttnn.rms_norm", "ttnn.layer_norm")
def row_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    compute_config: Record | None = None,
) -> Tensor:
    on = configured(call, compute_config)
    return on.packed(affine(normalized(x, epsilon, call.op.name == "ttnn.layer_norm", on), weight, bias, on))


@define("ttnn.rms_norm_residual")
def residual_rms_norm(
    call: Call,
    x: Tensor,
    residual: Tensor,
    weight: Tensor | None = None,
    *,
    epsilon: float = 1e-12,
    compute_config: Record | None = None,
) -> list[Tensor]:
    """The libtt fork's: the norm of the sum, and the sum."""
    on = configured(call, compute_config)
    total = call.rounded(on.add(x, residual), call.op.results[-1].dtype)
    return [on.packed(affine(normalized(total, epsilon, False, on), weight, None, on)), total]


@define("ttnn.dit_rms_norm_unary_fused")
def activated_rms_norm(
    call: Call,
    x: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    residual: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
    activation: str | Record | None = None,
    compute_config: Record | None = None,
) -> Tensor:
    on = configured(call, compute_config)
    x = x if residual is None else on.add(x, residual)
    return on.packed(on.activated(affine(normalized(x, epsilon, False, on), weight, bias, on), [activation]))


@define("ttnn.group_norm", ignoring=("core_grid",))
def group_norm(
    call: Call,
    x: Tensor,
    mask: Tensor | None = None,  # tells the device's kernel where the groups lie in its tiles
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    num_groups: Count,
    epsilon: float = 1e-12,
) -> Tensor:
    if x.ndim < 2 or x.shape[-1] % num_groups:
        raise ValueError(f"the channels of {list(x.shape)} do not make {num_groups} groups")
    pixels = x.reshape(x.shape[0], math.prod(x.shape[1:-1]), x.shape[-1])

    def group_mean(values: Tensor) -> Tensor:
        """Over pixels first, so that vectors run along the channels. The result has an entry for each channel."""
        by_channel = mean(values, 1).reshape(x.shape[0], num_groups, -1)
        by_group = mean(by_channel, -1, keepdims=True)
        return by_group.broadcast_to(by_channel.shape).contiguous().reshape(x.shape[0], 1, -1)

    centre = group_mean(pixels)
    y = (pixels - centre) * rsqrt(group_mean(_squared_distance(pixels, centre)) + epsilon)
    return affine(y, weight, bias).reshape(*x.shape)


def _per_channel(vector: Tensor, x: Tensor) -> Tensor:
    return vector.reshape(x.shape[1], *[1] * (x.ndim - 2))


@define("ttnn.batch_norm_inference")
def batch_norm(
    call: Call,
    x: Tensor,
    centre: Tensor | None = None,
    variance: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    epsilon: float = 1e-5,
) -> Tensor:
    if centre is None or variance is None:
        raise ValueError("it needs a running mean and variance")
    scale = rsqrt(_per_channel(variance, x) + epsilon)
    y = (x - _per_channel(centre, x)) * (scale if weight is None else scale * _per_channel(weight, x))
    return y if bias is None else y + _per_channel(bias, x)


@define("ttnn.batch_norm_training", whole_mesh=True)
def batch_norm_training(
    call: Call,
    x: Slot,
    running_mean: Slot | None = None,
    running_variance: Slot | None = None,
    weight: Slot | None = None,
    bias: Slot | None = None,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.1,
) -> list[Slot]:
    """Updates the running statistics in place, with the biased variance. The libtt fork also returns the batch's."""

    def compute(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> list[Tensor]:
        centre, variance = moments(x, [0, *range(2, x.ndim)])
        return [batch_norm(call, x, centre, variance, weight, bias, epsilon=epsilon), centre, variance]

    def blended(old: Tensor, new: Tensor) -> list[Tensor]:
        return [(old * (1.0 - momentum) + new.reshape(*old.shape) * momentum).astype(old.dtype)]

    results = on_each_device(compute, x, weight, bias)
    for running, statistic in zip((running_mean, running_variance), results[1:], strict=True):
        if running:
            running.shards = on_each_device(blended, running, statistic)[0].shards
    return [call.result_slot(slot.shards, position) for position, slot in enumerate(results[: len(call.op.results)])]
