"""Work that each expert does only for the rows that chose it. Which those are is known only when the program runs."""

from collections.abc import Callable, Sequence

import numpy as np

from ttbin.kernels.executable import Executable
from ttbin.kernels.tensor import Tensor, placeholder, where
from ttbin.model.tensor import DType
from ttbin.ops.call import Call
from ttbin.tensors.dtypes import Array, numpy_dtype

_SMALL_EXPERT = 1 << 15  # weights; below this, choosing rows costs more than computing them all
_ROWS_AT_ONCE = 12  # about as many as are multiplied in the time that reading the weights takes


class _Experts:
    """One graph, compiled for each expert that is used, so that it keeps that expert's weights packed."""

    def __init__(self, build: Callable[[], Executable]) -> None:
        self._build = build
        self._prepared: dict[tuple[int, ...], Executable] = {}  # by where the weights are
        self._spare: list[Executable] = []

    def forget(self, *weights: Array) -> list[Array]:
        self._spare += self._prepared.values()
        self._prepared.clear()
        return [np.zeros((), np.uint8)]

    def holding(self, weights: Sequence[Array]) -> Executable:
        if (key := tuple(weight.ctypes.data for weight in weights)) not in self._prepared:
            executable = self._spare.pop() if self._spare else self._build()
            executable.prepare(weights)
            self._prepared[key] = executable
        return self._prepared[key]


def for_chosen_rows(
    call: Call, compute: Callable[..., Tensor], rows: Tensor, chosen: Tensor, weights: Sequence[Tensor]
) -> Tensor:
    """`compute(rows, *weights)` where `chosen` [experts, count] holds, and zeros elsewhere.

    `rows` is [experts or 1, count, width], and each weight is [experts, ...]. No row may affect another.
    """
    if weights[0].size < _SMALL_EXPERT * chosen.shape[0] or not rows.size:
        dense = compute(rows, *weights)
        return where(chosen[..., None], dense, 0.0).astype(dense.dtype)
    at_once = min(rows.shape[1], _ROWS_AT_ONCE)
    inputs = [placeholder((at_once, rows.shape[2]), rows.dtype)]
    inputs += [placeholder(weight.shape[1:], weight.dtype, static=True) for weight in weights]
    y, context = compute(*inputs), call.context
    experts, shape = _Experts(lambda: context.compile(inputs, [y], [])), (*chosen.shape, y.shape[1])

    def run(_: Array, rows: Array, chosen: Array, *weights: Array) -> list[Array]:
        results = np.zeros(shape, numpy_dtype(y.dtype))
        for expert, wanted in enumerate(map(np.flatnonzero, chosen)):
            for start in range(0, len(wanted), at_once):
                some, executable = wanted[start : start + at_once], experts.holding([each[expert] for each in weights])
                results[expert, some] = executable([rows[expert % len(rows), np.resize(some, at_once)]])[0][: len(some)]
        return [results]

    # As a pure function of the weights, this happens exactly when they may have changed.
    (forgotten,) = call.on_host(experts.forget, *weights, results=[((), DType.UINT8)])
    (results,) = call.on_host(run, forgotten, rows, chosen, *weights, results=[(shape, y.dtype)])
    context.links += [*zip(inputs, (rows, *weights), strict=True), (results, y)]
    return results
