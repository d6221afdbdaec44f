import json
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ttbin
from tests.formats.mlir.test_values import ATTRIBUTES
from tests.paths import SAMPLES
from tests.texts import CALLS, MODULE, read, with_attribute
from ttbin.analysis.check import check_file
from ttbin.formats.json_form import print_json_form, to_json
from ttbin.formats.mlir.printer import print_module
from ttbin.formats.unpacked import read_unpacked, unpack
from ttbin.model.attributes import Dense
from ttbin.model.binary import Golden
from ttbin.model.tensor import DType

VALUES = np.arange(6, dtype=np.float32).reshape(2, 3)
GOLDENS = (
    Golden("input_0", 0, Dense((2, 3), DType.FLOAT32, VALUES.tobytes())),
    Golden('loc("a/b")', 1, Dense((2,), DType.UINT16, b"\1\0\2\0")),
    Golden("odd@device7", 0, Dense((), DType.INT32, b"\5\0\0\0")),
)
both_forms = pytest.mark.parametrize("name", ["m.mlir", "m.json"])


@pytest.fixture
def whole():
    return replace(read(CALLS), goldens=GOLDENS, cpu_libraries={0: b"\x7fELF and so on"})


def same(a, b):
    return replace(a, name="") == replace(b, name="")


@both_forms
@pytest.mark.parametrize("sample", ["convnet", "mesh", "sharded"])
def test_a_binary_comes_back(tmp_path, sample, name):
    binary = ttbin.load(SAMPLES / f"{sample}.ttnn")
    assert unpack(binary, tmp_path / name) == list(tmp_path.iterdir())
    assert same(read_unpacked(tmp_path / name), binary)


@both_forms
def test_libraries_and_goldens_go_beside_the_text(tmp_path, whole, name):
    written = unpack(whole, tmp_path / name)
    assert [path.name for path in written] == [name, f"{name}.cpu0.so", f"{name}.goldens.safetensors"]
    assert np.array_equal(load_file(written[2])["input_0"], VALUES)
    again = read_unpacked(written[0])
    assert same(again, whole)
    assert "ttbin." not in print_module(again)


@both_forms
@pytest.mark.parametrize("lost", [1, 2])
def test_a_lost_file_stops_packing_but_not_reading(tmp_path, whole, name, lost):
    written = unpack(whole, tmp_path / name)
    written[lost].unlink()
    assert ttbin.load(written[0]).programs == whole.programs
    assert any(written[lost].name in problem.message for problem in check_file(written[0]).problems)
    with pytest.raises(ttbin.Error, match=f"needs {written[lost].name} beside it"):
        read_unpacked(written[0])


def test_cpu_calls_with_no_library_cannot_be_packed(tmp_path):
    (tmp_path / "dump.mlir").write_text(CALLS)
    with pytest.raises(ttbin.Error, match="names no CPU library"):
        read_unpacked(tmp_path / "dump.mlir")


def test_goldens_can_be_replaced_with_the_safetensors_library(tmp_path, whole):
    text, _, goldens = unpack(whole, tmp_path / "m.mlir")
    save_file({"output_0@device2": VALUES}, goldens)
    assert ttbin.load(text).goldens == (Golden("output_0", 2, GOLDENS[0].value),)
    goldens.write_bytes(goldens.read_bytes()[:-1])
    with pytest.raises(ttbin.Error, match="as safetensors: it is damaged"):
        ttbin.load(text)


def test_a_text_cannot_name_a_file_elsewhere(tmp_path, whole):
    (tmp_path / "inner").mkdir()
    text, library, _ = unpack(whole, tmp_path / "m.mlir")
    (tmp_path / "inner/m.mlir").write_text(text.read_text().replace(library.name, f"../{library.name}"))
    with pytest.raises(ttbin.Error, match="must be the name of a file beside it"):
        ttbin.load(tmp_path / "inner/m.mlir")


def test_nothing_is_replaced_if_one_file_cannot_be_written(tmp_path, whole):
    (tmp_path / "m.mlir").write_text("old")
    (tmp_path / "m.mlir.goldens.safetensors").mkdir()
    with pytest.raises(ttbin.Error, match="cannot write"):
        unpack(whole, tmp_path / "m.mlir")
    assert ((tmp_path / "m.mlir").read_text(), len(list(tmp_path.iterdir()))) == ("old", 2)


@pytest.mark.parametrize("text", [*ATTRIBUTES, "0x7FC00000 : f32"])
def test_json_keeps_each_attribute_and_its_spelling(text):
    binary = read(with_attribute(text))
    form = print_json_form(binary)
    json.loads(form, parse_constant=pytest.fail)
    assert print_module(read(form)) == print_module(binary)


def edited(change):
    data = to_json(read(MODULE))
    change(data["programs"][0])
    return read(json.dumps(data), "m.json")


def test_json_can_be_edited_with_any_ids():
    def insert(main):
        result = {"id": 100, "type": main["inputs"][0]["type"]}
        main["ops"].append({"name": "ttnn.leaky_relu", "operands": [3], "results": [result]})
        main["ops"][-1]["attributes"] = {"parameter": 0.1}
        main["outputs"] = [{"id": 100}]

    (main,) = edited(insert).programs
    assert (main.outputs[0].id, main.ops[-1].attributes) == (4, {"parameter": float(np.float32(0.1))})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda main: main["ops"][0].update(operands=[9]), r"ops\[0\].operands\[0\]: the id 9 is not defined"),
        (lambda main: main["ops"][0].update(atributes={}), r'ops\[0\]: "atributes" is not one of'),
        (lambda main: main["ops"][0].pop("name"), r'ops\[0\]: "name" is missing'),
        (lambda main: main["inputs"][1].update(id=0), r"inputs\[1\]: the id 0 is defined twice"),
        (lambda main: main["inputs"][0]["type"].update(dtype="half"), "type.dtype: expected one of float32"),
        (lambda main: main["inputs"][0]["type"].update(shape=[1.5]), r"shape\[0\]: expected an integer"),
        (lambda main: main["inputs"][0]["type"].update(tile=[0, 32]), "a tile cannot be empty"),
        (lambda main: main["ops"][0].update(attributes={"scale": 10**400}), "scale: this integer does not fit"),
        (lambda main: main["ops"][0].update(attributes={"a": {"b": 1}}), "has one of the keys record, float, dtype"),
    ],
)
def test_bad_json_is_refused_with_its_path(change, message):
    with pytest.raises(ttbin.Error, match=rf"m.json: \$.programs\[0\].*{message}"):
        edited(change)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b'{"programs": [', "x:1:15: this is not valid JSON"),
        (b'// mine\n{"ttbin": 1}', "x:1:1: this is not valid JSON at `// mine`: it cannot have comments"),
        (b'INFO done\n{"ttbin": 1}', "x:1:1: this is not valid JSON at `INFO done`"),
        (b'{"ttbin": 1, "programs": [], "programs": []}', 'has the key "programs" twice'),
        (b'{"ttbin": 1, "programs": [], "mesh_shape": [0, 2]}', "mesh_shape: a mesh has at least one row"),
        (b'{"programs": []}', "is JSON, but not what `ttbin unpack` writes"),
        (b"\x7fELF\2\1\1\0", "It is an ELF"),
        (b"ML\xefR\0", "MLIR bytecode"),
        (MODULE.encode("utf-16"), "UTF-16 text: save it as UTF-8"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\0" * 8 + b"WHAT", "bytes 8 to 11, which name the kind, are b'WHAT'"),
        ((SAMPLES / "mlp.inputs.safetensors").read_bytes(), "a safetensors file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_of_another_kind_is_named(tmp_path, content, message):
    (tmp_path / "x").write_bytes(content)
    with pytest.raises(ttbin.Error, match=message):
        ttbin.load(tmp_path / "x")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("  ", "\t").replace("\n", " \n").rstrip(),
    ],
    ids=["bom", "crlf", "cr", "tabs and spaces"],
)
def test_either_form_reads_the_same_however_it_was_saved(save):
    binary = read(MODULE)
    assert read(save(MODULE)) == binary == read(save(print_json_form(binary)))


def test_a_log_of_json_lines_around_a_module_is_not_json():
    assert read(f'{{"level": "info"}}\n{MODULE}{{"ttbin": "done"}}') == read(MODULE)


def test_half_a_character_in_json_can_be_written_again(tmp_path):
    binary = edited(lambda main: main["ops"][0].update(location='loc("a\ud800")'))
    assert 'loc("a?")' in unpack(binary, tmp_path / "m.mlir")[0].read_text()


def test_the_kind_is_told_by_content(tmp_path):
    (tmp_path / "a.ttnn").write_text(MODULE)
    (tmp_path / "b.mlir").write_bytes((SAMPLES / "mlp.ttnn").read_bytes())
    assert [ttbin.load(tmp_path / name).origin.format for name in ("a.ttnn", "b.mlir")] == ["mlir", "ttnn"]


def test_the_whole_corpus_opens_passes_its_checks_and_unpacks(shared, tmp_path):
    files = sorted(path for path in (shared / "corpus").rglob("*") if path.suffix in (".ttnn", ".ttm", ".ttsys"))
    assert len(files) > 200
    for path in files:
        assert check_file(path).problems == (), path
        if path.suffix == ".ttnn":
            binary = ttbin.load(path)
            for name in ("m.mlir", "m.json")[: 1 + (len(binary.text) < 100_000)]:
                assert same(read_unpacked(unpack(binary, tmp_path / name)[0]), binary), path
