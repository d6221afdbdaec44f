"""Warm forward passes of whole models, beside the CPU runtimes that a user could pick instead."""

import os
import runpy
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tools.speed import networks
from tools.speed.measuring import ROOT, SHARED, command_for, in_child, peers, show
from tools.speed.turns import race, take_turns

CORPUS = SHARED / "corpus/models"
AVX2_ONLY = {
    "TTBIN_ISA": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}
Times = dict[str, dict[str, float | None]]


def time_ttbin(source: str, binary: str, name: str) -> None:
    """Weights go through `put`; activations are plain arrays, read afresh on every call."""
    import ttbin

    models = runpy.run_path(source)
    inputs, activations = models["inputs"](name), len(models["activations"](name))
    with ttbin.Session(binary) as session:
        inputs[activations:] = map(session.put, inputs[activations:])
        take_turns(lambda: session.run(inputs))


def time_peer(source: str, name: str, peer: str) -> None:
    run = peers()["measure"]
    with patch.dict(run.__globals__, median_seconds=take_turns):
        run(runpy.run_path(source), name, peer)


def measure(source: Path, folder: Path, runtimes: Sequence[str]) -> Times:
    times: Times = {}
    for name in runpy.run_path(str(source))["MODELS"]:
        commands = {"ttbin": command_for(time_ttbin, source, folder / name / "model.ttnn", name)}
        times[name] = race(commands | {peer: command_for(time_peer, source, name, peer) for peer in runtimes})
        print(name, times[name], file=sys.stderr)
    return times


def speed_up(times: dict[str, Any]) -> float:
    """Over the fastest peer that could run the model."""
    return float(min(seconds for runtime, seconds in times.items() if seconds and runtime != "ttbin") / times["ttbin"])


def report(title: str, times: Times) -> Times:
    runtimes = list(next(iter(times.values())))
    rows = [
        [name, *(seconds and seconds * 1e3 for seconds in row.values()), speed_up(row)] for name, row in times.items()
    ]
    mean = statistics.geometric_mean(map(speed_up, times.values()))
    show(f"{title}, in ms", ["model", *runtimes, "speed-up"], [*rows, ["geometric mean", *[""] * len(runtimes), mean]])
    return times


def corpus(runtimes: Sequence[str]) -> Times:
    return report("Corpus models", measure(CORPUS / "models.py", CORPUS, runtimes))


def corpus_on_avx2() -> Times:
    with patch.dict(os.environ, AVX2_ONLY):
        return report("Corpus models, both limited to AVX2", measure(CORPUS / "models.py", CORPUS, ["torch-f32"]))


def others(runtimes: Sequence[str], compiler: str | None) -> Times:
    """Compiled on first use by `compiler`, a Python with the real compiler, and checked against JAX every time."""
    source = Path(networks.__file__)
    missing = [name for name in networks.MODELS if not (networks.FOLDER / name / "model.ttnn").exists()]
    if missing and not compiler:
        raise SystemExit("the other networks are not compiled yet: give --compiler")
    if missing and compiler:
        in_child(networks.save_mobilenet)
        cases = networks.FOLDER / "cases.py"
        cases.write_text(f"import kit\nkit.model_cases({str(source)!r}, dict.fromkeys({missing}, ''))\n")
        subprocess.run([compiler, SHARED / "corpus/compile/harness.py", cases, networks.FOLDER], check=True)
    (networks.FOLDER / "models.py").write_text("from tools.speed.networks import inputs\n")
    score = [sys.executable, SHARED / "corpus/score.py", *(networks.FOLDER / name for name in networks.MODELS)]
    subprocess.run(score, check=True, env={**os.environ, "PYTHONPATH": str(ROOT)})
    return report("Other networks", measure(source, networks.FOLDER, runtimes))
