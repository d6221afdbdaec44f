"""The commands read, unpack, check and diff."""

import ast
import json
import shutil

import numpy as np
import pytest

from tests.paths import ROOT, SAMPLES
from tests.texts import MODULE
from ttbin.formats.builder import Builder, tensor
from ttbin.formats.tensor_files import write_tensors

MLP = SAMPLES / "mlp.ttnn"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    (tmp_path / "m.mlir").write_text(MODULE)
    return tmp_path


@pytest.fixture
def heavy(folder):
    builder = Builder()
    main = builder.program()
    x = main.input(tensor([256, 256], "float32"))
    main.returns(main.op("add", x, main.constant(np.arange(65536, dtype=np.float32).reshape(256, 256))))
    builder.golden("big", np.zeros(1 << 20, np.uint8))
    builder.save("heavy.ttnn")
    return "heavy.ttnn"


def test_summary(cli):
    assert cli("read", "m.mlir").out == (
        f"m.mlir: TTNN MLIR text, {len(MODULE) / 1024:.1f} KiB\n"
        "  System    1 x wormhole_b0: 8x7 workers, 1.4 MiB L1 each, 12.0 GiB DRAM\n"
        "\n"
        "Program 0: main, 4 ops\n"
        "  input 0   bfloat16[32, 64] tile dram  x\n"
        "  input 1   bfloat16[32, 64] tile dram\n"
        "  output 0  bfloat16[32, 64] tile dram\n"
        "\n"
        "Ops\n"
        "  2  deallocate   1  add   1  softmax\n"
    )


def test_the_summary_says_where_a_layout_is_from(cli, heavy):
    unknown, known = cli("read", MLP).out, cli("read", heavy).out
    assert "Layout    unknown (schema 912b70aa)\n  Read from the module text that it embeds" in unknown
    assert "Layout    upstream's of 2026-08-" in known
    assert "Read from its payload\n" in known
    assert "Goldens   1 tensor, 1.0 MiB" in known


@pytest.mark.parametrize("view", [(), ("--ops",), ("--size",)])
@pytest.mark.parametrize("sample", ["transformer", "mesh"])
def test_output_fits_80_columns(cli, sample, view):
    shutil.copy(SAMPLES / f"{sample}.ttnn", "m.ttnn")
    assert max(map(len, cli("read", "m.ttnn", *view).out.splitlines())) <= 80


def test_listing(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    assert cli("read", "m.mlir", "-a", "--program", "0").out.splitlines()[3:] == [
        "  0  %2 = ttnn.add(%arg0, %arg1)  bfloat16[32, 64] tile dram  add model.py:3",
        "  1  ttnn.deallocate(%arg0)  force=false  add model.py:3",
        "  2  %3 = ttnn.softmax(%2)  bfloat16[32, 64] tile dram  dimension=-1  numericStable=true  softmax",
        "  3  ttnn.deallocate(%2)  force=false  softmax",
        "     return %3",
    ]
    assert "has no program other: it has main" in cli("read", "m.mlir", "--program", "other").err


def test_json(cli):
    data = json.loads(cli("read", "m.mlir", "--ops", "--json").out)
    assert data["op_counts"] == {"ttnn.deallocate": 2, "ttnn.add": 1, "ttnn.softmax": 1}
    (main,) = data["programs"]
    assert (main["inputs"][0]["name"], main["outputs"][0]["shape"]) == ("x", [32, 64])
    assert main["ops"][2]["attributes"]["dimension"] == -1


def test_size(cli, heavy, folder):
    size = json.loads(cli("read", heavy, "--size", "--json").out)["size"]
    assert sum(size["parts"].values()) == size["total"] == (folder / heavy).stat().st_size
    assert list(size["parts"].items())[:3] == [
        ("goldens", 1 << 20),
        ("constants again, in the text", 1 << 19),
        ("constants", 1 << 18),
    ]
    assert "1.0 MiB  golden    uint8[1048576]" in cli("read", heavy, "--size").out


def section(cli, file, name, folder):
    assert cli("read", file, "--section", name, "--read-file", "sections.json").out == ""
    ((content,),) = json.loads((folder / "sections.json").read_text())
    return content


@pytest.mark.parametrize("is_known", [True, False])
def test_ttrts_sections(cli, folder, is_known):
    file = MLP
    if is_known:
        file = "known.ttnn"
        assert cli("pack", MLP, "-o", file).code == 0
    assert list(section(cli, file, "version", folder)) == ["version", "schema_hash", "tt-mlir git hash"]
    assert section(cli, file, "system_desc", folder)["chip_descs"][0]["grid_size"] == {"x": 11, "y": 10}
    assert "func.func" in section(cli, file, "mlir", folder)["source"]
    expected = json.loads(cli("read", file, "--json").out)["programs"][0]
    for side in ("inputs", "outputs"):
        references = section(cli, file, side, folder)[0]["main"]
        assert [each["desc"]["shape"] for each in references] == [each["shape"] for each in expected[side]]
    assert len(ast.literal_eval(section(cli, file, "op_stats", folder))[0]) == expected["op_count"]
    assert json.loads(section(cli, file, "all", folder))["programs"][0]["name"] == "main"


def test_a_folder_and_the_result_file(cli, folder):
    (folder / "all/deep").mkdir(parents=True)
    shutil.copy(MLP, "all/deep/good.ttnn")
    (folder / "all/cut.ttnn").write_bytes(MLP.read_bytes()[:500])
    (folder / "all/notes.txt").write_text("not a binary")
    for command in ("read", "check"):
        outcome = cli(command, "all", "--result-file", "results.json", "--json")
        results = json.loads((folder / "results.json").read_text())
        assert [(each["file_path"], each["result"], bool(each["exception"])) for each in results] == [
            ("all/cut.ttnn", "error", True),
            ("all/deep/good.ttnn", "pass", False),
        ]
        assert (outcome.code, len(json.loads(outcome.out))) == (1, 2)


def test_only_what_was_asked_for_is_written(cli, folder):
    for words in (["read"], ["read", "--section", "version"], ["check"], ["diff", "m.mlir"]):
        assert cli(*words, "m.mlir").code == 0
    for words in (["read", "--result-file"], ["check", "--result-file"], ["unpack", "-o"]):
        assert "is also an input" in cli(*words, "./m.mlir", "m.mlir").err
    assert [(path.name, path.read_text()) for path in folder.iterdir()] == [("m.mlir", MODULE)]


def test_unpack_then_pack(cli, heavy):
    assert json.loads(cli("unpack", heavy, "-o", "h.json", "--json").out) == {
        "written": ["h.json", "h.json.goldens.safetensors"]
    }
    assert cli("pack", "h.json", "-o", "again.ttnn").code == 0
    assert cli("diff", heavy, "again.ttnn", "--exit-code").out == "No differences\n"


def test_a_descriptor_has_nothing_to_unpack(cli):
    cli("query", "-o", "card.ttsys")
    assert "no TTNN module to unpack" in cli("unpack", "card.ttsys", "-o", "x.mlir").err
    assert "1 x blackhole" in cli("read", "card.ttsys").out


def test_check(cli, folder):
    (folder / "bad.mlir").write_text(MODULE.replace('softmax"(%0)', 'softmax"(%arg0)'))
    outcome = cli("check", "bad.mlir")
    assert (outcome.code, outcome.out.splitlines()) == (
        1,
        [
            "bad.mlir: 1 problem",
            "  lifetimes  main, op 2, %3 = ttnn.softmax(%arg0)  softmax",
            "             %arg0 is used after op 1 deallocated it",
        ],
    )
    cli("query", "--system", "n150", "-o", "n150.ttsys")
    assert [cli("check", MLP, "--system-desc", name).code for name in ("p150", "n150.ttsys", ".")] == [0, 1, 1]


def test_diff(cli, folder):
    (folder / "b.mlir").write_text(MODULE.replace("dimension = -1", "dimension = 0"))
    outcome = cli("diff", "m.mlir", "b.mlir")
    assert outcome.out == "In main:\n~    2  %3 = ttnn.softmax(%2)  dimension: -1 -> 0  softmax\n1 changed\n"
    assert (outcome.code, cli("diff", "m.mlir", "b.mlir", "--exit-code").code) == (0, 1)
    assert json.loads(cli("diff", "m.mlir", "b.mlir", "--json").out)["changes"][0]["details"] == ["dimension: -1 -> 0"]


def test_the_kernels_of_a_metal_binary(cli, shared):
    out = cli("read", shared / "corpus/public/metal-2024-09.ttm", "--kernels").out
    assert out.startswith("// multiply, op 1, kernel 0\n#include <cstdint>\n")


def test_a_tensor_file_is_described(cli):
    write_tensors("w.tensorbin", [[np.zeros((4, 8), np.float32), np.ones((4, 8), np.float32)]])
    assert "Each shard  float32[4, 8] row_major dram\n  Shards      2 on a mesh of" in cli("read", "w.tensorbin").out
    assert "open it with `ttbin.load_tensor`" in cli("unpack", "w.tensorbin", "-o", "w.mlir").err


def test_a_cpu_library_is_listed_and_saved(cli, shared, folder):
    file = shared / "corpus/public/groupnorm-dylib-2026-05.ttnn"
    assert "CPU code  library 0: x86_64" in cli("read", file).out
    assert "cpu_hoisted_const_eval_68e0ee1a_helper" in cli("read", file, "--cpu", "--save-cpu-library", "a.so").out
    assert (folder / "a.so").read_bytes().startswith(b"\x7fELF")


def test_a_fused_activation_is_listed_without_the_other_attributes(cli):
    listing = cli("read", ROOT / "docs/tutorial/model.ttnn", "--ops").out
    assert "rsqrt" in listing and "force=" not in listing


def test_so_is_one_inside_a_config(cli, tmp_path):
    config = "#ttnn.conv2d_config<activation = <op_type = relu6>, deallocate_activation = true>"
    (tmp_path / "m.mlir").write_text(f"""
        func.func @f(%x: tensor<2xf32>) {{
          %0 = "ttnn.conv2d"(%x) <{{conv2d_config = {config}}}> : (tensor<2xf32>) -> tensor<2xf32>
          return
        }}""")
    listing = cli("read", tmp_path / "m.mlir", "--ops").out
    assert "relu6" in listing and "deallocate" not in listing
