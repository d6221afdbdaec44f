"""The devices that a program runs on: the module's mesh, or the parts of it that its `get_device` ops name."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import product
from typing import NamedTuple

from ttbin.errors import Error, UnsupportedError
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program, Value
from ttbin.model.system import MOST_DEVICES
from ttbin.ops import mesh
from ttbin.runtime.calls import reachable_ops


class Submesh(NamedTuple):
    shape: tuple[int, int]
    offset: tuple[int, int]

    def __str__(self) -> str:
        return f"{self.shape[0]}x{self.shape[1]} devices at {self.offset}"

    def fits(self, parent: tuple[int, int]) -> bool:
        return all(start + size <= side for start, size, side in zip(self.offset, self.shape, parent, strict=True))

    def devices(self, parent: tuple[int, int]) -> list[int]:
        if not any(self.offset):
            return mesh.devices_under(parent, self.shape)
        sides = (range(start, start + size) for start, size in zip(self.offset, self.shape, strict=True))
        return [mesh.device_at(parent, place) for place in product(*sides)]


def _named(file: str, ops: Iterable[Op]) -> list[Submesh]:
    named: dict[Submesh, None] = {}
    for op in ops:
        if op.name == "ttnn.get_device" and (shape := op.attributes.get("mesh_shape")):
            match shape, op.attributes.get("mesh_offset") or (0, 0):
                case (int(rows), int(columns)), (int(top), int(left)) if min(rows, columns) > 0 <= min(top, left):
                    named[Submesh((rows, columns), (top, left))] = None
                case _, offset:
                    raise Error(f"{file} asks for {shape} devices at {offset}, which is no part of a mesh")
    return list(named)


def _implied_mesh(binary: Binary, program: Program) -> tuple[int, int]:
    """A snippet that describes no hardware has as many devices along an axis as its collectives' shapes need."""
    if binary.system or binary.mesh_shape != (1, 1):
        return binary.mesh_shape
    sizes = [1, 1]
    for op in reachable_ops(binary, program):
        axis, count = op.attributes.get("cluster_axis"), op.attributes.get("num_devices")
        if op.name in ("ttnn.all_gather", "ttnn.reduce_scatter", "ttnn.mesh_partition") and op.operands and op.results:
            part, whole = sorted(value.spec.size for value in (op.operands[0], op.results[0]))
            count = part and not whole % part and whole // part
        if isinstance(axis, int) and axis in (0, 1) and isinstance(count, int):
            sizes[axis] = max(sizes[axis], count)
    return sizes[0], sizes[1]


def on_its_mesh(binary: Binary, program: Program) -> Binary:
    """The binary with the one mesh that this program names, or with one that holds all that it names."""
    named = _named(binary.name, reachable_ops(binary, program))
    # At the corner, upstream reshapes a mesh that does not fit.
    parent = max([binary.mesh_shape, *(each.shape for each in named)], key=lambda shape: shape[0] * shape[1])
    if outside := [each for each in named if any(each.offset) and not each.fits(parent)]:
        raise Error(f"{binary.name}: {program.name} asks for {outside[0]}, but the mesh is {parent[0]}x{parent[1]}")
    rows, columns = shape = parent if named[1:] else named[0].shape if named else _implied_mesh(binary, program)
    if not 0 < min(shape) <= rows * columns <= MOST_DEVICES:
        raise UnsupportedError(f"{binary.name}: a {rows}x{columns} mesh is empty, or past the limit of {MOST_DEVICES}")
    return replace(binary, mesh_shape=shape)


class Submeshes:
    """Where each op and tensor of a program is. An op runs where its device, or else its tensors, are.

    A function that it calls runs there too. Only a tensor on the host can go from one submesh to another.
    """

    def __init__(self, binary: Binary, program: Program) -> None:
        """`binary` is on its mesh."""
        self._binary, self._program = binary, program
        self._of_op: dict[int, Submesh] = {}
        self._of_value: dict[int, Submesh] = {}
        named = _named(binary.name, reachable_ops(binary, program)) if binary.mesh_shape != (1, 1) else []
        self.are_several = len(named) > 1
        if self.are_several:
            for op in (*program.ops, *reversed(program.ops), *program.ops):
                self._settle(op)
            for op in program.ops:
                self._settle(op, named[0])
            for value in program.inputs:
                self._of_value.setdefault(value.id, named[0])

    def _settle(self, op: Op, otherwise: Submesh | None = None) -> None:
        known = [value for value in (*op.operands, *op.results) if value.id in self._of_value]
        bound = [self._of_value[value.id] for value in known if isinstance(value.type, str) or value.type.on_device]
        if id(op) not in self._of_op and (op.callees or op.name == "ttnn.get_device"):
            bound += _named(self._binary.name, reachable_ops(self._binary, Program("", True, (), (), (op,))))
        if other := next((each for each in bound if each != bound[0]), None):
            place = f"{self._binary.name}: {op.name}{op.location and ' at '}{op.location}"
            raise Error(f"{place} is on both {bound[0]} and {other}. Move its tensors through the host")
        uploads = any(isinstance(value.type, str) or value.type.on_device for value in op.results)
        candidates = [*bound, *(self._of_value[value.id] for value in known if not uploads), otherwise]
        if home := candidates[0]:
            self._of_op[id(op)] = home
            for value in (*op.operands, *op.results):
                self._of_value.setdefault(value.id, home)

    def shape_for(self, part: Op | Value) -> tuple[int, int]:
        """The mesh of one of the program's own ops or values."""
        if not self.are_several:
            return self._binary.mesh_shape
        return (self._of_op[id(part)] if isinstance(part, Op) else self._of_value[part.id]).shape

    def devices_for(self, part: Op | Value) -> int:
        rows, columns = self.shape_for(part)
        return rows * columns

    def by_device(self) -> dict[int, Program]:
        """What each device runs and holds of the program. Of devices that do the same, the first stands for all."""
        if not self.are_several:
            return {0: self._program}
        homes: dict[int, set[Submesh]] = {}
        for home in {*self._of_op.values()}:
            for device in home.devices(self._binary.mesh_shape):
                homes.setdefault(device, set()).add(home)
        firsts = {frozenset(homes[device]): device for device in sorted(homes, reverse=True)}
        return {device: self._part_on(own) for own, device in reversed(firsts.items())}

    def _part_on(self, homes: frozenset[Submesh]) -> Program:
        inputs = tuple(value for value in self._program.inputs if self._of_value[value.id] in homes)
        ops = tuple(op for op in self._program.ops if self._of_op[id(op)] in homes)
        return replace(self._program, inputs=inputs, ops=ops)
