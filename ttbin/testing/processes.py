"""Runs binaries in other processes, so that one that crashes takes nothing else with it."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from ttbin.errors import Error
from ttbin.formats.results import Result
from ttbin.testing.worker import TIDYING_SECONDS

_LAST_WORDS = 1000  # bytes
_LONGEST_POLL = 2**31 // 1000  # seconds


class _Worker:
    def __init__(self) -> None:
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`end` closes it)
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", "ttbin.testing.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            process_group=0,  # Ctrl-C is for the suite, which then ends it
        )

    def ask(self, request: bytes, seconds: float) -> bytes | None:
        """None if it takes longer. What does not end a line is no answer."""
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(request + b"\n")
            self.process.stdin.flush()
        waiting = select.poll()
        waiting.register(self.process.stdout, select.POLLIN)
        in_time = waiting.poll(seconds * 1000 if seconds < _LONGEST_POLL else None)
        return self.process.stdout.readline() if in_time else None

    def stop(self) -> None:
        """It gets a moment to remove what it was writing."""
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(TIDYING_SECONDS)
        self.process.kill()

    def end(self) -> str:
        """Gives how it ended."""
        self.stop()
        self.process.communicate()
        with self._log as log:
            log.seek(max(log.seek(0, os.SEEK_END) - _LAST_WORDS, 0))
            words = log.read().decode(errors="replace").strip()
        code = self.process.returncode
        return f"{signal.strsignal(-code) if code < 0 else f'exit code {code}'}\n{words}".strip()


class Processes:
    """Any number of threads may call `run`. Each gets a process, which is kept for the next binary."""

    def __init__(self) -> None:
        self._lock, self._closed = threading.Lock(), False
        self._idle: list[_Worker] = []
        self._busy: set[_Worker] = set()

    def run(self, file: str, options: Mapping[str, Any], seconds: float) -> Result:
        """A crash may be the doing of an earlier binary, or of someone else, so a new process tries again."""
        request = json.dumps([file, options]).encode()
        for fresh in (False, True):
            worker = self._take(fresh)
            answer = worker.ask(request, seconds)
            with self._lock:
                self._busy.remove(worker)
                if answer and answer.endswith(b"\n") and not self._closed:
                    self._idle.append(worker)
                    return dict(json.loads(answer))
            ending = worker.end()
            if answer is None:
                raise Error(f"{file} was stopped after {seconds:g} s; --timeout gives each binary more time")
        raise Error(f"{file} crashed the process that ran it, twice: {ending}")

    def _take(self, fresh: bool) -> _Worker:
        with self._lock:
            if self._closed:
                raise Error("the suite was stopped")
            worker = self._idle.pop() if self._idle and not fresh else _Worker()
            self._busy.add(worker)
            return worker

    def close(self) -> None:
        with self._lock:
            self._closed = True
            workers, idle, self._idle = [*self._busy, *self._idle], self._idle, []
        with ThreadPoolExecutor(len(workers) or 1) as all_at_once:
            all_at_once.map(_Worker.stop, workers)
        for worker in idle:  # the thread that waits for a busy one ends it
            worker.end()
