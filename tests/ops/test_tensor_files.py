import pytest

import ttbin
from tests.meshes import assert_equal, main_of, shards
from ttbin.formats.tensorbin.writing import write_tensorbin

(X,) = shards(1, 3, 5)


def copying(source, target, mesh=(1, 1), dump="dump_tensor"):
    """Dumps x to one file, then returns what another holds."""
    builder, main, x = main_of(X, mesh=mesh)
    main.add(dump, x, file_path=target)
    main.returns(main.op("load_tensor", main.device, file_path=source, result=x.type))
    return builder.build()


@pytest.mark.checks("ttnn.dump_tensor", "ttnn.load_tensor", "debug.dump", against="a round trip through the file")
@pytest.mark.parametrize(("mesh", "x"), [((1, 1), X), ((2, 2), [X, -X, X, X + 1]), ((1, 3), [X, X[:2], X[:0]])])
@pytest.mark.parametrize("dump", ["dump_tensor", "debug.dump"])
def test_a_dump_keeps_every_shard_and_is_seen_by_a_later_load(tmp_path, mesh, x, dump):
    assert_equal(ttbin.run(copying("a/x.tensorbin", "a/x.tensorbin", mesh, dump), [x], tensor_dir=tmp_path), [x])
    assert_equal(ttbin.load_tensor(tmp_path / "a/x.tensorbin"), x)


def test_uneven_shards_are_loaded_with_their_own_shapes(tmp_path):
    write_tensorbin(tmp_path / "in.tensorbin", uneven := [X, X[:, :1]])
    assert_equal(ttbin.run(copying("in.tensorbin", "out.tensorbin", (1, 2)), [X], tensor_dir=tmp_path), [uneven])


def test_a_link_that_is_made_after_the_first_run_is_not_followed(tmp_path):
    (folder := tmp_path / "tensors").mkdir()
    with ttbin.Session(copying("x.tensorbin", "x.tensorbin"), tensor_dir=folder) as session:
        session.run([X])
        (folder / "x.tensorbin").unlink()
        (folder / "x.tensorbin").symlink_to(tmp_path / "outside.tensorbin")
        with pytest.raises(ttbin.Error, match="leads away"):
            session.run([X])
    assert list(tmp_path.iterdir()) == [folder]


def test_files_are_read_and_written_on_every_run(tmp_path):
    with ttbin.Session(copying("in.tensorbin", "/elsewhere/out.tensorbin"), tensor_dir=tmp_path) as session:
        resident = session.put(X)
        for values in (X + 1, X + 2):
            write_tensorbin(tmp_path / "in.tensorbin", values)
            assert_equal(session.run([resident]), [values])
            (tmp_path / "out.tensorbin").unlink()


def test_no_file_is_reached_without_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ttbin.Error, match=r"dump_tensor.*--tensor-dir"):
        ttbin.run(copying("x.tensorbin", "x.tensorbin"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("x.tensorbin", "../x.tensorbin", "leads away"),
        ("x.tensorbin", "link/x.tensorbin", "leads away"),
        ("link/x.tensorbin", "x.tensorbin", "leads away"),
        ("x.tensorbin", "/a/../../x.tensorbin\0.tensorbin", "null"),
        ("x.tensorbin", "notes.txt", "does not end in .tensorbin"),
        ("/a/x.tensorbin", "/b/x.tensorbin", "would be the same file"),
        ("missing.tensorbin", "x.tensorbin", "load_tensor.*missing.tensorbin"),
        ("small.tensorbin", "x.tensorbin", r"holds 1 of \[2, 5\], but the binary declares 1 of float32\[3, 5\]"),
    ],
)
def test_what_cannot_be_reached_is_refused_before_anything_is_written(tmp_path, source, target, message):
    (folder := tmp_path / "tensors").mkdir()
    (folder / "link").symlink_to(tmp_path)
    write_tensorbin(folder / "small.tensorbin", X[:2])
    with pytest.raises(ttbin.Error, match=message):
        ttbin.run(copying(source, target), tensor_dir=folder)
    assert sorted(path.name for path in (*tmp_path.iterdir(), *folder.iterdir())) == [
        "link",
        "small.tensorbin",
        "tensors",
    ]
