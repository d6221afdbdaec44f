"""The `#name = ...` and `!name = ...` lines of a text, which may come before or after their uses."""

import re
from itertools import accumulate
from typing import NamedTuple

from ttbin.formats.mlir.scanner import MAX_NESTING, SPACE, STRING, Scanner, quote

# Aliases that use aliases can double in length with each line, so what is written out has limits.
MAX_LOCATION_CHARACTERS = 16_384
MAX_ALIAS_GROWTH = 1 << 20
MAX_TEXT_GROWTH = 100
_COMPARED_CHARACTERS = 4096
_REUSABLE_GROWTH = 16_384

_DEFINITION = re.compile(r"([#!][A-Za-z_][\w$-]*+)[ \t]*+=\s*+")
_LINE_OF_DEFINITION = re.compile(r"\n[ \t\xa0]*+" + _DEFINITION.pattern)
_USE = re.compile(rf"{STRING}|//[^\n]*|([#!][A-Za-z_][\w$]*+)(?![.<])|([#!]tt)(?=[.<])")
_PLAIN_LOCATION = re.compile(rf'loc\(((?:[^"()\n]++|{STRING}|\((?:[^"()\n]++|{STRING})*+\))*+)\)')
_LOCATION = re.compile(r"loc\s*(?=\()")
_STRINGS = re.compile(STRING)
_LOCATION_OUTLINE = re.compile(r"loc\([\w ,:()\[\]<>]*\)")
_BRACKET = re.compile(rf"{STRING}|//.*|->|>=|([<>()\[\]{{}}])")
_HEAD = re.compile(rf"[#!@]?[\w$.+-]+|{STRING}|")
_TYPE_SUFFIX = re.compile(r"[ \t]*:[ \t]*[\w.!]+")
_FIRST_PLACE = re.compile(rf"{STRING}(?::\d+:\d+)?")


def is_location(text: str) -> bool:
    """Whether `text` is one `loc(...)` that needs no aliases."""
    if not _LOCATION_OUTLINE.fullmatch(_STRINGS.sub("", text)):
        return False
    *inner, last = _depths(text)
    return last == 0 and 0 not in inner


def as_location(text: str) -> str:
    """`text` if it is a location, and otherwise the location of that name."""
    return text if is_location(text) else f"loc({quote(text)})"


def _depths(text: str) -> list[int]:
    """How many brackets are open after each one."""
    return list(accumulate(1 if bracket in "<([{" else -1 for bracket in _BRACKET.findall(text) if bracket))


def allowance_for(text: str) -> int:
    """The characters that its aliases may write out."""
    return MAX_TEXT_GROWTH * max(len(text), MAX_ALIAS_GROWTH)


class _Definition(NamedTuple):
    text: str  # of the value; of a location, what is inside `loc(...)`
    is_location: bool
    end: int
    uses: list[str]


class Aliases:
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        text = scanner.text
        self.allowance = allowance_for(text)
        self._starts: dict[str, int] = {}
        self._definitions: dict[str, _Definition] = {}
        self._written_out: dict[str, str] = {}
        self._nesting: dict[str, int] = {}
        self._unread = len(text)
        for definition in _LINE_OF_DEFINITION.finditer(text):
            self._add(definition)
        # A logger may have put its own words before the first definition.
        if first := _DEFINITION.search(text, 0, min(self._starts.values(), default=len(text))):
            self._starts.setdefault(first[1], first.end())

    def _add(self, definition: re.Match[str]) -> None:
        name, start = definition[1], definition.end()
        earlier = self._starts.setdefault(name, start)
        if earlier != start and self._line_from(earlier) != self._line_from(start):
            self._scanner.fail(f"`{name}` is defined twice: keep one module in a file", definition.start(1))

    def _line_from(self, start: int) -> str:
        return self._scanner.text[start : start + _COMPARED_CHARACTERS].partition("\n")[0].strip()

    def use(self, name: str) -> int:
        """Count a use of an alias that was just read, and return where its value is in the text."""
        if name not in self._starts:
            at = self._scanner.position - len(name)
            self._scanner.fail(f"`{name}` is not defined: copy the `{name} = ...` line from above the module too", at)
        self._expansion(name)
        return self._starts[name]

    def require_end(self, name: str) -> None:
        """The limits hold for a value that has been read up to here only if it is what was measured."""
        scanner, end = self._scanner, self._definitions[name].end
        if scanner.position > scanner.past(SPACE, end):
            scanner.fail(f"the value of `{name}` should end here", end)

    def grew_little(self, earlier_allowance: int) -> bool:
        """Whether what was read since then is small enough to be used again without counting it."""
        return earlier_allowance - self.allowance <= _REUSABLE_GROWTH

    def write_out(self, text: str) -> str:
        """`text` with no alias and no comment in it, and with today's name for the old `tt` dialect."""
        return _USE.sub(self._replacement, text) if "#" in text or "!" in text or "//" in text else text

    def location(self) -> str:
        """Read `loc(...)` if it comes next. An unknown place is the empty string."""
        inside = self._location_body()
        place = "unknown" if inside is None else self.write_out(inside).strip()
        if len(place) > 2 * MAX_LOCATION_CHARACTERS:
            place = _first_place(place)
        return "" if place == "unknown" else f"loc({place})"

    def _location_body(self) -> str | None:
        if plain := self._scanner.match(_PLAIN_LOCATION):
            return plain[1]
        return self._scanner.skip_brackets()[1:-1] if self._scanner.match(_LOCATION) else None

    def _replacement(self, use: re.Match[str]) -> str:
        name = use[1]
        if name is None:
            return f"{use[2]}core" if use[2] else "" if use[0].startswith("//") else use[0]
        if name not in self._starts:
            # People often leave the `#loc` lines below a module behind, and nothing depends on them.
            return "unknown" if name.startswith("#loc") else name
        return self._expansion(name)

    def _expansion(self, name: str) -> str:
        if name not in self._written_out:
            self._resolve(name)
        self.allowance -= len(self._written_out[name])
        if self.allowance < 0:
            self._scanner.fail(f"with its aliases written out, this text is over {MAX_TEXT_GROWTH} times as long")
        return self._written_out[name]

    def _resolve(self, name: str) -> None:
        """Write out an alias after those that it uses. Call stacks make chains too long for recursion."""
        stack = [name]
        while stack:
            alias = stack[-1]
            if alias in self._written_out:
                stack.pop()
            elif alias not in self._definitions:
                self._definitions[alias] = self._definition(alias)
                for used in self._definitions[alias].uses:
                    if used not in self._written_out:
                        if used in self._definitions:
                            self._scanner.fail(f"`{used}` is defined in terms of itself", self._starts[used])
                        stack.append(used)
            else:
                self._written_out[alias] = self._limited(alias)

    def _limited(self, name: str) -> str:
        text, is_location, _, uses = self._definitions[name]
        growth = sum(len(self._written_out[used]) for used in uses)
        if is_location and growth > MAX_LOCATION_CHARACTERS:
            first = next(use for use in _USE.finditer(text) if use[0].startswith('"') or use[1] in self._written_out)
            return _first_place(self._replacement(first))
        if growth > MAX_ALIAS_GROWTH:
            self._scanner.fail(f"`{name}` grows by more than {MAX_ALIAS_GROWTH:,} characters", self._starts[name])
        if not is_location:  # a location stays text, however deep
            inner = max((self._nesting.get(used, 0) for used in uses), default=0)
            self._nesting[name] = max(_depths(text), default=0) + inner
            if self._nesting[name] > MAX_NESTING:
                self._scanner.fail(f"`{name}` is nested more than {MAX_NESTING} deep", self._starts[name])
        return self.write_out(text)

    def _definition(self, name: str) -> _Definition:
        scanner = self._scanner
        resume, start = scanner.position, self._starts[name]
        scanner.position = start
        inside = self._location_body()
        if inside is None:
            for part in (_HEAD, _TYPE_SUFFIX):
                if found := part.match(scanner.text, scanner.position):
                    scanner.position = found.end()
                    if scanner.text.startswith(("<", "[", "{"), scanner.position):
                        scanner.skip_brackets()
        end, scanner.position = scanner.position, resume
        self._unread -= end - start
        if self._unread < 0:
            scanner.fail(f"the value of `{name}` overlaps that of another alias: is a bracket left open?", start)
        text = scanner.text[start:end] if inside is None else inside
        uses = [used for used, _ in _USE.findall(text) if used in self._starts]
        return _Definition(text, inside is not None, end, uses)


def _first_place(location: str) -> str:
    found = _FIRST_PLACE.search(location)
    return found[0] if found else "unknown"
