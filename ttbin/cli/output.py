"""What all commands share when they print."""

import json
import sys
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any

from ttbin.formats.results import printable, strict


class ExitCode(IntEnum):
    """The same as ttrt's."""

    PASSED = 0
    ERROR = 1
    WRONG_NUMBERS = 42


def plain(text: str) -> str:
    """Text from a file as one line that cannot steer a terminal."""
    return text if text.isprintable() else printable(text).replace("\n", "\\n")


def print_json(data: object) -> None:
    print(json.dumps(strict(data), indent=2))


def print_error(message: str) -> None:
    """Further lines are indented, so that a line end in a name cannot pass for other output."""
    first, *others = printable(message).split("\n")
    lines = [f"ttbin: {first}", *("  " + line.removeprefix("  ") for line in others)]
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


def human_loops(seconds: Sequence[float]) -> str:
    return human_seconds(sorted(seconds)[len(seconds) // 2]) + f" a loop (median of {len(seconds)})" * (
        len(seconds) > 1
    )


def human_error(error: float | None) -> str:
    if not error:
        return "-" if error is None else "0"
    if not 1e-5 <= error < 1000:
        return f"{error:.0e}"
    return f"{error:.3%}" if error < 1e-3 else f"{error:.2%}" if error < 10 else f"{error:,.0%}"


def error_and_pcc(measured: Mapping[str, Any] | None, error: str = "error") -> list[str]:
    """Two cells of a table."""
    if measured is None:
        return ["-", "-"]
    return [human_error(measured[error]), "-" if measured["pcc"] is None else f"{measured['pcc']:.6f}"]
