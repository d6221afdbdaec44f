"""Draw the manual's pictures of real output: a terminal of 80 columns, and the report, which needs Chromium.

usage: python -m tools.make_pictures
"""

import io
import os
import re
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

from rich.console import Console
from rich.text import Text

from tests.browser import Browser
from ttbin.cli.main import main as ttbin

ROOT = Path(__file__).parents[1]
COMMANDS = [
    "run samples/transformer.ttnn --enable-golden",
    "accuracy samples/transformer.ttnn --enable-golden --top 3",
]


class Terminal(io.StringIO):
    def isatty(self) -> bool:
        return True


def output_of(command: str) -> Text:
    with chdir(ROOT), redirect_stdout(Terminal()) as terminal:
        if ttbin(command.split()):
            raise SystemExit(f"ttbin {command} failed")
    return Text.from_ansi(terminal.getvalue().rstrip("\n"))


def draw_terminal() -> None:
    os.environ.update(COLUMNS="80", TERM="xterm", NO_COLOR="")
    console = Console(width=80, record=True, file=io.StringIO())
    for command in COMMANDS:
        gap = "\n" * (command != COMMANDS[0])
        console.print(Text.assemble(gap, ("$ ", "cyan"), (f"ttbin {command}\n", "bold"), output_of(command)))
    picture = console.export_svg(title="ttbin", unique_id="ttbin")
    # The picture is to fetch nothing, so the reader's own monospace font stands in for rich's web font.
    (ROOT / "docs/images/terminal.svg").write_text(re.sub(r"@font-face \{.*?\}\s*", "", picture, flags=re.DOTALL))


def draw_report() -> None:
    with tempfile.TemporaryDirectory() as folder:
        output_of(f"report samples/sharded.ttnn -o {folder}/page.html")
        browser = Browser(Path(folder, "chromium"))
        browser.open(Path(folder, "page.html"))
        browser.click_on("#l1-peak")
        browser.screenshot(ROOT / "docs/images/report.png")
        browser.close()


if __name__ == "__main__":
    draw_terminal()
    draw_report()
