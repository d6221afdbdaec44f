"""ttrt's verdict on a binary, and the files that hold it."""

from collections.abc import Sequence

from ttbin.files import all_or_none
from ttbin.formats.results import Result, loop_times, program_results, result, write_json, write_junit, write_log
from ttbin.runtime.options import Options
from ttbin.runtime.report import Summary


def conclude(file: str, summaries: Sequence[Summary], options: Options, error: str = "") -> Result:
    """ttrt's entry for a binary, from the runs of its programs."""
    problems = [f"{each['program']}: " * (len(summaries) > 1) + line for each in summaries for line in each["problems"]]
    loops = program_results(
        (each["program_index"], [loop_times(host_ns=round(seconds * 1e9)) for seconds in each["loop_seconds"]])
        for each in summaries
    )
    return result(
        file,
        error or "\n".join(problems),
        "error" if error else "test_error",
        log_file=str(options.log_file or ""),
        artifacts=str(options.artifact_dir) * options.keeps_artifacts,
        program_index=str(summaries[0]["program_index"]) if len(summaries) == 1 else "all",
        **({} if error or problems else {"program_results": loops}),
        seconds=sum(each["preparing_seconds"] + sum(each["loop_seconds"]) for each in summaries),
        runs=list(summaries),
    )


@all_or_none()
def write_verdicts(options: Options, results: Sequence[Result]) -> None:
    write_json(options.result_file, [{key: each[key] for key in each if key != "runs"} for each in results])
    write_junit(options.junit, results)
    write_log(options.log_file, results)
