"""The CPU libraries and the nested modules in `ttbin read`, as lines."""

from collections.abc import Iterator
from typing import Any

from ttbin.analysis.cpu_libraries import list_libraries, nested_modules
from ttbin.cli.lines import bold, counted, flow, terminal_width, wrapped
from ttbin.cli.output import human_bytes
from ttbin.model.binary import Binary


def _title(library: dict[str, Any]) -> str:
    return f"library {library['id']}: {library.get('architecture', 'unreadable')}, {human_bytes(library['bytes'])}"


def library_rows(binary: Binary) -> Iterator[tuple[str, str]]:
    """For the summary."""
    for library in list_libraries(binary):
        facts = [_title(library), counted(len(library["calls"]), "call")]
        if "problem" not in library:
            imports = " ".join(library["imports"][:8]) + " ..." * (len(library["imports"]) > 8)
            facts += [counted(len(library["exports"]), "export"), f"imports {imports or 'nothing'}"]
        yield "CPU code", f"{', '.join(facts)} (--cpu lists all)"


def module_lines(binary: Binary) -> Iterator[str]:
    modules, width = nested_modules(binary), terminal_width()
    yield bold(f"module @{binary.module.name}".removesuffix(" @"))
    for name, members in modules.items():
        yield f"  {bold(f'ttcore.{name}')}"
        for label, names in members.items():
            if names:
                yield flow(f"    {label:14}", names, width)
    if not binary.cpu_libraries:
        yield "There is no CPU library."
    for library in list_libraries(binary):
        yield f"    {bold(_title(library))}"
        yield from _library_lines(library, width)


def _library_lines(library: dict[str, Any], width: int) -> Iterator[str]:
    if "problem" in library:
        yield wrapped(library["problem"], "      ")
    for label in ("needed", "imports", "exports"):
        if library.get(label):
            yield flow(f"      {label:12}", library[label], width)
    callers: dict[tuple[str, str, str], list[str]] = {}
    for call in library["calls"]:
        signature = f"({', '.join(call['operands'])}) -> {', '.join(call['results']) or '()'}"
        caller = f"op {call['op']} of {call['program']} {call['location']}".strip()
        callers.setdefault((call["symbol"], call["convention"], signature), []).append(caller)
    for (symbol, convention, signature), places in callers.items():
        missing = "not exported" * (symbol not in library.get("exports", [symbol]))
        yield flow("      ", [symbol, convention, missing], width, 8)
        yield wrapped(signature, "        ", hang=2)
        yield flow("        called by ", places, width)
