"""Move ops into a CPU library, where they compute in float32

examples:
  ttbin hoist model.ttnn --op ttnn.matmul -o host_matmuls.ttnn
  ttbin hoist model.ttnn --op softmax --at model.py:42 -o one_softmax.ttnn
  ttbin hoist model.ttnn --const-eval -o host_constants.ttnn
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ttbin.cli.flags import check_output, share
from ttbin.cli.lines import bold, columns, counted, flow, more, own_layout, styled, terminal_width, wrapped
from ttbin.cli.output import ExitCode, human_bytes, plain, print_json
from ttbin.formats import suffixes

_MOST_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    share(add, "file")
    add("--op", action="append", default=[], metavar="NAME", help="hoist every such op, or with `all` all that can be")
    add("--const-eval", action="store_true", help="also hoist all that can be in const-eval functions")
    add("--at", metavar="LOCATION", help="only ops whose source location contains this; alone, all of those")
    add("-o", "--output", metavar="FILE", required=True, help="the .ttnn file to write")


def execute(arguments: argparse.Namespace) -> int:
    from ttbin.analysis.hoist import hoist
    from ttbin.formats.ttnn.writing import write_ttnn
    from ttbin.formats.unpacked import read_unpacked

    check_output(arguments, "a binary", suffixes.TEXT)
    hoisted = hoist(read_unpacked(arguments.file), arguments.op, arguments.const_eval, arguments.at)
    written = write_ttnn(hoisted.binary, arguments.output)
    library = None if hoisted.library is None else hoisted.binary.cpu_libraries[hoisted.library]
    about = {
        "output": arguments.output,
        "bytes": Path(arguments.output).stat().st_size,
        "hoisted": dict(hoisted.ops.most_common()),
        "functions": [
            {"name": name, "calls": each.calls, "ops": Counter(op.name for op in each.program.ops)}
            for name, each in hoisted.functions.items()
        ],
        "left": [{"op": name, "count": count, "why": why} for (name, why), count in hoisted.left.items()],
        "absent": hoisted.absent,
        "untraced": hoisted.untraced,
        "library": library and {"id": hoisted.library, "bytes": len(library), "processor": hoisted.processor},
        "upstream_layout": not written.why_own,
        "note": written.why_own,
    }
    if arguments.json:
        print_json(about)
    else:
        print("\n".join(_lines(about)))
    return ExitCode.PASSED


def _lines(about: dict[str, Any]) -> Iterator[str]:
    functions = about["functions"]
    moved = f"Hoisted {counted(sum(about['hoisted'].values()), 'op')} into {counted(len(functions), 'function')}"
    yield f"{bold(moved)}, with {counted(sum(each['calls'] for each in functions), 'call')}"
    yield flow("  ", [f"{count:,} {name}" for name, count in about["hoisted"].items()], terminal_width())
    rows = [(each["name"], counted(each["ops"].total(), "op"), counted(each["calls"], "call")) for each in functions]
    yield from (*columns(rows[:_MOST_LISTED]), *more(rows, _MOST_LISTED))
    if about["left"]:
        yield styled("Left where they were", "yellow")
    for each in about["left"]:
        yield wrapped(f"{each['count']:,} {each['op']}: {each['why']}", "  ", hang=2)
    notes = [f"No {', '.join(about['absent'])} matches."] * bool(about["absent"])
    notes += [f"{name} is no longer traced, because a trace cannot hold a CPU call." for name in about["untraced"]]
    yield from (*(wrapped(note, hang=2) for note in notes), *own_layout(about["note"]))
    yield f"Wrote {plain(about['output'])}: {human_bytes(about['bytes'])}"
    if library := about["library"]:
        yield f"  CPU library {library['id']}: {human_bytes(library['bytes'])}, for {library['processor']}"
