"""Matrix products, norms, softmax and losses."""

import torch
from torch.nn import functional

from tools.op_references.recorder import activation, integers, normal, record_of


def record(case):
    _products(case)
    _norms(case)
    _training(case)


def _products(case):
    a, b, bias = normal(2, 5, 12), normal(12, 8) / 4, normal(8)
    case("matmul", [a, b], a @ b, narrow=True)
    case("matmul", [a.mT, b.T], a @ b, transpose_a=True, transpose_b=True)
    case("matmul", [a[:, None], normal(3, 12, 2)], a[:, None] @ normal(3, 12, 2))
    case("matmul", [a[0, 0], b], a[0, 0] @ b)
    case("linear", [a, b, bias], functional.silu(a @ b + bias), narrow=True, activation="silu")
    case("linear", [a[0], b, bias[None, None]], a[0] @ b + bias)
    # The program config's activation replaces the op's.
    config = record_of("matmul_multi_core_reuse_multi_cast_program_config", fused_activation=activation("elu", 0.5))
    case("linear", [a, b, bias], functional.elu(a @ b + bias, 0.5), activation="relu", matmul_program_config=config)
    up, gate = (a @ b).chunk(2, -1)
    case("matmul", [a, b], up * functional.silu(gate), **{"ttnn.fused_swiglu": True})
    best = (a[0] @ b + bias).topk(3)
    case("topk_router_gpt", [a[0], b, bias.expand(5, 8)], [best.indices, best.values.softmax(-1)], k=3, num_experts=8)


def _norms(case):
    x, weight, bias = normal(2, 3, 32) + 2, normal(32), normal(32, seed=1)
    case("softmax", [x * 64], (x * 64).softmax(-1), dimension=-1, numericStable=True)
    case("softmax", [x], x.softmax(1), narrow=True, dimension=1)
    case("layer_norm", [x, weight, bias], functional.layer_norm(x, [32], weight, bias, 0.5), narrow=True, epsilon=0.5)
    case("layer_norm", [x, None, bias], functional.layer_norm(x, [32], None, bias, 1e-12))
    case("rms_norm", [x, weight], functional.rms_norm(x, [32], weight, 0.5), narrow=True, epsilon=0.5)
    residual = normal(2, 3, 32, seed=1)
    fused = functional.silu(functional.rms_norm(x + residual, [32], weight, 1e-5) + bias)
    case("dit_rms_norm_unary_fused", [x, weight, bias, residual], fused, activation="silu")
    summed = [functional.rms_norm(x + residual, [32], weight, 0.5), x + residual]
    case("rms_norm_residual", [x, residual, weight], summed, narrow=True, epsilon=0.5)
    grouped = functional.group_norm(x.mT, 4, weight, bias, 0.5).mT
    operands = [x[:, None], None, weight.reshape(1, 1, 1, 32), bias.reshape(1, 1, 1, 32)]
    case("group_norm", operands, grouped[:, None], narrow=True, num_groups=4, epsilon=0.5)

    x, vectors = normal(2, 3, 4, 5), [normal(3, seed=seed).abs() for seed in range(4)]
    shaped = [vector.reshape(1, 3, 1, 1) for vector in vectors]
    case("batch_norm_inference", [x, *shaped], functional.batch_norm(x, *vectors, eps=0.5), narrow=True, epsilon=0.5)
    trained = functional.batch_norm(x, None, None, *vectors[2:], training=True, eps=0.5)
    variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
    case("batch_norm_training", [x, None, None, *shaped[2:]], [trained, mean, variance], epsilon=0.5)


def _training(case):
    logits, target, gradient = (normal(2, 1, 3, 9) * 4).requires_grad_(), integers(0, 9, 2, 3), normal(1, 1, 1, 1)
    loss = functional.cross_entropy(logits[:, 0].mT, target, reduction="none")
    case("cross_entropy_fw", [logits, target], loss[:, None, :, None], narrow=True)
    case(
        "cross_entropy_bw",
        [logits, target, gradient],
        torch.autograd.grad(loss.sum() * gradient / 4, logits),
        scaler=0.25,
    )
    x, weight, bias = normal(2, 1, 3, 32) + 2, normal(1, 1, 1, 32), normal(1, 1, 1, 32, seed=1)
    results = torch.native_layer_norm(x, [32], weight.flatten(), bias.flatten(), 0.5)
    case("layernorm_fw", [x, weight, bias], results, narrow=True, epsilon=0.5, return_mean_rstd=True)
