from dataclasses import replace

import numpy as np
import pytest

import ttbin
from tests.meshes import main_of
from ttbin.formats.builder import tensor


def seeded(build, **options):
    """What a program gives for seeded inputs. `build` returns its outputs, which may be the inputs themselves."""
    builder = ttbin.Builder()
    main = builder.program()
    main.returns(*build(main))
    return [output.astype(np.float64) for output in ttbin.run(builder.build(), **options)]


def lookup(main):
    indices, table = main.input(tensor((1, 4000), "uint32")), main.input(tensor((50, 8)))
    return indices, table, main.op("embedding", main.op("reshape", indices, shape=(4, 1000)), table)


def test_indices_cover_their_table_and_stay_in_it():
    assert set(seeded(lookup)[0].ravel()) == set(range(50))
    assert seeded(lookup, init="arange")[0].ravel().tolist() == [number % 50 for number in range(4000)]


def test_a_coordinate_stays_within_the_clamp_that_guards_it():
    def build(main):
        rows, table = main.input(tensor((1, 400), "int32")), main.input(tensor((50, 8)))
        return rows, main.op("embedding", main.op("clamp_scalar", rows, min=0, max=9, result=rows.type), table)

    assert set(seeded(build)[0].ravel()) == set(range(10))


@pytest.mark.parametrize("options", [{"seed": 0}, {"seed": 1}, {"init": "zeros"}, {"init": "arange"}])
def test_the_bounds_of_a_slice_give_its_declared_shape(options):
    def build(main):
        x, ends, begins = main.input(tensor((9, 20))), *(main.input(tensor((2,), "int32")) for _ in range(2))
        bounds = [main.op("typecast", each, result=tensor((2,), "uint32")) for each in (begins, ends)]
        return x, begins, main.op("slice_dynamic", x, *bounds, step=(1, 3), result=tensor((4, 5)))

    x, begins, part = seeded(build, **options)
    row, column = begins.astype(int)
    np.testing.assert_array_equal(part, x[row:, column::3][:4, :5])


def test_a_variance_is_positive_and_what_is_squared_need_not_be():
    def build(main):
        variance, epsilon, x = (main.input(tensor((1000,))) for _ in range(3))
        roots = [main.op("rsqrt", main.op("add", variance, epsilon)), main.op("sqrt", main.op("multiply", x, x))]
        return variance, x, *roots

    variance, x, *roots = seeded(build)
    assert variance.min() > 0 > x.min()
    assert np.isfinite(roots).all()


def test_a_deep_model_keeps_its_scale():
    def build(main):
        x, *weights = [main.input(tensor(shape)) for shape in [(8, 384)] + [(384, 384)] * 40]
        for weight in weights:
            x = main.op("matmul", x, weight)
        return [x]

    assert 0.3 < seeded(build)[0].std() < 3


def test_a_seed_gives_the_same_inputs_again():
    first, again, other = (seeded(lookup, seed=seed)[1] for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (first != other).mean() > 0.9


@pytest.mark.parametrize(
    ("whole", "split", "copies"),
    [
        ((4, 6), None, [0] * 8),
        ((4, 24), None, [0, 1, 2, 3] * 2),
        ((8, 6), None, [0] * 4 + [4] * 4),
        ((8, 24), None, list(range(8))),
        ((4, 6), "0=1,-", [0] * 4 + [4] * 4),
    ],
)
def test_devices_differ_where_the_file_or_a_rule_says_that_an_input_is_split(whole, split, copies):
    builder, main, x = main_of(np.zeros((4, 6), np.float32), mesh=(2, 4))
    main.returns(x)
    binary = builder.build()
    program = replace(binary.programs[0], input_attributes=({"ttcore.local_shape": tensor(whole)},))
    held = [shard.tobytes() for shard in ttbin.run(replace(binary, programs=(program,)), split=split)[0]]
    assert list(map(held.index, held)) == copies


@pytest.mark.parametrize(("init", "value"), [("zeros", 0), (" Ones", 1)])
def test_constant_inputs(init, value):
    assert all((output == value).all() for output in seeded(lookup, init=init))
