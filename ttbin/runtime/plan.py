"""A program made ready for one way of supplying its inputs."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ttbin.errors import Error
from ttbin.kernels.executable import Executable
from ttbin.kernels.schedule import Progress
from ttbin.kernels.tensor import Tensor, placeholder
from ttbin.model.binary import Binary
from ttbin.model.program import Program, Value
from ttbin.model.tensor import DType, Shape, TensorSpec
from ttbin.ops.call import Call, Slot
from ttbin.ops.numerics import Numerics, held_as
from ttbin.ops.stacking import stacked
from ttbin.runtime.inputs import Cut
from ttbin.runtime.lowering import Lowering, Observer
from ttbin.runtime.options import Options
from ttbin.runtime.prepared import refusal
from ttbin.runtime.resources import Resources
from ttbin.runtime.submeshes import Submeshes
from ttbin.tensors.dtypes import Array, numpy_dtype

Output = Array | list[Array]


def shards_of(output: Output) -> list[Array]:
    return output if isinstance(output, list) else [output]


def dtype_shown(value: Value, numerics: Numerics) -> np.dtype[Any]:
    """The type in which a caller gets a tensor."""
    stays_wide = value.dtype.is_float and numerics is Numerics.REFERENCE
    return numpy_dtype(DType.FLOAT32 if stays_wide else value.dtype)


class Supply(NamedTuple):
    """How one input comes."""

    static: bool = False
    sharing: tuple[int, ...] = (0,)  # for each device, or for all, which of the input's distinct arrays it holds
    shapes: tuple[Shape, ...] = ()  # of those arrays; without it there is one, as declared
    cut: Cut | None = None  # if they come as one array


class Plan:
    def __init__(
        self,
        binary: Binary,
        program: Program,
        options: Options,
        supplies: Sequence[Supply],
        resources: Resources | None = None,
        observers: Sequence[Observer] = (),
        stacks: bool = False,
    ) -> None:
        self._program, self._options = program, options
        if not all(isinstance(value.type, TensorSpec) for value in (*program.inputs, *program.outputs)):
            raise Error(f"{binary.name}: {program.name} takes or returns something that is not a tensor")
        self.lowering = Lowering(binary, options, resources, observers, stacks)
        self.inputs: list[Tensor] = []
        self._executable: Executable | None = None
        slots = [self._arriving(value, supply) for value, supply in zip(program.inputs, supplies, strict=True)]
        numbers = {shard.node: number for number, slot in enumerate(slots) for shard in slot.shards}
        submeshes = Submeshes(binary, program)
        self.outputs = [slot for slot in self.lowering.lower(program, slots, submeshes) if slot]
        self._shards = [
            [slot.on(device) for device in range(1 if slot.whole else submeshes.devices_for(value))]
            for value, slot in zip(program.outputs, self.outputs, strict=True)
        ]
        self.unreadable: dict[int, Call] = {}  # inputs that a device must have prepared, each with its convolution
        for call, origin in self.lowering.weights.foreign(self.lowering.links):
            if origin not in numbers:
                raise refusal(call, "its weight or bias")
            self.unreadable.setdefault(numbers[origin], call)

    def _arriving(self, value: Value, supply: Supply) -> Slot:
        arrives_as, held = held_as(value.dtype, Numerics.FAST), held_as(value.dtype, self._options.numerics)
        shapes, cut = supply.shapes or [value.shape], supply.cut
        arriving = [(sum(map(math.prod, shapes)),)] if cut else shapes
        given = [placeholder(shape, arrives_as, supply.static) for shape in arriving]
        self.inputs += given
        distinct = tuple([tensor.astype(held) for tensor in given])
        if cut:
            places = zip(shapes, cut.offsets, strict=True)
            distinct = stacked(tuple([distinct[0].strided(shape, cut.strides, offset) for shape, offset in places]))
        return Slot.of([distinct[number] for number in supply.sharing])

    def _reporting(self, activity: str) -> Progress | None:
        return partial(self._options.progress, activity) if self._options.progress else None

    def _compiled(self) -> Executable:
        outputs = [
            shard.astype(DType.FLOAT32) if value.dtype.is_block else shard
            for value, shards in zip(self._program.outputs, self._shards, strict=True)
            for shard in shards
        ]
        return Executable(
            self.inputs,
            outputs,
            self.lowering.effects,
            fuse=self._options.fuse,
            threads=self._options.threads,
            progress=self._reporting("Compiling kernels"),
        )

    def prepare(self, static_arrays: Sequence[Array]) -> None:
        self._executable = self._executable or self._compiled()
        self._executable.prepare(static_arrays, self._reporting("Preparing constants"))

    def run(self, changing_arrays: Sequence[Array], progress: Progress | None) -> list[Output]:
        assert self._executable, "a plan is prepared before it runs"
        arrays = iter(self._executable(changing_arrays, progress))
        outputs: list[Output] = []
        for value, tensors in zip(self._program.outputs, self._shards, strict=True):
            dtype = dtype_shown(value, self._options.numerics)
            shards = [next(arrays).astype(dtype, copy=False) for _ in tensors]
            outputs.append(shards if len(shards) > 1 else shards[0])
        return outputs
