"""Reads the examples of the manual.

Blocks of `sh`, `console` and `python` are examples. A page's run in order, in one folder and one Python namespace.

- A command in `sh` must exit with 0, or with N if it ends in `# exits with N`.
- In `console`, what follows a `$ ` command is its output. `...` stands for any text, and the emulator's times are free.
- The start of a line that installs ttbin in `.venv` is left out, and the tests' environment stands in for that one.
- `<!-- not run: WHY -->` above a block leaves it out. Its `ttbin` commands are still parsed, and its Python compiled.
- `<!-- file: NAME -->` above a block of any language also saves it under that name.
"""

import re
from dataclasses import dataclass

from markdown_it import MarkdownIt

from tests.paths import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")), ROOT / "samples/README.md"]
_INSTALLING = r"python3 -m venv \.venv && \.venv/bin/pip install \S+ && \.venv/bin/"


@dataclass
class Command:
    line: str
    output: str | None

    @property
    def exit_code(self):
        stated = re.search(r"# exits with (\d+)$", self.line)
        return int(stated[1]) if stated else 0


@dataclass
class Block:
    place: str
    language: str
    text: str
    notes: dict[str, str]

    @property
    def commands(self):
        text = re.sub(_INSTALLING, "", self.text.replace("\\\n", ""))
        if self.language == "console":
            return [Command(*part.split("\n", 1)) for part in re.split(r"^\$ ", text, flags=re.MULTILINE)[1:]]
        return [Command(line, None) for line in text.splitlines()] if self.language == "sh" else []


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def blocks(page):
    notes = {}
    for token in tokens(page):
        if token.type == "fence":
            yield Block(f"{page.name}:{token.map[0] + 1}", token.info, token.content, notes)
        notes = dict(re.findall(r"<!-- (not run|file): (.+?) -->", token.content)) if token.type == "html_block" else {}


def links(page):
    for token in tokens(page):
        for child in token.children or ():
            if target := child.attrs.get("href") or child.attrs.get("src"):
                yield target


def anchors(page):
    found = tokens(page)
    headings = [found[index + 1].content for index, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
