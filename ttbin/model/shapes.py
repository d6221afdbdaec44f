"""The shape of an op's first result, from its operands and attributes, for the ops where that is a plain rule."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from ttbin.errors import Error
from ttbin.model import geometry
from ttbin.model.attributes import Attribute, Dense
from ttbin.model.tensor import MAX_RANK, Shape


class ShapeError(Error):
    """An op's operands and attributes do not go together."""


@dataclass(frozen=True, slots=True)
class _Call:
    name: str
    shapes: Sequence[Shape]  # of the operands that are tensors
    attributes: Mapping[str, Attribute]
    mesh: tuple[int, int]

    def operand(self, index: int, least_rank: int = 0) -> Shape:
        if index >= len(self.shapes):
            raise ShapeError(f"it needs {index + 1} tensor operands and has {len(self.shapes)}")
        if len(self.shapes[index]) < least_rank:
            raise ShapeError(f"operand {index}, {list(self.shapes[index])}, needs at least {least_rank} dimensions")
        return self.shapes[index]

    def integers(self, name: str, default: Shape | None = None) -> Shape:
        value = self.attributes.get(name, default)
        if value is None:
            raise ShapeError(f"the attribute `{name}` is missing")
        items = value if isinstance(value, tuple) else (value,)
        numbers = tuple(item for item in items if isinstance(item, int))
        if len(numbers) != len(items) or len(numbers) > 2 * MAX_RANK:
            raise ShapeError(f"`{name}` must be integers, at most {2 * MAX_RANK} of them, not {value!s:.80}")
        return numbers

    def integer(self, name: str, default: int | None = None) -> int:
        numbers = self.integers(name, None if default is None else (default,))
        if len(numbers) != 1:
            raise ShapeError(f"`{name}` must be one integer, not {list(numbers)}")
        return numbers[0]

    def axis(self, name: str, default: int | None = None) -> int:
        return geometry.axis_of(self.integer(name, default), self.operand(0), name)


def result_shape(
    name: str, shapes: Sequence[Shape], attributes: Mapping[str, Attribute], mesh_shape: tuple[int, int] = (1, 1)
) -> Shape | None:
    """None if there is no rule for this op. Raises ShapeError if no result could be right."""
    rule = _RULES.get(name.removeprefix("ttnn.")) if name.startswith("ttnn.") else None
    try:
        return rule(_Call(name, shapes, attributes, mesh_shape)) if rule else None
    except ValueError as problem:
        raise ShapeError(problem) from None


def _with(shape: Shape, axis: int, size: Callable[[int], int]) -> Shape:
    return tuple(size(old) if index == axis else old for index, old in enumerate(shape))


def _broadcast(*shapes: Shape) -> Shape:
    columns = [set(sizes) - {1} for sizes in zip(*geometry.of_one_rank(*shapes), strict=True)]
    if any(len(sizes) > 1 for sizes in columns):
        raise ShapeError(f"{' and '.join(str(list(shape)) for shape in shapes)} cannot be broadcast together")
    return tuple(max(sizes, default=1) for sizes in columns)


def _along(name: str) -> Callable[[_Call], Shape]:
    def same_shape(call: _Call) -> Shape:
        call.axis(name, -1)
        return call.operand(0)

    return same_shape


def _product(call: _Call) -> Shape:
    a, b = call.operand(0, 1), call.operand(1, 1)
    a, b = (
        (*shape[:-2], *shape[:-3:-1]) if call.attributes.get(flag) else shape
        for shape, flag in ((a, "transpose_a"), (b, "transpose_b"))
    )
    if a[-1] != b[-2:][0]:
        raise ShapeError(f"{list(a)} cannot be multiplied by {list(b)}: {a[-1]} is not {b[-2:][0]}")
    return (*_broadcast(a[:-2], b[:-2]), *a[-2:-1], *b[1:][-1:])


def _matmul(call: _Call) -> Shape:
    shape = _broadcast(_product(call), *call.shapes[2:3])
    if call.attributes.get("ttnn.fused_swiglu"):  # half of the columns gate the others
        return _with(shape, len(shape) - 1, lambda width: width // 2)
    return shape


def _permute(call: _Call) -> Shape:
    shape, order = call.operand(0), call.integers("permutation")
    if sorted(order) != list(range(len(shape))):
        raise ShapeError(f"{list(order)} is not a permutation of the dimensions of {list(shape)}")
    return tuple(shape[axis] for axis in order)


def _transpose(call: _Call) -> Shape:
    shape, a, b = call.operand(0, 1), call.axis("dim0"), call.axis("dim1")
    return tuple(shape[{a: b, b: a}.get(axis, axis)] for axis in range(len(shape)))


def _slice(call: _Call) -> Shape:
    shape = call.operand(0)
    parts = geometry.slices(shape, *map(call.integers, ("begins", "ends", "step")))
    for size, part in zip(shape, parts, strict=True):
        if not part.step or not -size <= part.start <= size or not -size - 1 <= part.stop <= size:
            raise ShapeError(f"{part.start}:{part.stop}:{part.step} is not a slice of a dimension of {size}")
    return tuple(len(range(size)[part]) for size, part in zip(shape, parts, strict=True))


def _pad(call: _Call) -> Shape:
    return geometry.padded(call.operand(0), geometry.pad_widths(call.operand(0), call.integers("padding")))


def _repeat(call: _Call) -> Shape:
    return tuple(map(operator.mul, *geometry.of_one_rank(call.operand(0), call.integers("repeat_dims"))))


def _reduce(call: _Call) -> Shape:
    shape, name = call.operand(0), "dim" if "dim" in call.attributes else "dim_arg"
    axes = {geometry.axis_of(axis, shape, name) for axis in call.integers(name, default=())} or range(len(shape))
    keep = call.attributes.get("keep_dim")
    return tuple(1 if axis in axes else size for axis, size in enumerate(shape) if keep or axis not in axes)


def _windows(call: _Call, channels: int) -> Shape:
    """Images are flat: [1, 1, batch * height * width, channels]."""
    size = call.integer("input_height"), call.integer("input_width")
    kernel, stride = call.integers("kernel_size"), call.integers("stride")
    dilation, padding = call.integers("dilation", (1, 1)), geometry.sides(call.name, call.integers("padding"))
    down, across = geometry.slides(size, kernel, stride, dilation, padding, bool(call.attributes.get("ceil_mode")))
    if min(down.count, across.count) < 1:
        raise ShapeError(f"a window of {list(kernel)} with stride {list(stride)} does not fit in {list(size)}")
    return 1, 1, call.integer("batch_size") * down.count * across.count, channels


def _conv2d(call: _Call) -> Shape | None:
    if "kernel_size" not in call.attributes:  # until 2025 each side had an attribute of its own
        return None
    wanted = [call.integer(name) for name in ("batch_size", "input_height", "input_width", "in_channels")]
    if math.prod(call.operand(0)) != math.prod(wanted):
        raise ShapeError(f"its input, {list(call.operand(0))}, is not the {wanted} that its attributes describe")
    return _windows(call, call.integer("out_channels"))


def _pool(call: _Call) -> Shape | None:
    return _windows(call, call.integer("channels")) if "kernel_size" in call.attributes else None


def _devices(call: _Call) -> int:
    return call.mesh[geometry.axis_of(call.integer("cluster_axis"), call.mesh, "cluster_axis")]


def _all_gather(call: _Call) -> Shape | None:
    if "cluster_axis" not in call.attributes:
        return None
    return _with(call.operand(0), call.axis("all_gather_dim"), lambda size: size * _devices(call))


def _reduce_scatter(call: _Call) -> Shape | None:
    if "cluster_axis" not in call.attributes:
        return None
    return _with(call.operand(0), call.axis("scatter_dim"), lambda size: size // max(_devices(call), 1))


def _constant(call: _Call) -> Shape:
    if not isinstance(value := call.attributes.get("value"), Dense):
        raise ShapeError("the attribute `value` is not a constant tensor")
    return value.shape


_SAME_SHAPE = """abs acos all_reduce all_reduce_async asin asinh assign atan batch_norm_inference batch_norm_training
    bitcast_convert bitwise_not cbrt ceil clamp_scalar cos dequantize dropout erf erfc exp expm1 floor from_device gelu
    group_norm hardsigmoid isfinite layer_norm leaky_relu log log1p logical_not mish neg pow_scalar quantize reciprocal
    relu relu6 requantize rms_norm rotary_embedding_llama rsqrt scatter sigmoid sign silu sin sqrt tan tanh to_device
    to_layout to_memory_config to_tensor_spec typecast"""
_BINARY = """add atan2 bitwise_and bitwise_or bitwise_xor divide eq ge gelu_bw gt le logical_and logical_left_shift
    logical_or logical_right_shift logical_xor lt maximum minimum multiply ne pow_tensor remainder subtract"""
_RULES: dict[str, Callable[[_Call], Shape | None]] = {
    **dict.fromkeys(_SAME_SHAPE.split(), lambda call: call.operand(0)),
    **dict.fromkeys(_BINARY.split(), lambda call: _broadcast(call.operand(0), call.operand(1))),
    **dict.fromkeys(("where", "clamp_tensor"), lambda call: _broadcast(*map(call.operand, range(3)))),
    **dict.fromkeys(("sum", "mean", "max", "min", "prod"), _reduce),
    **dict.fromkeys(("cumsum", "cumprod", "sort"), _along("dim")),
    **dict.fromkeys(("avg_pool2d", "max_pool2d", "max_pool2d_with_indices"), _pool),
    **dict.fromkeys(
        ("empty", "full", "ones", "zeros"), lambda call: call.integers("shape") if "shape" in call.attributes else None
    ),
    "all_gather": _all_gather,
    "argmax": lambda call: _reduce(call) if "keep_dim" in call.attributes else None,
    "concat": lambda call: geometry.joined(call.shapes, call.axis("dim")),
    "constant": _constant,
    "conv2d": _conv2d,
    "embedding": lambda call: (*call.operand(0), call.operand(1, 2)[-1]),
    "gather": lambda call: call.operand(1),
    "linear": _matmul,
    "matmul": _matmul,
    "pad": _pad,
    "permute": _permute,
    "rand": lambda call: call.integers("size"),
    "reduce_scatter": _reduce_scatter,
    "repeat": _repeat,
    "repeat_interleave": lambda call: _with(call.operand(0), call.axis("dim"), lambda n: n * call.integer("repeats")),
    "reshape": lambda call: geometry.reshaped(call.operand(0), call.integers("shape")),
    "scaled_dot_product_attention": lambda call: (*call.operand(0, 2)[:-1], call.operand(2, 2)[-1]),
    "slice_static": _slice,
    "softmax": _along("dimension"),
    "topk": lambda call: _with(call.operand(0), call.axis("dim", -1), lambda _: call.integer("k")),
    "transpose": _transpose,
}
