"""Write docs/cli.md from the commands' parsers."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from ttbin.cli.parser import COMMANDS, GROUPS, command_parser, summary_of

PAGE = Path(__file__).parents[1] / "docs" / "cli.md"
INTRODUCTION = """# Commands

<!-- tools/make_cli_reference.py writes this page -->

`ttbin COMMAND --help` prints the same. For all commands:

- `--json` prints only JSON on standard output. An error is then `{"error": MESSAGE}`.
- The exit codes are ttrt's: 0 passed, 42 wrong numbers, 1 anything else.
- No file is written unless an option names it, apart from the [kernel cache](running.md#settings) and what
  `schema add` learns. A file that is read is never overwritten.
- Ctrl-C, SIGTERM, a full disk and a closed pipe end a command with the code 1. Each file is then as it was before, or
  complete; `--save-ops` keeps those of the ops that have run.
- Names from a file are shown with control characters escaped, as in `\\x1b`. JSON has them as they are.
- Output fits the terminal's width, or `COLUMNS`. It has no colour in a pipe, or with `NO_COLOR` set.
"""


def _spelling(action: argparse.Action) -> str:
    value = action.metavar or ("|".join(action.choices) if action.choices else action.dest.upper())
    value = {0: "", "+": "{}...", "*": "[{}...]", "?": "[{}]"}.get(action.nargs, "{}").format(value)
    return f"{', '.join(action.option_strings)} {value}".strip()


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def _command(name: str) -> Iterator[str]:
    parser = command_parser(name)
    yield from ["", f"## ttbin {name}", "", f"{parser.description}.", ""]
    yield from ["```text", f"usage: {parser.usage}", "", parser.epilog.rstrip(), "```"]
    operands, options, *others = parser._action_groups
    tables = [("Argument", None, operands._group_actions + options._group_actions)]
    tables += [(group.title, group.description, group._group_actions) for group in others]
    for title, description, actions in tables:
        if listed := [each for each in actions if each.dest not in ("help", "json") and each.help != argparse.SUPPRESS]:
            yield from ["", _row(title[0].upper() + title[1:], description or ""), "|---|---|"]
            yield from (_row(f"`{_spelling(action)}`", action.help or "") for action in listed)


def page() -> str:
    lines = [INTRODUCTION, "| To | Command | |", "|---|---|---|"]
    for title, names in GROUPS.items():
        lines += [_row(title * (name == names[0]), f"[`{name}`](#ttbin-{name})", summary_of(name)) for name in names]
    return "\n".join([*lines, *(line for name in COMMANDS for line in _command(name)), ""])


if __name__ == "__main__":
    PAGE.write_text(page())
