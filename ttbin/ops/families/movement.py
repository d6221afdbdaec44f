"""Ops that rearrange elements."""

from collections.abc import Sequence

from ttbin.kernels import shaping
from ttbin.kernels.tensor import Tensor
from ttbin.model import geometry
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.functions import as_element
from ttbin.ops.signature import Size


@define("ttnn.reshape")
def reshape(call: Call, x: Tensor, *, shape: Sequence[int]) -> Tensor:
    return x.reshape(*shape)


@define("ttnn.permute", ignoring=("pad_value",))
def permute(call: Call, x: Tensor, *, permutation: Sequence[int]) -> Tensor:
    return x.permute(*permutation)


@define("ttnn.transpose")
def transpose(call: Call, x: Tensor, *, dim0: int, dim1: int) -> Tensor:
    return x.swapaxes(geometry.axis_of(dim0, x.shape, "dim0"), geometry.axis_of(dim1, x.shape, "dim1"))


@define("ttnn.slice_static")
def slice_static(call: Call, x: Tensor, *, begins: Sequence[int], ends: Sequence[int], step: Sequence[int]) -> Tensor:
    return x[geometry.slices(x.shape, begins, ends, step)]


@define("ttnn.concat")
def concat(call: Call, first: Tensor, *others: Tensor, dim: int) -> Tensor:
    return shaping.concat([first, *others], dim)


@define("ttnn.repeat")
def repeat(call: Call, x: Tensor, *, repeat_dims: Sequence[Size]) -> Tensor:
    shape, repeats = geometry.of_one_rank(x.shape, repeat_dims)
    return shaping.tile(x.reshape(*shape), repeats)


@define("ttnn.repeat_interleave")
def repeat_interleave(call: Call, x: Tensor, *, repeats: Size, dim: int) -> Tensor:
    return shaping.repeat(x, repeats, dim)


@define("ttnn.pad", ignoring=("use_multicore",))
def pad(call: Call, x: Tensor, *, padding: Sequence[Size], value: float) -> Tensor:
    return shaping.pad(x, geometry.pad_widths(x.shape, padding), as_element(value, x))
