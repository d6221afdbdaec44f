"""What all commands share when they print."""

import json
import re
import sys
from enum import IntEnum
from typing import TYPE_CHECKING

from ttbin.formats.results import strict

if TYPE_CHECKING:
    from rich.console import Console

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class ExitCode(IntEnum):
    """The same as ttrt's."""

    PASSED = 0
    ERROR = 1
    WRONG_NUMBERS = 42


def _escape_controls(text: str) -> str:
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)


def plain(text: str) -> str:
    """Text from a file as one line that cannot steer a terminal."""
    return _escape_controls(text).replace("\n", "\\n")


def console(stderr: bool = False) -> "Console":
    """A console that reads no markup in strings. Style with `rich.text.Text`."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(data: object) -> None:
    print(json.dumps(strict(data), indent=2))


def print_error(message: str) -> None:
    lines = f"ttbin: {_escape_controls(message)}".split("\n")
    print(*map(_folded, lines) if sys.stderr.isatty() else lines, sep="\n", file=sys.stderr)


def _folded(line: str) -> str:
    """A terminal would break it inside a word."""
    import shutil
    import textwrap

    width, indent = shutil.get_terminal_size().columns, "    " if line.startswith(" ") else "  "
    return textwrap.fill(line, width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def human_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024:
            return f"{count:.0f} {unit}" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def human_seconds(seconds: float) -> str:
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.1f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.1f} µs"
