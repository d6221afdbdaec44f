"""Compiles kernels into the cache on disk, in several processes if there are many: LLVM takes one thread at a time.

The other processes only warm the cache. Whatever they fail to do, or have not done yet, the caller does itself.
"""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ttbin.interrupts import run_interruptibly
from ttbin.kernels import cache
from ttbin.kernels.specs import Spec
from ttbin.kernels.target import Target

if TYPE_CHECKING:
    from subprocess import Popen

_KERNELS_PER_PROCESS = 16  # fewer take about as long as starting one


class Wanted(NamedTuple):
    name: str
    spec: Spec
    target: Target
    callees: tuple[str, ...] = ()


def machine_code(folder: Path, wanted: Wanted) -> bytes:
    name, spec, target, callees = wanted
    code = cache.fetch(folder, name)
    if code is None:
        from ttbin.kernels.codegen.generate import generate
        from ttbin.kernels.codegen.machine import object_code

        code = object_code(generate(name, spec, target, *callees), target)
        cache.keep(folder, name, code)
    return code


def _start(folder: Path, share: Sequence[Wanted]) -> "Popen[bytes]":
    import pickle
    import subprocess
    import tempfile

    # -P and our own path, so that it imports the ttbin that we are, and nothing from the working folder.
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    with tempfile.TemporaryFile() as orders:
        pickle.dump((os.getpid(), folder, share), orders)
        orders.seek(0)
        quiet = subprocess.DEVNULL
        command = [sys.executable, "-P", "-c", f"from {__name__} import help_out; help_out()"]
        return subprocess.Popen(command, stdin=orders, stdout=quiet, stderr=quiet, env=environment)


@contextmanager
def helped(folder: Path, wanted: Sequence[Wanted], processes: int) -> Iterator[None]:
    """While the caller works through `wanted` from the front, others work from the back."""
    absent = [each for each in reversed(wanted) if not os.path.exists(folder / each.name)]  # noqa: PTH110 (Path's raises)
    count, helpers = min(processes, len(absent) // _KERNELS_PER_PROCESS) - 1, []
    try:
        with suppress(OSError):
            for number in range(count):
                folder.mkdir(parents=True, exist_ok=True)
                if os.access(folder, os.W_OK):
                    helpers.append(_start(folder, absent[number::count]))
        yield
    finally:
        for helper in helpers:
            helper.terminate()
            helper.wait()


def help_out() -> None:
    import pickle

    def work() -> int:
        parent, folder, share = pickle.load(sys.stdin.buffer)  # the nameless file that `_start` wrote
        for wanted in share:
            if os.getppid() == parent:
                machine_code(folder, wanted)
        return 0

    run_interruptibly(work, on_interrupt=lambda: 0)
