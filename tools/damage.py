"""Puts damaged files through `ttbin read`, `check` and `run`, and reports whatever is neither success nor an Error.

python -m tools.damage FOLDER --count 5000      keeps each finding in FOLDER, as SEED.ttnn and SEED.COMMAND.txt
python -m tools.damage FOLDER --seeds 17 912    repeats those
"""

import argparse
import faulthandler
import gc
import os
import pkgutil
import re
import resource
import signal
import sys
import traceback
from collections import Counter, defaultdict
from importlib import import_module
from pathlib import Path
from typing import NoReturn

import ttbin
from tools.damaging import Originals
from ttbin.cli.main import start

MOST_BYTES, MOST_CPU_SECONDS, MOST_WALL_SECONDS = 4 * 10**9, 10, 120
COMMANDS = ("read", "check", "run")
_READ_VIEWS = ([], ["--ops"], ["-a"], ["--size"], ["--cpu"], ["--kernels"], ["--json"], ["--section", "all"])
_ESCAPED = 70
_OUTCOMES = {0: "succeeded", 1: "refused", 42: "ran to other numbers"}
_FRAME = re.compile(r'File ".*/ttbin/(.*)", line \d+,? in (\S+)')


def _child(words: list[str], log: Path) -> NoReturn:
    """The command line's own entry point, except that what it would word nicely, and is no `Error`, escapes."""
    command = import_module(f"ttbin.cli.commands.{words[0]}")
    execute = command.execute

    def watched(arguments: argparse.Namespace) -> int:
        try:
            return execute(arguments)
        except ttbin.Error:
            raise
        except Exception as problem:
            raise SystemExit from problem

    code = _ESCAPED
    try:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
        resource.setrlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS + 1))
        signal.alarm(MOST_WALL_SECONDS)
        faulthandler.enable()
        for number in (signal.SIGXCPU, signal.SIGALRM):
            faulthandler.register(number, chain=True)
        command.execute = watched
        sys.argv[1:] = words
        code = start()
    except BaseException as problem:
        traceback.print_exception(problem.__cause__ if isinstance(problem, SystemExit) else problem)
    finally:
        sys.stderr.flush()
        os._exit(code)


def attempt(words: list[str], log: Path) -> tuple[str, float]:
    """One of `_OUTCOMES`, or else the cause of a finding; and the CPU time, with that of a CPU library's process."""
    sys.stdout.flush()
    if not (child := os.fork()):
        _child(words, log)
    _, status, usage = os.wait4(child, 0)
    code, seconds = os.waitstatus_to_exitcode(status), usage.ru_utime + usage.ru_stime
    if code in _OUTCOMES:
        return _OUTCOMES[code] if seconds <= MOST_CPU_SECONDS else "too slow", seconds
    text = log.read_text(errors="replace")
    places = [":".join(frame) for frame in _FRAME.findall(text)] or ["an unknown place"]
    if code < 0:
        return f"{signal.Signals(-code).name} in {places[0]}", seconds
    kinds = re.findall(r"^([\w.]+)(?::|$)", text, re.MULTILINE) or [f"exit code {code}"]
    return f"{kinds[-1]} in {places[-1]}", seconds


def _import_everything() -> None:
    for module in pkgutil.walk_packages(ttbin.__path__, "ttbin."):
        if not module.name.endswith(("__main__", ".plugin", ".cluster", ".child")):
            import_module(module.name)


def campaign(seeds: list[int], folder: Path, shared: Path) -> bool:
    originals, log = Originals(shared, folder), folder / "log.txt"
    _import_everything()
    gc.freeze()
    counts, findings, slowest = {command: Counter[str]() for command in COMMANDS}, defaultdict(list), 0.0
    for done, seed in enumerate(seeds, 1):
        damaged = originals.damaged(seed)
        file, keep = folder / f"{seed}{damaged.suffix}", False
        file.write_bytes(damaged.data)
        for command in COMMANDS:
            flags = _READ_VIEWS[seed % len(_READ_VIEWS)] if command == "read" else []
            outcome, seconds = attempt([command, str(file), *flags], log)
            if outcome not in _OUTCOMES.values():
                print(f"{seed}: {' '.join([command, *flags])}: {outcome} ({damaged.story})")
                findings[outcome].append(seed)
                log.rename(folder / f"{seed}.{command}.txt")
                outcome, keep = "FINDINGS", True
            counts[command][outcome] += 1
            slowest = max(slowest, seconds)
        if not keep:
            file.unlink()
        if done % 250 == 0 or done == len(seeds):
            print(f"{done:,} files, and the slowest command took {slowest:.1f} s")
            for command, count in counts.items():
                print(f"  {command}: {', '.join(f'{number:,} {outcome}' for outcome, number in count.most_common())}")
    for cause, found in findings.items():
        print(f"{cause}: seeds {' '.join(map(str, dict.fromkeys(found)))}")
    return not findings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--shared", type=Path, default=Path(__file__).resolve().parents[2] / "shared")
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    seeds = given.seeds or list(range(given.first, given.first + given.count))
    return 0 if campaign(seeds, given.folder, given.shared) else 1


if __name__ == "__main__":
    sys.exit(main())
