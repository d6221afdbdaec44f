"""Show the ops, types and attributes in which two files differ

examples:
  ttbin diff before.ttnn after.ttnn
  ttbin diff model.ttnn edited.mlir --exit-code

The files may be of any layouts. Lines start with + (only in B), - (only in A)
or ~ (changed), and then give the op's number, as `ttbin read --ops` does.
"""

import argparse
from collections import Counter
from dataclasses import asdict

from ttbin.analysis.changes import Change, Kind
from ttbin.analysis.diff import diff
from ttbin.cli.lines import UNLIMITED, bold, flow, styled, terminal_width
from ttbin.cli.output import ExitCode, print_json
from ttbin.formats.loading import load
from ttbin.model.locations import describe_location

_MARKS: dict[Kind, tuple[str, str]] = {"added": ("+", "green"), "removed": ("-", "red"), "changed": ("~", "yellow")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", metavar="A", help="a binary, a descriptor, MLIR text or ttbin's JSON")
    parser.add_argument("b", metavar="B", help="the one to compare it with")
    parser.add_argument("--exit-code", action="store_true", help="exit with 1 if they differ")


def execute(arguments: argparse.Namespace) -> int:
    changes = diff(load(arguments.a), load(arguments.b))
    if arguments.json:
        print_json({"a": arguments.a, "b": arguments.b, "same": not changes, "changes": list(map(asdict, changes))})
    else:
        _show(changes)
    return ExitCode.ERROR if changes and arguments.exit_code else ExitCode.PASSED


def _show(changes: list[Change]) -> None:
    width, program = terminal_width(in_a_pipe=UNLIMITED), ""
    for change in changes:
        if change.program != program:
            program = change.program
            print(bold(f"In {program}:") if program else "")
        mark, colour = _MARKS[change.kind]
        index = change.index_a if change.index_b is None else change.index_b
        parts = [change.subject, *change.details, describe_location(change.location)]
        print(styled(flow(f"{mark} {'' if index is None else index:>4}  ", parts, width, indent=12), colour))
    counts = Counter(change.kind for change in changes)
    print(", ".join(f"{counts[kind]:,} {kind}" for kind in _MARKS if counts[kind]) or "No differences")
