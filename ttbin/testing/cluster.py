"""Runs binaries on a Dask cluster. Files travel with the tasks, and a worker runs them as a local suite would."""

import json
import os
import tempfile
import time
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ttbin.errors import Error
from ttbin.files import all_or_none, atomic_write, make_folder
from ttbin.formats.beside import Beside
from ttbin.formats.flat import map_file
from ttbin.formats.results import Result
from ttbin.formats.unpacked import unpacked_with
from ttbin.runtime.options import paths_among
from ttbin.testing.processes import Processes

CONNECTING_SECONDS = 10
WORKERLESS_SECONDS = 60
_POLLING_SECONDS = 0.5
_READ_PATHS = ("inputs", "expect", "system", "kernel_path")
_ARTIFACTS = "artifacts"
Files = dict[str, bytes]  # by a relative path

_processes: dict[str, Processes] = {}  # on a worker, those of each suite


def _read(files: Iterable[Path], root: Path, prefix: str) -> Files:
    return {f"{prefix}/{file.relative_to(root).as_posix()}": bytes(map_file(file)) for file in files if file.is_file()}


@all_or_none()
def _write(files: Files, root: Path) -> None:
    for name, content in files.items():
        if not (root / name).resolve().is_relative_to(root.resolve()):
            raise Error(f"the cluster sent the file {name!r}, which would lie outside {root}")
        make_folder((root / name).parent)
        with atomic_write(root / name) as stream:
            stream.write(content)


def _run_on_worker(
    suite: str, seconds: float, file: str, options: dict[str, Any], files: Files, homes: dict[str, str]
) -> tuple[str, Files]:
    """Paths are relative to a folder that holds `files`. `homes` has the client's name for each of its subfolders."""
    with tempfile.TemporaryDirectory(prefix="ttbin-") as folder:
        root = Path(folder)
        _write(files, root)
        for name in options.keys() & {*_READ_PATHS, "artifact_dir"}:
            if isinstance(options[name], list):
                paths = [str(root / each) for each in options[name]]
                options = {**options, name: paths if name in ("inputs", "expect", "kernel_path") else paths[0]}
        try:
            answer = json.dumps(_processes.setdefault(suite, Processes()).run(str(root / file), options, seconds))
        except Error as error:
            answer = json.dumps(str(error))
        for subfolder, home in homes.items():
            answer = answer.replace(json.dumps(f"{root / subfolder}/")[1:-1], json.dumps(home)[1:-1])
        return answer, _read((root / _ARTIFACTS).rglob("*"), root / _ARTIFACTS, ".")


def _close_on_worker(suite: str) -> None:
    _processes.setdefault(suite, Processes()).close()  # it stays, to turn away a task that was already on its way


def _parcel(file: str, options: Mapping[str, Any]) -> tuple[str, dict[str, Any], Files, dict[str, str]]:
    """The last arguments of `_run_on_worker`."""
    sent = {**options, "artifact_dir": [_ARTIFACTS]}
    files, homes = Files(), {_ARTIFACTS: f"{options['artifact_dir']}/"}

    def send(given: str, beside: Iterable[Path] = ()) -> str:
        path, subfolder = Path(given), str(len(homes))
        homes[subfolder] = given.removesuffix(path.name)
        files.update(_read([path, *beside, *path.rglob("*.py")], path.parent, subfolder))
        return f"{subfolder}/{path.name}"

    for name in _READ_PATHS:
        paths = [os.fspath(path) for path in paths_among(options.get(name))]
        if paths and (name != "system" or os.path.lexists(paths[0])):
            sent[name] = list(map(send, paths))
    goldens = Beside.of(file) if options.get("enable_golden") else ()
    return send(file, [*unpacked_with(Path(file)), *goldens]), sent, files, homes


class Cluster:
    """Any number of threads may call `run`."""

    def __init__(self, address: str) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise Error("--scheduler needs Dask: pip install 'ttbin[cluster]'") from None
        if not address.strip():  # Dask would start a cluster of its own
            raise Error("--scheduler needs the address of a Dask scheduler")
        warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would be lost with a worker
        self._address, self._suite, self._closed = address, os.urandom(8).hex(), False
        try:
            connect: Any = Client  # it has no annotations
            self._client = connect(address.strip(), timeout=CONNECTING_SECONDS, set_as_default=False)
        except (OSError, ValueError) as problem:
            raise Error(f"cannot reach a Dask scheduler at {address}: {problem}") from None
        self._manned_at = time.monotonic()

    def slots(self) -> int:
        """How many binaries it can run at once. This waits for a first worker."""
        while not (threads := self._threads()):
            time.sleep(_POLLING_SECONDS)
        return threads

    def _threads(self) -> int:
        if threads := sum(self._client.nthreads().values()):
            self._manned_at = time.monotonic()
        elif time.monotonic() - self._manned_at > WORKERLESS_SECONDS:
            raise Error(f"the scheduler at {self._address} has had no worker for {WORKERLESS_SECONDS} s")
        return int(threads)

    def run(self, file: str, options: Mapping[str, Any], seconds: float) -> Result:
        from distributed import TimeoutError as NotYet

        parcel = _parcel(file, options)
        try:
            future = self._client.submit(_run_on_worker, self._suite, seconds, *parcel, pure=False)
            while not (self._closed or future.done()):
                with suppress(NotYet):
                    future.exception(_POLLING_SECONDS)
                self._threads()
            answer, artifacts = future.result(0 if self._closed else None)
        except Exception as problem:  # Dask raises whatever a worker did, and has many kinds of its own
            if self._client.status != "running":
                raise Error(f"the scheduler at {self._address} was lost") from problem
            raise Error(f"{file}: the cluster could not run it: {type(problem).__name__}: {problem}") from problem
        _write(artifacts, Path(options["artifact_dir"]))
        if isinstance(result := json.loads(answer), str):
            raise Error(result)
        return dict(result)

    def close(self) -> None:
        self._closed = True
        with self._client, suppress(Exception):  # if the workers cannot be told, their processes end when idle
            self._client.run(_close_on_worker, self._suite, on_error="ignore")
