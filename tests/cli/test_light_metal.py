import json
import re
import shutil
import subprocess
import sys

import pytest

import ttbin
from tests.light_metal import FOLDER, SAMPLE, each_listed_file
from tests.paths import ROOT
from ttbin.formats.ttlm.writing import write_ttlm
from ttbin.model import commands as c


@pytest.fixture
def renamed(tmp_path):
    return shutil.copy(SAMPLE, tmp_path / "capture.bin")


def as_json(cli, *words):
    outcome = cli(*words, "--json")
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)


def test_read_sums_a_capture_up(cli, renamed):
    about = as_json(cli, "read", renamed)
    assert (about["schema_version"], about["command_count"], about["compare_count"]) == ("2025-03", 27, 2)
    assert about["size"]["parts"]["written data"] == 2 * 32 * 64 * 2
    text = cli("read", renamed).out
    assert "27 commands" in text and "compute/bmm.cpp" in text and max(map(len, text.splitlines()[1:])) <= 80
    assert "compile_args=[1, 1, 2, 1]" in cli("read", renamed, "-a").out


def test_read_does_not_import_the_emulator():
    code = f"import sys, ttbin.cli.main as m; m.main(['read', {str(SAMPLE)!r}]); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)


def test_a_firmware_trace_is_listed_and_refused(cli, tmp_path):
    path = tmp_path / "trace.ttlm"
    write_ttlm(c.LightMetal((c.LoadTrace(7), c.ReplayTrace(7)), {7: c.FirmwareTrace(bytes(40))}), path)
    assert "7: 10 words of firmware commands" in cli("read", path).out
    assert cli("check", path).code == 0
    outcome = cli("run", path)
    assert outcome.code == 1 and "list but not run" in outcome.err


def test_unpack_edit_pack_diff_and_fail(cli, renamed, tmp_path):
    text, packed = tmp_path / "capture.json", tmp_path / "packed.ttlm"
    assert cli("unpack", renamed, "-o", text).code == cli("pack", text, "-o", packed).code == 0
    assert ttbin.load(packed).light_metal == ttbin.load(SAMPLE).light_metal
    text.write_text(text.read_text().replace("relu_tile(0)", "abs_tile(0)"))
    assert cli("pack", text, "-o", packed).code == 0
    (change,) = as_json(cli, "diff", renamed, packed)["changes"]
    assert "CreateKernel" in change["subject"] and "abs_tile(0)" in change["details"][0]
    outcome = cli("run", packed)
    assert outcome.code == 42 and re.search(
        r"command 25 \(LightMetalCompare\).*word \d+ \(page 0\) is 0x", outcome.out, re.S
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"commands": 3}', '"commands" is not a list'),
        ('{"commands": [3]}', "command 0 is not an object"),
        ('{"commands": [{"cmd_type": "Nope", "cmd": {}}]}', "command 0: Command.cmd_type is 'Nope', not one of"),
        ('{"commands": [{"cmd_type": "FinishCommand", "cmd": {"cq": 1}}]}', "FinishCommand.cq does not exist"),
        ('{"commands": [{"cmd_type": "EnqueueWriteBufferCommand", "cmd": {"src": [-1]}}]}', "32-bit words"),
    ],
)
def test_json_that_is_wrong_is_refused(cli, tmp_path, text, message):
    (tmp_path / "x.json").write_text(text)
    outcome = cli("pack", tmp_path / "x.json", "-o", tmp_path / "x.ttlm")
    assert outcome.code == 1 and message in outcome.err and not (tmp_path / "x.ttlm").exists()


def test_memory_counts_buffers_and_cbs(cli, renamed):
    report = as_json(cli, "memory", renamed)
    assert (report["arch"], report["dram"]["peak"], report["l1"]["peak"]) == ("wormhole_b0", 3 * 2048, 3 * 2 * 2048)


def test_memory_of_a_real_capture_is_what_its_addresses_show(cli, shared):
    report = as_json(cli, "memory", FOLDER / "captured/add_ttnn0_81_1.ttlm")
    assert report["dram"]["peak"] == 1_052_800 + 2048 - 1_048_704


def test_perf_prices_stock_kernels_and_built_in_ones(cli, renamed, tmp_path):
    assert [op["op"] for op in as_json(cli, "perf", renamed)["ops"]] == ["bmm", "eltwise_sfpu"]
    model = ROOT / "samples/transformer.ttnn"
    ttbin.run(model, capture=tmp_path / "run.ttlm")
    original = as_json(cli, "perf", model, "--no-emulate")
    predicted = as_json(cli, "perf", tmp_path / "run.ttlm")["predicted_device_ns"]
    assert predicted == pytest.approx(original["predicted_device_ns"] + original["const_eval_ns"], rel=0.01)


@each_listed_file
def test_every_command_takes_a_listed_file(cli, entry, tmp_path):
    path = FOLDER / entry["file"]
    assert as_json(cli, "read", path)["commands"] == entry["commands"]
    assert as_json(cli, "check", path)["passed"] and as_json(cli, "memory", path)["fits"]
    assert as_json(cli, "perf", path)["launches"] == entry["commands"].get("EnqueueProgram", 0)
    as_json(cli, "unpack", path, "-o", tmp_path / "x.json")
    as_json(cli, "pack", tmp_path / "x.json", "-o", tmp_path / "x.ttlm")
    assert as_json(cli, "diff", path, tmp_path / "x.ttlm")["same"]
