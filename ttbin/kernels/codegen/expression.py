"""The code of an expression, for one vector of elements."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ttbin.kernels.codegen import elements
from ttbin.kernels.codegen.builder import U16, U32, U64, Value, Variable
from ttbin.kernels.codegen.functions import ELEMENTARY, FUNCTIONS
from ttbin.kernels.specs import Expression, Step
from ttbin.model.tensor import DType

_ONE_OF_ITS_OPERANDS = ("maximum", "minimum", "select", "negate", "abs")
_SIGNIFICAND = 0x7FFFFF


class _Known(NamedTuple):
    """What holds for a step's value on any input. It lets roundings be left out that could change nothing."""

    bfloat16: bool  # it is one already
    any_nan: bool  # it may be a NaN with bits in its lower half


def is_long_chain(expression: Expression) -> bool:
    """Whether most of its operations wait for one another, so that several vectors should be under way at once."""
    return any(step.function in ELEMENTARY for step in expression)


def _known(step: Step, expression: Expression, earlier: list[_Known]) -> _Known:
    if step.dtype is not DType.FLOAT32:
        return _Known(step.dtype in (DType.BFLOAT16, DType.BOOL), any_nan=False)
    if step.function == "literal":
        return _Known(step.literal & 0xFFFF == 0, any_nan=step.literal & 0x7FFFFFFF > 0x7F800000)
    operands = [earlier[index] for index in step.operands]
    scales_exactly = step.function == "multiply" and any(
        expression[index].function == "literal" and expression[index].literal & _SIGNIFICAND == 0
        for index in step.operands
    )
    keeps_bits = step.function in (*_ONE_OF_ITS_OPERANDS, "cast") or scales_exactly
    from_elsewhere = step.function in ("load", "gather", "bitcast") or (step.function == "folded" and not step.literal)
    return _Known(
        keeps_bits and all(operand.bfloat16 for operand in operands),
        from_elsewhere or any(operand.any_nan for operand in operands),
    )


def _gathered(table: Value, positions: Value, dtype: DType) -> Value:
    code, type, lanes = table.code, elements.stored_type(dtype), positions.type.lanes

    def place(lane: int) -> Value:
        return table.at(positions.lane(lane).to(U64) * (type.bits // 8))

    offsets = positions - positions.lane(0).splat(lanes)
    in_a_row, raw = (
        offsets.equals(code.lane_numbers(positions.type, lanes)).all(),
        Variable(code.constant(type(lanes), 0)),
    )
    with code.when(in_a_row):
        raw.value = place(0).load(type(lanes))
    with code.when(in_a_row ^ 1):
        raw.value = code.vector([place(lane).load(type) for lane in range(lanes)])
    return elements.from_memory(raw.value, dtype)


def _looked_up(table: Value, keys: Value) -> Value:
    code, lanes = table.code, keys.type.lanes
    # The keys go through memory two at a time, which is cheaper than taking lanes out of a register.
    spilled, found = code.stack(U16(lanes)), []
    spilled.store(elements.to_memory(keys, DType.BFLOAT16))
    for lane in range(0, lanes, 2):
        word = spilled.at(2 * lane).reload(U32 if lane + 1 < lanes else U16).to(U64)
        found += [table.at(key * 2).reload(U16) for key in (word & 0xFFFF, word >> 16)]
    return elements.from_memory(code.vector(found[:lanes]), DType.BFLOAT16)


def evaluate(
    pointers: Sequence[Value],
    expression: Expression,
    lanes: int,
    load: Callable[[int], Value],
    folded: Value | None = None,
) -> Value:
    """`load` gives the stored elements behind the pointer of that index."""
    values: list[Value] = []
    known: list[_Known] = []
    for step in expression:
        operands = [values[index] for index in step.operands]
        if step.function == "load":
            value = elements.from_memory(load(step.literal), step.dtype)
        elif step.function == "gather":
            value = _gathered(pointers[step.literal], operands[0], step.dtype)
        elif step.function == "lookup":
            value = _looked_up(pointers[step.literal], operands[0])
        elif step.function == "literal":
            value = elements.literal(pointers[0].code, lanes, step.dtype, step.literal)
        elif step.function == "folded" and folded:
            value = folded
        elif step.function == "cast":
            source, facts = expression[step.operands[0]].dtype, known[step.operands[0]]
            source = DType.BFLOAT16 if source is DType.FLOAT32 and facts.bfloat16 else source
            value = elements.convert(operands[0], source, step.dtype, facts.any_nan)
        elif step.function == "bitcast":
            value = elements.reinterpret(operands[0], step.dtype)
        else:
            value = FUNCTIONS[step.function](*operands)
        values.append(value)
        known.append(_known(step, expression, known))
    return values[-1]
