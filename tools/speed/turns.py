"""Times runtimes in turns, each in a process of its own, so that a shared machine's slow spells fall on all alike."""

import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack

from tools.speed.measuring import ROOT

_MARK = "seconds:"  # libraries print too
_ROUNDS = 7
_TURN_SECONDS = 0.5
_PAUSE_SECONDS = 0.25  # for the last one's threads to stop spinning
_OUT_OF_THE_RACE = 4  # times the fastest: one turn is enough for such a runtime


def take_turns(call: Callable[[], object]) -> None:
    """In a child: warm up, time `call` for each line of input, and exit."""
    for _ in range(3):
        call()
    print(f"\n{_MARK} 0", flush=True)
    for _ in sys.stdin:
        times = [timeit.timeit(call, number=1)]
        while sum(times) < _TURN_SECONDS:
            times.append(timeit.timeit(call, number=1))
        print(f"\n{_MARK} {statistics.median(times)}", flush=True)
    sys.exit()


def _answer(child: subprocess.Popen[str]) -> float | None:
    return next((float(line.removeprefix(_MARK)) for line in child.stdout or () if line.startswith(_MARK)), None)


def race(commands: Mapping[str, Sequence[str]]) -> dict[str, float | None]:
    """The median turn of each command, which must reach `take_turns`. None for one that fails, and has said why."""
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": ROOT}
        children = {name: stack.enter_context(subprocess.Popen(each, **pipes)) for name, each in commands.items()}
        turns: dict[str, list[float]] = {name: [] for name, child in children.items() if _answer(child) is not None}
        racing = list(turns)
        for _ in range(_ROUNDS):
            for name in racing:
                time.sleep(_PAUSE_SECONDS)
                print(file=children[name].stdin, flush=True)
                turns[name].append(_answer(children[name]))
            fastest = min(map(min, turns.values()))
            racing = [name for name in racing if min(turns[name]) < _OUT_OF_THE_RACE * fastest]
    return {name: statistics.median(turns[name]) if name in turns else None for name in commands}
