"""The lines of the op table as objects. Each is parsed when its op is first met."""

import json
import re
import struct
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from ttbin.formats.ttnn.op_table import OP_TABLE
from ttbin.model.attributes import Attribute
from ttbin.model.program import Op, Value
from ttbin.model.spellings import CPU_CALL

CPU_MARK = "ttir.cpu_hoist_call"
SEGMENTS = "operandSegmentSizes"
# The attribute that a field restating the result's type stands for, in the rare case that the two differ.
RESTATING_FIELDS = {
    "memory_config": "memory_config",
    "memcfg": "memory_config",
    "output_memory_config": "memory_config",
    "dtype": "dtype",
    "output_dtype": "dtype",
    "layout": "layout",
}

_POW_RENAMED = "2025-10-09"

OP_LINES = {
    name if "." in name else f"ttnn.{name}": rest
    for name, _, rest in (line.partition(" ") for line in OP_TABLE.replace("\n    ", " ").splitlines())
    if name not in ("", "#")
}
_HEAD = re.compile(r"(\w+)\.?(\w*)/?(\w*)=?(\w*)")
_PART = re.compile(r"(?:(\w+):)?([\w|]+)([?*=~]?)(.*)")


class Part(NamedTuple):
    """An operand, a result or an attribute."""

    name: str
    fields: tuple[str, ...]  # the names that its field has had
    mark: str  # "", "?", "*", "=" or "~", as in the op table
    value: Attribute  # with "=" and "~"


class Form(NamedTuple):
    name: str
    table: str
    kind: str
    union: str
    member: str
    operands: tuple[Part, ...]
    results: tuple[Part, ...]
    attributes: dict[str, Part]
    left_empty: tuple[str, ...]

    @property
    def has_segments(self) -> bool:
        """Whether it takes `operandSegmentSizes` to tell which operand is which."""
        return self.name != "func.call" and sum(bool(part.mark) for part in self.operands) > 1


@cache
def form_named(name: str) -> Form | None:
    if name not in OP_LINES:
        return None
    head, operands, results, attributes = (column.split() for column in OP_LINES[name].split(";"))
    table, kind, union, member = _HEAD.findall(head[0])[0]
    parts = [_part(word) for word in attributes if word[0] != "-"]
    left_empty = tuple(word[1:] for word in attributes if word[0] == "-")
    taken, given = tuple(map(_part, operands)), tuple(map(_part, results))
    return Form(name, table, kind, union, member, taken, given, {part.name: part for part in parts}, left_empty)


def form_of(op: Op) -> Form | None:
    return form_named(CPU_CALL if op.is_cpu_call else op.name)


@cache
def _names_by_table() -> dict[tuple[str, str], str]:
    return {_HEAD.findall(line.partition(" ")[0])[0][:2]: name for name, line in OP_LINES.items()}


def form_in(table: str, kind: str, date: str) -> Form | None:
    """The op that a table of the layout of `date` holds."""
    name = _names_by_table().get((table, kind), "")
    return form_named("ttnn.pow" if name == "ttnn.pow_tensor" and date < _POW_RENAMED else name)


def _part(word: str) -> Part:
    name, fields, mark, text = _PART.findall(word)[0]
    value = json.loads(text.replace("(", "[").replace(")", "]")) if text else None
    if isinstance(value, float):
        (value,) = struct.unpack("f", struct.pack("f", value))
    names = tuple(fields.split("|"))
    return Part(name or names[0], names, mark, tuple(value) if isinstance(value, list) else value)


def group_values(parts: Sequence[Part], values: Sequence[Value], sizes: Attribute = None) -> list[list[Value]] | None:
    """The values that belong to each part, or None if they do not fit. `sizes` is the op's segments, if it has them."""
    counts = _stated_counts(parts, sizes) if isinstance(sizes, tuple) else _implied_counts(parts, values)
    if len(counts) != len(parts) or sum(counts) != len(values):
        return None
    if not all(
        count == 1 or (count == 0 and part.mark) or part.mark == "*" for part, count in zip(parts, counts, strict=True)
    ):
        return None
    remaining = iter(values)
    return [[next(remaining) for _ in range(count)] for count in counts]


def _stated_counts(parts: Sequence[Part], sizes: tuple[Attribute, ...]) -> list[int]:
    counts = [size for size in sizes if isinstance(size, int) and size >= 0]
    # Optional operands have always been added at the end, though before the device.
    end = len(counts) - (bool(parts) and parts[-1].name == "device")
    return counts[:end] + [0] * (len(parts) - len(sizes)) + counts[end:]


def _implied_counts(parts: Sequence[Part], values: Sequence[Value]) -> list[int]:
    """Optional parts are filled from the left, and semaphores go with their like."""
    semaphores = sum(value.type == "global_semaphore" for value in values)
    by_type = {part.name: semaphores for part in parts if part.name == "semaphore_inputs"}
    spare = len(values) - sum(not part.mark for part in parts) - sum(by_type.values())
    counts = []
    for part in parts:
        if not part.mark or part.name in by_type:
            counts.append(by_type.get(part.name, 1))
        else:
            counts.append(max(spare if part.mark == "*" else min(spare, 1), 0))
            spare -= counts[-1]
    return counts


def restated(name: str, results: Sequence[Value]) -> Attribute:
    """What the first result's type says for the attribute `memory_config`, `dtype` or `layout`."""
    spec = results[0].type if results else ""
    if isinstance(spec, str):
        return None
    if name == "layout":
        return "tile" if spec.tile else "row_major"
    return spec.memory if name == "memory_config" else spec.dtype
