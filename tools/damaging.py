"""Makes a damaged file from a seed. Most of the damage is aimed at what ttbin reads, and leaves the rest valid."""

import re
import struct
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from random import Random
from typing import Any
from unittest.mock import patch

from ttbin.formats.flat.reader import Buffer
from ttbin.formats.flat.schema import Scalar, Type
from ttbin.formats.loading import load_bytes
from ttbin.formats.ttnn.writing import write_ttnn

_EDGES = (0, 0, 1, 1, 2, 3, 7, 31, 32, 33, 64, 255, 256, 1000, 65535, 65536, 10**6, -1, -1, -2)
_EDGES += (2**31 - 1, 2**31, -(2**31), 2**32 - 1, 2**32, 2**63 - 1, 2**64)
_CAPTURED_EVERY = 5  # of the compiled files, since each costs a run
_NUMBER = re.compile(rb"(?:(?<![\w%#.])|(?<=\dx))-?\d+(?:\.\d+(?:e[-+]\d+)?)?")
_UNREAD = re.compile(rb'loc\(.*|"0x\w*"|#system_desc = .*')
# A word is swapped for another of its kind from the same text or, where there are some, from these.
_WORDS = {
    rb"%\w+": b"",
    rb"#ttnn_layout\d*": b"",
    rb"@\w+": b"",
    rb"tensor<[^<>]*>": b"",
    rb"\b(?:true|false)\b": b"true false",
    rb"(?:bf16|f32|[su]?i32|u32|ui?8|ui?16)\b": b"bf16 f32 f16 si32 ui32 ui16 ui8 i1 bfp_bf8 f64",
    rb"(?<=<)[a-z_]+(?=>)": b"dram l1 system_memory tile row_major interleaved height_sharded block_sharded",
    rb'(?<=")ttnn\.\w+': b"ttnn.add ttnn.matmul ttnn.concat ttnn.reshape ttnn.sum ttnn.where ttnn.embedding ttnn.neg",
}


@dataclass(frozen=True)
class Damaged:
    data: bytes
    suffix: str
    story: str


class Original:
    """A sound file, and where a reader looks in it."""

    def __init__(self, path: Path) -> None:
        self.path, self.data = path, path.read_bytes()
        self.scalars: list[tuple[int, int]] = []
        self.offsets: list[int] = []
        self.digits: list[int] = []
        self.text, self.text_field = b"", 0
        read, raw_string = Buffer.read, Buffer.raw_string

        def watch_read(buffer: Buffer, kind: Type, at: int, tag_at: int = 0) -> Any:
            value = read(buffer, kind, at, tag_at)
            if isinstance(kind, Scalar):
                self.scalars.append((at, kind.size))
            elif not isinstance(value, dict):
                target = at + struct.unpack_from("<I", buffer.data, at)[0]
                self.offsets += [at, target, *[tag_at] * bool(tag_at)]
                if isinstance(value, str):
                    self.digits += [target + 4 + found.start() for found in re.finditer(rb"\d", value.encode())]
                elif isinstance(value, tuple) and value and isinstance(value[0], int):
                    self.scalars += [(target + 4 + 4 * index, 4) for index in range(min(len(value), 16))]
            return value

        def watch_string(buffer: Buffer, at: int) -> memoryview:
            if b"func.func" in (string := raw_string(buffer, at)).tobytes():
                self.text, self.text_field = bytes(string), at
            return string

        with patch.object(Buffer, "read", watch_read), patch.object(Buffer, "raw_string", watch_string):
            self.binary = load_bytes(memoryview(self.data), path.name)

    @cached_property
    def read_text(self) -> bytes:
        """The text, with blanks for source locations, weights and the system."""
        return _UNREAD.sub(lambda found: b" " * len(found[0]), self.text)

    def with_text(self, text: bytes) -> bytearray:
        """The new text goes at the end, so that it can have any length."""
        data = bytearray(self.data + bytes(-len(self.data) % 4))
        struct.pack_into("<I", data, self.text_field, len(data) - self.text_field)
        data += struct.pack("<I", len(text)) + text + bytes(4 - len(text) % 4)
        struct.pack_into("<I", data, 0, len(data) - 4)
        return data


def _other_number(random: Random, old: int) -> int:
    return random.choice(_EDGES if random.random() < 0.6 else (old + 1, old - 1, old * 2, old // 2, old * 32, -old))


def _overwrite(random: Random, data: bytearray, at: int, size: int) -> None:
    new = _other_number(random, int.from_bytes(data[at : at + size], "little"))
    data[at : at + size] = (new % 256**size).to_bytes(size, "little")


def flipped_bytes(random: Random, original: Original) -> bytearray:
    data = bytearray(original.data)
    for _ in range(random.choice((1, 2, 4, 16))):
        data[random.randrange(len(data))] ^= random.choice((1 << random.randrange(8), random.randrange(1, 256)))
    return data


def truncation(random: Random, original: Original) -> bytearray:
    data = bytearray(original.data[: random.randrange(4, len(original.data))])
    if original.text and random.random() < 0.7:
        struct.pack_into("<I", data, 0, len(data) - 4)
    return data


def splice(random: Random, original: Original) -> bytearray:
    data, size = bytearray(original.data), 4 << random.randrange(6)
    source, target = (random.choice(original.offsets) & ~3 for _ in range(2))
    data[target : target + random.choice((size, size, size, 0))] = data[source : source + size]
    return data


def edge_offset(random: Random, original: Original) -> bytearray:
    data = bytearray(original.data)
    _overwrite(random, data, random.choice(original.offsets), random.choice((1, 4, 4)))
    return data


def edge_values(random: Random, original: Original) -> bytearray:
    data = bytearray(original.data)
    for _ in range(random.choice((1, 1, 2, 3))):
        _overwrite(random, data, *random.choice(original.scalars))
    return data


def string_digit(random: Random, original: Original) -> bytearray:
    """A capture's defines hold types, attributes and the memory map."""
    data = bytearray(original.data)
    data[random.choice(original.digits or [0])] = random.choice(b"00123456789-")
    return data


def _replaced(random: Random, original: Original, pattern: re.Pattern[bytes], new: Callable[[bytes], bytes]) -> bytes:
    """Changing a word everywhere keeps the types consistent, so the damage gets past the parser."""
    found = list(pattern.finditer(original.read_text))
    if not found:
        return original.text[:-1]
    chosen, text = random.choice(found), bytearray(original.text)
    word = new(chosen[0])
    for each in reversed([each for each in found if each[0] == chosen[0]] if random.random() < 0.35 else [chosen]):
        text[each.start() : each.end()] = word
    return bytes(text)


def text_number(random: Random, original: Original) -> bytearray:
    def new(old: bytes) -> bytes:
        if b"." in old:
            return random.choice((b"0.0", b"-1.0", b"1.0e+39", b"1.0e+400", b"1.0e-45", b"0x7FC00000"))
        return b"%d" % _other_number(random, int(old))

    return original.with_text(_replaced(random, original, _NUMBER, new))


def text_attribute(random: Random, original: Original) -> bytearray:
    """A number among an op's attributes, which are few beside those of the types."""
    spans = [found.span() for found in re.finditer(rb"<\{.*\}>", original.read_text)]
    numbers = [found for span in spans for found in _NUMBER.finditer(original.read_text, *span) if b"." not in found[0]]
    if not numbers:
        return text_number(random, original)
    found, text = random.choice(numbers), original.text
    return original.with_text(
        text[: found.start()] + b"%d" % _other_number(random, int(found[0])) + text[found.end() :]
    )


def text_word(random: Random, original: Original) -> bytearray:
    pattern, others = random.choice(list(_WORDS.items()))
    words = re.findall(pattern, original.read_text) + others.split() * 4
    return original.with_text(_replaced(random, original, re.compile(pattern), lambda _: random.choice(words)))


def text_line(random: Random, original: Original) -> bytearray:
    lines = original.text.split(b"\n")
    one, other = random.choices([number for number, line in enumerate(lines) if line.startswith(b" ")], k=2)
    moved = [lines[one]] if random.random() < 0.5 else [lines.pop(one)] * random.randrange(2)
    lines[other:other] = moved
    return original.with_text(b"\n".join(lines))


_OF_BYTES = {flipped_bytes: 2, truncation: 1, splice: 1, edge_offset: 2, edge_values: 12, string_digit: 3}
_OF_TEXT = {**_OF_BYTES, edge_values: 2, string_digit: 0, text_number: 8, text_attribute: 8, text_word: 7, text_line: 2}


class Originals:
    def __init__(self, shared: Path, folder: Path) -> None:
        self._folder = folder / "originals"
        self._folder.mkdir(exist_ok=True)
        self._compiled = [Original(path) for path in sorted(shared.glob("corpus/compiled/*/*.ttnn"))]
        self._captures = [Original(path) for path in sorted(shared.glob("lightmetal/**/*.ttlm"))]

    def damaged(self, seed: int) -> Damaged:
        random = Random(seed)
        share = random.random()
        original = random.choice(self._captures if share < 0.3 else self._compiled)
        name = f"{original.path.parent.name}/{original.path.name}"
        if share > 0.85:
            original, name = self._packed(original), f"{name}, packed again"
        elif share > 0.75:
            original = self._captured(random.choice(self._compiled[::_CAPTURED_EVERY]))
            name = f"a capture of {original.path.stem}"
        kinds = _OF_TEXT if original.binary.origin.read_from == "text" else _OF_BYTES
        (damage,) = random.choices(list(kinds), list(kinds.values()))
        return Damaged(bytes(damage(random, original)), original.path.suffix, f"{damage.__name__} in {name}")

    def _packed(self, original: Original) -> Original:
        """The corpus has layouts that are read from their text. In ttbin's own, the payload is read."""
        path = self._folder / f"{original.path.parent.name}.ttnn"
        if not path.exists():
            write_ttnn(original.binary, path)
        return Original(path)

    def _captured(self, original: Original) -> Original:
        """Only ttbin's own captures have built-in kernels."""
        path = self._folder / f"{original.path.parent.name}.ttlm"
        if not path.exists():
            words = ["run", original.path, "--capture", path]
            subprocess.run([sys.executable, "-m", "ttbin", *words], check=True, stdout=subprocess.DEVNULL)
        return Original(path)
