import numpy as np
import pytest

import ttbin
from tests.meshes import assert_equal, main_of, run_on_mesh, shards
from tests.programs import one_op, spec
from ttbin.kernels.graph import Matmul, in_dependency_order
from ttbin.runtime.options import Options
from ttbin.runtime.plan import Plan, Supply

AXES = [((1, 2), 1), ((2, 4), 0), ((2, 4), 1), ((3, 2), 0), ((8, 4), 0), ((8, 4), 1)]
REDUCTIONS = {"sum": np.sum, "mean": np.mean, "max": np.max, "min": np.min, "prod": np.prod}
REDUCTIONS |= {name: lambda x, axis, name=name: getattr(np, name)(x, axis, ddof=1) for name in ("std", "var")}


def each_device(mesh, axis, inputs, function):
    """`function(the shards along the axis, this device's place among them)`."""
    grid = np.stack(inputs).reshape(*mesh, *inputs[0].shape)
    return [function(grid[row] if axis else grid[:, column], (row, column)[axis]) for row, column in np.ndindex(mesh)]


@pytest.mark.checks("ttnn.all_gather", "ttnn.mesh_partition", against="NumPy")
@pytest.mark.parametrize(("mesh", "axis"), AXES)
def test_gather_and_partition(mesh, axis):
    x = shards(mesh[0] * mesh[1], 3, 24)
    gathered = each_device(mesh, axis, x, lambda line, _: np.concatenate(line, -1))
    assert_equal(
        run_on_mesh("ttnn.all_gather", mesh, [x], [gathered], all_gather_dim=-1, cluster_axis=axis), [gathered]
    )
    parts = each_device(mesh, axis, x, lambda line, place: np.split(line[place], len(line), 1)[place])
    assert_equal(run_on_mesh("ttnn.mesh_partition", mesh, [x], [parts], dim=1, cluster_axis=axis), [parts])


def test_without_an_axis_the_whole_mesh_takes_part():
    (x,) = shards(1, 16, 3)
    assert_equal(run_on_mesh("ttnn.mesh_partition", (2, 4), [x], [x[:2]], dim=0), [np.split(x, 8)])
    assert_equal(run_on_mesh("ttnn.all_gather", (2, 4), [np.split(x, 8)], [x], dim=0), [[x] * 8])


@pytest.mark.checks("ttnn.all_reduce", "ttnn.all_reduce_async", "ttnn.reduce_scatter", against="NumPy")
@pytest.mark.parametrize("kind", REDUCTIONS)
@pytest.mark.parametrize(("mesh", "axis"), AXES[1:3])
def test_every_reduce_type(mesh, axis, kind):
    x, how = shards(8, 3, 24), {"reduce_type": kind, "cluster_axis": axis}
    whole = each_device(mesh, axis, x, lambda line, _: REDUCTIONS[kind](line, 0))
    for name in ("ttnn.all_reduce", "ttnn.all_reduce_async"):
        np.testing.assert_allclose(run_on_mesh(name, mesh, [x], [whole], **how)[0], whole, rtol=1e-6)
    parts = each_device(mesh, axis, whole, lambda line, place: np.split(line[place], len(line), 1)[place])
    got = run_on_mesh("ttnn.reduce_scatter", mesh, [x], [parts], scatter_dim=1, **how)[0]
    np.testing.assert_allclose(got, parts, rtol=1e-6)


def test_copies_are_summed_once_for_each_device_and_integers_stay_exact():
    x = np.array([2**24 + 1, -7], np.int32)
    assert_equal(run_on_mesh("ttnn.all_reduce", (8, 4), [x], [x], reduce_type="sum", cluster_axis=0), [[x * 8] * 32])


def test_an_uneven_scatter_is_gathered_whole():
    x = shards(4, 10, 3)
    builder, main, value = main_of(x, mesh=(1, 4))
    part = main.op("reduce_scatter", value, reduce_type="sum", scatter_dim=0, cluster_axis=1, result=spec((3, 3)))
    whole = main.op("all_gather", main.op("neg", part), all_gather_dim=0, cluster_axis=1, result=spec((10, 3)))
    main.returns(part, whole)
    assert_equal(ttbin.run(builder.build(), [x]), [np.split(sum(x), [3, 6, 9]), [-sum(x)] * 4])


@pytest.mark.checks("ttnn.point_to_point", against="NumPy")
def test_point_to_point_writes_its_destination():
    x, y = shards(6, 5), shards(6, 5, dtype=np.float32)[::-1]
    builder, main, source, destination = main_of(x, y, mesh=(2, 3))
    main.op("point_to_point", source, destination, sender_coord=(1, 2), receiver_coord=(0, 1), result=source.type)
    main.returns(source, destination)
    assert_equal(ttbin.run(builder.build(), [x, y]), [x, [y[0], x[5], *y[2:]]])


@pytest.mark.checks("ttnn.collective_permute", against="NumPy")
def test_a_permutation_leaves_zeros_where_nothing_arrives():
    x = shards(3, 5)
    builder, main, value = main_of(x, mesh=(1, 3))
    pairs = np.array([[0, 1], [1, 2]])
    main.returns(main.op("collective_permute", value, main.device, source_target_pairs=pairs, result=value.type))
    assert_equal(ttbin.run(builder.build(), [x]), [[x[0] * 0, x[0], x[1]]])


@pytest.mark.checks(
    "ttnn.create_global_semaphore",
    "ttnn.reset_global_semaphore",
    "ttnn.allocate_moe_compute_semaphore",
    against="values pass unchanged",
)
def test_semaphores_pass_through_calls():
    x = shards(2, 5)
    builder, main, value = main_of(x, mesh=(1, 2))
    for name in ("create_global_semaphore", "allocate_moe_compute_semaphore"):
        semaphore = main.op(name, main.device, initial_value=0, result="global_semaphore")
        main.add("reset_global_semaphore", semaphore, value=1)
    main.returns(value)
    assert_equal(ttbin.run(builder.build(), [x]), [x])


@pytest.mark.parametrize(("sharing", "products"), [((0,), 1 + 1), ((0, 1, 2, 3) * 2, 4 + 1), (tuple(range(8)), 8 + 2)])
def test_devices_that_hold_the_same_compute_once(sharing, products):
    builder, main, x = main_of(np.ones((4, 4), np.float32), mesh=(2, 4))
    total = main.op("all_reduce", main.op("matmul", x, x), reduce_type="sum", cluster_axis=1)
    main.returns(main.op("matmul", total, total))
    binary = builder.build()
    plan = Plan(binary, binary.programs[0], Options(), [Supply(sharing=sharing, shapes=((4, 4),) * len(set(sharing)))])
    nodes = in_dependency_order([shard.node for shard in plan.outputs[0].shards], lambda node: node.sources)
    assert sum(isinstance(node, Matmul) for node in nodes) == products


@pytest.mark.parametrize(
    ("name", "attributes", "message"),
    [
        ("all_reduce", {"reduce_type": "invalid", "cluster_axis": 1}, "no reduce type 'invalid'"),
        ("all_reduce", {"reduce_type": "sum", "cluster_axis": 2}, "axes 0 and 1, not 2"),
        ("all_reduce", {"cluster_axis": 1}, "lacks the attribute reduce_type"),
        ("all_gather", {"all_gather_dim": 0, "cluster_axis": 1}, r"shape \[8\], but the binary declares \[4\]"),
        ("point_to_point", {"sender_coord": (0, 0), "receiver_coord": (0, 2)}, r"1x2 mesh has no device at \[0, 2\]"),
    ],
)
def test_nonsense_is_named(name, attributes, message):
    with pytest.raises(ttbin.Error, match=f"test.ttnn: ttnn.{name} at loc.*{message}"):
        ttbin.run(one_op(f"ttnn.{name}", [spec([4])], [spec([4])], (1, 2), **attributes))
