"""What changed between two binaries, whatever their layouts."""

from collections import deque
from collections.abc import Container, Hashable, Iterator, Mapping, Sequence

from ttbin.analysis.changes import Change, Kind, same_constant, system_differences
from ttbin.analysis.program_diff import ProgramPair
from ttbin.analysis.wording import describe, plain_attributes
from ttbin.model.attributes import Dense
from ttbin.model.binary import Binary
from ttbin.model.program import Op
from ttbin.model.tensor import DType


def diff(a: Binary, b: Binary) -> list[Change]:
    """Locations and the numbers of values are not compared. Private programs pair up through their callers."""
    return [*_surroundings(a, b), *_Comparison(a, b).changes()]


def _surroundings(a: Binary, b: Binary) -> Iterator[Change]:
    if a.system and b.system:
        if differences := system_differences(a.system, b.system):
            yield Change("changed", "", "system", tuple(f"{name}: {old} -> {new}" for name, old, new in differences))
    elif a.system or b.system:
        yield Change("removed" if a.system else "added", "", "system")
    if a.mesh_shape != b.mesh_shape:
        yield Change("changed", "", "mesh", ("{}x{} -> {}x{}".format(*a.mesh_shape, *b.mesh_shape),))
    old, new = _attachments(a), _attachments(b)
    for name in old | new:
        if name not in old or name not in new:
            yield Change("removed" if name in old else "added", "", name)
        elif not same_constant(old[name], new[name]):
            yield Change("changed", "", name, (f"{describe(old[name])} -> {describe(new[name])}",))


def _attachments(binary: Binary) -> dict[str, Dense]:
    goldens = {
        f"golden {each.key}" + f" of device {each.device}" * bool(each.device): each.value for each in binary.goldens
    }
    libraries = binary.cpu_libraries.items()
    return goldens | {f"CPU library {number}": Dense((len(elf),), DType.UINT8, elf) for number, elf in libraries}


class _Side:
    """One binary, with a number for each distinct op, so that ops compare quickly."""

    def __init__(self, binary: Binary, numbers: dict[Hashable, int]) -> None:
        self.programs = {program.name: program for program in binary.programs}
        self._numbers = numbers
        self._contents: dict[str, int] = {}

    def number(self, key: Hashable) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def content(self, name: str) -> int:
        """The same for two programs that do the same, whatever they are called."""
        if name not in self._contents:
            program = self.programs.get(name)
            self._contents[name] = self.number(tuple(map(self._own, program.ops)) if program else name)
        return self._contents[name]

    def unpaired(self, kind: Kind, paired: Container[str]) -> Iterator[Change]:
        for name, program in self.programs.items():
            if name not in paired:
                yield Change(kind, "", f"program {name}", (f"{len(program.ops):,} ops",))

    def _own(self, op: Op) -> int:
        stated = sorted((name, describe(value)) for name, value in plain_attributes(op).items() if value != ())
        return self.number((op.name, tuple(value.type for value in op.results), *stated))

    def keys(self, ops: Sequence[Op], input_labels: Mapping[int, int]) -> list[tuple[Hashable, ...]]:
        sources: dict[int, Hashable] = dict(input_labels)
        keys: list[tuple[Hashable, ...]] = []
        for op in ops:
            exact = self.number((self._own(op), *map(self.content, op.callees)))
            shapes = tuple(getattr(value.type, "shape", value.type) for value in op.results)
            used = tuple(sources.get(value.id) for value in op.operands)
            # Calls differ in little but what they call, so the loosest key for one still has the inputs that it takes.
            inputs = tuple(source for source in used if isinstance(source, int)) if op.callees else ()
            keys.append(((exact, used), exact, (op.name, shapes, inputs), (op.name, inputs)))
            sources |= {value.id: (exact, index) for index, value in enumerate(op.results)}
        return keys


class _Comparison:
    def __init__(self, a: Binary, b: Binary) -> None:
        numbers: dict[Hashable, int] = {}
        self.a, self.b = _Side(a, numbers), _Side(b, numbers)
        self._partners: dict[str, str] = {}
        self._taken: set[str] = set()
        self._waiting: deque[str] = deque()

    def pair(self, old: str, new: str) -> bool:
        """Pair two programs if both are free. Returns whether they are partners, or as good as."""
        known = old in self.a.programs and new in self.b.programs
        if known and old not in self._partners and new not in self._taken:
            self._partners[old] = new
            self._taken.add(new)
            self._waiting.append(old)
        return self._partners.get(old) == new if known else old == new

    def changes(self) -> Iterator[Change]:
        old, new = ([each.name for each in side.programs.values() if not each.private] for side in (self.a, self.b))
        roots = [(old[0], new[0])] if len(old) == len(new) == 1 else [(name, name) for name in old]
        for names in (*roots, *((name, name) for name in self.a.programs)):
            self.pair(*names)
            while self._waiting:
                name = self._waiting.popleft()
                pair = ProgramPair(self.a.programs[name], self.b.programs[self._partners[name]], self.pair)
                yield from pair.changes(self.a.keys, self.b.keys)
        yield from self.a.unpaired("removed", self._partners)
        yield from self.b.unpaired("added", self._taken)
