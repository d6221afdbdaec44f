from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.memory_oracle import op_of, play, recordings
from tests.programs import one_op, spec
from ttbin.model.attributes import Record
from ttbin.model.program import Value
from ttbin.model.tensor import DType
from ttbin.ops.footprints import RULES

FILES = [pytest.param(file, id=label) for kind in ("ops", "random") for label, file in recordings(kind)]
CALLS = [
    (file["device"], case) for _, file in recordings("random") for case in file["cases"] if "output" in case["result"]
]


@pytest.mark.parametrize("file", FILES)
def test_what_is_marked_exact_is_as_recorded(file):
    cases, exact = [case for case in file["cases"] if case["result"]["status"] != "rejected"], 0
    for case in cases:
        ledger, recorded = play(file["device"], op_of(case)), case["result"]
        (step,) = ledger.steps
        exact += step.exact
        if recorded["status"] == "out_of_memory":
            assert ledger.overflows[0].error.kind == recorded["error"]["kind"], case["id"]
        elif step.exact:
            assert max((each.cb_bytes for each in step.launches), default=0) == recorded["cb_bytes_per_core"], case[
                "id"
            ]
            assert ledger.device.recorder.peak == recorded["peak_l1_per_core"], case["id"]
        else:
            assert recorded["peak_l1_per_core"] / 10 <= ledger.device.recorder.peak <= recorded["peak_l1_per_core"] * 10
    assert exact >= (1 if file.get("kind") == "ops" else 0.75) * len(cases)


_SIZES = st.sampled_from([0, 1, 2, 31, 32, 4096, 2**31, 2**40])
_ATTRIBUTES = st.recursive(
    _SIZES | st.sampled_from([-1, None, "block_sharded", 0.5]),
    lambda inner: st.lists(inner, max_size=4).map(tuple),
    max_leaves=4,
)


def _damaged(data, fields):
    name = data.draw(st.sampled_from(sorted(fields)))
    value = fields[name]
    return {
        **fields,
        name: Record(value.kind, _damaged(data, value))
        if isinstance(value, Record) and value
        else data.draw(_ATTRIBUTES),
    }


@settings(derandomize=True, deadline=None, database=None, max_examples=600)
@given(st.sampled_from(range(len(CALLS))), st.data())
def test_a_senseless_op_still_gets_a_footprint(index, data):
    device, case = CALLS[index]
    op = op_of(case)
    values = [*op.operands, *op.results]
    which = data.draw(st.integers(0, len(values) - 1))
    kinds = st.sampled_from(["name", "attribute", "shape", "format", "operands"])
    for kind in (chosen := data.draw(st.lists(kinds, min_size=1, max_size=3))):
        if kind == "name":
            op = replace(op, name=data.draw(st.sampled_from(sorted(RULES))))
        elif kind == "attribute":
            op = replace(op, attributes=_damaged(data, op.attributes))
        elif kind == "shape":
            shape = tuple(data.draw(st.lists(_SIZES, max_size=5)))
            values[which] = Value(which, replace(values[which].type, shape=shape))
        elif kind == "format":
            dtype, tile = data.draw(st.sampled_from(DType)), data.draw(st.sampled_from([None, (32, 32), (1, 32)]))
            values[which] = Value(which, replace(values[which].type, dtype=dtype, tile=tile))
    operands = values[:-1][: data.draw(st.integers(0, 3))] if "operands" in chosen else values[:-1]
    (step,) = play(device, replace(op, operands=tuple(operands), results=(values[-1],))).steps
    assert len(step.results) == 1
    assert step.l1 >= max((launch.cb_bytes for launch in step.launches), default=0) >= 0


def test_an_older_name_has_the_footprint_of_today_s():
    device, x = CALLS[0][0], spec((64, 64))
    old, new = (play(device, one_op(name, [x, x], [x]).programs[0].ops[0]) for name in ("ttnn.pow", "ttnn.pow_tensor"))
    assert old.steps[0].exact
    assert old.steps[0].launches == new.steps[0].launches
