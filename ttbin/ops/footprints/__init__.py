"""What each op takes of a chip's memory: its buffers, its programs and their CBs, as ttnn 0.81.1 lays them out."""

from collections.abc import Sequence
from dataclasses import replace

from ttbin.errors import Error
from ttbin.model.program import Op
from ttbin.model.spellings import modern
from ttbin.model.system import Chip
from ttbin.model.tensor import MemoryConfig, TensorSpec
from ttbin.ops.fidelities import fidelity_of
from ttbin.ops.footprints import attention, elementwise, general, layout, matmul, movement, normalization, reduction
from ttbin.ops.footprints.script import Footprint, L1State, Rule, Script, Tensor

_FAMILIES = general, attention, elementwise, layout, matmul, movement, normalization, reduction


def _with_windows(script: Script) -> Sequence[Tensor | None]:
    from ttbin.ops.footprints.windows import rules  # only some programs need it, and it costs start-up time

    return (rules.conv if "conv" in script.name else rules.pool)(script)


_WINDOW_OPS = "conv1d conv2d conv_transpose2d avg_pool2d max_pool2d max_pool2d_with_indices"
RULES: dict[str, Rule] = {
    **{name: rule for family in _FAMILIES for name, rule in family.RULES.items()},
    **{f"ttnn.{name}": _with_windows for name in _WINDOW_OPS.split()},
}


def footprint_of(chip: Chip, l1: L1State, op: Op) -> Footprint:
    """It never fails: an op that no rule fits gets an estimate that says why."""
    name, attributes = modern(op)
    operands, results = ([v.type for v in side if not isinstance(v.type, str)] for side in (op.operands, op.results))
    try:
        script = Script(chip, l1, name, operands, results, attributes, fidelity_of(op))
        tensors = RULES.get(name, general.pass_through if name.startswith("debug.") else general.unknown)(script)
        if len(tensors) != len(results):
            raise Error(f"it has {len(results)} results")
        return script.finish(tensors)
    # A file can give an op any operands and attributes, and a rule's arithmetic assumes that they agree.
    except (Error, ArithmeticError, LookupError, ValueError) as error:
        script = Script(chip, l1, name, _interleaved(operands), _interleaved(results))
        script.estimate(
            f"not modelled: {error}" if isinstance(error, Error) else "its operands are not of a usual form"
        )
        return script.finish(general.unknown(script))._replace(depends_on_l1=True)


def _interleaved(specs: Sequence[TensorSpec]) -> list[TensorSpec]:
    return [replace(spec, memory=MemoryConfig(spec.memory.buffer_type)) for spec in specs]
