"""Finds every op and attribute of a program that ttbin cannot run, before anything runs."""

from ttbin.errors import UnsupportedError
from ttbin.model.binary import Binary
from ttbin.model.program import Op, Program
from ttbin.model.spellings import modern
from ttbin.ops.definition import definitions
from ttbin.runtime.calls import reachable_ops, written_alike

_REASONS = dict.fromkeys(("ttnn.generic", "ttnn.tt_lang_op"), " (its kernels are C++ for a chip's own processors)")


def require_support(binary: Binary, program: Program) -> None:
    """Raise one error that lists every op and attribute that ttbin cannot run."""
    known = definitions()
    missing: dict[str, list[Op]] = {}
    for ops in written_alike(reachable_ops(binary, program)):
        name, attributes = modern(ops[0])
        if name not in known:
            missing.setdefault(ops[0].name + _REASONS.get(name, ""), []).extend(ops)
        else:
            for attribute in known[name].strangers(attributes):
                missing.setdefault(f"{ops[0].name} with the attribute {attribute}", []).extend(ops)
    if missing:
        lines = [f"  {what}{_occurrences(ops)}" for what, ops in sorted(missing.items())]
        heading = f"{binary.name}: cannot run {program.name}, because ttbin does not support"
        raise UnsupportedError("\n".join([heading, *lines, "`ttbin read` can still list the program."]))


def _occurrences(ops: list[Op]) -> str:
    times = f", {len(ops)} times" if len(ops) > 1 else ""
    return f"{times}, {'first ' if times else ''}at {ops[0].location}" if ops[0].location else times
