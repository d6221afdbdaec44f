import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ttbin.kernels.layout import Layout, compose, split
from ttbin.model.tensor import row_major_strides

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)


def addresses(layout):
    grids = np.indices([size for size, _ in layout.factors])
    return np.ravel(layout.offset + sum(grid * stride for grid, (_, stride) in zip(grids, layout.factors, strict=True)))


@st.composite
def views(draw, size):
    """A slice, permutation and broadcast of some reshaping of `size` elements."""
    shape = []
    while size > 1:
        shape.append(draw(st.sampled_from([n for n in range(2, size + 1) if size % n == 0])))
        size //= shape[-1]
    axes, offset = [(draw(st.sampled_from([1, 1, 2])), 0)], 0
    for length, stride in zip(shape, row_major_strides(shape), strict=True):
        taken = range(length)[
            draw(st.sampled_from([slice(None)] * 3 + [slice(1, None), slice(0, None, 2), slice(None, None, -1)]))
        ]
        axes.append((len(taken), stride * taken.step))
        offset += stride * taken.start
    return Layout.strided(*zip(*draw(st.permutations(axes)), strict=True), offset)


@seeded
@given(st.data(), st.sampled_from([12, 24, 36, 48]))
def test_a_composition_is_one_lookup_after_the_other(data, size):
    second = data.draw(views(size))
    first = data.draw(views(second.size))
    if composed := compose(first, second):
        np.testing.assert_array_equal(addresses(composed), addresses(second)[addresses(first)])


def test_splitting_heads_composes():
    columns = Layout.strided((8, 12), (36, 1), offset=12)
    heads = Layout.strided((3, 8, 4), (4, 12, 1))
    assert compose(heads, columns) == Layout(12, ((3, 4), (8, 36), (4, 1)))


@seeded
@given(st.data(), st.sampled_from([12, 24, 36]))
def test_the_halves_of_a_split_add_up(data, size):
    layout = data.draw(views(size))
    inner = data.draw(st.sampled_from([n for n in range(1, layout.size + 1) if layout.size % n == 0]))
    if halves := split(layout.factors, inner):
        rows, columns = addresses(Layout(layout.offset, halves[0])), addresses(Layout(0, halves[1]))
        assert len(columns) == inner
        np.testing.assert_array_equal(np.add.outer(rows, columns).ravel(), addresses(layout))


@seeded
@given(st.data(), st.sampled_from([12, 24]))
def test_an_inverse_undoes_a_permutation_and_nothing_else(data, size):
    layout = data.draw(views(size))
    if inverse := layout.inverse():
        np.testing.assert_array_equal(addresses(layout)[addresses(inverse)], np.arange(layout.size))
    else:
        forwards = all(stride > 0 for _, stride in layout.factors)
        assert not (forwards and sorted(addresses(layout)) == list(range(layout.size)))
