"""Write an HTML page with a program's graph, memory and time

examples:
  ttbin report model.ttnn -o report.html
  ttbin report model.mlir --system n150 -o report.html
"""

import argparse

from ttbin.cli.flags import check_output, share
from ttbin.cli.output import ExitCode, plain, print_json
from ttbin.formats import suffixes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    share(add, "file")
    add("-o", "--output", metavar="FILE", required=True, help="the page to write")
    share(add, "--program-index", "--system", "--l1-small-size")


def execute(arguments: argparse.Namespace) -> int:
    from ttbin.analysis.report import write_report
    from ttbin.analysis.timing import predict
    from ttbin.formats.loading import load

    check_output(arguments, "HTML", suffixes.ALL)
    timing = predict(load(arguments.file), arguments.program_index, arguments.system, arguments.l1_small_size)
    write_report(timing, arguments.output)
    if arguments.json:
        print_json({"file": arguments.file, "program": timing.program.name, "saved": arguments.output})
    else:
        print(f"Wrote {plain(arguments.output)}")
    return ExitCode.PASSED
