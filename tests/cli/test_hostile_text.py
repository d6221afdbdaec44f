"""Every string of these files, and their own names, tries to become something other than text."""

import csv
import json
import re
import subprocess
import sys
import unicodedata
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

import ttbin
from tests.paths import SAMPLES
from ttbin.formats.builder import tensor
from ttbin.formats.ttnn.writing import write_ttnn
from ttbin.formats.unpacked import unpack
from ttbin.model.attributes import Record

HOSTILE = "=1+1/../../../out\x1b]0;t\x07\x1b[2J\x9b2J\r\u202e\u2066\u200f[/red]</script><b>&\"'\nFORGED\n"
STEM = HOSTILE.replace("/", "")
ONE_LINE = HOSTILE.replace("\n", "")  # for what is shown as a text of many lines
OWN_STYLES = re.compile(r"\x1b\[(0|1|2|31|32|33)m")


def runnable():
    """Its goldens are wrong, so that its ops are named in complaints."""
    builder = ttbin.Builder()
    constants = builder.program(f"{HOSTILE}constants")
    constants.returns(constants.op("neg", constants.input(tensor([32, 32])), location=f"{HOSTILE}neg"))
    main = builder.program(HOSTILE)
    x, w = main.input(tensor([32, 32]), HOSTILE), main.input(tensor([32, 32]), f"{HOSTILE}w", kind="parameter")
    (negated,) = main.call(constants, w, cached=True)
    main.returns(main.op("exp", main.op("matmul", x, negated, location=HOSTILE), location=f"{HOSTILE}exp"))
    for key in ("input_0", "input_1", "output_0", HOSTILE, f"{HOSTILE}of no op"):
        builder.golden(key, np.linspace(0, 1, 1024, dtype=np.float32).reshape(32, 32))
    return builder.build()


def unrunnable():
    """It also has the strings that a run would refuse."""
    binary = runnable()
    attributes = {HOSTILE: HOSTILE, "one_line": ONE_LINE, "kernel": Record("kernel", {"source": ONE_LINE})}

    def spoiled(program):
        *ops, last = program.ops
        kinds = tuple({**each, "ttcore.argument_type": HOSTILE} for each in program.input_attributes)
        last = replace(last, name=HOSTILE, attributes=attributes, location=HOSTILE)
        return replace(program, ops=(*ops, last), input_attributes=kinds)

    programs = tuple(map(spoiled, binary.programs))
    return replace(binary, programs=programs, goldens=(), module=replace(binary.module, name=HOSTILE))


def overwritten(sample, *names):
    """A compiler's own strings, replaced in the bytes of a real file."""
    data = (SAMPLES / sample).read_bytes()
    for name in names:
        assert name in data
        data = data.replace(name, b"\x1b[2J\nFORGED\n\r".ljust(len(name), b"x")[: len(name)])
    return data


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    names = {"runs": "ttnn", "odd": "json", "arch": "json", "library": "ttnn", "capture": "ttlm", "stamps": "ttnn"}
    paths = {kind: folder / f"{STEM}{kind}.{suffix}" for kind, suffix in names.items()}
    binary = replace(runnable(), goldens=())
    chips = tuple(replace(chip, arch=HOSTILE) for chip in binary.system.chips)
    write_ttnn(runnable(), paths["runs"])
    unpack(unrunnable(), paths["odd"])
    unpack(replace(binary, system=replace(binary.system, chips=chips)), paths["arch"])
    paths["library"].write_bytes(overwritten("hoisted.ttnn", b"malloc", b"34cebf6f"))
    paths["capture"].write_bytes(overwritten("matmul.ttlm", b"compute/eltwise_sfpu"))
    paths["stamps"].write_bytes(overwritten("mlp.ttnn", ttbin.load(SAMPLES / "mlp.ttnn").origin.schema_hash.encode()))
    return paths


def assert_is_text(text):
    assert not [char for char in text if unicodedata.category(char) in ("Cc", "Cf") and char != "\n"], text
    assert not re.search(r"(?m)^FORGED", text), text


@pytest.fixture
def in_terminal(cli, monkeypatch, tmp_path):
    """Runs a command in a folder from which HOSTILE would lead out, and checks all that it prints."""
    home = tmp_path / "a/b/c/d/home"
    home.mkdir(parents=True)
    monkeypatch.chdir(home)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("ttbin.cli.progress._QUIET_SECONDS", 1e9)  # the bar has escape codes of its own

    def run(*words):
        for stream in (sys.stdout, sys.stderr):
            monkeypatch.setattr(stream, "isatty", lambda: True)
        outcome = cli(*words)
        assert_is_text(OWN_STYLES.sub("", outcome.out + outcome.err))
        return outcome

    yield run
    assert all(path.is_relative_to(home) or home.is_relative_to(path) for path in tmp_path.rglob("*"))


COMMANDS = [
    *(f"read {view}" for view in ("", "--ops", "-a", "--size", "--cpu", "--kernels", "--program nothing")),
    *(f"read --section {name}" for name in ("version", "mlir", "inputs", "op_stats")),
    "check",
    "check --system n150",
    f"diff {SAMPLES / 'layer.ttnn'}",
    "run",
    "run --capture x.ttlm --disable-golden",
    "accuracy --ops",
    "extract --ops 0:2 -o x.ttnn",
    "memory --ops",
    "perf",
    "perf --ops",
    "report -o x.html",
    "unpack -o x.mlir",
    "unpack -o x.json",
    "pack -o x.ttnn",
    "hoist --op all -o x.ttnn",
    "query",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_in_the_terminal_and_in_json(in_terminal, files, command):
    name, *options = command.split()
    for path in files.values():
        in_terminal(name, path, *options)
    json.loads(in_terminal(name, files["runs"], *options, "--json").out)


def test_the_files_open_and_their_text_is_shown(in_terminal, files):
    assert [kind for kind, path in files.items() if in_terminal("read", path, "-a").code] == ["arch"]  # no such chip
    outcome = in_terminal("run", files["runs"])
    assert outcome.code == 42 and r"\x1b[2J\x9b2J" in outcome.out and "[/red]" in outcome.out


def test_in_a_suite_and_its_files(in_terminal, files):
    reports = "--junit", "j.xml", "--log-file", "log", "--result-file", "r.json"
    in_terminal("run", *files.values(), *reports, "--save-artifacts", "--save-golden-tensors")
    assert [each["file_path"] for each in json.loads(Path("r.json").read_text())] == list(map(str, files.values()))
    assert len(ElementTree.parse("j.xml").findall("testsuite/testcase")) == len(files)
    assert_is_text(Path("log").read_bytes().decode())
    assert list(Path("ttrt-artifacts").rglob("*out*_golden.pt"))


def test_in_the_names_of_saved_ops(in_terminal, files):
    in_terminal("run", files["runs"], "--save-ops", "ops")
    names = [path.name for path in Path("ops").iterdir()]
    assert any("out" in name for name in names) and all(name.isprintable() for name in names)


def test_in_a_csv_and_back(in_terminal, files):
    for kind in ("odd", "capture", "runs"):
        assert in_terminal("perf", files[kind], "--csv", "x.csv", "--trace", "x.json").code == 0
        json.loads(Path("x.json").read_text())
        with Path("x.csv").open(newline="", encoding="utf-8") as stream:
            heading, *rows = csv.reader(stream)
        cells = [cell for row in rows for cell in row]
        assert cells and all(cell.isprintable() and not cell.lstrip().startswith(tuple("=+-@")) for cell in cells)
    with Path("x.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows([heading, *([HOSTILE, *row[1:]] for row in rows)])
    assert "FORGED" in in_terminal("perf", "--against", "x.csv", "--ops").out


@pytest.mark.parametrize("kind", ["runs", "odd"])
def test_in_a_page(in_terminal, files, kind):
    assert in_terminal("report", files[kind], "-o", "x.html").code == 0
    page = Path("x.html").read_text(encoding="utf-8")
    assert page.count("</script>") == 2 and "<b>" not in page
    content = re.search(r'application/json">(.*?)</script>', page)[1]
    assert "[/red]" in content
    assert_is_text(json.dumps(json.loads(content), ensure_ascii=False))


def test_in_pytest(files, tmp_path):
    (tmp_path / "model.ttnn").write_bytes(files["runs"].read_bytes())
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    printed = subprocess.run(command, cwd=tmp_path, capture_output=True).stdout.decode()
    assert "1 failed" in printed and "[/red]" in printed
    assert_is_text(printed)
