"""The worker threads, which all executables in the process share."""

import atexit
import ctypes
import os
import threading

import numpy as np

from ttbin.errors import Error
from ttbin.kernels import loader
from ttbin.kernels.specs import SPACING, TASKS, Scheduler
from ttbin.kernels.target import host_target
from ttbin.tensors.pages import round_up

MOST_THREADS = 256
_Loop = ctypes.CFUNCTYPE(None, *[ctypes.c_uint64] * 5)


def default_threads() -> int:
    setting = os.environ.get("TTBIN_THREADS", "").strip()
    if setting and not setting.isdecimal():
        raise Error(f"TTBIN_THREADS is {setting!r}; it must be a number")
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(setting or 0) or available


class _Team:
    """A leader's way into the scheduler, and the workers that join it there."""

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self._lead, self._work = map(_Loop, loader.load([Scheduler(leads=True), Scheduler(leads=False)], host_target()))
        self._memory = np.zeros(TASKS + (threads + 1) * SPACING, np.uint8)
        shared = round_up(self._memory.ctypes.data, SPACING)
        self._context = (shared, threads, ctypes.cast(ctypes.CDLL(None).sched_yield, ctypes.c_void_p).value)
        self._disbanded = False
        self._alarms = [threading.Lock() for _ in range(1, threads)]
        self._workers = [
            threading.Thread(target=self._serve, args=(number, alarm), name=f"ttbin-{number}", daemon=True)
            for number, alarm in enumerate(self._alarms, 1)
        ]
        for worker in self._workers:
            worker.start()

    def _serve(self, number: int, alarm: threading.Lock) -> None:
        while alarm.acquire() and not self._disbanded:
            self._work(*self._context, number, 0)

    def _wake(self) -> None:
        for alarm in self._alarms:
            if alarm.locked():
                alarm.release()

    def run(self, jobs: int, count: int) -> None:
        self._wake()
        self._lead(*self._context, count, jobs)

    def disband(self) -> None:
        self._disbanded = True
        self._wake()
        for worker in self._workers:
            worker.join()


class _Pool:
    def __init__(self) -> None:
        self._team: _Team | None = None
        self._busy = threading.Lock()
        self._solo = threading.local()

    def run(self, jobs: int, count: int, threads: int) -> None:
        """Run `count` `Job`s from the address `jobs`. While another thread has the workers, this one goes alone."""
        if threads > 1 and not self._busy.locked():
            with self._busy:
                if self._team and self._team.threads != threads:
                    self._dismiss()
                self._team = self._team or _Team(threads)
                self._team.run(jobs, count)
        else:
            if not hasattr(self._solo, "team"):
                self._solo.team = _Team(1)
            self._solo.team.run(jobs, count)

    def _dismiss(self) -> None:
        team, self._team = self._team, None
        if team:
            team.disband()

    def pause(self) -> None:
        """End the workers, which neither a fork nor the interpreter's exit may find running."""
        self._busy.acquire()
        self._dismiss()

    def resume(self) -> None:
        self._busy.release()


pool = _Pool()
os.register_at_fork(before=pool.pause, after_in_parent=pool.resume, after_in_child=pool.resume)
atexit.register(pool.pause)
