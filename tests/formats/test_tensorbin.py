import json
import random
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from tests.paths import SHARED
from ttbin.errors import Error
from ttbin.formats.flat import open_root
from ttbin.formats.tensorbin.header import SCHEMA, TYPES, is_tensorbin, read_header
from ttbin.formats.tensorbin.reading import read_tensorbin
from ttbin.formats.tensorbin.writing import write_tensorbin
from ttbin.model.tensor import NUMBERED_DTYPES, TILE, DType, TensorSpec
from ttbin.tensors.dtypes import numpy_dtype

FILES = Path(__file__).parent / "tensorbin_files"
CASES = [
    pytest.param(folder, case, id=f"{folder.name}-{case['name']}")
    for folder in (FILES, SHARED / "oracle/tensorbin")
    if folder.is_dir()
    for case in json.loads((folder / "cases.json").read_text())["cases"]
]


def as_list(tensor):
    return tensor if isinstance(tensor, list) else [tensor]


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_ttnns_files_have_their_recorded_values(folder, case):
    recorded, tensor = load_file(folder / case["file"]), read_tensorbin(folder / case["tensorbin"])
    assert is_tensorbin((folder / case["tensorbin"]).read_bytes())
    assert isinstance(tensor, list) == ("mesh_shape" in case["kwargs"])
    for shard, output in zip(as_list(tensor), case["outputs"], strict=True):
        expected = recorded[output["key"]].astype(numpy_dtype(DType(output["dtype"])))
        assert (list(shard.shape), shard.dtype, shard.flags.writeable) == (output["shape"], expected.dtype, True)
        assert shard.tobytes() == expected.tobytes()


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_writing_gives_ttnns_specs_and_bytes(folder, case, tmp_path):
    theirs, path = (folder / case["tensorbin"]).read_bytes(), tmp_path / "out.tensorbin"
    header = read_header(theirs, "theirs")
    write_tensorbin(path, read_tensorbin(folder / case["tensorbin"]), header.spec, header.mesh_shape)
    ours = path.read_bytes()
    written = read_header(ours, "ours")
    assert (written.spec, written.alignment, written.mesh_shape) == (header.spec, header.alignment, header.mesh_shape)
    assert len({shard.offset for shard in written.shards}) == len({shard.offset for shard in header.shards})
    for shard, output in zip(written.shards, case["outputs"], strict=True):
        assert (shard.offset % 64, shard.size) == (0, output["data_bytes"])
        same = ours[shard.offset :][: shard.size] == theirs[output["data_offset"] :][: shard.size]
        assert same == ("pad_value" not in case["kwargs"])


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(
    shapes=st.lists(st.lists(st.integers(0, 35), max_size=3).map(tuple), min_size=1, max_size=3),
    dtype=st.sampled_from(list(map(DType, NUMBERED_DTYPES))),
    tile=st.sampled_from([None, TILE, (16, 16), (1, 32)]),
    copies=st.integers(1, 2),
)
def test_shards_of_any_shapes_come_back(shapes, dtype, tile, copies, tmp_path_factory):
    path, generator = tmp_path_factory.getbasetemp() / "x.tensorbin", np.random.default_rng(0)
    shards = [generator.integers(0, 8, shape).astype(numpy_dtype(dtype)) for shape in shapes] * copies
    spec = TensorSpec(shapes[0], dtype, tile or (TILE if dtype.is_block else None))
    write_tensorbin(path, shards, spec, (copies, len(shapes)))
    back = as_list(read_tensorbin(path))
    for ours, given_shard in zip(back, shards, strict=True):
        np.testing.assert_array_equal(ours, given_shard, strict=True)
    assert back[-1] is back[len(shapes) - 1]


def test_an_uneven_shard_has_no_buffer_that_ttnn_would_misread(tmp_path):
    write_tensorbin(tmp_path / "x", [np.ones(3, np.float32), np.ones(2, np.float32)])
    shards = open_root((tmp_path / "x").read_bytes()[8:], SCHEMA, "x")["shards"]
    assert ["buffer" in shard for shard in shards] == [True, False]


def test_the_most_dimensions_that_numpy_has(tmp_path):
    write_tensorbin(tmp_path / "x", values := np.arange(6, dtype=np.int32).reshape(2, *[1] * 62, 3))
    np.testing.assert_array_equal(read_tensorbin(tmp_path / "x"), values, strict=True)


def test_transposed_tiles():
    values = read_tensorbin(FILES / "iota_transposed_tiles.tensorbin")
    np.testing.assert_array_equal(values, np.arange(32 * 64).reshape(32, 64))


def test_public_files_open(shared):
    assert read_tensorbin(shared / "corpus/public/tensor-a.tensorbin").shape == (10, 10)
    assert [shard.shape for shard in read_tensorbin(shared / "corpus/public/tensor-b.tensorbin")] == [
        (128, 1, 3, 3)
    ] * 2


def test_the_schema_has_upstreams_slots(shared):
    upstream = json.loads((shared / "formats/tensorbin-layouts.json").read_text())["versions"][-1]["set"]
    for name, theirs in upstream.items():
        if ours := TYPES.get(name.rpartition(".")[2]):
            for kind in ("table", "struct", "union"):
                names = [field[0] for field in ours.get(kind, ())]
                theirs_named = [field[0] for field in theirs.get(kind, ())]
                assert names[: len(theirs_named)] == theirs_named[: len(names)]
            assert ours.get("base") == theirs.get("base")


@pytest.mark.parametrize(
    ("values", "stored"),
    [
        (np.array([1.5, np.nan], np.float16), "float32"),
        (np.array([[-3, 7]], np.int64), "int32"),
        (np.array([2**31], np.int64), "uint32"),
        (np.array([True, False]), "uint8"),
        (np.zeros((0, 3), np.float32), "float32"),
        (np.arange(6, dtype=">i4").reshape(2, 3).T, "int32"),
    ],
)
def test_other_types_are_stored_without_loss(values, stored, tmp_path):
    write_tensorbin(tmp_path / "x", values)
    back = read_tensorbin(tmp_path / "x")
    assert back.dtype == stored
    np.testing.assert_array_equal(back, values)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((np.array([0.1]),), "no type that holds these float64"),
        ((np.array([2**40]),), "no type that holds these int64"),
        ((np.zeros(2, np.float32), TensorSpec((3,), DType.FLOAT32)), "its spec is float32"),
        (([np.zeros(2, np.float32)] * 3, None, (2, 2)), "do not fill a 2x2 mesh"),
        ((np.zeros(2, np.float32), TensorSpec((2,), DType.BFLOAT8_B)), "must be tiled"),
    ],
)
def test_what_the_format_cannot_hold_is_refused(arguments, message, tmp_path):
    with pytest.raises(Error, match=message):
        write_tensorbin(tmp_path / "x", *arguments)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["bf16_rm_4x6_mesh2x2_mixed", "bf16_rm_6x40_width", "bf16_tile_20x20_pad"])
def test_damage_gives_values_or_an_error(name, tmp_path):
    data, generator = (FILES / f"{name}.tensorbin").read_bytes(), random.Random(0)
    for length in (0, 5, 100, len(data) - 1):
        (tmp_path / "cut").write_bytes(data[:length])
        with pytest.raises(Error, match="cut short"):
            read_tensorbin(tmp_path / "cut")
    refused = 0
    for place in range(8 + int.from_bytes(data[:8], "little")):
        (tmp_path / "x").write_bytes(data[:place] + bytes([generator.choice([0, 1, 127, 255])]) + data[place + 1 :])
        try:
            read_tensorbin(tmp_path / "x")
        except Error:
            refused += 1
    assert refused > 100
