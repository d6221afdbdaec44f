"""Whole tensors on their way to the devices of a mesh, and back: the options `split` and `join`."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ttbin.errors import Error
from ttbin.model.binary import Binary
from ttbin.model.program import Program, Value
from ttbin.model.tensor import TensorSpec
from ttbin.ops import mesh
from ttbin.ops.call import NONSENSE
from ttbin.ops.families.distribution import sharding_of
from ttbin.ops.mesh import Grid
from ttbin.runtime.inputs import Resident, cut_of, in_one_array, is_on_mesh
from ttbin.runtime.submeshes import Submeshes
from ttbin.tensors.dtypes import Array

# {1: 0, 2: (None, 1)}, or as the command line has it, ["1=0", "2=-,1"]
Rules = Mapping[int | str, int | Sequence[int | None] | None] | Sequence[str] | str
_POSITIONS = re.compile(r"(\d{1,9})(?:-(\d{1,9}))?")
_FORM = "POSITION=DIM or POSITION=DIM,DIM, with - for an axis that holds copies"
# Shards that lie in one array are planned once for all devices. That is worth copying this many bytes on every run, and
# this many if there is only one run.
_WORTH_COPYING, _WORTH_COPYING_ONCE = 1 << 18, 1 << 23


def _dimensions(given: Any) -> list[int | None]:
    if isinstance(given, str):
        return [None if word.strip().lower() in ("-", "none") else int(word) for word in given.split(",")]
    each_axis = given if isinstance(given, list | tuple) else [given]
    return [None if dimension is None else dimension.__index__() for dimension in each_axis]


def _positions(key: object, count: int, names: Sequence[object]) -> Sequence[int]:
    word = str(key).strip()
    if word in names:
        return [position for position, name in enumerate(names) if name == word]
    if match := _POSITIONS.fullmatch(word):
        first, last = int(match[1]), int(match[2] or match[1])
        return range(first, last + 1) if last < count else ()
    return range(count) if word.lower() == "all" else ()


def _grids(kind: str, rules: Rules | None, program: Program, submeshes: Submeshes) -> dict[int, Grid]:
    """For inputs or for outputs. Later rules replace earlier ones."""
    option, values = ("split", program.inputs) if kind == "input" else ("join", program.outputs)
    names = [attributes.get("ttir.name") for _, attributes in program.ports(kind)] if rules else []
    try:
        words = [rules] if isinstance(rules, str) else rules or ()
        pairs = words.items() if isinstance(words, Mapping) else [word.rsplit("=", 1) for word in words]
        parsed = [(key, _dimensions(given)) for key, given in pairs]
    except (ValueError, TypeError, AttributeError):
        raise Error(f"{option} is {rules!r}; each rule must be {_FORM}") from None
    grids = {}
    for key, dimensions in parsed:
        if not (positions := _positions(key, len(values), names)):
            raise Error(f"{option} names the {kind} {key!r}, but the program has {len(values)}, counted from 0")
        if len(dimensions) not in (1, 2):
            raise Error(f"{option} has {len(dimensions)} dimensions for {kind} {key}; a rule is {_FORM}")
        for position in positions:
            rank = len(values[position].shape)
            if wrong := [each for each in dimensions if each is not None and not -rank <= each < rank]:
                raise Error(f"{option}: {kind} {position} is {values[position].spec}, with no dimension {wrong[0]}")
            grids[position] = Grid.over(submeshes.shape_for(values[position]), dimensions)
    return grids


def input_grids(binary: Binary, program: Program, split: Rules | None) -> dict[int, Grid]:
    """How inputs are split, where the user says so, or the file: some record the whole's shape as `local_shape`."""
    submeshes, grids = Submeshes(binary, program), {}
    for position, (value, attributes) in enumerate(program.ports("input") if binary.mesh_shape != (1, 1) else ()):
        whole = attributes.get("ttcore.local_shape")
        if isinstance(whole, TensorSpec) and whole.shape != value.shape:
            for grid in mesh.ways_to_split(whole.shape, value.shape, submeshes.shape_for(value))[:1]:
                grids[position] = grid
    return grids | _grids("input", split, program, submeshes)


def _joined(shards: Sequence[Array], grid: Grid) -> Array:
    """Raises ValueError rather than lose a shard that is not the copy that it is said to be."""
    whole = mesh.join(shards, *grid, np.concatenate)
    if None in grid.dimensions:
        for device, (shard, kept) in enumerate(zip(shards, mesh.split(whole, *grid), strict=True)):
            if not np.array_equal(shard, kept, equal_nan=True):
                raise ValueError(f"device {device} holds no copy of another's values, and its own would be lost")
    return whole


def _are_identical(one: Array, other: Array) -> bool:
    if one is other:
        return True
    if (one.shape, one.dtype) != (other.shape, other.dtype) or one.flat[:16].tobytes() != other.flat[:16].tobytes():
        return False
    bits = f"u{one.itemsize}"
    return one.itemsize in (1, 2, 4, 8) and not one.dtype.hasobject and np.array_equal(one.view(bits), other.view(bits))


def _copies(shards: Sequence[Array], before: Sequence[int] | None) -> list[int]:
    """For each device, the first that holds the same bits. Only those that went together `before` are compared."""
    groups, firsts = before or [0] * len(shards), []
    distinct: dict[int, list[int]] = {}
    for device, (group, shard) in enumerate(zip(groups, shards, strict=True)):
        known = distinct.setdefault(group, [])
        firsts.append(next((other for other in known if _are_identical(shard, shards[other])), device))
        if firsts[-1] == device:
            known.append(device)
    return firsts


class Splitter:
    def __init__(
        self, binary: Binary, program: Program, split: Rules | None, join: Rules | None, once: bool = False
    ) -> None:
        self._binary, self._program = binary, program
        self.submeshes = Submeshes(binary, program)
        self._splits = _grids("input", split, program, self.submeshes)
        self._joins = _grids("output", join, program, self.submeshes)
        self._most_copied = _WORTH_COPYING_ONCE if once else _WORTH_COPYING
        # Each pattern of copies needs a plan, so devices whose inputs once differed are not put together again.
        self._copies: dict[int, list[int]] = {}
        self._residents: dict[int, tuple[Resident, Resident]] = {}

    def close(self) -> None:
        self._residents.clear()

    def inputs(self, given: Sequence[Any]) -> Sequence[Any]:
        if self._binary.mesh_shape == (1, 1) or len(given) != len(self._program.inputs):
            return given
        return [self._input(position, each) for position, each in enumerate(given)]

    def _input(self, position: int, given: Any) -> Any:
        try:
            if not isinstance(given, Resident):
                return self._fitted(position, given)
            if self._residents.get(position, [None])[0] is not given:
                fitted = self._fitted(position, arrays := given.by_device)
                self._residents[position] = given, given if fitted is arrays else Resident(fitted, copy=False)
            return self._residents[position][1]
        except NONSENSE as problem:
            raise Error(f"{self._binary.name}: input {position} of {self._program.name}: {problem}") from None

    def _fitted(self, position: int, given: Any) -> Any:
        value = self._program.inputs[position]
        mesh_shape = self.submeshes.shape_for(value)
        if is_on_mesh(given):
            if len(given) != mesh_shape[0] * mesh_shape[1]:
                return given
            grid = given[0].shape != value.shape and _already_split(self._binary, self._program, value, mesh_shape)
            return _joined(given, grid) if grid else self._without_copies(position, given)
        if position not in self._splits:
            return given
        whole = np.asarray(given, order="C")
        shards = mesh.split(whole, *self._splits[position]) if whole.ndim == len(value.shape) else [whole]
        if shards[0].shape != value.shape:
            raise ValueError(f"{list(whole.shape)} splits into {list(shards[0].shape)}, but must into {value.spec}")
        return shards

    def _without_copies(self, position: int, given: list[Array]) -> list[Array]:
        firsts = self._copies[position] = _copies(given, self._copies.get(position))
        distinct = {device: given[device] for device in firsts}
        arrays = list(distinct.values())
        if len(arrays) > 1 and sum(array.nbytes for array in arrays) <= self._most_copied and not cut_of(arrays):
            distinct = dict(zip(distinct, in_one_array(arrays), strict=True))
        return [distinct[device] for device in firsts]

    def outputs(self, outputs: Sequence[Array | list[Array]]) -> list[Array | list[Array]]:
        joined = list(outputs)
        for position, grid in self._joins.items():
            if isinstance(shards := outputs[position], list):
                try:
                    joined[position] = _joined(shards, grid)
                except ValueError as problem:
                    raise Error(f"{self._binary.name}: cannot join output {position}: {problem}") from None
        return joined


def _already_split(
    binary: Binary, program: Program, value: Value, mesh_shape: tuple[int, int], depth: int = 2
) -> Grid | None:
    """How an input is split whose type is the whole's: that is what an `identity` mesh_shard says of it."""
    for op in program.ops:
        if not any(operand.id == value.id for operand in op.operands):
            continue
        attributes: Mapping[str, Any] = op.attributes
        if op.name == "ttnn.mesh_shard" and attributes.get("shard_type") == "identity":
            cuts = attributes.get("shard_shape", ()), attributes.get("shard_dims")
            return sharding_of(mesh_shape, "identity", *cuts)
        position = [operand.id for operand in op.operands].index(value.id)
        for callee in binary.programs if depth and "callee" in attributes else ():
            if callee.name == attributes["callee"] and position < len(callee.inputs):
                return _already_split(binary, callee, callee.inputs[position], mesh_shape, depth - 1)
    return None
