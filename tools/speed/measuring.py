"""What the parts of the benchmark share."""

import json
import os
import runpy
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.table import Table

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
_LONG_CALL = 1.0  # seconds


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


@cache
def peers() -> dict[str, Any]:
    return runpy.run_path(str(SHARED / "bench/peers.py"))


def median_seconds(call: Callable[[], object], budget: float = 2.0) -> float:
    """The peers' own method, but a call that takes seconds is timed once: PyTorch's bfloat16 crawls without AVX-512."""
    call()
    once = timeit.timeit(call, number=1)
    return once if once > _LONG_CALL else float(peers()["median_seconds"](call, budget))


def command_for(function: Callable[..., object], *arguments: object) -> list[str]:
    """It calls a function and prints the result."""
    module, name = function.__module__, function.__name__
    script = f"import json, sys, {module}; print(json.dumps({module}.{name}(*json.loads(sys.argv[1]))))"
    return [sys.executable, "-c", script, json.dumps(arguments, default=str)]


def in_child(function: Callable[..., object], *arguments: object, environment: Mapping[str, str] | None = None) -> Any:
    """Call a function in a process of its own, where no other runtime's idle threads can slow it."""
    output = subprocess.check_output(
        command_for(function, *arguments), cwd=ROOT, env={**os.environ, **(environment or {})}
    )
    return json.loads(output.splitlines()[-1])


def _spawn(command: Sequence[str]) -> Cost:
    start = time.perf_counter()
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ, file_actions=quiet), 0)
    if os.waitstatus_to_exitcode(status) not in (0, 42):  # wrong numbers take as long as right ones
        raise RuntimeError(f"{' '.join(command)} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss * 1024)


def cost_of_python(*arguments: object, environment: Mapping[str, str] | None = None) -> Cost:
    """Wall time and peak memory of `python ARGUMENTS`. A small process starts it, since a child inherits its peak."""
    return Cost(*in_child(_spawn, [sys.executable, *map(str, arguments)], environment=environment))


def show(title: str, header: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    table = Table(*header, title=title, title_justify="left", box=None)
    for column in table.columns[1:]:
        column.justify = "right"
    for row in rows:
        table.add_row(
            *("-" if cell is None else f"{cell:.4g}" if isinstance(cell, float) else str(cell) for cell in row)
        )
    Console(markup=False, width=120).print(table, "")
