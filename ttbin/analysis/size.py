"""Where the bytes of a file go."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

from ttbin.analysis.wording import describe_op
from ttbin.formats.ttnn.container import Container
from ttbin.model.attributes import Dense
from ttbin.model.binary import Binary
from ttbin.model.tensor import TensorSpec

_MOST_ITEMS = 10


@dataclass(frozen=True, slots=True)
class Item:
    size: int
    kind: str  # "golden", "constant", "CPU library"
    name: str
    type: str = ""


@dataclass(frozen=True, slots=True)
class Sizes:
    total: int
    parts: dict[str, int]  # largest first; they add up to the total
    largest: tuple[Item, ...]


def sizes(binary: Binary, data: memoryview) -> Sizes:
    """`data` is the file that `binary` was read from."""
    constants = list(_constants(binary))
    kind = binary.origin.format
    parts = Container(data, binary.name, kind).sizes() if kind in ("ttnn", "ttm") else {kind: len(data)}
    if binary.light_metal:
        from ttbin.analysis.light_metal.summary import size_parts

        parts = size_parts(binary.light_metal, len(data))
    if "ops" in parts:
        # A constant is there twice: as bytes in its op, and as digits, two to a byte, in the module's text.
        stored = sum(item.size for item in constants)
        _split(parts, "ops", "constants", stored)
        _split(parts, "module text", "constants again, in the text", 2 * stored)
    libraries = [Item(len(elf), "CPU library", str(number)) for number, elf in binary.cpu_libraries.items()]
    goldens = [_item("golden", golden.key, golden.value) for golden in binary.goldens]
    largest = heapq.nlargest(_MOST_ITEMS, (*constants, *goldens, *libraries), key=lambda item: item.size)
    ordered = sorted(parts.items(), key=lambda part: -part[1])
    return Sizes(len(data), {name: size for name, size in ordered if size}, tuple(largest))


def _split(parts: dict[str, int], whole: str, name: str, size: int) -> None:
    parts[name] = min(size, parts.get(whole, 0))
    parts[whole] = parts.get(whole, 0) - parts[name]


def _item(kind: str, name: str, value: Dense) -> Item:
    return Item(len(value.data), kind, name, str(TensorSpec(value.shape, value.dtype)))


def _constants(binary: Binary) -> Iterator[Item]:
    for program in binary.programs:
        for op in program.ops:
            if isinstance(value := op.attributes.get("value"), Dense):
                yield _item("constant", f"{program.name}: {describe_op(op, program).partition(' =')[0]}", value)
