import io
import json
import shutil

import numpy as np
from safetensors.numpy import load_file

from tests.paths import SAMPLES
from ttbin.cli import progress

MLP, INPUTS, EXPECTED = (SAMPLES / f"mlp.{end}" for end in ("ttnn", "inputs.safetensors", "expected.safetensors"))


def test_a_run_that_passes(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = cli("run", MLP, "--inputs", INPUTS, "--expect", EXPECTED)
    assert (outcome.code, outcome.err) == (0, "")
    assert "bfloat16[32, 10]" in outcome.out
    assert "PASSED" in outcome.out
    assert not list(tmp_path.iterdir())


def test_expected_outputs_without_their_inputs_get_advice(cli):
    assert "It ran on seeded inputs" in cli("run", MLP, "--expect", EXPECTED).out
    assert "seeded" not in cli("run", MLP, "--inputs", INPUTS, "--expect", EXPECTED, "--pcc", 1).out


def test_wrong_numbers_exit_with_42(cli):
    outcome = cli("run", MLP, "--expect", EXPECTED, "--json")
    assert outcome.code == 42
    report = json.loads(outcome.out)
    assert report["passed"] is False
    assert "PCC" in report["outputs"][0]["problem"]


def test_npy_files_in_and_out(cli, tmp_path):
    stored, files = load_file(INPUTS), []
    for number in range(len(stored)):
        files.append(tmp_path / f"{number}.npy")
        np.save(files[-1], stored[str(number)].astype(np.float64))
    outcome = cli("run", MLP, "--inputs", *files, "--save-outputs", tmp_path / "y.npy", "--loops", 3, "--json")
    assert len(json.loads(outcome.out)["loop_seconds"]) == 3
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), load_file(EXPECTED)["0"], atol=0.03)


def test_saved_outputs_serve_as_expected_ones_for_the_same_seed(cli, tmp_path):
    assert cli("run", MLP, "--seed", 5, "--save-outputs", tmp_path / "y.npz").code == 0
    assert cli("run", MLP, "--seed", 5, "--expect", tmp_path / "y.npz").code == 0
    assert cli("run", MLP, "--seed", 6, "--expect", tmp_path / "y.npz").code == 42


def test_an_error_is_one_message(cli):
    outcome = cli("run", MLP, "--inputs", EXPECTED)
    assert (outcome.code, outcome.out) == (1, "")
    assert "but was given 1" in outcome.err
    assert cli("run", MLP, "--loops", "many").code == 1
    assert "error" in json.loads(cli("run", "missing.ttnn", "--json").out)


def test_outputs_never_replace_what_the_run_reads(cli, tmp_path):
    copy = shutil.copy(EXPECTED, tmp_path)
    assert cli("run", MLP, "--expect", copy, "--save-outputs", copy).code == 1
    assert (tmp_path / EXPECTED.name).read_bytes() == EXPECTED.read_bytes()


def test_a_long_run_shows_progress_on_a_terminal(cli, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr(progress, "_QUIET_SECONDS", 0)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("sys.stderr", terminal := Terminal())
    assert cli("run", MLP).code == 0
    assert "Running" in terminal.getvalue()
