"""The arithmetic of mixtures of experts. A device's results are [its experts, all tokens, width], mostly zeros."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

from ttbin.kernels.shaping import repeat
from ttbin.kernels.tensor import Tensor, maximum, minimum
from ttbin.model.attributes import Record
from ttbin.model.tensor import DType
from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import define
from ttbin.ops.expert_weights import Ring
from ttbin.ops.families.collectives import ROUTING
from ttbin.ops.families.matmul import product
from ttbin.ops.families.routing import as_rows, checked_choices, combined, matches, sent_back
from ttbin.ops.fidelities import default_fidelity
from ttbin.ops.functions import sigmoid, silu
from ttbin.ops.numerics import Fidelity
from ttbin.ops.routed import for_chosen_rows
from ttbin.ops.signature import Count, Size, Tensor4D
from ttbin.tensors.dtypes import BFLOAT16, Array
from ttbin.tensors.pages import ceil_div, round_up
from ttbin.tensors.rounding import Rounding

_ALIGNED = 4  # records start every 16 bytes, which is this many words
_END = -1  # of a list of tokens
_COMBINE_CORES = (4, 3)  # how upstream's runtime shares a combine's tokens and their width among cores


@define("ttnn.sparse_matmul", ignoring=("nnz", "program_config"))
def sparse_matmul(
    call: Call,
    a: Tensor4D,
    b: Tensor4D,
    sparsity: Tensor,
    *,
    is_input_a_sparse: bool = False,
    is_input_b_sparse: bool = True,
    compute_config: Record | None = None,
) -> Tensor:
    """Blocks whose sparsity is zero are zeros. Unless `a` is sparse, each of its matrices meets each of `b`'s."""
    if not (is_input_a_sparse or is_input_b_sparse):
        raise ValueError("neither of its operands is sparse")
    weights, height = b.reshape(-1, *b.shape[2:]), a.shape[2]
    experts, fidelity = weights.shape[0], default_fidelity(call.op).overridden_by(compute_config)
    blocks = a.reshape(-1, experts if is_input_a_sparse else 1, *a.shape[2:]).swapaxes(0, 1)
    chosen = repeat(sparsity.reshape(blocks.shape[1], experts).differs(0).swapaxes(0, 1), height, 1)

    def multiply(rows: Tensor, weight: Tensor) -> Tensor:
        return call.rounded(product(call, rows, weight, fidelity), call.result.dtype)

    y = for_chosen_rows(call, multiply, blocks.reshape(blocks.shape[0], -1, a.shape[3]), chosen, [weights])
    y = y.reshape(experts, -1, height, b.shape[3]).swapaxes(0, 1)
    return y.reshape(*a.shape[:2], *(() if is_input_a_sparse else b.shape[:2]), *y.shape[2:])


@define("ttnn.prepare_moe_compute_w0_w1_weights", ignoring=("bh_ring_size",))
def prepare_gate_up(
    call: Call,
    gate: Tensor4D,
    up: Tensor4D,
    gate_bias: Tensor | None = None,
    up_bias: Tensor | None = None,
    *,
    hidden_size: Count,
    intermediate_size: Count,
) -> Tensor:
    call.rounding, ring = Rounding.HOST, Ring.balanced(call.result.shape[0], hidden_size, intermediate_size)
    return ring.pack_gate_up([gate, up], [gate_bias, up_bias], call.result.shape)


@define("ttnn.prepare_moe_compute_w2_weights", ignoring=("bh_ring_size",))
def prepare_down(
    call: Call, down: Tensor4D, bias: Tensor | None = None, *, hidden_size: Count, intermediate_size: Count
) -> Tensor:
    call.rounding, ring = Rounding.HOST, Ring.balanced(call.result.shape[0], hidden_size, intermediate_size)
    return ring.pack_down(down, bias, call.result.shape)


def _swiglu(gate: Tensor, up: Tensor) -> Tensor:
    """With GPT-OSS's constants."""
    gate = minimum(gate, 7.0)
    return (maximum(minimum(up, 7.0), -7.0) + 1.0) * gate * sigmoid(gate * 1.702)


_GATES: dict[str, Callable[[Tensor, Tensor], Tensor]] = {"silu": lambda gate, up: silu(gate) * up, "swiglu": _swiglu}


def _feed_forward(call: Call, operands: Sequence[Slot], ring: Ring, layer: int, has_bias: bool, gate: str) -> Slot:
    """`operands` are the tokens, their choices, the mapping and the two packed weights."""

    def project(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        y = product(call, x, weight, Fidelity(1))
        return y if bias is None else y + bias

    def compute(x: Tensor, *weights: Tensor) -> Tensor:
        to_gate, up, down = (weights[which::3] for which in range(3))
        inner = call.rounded(_GATES[gate](project(x, *to_gate), project(x, *up)), DType.BFLOAT16)
        return call.rounded(project(inner, *down), DType.BFLOAT16)

    def on_device(
        device: int, tokens: Tensor, chosen: Tensor, mapping: Tensor, gate_up: Tensor, down: Tensor
    ) -> Tensor:
        projections = *ring.unpack_gate_up(gate_up, layer, has_bias), ring.unpack_down(down, layer, has_bias)
        weights = [each for parts in zip(*projections, strict=True) for each in parts if each is not None]
        experts, rows = weights[0].shape[0], as_rows(tokens)

        def choosers(chosen: Array, mapping: Array) -> list[Array]:
            return [matches(chosen, mapping, device, one_hot=False, room=experts).max(1).T]

        mask = [((experts, rows.shape[0]), DType.BOOL)]
        (wanted,) = call.on_host(choosers, as_rows(chosen), as_rows(mapping), results=mask)
        return for_chosen_rows(call, compute, rows[None], wanted, weights)

    return Slot.of(on_device(device, *(each.on(device) for each in operands)) for device in range(call.devices))


@define(
    "ttnn.moe_compute",
    ignoring=(*ROUTING, "output_height_shard_dim", "mux_core_range_set", "bh_ring_size"),
    whole_mesh=True,
)
def moe_compute(
    call: Call,
    tokens: Slot,
    chosen: Slot,
    scores: Slot,
    mapping: Slot,
    gate_up: Slot,
    down: Slot,
    destination: Slot | None = None,
    semaphore: None = None,
    *,
    layer_id: Size,
    intermediate_size: Count,
    has_bias: bool,
    cluster_axis: int,
    activation_function: Literal["silu", "swiglu"] = "silu",
) -> list[Slot]:
    """Its result is not yet weighted by the scores."""
    ring = Ring.balanced(gate_up.on(0).shape[0], tokens.on(0).shape[-1], intermediate_size)
    outputs = _feed_forward(
        call, [tokens, chosen, mapping, gate_up, down], ring, layer_id, has_bias, activation_function
    )
    result = call.result_slot(combined(call, outputs, chosen, mapping, cluster_axis, one_hot=False))
    if destination:
        destination.shards = result.shards
    return [destination or result]


def _record_size(experts: int) -> int:
    """A record is a token, its choice for each expert, and its score for each."""
    return round_up(1 + 2 * experts, _ALIGNED)


def _dense_rows(counts: Array, tokens: int, height: int) -> tuple[Array, Array, Array, Array]:
    """For each result: its expert, its place in that expert's list, and the core row and row where it is kept."""
    expert, place = np.nonzero(np.arange(tokens) < counts[:, None])
    shares = counts[:, None] // height + (np.arange(height) < counts[:, None] % height)
    ends = shares.cumsum(1)[expert]
    core_row = (place[:, None] >= ends).sum(1)
    start = (ends - shares[expert])[np.arange(len(place)), core_row]
    return expert, place, core_row, expert * ceil_div(tokens, height) + place - start


def _as_shards(dense: Array, cores: Sequence[int], width: int) -> Array:
    """A view of the combine cores' memory, as [core rows, core columns, rows, each core's share of the width]."""
    share, used = width // cores[1], dense.reshape(len(dense), -1)[: cores[0] * cores[1]]
    return used[:, : used.shape[1] // share * share].reshape(*cores, -1, share)


def _bookkeeping(found: Array, scores: Array) -> list[Array]:
    """The counts, the records and each expert's list of tokens."""
    tokens, choices, experts = found.shape
    used, choice = found.max(1), found.argmax(1)
    bits = np.take_along_axis(scores.astype(BFLOAT16).view(np.uint16), choice, 1)
    active = np.flatnonzero(used.any(1))
    fields = np.column_stack([np.arange(tokens), np.where(used, choice, choices + 1), bits * used])[active]
    records = np.zeros((tokens + 1, _record_size(experts)), np.int32)
    records[: len(active), : fields.shape[1]], records[len(active), 0] = fields, _END
    lists = np.zeros((experts, tokens + 1, _ALIGNED), np.int32)
    for entries, own in zip(lists, used.T, strict=True):
        entries[: own.sum() + 1, 0] = [*np.flatnonzero(own), _END]
    return [np.pad(used.sum(0), (0, -experts % _ALIGNED))[None], records.reshape(1, -1), lists.reshape(experts, -1)]


@define("ttnn.moe_gpt", ignoring=("cluster_axis",), whole_mesh=True)
def moe_gpt(
    call: Call,
    tokens: Slot,
    chosen: Slot,
    scores: Slot,
    mapping: Slot,
    gate_up: Slot,
    down: Slot,
    *,
    output_height_shard_dim: Count = 4,
    output_width_shard_dim: Count = 3,
    hidden_size: Count = 2880,
) -> list[Slot]:
    """Its results are what `selective_reduce_combine` reads."""
    chosen = checked_choices(call, chosen, mapping, one_hot=False)
    has_bias, cores = gate_up.on(0).shape[-2] > hidden_size, (output_height_shard_dim, output_width_shard_dim)
    outputs = _feed_forward(call, [tokens, chosen, mapping, gate_up, down], Ring.of_gpt(), 0, has_bias, "swiglu")
    *lists, dense, _ = call.op.results

    def arrange(device: int, outputs: Array, chosen: Array, scores: Array, mapping: Array) -> list[Array]:
        found = matches(chosen, mapping, device, one_hot=False, room=len(outputs))
        kept = counts, _, token_lists = _bookkeeping(found, scores)
        expert, place, core_row, row = _dense_rows(counts[0, : len(outputs)], len(chosen), cores[0])
        memory, rows = np.zeros(dense.shape, outputs.dtype), outputs[expert, token_lists[expert, place * _ALIGNED]]
        _as_shards(memory, cores, hidden_size)[core_row, :, row] = rows.reshape(-1, cores[1], hidden_size // cores[1])
        return [*kept, memory]

    shapes = [*((value.shape, DType.INT32) for value in lists), (dense.shape, outputs.on(0).dtype)]
    by_device = []
    for device in range(call.devices):
        routing = [as_rows(each.on(device)) for each in (chosen, scores, mapping)]
        results = call.on_host(partial(arrange, device), outputs.on(device), *routing, results=shapes)
        by_device.append([*results, results[-1]])
    return [call.result_slot(shards, position) for position, shards in enumerate(zip(*by_device, strict=True))]


@define("ttnn.selective_reduce_combine", ignoring=("experts",), whole_mesh=True)
def selective_reduce_combine(
    call: Call,
    dense: Slot,
    records: Slot,
    token_lists: Slot,
    counts: Slot,
    *,
    hidden_size: Count,
    batch_size: Count,
    seq_size: Count,
    select_experts_k: Count,
) -> list[Slot]:
    tokens, experts = batch_size * seq_size, token_lists.on(0).shape[0]

    def find(_: int, dense: Array, records: Array, token_lists: Array, counts: Array) -> tuple[Array, Array, Array]:
        expert, place, core_row, row = _dense_rows(counts.ravel()[:experts].astype(int), tokens, _COMBINE_CORES[0])
        token = token_lists.reshape(experts, tokens + 1, -1)[expert, place, 0]
        records = records.reshape(-1, _record_size(experts))
        is_of_token = token[:, None] == records[:, 0]
        if not is_of_token.any(1).all():
            raise ValueError("an expert's list has a token that has no record")
        rows = _as_shards(dense, _COMBINE_CORES, hidden_size)[core_row, :, row].reshape(-1, hidden_size)
        return records[is_of_token.argmax(1), 1 + expert], token, rows

    size = select_experts_k, tokens, hidden_size
    return [call.result_slot(sent_back(call, 0, size, find, dense, records, token_lists, counts))]
