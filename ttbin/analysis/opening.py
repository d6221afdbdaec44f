"""Opens a binary for an analysis that runs it."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from ttbin.errors import Error, UnsupportedError
from ttbin.files import StrPath
from ttbin.formats.loading import load
from ttbin.model.binary import Binary
from ttbin.model.program import Program
from ttbin.ops.numerics import Numerics
from ttbin.runtime.inputs import Shards
from ttbin.runtime.lowering import Observer
from ttbin.runtime.plan import Output
from ttbin.runtime.runner import Runner
from ttbin.runtime.session import Session

# Those options of a run that say what is computed, and from what. The others write files, or repeat the run.
OPTIONS = (
    *("inputs", "init", "seed", "split", "tensor_dir", "enable_golden", "disable_golden", "pcc"),
    *("numerics", "program_index", "system", "l1_small_size", "threads", "fuse", "progress"),
    *("trust_cpu_library", "cpu_library_seconds", "cpu_library_mib", "while_seconds"),
)


def open_session(source: Binary | StrPath, options: Mapping[str, Any], *further: str) -> Session:
    known = (*OPTIONS, *further)
    if unknown := [name for name in options if name not in known]:
        raise Error(f"there is no option {unknown[0]!r} here; the options are {', '.join(known)}")
    binary = source if isinstance(source, Binary) else load(source)
    if binary.light_metal:
        raise UnsupportedError(f"{binary.name} is a capture, with commands and no ops: give the .ttnn that it records")
    return Session(binary, **options)


@contextmanager
def planned(
    session: Session,
    program: Program,
    inputs: Sequence[Shards],
    observers: Sequence[Observer],
    activity: str,
    numerics: Numerics | None = None,
) -> Iterator[Callable[[], list[Output]]]:
    """Yields a function that runs a variant of the session's program. Its outputs are not joined or checked."""
    options = replace(session.options, numerics=numerics or session.options.numerics)
    gc.collect()  # an earlier plan refers to itself, and holds all of its memory until then
    runner = Runner(session.binary, program, options, observers)
    with closing(runner.resources):
        plan, changing = runner.prepare(inputs)
        yield partial(plan.run, changing, options.progress and partial(options.progress, activity))
