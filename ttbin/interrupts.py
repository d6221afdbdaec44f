"""Stopping a process of ttbin's own so that it tidies up first. A library call leaves signals to its caller."""

import os
import signal
import sys
from collections.abc import Callable

_RETRY_SECONDS = 0.01


def run_interruptibly(work: Callable[[], int], on_interrupt: Callable[[], int]) -> int:
    """Ctrl-C, SIGTERM and a terminal that closes each raise `KeyboardInterrupt` in `work`; later, they exit."""
    was_signalled = is_over = False

    def interrupt(*_: object) -> None:
        nonlocal was_signalled
        was_signalled = True
        if is_over:
            os._exit(1)
        if not _is_tidying_up(sys.exception()):
            raise KeyboardInterrupt

    def on_lost_exception(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops what is raised in a finalizer or a callback, of which every import has one."""
        if isinstance(lost.exc_value, KeyboardInterrupt):
            signal.signal(signal.SIGALRM, interrupt)
            signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
        else:
            sys.__unraisablehook__(lost)

    sys.unraisablehook = on_lost_exception
    try:
        try:
            for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                if signal.getsignal(number) is not signal.SIG_IGN:  # as `nohup` asks
                    signal.signal(number, interrupt)
            return work()
        finally:
            is_over = True
    except BaseException as problem:
        # An extension that is interrupted while it is imported raises ImportError instead.
        if not (was_signalled or isinstance(problem, KeyboardInterrupt)):
            raise
    return on_interrupt()


def _is_tidying_up(handled: BaseException | None) -> bool:
    return handled is not None and (isinstance(handled, KeyboardInterrupt) or _is_tidying_up(handled.__context__))
