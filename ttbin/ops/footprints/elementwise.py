"""Elementwise ops: one program, which streams each tensor through a CB of two tiles."""

from collections.abc import Sequence

from ttbin.model.tensor import TensorSpec
from ttbin.ops.footprints.parts import is_sharded, matrices, stream, tile_size, tiles_of
from ttbin.ops.footprints.script import CB, Rule, Script, Tensor

_UNARY = """
    abs acos acosh asin asinh atan atanh bitwise_not cbrt ceil clamp_scalar cos cosh erf erfc exp expm1 floor gelu
    hardsigmoid isfinite leaky_relu log log1p logical_not mish neg pow_scalar reciprocal relu relu6 round rsqrt sigmoid
    sign silu sin sinh sqrt tan tanh
"""
_BINARY = """
    add atan2 bitwise_and bitwise_or bitwise_right_shift bitwise_xor divide eq ge gt le logical_and
    logical_left_shift logical_or logical_right_shift logical_xor lt maximum minimum multiply ne pow_tensor remainder
    subtract
"""
_ON_TRUTH_VALUES = ("ttnn.logical_and", "ttnn.logical_or", "ttnn.logical_xor")


def unary(script: Script, source: Tensor, result: TensorSpec, name: str = "Unary") -> Tensor:
    output = script.allocate(result)
    _launch(script, name, [source], output, [stream("in", source), stream("out", output)])
    return output


def binary(
    script: Script, a: Tensor, b: Tensor, result: TensorSpec, activated: Sequence[bool] = (False, False)
) -> Tensor:
    """An operand gets a second CB if it has an activation, and another if a row or a column of it is broadcast."""
    output = script.allocate(result)
    cbs = []
    for name, operand, activation in zip("ab", (a, b), activated, strict=True):
        cbs += [stream(name, operand), CB(f"{name}_activated", activation * tile_size(operand))]
    if any(activated) and is_sharded(output):
        script.estimate("the CBs of activations on shards are not modelled")
    rows, columns = zip(*(_broadcasts(operand, result) for operand in (a, b)), strict=True)
    for name, operand, row, column in zip("ab", (a, b), rows, columns, strict=True):
        # Where one operand is a row and the other a column, the reader spreads the column.
        crossed = any(rows) and any(columns) and not (row and column)
        cbs.append(CB(f"{name}_broadcast", 2 * tile_size(operand) * (row or (column and not crossed))))
    _launch(script, "BinaryNg", [a, b], output, [*cbs, stream("out", output)])
    return output


def _where(script: Script) -> list[Tensor]:
    operands, output = script.operands[:3], script.allocate(script.results[0])
    cbs = [stream(f"in{index}", operand) for index, operand in enumerate(operands)]
    broadcasts = {_broadcasts(operand, output.spec) for operand in operands} - {(False, False)}
    if broadcasts == {(True, False)}:
        cbs += [CB(f"in{index}_broadcast", 2 * tile_size(operand)) for index, operand in enumerate(operands)]
    elif len(broadcasts) > 1:
        script.estimate("the CBs of a ternary op with broadcasts of two kinds are not modelled")
    _launch(script, "Ternary", operands, output, [*cbs, stream("out", output)])
    return [output]


def _broadcasts(operand: Tensor, result: TensorSpec) -> tuple[bool, bool]:
    """Whether a row of `operand` is repeated downward, and whether a column is repeated across."""
    (_, height, width), (_, full_height, full_width) = matrices(operand.spec), matrices(result)
    return height < full_height, width < full_width


def _launch(script: Script, name: str, inputs: Sequence[Tensor], output: Tensor, cbs: list[CB]) -> None:
    tensors, shard = [*inputs, output], output.spec.memory.shard
    if not all(tensor.spec.tile for tensor in tensors):
        script.estimate("the CBs of elementwise ops on row-major tensors are not modelled")
    if any(map(is_sharded, tensors)) and any(tensor.spec.memory != output.spec.memory for tensor in inputs):
        script.estimate("its tensors are not all sharded alike")
        widest = max(map(tile_size, tensors))
        cbs = [CB(cb.name, 2 * widest) if cb.aliased else cb for cb in cbs]
    script.launch(
        name, shard.cores if shard and is_sharded(output) else tiles_of(output.spec).total, cbs, inputs, output
    )


def _binary(script: Script) -> list[Tensor]:
    a, b = script.operands[:2]
    activated = [
        script.name in _ON_TRUTH_VALUES or script.settings.has(f"input_tensor_{operand}_activations")
        for operand in "ab"
    ]
    return [binary(script, a, b, script.results[0], activated)]


RULES: dict[str, Rule] = {
    **{
        f"ttnn.{name}": lambda script: [unary(script, script.operands[0], script.results[0])] for name in _UNARY.split()
    },
    **{f"ttnn.{name}": _binary for name in _BINARY.split()},
    "ttnn.where": _where,
}
