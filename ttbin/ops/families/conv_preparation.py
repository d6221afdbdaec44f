"""Ops that lay out a convolution's weights and bias ahead of it."""

from ttbin.kernels.tensor import Tensor
from ttbin.ops.call import Call
from ttbin.ops.conv_weights import (
    as_channel_blocks,
    as_matrix,
    filters_first,
    padded_to,
)
from ttbin.ops.definition import define
from ttbin.ops.signature import Count, Size, Tensor4D
from ttbin.tensors.rounding import Rounding

# A prepare op is told all about its convolution, but only to choose a blocking.
_DESCRIBING = (
    *("batch_size", "input_height", "input_width", "in_channels", "out_channels", "groups", "has_bias"),
    *("kernel_size", "stride", "padding", "output_padding", "dilation", "conv2d_config", "conv2d_slice_config"),
    *("input_dtype", "output_dtype", "input_memory_config", "input_tensor_layout"),
)


@define("ttnn.prepare_conv2d_weights", "ttnn.prepare_conv_transpose2d_weights", ignoring=_DESCRIBING)
def prepare_weights(
    call: Call, weight: Tensor4D, *, weights_format: str, groups: Count, mirror_kernel: bool = True
) -> Tensor:
    transposed = call.op.name == "ttnn.prepare_conv_transpose2d_weights"
    if weights_format != (expected := "IOHW" if transposed else "OIHW"):
        raise ValueError(f"weights_format must be {expected}, not {weights_format}")
    if transposed:
        weight = filters_first(weight if mirror_kernel else weight[..., ::-1, ::-1], groups)
    call.rounding = Rounding.HOST
    return as_matrix(weight, call.result.shape)


@define("ttnn.prepare_conv2d_bias", "ttnn.prepare_conv_transpose2d_bias", ignoring=_DESCRIBING)
def prepare_bias(call: Call, bias: Tensor) -> Tensor:
    call.rounding = Rounding.HOST
    return padded_to(bias.reshape(*[1] * (len(call.result.shape) - 1), -1), call.result.shape)


@define("ttnn.prepare_conv3d_weights")
def prepare_conv3d_weights(call: Call, weight: Tensor, *, groups: Count, c_in_block: Size, alignment: Count) -> Tensor:
    return as_channel_blocks(weight, groups, c_in_block, alignment)
