"""An op that is lowered once for all devices must give each the bits that it gets on one chip."""

import numpy as np
import pytest

import ttbin
from tests.meshes import assert_equal, main_of, shards
from tests.ops.test_recorded import CASES, TENSORS, attribute
from tests.programs import one_op, spec_of
from ttbin.kernels import fusion

# One op for each kind of node, and for what mixes them.
OPS = ("matmul", "linear", "conv2d", "sum", "cumsum", "embedding", "gather", "scatter", "pad", "concat", "sort")
CHOSEN = {case["op"]: case for case in CASES if case["op"].removeprefix("ttnn.") in OPS}


def check_against_one_chip(case, split):
    given, results = ([TENSORS[key] for key in case[part]] for part in ("operands", "results"))
    types = [list(map(spec_of, side)) for side in (given, results)]
    attributes = {name: attribute(value) for name, value in case["attributes"].items()}
    stacks = [np.stack([np.roll(x, device * (at in split)) for device in range(3)]) for at, x in enumerate(given)]
    with ttbin.Session(one_op(case["op"], *types, **attributes)) as chip:
        expected = [chip.run([stack[device, ...] for stack in stacks]) for device in range(3)]
    inputs = [[stack[device, ...] for device in range(3)] for stack in stacks]
    got = ttbin.run(one_op(case["op"], *types, (1, 3), **attributes), inputs)
    assert_equal(got, [list(each) for each in zip(*expected, strict=True)])


@pytest.mark.parametrize("case", CHOSEN.values(), ids=CHOSEN)
def test_each_device_gets_the_bits_of_one_chip(case):
    for split in ({0}, {1}, {0, 1, 2}) if case["operands"][1:] else ({0},):
        check_against_one_chip(case, split)


def test_a_product_is_planned_once_however_its_shards_come(monkeypatch):
    packed, pack = [], fusion.pack
    monkeypatch.setattr(fusion, "pack", lambda *arguments: packed.append(1) or pack(*arguments))
    (x,), (w,) = shards(1, 4, 6), shards(1, 6, 16)
    builder, main, left, right = main_of(x, w[:, :2], mesh=(2, 4))
    main.returns(main.op("matmul", left, main.op("relu", right)))
    views = np.split(w, 8, 1)
    copies = list(map(np.array, views))
    for given in (lambda _: w, lambda _: views, lambda _: copies, lambda session: session.put(copies)):
        packed.clear()
        with ttbin.Session(builder.build(), split="1=1") as session:
            assert_equal(session.run([x, given(session)]), [np.split(x @ np.maximum(w, 0), 8, 1)])
        assert len(packed) == 1


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0], [0, 2, 1, 3], [1, 0, 2, 3], [0, 1, 1, 2]])
@pytest.mark.parametrize("dtype", ["f4", "f8", ">i2"])
def test_views_of_one_array_keep_their_order(order, dtype):
    (whole,) = shards(1, 4, 12, dtype=dtype)
    builder, main, x = main_of(np.zeros((4, 3), np.float32), mesh=(1, 4))
    main.returns(main.op("neg", x))
    with ttbin.Session(builder.build()) as session:
        for views in (np.split(whole, 4, 1), np.split(whole[::-1, ::-1], 4, 1), list(whole.reshape(4, 4, 3))):
            given = [views[place] for place in order]
            assert_equal(session.run([given]), [[-each.astype(np.float32) for each in given]])
