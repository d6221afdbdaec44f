import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file

from tests.paths import SHARED
from ttbin.errors import Error
from ttbin.model.cores import CoreCoord, CoreRange, CoreRangeSet
from ttbin.model.metal import Sharding
from ttbin.model.tensor import TILE, BufferType, DType, MemoryConfig, MemoryLayout, ShardSpec, TensorSpec
from ttbin.tensors.dtypes import numpy_dtype
from ttbin.tensors.pages import from_pages, paging, to_pages
from ttbin.tensors.rounding import Rounding, round_to
from ttbin.tensors.shards import buffer_config, locate_pages
from ttbin.tensors.tiles import tile_bytes

FOLDERS = [folder for folder in (Path(__file__).parent / "recorded", SHARED / "oracle/formats") if folder.is_dir()]
CASES = [
    pytest.param(folder, case, id=f"{folder.name}-{case['name']}")
    for folder in FOLDERS
    for case in json.loads((folder / "cases.json").read_text())["cases"]
]
seeded = settings(derandomize=True, deadline=None, max_examples=150, database=None)


def bits(values):
    return values.astype(np.float32).view(np.uint32)


@pytest.mark.parametrize(("folder", "case"), CASES)
def test_conversions_give_the_recorded_bits(folder, case):
    tensors = load_file(folder / case["file"])
    values, (output,) = tensors[case["inputs"][0]["key"]], case["outputs"]
    rounding = Rounding.TYPECAST if case["op"] == "ttnn.typecast" else Rounding.HOST
    spec = TensorSpec(values.shape, DType(output["dtype"]), TILE)
    expected = bits(tensors[output["key"]])
    np.testing.assert_array_equal(bits(round_to(values, spec.dtype, rounding)), expected)
    if "packed_key" in output:
        packed = tensors[output["packed_key"]].reshape(-1)
        np.testing.assert_array_equal(to_pages(values, spec, rounding), packed)
        np.testing.assert_array_equal(bits(from_pages(packed, spec)), expected)


def test_the_packer_rounds_ties_away_and_blocks_twice():
    tie = np.array([1 + 2**-8, -1 - 2**-8], np.float32)
    assert round_to(tie, DType.BFLOAT16, Rounding.PACKER).tolist() == [1 + 2**-7, -1 - 2**-7]
    assert round_to(tie, DType.BFLOAT16, Rounding.TYPECAST).tolist() == [1, -1]
    # Beside 127 the step is 1. 32.25 becomes 32.5 at 7 bits, and that becomes 33.
    block = np.array([127, 32.25], np.float32)
    assert round_to(block, DType.BFLOAT8_B, Rounding.PACKER).tolist() == [127, 33]
    assert round_to(block, DType.BFLOAT8_B, Rounding.TYPECAST).tolist() == [127, 32]


def test_five_bit_exponents_saturate():
    assert round_to(np.array([1e9, -96e3], np.float32), DType.BFLOAT8_A).tolist() == [127 * 1024, -94 * 1024]


@pytest.mark.parametrize(
    ("dtype", "tile", "size"),
    [("bfloat8_b", TILE, 1088), ("bfloat4_b", TILE, 576), ("bfloat2_b", TILE, 320), ("bfloat8_b", (1, 32), 48)],
)
def test_tile_sizes(dtype, tile, size):
    assert tile_bytes(DType(dtype), tile) == size


@seeded
@given(
    shape=st.lists(st.integers(0, 40), max_size=3).map(tuple),
    dtype=st.sampled_from(DType),
    tile=st.sampled_from([None, TILE, (16, 32), (32, 16), (16, 16), (8, 32), (1, 32)]),
    rounding=st.sampled_from(Rounding),
)
def test_pages_hold_the_rounded_values(shape, dtype, tile, rounding):
    spec = TensorSpec(shape, dtype, tile or (TILE if dtype.is_block else None))
    values = np.random.default_rng(0).uniform(-100 * dtype.is_float, 100, shape).astype(np.float32)
    data = to_pages(values, spec, rounding)
    restored = from_pages(data, spec)
    assert data.size == paging(spec).size
    assert (restored.shape, restored.dtype) == (shape, numpy_dtype(dtype))
    np.testing.assert_array_equal(restored, round_to(values, dtype, rounding))
    np.testing.assert_array_equal(to_pages(restored, spec), data)


def sharded(shape, shard_shape, cores, layout):
    grid = CoreRangeSet((CoreRange(CoreCoord(0, 0), CoreCoord(cores - 1, 0)),))
    return TensorSpec(shape, DType.INT32, None, MemoryConfig(BufferType.L1, layout, ShardSpec(grid, shard_shape)))


@seeded
@given(st.integers(1, 20), st.integers(1, 20), st.integers(1, 8), st.integers(1, 8), st.integers(1, 9))
def test_each_core_holds_its_rectangles(height, width, shard_height, shard_width, cores):
    spec = sharded((height, width), (shard_height, shard_width), cores, MemoryLayout.BLOCK_SHARDED)
    values = np.arange(1, height * width + 1, dtype=np.int32).reshape(height, width)
    plan = buffer_config(spec).sharding
    memory = np.zeros((cores, plan.pages_per_core, shard_width), np.int32)
    memory[locate_pages(plan)] = to_pages(values, spec).view(np.int32).reshape(-1, shard_width)
    corners = [(top, left) for top in range(0, height, shard_height) for left in range(0, width, shard_width)]
    for index, (top, left) in enumerate(corners):
        expected = values[top : top + shard_height, left : left + shard_width]
        held = memory[index % cores, index // cores * shard_height :]
        np.testing.assert_array_equal(held[: expected.shape[0], : expected.shape[1]], expected)


@seeded
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(1, 5)), min_size=1, max_size=4), st.integers(1, 9))
def test_nd_shards_are_dealt_to_the_cores_in_turn(axes, cores):
    pages, shard = zip(*axes, strict=True)
    core, place = (each.reshape(pages) for each in locate_pages(Sharding(CoreRangeSet.filling(cores, 3), pages, shard)))
    for index, corner in enumerate(itertools.product(*(range(0, whole, step) for whole, step in axes))):
        part = tuple(slice(start, start + step) for start, step in zip(corner, shard, strict=True))
        expected = (np.arange(math.prod(shard)) + index // cores * math.prod(shard)).reshape(shard)
        assert (core[part] == index % cores).all()
        np.testing.assert_array_equal(place[part], expected[tuple(map(slice, place[part].shape))])


@seeded
@given(st.integers(1, 3), st.integers(1, 3), st.sampled_from([TILE, (16, 32), (32, 16), (16, 16), (8, 32), (1, 32)]))
def test_elements_lie_tile_by_tile_and_face_by_face(down, across, tile):
    values = np.arange(down * across * math.prod(tile), dtype=np.int32).reshape(down * tile[0], across * tile[1])

    def order(at):
        (tile_row, row), (tile_column, column) = map(divmod, at, tile)
        return tile_row, tile_column, row // 16, column // 16, row, column

    expected = [values[at] for at in sorted(np.ndindex(values.shape), key=order)]
    assert to_pages(values, TensorSpec(values.shape, DType.INT32, tile)).view(np.int32).tolist() == expected


def test_nd_shards_cut_outer_axes():
    core, place = locate_pages(buffer_config(sharded((4, 2, 8), (2, 1, 8), 2, MemoryLayout.ND_SHARDED)).sharding)
    assert core.tolist() == [0, 1] * 4
    assert place.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


def test_an_empty_shard_is_refused():
    with pytest.raises(Error, match="cannot be cut"):
        buffer_config(sharded((4, 8), (0, 8), 2, MemoryLayout.HEIGHT_SHARDED))
