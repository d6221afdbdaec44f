"""Runs one binary and gives ttrt's verdict on it. Every suite, wherever it runs, comes through here."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ttbin.errors import Error
from ttbin.files import check_writable, refuse_overwriting
from ttbin.formats.beside import Beside
from ttbin.formats.loading import load
from ttbin.formats.results import Result
from ttbin.model.binary import Binary
from ttbin.runtime.options import Options, paths_among
from ttbin.runtime.report import Summary, summarize
from ttbin.runtime.session import Session
from ttbin.runtime.verdict import conclude

# These are about a whole run, and not about each of its binaries.
_FOR_THE_CALLER = ("result_file", "log_file", "junit", "clean_artifacts", "jobs", "scheduler")


def wants_all_programs(given: Mapping[str, Any]) -> bool:
    return str(given.get("program_index")).strip().lower() == "all"


def parse_options(given: Mapping[str, Any]) -> Options:
    """As a session's, but `program_index` may be "all"."""
    return Options.parse({**given, "program_index": None} if wants_all_programs(given) else given)


def get_ready(files: Sequence[str], options: Options) -> None:
    """Refuse now what could not be written after a long run, and clean the artifacts."""
    read = [*files, *paths_among(options.inputs), *paths_among(options.expect)]
    if options.destinations:
        refuse_overwriting([*read, *(each for file in files for each in Beside.of(file))], *options.destinations)
    for destination in options.destinations:
        check_writable(destination)
    if options.clean_artifacts:
        from ttbin.runtime.artifacts import clean_artifacts

        clean_artifacts(options.artifact_dir, read)


def run_case(file: str, given: Mapping[str, Any]) -> Result:
    start, summaries, problem = time.perf_counter(), list[Summary](), ""
    try:
        binary = load(file)
        for options in _each_program(binary, {key: given[key] for key in given if key not in _FOR_THE_CALLER}):
            with Session(binary, **options) as session:
                summaries.append(run_once(session))
                if summaries[-1]["passed"] is False and session.beside and not session.replay:
                    from ttbin.testing.record import differing_values

                    summaries[-1]["problems"] += differing_values(session)
    except Error as error:
        problem = str(error)
    return conclude(file, summaries, parse_options(given), problem) | {"seconds": time.perf_counter() - start}


def _each_program(binary: Binary, given: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    if not wants_all_programs(given):
        yield given
        return
    others = [index for index, program in enumerate(binary.programs) if not program.private][1:]
    if others and (own := [name for name in ("inputs", "expect", "save_outputs", "capture") if given.get(name)]):
        raise Error(f"{binary.name} has several programs, and {own[0]} is for one: choose it with --program-index")
    yield {**given, "program_index": None}
    yield from ({**given, "program_index": index, "enable_golden": False} for index in others)


def run_once(session: Session) -> Summary:
    """In a replay, a compare that fails is a result, and not an error."""
    if not (replay := session.replay):
        return summarize(session, session.report())
    from ttbin.metal.comparing import CompareError

    try:
        summary = summarize(session, session.report())
        summary["passed"] = summary["passed"] is not False
    except CompareError as error:
        failure = {"command_index": replay.tally.commands, **asdict(error.mismatch), "message": str(error)}
        summary = {"file": session.binary.name, "passed": False, "failure": failure, "problems": [str(error)]}
        summary |= {"program": "main", "program_index": 0, "preparing_seconds": 0, "loop_seconds": []}
        summary |= {"notes": [], "printed": []}
    hardware = replay.hardware
    device = {"memory_map": asdict(hardware.memory_map), "memory_map_is": hardware.source, "mesh": hardware.mesh_shape}
    return summary | asdict(replay.tally) | device | {"command_count": len(replay.content.commands)}
