"""Text that fits the terminal, without the start-up time of `rich` for output that has thousands of lines."""

import os
import shutil
import sys
from collections.abc import Iterable, Sequence, Sized

from ttbin.cli.output import plain

_STYLES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33}
_LABEL = 12  # columns
UNLIMITED = 1 << 30  # the width for a listing in a pipe, where each entry has one line, for grep


def styled(text: str, style: str) -> str:
    """`text` must already be plain."""
    wanted = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if wanted else text


def bold(text: str) -> str:
    return styled(plain(text), "bold")


def terminal_width(in_a_pipe: int = 80) -> int:
    return shutil.get_terminal_size((in_a_pipe, 24)).columns


def flow(start: str, parts: Iterable[str], width: int, indent: int | None = None, gap: str = "  ") -> str:
    """`start` and then as many parts on each line as fit. A part is split only if it is too long for any line."""
    margin = " " * (len(start) if indent is None else indent)
    lines, is_fresh = [start], True
    for part in filter(None, map(plain, parts)):
        if is_fresh:
            lines[-1] += part
        elif len(lines[-1]) + len(gap) + len(part) <= width:
            lines[-1] += gap + part
        elif len(margin) + len(part) <= width or " " not in part:
            lines.append(margin + part)
        else:
            lines.append(flow(margin, part.split(), width, len(margin) + 2, " "))
        is_fresh = False
    return "\n".join(lines)


def wrapped(text: str, start: str = "", hang: int = 0, style: str = "") -> str:
    """A paragraph after `start`. Its further lines begin `hang` columns to the right of its first word."""
    lines = flow(start, text.split(), terminal_width(), len(start) + hang, " ")
    return styled(lines, style) if style else lines


def fact(label: str, text: str) -> str:
    return wrapped(text, f"  {label}".ljust(_LABEL))


def tail(text: str, room: int) -> str:
    """Paths and locations end with what matters most."""
    text = plain(text)
    return text if len(text) <= room else "..." + text[3 - room :]


def columns(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """Aligned rows. The columns whose indices are in `right` are aligned to the right."""
    cells = [list(map(plain, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        return cell.rjust(widths[index]) if index in right else cell.ljust(widths[index])

    return [("  " + "  ".join(padded(*cell) for cell in enumerate(row) if widths[cell[0]])).rstrip() for row in cells]


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> list[str]:
    """As `columns`. The first row is the heading."""
    heading, *lines = columns(rows, right=right)
    return [styled(heading, "dim"), *lines]


def more(items: Sized, listed: int) -> list[str]:
    """The line that ends a list, if it was cut short."""
    return [f"  and {len(items) - listed:,} more, which --json lists"] if len(items) > listed else []


def own_layout(why: str) -> list[str]:
    return [wrapped(f"It has ttbin's own layout, which upstream's runtime refuses: {why}", hang=2)] if why else []


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
