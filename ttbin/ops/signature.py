"""What a definition's parameters say of an op's operands and attributes. An op is checked before it is computed."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, Union, get_args, get_origin

from ttbin.kernels.tensor import Tensor
from ttbin.model.attributes import Dense, Record
from ttbin.ops.call import Slot

Size = Annotated[int, 0]  # at least this
Count = Annotated[int, 1]
Tensor4D = Annotated[Tensor, 4]  # of this rank
Slot4D = Annotated[Slot, 4]


class _Kind(NamedTuple):
    words: str
    admits: Callable[[Any], bool]


def _is_integer(value: object, least: int = -(1 << 63), beyond: int = 1 << 64) -> bool:
    return isinstance(value, int) and least <= value < beyond


_PLAIN = {
    int: _Kind("an integer of 64 bits", _is_integer),
    float: _Kind("a number", lambda value: isinstance(value, float) or _is_integer(value)),
    bool: _Kind("true or false", lambda value: _is_integer(value, 0, 2)),
    str: _Kind("a string", lambda value: isinstance(value, str)),
    Dense: _Kind("a constant tensor", lambda value: isinstance(value, Dense)),
    Record: _Kind("a record", lambda value: isinstance(value, Record)),
    Tensor: _Kind("a tensor", lambda value: value is not None),
    Slot: _Kind("a tensor", lambda value: value is not None),
    NoneType: _Kind("absent", lambda value: value is None),
}


@cache
def _kind(annotation: Any) -> _Kind:
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated and parts[0] is int:
        return _Kind(f"an integer of 32 bits from {parts[1]} up", lambda value: _is_integer(value, parts[1], 1 << 32))
    if origin is Annotated:
        return _Kind(f"a tensor of {parts[1]} dimensions", lambda slot: bool(slot) and slot.on(0).ndim == parts[1])
    if origin is Literal:
        return _Kind(" or ".join(map(repr, parts)), lambda value: value in parts)
    if origin is Mapping:
        return _PLAIN[Record]
    if origin in (Union, UnionType):
        kinds = [_kind(part) for part in parts]
        return _Kind(", or ".join(kind.words for kind in kinds), lambda value: any(k.admits(value) for k in kinds))
    if origin in (Sequence, tuple):  # a tuple has a fixed number of entries, all of one kind
        entry, count = _kind(parts[0]), len(parts) if origin is tuple else None
        return _Kind(
            f"{count or 'a list of'} entries, each {entry.words}",
            lambda value: isinstance(value, tuple) and count in (None, len(value)) and all(map(entry.admits, value)),
        )
    return _PLAIN[NoneType if annotation is None else annotation]


def _shown(value: object) -> str:
    if isinstance(value, Slot):
        return str(list(value.on(0).shape))
    return "absent" if value is None else f"{list(value) if isinstance(value, tuple) else value!r:.80}"


class Signature:
    def __init__(self, compute: Callable[..., Any]) -> None:
        _, *parameters = inspect.signature(compute).parameters.values()
        self._kinds = {each.name: _kind(each.annotation) for each in parameters}
        self._operands = [each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD]
        self._variadic = [each.name for each in parameters if each.kind is each.VAR_POSITIONAL]
        required = [each for each in parameters if each.default is each.empty]
        self._least = sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in required)
        self._required = [each.name for each in required if each.kind is each.KEYWORD_ONLY]

    def check(self, operands: Sequence[Slot | None], attributes: Mapping[str, object]) -> None:
        least, most = self._least, len(self._operands)
        if len(operands) < least or (len(operands) > most and not self._variadic):
            takes = f"at least {least}" if self._variadic else f"{least} to {most}" if most > least else least
            raise ValueError(f"it has {len(operands)} tensor operands, but takes {takes}")
        for name in self._required:
            if name not in attributes:
                raise ValueError(f"it lacks the attribute {name}")
        names = self._operands + self._variadic * (len(operands) - most)
        for what, values in (("operand", zip(names, operands, strict=False)), ("attribute", attributes.items())):
            for name, value in values:
                if not self._kinds[name].admits(value):
                    raise ValueError(f"its {what} {name} is {_shown(value)}, but must be {self._kinds[name].words}")
