"""A progress bar that appears only once a run has gone on for a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.5


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Yields a function to tell what is being done and how far it is. The bar is drawn on a terminal only."""
    start, terminal = time.monotonic(), sys.stderr.isatty()
    bar: Progress | None = None

    def update(activity: str, fraction: float) -> None:
        nonlocal bar
        if bar is None and terminal and time.monotonic() - start > _QUIET_SECONDS:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True)
            bar.add_task(activity, total=1)
            bar.start()
        if bar:
            bar.update(bar.task_ids[0], description=activity, completed=fraction)

    try:
        yield update
    finally:
        if bar:
            bar.stop()
