"""Find what is wrong with a binary, without running it

examples:
  ttbin check model.ttnn
  ttbin check models/ --system-desc system_desc.ttsys
  ttbin check model.mlir --system-desc n150

exit codes: 0 no problems, 1 problems or an unreadable file
"""

import argparse
from dataclasses import asdict
from typing import Any

from ttbin.analysis.check import check_file
from ttbin.analysis.problems import Problem, Report
from ttbin.cli.lines import counted, flow, more, styled, terminal_width, wrapped
from ttbin.cli.output import ExitCode, plain, print_error, print_json
from ttbin.errors import Error
from ttbin.files import refuse_overwriting
from ttbin.formats.loading import files_in
from ttbin.formats.results import result, write_json
from ttbin.formats.systems import system_named
from ttbin.model.locations import describe_location
from ttbin.model.system import System

_MOST_LISTED = 50


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("paths", nargs="+", metavar="FILE", help="a binary, MLIR text, or a folder of binaries")
    system = "what it must be compiled for: a card's name, a .ttsys file, or a folder of those"
    add("--system-desc", "--system", metavar="NAME", help=system)
    add("--result-file", metavar="FILE", help="write ttrt's list of verdicts here")


def execute(arguments: argparse.Namespace) -> int:
    systems = _systems(arguments.system_desc)
    files = [file for file in files_in(arguments.paths) if file in arguments.paths or not _is_descriptor(file)]
    if not files:
        raise Error(f"there are no binaries in {', '.join(arguments.paths)}")
    refuse_overwriting([*files, *systems], arguments.result_file)
    results, reports = [], []
    for file in files:
        for name, system in systems.items():
            verdict, report = _check(file, name, system, quiet=arguments.json)
            results.append(verdict)
            reports.append(report)
    write_json(arguments.result_file, results)
    if arguments.json:
        print_json(reports[0] if len(reports) == 1 and files == arguments.paths else reports)
    return ExitCode.PASSED if all(report["passed"] for report in reports) else ExitCode.ERROR


def _is_descriptor(file: str) -> bool:
    return file.lower().endswith(".ttsys")


def _systems(wanted: str | None) -> dict[str, System | None]:
    if wanted is None:
        return {"": None}
    names = [name for name in files_in([wanted]) if name == wanted or _is_descriptor(name)]
    if not names:
        raise Error(f"there is no .ttsys file in {wanted}")
    return {name: system_named(name) for name in names}


def _check(file: str, system_name: str, system: System | None, quiet: bool) -> tuple[dict[str, Any], dict[str, Any]]:
    """ttrt's verdict and ttbin's own report."""
    about = {"file": file, "system_desc": system_name}
    try:
        report = check_file(file, system)
    except Error as error:
        print_error(str(error))
        return result(file, str(error), system_desc=system_name), {**about, "passed": False, "error": str(error)}
    if not quiet:
        _show(f"{file} on {system_name}" if system else file, report)
    problems = "; ".join(
        f"{_place(each)}: {each.message}".removeprefix(": ") for each in report.problems[:_MOST_LISTED]
    )
    return result(file, problems, system_desc=system_name), {**about, "passed": not problems, **asdict(report)}


def _place(problem: Problem) -> str:
    index = "" if problem.index is None else f"op {problem.index}"
    return ", ".join(filter(None, (problem.program, index, problem.op)))


def _show(title: str, report: Report) -> None:
    if not report.problems:
        print(f"{plain(title)}: {styled('no problems', 'green')}")
        print(styled(f"  checked: {', '.join(report.checks) or 'that it can be read'}", "dim"))
        return
    print(f"{plain(title)}: {styled(counted(len(report.problems), 'problem'), 'red')}")
    width = terminal_width()
    for problem in report.problems[:_MOST_LISTED]:
        start = f"  {problem.check}".ljust(13)
        if place := _place(problem):
            print(flow(start, [place, describe_location(problem.location)], width))
            start = " " * len(start)
        print(wrapped(problem.message, start))
    for line in more(report.problems, _MOST_LISTED):
        print(line)
