import json
import pickletools
import shutil
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

import ttbin
from tests.layers import GOLDENS, layer
from tests.paths import SAMPLES
from ttbin.formats.builder import tensor
from ttbin.formats.ttrt_flags import IGNORED_FLAGS
from ttbin.runtime.options import NAMES


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_embedded_goldens_are_used_and_nothing_is_written(cli, tmp_path):
    outcome = cli("run", SAMPLES / "layer.ttnn")
    assert outcome.code == 0
    assert "embedded inputs" in outcome.out and "2 of 2" in outcome.out and "PASSED" in outcome.out
    np.testing.assert_allclose(ttbin.run(SAMPLES / "layer.ttnn")[0].astype(float), GOLDENS["output_0"], atol=0.01)
    assert not list(tmp_path.iterdir())


def test_the_first_op_that_differs_is_named(cli, tmp_path):
    wrong = layer(tmp_path / "wrong.ttnn", dimension=0)
    outcome = cli("run", wrong)
    assert outcome.code == 42
    assert "First op that differs: 1 ttnn.softmax at weights" in outcome.out
    with pytest.raises(ttbin.Error, match=r"first op that differs: 1 ttnn\.softmax"):
        ttbin.run(wrong)


@pytest.mark.parametrize("flags", ["--disable-golden", "--init randn", "--seed 0", "--benchmark"])
def test_goldens_are_not_held_against_other_inputs(cli, tmp_path, flags):
    outcome = cli("run", layer(tmp_path / "wrong.ttnn", dimension=0), *flags.split())
    assert outcome.code == 0
    assert "goldens are not compared" in outcome.out and "PASSED" not in outcome.out


def test_an_intermediate_alone_fails_a_run(cli, tmp_path):
    path = layer(tmp_path / "a.ttnn", goldens=GOLDENS | {"scores": GOLDENS["scores"] * 1.1})
    assert "0 ttnn.matmul at scores: it is scaled by 0.9" in cli("run", path).out
    assert cli("run", path, "--disable-ttrt-callbacks").code == 0


def test_goldens_that_cannot_be_used_are_told_of(cli, tmp_path):
    assert "such as" in cli("run", layer(tmp_path / "a.ttnn", goldens=GOLDENS | {"scores": np.ones(3)})).out
    outputs_only = layer(tmp_path / "b.ttnn", goldens={"output_0": -GOLDENS["output_0"]})
    assert "inputs are not known" in cli("run", outputs_only).out
    with pytest.raises(ttbin.Error, match="output 0: its PCC"):
        ttbin.run(outputs_only, [GOLDENS["input_0"], GOLDENS["input_1"]], enable_golden=True)
    assert "not all of input_1" in cli("run", layer(tmp_path / "c.ttnn", goldens={"input_0": GOLDENS["input_0"]})).err


@pytest.mark.parametrize(("factor", "passes"), [(1, True), (2, False)])
def test_a_shared_location_means_its_last_op_on_each_device(factor, passes):
    builder = ttbin.Builder(system="n300", mesh_shape=(1, 2))
    main = builder.program("main")
    main.returns(main.op("exp", main.op("neg", main.input(tensor([4, 32])), location="both"), location="both"))
    for device, x in enumerate(np.random.default_rng(0).standard_normal((2, 4, 32), np.float32)):
        builder.golden("input_0", x, device)
        builder.golden("both", np.exp(-x).ravel() * factor**device, device)
    (check,) = ttbin.Session(builder.build()).report().op_checks
    assert check.golden.site.op.name == "ttnn.exp"
    assert [not each.problem for each in check.comparisons.values()] == [True, passes]


def test_files_beside_a_binary_hold_whole_tensors_for_a_mesh(cli):
    assert "--enable-golden uses" in cli("run", SAMPLES / "mesh.ttnn").out
    assert "PASSED" in cli("run", SAMPLES / "mesh.ttnn", "--enable-golden").out


def test_bare_names_are_for_a_binary_called_model_and_options_are_limited(cli, tmp_path):
    save_file({"0": GOLDENS["input_0"], "1": GOLDENS["input_1"]}, "inputs.safetensors")
    save_file({"0": GOLDENS["output_0"] * 1.06}, "expected.safetensors")
    assert cli("run", layer(tmp_path / "other.ttnn", goldens={}), "--enable-golden").code == 0
    assert cli("run", layer(tmp_path / "model.ttnn", goldens={}), "--enable-golden").code == 42
    (tmp_path / "golden.json").write_text('\ufeff{"options": {"pcc": 0.5}}\r\n')
    assert "PASSED" in cli("run", "model.ttnn", "--enable-golden").out
    assert cli("run", "model.ttnn", "--enable-golden", "--pcc", 0.99).code == 42
    (tmp_path / "golden.json").write_text('{"options": {"trust_cpu_library": true}}')
    assert "`options` are among" in cli("run", "model.ttnn", "--enable-golden").err


def test_ttrts_results_and_artifacts(cli, tmp_path):
    flags = "--save-artifacts --save-golden-tensors --memory --loops 2 --result-file r.json --log-file r.log"
    assert cli("run", SAMPLES / "layer.ttnn", *flags.split(), "--fabric-config", "x", "--ignore-version").code == 0
    (result,) = json.loads((tmp_path / "r.json").read_text())
    assert (result["result"], result["exception"], result["log_file"]) == ("pass", "", "r.log")
    assert result["program_results"]["program_index_0"]["loop_1"]["total_submit_duration_ns"] > 0
    root = tmp_path / "ttrt-artifacts/layer.ttnn"
    assert (root / "layer.ttnn").read_bytes() == (SAMPLES / "layer.ttnn").read_bytes()
    assert ttbin.load(root / "system_desc.ttsys").system.chips[0].arch == "blackhole"
    run = root / "run/program_0"
    assert {"input_1.pt", "device_output_0.pt", "loc(_scores_)_0_device.pt"} < {each.name for each in run.iterdir()}
    with zipfile.ZipFile(run / "golden_output_0.pt") as archive:
        assert archive.read("archive/data/0") == GOLDENS["output_0"].tobytes()
        assert "torch float32" in [word for _, word, _ in pickletools.genops(archive.read("archive/data.pkl"))]
    assert json.loads((run / "golden_results.json").read_text())['loc("scores")']["0"]["actual_pcc"] > 0.999
    blocks = [
        len(each["dram"]["block_table"]) for each in json.loads((run / "memory_results.json").read_text()).values()
    ]
    assert blocks == [3, 4, 3, 4, 3]


def test_cleaning_deletes_artifacts_and_nothing_else(cli, tmp_path):
    shutil.copy(SAMPLES / "layer.ttnn", "mine.bin")
    assert cli("run", SAMPLES / "layer.ttnn", "--artifact-dir", ".", "--save-artifacts").code == 0
    assert "would delete" in cli("run", "layer.ttnn/layer.ttnn", "--artifact-dir", ".", "--clean-artifacts").err
    assert cli("run", "mine.bin", "--artifact-dir", ".", "--clean-artifacts").code == 0
    assert [each.name for each in tmp_path.iterdir()] == ["mine.bin"]
    assert "also an input" in cli("run", "mine.bin", "--result-file", "mine.bin").err


def test_an_error_is_in_the_result_file(cli, tmp_path):
    assert cli("run", "missing.ttnn", "--result-file", "r.json").code == 1
    assert json.loads((tmp_path / "r.json").read_text())[0]["result"] == "error"


def test_ttrts_other_flags(cli, tmp_path):
    mlp = SAMPLES / "mlp.ttnn"
    outcome = cli("run", mlp, "--init", "zeros", "--non-zero", "--identity", "--print-input-output-tensors")
    assert (
        "output 0 is all zeros" in outcome.err and "not close to input 0" in outcome.err and "Input 4:" in outcome.out
    )
    ones = ttbin.Session(mlp, init="ones", ones_density=4).supplied()[1].arrays[0]
    assert set(np.unique(ones)) == {0, 1} and ones.astype(float).mean() == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(ttbin.run(mlp, loops=3, dirty_tensor_schedule="1:1, 2:2"), ttbin.run(mlp))
    assert "INPUT:LOOP" in cli("run", mlp, "--dirty-tensor-schedule", "9:1").err
    builder = ttbin.Builder()
    main = builder.program("main")
    main.returns(main.op("neg", main.op("neg", main.input(tensor([4, 32])))))
    with pytest.raises(ttbin.Error, match="leaks memory"):
        ttbin.run(builder.build(), check_memory_leak=True)


def test_saving_intermediates(cli, tmp_path):
    assert cli("run", SAMPLES / "layer.ttnn", "--save-ops", "ops", "--ops", "softmax").code == 0
    (file,) = (tmp_path / "ops").iterdir()
    assert file.name == "1-ttnn.softmax.npy"
    np.testing.assert_allclose(np.load(file), GOLDENS["weights"], atol=0.01)


def test_every_flag_is_a_keyword():
    from ttbin.cli.parser import parse

    flags = set(vars(parse(["run", "x"]))) - {"paths", "json", "execute", "timeout"}
    assert flags == {*NAMES, *IGNORED_FLAGS} - {"fuse", "progress", "on_op"}
