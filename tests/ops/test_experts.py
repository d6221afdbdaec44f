"""Each flow is compared with a mixture of experts computed token by token, on no mesh."""

import numpy as np
import pytest

import ttbin
from tests.meshes import assert_equal, main_of, run_on_mesh, shards
from tests.programs import one_op, spec

RNG = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return RNG.standard_normal(shape, np.float32) * np.float32(scale)


def choices(tokens, experts, count):
    return np.stack([RNG.permutation(experts)[:count] for _ in range(tokens)]).astype(np.uint16)


@pytest.mark.checks("ttnn.sparse_matmul", against="NumPy")
@pytest.mark.parametrize(("batch", "b_is_sparse"), [(3, False), (1, True)])
def test_sparse_matmul_skips_blocks_even_of_nan(batch, b_is_sparse):
    (a,), (b,), mask = shards(1, batch, 4, 5, 6), shards(1, 1, 4, 6, 7), np.arange(batch * 4.0, dtype="f4") % 3
    expected = a @ b * (mask != 0).reshape(batch, 4, 1, 1)
    a[0, 0] = np.nan
    how = {"is_input_a_sparse": True, "is_input_b_sparse": b_is_sparse}
    got = run_on_mesh("ttnn.sparse_matmul", (1, 1), [a, b, mask.reshape(1, 1, batch, 4)], [expected], **how)
    assert_equal(got, [expected])


@pytest.mark.parametrize("resident", [False, True])
def test_large_experts_compute_their_chosen_rows_with_the_weights_of_that_run(resident):
    (a,), mask = shards(1, 1, 3, 7, 256), np.float32([[1, 0, 1], [0, 0, 1], [1, 0, 1]]).reshape(1, 3, 1, 3)
    types = [spec(a.shape), spec((1, 3, 256, 128)), spec(mask.shape)], [spec((1, 3, 1, 3, 7, 128))]
    with ttbin.Session(one_op("ttnn.sparse_matmul", *types)) as session:
        for b in shards(2, 1, 3, 256, 128):
            given = session.put(b) if resident else b
            for each in (mask, 1 - mask):
                assert_equal(session.run([a, given, each])[0], a[:, :, None, None] @ b * each[..., None, None])


@pytest.mark.checks("ttnn.all_to_all_dispatch", "ttnn.all_to_all_combine", against="NumPy")
@pytest.mark.parametrize(("mesh", "axis"), [((2, 3), 0), ((2, 3), 1)])
def test_tokens_go_to_their_experts_and_back(mesh, axis):
    ring, homes = mesh[axis], RNG.permutation(12) % 6
    (tokens,), (weights,), chosen = shards(1, ring * 4, 5), shards(1, 12, 5, 5), choices(ring * 4, 12, 3)
    places = [coordinate[axis] for coordinate in np.ndindex(mesh)]
    inputs = [[whole[4 * place :][:4].reshape(2, 1, 2, -1) for place in places] for whole in (tokens, chosen)]
    inputs += [np.eye(6, dtype=np.uint16)[homes][None, None], [weights[homes == at][:, None] for at in range(6)]]

    builder, main, *routing, own_weights = main_of(*inputs, mesh=mesh)
    how, types = (
        {"num_devices": ring, "cluster_axis": axis},
        [spec((1, 2 * ring, 2, 5)), spec((1, 2 * ring, 2, 3), "uint16")],
    )
    sent, metadata = main.add("all_to_all_dispatch", *routing, results=types, **how)
    outputs = main.op("matmul", sent, own_weights, result=spec((2, 2 * ring, 2, 5)))
    how |= {"num_experts_per_tok": 3, "output_shard_dim": 1}
    main.returns(sent, main.op("all_to_all_combine", outputs, metadata, routing[2], result=spec((3, 2, 2, 5)), **how))
    sent, combined = ttbin.run(builder.build(), inputs)

    for device, place in enumerate(places):
        assert_equal(sent[device].reshape(-1, 5), tokens * (homes[chosen] == device).any(1)[:, None])
        for token, choice in np.ndindex(4, 3):
            expert = chosen[4 * place + token, choice]
            in_reach = divmod(homes[expert], 3)[1 - axis] == divmod(device, 3)[1 - axis]
            expected = tokens[4 * place + token] @ weights[expert] * in_reach
            assert_equal(combined[device][choice].reshape(4, 5)[token], expected)


@pytest.mark.checks("ttnn.moe_expert_token_remap", against="NumPy")
def test_scores_are_kept_for_a_device_s_own_experts():
    scores, mapping = np.arange(1, 17, dtype=np.float32).reshape(1, 2, 2, 4), np.eye(2, dtype=np.uint16)[[1, 0, 0, 1]]
    chosen = np.array([0, 1, 3, 0, 2, 1, 1, 2], np.uint16).reshape(1, 2, 2, 2)
    local = np.array([[2, 0, 0, 0, 10, 11, 14, 15], [1, 0, 5, 8, 0, 0, 0, 0]], np.float32).reshape(2, 1, 2, 2, 2)
    expected = [list(local), list(np.array([[1, 0, 1, 1], [1, 1, 0, 0]], np.uint16).reshape(2, 1, 1, 2, 2))]
    operands = [scores, mapping[None, None], chosen]
    assert_equal(run_on_mesh("ttnn.moe_expert_token_remap", (1, 2), operands, expected, reduction_size=2), expected)


def feed_forward(x, weights, biases, activation):
    gate, up = (x @ weight + bias for weight, bias in zip(weights[:2], biases[:2], strict=True))
    if activation == "silu":
        return (gate / (1 + np.exp(-gate)) * up) @ weights[2] + biases[2]
    gate = np.minimum(gate, 7)
    return ((np.clip(up, -7, 7) + 1) * gate / (1 + np.exp(-1.702 * gate))) @ weights[2] + biases[2]


def dispatch(main, tokens, chosen, scores, mapping, ring, axis):
    types = [spec((1, ring * each.shape[-2], each.shape[-1]), each.dtype) for each in (tokens, chosen, scores)]
    how = {"num_devices": ring, "cluster_axis": axis}
    return main.add("all_to_all_dispatch_metadata", tokens, chosen, scores, mapping, results=types, **how)


@pytest.mark.checks(
    "ttnn.all_to_all_dispatch_metadata",
    "ttnn.prepare_moe_compute_w0_w1_weights",
    "ttnn.prepare_moe_compute_w2_weights",
    "ttnn.moe_compute",
    against="NumPy",
)
@pytest.mark.parametrize(("activation", "has_bias"), [("silu", False), ("swiglu", True)])
def test_the_fused_experts(activation, has_bias):
    hidden, inner, homes = 128, 160, np.array([1, 0, 0, 1], np.uint16)
    tokens, chosen = normal(6, hidden), choices(6, 4, 2)
    weights = [normal(2, 4, *shape, scale=0.4) for shape in ((hidden, inner), (hidden, inner), (inner, hidden))]
    biases = [normal(2, 4, weight.shape[-1]) * has_bias for weight in weights]
    inputs = [np.split(each[None, None], 2, 2) for each in (tokens, chosen, normal(6, 2))]
    inputs += [np.stack([homes] * 2), *([each[:, homes == at] for at in (0, 1)] for each in (*weights, *biases))]

    builder, main, *values = main_of(*inputs, mesh=(1, 2))
    sizes, (b0, b1, b2) = {"hidden_size": hidden, "intermediate_size": inner}, values[7:] if has_bias else [None] * 3
    packed = spec((3, 2, 2, 1, 224, 128))
    gate_up = main.op("prepare_moe_compute_w0_w1_weights", *values[4:6], b0, b1, main.device, result=packed, **sizes)
    down = main.op("prepare_moe_compute_w2_weights", values[6], b2, main.device, result=packed, **sizes)
    operands = *dispatch(main, *values[:4], 2, 1), values[3], gate_up, down, None, None, main.device
    how = {"layer_id": 1, "intermediate_size": inner, "has_bias": has_bias, "activation_function": activation}
    main.returns(main.op("moe_compute", *operands, cluster_axis=1, result=spec((2, 3, hidden), "bfloat16"), **how))
    got = np.concatenate(ttbin.run(builder.build(), inputs, numerics="reference")[0], 1)

    for token, choice in np.ndindex(chosen.shape):
        own = [[each[1, chosen[token, choice]] for each in part] for part in (weights, biases)]
        np.testing.assert_allclose(got[choice, token], feed_forward(tokens[token], *own, activation), atol=2e-3)
    assert np.isfinite(ttbin.run(builder.build())[0][0].astype(np.float32)).all()


def packed_for_gpt(gate, up, down):
    """One expert's weights, with their biases in row 2880, by the index of each packed tile."""
    owned = np.split(np.arange(90), np.cumsum([8, 8, 7, 7] * 3)[:-1])
    gate_up, packed_down = np.zeros((12, 4, 2912, 4, 32), gate.dtype), np.zeros((12, 2, 91, 32, 4, 32), gate.dtype)
    for core, tiles in enumerate(owned):
        rows = [*np.concatenate([owned[(core - step) % 12] for step in range(12)]), 90]
        for place, tile in enumerate(tiles):
            columns = np.s_[:, 32 * tile : 32 * tile + 32]
            gate_up[core, place // 2, :, place % 2 * 2], gate_up[core, place // 2, :, place % 2 * 2 + 1] = (
                gate[columns],
                up[columns],
            )
            packed_down[core, place // 4, :, :, place % 4] = down[columns].reshape(91, 32, 32)[rows]
    return gate_up.reshape(12, 1, 1, 4, 2912, 128), packed_down.reshape(12, 1, 1, 2, 2912, 128)


@pytest.mark.checks("ttnn.moe_gpt", "ttnn.selective_reduce_combine", against="NumPy")
def test_the_gpt_flow():
    tokens, chosen = normal(8, 2880), np.array([[0], [1], [1], [0], [1], [1], [1], [1]], np.uint16)
    scores, pool = np.full((8, 1), 0.5, np.float32), normal(2912 * 2880 + 2, scale=0.02)
    weights = [pool[start:][: 2912 * 2880].reshape(2912, 2880) for start in range(3)]
    inputs = [np.split(each[None, None], 2, 2) for each in (tokens, chosen, scores)]
    inputs += [np.array([[0, 1]], np.uint16), *packed_for_gpt(*weights)]

    builder, main, *values = main_of(*inputs, mesh=(2, 1))
    types = [spec(shape, "uint32") for shape in ((1, 4), (1, 36), (1, 36))] + [spec((12, 2, 32, 2880), "bfloat16")] * 2
    counts, records, lists, _, dense = main.add(
        "moe_gpt", *dispatch(main, *values[:4], 2, 0), *values[3:], results=types
    )
    sizes = {"hidden_size": 2880, "batch_size": 8, "seq_size": 1, "select_experts_k": 1, "experts": 2}
    back = main.op("selective_reduce_combine", dense, records, lists, counts, result=spec((1, 4, 2880)), **sizes)
    main.returns(back, counts, records, lists)
    back, counts, records, lists = ttbin.run(builder.build(), inputs, numerics="reference")

    parts = [each[:2880] for each in weights], [each[2880:].sum(0) for each in weights]
    np.testing.assert_allclose(np.concatenate(back, 1)[0], feed_forward(tokens, *parts, "swiglu"), atol=1e-4)
    assert [each[0, 0] for each in counts] == [2, 6]
    assert records[0][0, :9].tolist() == [0, 0, 0x3F00, 0, 3, 0, 0x3F00, 0, 2**32 - 1]
    assert lists[1][0, :28:4].tolist() == [1, 2, 4, 5, 6, 7, 2**32 - 1]
