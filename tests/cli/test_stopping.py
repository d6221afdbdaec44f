"""A signal, a full disk or a closed pipe leaves no traceback, and nothing half-written."""

import os
import resource
import signal
from pathlib import Path

import pytest

from tests.paths import SAMPLES
from tests.processes import start_ttbin

MLP = SAMPLES / "mlp.ttnn"


def ending(process):
    message = process.communicate()[1]
    return process.returncode, message


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_while_writing_and_another_while_tidying_up(tmp_path, stop):
    (tmp_path / "x.mlir").write_text("old")
    first = f"sys.addaudithook(lambda event, _: event in ('os.chmod', 'os.remove') and signal.raise_signal({stop}))"
    process = start_ttbin("unpack", SAMPLES / "hoisted.ttnn", "-o", tmp_path / "x.mlir", first=first)
    assert ending(process) == (1, "ttbin: interrupted\n")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("x.mlir", "old")]


WAYS = {
    "plainly": "signal.raise_signal(2)",
    "in a finalizer": "type('', (), {'__del__': lambda _: signal.raise_signal(2)})(); time.sleep(600)",
    "in an extension": "try: signal.raise_signal(2)\n        except KeyboardInterrupt: raise ImportError from None",
}


@pytest.mark.parametrize("way", WAYS)
def test_ctrl_c_during_the_first_import(way):
    first = f"""import time
def hook(event, details, once=[1]):
    if event == 'import' and details[0] == 'ttbin.cli.output' and once and once.pop():
        {WAYS[way]}
sys.addaudithook(hook)"""
    assert ending(start_ttbin("read", MLP, first=first)) == (1, "ttbin: interrupted\n")


PRINTING = [["--help"], ["read", MLP, "-a"], ["read", MLP, "--json"], ["memory", "missing.ttnn", "--json"]]


@pytest.mark.parametrize("words", PRINTING)
def test_a_closed_pipe(words):
    reader, writer = os.pipe()
    os.close(reader)
    code, message = ending(start_ttbin(*words, stdout=writer))
    os.close(writer)
    assert code == 1 and message.count("\n") == ("missing.ttnn" in words)


@pytest.mark.parametrize("words", PRINTING[:3])
def test_standard_output_on_a_full_disk(words):
    with Path("/dev/full").open("w") as full:
        assert ending(start_ttbin(*words, stdout=full)) == (1, "ttbin: cannot write: No space left on device\n")


def test_no_standard_output_at_all():
    assert ending(start_ttbin("read", MLP, preexec_fn=lambda: os.close(1))) == (0, "")


def test_a_terminal_that_has_only_ascii():
    assert ending(start_ttbin("perf", MLP, "--no-emulate", environment={"PYTHONIOENCODING": "ascii"})) == (0, "")


@pytest.mark.parametrize(
    ("sample", "command"),
    [
        ("transformer.ttnn", "run -o y.npz"),
        ("mlp.ttnn", "run -o y.npy"),
        ("mlp.ttnn", "run --capture x.ttlm"),
        ("layer.ttnn", "run --save-artifacts --artifact-dir new/deeper"),
        ("mlp.ttnn", "run --save-ops new --ops linear"),
        ("hoisted.ttnn", "unpack -o x.mlir"),
        ("mlp.ttnn", "pack -o x.ttnn"),
        ("mlp.ttnn", "extract --ops 10:14 -o x.ttnn"),
        ("mlp.ttnn", "report -o x.html"),
        ("mlp.ttnn", "perf --no-emulate --artifact-dir new"),
        ("hoisted.ttnn", "read --save-cpu-library x.so"),
    ],
)
def test_a_full_disk(cli, tmp_path, monkeypatch, sample, command):
    monkeypatch.chdir(tmp_path)
    name, *options = command.split()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        outcome = cli(name, SAMPLES / sample, *options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert outcome.code == 1 and "cannot write" in outcome.err and "File too large" in outcome.err
    assert list(tmp_path.iterdir()) == []
