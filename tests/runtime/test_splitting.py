import json

import numpy as np
import pytest

import ttbin
from tests.meshes import assert_equal, main_of, shards
from ttbin.runtime.splitting import Splitter

(X,), (W,) = shards(1, 6, 5), shards(1, 5, 8)


@pytest.fixture(scope="module")
def builder():
    """Rows of X go down the mesh, and columns of W across it."""
    builder, main, x, w = main_of(X[:3], W[:, :2], mesh=(2, 4))
    main.returns(main.op("matmul", x, w), x)
    return builder


@pytest.mark.parametrize(
    "split", [{0: (0, None), 1: (None, -1)}, ["0=0,-", "1=-,1"], ["ALL=0,None", " 1 = - , 1 "], ["0-1=-,1", "0=0,-"]]
)
def test_whole_tensors_split_and_join(builder, split):
    assert_equal(ttbin.run(builder.build(), [X, W], split=split, join={0: (0, 1), 1: (0, None)}), [X @ W, X])


def test_an_uneven_split(builder):
    x, w = X[:5], W[:, :7]
    assert_equal(ttbin.run(builder.build(), [x, w], split=["0=0,-", "1=-,1"], join=["0=0,1", "1=0,-"]), [x @ w, x])


def test_uneven_shards_may_come_as_a_list_or_from_a_file(builder, tmp_path):
    x, w = X[:5], W[:, :7]
    xs, ws = [x[:3].copy()] * 4 + [x[3:].copy()] * 4, [each.copy() for each in np.split(w, [2, 4, 6], 1)] * 2
    expected = [[a @ b for a, b in zip(xs, ws, strict=True)], xs]
    with ttbin.Session(builder.build(), save_outputs=tmp_path / "y.tensorbin") as session:
        assert_equal(session.run([xs, ws]), expected)
        assert_equal([ttbin.load_tensor(tmp_path / f"y.{number}.tensorbin") for number in (0, 1)], expected)
        (tmp_path / "y.1.tensorbin").rename(tmp_path / "x.tensorbin")
        assert_equal(session.run([ttbin.load_tensor(tmp_path / "x.tensorbin"), session.put(ws)]), expected)
        with pytest.raises(ttbin.Error, match=r"input 0 has a shard of the shape \[4, 5\], which does not fit"):
            session.run([[*xs[:7], X[:4]], ws])


def test_one_dimension_goes_over_all_devices():
    builder, main, x = main_of(W[:, :1], mesh=(2, 4))
    main.returns(x)
    assert_equal(ttbin.run(builder.build(), [W], split="0=1"), [np.split(W, 8, 1)])


def test_resident_inputs_are_split_and_never_stale(builder):
    with ttbin.Session(builder.build(), split=["0=0,-", "1=-,1"], join="0=0,1") as session:
        for w in (W, -W):
            resident = session.put(w)
            for x in (X, X + 1):
                assert_equal(session.run([x, resident])[0], x @ w)


def test_joining_never_drops_a_shard(builder):
    with pytest.raises(ttbin.Error, match="cannot join output 0: device 1 holds no copy"):
        ttbin.run(builder.build(), [X, W], split=["0=0,-", "1=-,1"], join="0=0,-")


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("0", "each rule must be POSITION=DIM"),
        ("0=x", "each rule must be"),
        ({0: 1.5}, "each rule must be"),
        (7, "each rule must be"),
        ("2=0", "names the input '2', but the program has 2"),
        ("0=2", r"input 0 is float32\[3, 5\], with no dimension 2"),
        ("0=0,1,1", "has 3 dimensions"),
        ("0=1,-", r"input 0 of main: \[6, 5\] splits into \[6, 3\], but must into float32\[3, 5\]"),
    ],
)
def test_a_wrong_rule_is_named(builder, split, message):
    with pytest.raises(ttbin.Error, match=message):
        ttbin.run(builder.build(), [X, W], split=split)


def test_the_command_line(builder, cli, tmp_path):
    builder.save(tmp_path / "m.ttnn")
    np.savez(tmp_path / "in.npz", X, W)
    words = "run", tmp_path / "m.ttnn", "--inputs", tmp_path / "in.npz", "--split", "0=0,-", "1=-,1", "--join", "0=0,1"
    outcome = cli(*words, "--save-outputs", tmp_path / "out.npz", "--json")
    assert [(each["shape"], each["devices"]) for each in json.loads(outcome.out)["outputs"]] == [
        ([6, 8], 1),
        ([3, 5], 8),
    ]
    with np.load(tmp_path / "out.npz") as saved:
        assert_equal([saved[key] for key in ("0", "1.3", "1.4")], [X @ W, X[:3], X[3:]])


def test_equal_arrays_are_computed_once_until_they_differ(builder):
    binary, zeros = builder.build(), np.zeros((3, 5), np.float32)
    splitter = Splitter(binary, binary.programs[0], None, None)
    differing = [zeros.copy() for _ in range(8)]
    differing[5][2, 4] = -0.0
    for given, distinct in (([zeros.copy() for _ in range(8)], 1), (differing, 2), ([-zeros for _ in range(8)], 2)):
        shared, _ = splitter.inputs([given, W[:, :2]])
        assert len(set(map(id, shared))) == distinct
        assert [each.tobytes() for each in shared] == [each.tobytes() for each in given]
