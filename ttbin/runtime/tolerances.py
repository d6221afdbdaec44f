"""What a program's own arithmetic explains."""

from ttbin.model import kinds
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program
from ttbin.ops.fidelities import fidelity_of
from ttbin.ops.numerics import Numerics
from ttbin.runtime.calls import reachable_ops
from ttbin.runtime.comparison import Tolerance
from ttbin.runtime.options import Options

_LOFI_SHRINKAGE = 0.025  # it keeps 5 and 7 bits of its operands, and rounds neither up
_MOST_SHRINKAGE = 0.1


def _is_lofi(op: Op) -> bool:
    return op.name in kinds.PRODUCTS and len(op.operands) > 1 and fidelity_of(op).phases == 1


def tolerance_for(binary: Binary, program: Program, options: Options) -> Tolerance:
    lofi = 0 if options.numerics is Numerics.REFERENCE else sum(map(_is_lofi, reachable_ops(binary, program)))
    shrinkage = min(lofi * _LOFI_SHRINKAGE, _MOST_SHRINKAGE)
    return Tolerance(options.pcc, options.atol, options.rtol, shrinkage, options.golden_diff_topk)
