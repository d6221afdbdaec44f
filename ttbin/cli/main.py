"""Runs a command, and turns what goes wrong into a message and an exit code.

The rest of ttbin is imported late, so that Ctrl-C is ours to handle from the start.
"""

import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from functools import partial

from ttbin.errors import Error
from ttbin.interrupts import run_interruptibly


def start() -> int:
    """`main`, in a process that does nothing else."""
    # OpenBLAS's threads spin for a while after NumPy is imported, on the cores that the kernels need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Reading and planning make many objects and almost no garbage, so look for it seldom.
    gc.set_threshold(500_000)
    # A stream that the caller has closed is None.
    sys.stdout, sys.stderr = sys.stdout or io.StringIO(), sys.stderr or io.StringIO()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    words = sys.argv[1:]
    code = run_interruptibly(partial(main, words), partial(_fail, "interrupted", words))
    gc.freeze()
    return code


def main(words: Sequence[str]) -> int:
    from ttbin.cli.output import ExitCode, print_error
    from ttbin.cli.parser import parse

    try:
        arguments = parse(words)
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print_error(f"warning: {message}")
            code: int = arguments.execute(arguments)
        sys.stdout.flush()
    except Error as error:
        return _fail(str(error), words)
    except MemoryError:
        return _fail("this machine has run out of memory", words)
    except BrokenPipeError:
        _drop_output()
        return ExitCode.ERROR
    except OSError as error:  # the files that a command names raise `Error`, so it is standard output or a scratch file
        return _fail(str(error) if error.filename else f"cannot write: {error.strerror or error}", words)
    return code


def _fail(message: str, words: Sequence[str]) -> int:
    from ttbin.cli.output import ExitCode, print_error, print_json

    try:
        print_error(message)
        if "--json" in words:
            print_json({"error": message})
        sys.stdout.flush()
    except OSError:
        _drop_output()
    return ExitCode.ERROR


def _drop_output() -> None:
    """Python flushes both streams once more at exit, which would fail again."""
    nowhere = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(nowhere, stream.fileno())
