"""Changes to bytes, to text and to JSON. Each takes an input, another to borrow from, and a source of randomness."""

import json
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import ttbin

EDGES = (0, 1, 2, 3, 4, 8, 16, 31, 32, 33, 64, 65, 127, 255, 256, 65535, 65536, 2**31 - 1, 2**31, 2**32 - 1, 2**63 - 1)
_NUMBERS = (*map(str, EDGES), "-1", "-0", "0.5", "1e999", "1e-999", "0x7F80", "9" * 30, "9" * 5000, "\u0663", "\xb2")
_ODD = (*'()[]{}<>"\\%#@!?*:,;=-x\0\t\r\n', "\ufeff", "\ud800", "\u2028", "//", "->", "{-#", "#-}", "\\ff")
_TOKEN = re.compile(r"\d+|[A-Za-z_]+|\s+|.", re.DOTALL)
_GROUP = re.compile(r'<[^<>]*>|\([^()]*\)|\[[^][]*\]|\{[^{}]*\}|"[^"]*"')


def changed_bytes(data: bytes, other: bytes, random: Random) -> bytes:
    """Mostly whole words, and none moves: offsets and lengths stay nearly right."""
    if random.random() < 0.03:
        return data[: random.randint(0, len(data))]
    changed = bytearray(data)
    for _ in range(random.choice((1, 1, 2, 4))):
        size = random.choice((1, 2, 4, 4, 8))
        places = [random.randint(0, len(data) // size) * size for _ in range(8)]
        at = next((place for place in places if any(data[place : place + size])), places[0])  # not padding
        old, borrowed = (int.from_bytes(each[at : at + size], "little") for each in (data, other))
        new = random.choice((random.choice(EDGES), old + random.randint(-4, 4) * size, old - 1, -old, 0, borrowed))
        changed[at : at + size] = (new % 256**size).to_bytes(size, "little")
    return bytes(changed)


@cache
def _keywords() -> list[str]:
    """The words that the parsers' sources quote."""
    sources = (path.read_text() for path in Path(ttbin.__file__).parent.glob("formats/**/*.py"))
    return sorted({word for source in sources for word in re.findall(r'"([#!]?[A-Za-z_][\w.]*)"', source)})


def changed_string(text: str, other: str, random: Random) -> str:
    pattern = random.choice((_TOKEN, _TOKEN, _TOKEN, _GROUP, re.compile(r".*\n?"), re.compile(r"[\w.]+")))

    def piece(source: str) -> tuple[int, int]:
        found = pattern.search(source, random.randint(0, len(source)))
        return found.span() if found else (0, 0)

    start, end = piece(text)
    old, source = text[start:end], random.choice((text, other))
    borrowed = source[slice(*piece(source))]
    if old.isdigit() and random.random() < 0.8:
        new = random.choice(_NUMBERS)
    elif random.random() < 0.02:  # for recursion, and for time that grows faster than the text
        new = random.choice((old, random.choice(_ODD)))[:12] * random.choice((70, 1200))
    else:
        odd = random.choice(_ODD)
        new = random.choice(
            ("", old * 2, borrowed, borrowed, old + borrowed, odd, old + odd, random.choice(_keywords()))
        )
    return text[:start] + new + text[end:]


def changed_text(data: bytes, other: bytes, random: Random) -> bytes:
    text = changed_string(data.decode(errors="replace"), other.decode(errors="replace"), random)
    return text.encode(errors="surrogatepass")


def _places(tree: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(tree, list | dict):
        for key in range(len(tree)) if isinstance(tree, list) else tree:
            yield tree, key
            yield from _places(tree[key])


def changed_json(data: bytes, other: bytes, random: Random) -> bytes:
    try:
        tree = [json.loads(data)]
        places, borrowed = list(_places(tree)), list(_places([json.loads(other)]))
    except (ValueError, RecursionError):
        return changed_text(data, other, random)
    parent, key = random.choice(places)
    owner, name = random.choice([place for place in borrowed if place[1] == key or random.random() < 0.01] or borrowed)
    old, roll = parent[key], random.random()
    if roll < 0.1:
        del parent[key]
    elif roll < 0.2 and isinstance(old, list):
        old += random.choice((old, old[:1], [owner[name]]))
    elif roll < 0.3 and isinstance(old, dict):
        old[random.choice(_keywords())] = owner[name]
    elif roll < 0.55:
        parent[key] = owner[name]
    elif roll < 0.85 and isinstance(old, str):
        parent[key] = changed_string(old, str(owner[name]), random)
    elif roll < 0.85 and isinstance(old, int):
        parent[key] = random.choice((*EDGES, -1, -(2**63), 2**64, 10**400))
    else:
        parent[key] = random.choice((None, True, 0, -1, 0.5, 1e999, "", [], {}, [old], random.choice(_keywords())))
    return json.dumps(tree[0] if tree else None).encode()
