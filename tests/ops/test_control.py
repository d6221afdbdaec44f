import _thread
import itertools
import threading

import numpy as np
import pytest

import ttbin
from tests.meshes import assert_equal, function_of, main_of, number, shards
from tests.programs import spec
from ttbin.kernels.tensor import constant
from ttbin.model.attributes import Record
from ttbin.ops.call import Slot
from ttbin.runtime.lowering import Lowering, Observer
from ttbin.runtime.options import Options
from ttbin.runtime.plan import Plan, Supply

(X,) = shards(1, 4, 4)
SHIFT = np.roll(np.eye(4, dtype=np.float32), 1, 0)


def scalar(value):
    return np.array(value, np.int32)


def operand(position):
    return Record("loop_bound", {"0": 0, "1": position})


def loop(program, body, state, captures=(), **how):
    how = how if "condition_program" in how else {"initial": 0, "step": 1} | how
    how |= {"body_program": body, "state_count": len(state), "output_indices": list(range(len(state)))}
    return program.add("ttcore.while_loop", *state, *captures, results=[value.type for value in state], **how)


def powers(mesh=(1, 1), reduce=False, **how):
    """x becomes x @ -w, n times."""
    builder, main, x, w, n = main_of(X, SHIFT, scalar(0), mesh=mesh)
    body, h, weight, _ = function_of(builder, "body", x, w, n)
    y = body.op("matmul", h, body.op("neg", weight))
    body.returns(body.op("all_reduce", y, reduce_type="sum", cluster_axis=1) if reduce else y)
    main.returns(*loop(main, body, [x], [w, n], **{"limit": operand(2)} | how))
    return builder.build()


def power(w, n):
    return X @ np.linalg.matrix_power(-w, n)


@pytest.mark.parametrize(("how", "trips"), [({}, 7), ({"initial": -2, "step": 4}, 3), ({"initial": 9, "step": 0}, 0)])
def test_bounds_can_be_operands(how, trips):
    assert_equal(ttbin.run(powers(**how), [X, SHIFT, scalar(7)]), [power(SHIFT, trips)])


def test_a_loop_sees_new_weights_however_they_come():
    with ttbin.Session(powers()) as session:
        changing = SHIFT.copy()
        for w in (SHIFT, SHIFT.T, SHIFT):
            changing[...] = w
            resident = session.put(w)
            for given in (resident, resident, changing):
                assert_equal(session.run([X, given, scalar(3)]), [power(w, 3)])
            assert_equal(session.run([session.put(X), resident, session.put(scalar(3))]), [power(w, 3)])


class Counter(Observer):
    """Counts how often the result of each kind of op is computed, or with `effect`, how often it is passed."""

    def __init__(self, effect):
        self.effect, self.seen = effect, []

    def after(self, call, operands, results):
        def note(values):
            self.seen.append((call.op.name, values.copy()))
            return [values]

        if call.op.name in ("ttnn.neg", "ttnn.matmul"):
            (shard,) = results[0].shards
            results[0].shards = (*call.on_host(note, shard, results=[(shard.shape, shard.dtype)], effect=self.effect),)

    def count(self, name):
        return sum(entry[0] == name for entry in self.seen)


@pytest.mark.parametrize(("static", "negations"), [(True, 1), (False, 2)])
def test_what_a_loop_does_not_change_is_not_computed_on_each_trip(static, negations):
    binary, counter = powers(), Counter(effect=False)
    plan = Plan(binary, binary.programs[0], Options(), [Supply(), Supply(static), Supply()], observers=[counter])
    plan.prepare([SHIFT] * static)
    for _ in range(2):
        assert_equal(plan.run([X, *[SHIFT] * (not static), scalar(5)], None), [power(SHIFT, 5)])
    assert (counter.count("ttnn.neg"), counter.count("ttnn.matmul")) == (negations, 10)


def test_an_observer_sees_every_trip_in_order():
    binary, counter = powers(), Counter(effect=True)
    plan = Plan(binary, binary.programs[0], Options(), [Supply()] * 3, observers=[counter])
    plan.prepare([])
    plan.run([X, SHIFT, scalar(3)], None)
    assert [entry[0] for entry in counter.seen] == ["ttnn.neg", "ttnn.matmul"] * 3
    assert_equal([entry[1] for entry in counter.seen[1::2]], [power(SHIFT, n) for n in (1, 2, 3)])


def test_a_lowering_that_can_peek_unrolls():
    binary = powers()
    lowering = Lowering(binary, Options())
    lowering.peek = lambda tensor, *live: lowering.compile([], [tensor], [])()[0]
    (result,) = lowering.lower(binary.programs[0], [Slot((constant(each),)) for each in (X, SHIFT, scalar(3))])
    assert_equal(lowering.peek(result.shards[0]), power(SHIFT, 3))
    assert not lowering.links


def test_copies_part_ways_in_a_loop_and_devices_leave_it_apart():
    weights, counts = [SHIFT, SHIFT.T, SHIFT], [scalar(n) for n in (1, 0, 3)]
    assert_equal(ttbin.run(powers((1, 3)), [X, weights, scalar(3)]), [[power(w, 3) for w in weights]])
    assert_equal(ttbin.run(powers((1, 3)), [X, SHIFT, counts]), [[power(SHIFT, n) for n in counts]])
    assert_equal(ttbin.run(powers((1, 3), reduce=True), [X, weights, scalar(2)]), [[power(sum(weights), 2)] * 3])


def countdown(step, mesh=(1, 1)):
    """Adds `step` to n while it is positive, and counts the trips in a tensor that it writes in place."""
    builder, main, n, tally = main_of(scalar(0), scalar(0), mesh=mesh)
    test, left, _ = function_of(builder, "test", n, tally)
    test.returns(test.op("gt", left, number(test, 0)))
    body, left, count = function_of(builder, "body", n, tally)
    if step:
        body.add("copy", body.op("add", count, number(body, 1)), count)
    body.returns(body.op("add", left, number(body, step)))
    main.returns(*loop(main, body, [n], [tally], condition_program=test), tally)
    return builder.build()


def test_a_write_in_place_carries_over_to_the_next_trip_and_to_the_caller():
    got = ttbin.run(countdown(-3, (1, 2)), [[scalar(10), scalar(-1)], scalar(100)])
    assert_equal(got, [[scalar(-2), scalar(-1)], [scalar(104), scalar(100)]])


def test_loops_that_go_on_too_long_are_stopped(monkeypatch):
    with pytest.raises(ttbin.Error, match=r"while_loop.*2,000,000,000 trips, which is past the limit of 1,000,000"):
        ttbin.run(powers(), [X, SHIFT, scalar(2_000_000_000)])
    with pytest.raises(ttbin.Error, match="in steps of 0"):
        ttbin.run(powers(step=0), [X, SHIFT, scalar(2)])
    with pytest.raises(ttbin.Error, match="would never end"):
        ttbin.run(countdown(0), [scalar(1), scalar(0)])
    monkeypatch.setattr("ttbin.ops.trips.MOST_TRIPS", 50)
    assert ttbin.run(countdown(-1), [scalar(50), scalar(0)])[1] == 50
    with pytest.raises(ttbin.Error, match="has not ended within"):
        ttbin.run(countdown(-1), [scalar(51), scalar(0)])


def test_the_trips_of_nested_loops_are_counted_together():
    binary = nested(3, lambda caller, callee, x: loop(caller, callee, [x], limit=900_000))
    with pytest.raises(ttbin.Error, match="810,000,000,000 trips with the loops around it"):
        ttbin.run(binary, [scalar(0)])


def test_loops_are_stopped_by_the_time_that_they_take(monkeypatch):
    monkeypatch.setattr("ttbin.ops.trips.thread_time", itertools.count().__next__)  # a second for each trip
    with ttbin.Session(countdown(-1)) as session:
        with pytest.raises(ttbin.Error, match=r"condition still holds after 5.\d+ s.*--while-seconds"):
            session.run([scalar(10), scalar(0)])
        assert session.run([scalar(3), scalar(0)])[1] == 3
    assert ttbin.run(countdown(-1), [scalar(10), scalar(0)], while_seconds=20)[1] == 10
    assert_equal(ttbin.run(powers(), [X, SHIFT, scalar(30)]), [power(SHIFT, 30)])
    with pytest.raises(ttbin.Error, match="its 5,000 trips would take 5,000 s"):
        ttbin.run(powers(), [X, SHIFT, scalar(5000)])


def test_a_session_works_after_its_loop_is_interrupted():
    with ttbin.Session(countdown(-1)) as session:
        session.run([scalar(1), scalar(0)])
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.01, _thread.interrupt_main).start()
            session.run([scalar(1_000_000), scalar(0)])
        assert session.run([scalar(4), scalar(0)])[1] == 4


def test_loops_nest_and_state_can_swap_places():
    builder, main, a, b = main_of(scalar(0), scalar(0))
    inner, first, second = function_of(builder, "inner", a, b)
    inner.returns(second, inner.op("add", first, second))
    outer, *state = function_of(builder, "outer", a, b)
    outer.returns(*loop(outer, inner, state, limit=4))
    main.returns(*loop(main, outer, [a, b], limit=5))
    assert ttbin.run(builder.build(), [scalar(0), scalar(1)]) == [6765, 10946]  # Fibonacci's 20th and 21st


def test_seeded_indices_are_valid_inside_a_body():
    builder, main, ids, table, total = main_of(np.zeros(64, np.uint32), X[:3], np.zeros((64, 4), np.float32))
    body, running, rows, own_ids = function_of(builder, "body", total, table, ids)
    body.returns(body.op("add", running, body.op("embedding", own_ids, rows, result=total.type)))
    main.returns(*loop(main, body, [total], [table, ids], limit=2), ids)
    assert set(ttbin.run(builder.build())[1].tolist()) == {0, 1, 2}


def switch(mesh=(1, 1)):
    """Gives -x; or x, after doubling it in place; or the rows of x that the ids name."""
    builder, main, index, x, ids = main_of(scalar(0), X, np.zeros(4, np.uint32), mesh=mesh)
    negate, double, look_up = (function_of(builder, name, x, ids) for name in ("negate", "double", "look_up"))
    negate[0].returns(negate[0].op("neg", negate[1]))
    double[0].add("copy", double[0].op("add", double[1], double[1]), double[1])
    double[0].returns(double[1])
    look_up[0].returns(look_up[0].op("embedding", look_up[2], look_up[1], result=x.type))
    main.returns(
        main.op("ttcore.case", index, x, ids, branch_programs=("negate", "double", "look_up"), result=x.type), x
    )
    return builder.build()


def test_each_device_takes_its_own_branch_and_an_index_out_of_range_the_last():
    ids, indices = np.array([3, 3, 0, 1], np.uint32), [scalar(index) for index in (0, 1, 2, -1, 9)]
    assert_equal(ttbin.run(switch((1, 5)), [indices, X, ids]), [[-X, 2 * X, *[X[ids]] * 3], [X, 2 * X, X, X, X]])


def test_a_branch_that_is_not_taken_does_nothing():
    with ttbin.Session(switch()) as session:
        x, wild = session.put(X), session.put(np.full(4, 99, np.uint32))
        assert_equal(session.run([scalar(0), x, wild]), [-X, X])
        with pytest.raises(ttbin.Error, match=r"embedding.*99"):
            session.run([scalar(2), x, wild])


@pytest.mark.checks(
    "func.call", "ttcore.composite", "ttnn.d2m_subgraph", "ttcore.optimization_barrier", against="NumPy"
)
def test_calls():
    builder, main, x = main_of(X)
    square, inner = function_of(builder, "square", x)
    square.returns(square.op("matmul", inner, inner))
    y = main.op("ttcore.optimization_barrier", *main.call(square, x), result=x.type)
    y = main.op("ttcore.composite", main.op("sign", y), composite_name="square", decomposition="square", result=x.type)
    room = main.op("empty", main.device, shape=X.shape, result=x.type)
    main.returns(main.op("d2m_subgraph", y, room, d2m_func="square", operandSegmentSizes=(1, 1), result=x.type))
    assert_equal(ttbin.run(builder.build(), [X]), [np.linalg.matrix_power(np.sign(X @ X), 4)])


def test_calls_that_cannot_work_are_named():
    builder, main, x = main_of(X)
    endless, inner = function_of(builder, "endless", x)
    endless.returns(endless.op("func.call", inner, callee="endless", result=x.type))
    main.returns(*main.call(endless, x))
    with pytest.raises(ttbin.Error, match=r"endless.*nested"):
        ttbin.run(builder.build())

    builder, main, x = main_of(X)
    body, inner = function_of(builder, "body", x)
    body.returns(body.op("reshape", inner, shape=(16,), result=spec([16])))
    main.returns(*loop(main, body, [x], limit=2))
    with pytest.raises(ttbin.Error, match=r"while_loop.*body returns.*\[16\].*not.*\[4, 4\]"):
        ttbin.run(builder.build())


def nested(depth, enter):
    builder, main, x = main_of(scalar(0))
    callee, inner = function_of(builder, "f0", x)
    callee.returns(callee.op("add", inner, number(callee, 1)))
    for level in range(1, depth):
        caller, inner = function_of(builder, f"f{level}", x)
        caller.returns(*enter(caller, callee, inner))
        callee = caller
    main.returns(*main.call(callee, x))
    return builder.build()


def test_the_deepest_nest_runs_and_a_tree_of_calls_is_counted_not_walked():
    assert ttbin.run(nested(63, lambda caller, callee, x: loop(caller, callee, [x], limit=1)), [scalar(4)]) == [5]
    with pytest.raises(ttbin.Error, match=r"written out, it has over \d\d,\d00 ops"):
        ttbin.run(nested(16, lambda caller, callee, x: caller.call(callee, *caller.call(callee, x))))


def test_values_of_state_that_start_as_one_tensor_stay_apart():
    builder, main, x = main_of(scalar(0))
    body, *state = function_of(builder, "body", x, x)
    for step, value in enumerate(state, 1):
        body.add("copy", body.op("add", value, number(body, step)), value)
    body.returns(*state)
    main.returns(*loop(main, body, [x, x], limit=3))
    assert ttbin.run(builder.build(), [scalar(10)]) == [13, 16]
