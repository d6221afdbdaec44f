from contextlib import suppress

import pytest

import ttbin
from ttbin.files import all_or_none, atomic_write, make_folder


def write(path, content=b"new"):
    with atomic_write(path) as stream:
        stream.write(content)


def test_files_appear_together(tmp_path):
    with all_or_none():
        write(make_folder(tmp_path / "folder") / "a")
        with suppress(TypeError):
            write(tmp_path / "failed", None)
        assert not (tmp_path / "folder/a").exists()
    assert {path.name for path in tmp_path.rglob("*")} == {"folder", "a"}


def test_a_failure_leaves_what_was_there(tmp_path):
    write(make_folder(tmp_path / "kept") / "a", b"old")
    with pytest.raises(KeyboardInterrupt), all_or_none():
        write(make_folder(tmp_path / "kept") / "a")
        write(make_folder(tmp_path / "kept/new/deeper") / "b")
        raise KeyboardInterrupt
    assert {path.name for path in tmp_path.rglob("*")} == {"kept", "a"}
    assert (tmp_path / "kept/a").read_bytes() == b"old"


def test_a_link_and_the_mode_stay(tmp_path):
    (tmp_path / "file").touch(0o600)
    (tmp_path / "link").symlink_to("file")
    write(tmp_path / "link")
    assert (tmp_path / "file").read_bytes() == b"new" and (tmp_path / "file").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", [".", "/dev/null", "missing/a", "x" * 300])
def test_what_cannot_be_a_file(tmp_path, name):
    with pytest.raises(ttbin.Error, match="cannot write"):
        write(tmp_path / name)
    assert list(tmp_path.iterdir()) == []
