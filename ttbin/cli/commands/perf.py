"""Predict each op's time on the chip, and say what bounds it

examples:
  ttbin perf model.ttnn
  ttbin perf model.ttnn --ops
  ttbin perf model.ttnn --csv ops_perf_results.csv --trace trace.json
  ttbin perf model.ttnn --emulate             also time the emulator on this CPU
  ttbin perf --against ops_perf_results.csv   the error on your card's profile
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttbin.cli.flags import program_index, share
from ttbin.cli.output import ExitCode, print_json
from ttbin.errors import Error
from ttbin.files import all_or_none, make_folder, refuse_overwriting
from ttbin.formats.results import loop_times, program_results, result, write_json

if TYPE_CHECKING:
    from ttbin.analysis.timing import Timing

_MOST_LOOPS = 100_000
_FILTERS = {"const_eval": "const_eval", "input_layout_conversion": "input_layout_conversions"}  # and in a file's name
_FOR_BINARIES = ("csv", "trace", "artifact_dir", "result_file", "filter", "emulate", "loops", "program_index")
_IGNORED_SWITCHES = """
    ignore-version enable-golden disable-golden disable-ttrt-callbacks enable-program-cache disable-eth-dispatch
    dump-kernels load-kernels memory
"""
_IGNORED_OPTIONS = "port dump-device-rate fabric-config trace-region-size"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", metavar="FILE", nargs="?", help="a .ttnn or .ttlm binary, or TTNN MLIR text")
    add("--against", metavar="PROFILE", help="instead, predict each row of a CSV that the real profiler wrote")
    add("--ops", action="store_true", help="list every op, in the order of running")
    add("--csv", metavar="FILE", help="write the prediction as ttrt's ops_perf_results.csv")
    add("--trace", metavar="FILE", help="write it as a JSON trace, for ui.perfetto.dev")
    emulate = "time the emulator too (default: only if the program is small)"
    add("--emulate", action=argparse.BooleanOptionalAction, help=emulate)
    share(add, "--system")
    add = parser.add_argument_group("as in ttrt, whose flags for real hardware are accepted and ignored").add_argument
    add("--program-index", metavar="N", type=program_index, help="a number, or all (default: the first public one)")
    add("--loops", type=int, metavar="N", help="runs in the CSV and the trace, and of the emulator (default 1)")
    add("--benchmark", action="store_const", dest="loops", const=2, help="the same as --loops 2")
    add("--artifact-dir", metavar="DIR", help="write the CSV and the trace in DIR/FILE/perf")
    add("--clean-artifacts", action="store_true", help="remove the CSVs of an earlier run from there")
    add("--filter", metavar="KINDS", help="write another CSV without const_eval or input_layout_conversion rows")
    add("--result-file", metavar="FILE", help="write ttrt's result record")
    for name in _IGNORED_SWITCHES.split():
        add(f"--{name}", action="store_true", help=argparse.SUPPRESS)
    for name in _IGNORED_OPTIONS.split():
        add(f"--{name}", help=argparse.SUPPRESS)


def execute(arguments: argparse.Namespace) -> int:
    if (arguments.file is None) == (arguments.against is None):
        raise Error("give either a binary or --against PROFILE.csv: a profile's rows are predicted without the binary")
    if arguments.against is not None:
        return _against(arguments)
    refuse_overwriting([arguments.file, arguments.system or ""], arguments.csv, arguments.trace, arguments.result_file)
    try:
        summaries = _predict(arguments)
    except Error as error:
        write_json(arguments.result_file, [result(arguments.file, str(error))])
        raise
    write_json(arguments.result_file, [_ttrt_result(arguments, summaries)])
    if arguments.json:
        print_json({"programs": summaries} if arguments.program_index == "all" else summaries[0])
    else:
        from ttbin.cli.timing import timing_lines

        print("\n\n".join("\n".join(timing_lines(summary, arguments.ops)) for summary in summaries))
    return ExitCode.PASSED


def _against(arguments: argparse.Namespace) -> int:
    from ttbin.analysis.timing.profile import compare_profile
    from ttbin.cli.timing import profile_lines

    if given := [name for name in _FOR_BINARIES if getattr(arguments, name) is not None]:
        raise Error(f"--{given[0].replace('_', '-')} is for a binary, and means nothing with --against")
    profile = compare_profile(arguments.against, arguments.system)
    if arguments.json:
        families = {name: errors._asdict() for name, errors in profile.by_family.items()}
        ops = [op._asdict() for op in profile.ops]
        print_json({"arch": profile.hardware.arch, "all": profile.errors._asdict(), "families": families, "ops": ops})
    else:
        print("\n".join(profile_lines(arguments.against, profile, arguments.ops)))
    return ExitCode.PASSED


def _predict(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    from ttbin.analysis.timing import predict
    from ttbin.analysis.timing.summary import summarize
    from ttbin.formats.loading import load

    if arguments.loops is not None and not 1 <= arguments.loops <= _MOST_LOOPS:
        raise Error(f"--loops is {arguments.loops}; it must be from 1 to {_MOST_LOOPS:,}")
    files = _files(arguments)
    binary, indices = load(arguments.file), [arguments.program_index]
    if arguments.program_index == "all":
        indices = [index for index, program in enumerate(binary.programs) if not program.private] or [None]
    timings = [predict(binary, index, arguments.system) for index in indices]
    summaries = [summarize(timing) | _emulated(timing, arguments) for timing in timings]
    summaries[-1]["saved"] = _save(timings, *files, arguments)
    return summaries


def _emulated(timing: "Timing", arguments: argparse.Namespace) -> dict[str, Any]:
    from ttbin.analysis.timing.emulation import emulator_time, why_not_unasked
    from ttbin.cli.progress import progress_bar

    loops = arguments.loops or 1
    why_not = "" if arguments.emulate else why_not_unasked(timing, loops) if arguments.emulate is None else "not wanted"
    if not why_not:
        try:
            with progress_bar() as progress:
                return {"emulator": emulator_time(timing, loops, progress)._asdict()}
        except Error:
            if arguments.emulate:
                raise
            why_not = "it cannot be run"
    return {"emulator": None, "emulator_skipped": why_not}


def _files(arguments: argparse.Namespace) -> tuple[dict[Path, bool], list[Path]]:
    """The CSVs to write, each with whether it has const-eval rows; and the traces."""
    tables, traces = ([Path(name)] if name else [] for name in (arguments.csv, arguments.trace))
    if folder := _artifacts(arguments):
        tables.append(folder / "ops_perf_results.csv")
        traces.append(folder / "trace.json")
    kinds = {kind.strip().lower() for kind in (arguments.filter or "").split(",")} - {""}
    if unknown := kinds - _FILTERS.keys():
        raise Error(f"--filter has {min(unknown)!r}; it can have {' and '.join(_FILTERS)}")
    if kinds and not tables:
        raise Error("--filter writes a second CSV beside the first: add --csv or --artifact-dir")
    minus = "_and_".join(word for kind, word in _FILTERS.items() if kind in kinds)
    filtered = [table.parent / f"{table.stem}_minus_{minus}{table.suffix}" for table in tables if kinds]
    refuse_overwriting([arguments.file], *filtered)
    return dict.fromkeys(tables, True) | dict.fromkeys(filtered, "const_eval" not in kinds), traces


def _artifacts(arguments: argparse.Namespace) -> Path | None:
    return Path(arguments.artifact_dir, Path(arguments.file).name, "perf") if arguments.artifact_dir else None


def _save(
    timings: list["Timing"], tables: dict[Path, bool], traces: list[Path], arguments: argparse.Namespace
) -> list[str]:
    from ttbin.analysis.timing.timeline import write_csv, write_trace

    with all_or_none():
        if folder := _artifacts(arguments):
            make_folder(folder)
        for path, const_eval in tables.items():
            write_csv(timings, path, arguments.loops or 1, const_eval)
        for path in traces:
            write_trace(timings, path, arguments.loops or 1)
    if folder and arguments.clean_artifacts:
        for stale in set(folder.glob("ops_perf_results_minus_*.csv")) - tables.keys():
            stale.unlink()
    return [str(path) for path in (*tables, *traces)]


def _ttrt_result(arguments: argparse.Namespace, summaries: list[dict[str, Any]]) -> dict[str, Any]:
    """The host's times are not predicted."""

    def loops(summary: dict[str, Any]) -> list[object]:
        steady, first = summary["predicted_device_ns"], summary["const_eval_ns"]
        return [loop_times(kernel_ns=steady + first * (not loop)) for loop in range(arguments.loops or 1)]

    programs = program_results((summary["program_index"], loops(summary)) for summary in summaries)
    index = "all" if arguments.program_index == "all" else str(summaries[0]["program_index"])
    return result(arguments.file, artifacts=arguments.artifact_dir or "", program_index=index, program_results=programs)
