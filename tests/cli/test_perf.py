import csv
import json
import shutil

import pytest

from tests.paths import SAMPLES

MLP, TRANSFORMER = SAMPLES / "mlp.ttnn", SAMPLES / "transformer.ttnn"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rows_of(path):
    with path.open(newline="") as stream:
        return list(csv.DictReader(stream))


def test_the_two_times_are_labelled_and_nothing_is_written(cli, tmp_path):
    lines = cli("perf", MLP).out.splitlines()
    assert lines[2].startswith("Predicted on the chip")
    assert any(line.startswith("Emulator on this CPU") and "measured here" in line for line in lines)
    assert max(map(len, lines[1:])) <= 80
    assert not list(tmp_path.iterdir())


def test_a_larger_program_is_run_only_on_request(cli):
    unasked, asked = (json.loads(cli("perf", TRANSFORMER, "--json", *more).out) for more in ([], ["--emulate"]))
    assert unasked["emulator"] is None
    assert asked["emulator"]["run_seconds"] > 0
    steady = sum(op["predicted_ns"] * op["runs"] for op in unasked["ops"] if not op["const_eval"])
    assert steady == unasked["predicted_device_ns"] == asked["predicted_device_ns"]
    assert steady == sum(unasked["predicted_ns_by_bound"].values())


def test_another_card_gives_another_time(cli):
    p150, n150 = (json.loads(cli("perf", TRANSFORMER, "--json", "--system", name).out) for name in ("p150", "n150"))
    assert n150["arch"] == "wormhole_b0"
    assert n150["predicted_device_ns"] > p150["predicted_device_ns"]


def test_ttrts_flags_and_artifacts(cli, tmp_path):
    flags = "--no-emulate --artifact-dir out --benchmark --result-file r.json --program-index all --port 8086"
    assert cli("perf", MLP, *flags.split(), "--filter", "input_layout_conversion, const_eval").code == 0
    folder = tmp_path / "out/mlp.ttnn/perf"
    everything = rows_of(folder / "ops_perf_results.csv")
    filtered = rows_of(folder / "ops_perf_results_minus_const_eval_and_input_layout_conversions.csv")
    assert 0 < len(filtered) == sum(row["CONST_EVAL_OP"] == "false" for row in everything) < len(everything)
    (record,) = json.loads((tmp_path / "r.json").read_text())
    (loops,) = record["program_results"].values()
    assert sum(loop["total_device_kernel_duration_ns"] for loop in loops.values()) == sum(
        int(row["DEVICE KERNEL DURATION [ns]"]) for row in everything
    )
    cli("perf", MLP, "--no-emulate", "--artifact-dir", "out", "--clean-artifacts")
    assert sorted(path.name for path in folder.iterdir()) == ["ops_perf_results.csv", "trace.json"]


def test_against_prints_an_entry_for_each_device_op(cli, tmp_path):
    cli("perf", TRANSFORMER, "--csv", "ops.csv")
    rows = rows_of(tmp_path / "ops.csv")
    ops = json.loads(cli("perf", "--against", "ops.csv", "--json").out)["ops"]
    assert [(op["op"], op["measured_ns"], op["predicted_ns"]) for op in ops] == [
        (row["OP CODE"], *[int(row["DEVICE KERNEL DURATION [ns]"])] * 2) for row in rows
    ]
    assert f"{len(rows)} device ops on blackhole" in cli("perf", "--against", "ops.csv").out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("perf", "either a binary or --against"),
        ("perf m.ttnn --against ops.csv", "either a binary or --against"),
        ("perf --against ops.csv --csv x.csv", "--csv is for a binary"),
        ("perf --against missing.csv", "cannot read missing.csv"),
        ("perf m.ttnn --csv m.ttnn", "is also an input"),
        ("perf m.ttnn --csv x --trace ./x", "same file"),
        ("perf m.ttnn --csv x --result-file x", "same file"),
        ("perf m.ttnn --filter const_eval", "add --csv"),
        ("perf m.ttnn --csv x.csv --filter views", "it can have const_eval"),
        ("perf m.ttnn --loops 0", "from 1 to"),
        ("perf m.ttnn --program-index -1", "neither a number"),
        ("perf m.ttnn --no-emulate --artifact-dir m.ttnn", "cannot make the folder"),
        ("report m.ttnn -o m.ttnn", "is also an input"),
        ("report m.ttnn -o missing/page.html", "cannot write"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(cli, tmp_path, words, message):
    shutil.copy(MLP, "m.ttnn")
    outcome = cli(*words.split())
    assert (outcome.code, message in outcome.err) == (1, True), outcome.err
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [MLP.read_bytes()]


def test_custom_kernels_get_no_made_up_time(cli, shared):
    assert "cannot be predicted" in cli("perf", shared / "corpus/public/metal-2024-09.ttm").err
    assert "Not counted: 1 custom kernel op" in cli("perf", shared / "corpus/public/unlisted-commit.ttnn").out


def test_a_cpu_library_is_not_run_unasked(cli, shared):
    summary = json.loads(cli("perf", shared / "corpus/public/groupnorm-dylib-2026-05.ttnn", "--json").out)
    assert "CPU library" in summary["emulator_skipped"]


def test_report_writes_one_page_without_the_files_folder(cli, tmp_path):
    assert json.loads(cli("report", MLP, "-o", "page.html", "--json").out)["saved"] == "page.html"
    (page,) = tmp_path.iterdir()
    assert "ttnn.linear" in page.read_text("utf-8")
    assert str(SAMPLES) not in page.read_text("utf-8")


def test_a_function_may_take_its_device(cli, tmp_path):
    (tmp_path / "m.mlir").write_text("""
        func.func @f(%device: !ttnn.device, %x: tensor<32x32xf32> loc("pixels")) -> tensor<32x32xf32> {
          %0 = "ttnn.neg"(%x) : (tensor<32x32xf32>) -> tensor<32x32xf32>
          return %0 : tensor<32x32xf32>
        }""")
    assert "neg" in cli("perf", tmp_path / "m.mlir", "--no-emulate").out
    cli("report", tmp_path / "m.mlir", "-o", tmp_path / "m.html")
    assert '"label":"pixels"' in (tmp_path / "m.html").read_text()
