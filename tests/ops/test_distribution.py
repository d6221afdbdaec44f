from dataclasses import replace

import numpy as np
import pytest

import ttbin
from tests.meshes import assert_equal, function_of, main_of, run_on_mesh, shards
from tests.programs import spec
from ttbin.model.attributes import Record

(X,) = shards(1, 8, 12)
BLOCKS = [block for rows in np.split(X, 2) for block in np.split(rows, 4, 1)]


def mapper(dimensions, override=None):
    placements = [{"type": "replicate"} if dim is None else {"type": "shard", "dim": dim} for dim in dimensions]
    fields = {"placements": tuple(Record("placement", each) for each in placements)}
    return Record("mesh_mapper_config", fields | ({"mesh_shape_override": override} if override else {}))


def composer(dimensions, override=None):
    return Record(
        "mesh_composer_config", {"dims": dimensions} | ({"mesh_shape_override": override} if override else {})
    )


@pytest.mark.checks("ttnn.distribute_tensor", against="NumPy")
@pytest.mark.parametrize(
    ("dimensions", "override", "expected"),
    [
        ((0, 1), None, BLOCKS),
        ((None, -1), None, np.split(X, 4, 1) * 2),
        ((1, None), None, [half for half in np.split(X, 2, 1) for _ in range(4)]),
        ((0, 0), None, np.split(X, 8)),
        ((0,), (8,), np.split(X, 8)),
        ((None, 0), (4, 2), np.split(X, 2) * 4),
        ((0, None), (2, 1), [X[:4], *[X[:4] * 0] * 3, X[4:], *[X[:4] * 0] * 3]),
    ],
)
def test_distribute(dimensions, override, expected):
    got = run_on_mesh("ttnn.distribute_tensor", (2, 4), [X], [expected], mapper_config=mapper(dimensions, override))
    assert_equal(got, [expected])


@pytest.mark.checks("ttnn.aggregate_tensor", against="NumPy")
@pytest.mark.parametrize(
    ("dimensions", "override", "expected"),
    [((0, 1), None, X), ((0, 1), (2, 1), X[:, :3]), ((0, 1), (1, 4), X[:4]), ((0,), (8,), np.concatenate(BLOCKS))],
)
def test_aggregate(dimensions, override, expected):
    config = composer(dimensions, override)
    assert_equal(run_on_mesh("ttnn.aggregate_tensor", (2, 4), [BLOCKS], [expected], composer_config=config), [expected])


@pytest.mark.parametrize(("rows", "cuts"), [(7, [2, 4, 6]), (5, [2, 4, 5])])
def test_uneven_shards_compute_and_join_again(rows, cuts, tmp_path):
    x, w = X[:rows], X.T.copy()
    builder, main, whole, weight = main_of(x, w, mesh=(1, 4))
    part = main.op("distribute_tensor", whole, main.device, mapper_config=mapper((None, 0)), result=spec((2, 12)))
    y = main.op("relu", main.op("matmul", part, weight))
    main.returns(
        y, main.op("aggregate_tensor", y, main.device, composer_config=composer((1, 0)), result=spec((rows, 8)))
    )
    expected = [np.split(np.maximum(x @ w, 0), cuts), np.maximum(x @ w, 0)]
    assert_equal(ttbin.run(builder.build(), [x, w], expect=expected, save_outputs=tmp_path / "y.npz"), expected)
    with np.load(tmp_path / "y.npz") as saved:
        assert_equal([saved[f"0.{device}"] for device in range(4)], expected[0])


@pytest.mark.checks("ttnn.mesh_shard", against="NumPy")
@pytest.mark.parametrize(
    ("kind", "how", "parts"),
    [
        ("devices", {"shard_shape": (2, 4), "shard_dims": (0, 1)}, BLOCKS),
        ("devices", {"shard_shape": (2, 4)}, BLOCKS),
        ("devices", {"shard_shape": (8, 1)}, np.split(X, 8)),
        ("devices", {"shard_shape": (1, 4), "shard_dims": (-1, 1)}, np.split(X, 4, 1) * 2),
        ("identity", {"shard_shape": (2, 4), "shard_dims": (0, 1)}, BLOCKS),
        ("replicate", {"shard_shape": (1,), "shard_dims": (-1,)}, [X] * 8),
        ("maximal", {"shard_shape": (1,), "shard_dims": (-1,)}, [X] * 8),
    ],
)
def test_mesh_shard_in_both_directions(kind, how, parts):
    for direction, given, expected in (("full_to_shard", X, parts), ("shard_to_full", parts, X)):
        got = run_on_mesh(
            "ttnn.mesh_shard", (2, 4), [given], [expected], shard_direction=direction, shard_type=kind, **how
        )
        assert_equal(got, [expected])


def test_an_identity_input_may_come_already_split():
    builder, main, whole = main_of(X, mesh=(2, 4))
    cached, inner = function_of(builder, "cached", whole)
    how = {"shard_direction": "full_to_shard", "shard_type": "identity", "shard_shape": (2, 4), "shard_dims": (0, 1)}
    cached.returns(cached.op("mesh_shard", inner, cached.device, result=spec((4, 3)), **how))
    main.returns(*main.call(cached, whole, cached=True))
    with ttbin.Session(builder.build()) as session:
        for given in (X, BLOCKS, session.put(BLOCKS)):
            assert_equal(session.run([given]), [BLOCKS])


def on_submesh(shape, offset):
    builder, main, x = main_of(np.ones(3, np.float32), mesh=(8, 4))
    main.op("get_device", mesh_shape=shape, mesh_offset=offset, result="device")
    main.returns(main.op("all_reduce", x, reduce_type="sum", cluster_axis=0))
    return builder.build()


def test_a_program_runs_on_the_submesh_that_it_names():
    x = shards(4, 3)
    assert_equal(ttbin.run(on_submesh((2, 2), (6, 1)), [x]), [[x[0] + x[2], x[1] + x[3]] * 2])


def test_a_mesh_that_cannot_be_is_refused():
    with pytest.raises(ttbin.Error, match=r"asks for 2x2 devices at \(7, 1\), but the mesh is 8x4"):
        ttbin.run(on_submesh((2, 2), (7, 1)))
    with pytest.raises(ttbin.Error, match="past the limit of 256"):
        ttbin.run(replace(on_submesh((1000, 1000), (0, 0)), mesh_shape=(1000, 1000)))


def test_a_snippet_has_the_mesh_that_its_shapes_imply_and_finds_its_device(tmp_path):
    (tmp_path / "snippet.mlir").write_text("""
        func.func @f(%device: !ttnn.device, %x: tensor<2xf32>) -> tensor<6xf32> {
          %0 = "ttnn.all_gather"(%x) <{all_gather_dim = 0, cluster_axis = 1}> : (tensor<2xf32>) -> tensor<6xf32>
          return %0 : tensor<6xf32>
        }""")
    x = shards(3, 2)
    assert_equal(ttbin.run(tmp_path / "snippet.mlir", [x]), [[np.concatenate(x)] * 3])
