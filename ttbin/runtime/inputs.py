"""The caller's arrays, checked against a program and converted as an upload would."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ttbin.errors import Error
from ttbin.model.program import Program
from ttbin.model.tensor import Shape, TensorSpec
from ttbin.ops.numerics import Numerics, held_as
from ttbin.tensors.dtypes import Array, numpy_dtype
from ttbin.tensors.rounding import round_to

_MOST_LISTED = 12


class Cut(NamedTuple):
    """Where arrays lie in the one that they are cut from, in elements."""

    strides: Shape
    offsets: tuple[int, ...]


def is_on_mesh(given: Any) -> bool:
    return isinstance(given, list) and bool(given) and all(isinstance(each, np.ndarray) for each in given)


def cut_of(arrays: Sequence[Array]) -> Cut | None:
    """How they make up their base between them, if they do, as after `numpy.split`."""
    first, whole = arrays[0], arrays[0].base
    if not (isinstance(whole, np.ndarray) and whole.flags.c_contiguous and first.size and first.itemsize):
        return None
    are_alike = all(
        each.base is whole and each.strides == first.strides and each.dtype == first.dtype for each in arrays
    )
    if not are_alike or sum(each.nbytes for each in arrays) != whole.nbytes:
        return None
    start = whole.ctypes.data
    offsets = [each.ctypes.data - start for each in arrays]
    if any(distance % first.itemsize for distance in (*first.strides, *offsets)):
        return None
    return Cut(*(tuple([distance // first.itemsize for distance in each]) for each in (first.strides, offsets)))


def in_one_array(arrays: Sequence[Array]) -> list[Array]:
    """Copies, which are the rows of one array if they are alike."""
    if len({(array.shape, array.dtype) for array in arrays}) > 1 or len(arrays) == 1:
        return [array.copy() for array in arrays]
    whole = np.array(arrays, order="C")
    return [whole[number, ...] for number in range(len(arrays))]


class Shards:
    """One input: an array for every device, or one for all. An array that several devices hold is kept once."""

    __slots__ = ("arrays", "cut", "is_checked", "sharing")

    def __init__(self, given: Any) -> None:
        on_mesh = is_on_mesh(given)
        distinct = {id(array): array for array in given} if on_mesh else {0: given}
        self.sharing = tuple(list(distinct).index(id(array)) for array in given) if on_mesh else (0,)
        self.is_checked = False  # it is seeded, or has goldens to go with it, so misreading it would mislead no one
        try:
            self._hold([np.asarray(array) for array in distinct.values()])
        except (TypeError, ValueError, RuntimeError) as problem:
            raise Error(f"a {type(given).__name__} could not be read as an array: {problem}") from problem

    def _hold(self, arrays: list[Array]) -> None:
        self.arrays, self.cut = arrays, cut_of(arrays) if len(arrays) > 1 else None

    @property
    def whole(self) -> Array:
        """What `cut` cuts."""
        return np.asarray(self.arrays[0].base).reshape(-1).view(self.arrays[0].dtype)

    @property
    def by_device(self) -> Array | list[Array]:
        return [self.arrays[number] for number in self.sharing] if self.sharing[1:] else self.arrays[0]


class Resident(Shards):
    """A copy that nothing can change, from `Session.put`."""

    __slots__ = ()

    def __init__(self, given: Any, copy: bool = True) -> None:
        super().__init__(given)
        self._hold(in_one_array(self.arrays) if copy else [array.view() for array in self.arrays])
        for array in self.arrays:
            array.flags.writeable = False


def shape_problem(arrays: Sequence[Array], spec: TensorSpec) -> str | None:
    """A binary declares the first device's shape. After an uneven split, later devices hold less."""
    if arrays[0].shape != spec.shape:
        return f"has the shape {list(arrays[0].shape)}, but must be {spec}"
    for array in arrays[1:]:
        if array.ndim != len(spec.shape) or any(map(operator.gt, array.shape, spec.shape)):
            return f"has a shard of the shape {list(array.shape)}, which does not fit in {spec}"
    return None


def _problem(shards: Shards, spec: TensorSpec, devices: int) -> str | None:
    if len(shards.sharing) not in (1, devices):
        mesh = f"{devices} devices" if devices > 1 else "1 device"
        return f"is a list of {len(shards.sharing)} arrays, but the program runs on {mesh}"
    if problem := shape_problem(shards.arrays, spec):
        return problem + " on each device" * (devices > 1)
    unreal = [array.dtype for array in shards.arrays if not np.can_cast(array.dtype, np.float64, "same_kind")]
    return f"holds {unreal[0]}, not real numbers" if unreal else None


def _first_few(items: Sequence[str]) -> list[str]:
    return [*items[:_MOST_LISTED], f"and {len(items) - _MOST_LISTED} more"][: len(items)]


def check_inputs(file: str, program: Program, inputs: Sequence[Shards], devices: Sequence[int]) -> None:
    """Raise one error that lists the inputs that do not fit. `devices` has the number that hold each."""
    if len(inputs) != len(program.inputs):
        takes = f"{len(program.inputs)} input{'s' * (len(program.inputs) != 1)}"
        wanted = ", ".join(_first_few([str(value.spec) for value in program.inputs])) or "nothing"
        raise Error(f"{file}: {program.name} takes {takes} but was given {len(inputs)}. It takes: {wanted}")
    problems = [
        f"input {value.id} {problem}"
        for value, shards, count in zip(program.inputs, inputs, devices, strict=True)
        if (problem := _problem(shards, value.spec, count))
    ]
    if problems:
        advice = "\nGive an array for each device, or say how whole tensors are split with --split." * (
            max(devices) > 1
        )
        raise Error("\n  ".join([f"{file}: the inputs do not fit {program.name}:", *_first_few(problems)]) + advice)


def uploaded(array: Array, spec: TensorSpec) -> Array:
    """`array` rounded to the program's type, as kernels hold it. It is copied only if it must be."""
    held = numpy_dtype(held_as(spec.dtype, Numerics.FAST))
    if spec.dtype.is_float:
        array = round_to(array, spec.dtype)
    elif not array.dtype == held == numpy_dtype(spec.dtype):
        with np.errstate(invalid="ignore"):
            converted = array.astype(spec.dtype.value).astype(held, copy=False)
        same_bits = array.dtype.kind in "iu" and array.itemsize == 4 and spec.dtype.bits == 32
        if not (same_bits or held.kind == "b" or np.array_equal(converted, array)):
            raise ValueError(f"it holds {array[converted != array].flat[0]}, which {spec.dtype} cannot")
        array = converted
    return np.asarray(array, held, order="C")
