import numpy as np
import pytest

import ttbin
from tests.meshes import function_of, main_of
from tests.ops.test_control import loop
from tests.programs import spec
from ttbin.model.attributes import Dense, Record
from ttbin.model.tensor import DType

X, RAW, MATRIX = (np.ones(shape, np.float32) for shape in ((1, 1, 16, 32), (32, 32, 3, 3), (1, 1, 288, 32)))


def convolve(program, x, *weights, layout="block_sharded", channels=32):
    sizes = {"batch_size": 1, "input_height": 4, "input_width": 4, "in_channels": channels, "out_channels": 32}
    window = {"kernel_size": (3, 3), "stride": (1, 1), "padding": (0, 0), "dilation": (1, 1), "groups": 1}
    config = Record("conv2d_config", {"shard_layout": layout})
    return program.op("conv2d", x, *weights, conv2d_config=config, result=spec((1, 1, 4, 32)), **sizes, **window)


def binary_of(build, *arrays):
    builder, main, *inputs = main_of(*arrays)
    main.returns(build(builder, main, *inputs))
    return builder.build()


def directly(builder, main, x, weight):
    return convolve(main, x, weight)


def converted_in_a_function(builder, main, x, weight):
    function, inner = function_of(builder, "convert", weight)
    function.returns(function.op("typecast", inner, result=spec(inner.shape, "bfloat16")))
    return convolve(main, x, *main.call(function, weight, cached=True))


def in_a_loop(builder, main, x, weight):
    start = main.op("zeros", main.device, shape=(1, 1, 4, 32), result=spec((1, 1, 4, 32)))
    body, _, *inner = function_of(builder, "body", start, x, weight)
    body.returns(convolve(body, *inner))
    return loop(main, body, [start], [x, weight], limit=2)[0]


@pytest.mark.parametrize("route", [directly, converted_in_a_function, in_a_loop])
def test_a_weight_is_read_only_if_the_program_prepared_it_or_it_is_seeded(route):
    def preparing(builder, main, x, raw):
        weight = main.op("prepare_conv2d_weights", raw, weights_format="OIHW", groups=1, result=spec(MATRIX.shape))
        return route(builder, main, x, weight)

    assert (ttbin.run(binary_of(preparing, X, RAW), [X, RAW])[0] == 288).all()
    with ttbin.Session(binary_of(route, X, MATRIX)) as session:
        assert session.run()[0].shape == (1, 1, 4, 32)
        with pytest.raises(ttbin.Error, match="input 1 was prepared by a device"):
            session.run([X, MATRIX])


def test_a_weight_prepared_for_height_sharding_is_read_if_its_channels_fill_tiles():
    def by_height(channels):
        return lambda builder, main, x, w: convolve(main, x, w, layout="height_sharded", channels=channels)

    assert (ttbin.run(binary_of(by_height(32), X, MATRIX), [X, MATRIX])[0] == 288).all()
    padded = MATRIX[:, :, :192]  # each row of the window has 48 values, padded to 64
    with pytest.raises(ttbin.Error, match="input 1 was prepared by a device"):
        ttbin.run(binary_of(by_height(16), X, padded), [X, padded])


def constant(builder, main, x, weight):
    value = Dense(MATRIX.shape, DType.FLOAT32, np.arange(MATRIX.size, dtype=np.float32).tobytes())
    return convolve(main, x, main.op("constant", main.device, value=value, result=weight.type))


def computed(builder, main, x, weight):
    return convolve(main, x, main.op("add", weight, weight))


def one_dimensional(builder, main, x, weight):
    sizes = {"batch_size": 1, "input_length": 16, "in_channels": 32, "out_channels": 32, "groups": 1}
    window = {"kernel_size": 9, "stride": 1, "padding": (0, 0), "dilation": 1}
    return main.op("conv1d", x, weight, result=spec((1, 8, 32)), **sizes, **window)


@pytest.mark.parametrize("build", [constant, computed, one_dimensional])
def test_no_other_way_lets_a_devices_weight_in(build):
    with pytest.raises(ttbin.Error, match=r"ttnn.conv\dd.* was prepared by a device"):
        ttbin.run(binary_of(build, X, MATRIX), [X, MATRIX])


def test_a_bias_that_may_be_padded_for_each_core_is_refused():
    arrays = [X, RAW, np.ones((1, 1, 1, 64), np.float32)]
    with pytest.raises(ttbin.Error, match="input 2 was prepared by a device"):
        ttbin.run(binary_of(lambda builder, main, *operands: convolve(main, *operands), *arrays), arrays)
