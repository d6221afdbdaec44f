"""Ops of the debug dialect. None changes a value."""

from ttbin.ops.call import Call, Slot
from ttbin.ops.definition import define
from ttbin.tensors.dtypes import Array


@define(
    "debug.annotate", "debug.region_start", "debug.region_end", ignoring=("annotation", "region_id"), whole_mesh=True
)
def label(call: Call, x: Slot) -> list[Slot]:
    return [x]


def _logged(call: Call, x: Slot | None, text: str) -> list[Slot]:
    def log() -> list[Array]:
        import logging  # slow to import, and seldom needed

        logging.getLogger("ttbin").warning("%s: %s", call.op.name, text)
        return []

    call.on_host(log, results=[], effect=True)
    return [x] if x and call.op.results else []


@define("debug.print", whole_mesh=True)
def print_message(call: Call, x: Slot | None = None, *, message: str) -> list[Slot]:
    return _logged(call, x, repr(message))  # quoted, so that it cannot steer a terminal


@define("debug.breakpoint", whole_mesh=True)
def pass_breakpoint(call: Call, x: Slot | None = None) -> list[Slot]:
    return _logged(call, x, "passed, since a binary does not get to start a debugger")


@define("debug.memory_snapshot", whole_mesh=True)
def skip_snapshot(call: Call, x: Slot | None = None, *, file_path: str) -> list[Slot]:
    return _logged(call, x, f"{file_path!r} is not written; `ttbin memory` has the memory in use at every op")
