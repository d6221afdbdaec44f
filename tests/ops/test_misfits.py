"""Ops whose operands and attributes make no sense, as a damaged file has them."""

import random
from contextlib import suppress

import pytest

import ttbin
from tests.ops.test_recorded import CASES, TENSORS, attribute
from tests.programs import one_op, spec, spec_of
from ttbin.kernels.tensor import placeholder
from ttbin.ops.call import Slot
from ttbin.ops.numerics import Numerics, held_as
from ttbin.runtime.lowering import Lowering
from ttbin.runtime.options import Options

X, IMAGE = spec((2, 3)), spec((1, 2, 2, 3))
NUMBERS = (0, -1, 3, 2**20, 2**31 - 1, 2**63, 10**400)
VALUES = (*NUMBERS, 1e308, float("nan"), "x", None, (), (1,))


def lower(name, operands, results, attributes):
    binary = one_op(name, operands, results, **attributes)
    slots = [Slot((placeholder(each.shape, held_as(each.dtype, Numerics.FAST)),)) for each in operands]
    return Lowering(binary, Options()).lower(binary.programs[0], slots)


@pytest.mark.parametrize(
    ("name", "operands", "attributes", "message"),
    [
        ("sum", [X], {"keep_dim": "no"}, "attribute keep_dim is 'no', but must be true or false"),
        ("reduce_bitwise_or", [X], {"keep_dim": True}, "takes integers, not float32"),
        ("sum", [X], {}, "lacks the attribute keep_dim"),
        ("add", [X], {}, "has 1 tensor operands, but takes 2"),
        ("add", [X], {"operandSegmentSizes": (0, 1)}, "operand a is absent"),
        ("group_norm", [X], {"num_groups": 0}, "num_groups is 0, but must be .* from 1 up"),
        ("repeat", [X], {"repeat_dims": (1, -1)}, r"repeat_dims is \[1, -1\], but must be a list"),
        ("upsample", [IMAGE], {"scale_factor": 2, "mode": "cubic"}, "must be 'nearest' or 'bilinear'"),
        ("upsample", [X], {"scale_factor": 2}, r"operand x is \[2, 3\], but must be a tensor of 4 dimensions"),
        ("rotary_embedding", [spec(())] * 3, {}, r"operands \(\[\], \[\], \[\]\), results .* do not agree"),
        ("relu", [spec((0, 2**31, 2**31))], {}, "would take .* GiB"),
    ],
)
def test_the_error_names_the_cause(name, operands, attributes, message):
    with pytest.raises(ttbin.Error, match=rf"ttnn\.{name}.*{message}"):
        lower(f"ttnn.{name}", operands, [X], attributes)


def damaged(value, rng):
    if isinstance(value, tuple) and value and rng.random() < 0.7:
        at = rng.randrange(len(value))
        return (*value[:at], rng.choice(NUMBERS), *value[at + 1 :])
    return rng.choice(VALUES)


def test_a_damaged_op_is_lowered_or_gets_an_error():
    rng, lowered = random.Random(0), 0
    for case in CASES * 6:
        sides = [[spec_of(TENSORS[key]) for key in case[part]] for part in ("operands", "results")]
        attributes = {name: attribute(value) for name, value in case["attributes"].items()}
        if attributes and rng.random() < 0.6:
            name = rng.choice(list(attributes))
            attributes[name] = damaged(attributes[name], rng)
        elif side := rng.choice(sides):
            at, shape = rng.randrange(len(side)), rng.choices((0, 1, 3, 2**20), k=rng.randrange(5))
            side[at : at + 1] = [spec(shape, side[at].dtype)] * rng.choice((0, 1, 1, 2))
        with suppress(ttbin.Error):
            lowered += bool(lower(case["op"], *sides, attributes))
    assert 0 < lowered < len(CASES) * 3


def test_expert_weights_for_a_huge_ring_are_refused_at_once():
    sizes, packed = {"hidden_size": 32, "intermediate_size": 32}, spec((20_000, 1, 1, 1, 32, 128))
    with pytest.raises(ttbin.Error, match="packed for 20,000 cores"):
        lower("ttnn.prepare_moe_compute_w2_weights", [spec((1, 1, 32, 32))], [packed], sizes)
