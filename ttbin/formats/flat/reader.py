"""Lazy FlatBuffer access. Every offset is checked as it is followed, so no file can cause more than a FormatError.

Values come back as Python's own: an enum is its name (a number if the schema has none for it), a struct is a dict,
`[u8]` is a view of the file, other vectors are tuples, and a union is its member, whose `kind` tells which it is.
"""

from collections.abc import Iterator, Sequence
from struct import Struct, unpack_from
from typing import Any

from ttbin.errors import FormatError
from ttbin.formats.flat.schema import Scalar, Schema, StructType, TableType, Type, Union, Vector

MAX_DEPTH = 64
# Offsets may be shared and may overlap, so a small file can describe a huge tree. Compilers' files stay below 3.
MAX_VALUES_PER_BYTE = 8
_FREE_VALUES = 1 << 18
_ELEMENTS_PER_USE = 64  # each use of a string or vector counts as one value for this many elements
_VALUES_PER_TABLE = 32  # so that there can be one for each offset that the file has room for

_u32 = Struct("<I").unpack_from
_i32 = Struct("<i").unpack_from
_two_u16 = Struct("<HH").unpack_from

# For each field that a table sets: its offset in the table, its type, and the offset of its tag if it is a union.
_Plan = dict[str, tuple[int, Type, int]]


def identifier_of(data: bytes | memoryview) -> str:
    """The four letters that tell what a size-prefixed FlatBuffer holds."""
    return str(data[8:12], "latin-1")


def open_root(data: bytes | memoryview, schema: Schema, name: str) -> "Table":
    """The root table of the FlatBuffer at the start of `data`. `name` is the file's, for messages."""
    view, start = memoryview(data), 4 if schema.size_prefixed else 0
    if len(view) < start + 8:
        raise FormatError(f"{name} is truncated: it has only {len(view)} bytes")
    if schema.identifier and view[start + 4 : start + 8] != schema.identifier.encode():
        raise FormatError(f"{name} is not a {schema.identifier} file: that word should be at byte {start + 4}")
    if schema.size_prefixed:
        size = _u32(view)[0] + 4
        if size > len(view):
            raise FormatError(f"{name} is truncated: it has {len(view):,} bytes, and its header says {size:,}")
        view = view[: max(size, 12)]
    return Table(Buffer(view, name), schema.table(schema.root), start + _u32(view, start)[0])


class Buffer:
    """What the tables of one file share."""

    def __init__(self, data: memoryview, name: str) -> None:
        self.data, self.name, self.size = data, name, len(data)
        self.plans: dict[tuple[int, TableType], tuple[_Plan, int, int]] = {}
        self._decoded: dict[tuple[int, Type], Any] = {}
        self.budget = Budget(self)

    def damaged(self, position: int, problem: str) -> FormatError:
        return FormatError(f"{self.name} is damaged at byte {position:,}: {problem}")

    def plan(self, kind: TableType, vtable: int, table: int) -> tuple[_Plan, int, int]:
        """Check a vtable, which many tables share: the fields it sets, the table's size, and its unknown slots."""
        if not 0 <= vtable <= self.size - 4 or vtable & 1:
            raise self.damaged(table, f"the field list of a {kind.name} is outside the file")
        length, size = _two_u16(self.data, vtable)
        if length < 4 or length & 1 or vtable + length > self.size or size < 4:
            raise self.damaged(vtable, f"the field list of a {kind.name} has an impossible size")
        self.budget.spend(length // 2)
        offsets = unpack_from(f"<{length // 2 - 2}H", self.data, vtable + 4)
        fields = {}
        for name, (slot, field, _) in kind.fields.items():
            if slot < len(offsets) and (offset := offsets[slot]):
                tag = offsets[slot - 1] if _has_tag(field) else 0
                if offset < 4 or offset + field.size > size or tag + (4 if isinstance(field, Vector) else 1) > size:
                    raise self.damaged(vtable, f"{kind.name}.{name} lies outside its table")
                fields[name] = (offset, field, tag)
        plan = self.plans[vtable, kind] = fields, size, sum(map(bool, offsets[kind.num_slots :]))
        return plan

    def read(self, kind: Type, at: int, tag_at: int = 0) -> Any:
        """The value in the `kind.size` bytes at `at`, which the caller knows to be in the file."""
        if type(kind) is TableType:
            return Table(self, kind, at + _u32(self.data, at)[0])
        if type(kind) is Scalar:
            (value,) = kind.packing.unpack_from(self.data, at)
            return kind.names.get(value, value) if kind.names else value
        if isinstance(kind, StructType):
            return {name: self.read(field, at + offset) for name, field, offset in kind.fields}
        if isinstance(kind, Union):
            return self._member(kind, at, self.data[tag_at] if tag_at else 0)
        key = (at + _u32(self.data, at)[0], kind)
        if (value := self._decoded.get(key)) is None:
            value = self._vector(kind, at, tag_at) if isinstance(kind, Vector) else self._string(at)
            self._decoded[key] = value
        self.budget.spend(len(value) // _ELEMENTS_PER_USE)
        return value

    def span(self, at: int, element_size: int) -> tuple[int, int]:
        """Where the elements of the vector or string that `at` points to start, and how many there are."""
        start = at + _u32(self.data, at)[0] + 4
        if start > self.size or start & 3 or start == at + 4:
            raise self.damaged(at, "an offset points to no vector or string in the file")
        (count,) = _u32(self.data, start - 4)
        if start + count * element_size > self.size:
            raise self.damaged(start - 4, f"a vector or string of {count:,} elements runs past the end of the file")
        return start, count

    def raw_string(self, at: int) -> memoryview:
        start, count = self.span(at, 1)
        if start + count == self.size or self.data[start + count]:
            raise self.damaged(start + count, "a string does not end where its length says")
        return self.data[start : start + count]

    def _string(self, at: int) -> str:
        raw = self.raw_string(at)
        self.budget.spend(len(raw))
        try:
            return str(raw, "utf-8")
        except UnicodeDecodeError as error:
            raise self.damaged(self.span(at, 1)[0] + error.start, "a string is not UTF-8") from None

    def _member(self, kind: Union, at: int, tag: int) -> Any:
        if not tag:
            return None
        if tag > len(kind.members):
            raise self.damaged(at, f"{kind.name} has {len(kind.members)} members, and the file names number {tag}")
        member = kind.member(tag)
        if not isinstance(member, StructType):
            return self.read(member, at)
        start = at + _u32(self.data, at)[0]
        if start + member.size > self.size:
            raise self.damaged(at, f"a {member.name} lies outside the file")
        return {"kind": member.name, **self.read(member, start)}

    def _vector(self, kind: Vector, at: int, tag_at: int) -> Any:
        element = kind.element
        start, count = self.span(at, element.size)
        if kind.name == "[u8]":
            return self.data[start : start + count]
        self.budget.spend(count * element.size)
        if isinstance(element, Scalar):
            values = unpack_from(f"<{count}{element.code}", self.data, start)
            return tuple(element.names.get(value, value) for value in values) if element.names else values
        if not isinstance(element, Union):
            return tuple([self.read(element, start + index * element.size) for index in range(count)])
        tags, num_tags = self.span(tag_at, 1) if tag_at else (0, 0)
        if num_tags != count:
            raise self.damaged(at, f"a vector of {count} {element.name} has {num_tags} tags")
        return tuple(self.read(element, start + 4 * index, tags + index) for index in range(count))


def _has_tag(kind: Type) -> bool:
    return isinstance(kind.element if isinstance(kind, Vector) else kind, Union)


class Budget:
    """Bounds the values that a walk through a file produces by the size of the file."""

    def __init__(self, buffer: Buffer) -> None:
        self._name = buffer.name
        self._left = _FREE_VALUES + MAX_VALUES_PER_BYTE * buffer.size

    def spend(self, values: int) -> None:
        self._left -= values
        if self._left < 0:
            raise FormatError(
                f"{self._name} is damaged: its shared offsets expand to over {MAX_VALUES_PER_BYTE} values per byte"
            )


class Table:
    """A table whose fields are read when they are asked for."""

    __slots__ = ("_plan", "buffer", "position", "type", "unknown_fields")

    def __init__(self, buffer: Buffer, kind: TableType, position: int) -> None:
        if position + 4 > buffer.size or position & 3:
            raise buffer.damaged(min(position, buffer.size), f"an offset points to no {kind.name} in the file")
        vtable = position - _i32(buffer.data, position)[0]
        self._plan, size, self.unknown_fields = buffer.plans.get((vtable, kind)) or buffer.plan(kind, vtable, position)
        if position + size > buffer.size:
            raise buffer.damaged(position, f"a {kind.name} runs past the end of the file")
        self.buffer, self.type, self.position = buffer, kind, position

    @property
    def kind(self) -> str:
        """The name of the table's type, without its namespace."""
        return self.type.name

    def get(self, name: str, otherwise: Any = None) -> Any:
        """A field's value or its default; `otherwise` if it has neither, or if this layout has no such field."""
        if (entry := self._plan.get(name)) is None:
            field = self.type.fields.get(name)
            return otherwise if field is None or field.default is None else field.default
        offset, kind, tag = entry
        return self.buffer.read(kind, self.position + offset, tag and self.position + tag)

    def __getitem__(self, name: str) -> Any:
        """A field that the file must have."""
        if (value := self.get(name)) is None:
            raise self.damaged(f"a {self.kind} has no {name}")
        return value

    def __contains__(self, name: str) -> bool:
        """Whether the file stores the field. Writers leave out scalars that have their default."""
        return name in self._plan

    def __iter__(self) -> Iterator[str]:
        """The names of the fields that the file stores."""
        return iter(self._plan)

    def raw(self, name: str) -> memoryview:
        """A string field's UTF-8 as a view of the file; empty if it is absent."""
        if name not in self._plan:
            return memoryview(b"")
        return self.buffer.raw_string(self.place(name))

    def count(self, name: str) -> int:
        """The length of a vector field, without reading its elements."""
        if name not in self._plan:
            return 0
        offset, kind, _ = self._plan[name]
        return self.buffer.span(self.position + offset, kind.element.size if isinstance(kind, Vector) else 1)[1]

    def each(self, name: str) -> Iterator["Table"]:
        """The tables of a vector field, each touched only when its turn comes."""
        if name in self._plan:
            offset, kind, _ = self._plan[name]
            assert isinstance(kind, Vector)
            start, count = self.buffer.span(self.position + offset, 4)
            yield from (self.buffer.read(kind.element, at) for at in range(start, start + 4 * count, 4))

    def place(self, name: str) -> int:
        """Where a field that the file stores is."""
        return self.position + self._plan[name][0]

    def target(self, name: str) -> int:
        """Where a table, vector or string field points, or 0: equal for those that are shared."""
        if name not in self._plan:
            return 0
        at = self.place(name)
        return at + int(_u32(self.buffer.data, at)[0])

    def damaged(self, problem: str) -> FormatError:
        return self.buffer.damaged(self.position, problem)

    def to_dict(self) -> dict[str, Any]:
        """Everything below this table, verified, in the form of flatc's JSON and of `writer.build`.

        Scalars have their defaults filled in; a union `x` comes with `x_type`, the name of its member.
        """
        return _expand_table(self, Budget(self.buffer), MAX_DEPTH)


def shared_tables(owners: Sequence[Table], field: str) -> Iterator[Table]:
    """The tables in a vector field of each owner. A vector that several share counts once."""
    distinct = {owner.target(field): owner for owner in owners}.values()
    if owners:
        Budget(owners[0].buffer).spend(_VALUES_PER_TABLE * sum(owner.count(field) for owner in distinct))
    return (table for owner in distinct for table in owner.each(field))


def _expand_table(table: Table, budget: Budget, depth: int) -> dict[str, Any]:
    if not depth:
        raise table.damaged(f"tables are nested more than {MAX_DEPTH} deep")
    budget.spend(1 + len(table.type.fields))
    result: dict[str, Any] = {}
    for name, field in table.type.fields.items():
        if (value := table.get(name)) is not None:
            if isinstance(field.type, Union):
                result[f"{name}_type"] = _member_name(field.type, value)
            elif isinstance(field.type, Vector) and isinstance(field.type.element, Union):
                result[f"{name}_type"] = [_member_name(field.type.element, member) for member in value]
            result[name] = _expand(value, budget, depth - 1)
    return result


def _member_name(union: Union, member: Any) -> str:
    if member is None:
        return "NONE"
    return union.names[union.tags[member.kind if isinstance(member, Table) else member["kind"]] - 1]


def _expand(value: Any, budget: Budget, depth: int) -> Any:
    if isinstance(value, Table):
        return _expand_table(value, budget, depth)
    if isinstance(value, tuple):
        budget.spend(len(value))
        return [_expand(element, budget, depth) for element in value]
    return value
