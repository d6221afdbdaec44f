"""Matrix products."""

from ttbin.kernels.tensor import Tensor
from ttbin.model.attributes import Record
from ttbin.ops.arithmetic import arithmetic
from ttbin.ops.call import Call
from ttbin.ops.definition import define
from ttbin.ops.fidelities import default_fidelity
from ttbin.ops.functions import silu
from ttbin.ops.numerics import Fidelity


def product(call: Call, a: Tensor, b: Tensor, fidelity: Fidelity) -> Tensor:
    """`a @ b` on the matrix unit."""
    return arithmetic(call, fidelity).matmul(*fidelity.cut(a, b, call.numerics))


@define("ttnn.matmul", "ttnn.linear", ignoring=("ttnn.fused_swiglu",))
def linear(
    call: Call,
    a: Tensor,
    b: Tensor,
    bias: Tensor | None = None,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: str | Record | None = None,
    matmul_program_config: Record | None = None,
    compute_config: Record | None = None,
) -> Tensor:
    fidelity = default_fidelity(call.op).overridden_by(compute_config)
    on, (a, b) = arithmetic(call, fidelity), fidelity.cut(a, b, call.numerics)
    a = a.swapaxes(-1, -2) if transpose_a and a.ndim > 1 else a
    b = b.swapaxes(-1, -2) if transpose_b and b.ndim > 1 else b
    y = on.matmul(a, b)
    if bias is not None:
        while bias.ndim > len(call.result.shape) and bias.shape[0] == 1:  # the result need not take on its rank
            bias = bias[0]
        y = on.biased(y, bias)
    if call.op.attributes.get("ttnn.fused_swiglu"):  # the libtt fork's: the columns are [up | gate]
        half = y.shape[-1] // 2
        y = y[..., :half] * silu(y[..., half:])
    fused = matmul_program_config.get("fused_activation") if matmul_program_config else None
    return on.afterwards(on.packed(on.activated(y, [fused])), None if fused else activation)
