import numpy as np
import pytest

import ttbin
from tests.meshes import assert_equal, main_of, shards
from tests.programs import spec
from ttbin.model.tensor import BufferType, DType, MemoryConfig, TensorSpec

ON_HOST = TensorSpec((3,), DType.FLOAT32, None, MemoryConfig(BufferType.SYSTEM_MEMORY))


def device(main, shape, offset):
    return main.op("get_device", mesh_shape=shape, mesh_offset=offset, result="device")


def stages(second, through_the_host=True):
    """Sums x over the top row's first two devices, then adds that to the sum of y over another submesh's rows."""
    builder, main, y = main_of(np.ones(3, np.float32), mesh=(4, 4))
    x = main.input(ON_HOST)
    first = main.op("to_device", x, device(main, (1, 2), (0, 0)), result=spec((3,)))
    total = passed = main.op("all_reduce", first, reduce_type="sum", cluster_axis=1)
    if through_the_host:
        passed = main.op("from_device", total, result=ON_HOST)
    passed = main.op("to_device", passed, device(main, *second), result=spec((3,)))
    main.returns(total, main.op("add", passed, main.op("all_reduce", y, reduce_type="sum", cluster_axis=0)))
    return builder.build()


def test_each_op_runs_on_the_submesh_that_its_tensors_are_on():
    x, y = shards(2, 3), shards(6, 3)
    columns = [sum(x) + sum(y[column::2]) for column in (0, 1)]
    assert_equal(ttbin.run(stages(((3, 2), (1, 2))), [y, x]), [[sum(x)] * 2, columns * 3])
    whole = ttbin.run(stages(((3, 2), (1, 2))), [y, np.concatenate(x)], split="1=0", join=["0=-", "1=-,0"])
    assert_equal(whole, [sum(x), np.concatenate(columns)])


def test_what_cannot_cross_between_submeshes_is_named():
    with pytest.raises(ttbin.Error, match=r"to_device is on both 1x2 devices at \(0, 0\) and 2x2 devices at \(2, 2\)"):
        ttbin.run(stages(((2, 2), (2, 2)), through_the_host=False))
    with pytest.raises(ttbin.Error, match="input 0 is a list of 2 arrays, but the program runs on 4 devices"):
        ttbin.run(stages(((2, 2), (2, 2))), [shards(2, 3)] * 2)
    with pytest.raises(ttbin.Error, match="not captured or looked into"):
        ttbin.run(stages(((2, 2), (2, 2))), on_op=print)


@pytest.mark.parametrize(("offset", "overflows"), [((0, 2), False), ((0, 1), True)])
def test_a_device_holds_the_tensors_of_every_submesh_that_it_is_in(offset, overflows):
    builder, main = main_of(mesh=(1, 4))
    over_half = spec((1 << 15, 1 << 16))  # 8 GiB, of a Wormhole's 12
    main.returns(
        *(main.op("ones", device(main, (1, 2), at), shape=over_half.shape, result=over_half) for at in ((0, 0), offset))
    )
    if overflows:
        with pytest.raises(ttbin.Error, match=r"on device 1, ttnn\.ones"):
            ttbin.Session(builder.build(), enforce_memory=True)
    else:
        assert ttbin.Session(builder.build(), enforce_memory=True).program.name == "main"
