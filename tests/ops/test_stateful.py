"""The optimizer and the recurrent ops, against their formulas in float64, one token at a time."""

from dataclasses import replace

import numpy as np
import pytest

import ttbin
from tests.programs import one_op, spec_of
from ttbin.tensors.dtypes import BFLOAT16

RNG = np.random.default_rng(0)
SLOTS, HAS_STATE = np.array([2, 0, 1], np.int32), np.array([1, 1, 0], np.float32)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def after(name, operands, written, results=(), **attributes):
    """The operands at the positions `written` once the op has run, and then its results, which are like `results`."""
    binary = one_op(f"ttnn.{name}", *([spec_of(x) for x in side] for side in (operands, results)), **attributes)
    (program,) = binary.programs
    outputs = (*(program.inputs[position] for position in written), *program.outputs)
    return ttbin.run(replace(binary, programs=(replace(program, outputs=outputs),)), operands)


def assert_near(got, expected):
    for one, other in zip(got, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-5, atol=3e-6)


@pytest.mark.checks("ttnn.adamw", against="NumPy")
@pytest.mark.parametrize("as_operands", [False, True])
def test_adamw_with_amsgrad(as_operands):
    p, g, m, v, largest = *normal(3, 2, 8), *abs(normal(2, 2, 8))
    mean, square = 0.75 * m + 0.25 * g, 0.5 * v + 0.5 * g * g
    scale = np.maximum(largest, square)
    expected = [p * (1 - 0.1 * 0.3) - 0.1 * (mean / 0.4) / (np.sqrt(scale / 0.8) + 0.01), mean, square, scale]
    schedule = {"lr": 0.1, "beta1_pow": 0.6, "beta2_pow": 0.2}
    scalars = [np.float32([value]) for value in schedule.values()] * as_operands
    attributes = {"beta1": 0.75, "beta2": 0.5, "epsilon": 0.01, "weight_decay": 0.3} | ({} if as_operands else schedule)
    assert_near(after("adamw", [p, g, m, v, *scalars, largest], (0, 2, 3, -1), **attributes), expected)


@pytest.mark.parametrize(("stochastic", "share"), [(False, 0), (True, 0.25)])
def test_stochastic_rounding_keeps_a_step_that_is_under_the_spacing(stochastic, share):
    ones, spacing = np.ones(4096, BFLOAT16), 2**-8
    attributes = dict.fromkeys(("beta1", "beta2", "beta1_pow", "beta2_pow", "epsilon", "weight_decay"), 0.0)
    (p,) = after("adamw", [ones] * 4, [0], lr=spacing / 4, stochastic_rounding=stochastic, **attributes)
    assert set(p.tolist()) <= {1, 1 - spacing}
    assert abs((p < 1).sum() - 4096 * share) <= 4 * np.sqrt(4096 * share)


def recalled(pool):
    return np.stack([pool[slot] * has for slot, has in zip(SLOTS, HAS_STATE, strict=True)]).astype(np.float64)


def stored(pool, states):
    return np.stack([pool[0], states[2], states[0], pool[3]])


@pytest.mark.checks("ttnn.state_pool_update", against="NumPy")
def test_a_pool_takes_states_in_all_slots_but_the_first():
    pool, states = normal(4, 2, 3), normal(3, 2, 3)
    assert_near(after("state_pool_update", [pool, SLOTS, states], [0]), [stored(pool, states)])


@pytest.mark.checks("ttnn.causal_conv1d_update", against="NumPy")
def test_a_step_of_a_causal_convolution():
    pool, x, weight = normal(4, 5, 3), normal(3, 5), normal(5, 4)
    window = np.concatenate([recalled(pool), x[..., None]], -1)
    y = np.einsum("uct,ct->uc", window, weight)
    got = after("causal_conv1d_update", [pool, x, weight, SLOTS, HAS_STATE], [0], [x])
    assert_near(got, [stored(pool, window[..., 1:]), y / (1 + np.exp(-y))])


def delta_step(state, q, k, v, log_decay, strength):
    q, k, state = q.repeat(2, 1), k.repeat(2, 1), state * np.exp(log_decay)[..., None, None]
    state = state + np.einsum("uh,uhk,uhv->uhkv", strength, k, v - np.einsum("uhk,uhkv->uhv", k, state))
    return state, np.einsum("uhk,uhkv->uhv", q, state)


@pytest.mark.checks("ttnn.gated_delta_decode", against="NumPy")
def test_a_step_of_the_gated_delta_rule():
    pool, rows, (b, a), (log_rate, bias) = normal(4, 4, 8, 8), normal(3, 8, 8), normal(2, 3, 4), normal(2, 4)
    unit = rows / np.sqrt((rows * rows).sum(-1, keepdims=True) + 1e-6)
    gates = -np.exp(log_rate) * np.logaddexp(0, a + bias), 1 / (1 + np.exp(-b))
    state, y = delta_step(recalled(pool), unit[:, :2] / np.sqrt(8), unit[:, 2:4], rows[:, 4:], *gates)
    operands = [pool, rows.reshape(3, -1), b, a, log_rate, bias, SLOTS, HAS_STATE]
    assert_near(after("gated_delta_decode", operands, [0], [rows[:, 4:]]), [stored(pool, state), y])


@pytest.mark.checks("ttnn.gated_delta_rule", against="NumPy")
def test_the_gated_delta_rule_in_chunks_equals_its_steps():
    by_token = [*normal(2, 2, 70, 2, 8) / 4, normal(2, 70, 4, 5), -abs(normal(2, 70, 4)), abs(normal(2, 70, 4)) / 3]
    first = normal(2, 4, 8, 5)
    state, ys = first.astype(np.float64), []
    for token in range(70):
        state, y = delta_step(state, *(x[:, token] for x in by_token))
        ys.append(y)
    assert_near(after("gated_delta_rule", [*by_token, first], [], [first, by_token[2]]), [state, np.stack(ys, 1)])
