import pytest

import ttbin
from ttbin.formats.beside import Beside

RECORD = '{\r\n"options": {"pcc": 0.95}, "device_ns": 5}'


def read(folder, content):
    (folder / "m.golden.json").write_bytes(content)
    return Beside.of(folder / "m.ttnn").read_record()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_record_as_editors_save_it(tmp_path, encoding):
    assert read(tmp_path, RECORD.encode(encoding)) == {"options": {"pcc": 0.95}, "device_ns": 5}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"options": {"ppc": 0.9}}', '"ppc" cannot be set in a file'),
        (b'{"options": {"pcc": 0.9}, "options": {}}', 'has the key "options" twice'),
        (b'{"options": {} // looser\n}', "golden.json:1:16: .* it cannot have comments"),
        (b'{"caf\xe9": 1}', "save it as UTF-8"),
        (b"[]", "expected an object"),
    ],
)
def test_a_bad_record_is_explained(tmp_path, content, message):
    with pytest.raises(ttbin.Error, match=message):
        read(tmp_path, content)


def test_a_binary_whose_name_leaves_no_room_for_goldens(tmp_path):
    beside = Beside.of(tmp_path / f"{'m' * 250}.ttnn")
    assert (beside.has_tensors, beside.read_record()) == (False, {})


@pytest.mark.parametrize("key", ["option", "Options"])
def test_misspelt_options_are_not_passed_over(tmp_path, key):
    (tmp_path / "m.golden.json").write_text(f'{{"{key}": {{"pcc": 0.9999}}}}')
    with pytest.raises(ttbin.Error, match=rf"m.golden.json.*{key}.*did you mean options"):
        Beside.of(tmp_path / "m.ttnn").read_record()
