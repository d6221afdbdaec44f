"""A position in MLIR text, and the tokens that can be read from it."""

import re
from collections.abc import Iterator
from typing import NoReturn

from ttbin.errors import Error, FormatError

MAX_NESTING = 64

# No string starts at `\"`: a search would try one that is never closed again from each of those.
STRING = r'"(?<!\\")(?:[^"\\\n]++|\\.)*+"'
WORD = re.compile(r"[A-Za-z_][\w$.]*")
SPACE = re.compile(r"(?:\s++|//[^\n]*+)*+")
_STRING = re.compile(STRING)
_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_UNPRINTABLE = re.compile(rb"[^ !#-\[\]-~]")
_UP_TO_BRACKET = re.compile(rf'(?:[^-"/<>()\[\]{{}}]++|{STRING}|->?|//[^\n]*+|/|>=)*+')
_UP_TO_BRACE = re.compile(rf'(?:[^"/{{}}]++|{STRING}|//[^\n]*+|/)*+')
_FOUND = re.compile(r"\S{1,24}")


def unquote(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]

    def unescape(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes.fromhex(code.decode()) if len(code) == 2 else {b"n": b"\n", b"t": b"\t"}.get(code, code)

    return _ESCAPE.sub(unescape, literal[1:-1].encode(errors="replace")).decode(errors="replace")


def quote(text: str) -> str:
    escaped = _UNPRINTABLE.sub(lambda match: b"\\%02X" % match[0][0], text.encode(errors="replace"))
    return f'"{escaped.decode()}"'


class Backtrack(Exception):
    """What a `tentative` scanner raises for an unexpected token. It has no place, which would cost time to find."""


class Scanner:
    """Every method that reads first skips spaces and comments."""

    def __init__(self, text: str, name: str, first_line: int = 1) -> None:
        self.text = text
        self.name = name
        self.position = 0
        self.tentative = False
        self._first_line = first_line
        self._depth = 0

    def fail(self, problem: str, at: int | None = None, kind: type[Error] = FormatError) -> NoReturn:
        at = self.position if at is None else at
        line = self._first_line + self.text.count("\n", 0, at)
        column = at - self.text.rfind("\n", 0, at)
        raise kind(f"{self.name}:{line}:{column}: {problem}")

    def fail_expecting(self, wanted: str) -> NoReturn:
        if self.tentative:
            raise Backtrack
        found = _FOUND.match(self.text, self.skip())
        instead = f"found `{found[0]}`" if found else "but the text ends: is it cut short?"
        self.fail(f"expected {wanted}, {instead}")

    def skip(self) -> int:
        if self.text[self.position : self.position + 1] in " \n\t/\xa0":
            self.position = self.past(SPACE, self.position)
        return self.position

    def at(self, token: str | tuple[str, ...]) -> bool:
        return self.text.startswith(token, self.skip())

    def accept(self, token: str) -> bool:
        found = self.text.startswith(token, self.skip())
        if found:
            self.position += len(token)
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail_expecting(f"`{token}`")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self.text, self.skip())
        if found:
            self.position = found.end()
        return found

    def need(self, pattern: re.Pattern[str], wanted: str) -> re.Match[str]:
        return self.match(pattern) or self.fail_expecting(wanted)

    def string(self) -> str:
        return unquote(self.need(_STRING, "a string that ends on its line")[0])

    def identifier(self) -> str:
        """A word, or any name in quotes."""
        return self.string() if self.at('"') else self.need(WORD, "a name")[0]

    def items(self, opening: str, closing: str, commas: bool = True) -> Iterator[int]:
        """Step through a list in brackets: the caller reads one item for each index."""
        self.expect(opening)
        self.descend()
        index = 0
        while not self.accept(closing):
            if index and not self.accept(",") and commas:
                self.fail_expecting(f"`,` or `{closing}`")
            yield index
            index += 1
        self.ascend()

    def descend(self) -> None:
        self._depth += 1
        if self._depth > MAX_NESTING:
            self.fail(f"brackets or aliases are nested more than {MAX_NESTING} deep")

    def ascend(self) -> None:
        self._depth -= 1

    def skip_brackets(self) -> str:
        """Pass from an opening bracket to its partner, and return all of that text."""
        start = self.skip()
        filler = _UP_TO_BRACE if self.text.startswith("{", start) else _UP_TO_BRACKET
        position, depth = start, 0
        while True:
            bracket = self.text[position : position + 1]
            if bracket in ("", '"'):
                self.fail("this bracket is never closed: is the text cut short?", start)
            depth += 1 if bracket in "<([{" else -1
            if depth <= 0:
                self.position = position + 1
                return self.text[start : self.position]
            position = self.past(filler, position + 1)

    def past(self, filler: re.Pattern[str], start: int) -> int:
        """Where a run of what `filler` matches ends."""
        run = filler.match(self.text, start)
        return run.end() if run else start
