"""Turns nested dicts into a FlatBuffer. Equal input gives equal bytes, and equal parts are stored once."""

import struct
from collections.abc import Mapping, Sequence
from typing import Any

import flatbuffers

from ttbin.errors import Error
from ttbin.formats.flat.schema import Scalar, Schema, String, StructType, TableType, Type, Union, Unwritable, Vector

MAX_SIZE = 2**31 - 1
_BLOB_ALIGN = 16  # so that any element type can be viewed in place
_LARGE = 4096  # larger blobs are not compared
_TABLE_ROOM = 1 << 17  # a table and its vtable take less

Chunk = bytes | memoryview


def build(schema: Schema, root: Mapping[str, Any]) -> memoryview:
    """`root` has the form that `Table.to_dict` gives; None stands for absent."""
    return Builder(schema).finish(root)


class Builder:
    """A part can be stored ahead of the root with `place`, to learn early whether it fits. It must not change then."""

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._buffer = flatbuffers.Builder()
        self._by_content: dict[object, int] = {}
        self._by_identity: dict[tuple[int, Type], tuple[int, object]] = {}  # holds the value, to keep its id taken

    def finish(self, root: Mapping[str, Any]) -> memoryview:
        schema, buffer = self._schema, self._buffer
        finish = buffer.FinishSizePrefixed if schema.size_prefixed else buffer.Finish
        start = finish(self.place(schema.table(schema.root), root), schema.identifier and schema.identifier.encode())
        return memoryview(buffer.Bytes)[start:]

    def _put(self, content: Chunk) -> int:
        """Into room that `Prep` has made. The library's own calls would take a copy, or one element at a time."""
        end = self._buffer.head
        self._buffer.head -= len(content)
        memoryview(self._buffer.Bytes)[self._buffer.head : end] = content
        position: int = self._buffer.Offset()
        return position

    def _require_room(self, size: int) -> None:
        if self._buffer.Offset() + size + _TABLE_ROOM > MAX_SIZE:
            raise Error("the file would be over 2 GiB, which is the most that a FlatBuffer can hold")

    def place(self, kind: Type, value: Any) -> int:
        """Store what is reached through an offset."""
        key = (id(value), kind)
        if key not in self._by_identity:
            self._by_identity[key] = self._place(kind, value), value
        return self._by_identity[key][0]

    def _place(self, kind: Type, value: Any) -> int:
        if isinstance(kind, TableType):
            return self._table(kind, value)
        if isinstance(kind, String):
            text = value.encode() if isinstance(value, str) else memoryview(value)
            return self._sequence(text, len(text), 4, terminator=b"\0")
        if isinstance(kind, Vector):
            return self._vector(kind.element, value)
        self._buffer.Prep(max(kind.align, 4), kind.size)
        return self._put(_inline(kind, value))

    def _sequence(self, content: Chunk, count: int, align: int, terminator: bytes = b"") -> int:
        key = (bytes(content), count, align, terminator) if len(content) < _LARGE else object()
        if key not in self._by_content:
            self._by_content[key] = self._store_sequence(content, count, align, terminator)
        return self._by_content[key]

    def _store_sequence(self, content: Chunk, count: int, align: int, terminator: bytes = b"") -> int:
        self._require_room(len(content))
        self._buffer.Prep(align, len(content) + len(terminator))
        self._put(terminator)
        self._put(content)
        return self._put(struct.pack("<I", count))

    def _vector(self, element: Type, values: Any) -> int:
        if isinstance(values, bytes | memoryview) and element.name == "u8":
            return self._sequence(values, len(values), _BLOB_ALIGN)
        if isinstance(values, bytes | memoryview) and isinstance(element, Scalar):
            # Little-endian elements. They are never shared with equal ones, so that each can be edited in place.
            return self._store_sequence(values, len(values) // element.size, _BLOB_ALIGN)
        if not isinstance(values, list | tuple):
            raise TypeError
        if isinstance(element, Scalar | StructType):
            content = b"".join([_inline(element, value) for value in values])
            return self._sequence(content, len(values), max(element.align, 4))
        return self._offsets([self.place(element, value) for value in values])

    def _offsets(self, targets: Sequence[int]) -> int:
        key = tuple(targets)
        if key not in self._by_content:
            self._require_room(4 * len(targets))
            self._buffer.StartVector(4, len(targets), 4)
            for target in reversed(targets):
                self._buffer.PrependUOffsetTRelative(target)
            self._by_content[key] = self._buffer.EndVector()
        return self._by_content[key]

    def _table(self, kind: TableType, values: Mapping[str, Any]) -> int:
        slots: dict[int, tuple[int, bytes | int]] = {}  # alignment, and the bytes or the position pointed to
        for name, value in values.items():
            if value is None or (name.endswith("_type") and name not in kind.fields and name[:-5] in kind.fields):
                continue
            if name not in kind.fields:
                raise Unwritable(f"{kind.name}.{name} does not exist")
            try:
                slots.update(self._field(kind, name, value, values.get(f"{name}_type")))
            except (struct.error, KeyError, TypeError, ValueError, OverflowError, AttributeError):
                shown = values.get(f"{name}_type") or value
                raise Unwritable(f"{kind.name}.{name} cannot hold {shown!r:.60}") from None
        key = (kind, *sorted(slots.items()))
        if key not in self._by_content:
            self._by_content[key] = self._store_table(slots)
        return self._by_content[key]

    def _field(self, table: TableType, name: str, value: Any, member: Any) -> dict[int, tuple[int, bytes | int]]:
        slot, kind, default = table.fields[name]
        if isinstance(kind, Scalar | StructType):
            content = _inline(kind, value)
            return {} if default is not None and content == _inline(kind, default) else {slot: (kind.align, content)}
        if isinstance(kind, Union):
            if not isinstance(member, str) or not (member in kind.tags or member in kind.names):
                raise Unwritable(f"{table.name}.{name}_type is {member!r:.60}, not one of {', '.join(kind.names)}")
            tag = kind.tag_named(member)
            return {slot - 1: (1, bytes([tag])), slot: (4, self.place(kind.member(tag), value))}
        if isinstance(kind, Vector) and isinstance(union := kind.element, Union):
            tags = bytes(map(union.tag_named, member))
            targets = [self.place(union.member(tag), item) for tag, item in zip(tags, value, strict=True)]
            return {slot - 1: (4, self._sequence(tags, len(tags), 4)), slot: (4, self._offsets(targets))}
        return {slot: (4, self.place(kind, value))}

    def _store_table(self, slots: Mapping[int, tuple[int, bytes | int]]) -> int:
        self._require_room(0)
        buffer = self._buffer
        buffer.StartObject(max(slots, default=-1) + 1)
        for slot, (align, content) in sorted(slots.items(), key=lambda item: (-item[1][0], item[0])):
            if isinstance(content, int):
                buffer.PrependUOffsetTRelative(content)
            else:
                buffer.Prep(align, len(content))
                self._put(content)
            buffer.Slot(slot)
        position: int = buffer.EndObject()
        return position


def _inline(kind: Type, value: Any) -> bytes:
    if isinstance(kind, Scalar):
        if kind.code == "?" and value not in (0, 1):
            raise TypeError
        return kind.packing.pack(kind.values[value] if isinstance(value, str) else value)
    assert isinstance(kind, StructType)
    content = bytearray(kind.size)
    for name, field, offset in kind.fields:
        content[offset : offset + field.size] = _inline(field, value[name])
    return bytes(content)
