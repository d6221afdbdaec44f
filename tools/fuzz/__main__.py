"""Fuzz a parser: `python -m tools.fuzz TARGET --seconds 600`. Only success or a `ttbin.Error` is allowed."""

import argparse
import os
import re
import resource
import signal
import subprocess
import sys
from pathlib import Path

from tools.fuzz.folder import Folder, digest
from tools.fuzz.seeds import ROOT
from tools.fuzz.targets import TARGETS

_MOST_DEATHS = 20


def _children_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def fuzz(name: str, folder: Folder, seconds: float) -> None:
    """Starts a new worker whenever an input ends one."""
    counts, start = folder.counts("w+"), _children_seconds()
    folder.log.write_text("")
    for _ in range(_MOST_DEATHS):
        folder.current.unlink(missing_ok=True)
        left = seconds - (_children_seconds() - start)
        with folder.log.open("ab") as log:
            command = [sys.executable, "-m", "tools.fuzz.worker", name, folder.path, str(left)]
            code = subprocess.run(command, cwd=ROOT, stdout=log, stderr=log, check=False).returncode
        if not code:
            break
        account = folder.log.read_text(errors="replace")[-4000:]
        if not folder.current.exists():
            sys.exit(account)
        data = folder.current.read_bytes()
        folder.keep(f"{'slow' if code == -signal.SIGPROF else 'crash'}-{digest(data)}", data, account)
    edges = re.findall(r" cov: (\d+)", folder.log.read_text(errors="replace")) or ["0"]
    print(
        f"{name}: {(_children_seconds() - start) / 60:.1f} CPU minutes, {counts['inputs']:,} inputs, "
        f"{counts['accepted']:,} accepted, the slowest in {counts['slowest']:.1f} s, edges {edges[0]} to {edges[-1]}"
    )


def replay(name: str, folder: Folder) -> None:
    inputs = [*folder.seeds.iterdir(), *folder.corpus.iterdir()]
    for data in map(Path.read_bytes, inputs):
        try:
            TARGETS[name].accepts(data, folder.current)
        except Exception as error:
            folder.keep_exception(error, data)
    print(f"{name}: {len(inputs):,} inputs replayed")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time (default: 600)")
    parser.add_argument("--replay", action="store_true", help="only try the saved inputs, without atheris or limits")
    parser.add_argument("--folder", type=Path, default=ROOT / "build/fuzz", help="for inputs and findings")
    parser.add_argument("--seeds", type=Path, nargs="*", default=[], help="more folders with files to start from")
    options = parser.parse_args()
    folder = Folder(options.folder.absolute() / options.target)
    os.environ.update(TTBIN_DATA_DIR=str(folder.path / "data"), OMP_NUM_THREADS="1")
    if options.seeds or not any(folder.seeds.iterdir()):
        sources = (ROOT / "samples", ROOT / "tests/formats", ROOT.parent / "shared", *options.seeds)
        for data in TARGETS[options.target].seeds(sources):
            (folder.seeds / digest(data)).write_bytes(data)
    folder.forget_findings()
    if options.replay:
        replay(options.target, folder)
    else:
        fuzz(options.target, folder, options.seconds)
    print(f"{len(folder.failing())} findings")
    for path in folder.failing():
        print(f"{path}\n    {path.with_suffix('.txt').read_text().splitlines()[-1][:200]}")
    return bool(folder.failing())


if __name__ == "__main__":
    sys.exit(main())
