"""Changes to a FlatBuffer that leave it well formed, so that they reach the code behind the reader."""

import math
from collections.abc import Iterator
from random import Random
from typing import Any

from tools.fuzz.mutations import EDGES, changed_bytes, changed_string
from ttbin.formats.flat import Schema, open_root
from ttbin.formats.flat.schema import Scalar, String, StructType, TableType, Type, Union, Vector
from ttbin.formats.flat.writer import build

Tree = dict[str, Any]
_DEEPEST = 5


def changed_flatbuffer(data: bytes, schema: Schema, random: Random, keeping: Tree | None = None) -> bytes:
    """Drops, changes or invents a field. Raises a `ttbin.Error` if `data` is not well formed."""
    root = open_root(data, schema, "input").to_dict()
    tables = list(_tables(schema.table(schema.root), root))
    maker = _Maker(tables, random)
    for _ in range(random.choice((1, 1, 2, 3))):
        kind, table = random.choice(tables)
        if kind.fields:
            maker.change(kind, table, random.choice(list(kind.fields)))
    return bytes(build(schema, root | (keeping or {})))


def _tables(kind: Type, value: Any, member: Any = None) -> Iterator[tuple[TableType, Tree]]:
    if isinstance(kind, Union) and value is not None:
        yield from _tables(kind.member(kind.tag_named(member)), value)
    elif isinstance(kind, Vector) and isinstance(kind.element, TableType | Union):
        for item, name in zip(value, member or [None] * len(value), strict=True):
            yield from _tables(kind.element, item, name)
    elif isinstance(kind, TableType):
        yield kind, value
        for name in filter(value.__contains__, kind.fields):
            yield from _tables(kind.fields[name].type, value[name], value.get(f"{name}_type"))


class _Maker:
    def __init__(self, tables: list[tuple[TableType, Tree]], random: Random) -> None:
        self._random = random
        self._known: dict[TableType, list[Tree]] = {}
        for kind, table in tables:
            self._known.setdefault(kind, []).append(table)

    def change(self, owner: TableType, table: Tree, name: str, depth: int = 0) -> None:
        kind, old, random = owner.fields[name].type, table.get(name), self._random
        if random.random() < 0.15 or depth > _DEEPEST or (isinstance(kind, Union) and not kind.members):
            table.pop(name, None)
        elif isinstance(kind, Union):
            table[f"{name}_type"], table[name] = self._member(kind, depth)
        elif isinstance(kind, Vector) and isinstance(kind.element, Union):
            members = [self._member(kind.element, depth) for _ in range(random.randrange(3))]
            table[f"{name}_type"], table[name] = [each[0] for each in members], [each[1] for each in members]
        elif isinstance(kind, Vector) and isinstance(old, list) and old and random.random() < 0.8:
            at = random.randrange(len(old))
            new = self._value(kind.element, depth)
            old[at : at + 1] = random.choice(([], [new], [new], [old[at], new], [old[at]] * random.choice((2, 2, 70))))
        elif isinstance(old, memoryview):
            table[name] = changed_bytes(bytes(old), b"", random)
        elif isinstance(kind, String) and old:
            table[name] = changed_string(old, old, random).encode(errors="replace").decode()
        else:
            table[name] = self._value(kind, depth)

    def _member(self, union: Union, depth: int) -> tuple[str, Any]:
        tag = self._random.randint(1, len(union.members))
        return union.names[tag - 1], self._value(union.member(tag), depth)

    def _value(self, kind: Type, depth: int) -> Any:
        random = self._random
        if isinstance(kind, Scalar):
            return self._scalar(kind)
        if isinstance(kind, StructType):
            return {name: self._value(field, depth) for name, field, _ in kind.fields}
        if isinstance(kind, Vector):
            return [self._value(kind.element, depth) for _ in range(random.choice((0, 1, 1, 2, 2, 4)))]
        if not isinstance(kind, TableType):
            return random.choice(("", "main", changed_string("", "", random).encode(errors="replace").decode()))
        if kind in self._known and random.random() < 0.85:
            return _copy(random.choice(self._known[kind]))
        table: Tree = {}
        for name in kind.fields:
            self.change(kind, table, name, depth + 1)
        return table

    def _scalar(self, kind: Scalar) -> Any:
        random = self._random
        if kind.values and random.random() < 0.9:
            return random.choice(list(kind.values))
        if kind.code in "fd":
            return random.choice((0.0, -0.0, 1.0, -2.5, 1e-40, 3e38, math.inf, math.nan))
        if kind.code == "?":
            return random.random() < 0.5
        number = random.choice((random.randrange(4), random.choice(EDGES), -1)) % 256**kind.size
        return kind.packing.unpack(number.to_bytes(kind.size, "little"))[0]


def _copy(value: Any) -> Any:
    """`copy.deepcopy` refuses views."""
    if isinstance(value, dict):
        return {name: _copy(each) for name, each in value.items()}
    return list(map(_copy, value)) if isinstance(value, list) else value
