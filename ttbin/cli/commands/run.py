"""Run a binary, or a folder of them, on the emulator

examples:
  ttbin run model.ttnn                       with its goldens, or seeded inputs
  ttbin run model.ttnn --inputs x.npy w.npy --save-outputs y.npz
  ttbin run model.ttnn --inputs in.safetensors --expect out.safetensors
  ttbin run binaries/ --jobs 8 --junit report.xml
  ttbin run model.ttnn --capture model.ttlm  record it, with data and compares
  ttbin run model.ttlm                       replay that

exit codes: 0 passed, 42 results not as expected, 1 anything else
"""

import argparse
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ttbin.cli.lines import bold, counted, more, styled, table, wrapped
from ttbin.cli.output import ExitCode, human_error, human_loops, human_seconds, plain, print_error, print_json
from ttbin.cli.progress import progress_bar
from ttbin.cli.run_options import add_flags
from ttbin.errors import Error
from ttbin.formats.beside import Beside
from ttbin.formats.results import Result

_MOST_LISTED = 20
_MARKS = {"passed": ("PASS", "green"), "failed": ("FAIL", "red"), "error": ("ERROR", "red"), "ran": ("RAN", "dim")}
Summary = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a .ttnn, a .ttlm, TTNN MLIR text, or a folder")
    add_flags(parser)


def execute(arguments: argparse.Namespace) -> int:
    from ttbin.formats import tensor_files

    options = {name: value for name, value in vars(arguments).items() if name not in ("paths", "json", "execute")}
    first, *others = arguments.paths
    if tensors := [path for path in arguments.paths if path.lower().endswith(tensor_files.SUFFIXES)]:
        raise Error(f"{tensors[0]} holds tensors: give it after --inputs or --expect")
    needs_a_child = arguments.scheduler is not None or arguments.timeout is not None
    if others or os.path.isdir(first) or needs_a_child:  # noqa: PTH112 (it never raises)
        results = _run_suite(arguments.paths, options, arguments.json)
    else:
        del options["timeout"]
        results = [_run_one(first, options, arguments.json)]
    verdicts = {each["result"] for each in results} - {"pass"}
    return ExitCode.ERROR if verdicts - {"test_error"} else ExitCode.WRONG_NUMBERS if verdicts else ExitCode.PASSED


def _run_one(file: str, options: dict[str, Any], as_json: bool) -> Result:
    from ttbin.runtime.verdict import write_verdicts
    from ttbin.testing.case import get_ready, parse_options, run_case

    settings = parse_options(options)
    get_ready([file], settings)
    with progress_bar() as progress:
        result = run_case(file, options | {"progress": None if settings.debugger else progress})
    write_verdicts(settings, [result])
    if result["result"] == "error":
        raise Error(result["exception"])
    if as_json:
        print_json(result["runs"] if options["program_index"] == "all" else result["runs"][0])
        return result
    for summary in result["runs"]:
        if "command_count" in summary:
            from ttbin.cli.light_metal import replay_lines

            print(*replay_lines(summary), sep="\n")
        else:
            print(*_lines(summary), sep="\n")
    first = result["runs"][0]
    if first["passed"] is False and settings.expect and " seed " in first.get("inputs", ""):
        print("It ran on seeded inputs: --inputs gives those that the expected outputs are for.")
    is_unchecked = first["passed"] is None and not (settings.enable_golden or settings.disable_golden)
    if is_unchecked and Beside.of(file).has_tensors:
        print("There are goldens beside it, which --enable-golden uses.")
    return result


def _run_suite(paths: Sequence[str], options: dict[str, Any], as_json: bool) -> list[Result]:
    from ttbin.testing.suite import run_suite

    results = run_suite(paths, None if as_json else _show_result, **options)
    counts = Counter(map(_outcome, results))
    if as_json:
        print_json({"counts": {outcome: counts[outcome] for outcome in _MARKS}, "results": results})
    else:
        parts = [f"{counts['passed']:,} passed", f"{counts['failed']:,} failed"]
        parts += [counted(counts["error"], "error")] * bool(counts["error"])
        parts += [f"{counts['ran']:,} ran with nothing to compare"] * bool(counts["ran"])
        print(styled(", ".join(parts), "red" if counts["failed"] or counts["error"] else "green"))
    return results


def _was_compared(summary: Summary) -> bool:
    return bool(summary["ops"] or summary.get("compares")) or any("problem" in each for each in summary["outputs"])


def _outcome(result: Result) -> str:
    if result["result"] == "pass":
        return "passed" if any(map(_was_compared, result["runs"])) else "ran"
    return "failed" if result["result"] == "test_error" else "error"


def _show_result(result: Result) -> None:
    mark, style = _MARKS[_outcome(result)]
    print(f"{styled(mark.ljust(5), style)} {plain(result['file_path'])}", flush=True)
    for line in [*result["exception"].splitlines(), *(note for run in result["runs"] for note in run["notes"])]:
        print(wrapped(line, " " * 6, hang=2))
    for run in result["runs"]:
        for line in _printed(run):
            print(line)
    for warning in result.get("warnings", ()):
        print_error(f"warning: {warning}")


def _printed(summary: Summary) -> Iterator[str]:
    return (plain(line) for text in summary["printed"] for line in text.splitlines())


def _number(value: float | None, digits: int = 4) -> str:
    return "-" if value is None else f"{value:.{digits}g}"


def _table(outputs: Sequence[Summary]) -> Iterator[str]:
    compared = any("problem" in entry for entry in outputs)
    rows = [["Output", "Type", "Min", "Max", "Mean", *["PCC", "Error"] * compared]]
    for number, entry in enumerate(outputs[:_MOST_LISTED]):
        kind = f"{entry['dtype']}{list(entry['shape'])}" + f" x{entry['devices']}" * (entry["devices"] > 1)
        rows.append([str(number), kind, *(_number(entry[key]) for key in ("minimum", "maximum", "mean"))])
        if compared:
            rows[-1] += [_number(entry.get("pcc"), 6), human_error(entry.get("relative_error"))]
    yield from (*table(rows, right=range(2, 7)), *more(outputs, _MOST_LISTED))


def _findings(summary: Summary) -> Iterator[str]:
    for number, entry in enumerate(summary["outputs"]):
        if entry["not_finite"]:
            yield styled(f"Output {number} has {entry['not_finite']:,} NaNs or infinities.", "yellow")
    if ops := summary["ops"]:
        yield f"Intermediates that match their goldens: {sum(not op['problem'] for op in ops):,} of {len(ops):,}."
    yield from (wrapped(note, hang=2, style="yellow") for note in summary["notes"])
    yield from (wrapped(f"{line[0].upper()}{line[1:]}.", hang=2, style="red") for line in summary["problems"])
    listed = [(f"op {op['op']}", op["worst"]) for op in ops if op["problem"]][:1]
    listed += [(f"output {number}", entry.get("worst")) for number, entry in enumerate(summary["outputs"])]
    if first := next((pair for pair in listed if pair[1]), None):
        rows = [[str(index), _number(got, 6), _number(wanted, 6)] for index, got, wanted in first[1]]
        yield from table([[f"Worst of {first[0]}", "Is", "Should be"], *rows], right=(1, 2))


def _lines(summary: Summary) -> Iterator[str]:
    heading = f"{plain(summary['program'])}, {summary['numerics']} numerics, {summary['inputs']}"
    yield f"{bold(summary['file'])}: {heading}"
    yield from (*_printed(summary), *_table(summary["outputs"]), *_findings(summary))
    preparing = human_seconds(summary["preparing_seconds"])
    yield f"Emulated in {human_loops(summary['loop_seconds'])}, after {preparing} of planning."
    if summary["saved"]:
        yield f"Wrote {plain(', '.join(summary['saved']))}"
    if summary["passed"] is not None:
        yield styled("PASSED", "green") if summary["passed"] else styled("FAILED", "red")
