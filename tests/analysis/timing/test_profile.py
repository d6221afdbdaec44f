"""Profiles of several ages, as the profiler writes them and as spreadsheets save them again."""

import csv
import io

import pytest

import ttbin
from ttbin.analysis.timing.profile import compare_profile

DURATION = "DEVICE KERNEL DURATION [ns]"


def op_row(code, ns, attributes, inputs):
    row = {"OP CODE": code, "OP TYPE": "tt_dnn_device", "DEVICE ARCH": "blackhole", "ATTRIBUTES": attributes}
    row |= {"MATH FIDELITY": "HiFi2", "CORE COUNT": 64, DURATION: ns}
    row |= {"DEVICE FW START CYCLE": 10**13, "DEVICE FW END CYCLE": 10**13 + 13500, "DEVICE FW DURATION [ns]": 10000}
    for name in (*(f"INPUT_{number}" for number in range(inputs)), "OUTPUT_0"):
        sizes = "1[1]", "1[1]", "1024[1000]", "1024[1024]"
        row |= {f"{name}_{axis}_PAD[LOGICAL]": size for axis, size in zip("WZYX", sizes, strict=True)}
        row |= {f"{name}_LAYOUT": "TILE", f"{name}_DATATYPE": "BFLOAT16", f"{name}_MEMORY": "DEV_1_DRAM_INTERLEAVED"}
    return row


ROWS = [
    op_row("Matmul", 41234, "{'program_config': 'Config(in0_block_w=4;per_core_M=4;per_core_N=4)'}", 2),
    {"OP CODE": "start", "OP TYPE": "signpost"},
    op_row("UnaryDeviceOperation", 1234567, "{'op_chain': '{U(op_type=UnaryOpType::GELU;param={})}'}", 1),
    {"OP CODE": "Tensor::to", "OP TYPE": "tt_dnn_cpu"},
    op_row("BinaryNgDeviceOperation", "", "", 2),
]


def saved(rows=ROWS, without=(), **dialect):
    stream = io.StringIO()
    columns = [column for column in rows[0] if column not in without]
    writer = csv.DictWriter(stream, columns, extrasaction="ignore", **{"lineterminator": "\n"} | dialect)
    writer.writeheader()
    writer.writerows(rows)
    return stream.getvalue()


def with_times(first, second):
    return [ROWS[0] | {DURATION: first}, ROWS[1], ROWS[2] | {DURATION: second}, *ROWS[3:]]


@pytest.fixture
def compare(tmp_path):
    def read(text, system=None):
        (tmp_path / "ops.csv").write_bytes(text.encode() if isinstance(text, str) else text)
        return compare_profile(tmp_path / "ops.csv", system)

    return read


def test_device_ops_are_predicted_and_the_others_skipped(compare):
    profile = compare(saved())
    assert [(op.op, op.measured_ns, op.line) for op in profile.ops] == [
        ("Matmul", 41234, 2),
        ("UnaryDeviceOperation", 1234567, 4),
        ("BinaryNgDeviceOperation", None, 6),
    ]
    predicted = profile.ops[0].predicted_ns + profile.ops[1].predicted_ns
    assert profile.errors.total_error == pytest.approx(predicted / (41234 + 1234567) - 1)
    assert list(profile.by_family) == ["elementwise", "matmul"]


def test_the_prediction_owes_nothing_to_the_measurement(compare):
    ours, others = (compare(saved(rows)).ops for rows in (ROWS, with_times(5, 5)))
    assert [op.predicted_ns for op in ours] == [op.predicted_ns for op in others]


VARIANTS = {
    "BOM and CRLF": "\ufeff" + saved(lineterminator="\r\n"),
    "CR": saved(lineterminator="\r"),
    "semicolons": "sep=;\n" + saved(with_times("41234,0", "1.234.567"), delimiter=";"),
    "tabs": saved(delimiter="\t"),
    "quoted": saved(quoting=csv.QUOTE_ALL),
    "title and empty rows": "ResNet, run 3\n\n" + saved().replace("\n", "\n,,,\n\n"),
    "a total": saved([*ROWS, {"OP CODE": "Total", DURATION: 1275801}]),
    "no op types": saved(without=["OP TYPE"]),
    "spaces": saved().replace(",", " , "),
    "lower case": saved().lower(),
    "thousands": saved(with_times("41,234", "1 234 567")),
    "from pandas": saved([{"": 0} | row for row in with_times(41234.0, "1.234567E+06")]),
    "Windows-1252": saved().replace("start", "départ").encode("cp1252"),
    "of 2024": saved().replace("_PAD[LOGICAL]", "").replace("1[1]", "1").replace("[1000]", "").replace("[1024]", ""),
    "told by its clock": saved(without=["DEVICE ARCH"]),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_profile_reads_the_same_however_it_was_saved(compare, variant):
    assert [op[1:4] for op in compare(VARIANTS[variant]).ops] == [op[1:4] for op in compare(saved()).ops]


def test_joined_profiles_keep_their_own_columns(compare):
    twice = compare(saved() + saved(without=["DEVICE FW END CYCLE"]))
    assert [op[:4] for op in twice.ops] == [op[:4] for op in compare(saved()).ops] * 2


def test_the_chip_can_be_named_but_not_contradicted(compare):
    unknown = saved(without=["DEVICE ARCH", "DEVICE FW END CYCLE"])
    assert compare(unknown, "n150").hardware.arch == "wormhole_b0"
    with pytest.raises(ttbin.Error, match="add --system"):
        compare(unknown)
    with pytest.raises(ttbin.Error, match="measured on blackhole, but n150"):
        compare(saved(), "n150")


PROBLEMS = {
    "no header with OP CODE": "",
    "lacks the column CORE COUNT": saved(without=["CORE COUNT"]),
    "lacks the column ATTRIBUTES": saved(without=["ATTRIBUTES"]),
    "line 2: .* is 'fast'": saved(with_times("fast", 1)),
    "line 4: .* is '-5'": saved(with_times(1, -5)),
    "line 2: .* thousands or a fraction": saved(with_times("41.234", 1)),
    "line 6 ends after": saved()[:-150],
    "line 2 has .* cells": saved().replace("41234", "41,234"),
    "no device op with a time": saved(with_times("", "")),
    "save it as CSV UTF-8": saved().encode("utf-16"),
    "mixes rows": saved().replace("blackhole", "wormhole_b0", 1),
}


@pytest.mark.parametrize("message", PROBLEMS)
def test_a_bad_profile_is_refused_with_the_cause(compare, message):
    with pytest.raises(ttbin.Error, match=message):
        compare(PROBLEMS[message])
