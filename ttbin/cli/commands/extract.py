"""Cut ops out as a small binary, with their real inputs and goldens

examples:
  ttbin extract model.ttnn --inputs in.safetensors --ops 351:407 -o small.ttnn
  ttbin extract model.ttnn --ops main_const_eval_3/0:4 -o constants.ttnn
  ttbin run small.ttnn                             needs nothing else
"""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ttbin.cli.flags import add_run_arguments, check_output, run_options, share
from ttbin.cli.lines import bold, counted, more, own_layout, styled, table, wrapped
from ttbin.cli.output import ExitCode, error_and_pcc, human_bytes, print_json
from ttbin.cli.progress import progress_bar
from ttbin.formats import suffixes
from ttbin.model.binary import port_key, side_of

_MOST_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    share(add, "file")
    add("--ops", required=True, metavar="A:B", help="as `ttbin read --ops` numbers them; both ends are included")
    add("--trip", type=int, default=0, metavar="N", help="for ops in a loop, the trip whose inputs count (default 0)")
    add("-o", "--output", required=True, metavar="FILE", help="the .ttnn file to write")
    add_run_arguments(parser)


def execute(arguments: argparse.Namespace) -> int:
    from ttbin.analysis.extract import extract
    from ttbin.formats.ttnn.writing import write_ttnn

    check_output(arguments, "a binary", suffixes.TEXT)
    with progress_bar() as progress:
        small = extract(arguments.file, arguments.ops, trip=arguments.trip, **run_options(arguments), progress=progress)
    written, program = write_ttnn(small.binary, arguments.output), small.binary.programs[0]
    outputs = zip(small.outputs, program.outputs, small.report.comparisons.values(), strict=True)
    about = {
        "output": arguments.output,
        "bytes": Path(arguments.output).stat().st_size,
        "first": small.first.label,
        "last": small.last.label,
        "ops": len(program.ops),
        "inputs": [{"was": name, "type": str(v.spec)} for name, v in zip(small.inputs, program.inputs, strict=True)],
        "outputs": [
            {"was": name, "type": str(value.spec)}
            | {"golden": "original" if port_key("output", number) in small.inherited else "reference"}
            | asdict(comparison)
            for number, (name, value, comparison) in enumerate(outputs)
        ],
        "op_goldens": sum(side_of(key) != "output" for key in small.inherited),
        "problems": small.report.problems,
        "upstream_layout": not written.why_own,
        "note": written.why_own,
    }
    if arguments.json:
        print_json(about)
    else:
        print(*_lines(about), sep="\n")
    return ExitCode.PASSED


def _lines(about: dict[str, Any]) -> Iterator[str]:
    parts = [counted(about["ops"], "op"), counted(len(about["inputs"]), "input")]
    parts += [f"goldens for {counted(about['op_goldens'], 'op')}"] * bool(about["op_goldens"])
    yield f"Wrote {bold(about['output'])}: {human_bytes(about['bytes'])}, {', '.join(parts)}"
    rows = [["Output", "Was", "Type", "Golden", "Error", "PCC"]]
    for number, each in enumerate(about["outputs"][:_MOST_LISTED]):
        rows.append([str(number), each["was"], each["type"], each["golden"], *error_and_pcc(each, "relative_error")])
    yield from (*table(rows, right=(4, 5)), *more(about["outputs"], _MOST_LISTED), *own_layout(about["note"]))
    yield styled("By itself, it fails:", "yellow") if about["problems"] else "By itself, it passes at this threshold."
    for problem in about["problems"][:_MOST_LISTED]:
        yield wrapped(problem, "  ", hang=2)
