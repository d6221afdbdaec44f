"""The model's dataclasses and attribute values, to JSON and back with every type checked."""

import base64
import dataclasses
import json
import math
import typing
from collections import Counter
from collections.abc import Mapping
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, NoReturn

from ttbin.errors import FormatError
from ttbin.formats.mlir.numbers import INTEGERS
from ttbin.formats.mlir.scanner import MAX_NESTING
from ttbin.model.attributes import Attribute, Dense, Record
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.tensor import DType, MemoryConfig, Quantization, ShardSpec, TensorSpec, shape_problem

Json = Any

# An attribute that JSON has no form for is an object with one of these keys.
_TAGS: dict[str, type] = {
    "dtype": DType,
    "dense": Dense,
    "tensor": TensorSpec,
    "memory_config": MemoryConfig,
    "shard_spec": ShardSpec,
    "core_range_set": CoreRangeSet,
    "core_range": CoreRange,
    "core_coord": CoreCoord,
}
_TAG_OF = {kind: tag for tag, kind in _TAGS.items()}
_NOT_FINITE = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf}
_REQUIRED = object()
_WORDS = {
    int: "an integer",
    float: "a number",
    str: "a string",
    bool: "true or false",
    list: "a list",
    dict: "an object",
}


def encode(value: object) -> Json:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, tuple):
        return [encode(item) for item in value]
    if isinstance(value, bytes | memoryview):
        return base64.b64encode(value).decode()
    if dataclasses.is_dataclass(value):
        return {name: encode(getattr(value, name)) for name in _fields(value.__class__)}
    return value


def encode_attributes(attributes: Mapping[str, Attribute]) -> dict[str, Json]:
    return {name: _encode_attribute(value) for name, value in attributes.items()}


def _encode_attribute(value: Attribute) -> Json:
    if tag := _TAG_OF.get(type(value)):
        return {tag: encode(value)}
    if isinstance(value, Record):
        return {"record": value.kind, "fields": encode_attributes(value)}
    if isinstance(value, tuple):
        return [_encode_attribute(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return encode(value)


@dataclasses.dataclass(slots=True)
class Place:
    """A part of a JSON file, which knows its path for messages."""

    data: Json
    file: str
    step: str  # from its parent: "$" for the whole, ".name", "[3]"
    parent: "Place | None" = None
    depth: int = 0

    @property
    def path(self) -> str:
        return (self.parent.path if self.parent else "") + self.step

    def fail(self, problem: str) -> NoReturn:
        raise FormatError(f"{self.file}: {self.path}: {problem}")

    def need(self, kind: type) -> Json:
        if type(self.data) is int and self.data not in INTEGERS:
            self.fail("this integer does not fit in 64 bits")
        if type(self.data) is not kind and (kind, type(self.data)) != (float, int):
            self.fail(f"expected {_WORDS[kind]}")
        return self.data

    def get(self, key: str, default: object = _REQUIRED) -> "Place":
        found = self.need(dict).get(key, default)
        if found is _REQUIRED:
            self.fail(f'"{key}" is missing')
        return self._child(found, f".{key}")

    def items(self) -> list["Place"]:
        return [self._child(item, f"[{index}]") for index, item in enumerate(self.need(list))]

    def entries(self) -> dict[str, "Place"]:
        return {key: self.get(key) for key in self.need(dict)}

    def allow(self, *keys: str) -> None:
        """Refuse other keys: one that is misspelt would otherwise leave a default in force."""
        for key in self.need(dict):
            if key not in keys:
                self.fail(f'"{key}" is not one of {", ".join(keys)}')

    def _child(self, data: Json, step: str) -> "Place":
        if self.depth > 2 * MAX_NESTING:
            self.fail("this is nested too deep")
        return Place(data, self.file, step, self, self.depth + 1)


def parse_json(text: str | bytes, name: str) -> Place:
    def as_object(entries: list[tuple[str, Json]]) -> dict[str, Json]:
        if len(found := dict(entries)) < len(entries):
            [(key, _)] = Counter(key for key, _ in entries).most_common(1)
            raise FormatError(f'{name}: an object has the key "{key}" twice')
        return found

    try:
        return Place(json.loads(text, object_pairs_hook=as_object), name, "$")
    except json.JSONDecodeError as error:
        found = error.doc[error.pos : error.pos + 24].partition("\n")[0].strip()
        problem = "it cannot have comments" if found.startswith(("//", "/*", "#")) else error.msg
        where = f"at `{found}`" if found else "where the line ends"
        raise FormatError(f"{name}:{error.lineno}:{error.colno}: this is not valid JSON {where}: {problem}") from None
    except UnicodeDecodeError:
        raise FormatError(f"{name} is not valid JSON: save it as UTF-8") from None
    except (RecursionError, ValueError):
        raise FormatError(f"{name}: this JSON is nested too deep or has a number that is too long") from None


@cache
def _fields(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def decode(place: Place, kind: Any) -> Any:
    """The value of the type `kind` that `encode` writes as `place`."""
    if kind in _WORDS:
        return kind(place.need(kind))
    if isinstance(kind, UnionType):
        return _decode_union(place, kind.__args__)
    if typing.get_origin(kind) is tuple:
        items, kinds = place.items(), kind.__args__
        kinds = kinds[:1] * len(items) if kinds[-1] is ... else kinds
        if len(items) != len(kinds):
            place.fail(f"expected a list of {len(kinds)}")
        return tuple(map(decode, items, kinds))
    if issubclass(kind, Enum):
        names = [member.value for member in kind]
        if place.data not in names:
            place.fail(f"expected one of {', '.join(names)}, not {decode(place, str)!r:.40}")
        return kind(place.data)
    hints = _fields(kind)
    place.allow(*hints)
    required = [field.name for field in dataclasses.fields(kind) if field.default is dataclasses.MISSING]
    value = kind(**{name: decode(place.get(name), hints[name]) for name in dict.fromkeys((*place.data, *required))})
    if isinstance(value, TensorSpec | Dense | ShardSpec) and (problem := shape_problem(value.shape)):
        place.fail(problem)
    if isinstance(value, TensorSpec) and min(value.tile or (1,)) < 1:
        place.fail("a tile cannot be empty")
    if isinstance(value, Quantization) and len(value.scales) != len(value.zero_points):
        place.fail("each scale needs a zero point")
    return value


def _decode_union(place: Place, kinds: tuple[Any, ...]) -> Any:
    if bytes in kinds:
        try:
            return base64.b64decode(place.need(str), validate=True)
        except ValueError:
            place.fail("expected base64")
    if (place.data is None and NoneType in kinds) or (isinstance(place.data, str) and str in kinds):
        return place.data
    return decode(place, kinds[0])


def decode_attributes(place: Place) -> dict[str, Attribute]:
    return {name: _decode_attribute(value) for name, value in place.entries().items()}


def _decode_attribute(place: Place) -> Attribute:
    value: Attribute
    match place.data:
        case list():
            value = tuple(map(_decode_attribute, place.items()))
        case {"record": _}:
            place.allow("record", "fields")
            value = Record(decode(place.get("record"), str), decode_attributes(place.get("fields", {})))
        case {"float": str(word)} if word in _NOT_FINITE:
            value = _NOT_FINITE[word]
        case dict() if len(place.data) == 1 and (tag := next(iter(place.data))) in _TAGS:
            value = decode(place.get(tag), _TAGS[tag])
        case dict():
            place.fail(f"an attribute that is an object has one of the keys record, float, {', '.join(_TAGS)}")
        case int() if type(place.data) is int:
            value = place.need(int)
        case scalar:
            value = scalar
    return value
