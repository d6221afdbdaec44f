"""What an op's definition is given beside its operands and attributes."""

import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np

from ttbin.errors import Error
from ttbin.kernels.executable import Executable
from ttbin.kernels.graph import Node
from ttbin.kernels.tensor import Tensor, host
from ttbin.model.program import Op, Program
from ttbin.model.system import Chip
from ttbin.model.tensor import DType, Shape, TensorSpec
from ttbin.ops.numerics import Numerics, held_as, rounded
from ttbin.ops.stacking import for_each
from ttbin.ops.trips import Trips
from ttbin.tensors.dtypes import Array
from ttbin.tensors.rounding import Rounding

# What Python and NumPy raise when operands or attributes make no sense.
NONSENSE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, struct.error, MemoryError)


@dataclass(eq=False, slots=True)
class Slot:
    """A tensor of a program, on every device. An op that writes in place replaces `shards`."""

    shards: tuple[Tensor, ...]  # one per device in row-major order, or one that they all hold
    whole: bool = False  # gathered on the host, and so on no device

    @staticmethod
    def of(shards: Iterable[Tensor]) -> "Slot":
        """Devices that hold the same values get the same `Tensor`, and so share all that is computed from it."""
        distinct: dict[tuple[Node, Shape], Tensor] = {}
        shared = tuple([distinct.setdefault((shard.node, shard.shape), shard) for shard in shards])
        return Slot(shared if len(distinct) > 1 else shared[:1])

    def on(self, device: int) -> Tensor:
        return self.shards[device if len(self.shards) > 1 else 0]


def shards_in(slots: Iterable[Slot | None]) -> list[tuple[Tensor, ...] | None]:
    """What they hold now, to tell later which an op has written to."""
    return [slot.shards if slot else None for slot in slots]


def on_each_device(compute: Callable[..., Sequence[Tensor]], *operands: Slot | None) -> list[Slot]:
    """Apply a function of one device's tensors, once for all the devices that hold the same ones."""
    devices = range(max([len(slot.shards) for slot in operands if slot], default=1))
    cases = [tuple([slot.on(device) if slot else None for slot in operands]) for device in devices]
    if len(distinct := list(dict.fromkeys(cases))) == 1:
        return [Slot((result,)) for result in compute(*cases[0])]
    computed = dict(zip(distinct, for_each(compute, distinct), strict=True))
    return [Slot.of(shards) for shards in zip(*[computed[case] for case in cases], strict=True)]


class Folder(Protocol):
    """Where the user lets a binary load and dump tensors. A tensor is an array for each device, or one for all."""

    def locate(self, name: str) -> Path: ...

    def read(self, path: Path, spec: TensorSpec) -> list[Array]: ...

    def write(self, path: Path, shards: Sequence[Array], spec: TensorSpec) -> None: ...


class Context(Protocol):
    """The lowering of a program, as ops see it."""

    file: str
    numerics: Numerics
    mesh_shape: tuple[int, int]
    effects: list[Node]  # host calls that happen on every run, needed or not
    index_limits: list[tuple[Tensor, int]]
    links: list[tuple[Tensor, Tensor]]  # an input or result of a nested graph, and a tensor that gives it values
    callers: list[tuple[Op | None, Program]]  # the functions being lowered, outermost first, each with its calling op
    is_observed: bool
    trips: Trips
    # If set, `peek(tensor, *live_slots)` gives values now, and loops and branches are lowered as they run.
    peek: Callable[..., Array] | None
    dumped: dict[Path, Slot]  # what the ops so far have written to files

    @property
    def chip(self) -> Chip: ...

    def folder(self) -> Folder: ...

    def function(self, name: str) -> Program: ...

    def cpu_function(self, op: Op) -> tuple[Callable[..., Sequence[Array]], bool]:
        """What a CPU call runs, and whether it writes its results to its last operands."""

    def lower(self, program: Program, inputs: Sequence[Slot | None]) -> list[Slot | None]:
        """Lower another function here. A value that is not a tensor is None."""

    def nested(self, observed: bool = True) -> AbstractContextManager[list[Node]]:
        """What is lowered inside belongs to a graph of its own, whose effects are the list that this gives."""

    def compile(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor], effects: Sequence[Node]) -> Executable: ...


@dataclass(slots=True)
class Call:
    op: Op
    context: Context
    rounding: Rounding = Rounding.PACKER  # of results in block formats; a definition may change it

    @property
    def numerics(self) -> Numerics:
        return self.context.numerics

    @property
    def result(self) -> TensorSpec:
        return self.op.results[0].spec

    def operand(self, position: int) -> TensorSpec:
        return self.op.operands[position].spec

    @property
    def devices(self) -> int:
        return self.context.mesh_shape[0] * self.context.mesh_shape[1]

    @property
    def identity(self) -> tuple[int, ...]:
        """Numbers that tell this use of an op from every other."""
        ops = [*(op for op, _ in self.context.callers if op), self.op]
        return tuple(value.id for op in ops for value in op.results[:1])

    def held(self, dtype: DType) -> DType:
        return held_as(dtype, self.numerics)

    def rounded(self, x: Tensor, dtype: DType) -> Tensor:
        return rounded(x, dtype, self.numerics, self.rounding)

    def result_slot(self, shards: Iterable[Tensor], position: int = 0) -> Slot:
        """A result of a `whole_mesh` definition, rounded to its declared type."""
        dtype = self.op.results[position].dtype
        return on_each_device(lambda shard: [self.rounded(shard, dtype)], Slot.of(shards))[0]

    def indexes(self, indices: Tensor, limit: int) -> None:
        """Say that `indices` should lie in `range(limit)`, so that generated inputs do."""
        self.context.index_limits.append((indices, limit))

    def error(self, problem: object, kind: type[Error] = Error) -> Error:
        place = f" at {self.op.location}" if self.op.location else ""
        return kind(f"{self.context.file}: {self.op.name}{place}: {problem}")

    def misfit(self, problem: Exception) -> Error:
        """The error for one of `NONSENSE`. Only a ValueError says by itself what is wrong with the op."""
        if isinstance(problem, MemoryError):
            return self.error("it needs more memory than this process can have")
        if isinstance(problem, ValueError):
            return self.error(problem)
        operands, results = (
            ", ".join(str(list(value.shape)) for value in values[:8] if not isinstance(value.type, str)) or "none"
            for values in (self.op.operands, self.op.results)
        )
        return self.error(f"its operands ({operands}), results ({results}) and attributes do not agree: {problem}")

    def on_host(
        self,
        function: Callable[..., Sequence[Array]],
        *operands: Tensor,
        results: Sequence[tuple[Shape, DType]] | None = None,
        effect: bool = False,
    ) -> list[Tensor]:
        """Compute in NumPy when the program runs. `results` are the op's own unless given.

        Return floats as they come: they are rounded like any op's. An `effect` happens on every run, in order.
        """
        if results is None:
            results = [(value.shape, self.held(value.dtype)) for value in self.op.results]
            results = [(shape, DType.FLOAT32 if dtype.is_float else dtype) for shape, dtype in results]
        shapes = [shape for shape, _ in results]

        def guarded(*arrays: Array) -> Sequence[Array]:
            try:
                with np.errstate(all="ignore"):
                    values = function(*arrays)
            except NONSENSE as problem:
                raise self.misfit(problem) from problem
            if [np.shape(value) for value in values] != shapes:
                raise self.error(f"it gives the shapes {[np.shape(value) for value in values]}, but declares {shapes}")
            return values

        node, tensors = host(guarded, operands, results, pure=not effect)
        if effect:
            self.context.effects.append(node)
        return tensors
