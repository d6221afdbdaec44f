"""The process that atheris runs in: `python -m tools.fuzz.worker TARGET FOLDER SECONDS`. It may die of an input."""

import faulthandler
import os
import pkgutil
import resource
import signal
import sys
import time
from importlib import import_module
from pathlib import Path
from random import Random

import atheris

from tools.fuzz.folder import MOST_BYTES, MOST_SECONDS, Folder

_LONGEST_INPUT = 32768


def _instrument(target: str) -> None:
    packages = ["ttbin.model", "ttbin.tensors", "ttbin.formats"]
    mutators_own = ["ttbin.formats.flat.writer"]  # counting its branches would only slow the mutations down
    with atheris.instrument_imports(include=["ttbin"], exclude=mutators_own, enable_loader_override=False):
        for package in map(import_module, packages):
            for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
                import_module(module.name)
        if target == "profile":
            import_module("ttbin.analysis.timing.profile")


def main(name: str, folder: Folder, seconds: float) -> None:
    _instrument(name)
    from tools.fuzz.targets import TARGETS

    target, seeds = TARGETS[name], [path.read_bytes() for path in folder.seeds.iterdir()]
    counts, end = folder.counts(), time.process_time() + seconds

    def test(data: bytes) -> None:
        started = time.process_time()
        if started > end:
            os._exit(0)
        counts["inputs"] += 1
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)  # it ends the process, even inside C code
        try:
            counts["accepted"] += target.accepts(data, folder.current)
        except Exception as error:
            folder.keep_exception(error, data)
        signal.setitimer(signal.ITIMER_PROF, 0)
        counts["slowest"] = max(counts["slowest"], time.process_time() - started)

    def mutate(data: bytes, longest: int, seed: int) -> bytes:
        random = Random(seed)
        if random.random() < 0.15:  # libFuzzer's own mutations use the values that the parser compared
            return atheris.Mutate(data, longest)
        try:
            return target.mutate(data, random.choice(seeds), random)[:longest]
        except Exception as error:  # atheris would hang. It may be a finding, since mutations use ttbin's reader
            folder.keep_exception(error, data)
            return data

    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    faulthandler.register(signal.SIGPROF, chain=True)
    # libFuzzer's own limits go by the clock, which says little on a busy machine.
    options = ["-timeout=1000000", "-rss_limit_mb=0", f"-max_len={_LONGEST_INPUT}", f"-artifact_prefix={folder.path}/"]
    atheris.Setup([name, *options, str(folder.corpus), str(folder.seeds)], test, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(sys.argv[1], Folder(Path(sys.argv[2])), float(sys.argv[3]))
