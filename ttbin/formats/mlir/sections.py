"""Finds the TTNN modules in a log, an IR dump, a bug report or a test file, each with its own aliases."""

import re
from dataclasses import dataclass
from itertools import pairwise

from ttbin.errors import FormatError

# What lies between top-level ops is aliases, which are read when they are used, comments, or a log's other lines.
_MODULE = r'(?:builtin\.)?module\s*+(?:[@{]|attributes\b)|"builtin\.module"\('
AT_TOP_LEVEL_OP = re.compile(rf'(?={_MODULE}|"?func\.func\b)')
TOP_LEVEL_OP = re.compile(rf"^[ \t\xa0]*+{AT_TOP_LEVEL_OP.pattern}", re.MULTILINE)
_STARTS_MODULE = re.compile(_MODULE)
# One pattern each, because a search for a fixed start is ten times as fast as one for a choice.
_DIVIDERS = (
    re.compile(r"// -----// IR Dump[^\n]*+"),
    re.compile(r"\n// -----[ \t]*+(?=\n)"),
    re.compile(r" Module(?: \w+)?:[ \t]*+(?=\n)"),  # the front ends' logs: "MLIR Module ttnn:"
    re.compile(r"\n```"),
)
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_COMMENT = re.compile(r"(?<!\S)//")
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TTNN_OP = re.compile(r'"ttnn\.\w+"\(|= ttnn\.\w')
_OTHER_OP = re.compile(r'^[ \t]*+%[^=\n]{1,80}= "?(?!func\.|tt\.|ttcore\.)(\w++)\.\w', re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Section:
    text: str
    first_line: int
    title: str  # of an IR dump: "IR Dump After TTNNDeallocate (ttnn-deallocate)"


def ttnn_sections(text: str, name: str) -> list[Section]:
    """The parts of `text` that hold its programs. Of the dumps of one compilation, that is the last in TTNN."""
    text = _cleaned(text)
    sections = [section for section in _split(text) if TOP_LEVEL_OP.search(section.text)]
    if not sections and (op := _TTNN_OP.search(text)):
        line = 1 + text.count("\n", 0, op.start())
        raise FormatError(
            f"{name}:{line}: this is a ttnn op, but no line starts with `module` or `func.func`: copy the whole "
            "module, and remove what a logger put before each line"
        )
    if not sections:
        raise FormatError(f"{name} is not a binary, and as text it has no MLIR `module` or `func.func`")
    wanted = [section for section in sections if _TTNN_OP.search(section.text)]
    if not wanted and (op := _OTHER_OP.search(sections[-1].text)):
        line = sections[-1].first_line + sections[-1].text.count("\n", 0, op.start())
        raise FormatError(f"{name}:{line}: this is MLIR with {op[1]} ops and no ttnn op: compile it to TTNN first")
    wanted = wanted or sections
    if any(section.title for section in wanted):
        return ([section for section in wanted if _is_module(section)] or wanted)[-1:]
    return list({section.text.strip(): section for section in wanted}.values())


def _cleaned(text: str) -> str:
    """Without what editors, terminals and CI logs add."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    return _TIMESTAMP.sub("", text) if "Z " in text else text


def _split(text: str) -> list[Section]:
    found = (each for pattern in _DIVIDERS for each in pattern.finditer(text))
    dividers = sorted((each.end(), each[0]) for each in found if not _is_quoted(each))
    sections, line = [], 1
    for (start, divider), (end, _) in pairwise([(0, ""), *dividers, (len(text), "")]):
        title = divider.strip("/- ") if "IR Dump" in divider else ""
        sections.append(Section(text[start:end], line, title))
        line += text.count("\n", start, end)
    return sections


def _is_quoted(divider: re.Match[str]) -> bool:
    """Whether it is only part of a string or of someone's comment."""
    before = divider.string[divider.string.rfind("\n", 0, divider.start() + 1) + 1 : divider.start()]
    return bool(_COMMENT.search(before) if divider[0].startswith(" Module") else before.count('"') % 2)


def _is_module(section: Section) -> bool:
    """Whether a dump is of the whole module: a pass over functions dumps one at a time."""
    first = TOP_LEVEL_OP.search(section.text)
    return bool(first and _STARTS_MODULE.match(section.text, first.end()))
