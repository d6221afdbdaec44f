import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import ttbin
from ttbin.formats.tensor_files import read_tensors, write_tensors
from ttbin.tensors.dtypes import BFLOAT16

TENSORS = [
    np.arange(6).reshape(2, 3).astype(BFLOAT16),
    np.array(7, np.int32),
    [np.full(2, n, np.float32) for n in (1, 2)],
]


@pytest.mark.parametrize(("name", "opener"), [("out.safetensors", load_file), ("out.NPZ", np.load)])
def test_other_readers_see_what_was_written(tmp_path, name, opener):
    write_tensors(tmp_path / name, TENSORS)
    stored = {key: array.tolist() for key, array in opener(tmp_path / name).items()}
    assert stored == {"0": [[0, 1, 2], [3, 4, 5]], "1": 7, "2.0": [1, 1], "2.1": [2, 2]}
    for actual, expected in zip(read_tensors([tmp_path / name]), TENSORS, strict=True):
        assert isinstance(actual, list) == isinstance(expected, list)
        np.testing.assert_array_equal(actual, expected)


def test_npy_takes_a_file_for_each_tensor(tmp_path):
    assert write_tensors(tmp_path / "one.npy", TENSORS[:1]) == [tmp_path / "one.npy"]
    files = write_tensors(tmp_path / "out.npy", TENSORS)
    assert [file.name for file in files] == ["out.0.npy", "out.1.npy", "out.2.0.npy", "out.2.1.npy"]
    assert np.load(files[0]).dtype == np.float32


def test_tensorbin_takes_a_file_for_each_tensor_with_all_its_shards(tmp_path):
    for file, expected in zip(write_tensors(tmp_path / "out.tensorbin", TENSORS), TENSORS, strict=True):
        np.testing.assert_array_equal(ttbin.load_tensor(file.rename(tmp_path / "unnamed")), expected, strict=True)


def test_keys_are_numbers_not_text(tmp_path):
    np.savez(tmp_path / "many.npz", *range(12))
    assert read_tensors([tmp_path / "many.npz"]) == list(range(12))


def test_the_programs_names_serve_as_keys(tmp_path):
    save_file({"bias": np.ones(1), "0": np.zeros(1)}, tmp_path / "in.safetensors")
    assert read_tensors([tmp_path / "in.safetensors"], ["x", "bias"]) == [0, 1]


def test_bfloat16_as_numpy_saves_it(tmp_path):
    np.save(tmp_path / "x.npy", TENSORS[0])
    assert read_tensors([tmp_path / "x.npy"])[0].tolist() == TENSORS[0].tolist()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (["0", "2"], "lacks tensor 1"),
        (["0.0", "0.2"], "for some device"),
        (["x", "y"], "key 'x'"),
        (["0", "00"], "twice"),
    ],
)
def test_bad_keys(tmp_path, keys, message):
    np.savez(tmp_path / "in.npz", **dict.fromkeys(keys, 1))
    with pytest.raises(ttbin.Error, match=message):
        read_tensors([tmp_path / "in.npz"])


def test_names_can_be_spread_over_files(tmp_path):
    np.savez(tmp_path / "weights.npz", bias=2, w=1)
    np.save(tmp_path / "x.npy", 0)
    files, names = [tmp_path / "weights.npz", tmp_path / "x.npy"], ["x", "w", "bias"]
    assert read_tensors(files, names) == read_tensors(files[::-1], names) == [0, 1, 2]
    with pytest.raises(ttbin.Error, match=r"weights.npz lacks tensor 0 \(x\)"):
        read_tensors(files[:1], names)
    with pytest.raises(ttbin.Error, match="has tensor 1, and so has a file before it"):
        read_tensors(files[:1] * 2, names)
    with pytest.raises(ttbin.Error, match=r"key 'bias'.*the program's names: x, w$"):
        read_tensors(files, names[:2])


def test_a_lone_tensor_may_have_any_key(tmp_path):
    save_file({"pixels": np.arange(3)}, tmp_path / "IN.SAFETENSORS")
    assert ttbin.load_tensor(tmp_path / "IN.SAFETENSORS").tolist() == [0, 1, 2]


def test_numpys_orders_of_axes_and_bytes(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray([[1, 2, 3], [4, 5, 6]], ">f8"))
    loaded = ttbin.load_tensor(tmp_path / "x.npy")
    assert (loaded.tolist(), loaded.dtype) == ([[1, 2, 3], [4, 5, 6]], np.float64)


@pytest.mark.parametrize("suffix", [".safetensors", ".npz", ".npy", ".tensorbin"])
def test_views_are_written_by_their_values(tmp_path, suffix):
    for view in (np.arange(6, dtype=np.int32).reshape(2, 3).T, np.broadcast_to(np.float32(3), (2, 2))):
        (file,) = write_tensors(tmp_path / f"out{suffix}", [view])
        np.testing.assert_array_equal(ttbin.load_tensor(file), view, strict=True)


def test_no_file_is_written_unless_all_are(tmp_path):
    (tmp_path / "out.1.npy").mkdir()
    with pytest.raises(ttbin.Error, match="cannot write"):
        write_tensors(tmp_path / "out.npy", TENSORS)
    assert not (tmp_path / "out.0.npy").exists()


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def zipped(name, content, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def described(dtype, shape, size):
    header = json.dumps({"0": {"dtype": dtype, "shape": shape, "data_offsets": [0, size]}}).encode()
    return len(header).to_bytes(8, "little") + header + bytes(size)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was opened",)


LZMA = zipped("0.npy", npy(np.arange(100)), zipfile.ZIP_LZMA)
UNREADABLE = {
    "empty": (b"", "it is empty"),
    "text": (b"1,2,3\n4,5,6\n", "it is not one of .safetensors"),
    "pickle": (pickle.dumps(Trap()), "opens no pickle"),
    "torch": (zipped("archive/data.pkl", pickle.dumps(Trap())), "opens no pickle"),
    "objects": (npy(np.array([Trap()])), "Object arrays"),
    "zipped objects": (zipped("0.npy", npy(np.array([Trap()]))), "Object arrays"),
    "pickle named npy": (zipped("0.npy", pickle.dumps(Trap())), "not real numbers"),
    "other zip": (zipped("notes.txt", ""), "a zip file with 'notes.txt'"),
    "cut zip": (zipped("0.npy", npy(np.arange(100)))[:200], "as npy or npz"),
    "damaged zip": (LZMA[:45] + bytes(range(200, 230)) + LZMA[75:], "as npy or npz"),
    "cut npy": (npy(np.arange(100))[:200], "as npy or npz"),
    "complex": (npy(np.ones(2, complex)), "complex128, not real numbers"),
    "cut safetensors": (described("F32", [4], 16)[:-1], "damaged"),
    "float8": (described("F8_E4M3", [4], 4), "F8_E4M3, which no program takes"),
    "empty but vast": (described("F32", [0, 2**63], 0), r"at most 2\^59 elements"),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_what_cannot_be_read_is_named_and_never_unpickled(tmp_path, kind):
    content, message = UNREADABLE[kind]
    (tmp_path / "x").write_bytes(content)
    with pytest.raises(ttbin.Error, match=message):
        read_tensors([tmp_path / "x"])


@pytest.mark.parametrize("name", ["missing", "."])
def test_what_is_not_a_file(tmp_path, name):
    with pytest.raises(ttbin.Error, match="cannot read"):
        read_tensors([tmp_path / name])
