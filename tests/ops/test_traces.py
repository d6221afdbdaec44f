import pytest

import ttbin
from tests.meshes import assert_equal, function_of, main_of, shards

X, TOTAL = shards(2, 3, 5)


def accumulating():
    """A function that adds x to a total in place, and returns the total's negative."""
    builder, main, x, total = main_of(X, TOTAL)
    traced, own_x, own_total = function_of(builder, "traced", x, total)
    traced.add("copy", traced.op("add", own_total, own_x), own_total)
    traced.returns(traced.op("neg", own_total))
    return builder, main, traced, x, total


def record(program, traced, *operands):
    trace = program.op("begin_trace_capture", program.device, result="trace_id")
    (result,) = program.call(traced, *operands)
    program.add("end_trace_capture", program.device, trace)
    return trace, result


@pytest.mark.parametrize("returns_warm_up", [True, False])
def test_a_capture_that_makes_its_own_slots_applies_writes_once(returns_warm_up):
    builder, main, traced, x, total = accumulating()
    capture, own_x, own_total = function_of(builder, "capture", x, total)
    slot = capture.op("empty", capture.device, shape=X.shape, result=x.type)
    capture.add("write_tensor", own_x, slot)
    (warm_up,) = capture.call(traced, slot, own_total)
    trace, result = record(capture, traced, slot, own_total)
    if not returns_warm_up:
        capture.add("deallocate", warm_up)
        capture.add("execute_trace", capture.device, trace)
    capture.returns(trace, *[warm_up] * returns_warm_up, slot, own_total, result)
    y = main.op("capture_or_execute_trace", main.device, [x, total], capture_callee=capture, result=x.type)
    main.returns(y, total)
    with ttbin.Session(builder.build()) as session:
        for given in (X, -X):
            assert_equal(session.run([given, TOTAL]), [-(TOTAL + given), TOTAL + given])


def test_an_input_on_the_device_may_be_staged_like_one_from_the_host():
    builder, main, traced, x, total = accumulating()
    allocate, own_total = function_of(builder, "allocate", total)
    allocate.returns(own_total, *(allocate.op("empty", allocate.device, shape=X.shape, result=x.type) for _ in "xy"))
    capture, own_x, own_total, x_slot, y_slot = function_of(builder, "capture", x, total, x, x)
    capture.add("write_tensor", own_x, x_slot)
    trace = capture.op("begin_trace_capture", capture.device, result="trace_id")
    capture.add("copy", *capture.call(traced, x_slot, own_total), y_slot)
    capture.add("end_trace_capture", capture.device, trace)
    capture.returns(trace)
    inputs, callees = [total, main.op("abs", x)], {"capture_callee": capture, "allocate_slots_callee": allocate}
    main.returns(main.op("capture_or_execute_trace", main.device, inputs, **callees, result=x.type), total)
    assert_equal(ttbin.run(builder.build(), [X, TOTAL]), [-(TOTAL + abs(X)), TOTAL + abs(X)])


@pytest.mark.checks("ttnn.trace", against="NumPy")
def test_recorded_ops_run_whenever_the_trace_does_and_only_then():
    builder, main, traced, x, total = accumulating()
    trace, result = record(main, traced, x, total)
    before = main.op("assign", total, result=x.type)
    for _ in range(2):
        main.add("execute_trace", main.device, trace)
    main.returns(before, result, main.op("trace", main.device, x, total, callee=traced, result=x.type))
    assert_equal(ttbin.run(builder.build(), [X, TOTAL]), [TOTAL, -(TOTAL + 2 * X), -(TOTAL + 3 * X)])


def test_a_result_of_a_trace_that_never_ran_is_refused():
    builder, main, traced, x, total = accumulating()
    main.returns(record(main, traced, x, total)[1])
    with pytest.raises(ttbin.Error, match=r"main reads %\d before it executes the trace"):
        ttbin.run(builder.build())
