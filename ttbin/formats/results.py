"""Verdicts as text that is safe to show and to parse: ttrt's result file and log, and JUnit."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ttbin.files import StrPath, atomic_write

Result = dict[str, Any]

_JUNIT_TAGS = {"test_error": "failure", "error": "error", "skip": "skipped"}


def result(file: str, problem: str = "", verdict: str = "error", **more: Any) -> Result:
    """The entry for one binary. It passed if there is no `problem`."""
    outcome = verdict if problem else "pass"
    return {"file_path": file, "result": outcome, "exception": problem, "log_file": "", "artifacts": "", **more}


def loop_times(host_ns: int | None = None, kernel_ns: int | None = None) -> dict[str, int | None]:
    """None is not known. Outputs are on the host as soon as they are computed."""
    return {
        "total_submit_duration_ns": host_ns,
        "total_get_outputs_duration_ns": None if host_ns is None else 0,
        "total_submit_plus_get_outputs_duration_ns": host_ns,
        "total_ttnn_api_duration_ns": None,
        "total_device_kernel_duration_ns": kernel_ns,
    }


def program_results(programs: Iterable[tuple[int, Iterable[object]]]) -> dict[str, dict[str, object]]:
    """From each program's index, and the `loop_times` of its loops."""
    return {
        f"program_index_{index}": {f"loop_{number}": times for number, times in enumerate(loops)}
        for index, loops in programs
    }


def strict(data: object) -> object:
    """JSON has no NaN or infinity, so they become strings."""
    if isinstance(data, float) and not math.isfinite(data):
        return str(data)
    if isinstance(data, Mapping):
        return {key: strict(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [strict(item) for item in data]
    return data


def write_json(path: StrPath | None, data: object) -> None:
    """Write nothing if no file was asked for."""
    if path:
        with atomic_write(path) as stream:
            stream.write(json.dumps(strict(data), indent=2).encode() + b"\n")


def printable(text: str) -> str:
    """XML cannot hold most control characters, even escaped, and a log should not."""
    return re.sub(r"[^\n -~]", lambda match: match[0] if match[0].isprintable() else ascii(match[0])[1:-1], text)


def write_log(path: StrPath | None, results: Sequence[Result]) -> None:
    if path:
        lines = (f"{each['result'].upper()} {each['file_path']}\n{each['exception']}".strip() for each in results)
        with atomic_write(path) as stream:
            stream.writelines(printable(line.replace("\n", "\n  ") + "\n").encode() for line in lines)


def write_junit(path: StrPath | None, results: Sequence[Result]) -> None:
    if not path:
        return
    from xml.etree import ElementTree

    verdicts = [each["result"] for each in results]
    totals = {"failures": "test_error", "errors": "error", "skipped": "skip"}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {key: str(verdicts.count(totals[key])) for key in totals})
    suite.attrib |= {"name": "ttbin", "tests": str(len(results)), "time": f"{sum(e['seconds'] for e in results):.3f}"}
    for each in results:
        name, problem = printable(each["file_path"]), printable(each["exception"])
        case = ElementTree.SubElement(suite, "testcase", classname="ttbin", name=name, time=f"{each['seconds']:.3f}")
        if tag := _JUNIT_TAGS.get(each["result"]):
            ElementTree.SubElement(case, tag, message=problem.partition("\n")[0]).text = problem
    ElementTree.indent(root)
    with atomic_write(path) as stream:
        ElementTree.ElementTree(root).write(stream, "utf-8", xml_declaration=True)
