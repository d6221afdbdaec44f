"""Replaces a costly function of one bfloat16 by a table of its 65,536 results.

The table is filled once, by the very steps that it replaces, so no bit changes.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ttbin.kernels.codegen.functions import ELEMENTARY
from ttbin.kernels.graph import Constant, Node
from ttbin.kernels.layout import Layout
from ttbin.kernels.specs import Expression, Step
from ttbin.kernels.stages import HostStage, Region, Stage
from ttbin.model.tensor import DType
from ttbin.tensors.dtypes import BFLOAT16

_ENTRIES = 1 << 16
_MOST_TABLES = 64
_COSTLY = frozenset(ELEMENTARY) - {"exp"}  # which is as quick as a look-up


class _Function(NamedTuple):
    """Steps of an expression: `result` depends on nothing but `argument` and literals, through `steps`."""

    argument: int
    result: int
    steps: frozenset[int]


def _cost(expression: Expression, function: _Function) -> tuple[int, int]:
    return sum(expression[index].function in _COSTLY for index in function.steps), len(function.steps)


def _ending_at(expression: Expression, result: int) -> _Function | None:
    """The longest function of one bfloat16 that gives this step, and whose other steps nothing else needs."""
    steps, needed, found = set[int](), {result}, None
    readers = [set[int]() for _ in expression]
    for index, step in enumerate(expression):
        for operand in step.operands:
            readers[operand].add(index)
    for index in range(result, -1, -1):
        step = expression[index]
        if index not in needed:
            continue
        if steps and needed == {index} and step.dtype is DType.BFLOAT16:
            found = _Function(index, result, frozenset(steps))
        if step.has_pointer or step.function == "folded" or (steps and not readers[index] <= steps):
            break
        steps.add(index)
        needed = needed - {index} | {at for at in step.operands if expression[at].function != "literal"}
    return found


def _only(expression: Sequence[Step], result: int) -> Expression:
    """The steps that `result` needs."""
    needed = {result}
    for index in range(result, -1, -1):
        if index in needed:
            needed.update(expression[index].operands)
    numbers = {index: number for number, index in enumerate(sorted(needed))}
    kept = [expression[index] for index in numbers]
    return tuple(step._replace(operands=tuple(numbers[index] for index in step.operands)) for step in kept)


@lru_cache(maxsize=1024)
def _split(expression: Expression, pointer: int) -> tuple[Expression, Expression] | None:
    """The expression with its costliest such function looked up behind `pointer`, and what fills that table."""
    if _COSTLY.isdisjoint(step.function for step in expression):
        return None
    results = [index for index, step in enumerate(expression) if step.dtype is DType.BFLOAT16]
    functions = list(filter(None, (_ending_at(expression, result) for result in results)))
    function = max(functions, key=lambda each: _cost(expression, each), default=None)
    if function is None or not _cost(expression, function)[0]:
        return None
    looking_up, filling = list(expression), list(expression)
    looking_up[function.result] = Step("lookup", DType.BFLOAT16, (function.argument,), pointer)
    filling[function.argument] = Step("load", DType.BFLOAT16)
    return _only(looking_up, len(expression) - 1), _only(filling, function.result)


def with_tables(stages: Sequence[Stage | HostStage]) -> list[Stage | HostStage]:
    every_value = Constant(_ENTRIES, DType.BFLOAT16, (), True, np.arange(_ENTRIES, dtype=np.uint16).view(BFLOAT16))
    whole, tables = Layout.identity(_ENTRIES), dict[Expression, Stage]()

    def looking_up(stage: Stage | HostStage) -> Stage | HostStage:
        if isinstance(stage, HostStage) or stage.output.layout.size < _ENTRIES:
            return stage
        parts = _split(stage.value, len(stage.regions))
        if parts is None or (parts[1] not in tables and len(tables) == _MOST_TABLES):
            return stage
        value, filling = parts
        if filling not in tables:
            table = Node(_ENTRIES, DType.BFLOAT16, (every_value,), True)
            tables[filling] = Stage(Region.of(table, whole), filling, (Region.of(every_value, whole),))
        everywhere = Layout.strided([stage.output.layout.size], [0])
        return replace(stage, value=value, regions=(*stage.regions, tables[filling].output._replace(layout=everywhere)))

    changed = list(map(looking_up, stages))
    return [*tables.values(), *changed]
