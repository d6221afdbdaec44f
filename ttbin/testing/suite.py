"""Runs many binaries, on this machine or on a cluster."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ttbin.errors import Error
from ttbin.files import StrPath
from ttbin.formats.beside import RECORD, is_test_by_name
from ttbin.formats.loading import files_in
from ttbin.formats.results import Result
from ttbin.kernels.threads import default_threads
from ttbin.runtime.options import Options
from ttbin.runtime.verdict import conclude, write_verdicts
from ttbin.testing.case import get_ready, parse_options
from ttbin.testing.processes import Processes

if TYPE_CHECKING:
    from ttbin.testing.cluster import Cluster

MOST_JOBS = 1024
DEFAULT_TIMEOUT = 1800  # seconds
_FOR_ONE_BINARY = ("save_outputs", "capture", "save_ops", "on_op", "debugger")


def run_suite(
    paths: StrPath | Iterable[StrPath],
    on_result: Callable[[Result], object] | None = None,
    *,
    timeout: float | None = None,
    **options: Any,
) -> list[Result]:
    """Run the binaries among and below `paths`, and give ttrt's entry for each. The keywords are `ttbin run`'s.

    `on_result` hears of each binary as it ends. One that fails raises nothing, nor does one that is stopped after
    `timeout` seconds.
    """
    seconds = DEFAULT_TIMEOUT if timeout is None else timeout
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise Error(f"timeout is {timeout!r}; it must be a number of seconds above 0, or inf")
    given = {name: value for name, value in options.items() if value is not None}
    given.setdefault("program_index", "all")
    settings = parse_options(given)
    if refused := [name for name in _FOR_ONE_BINARY if given.get(name)]:
        flag = refused[0] if refused[0] == "on_op" else f"--{refused[0].replace('_', '-')}"
        raise Error(f"{flag} is for a single binary, in this process; for a suite there is --save-artifacts")
    if settings.scheduler is not None and settings.tensor_dir is not None:
        raise Error("--tensor-dir cannot be used with a scheduler: its workers need not see this disk")
    files = _binaries(
        [os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)], settings
    )
    get_ready(files, settings)
    request = _portable(given | {"enable_golden": not settings.disable_golden, "progress": None})
    place, jobs, threads = _open(settings, len(files), "jobs" in given)
    folders = _artifact_folders(files, Path(settings.artifact_dir))

    def run(file: str) -> Result:
        try:
            result = place.run(file, {"threads": threads, **request, "artifact_dir": str(folders[file])}, seconds)
        except Error as error:
            result = conclude(file, [], settings, str(error))
        return result | {"file_path": file, "artifacts": str(settings.artifact_dir) * settings.keeps_artifacts}

    with ThreadPoolExecutor(jobs) as executor, closing(place):
        try:
            futures = [executor.submit(run, file) for file in files]
            for count, future in enumerate(as_completed(futures), 1):
                if on_result:
                    on_result(future.result())
                if settings.progress:
                    settings.progress("Running", count / len(files))
        finally:
            executor.shutdown(wait=False, cancel_futures=True)
    results = [future.result() for future in futures]
    write_verdicts(settings, results)
    return results


def _binaries(paths: Sequence[str], options: Options) -> list[str]:
    from ttbin.runtime.artifacts import artifact_folders

    copies, files = artifact_folders(options.artifact_dir), []
    for path in paths:
        if not os.path.isdir(path):  # noqa: PTH112 (`Path.is_dir` raises for a name that is too long)
            files.append(path)
            continue
        skipped = {folder.resolve() for folder in copies if not Path(path).resolve().is_relative_to(folder.resolve())}
        texts = [str(record).removesuffix(f".{RECORD}") for record in Path(path).rglob(f"*.{RECORD}")]
        found = {*files_in([path]), *(text for text in texts if is_test_by_name(Path(text)) and Path(text).is_file())}
        runnable = (file for file in found if not file.lower().endswith((".ttsys", ".ttm")))
        files += sorted(file for file in runnable if Path(file).parent.resolve() not in skipped)
    if not files:
        raise Error(f"there are no binaries to run in {', '.join(paths)}")
    return list(dict.fromkeys(files))


def _portable(options: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return dict(json.loads(json.dumps(options, default=os.fspath)))
    except TypeError:
        raise Error("a suite runs in other processes, so its options must be plain values, and tensors files") from None


def _open(options: Options, files: int, has_jobs: bool) -> "tuple[Processes | Cluster, int, int]":
    """Where binaries run, how many are under way at once, and how many threads each has."""
    if options.scheduler is None:
        jobs = min(options.jobs, files, MOST_JOBS)
        return Processes(), jobs, max(default_threads() // jobs, 1)
    from ttbin.testing.cluster import Cluster

    cluster = Cluster(options.scheduler)
    try:
        slots = cluster.slots()
    except BaseException:
        cluster.close()
        raise
    return cluster, min(options.jobs if has_jobs else 2 * slots, MOST_JOBS), 1  # one task travels while another runs


def _artifact_folders(files: Sequence[str], root: Path) -> dict[str, Path]:
    """ttrt files artifacts by the binary's name alone, which will not do if two share theirs."""
    if len({Path(file).name for file in files}) == len(files):
        return dict.fromkeys(files, root)
    parents = {file: Path(file).parent.resolve() for file in files}
    common = os.path.commonpath(list(parents.values()))
    return {file: root / parent.relative_to(common) for file, parent in parents.items()}
