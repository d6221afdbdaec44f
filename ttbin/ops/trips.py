"""Stops loops that go on too long. Time is the processor's, so that a busy machine stops no more than an idle one."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from time import thread_time

MOST_TRIPS = 1_000_000  # of a loop, times those of the counted loops around it
WHILE_SECONDS = 5  # for a loop with a condition, in a small binary
COUNTED_SECONDS = 3600
_OPS_FOR_A_SECOND = 30  # squared: a larger model takes longer for a trip, and is given more trips
_SAMPLE_SECONDS = 1
_ADVICE = "If it needs longer, raise --while-seconds"


def trip_count(initial: float, limit: float, step: float) -> int:
    if initial >= limit:
        return 0
    if step <= 0:
        raise ValueError(f"it counts from {initial} to {limit} in steps of {step}")
    return int(-((initial - limit) // step))


class Trips:
    """The loops of one program. Its methods raise ValueError."""

    def __init__(self, ops: int, seconds: float | None) -> None:
        self._while_seconds = seconds or WHILE_SECONDS + (ops / _OPS_FOR_A_SECOND) ** 2
        self._counted_seconds = seconds or max(COUNTED_SECONDS, self._while_seconds)
        self._repeats, self._deadline = 1, math.inf  # as the loops that are running have set them

    @contextmanager
    def of_a_loop(self, count: int | None) -> Iterator[Iterator[int]]:
        """The numbers of its trips. Without a count, the caller ends it."""
        outside = self._repeats, self._deadline
        try:
            if count is None:
                self._deadline = min(self._deadline, thread_time() + self._while_seconds)
                yield self._open_ended()
            else:
                self._repeats *= count
                yield self._counted(count)
        finally:
            self._repeats, self._deadline = outside

    def _now(self) -> float:
        if (now := thread_time()) > self._deadline:
            raise ValueError(f"a loop's condition still holds after {self._while_seconds:.3g} s. {_ADVICE}")
        return now

    def _open_ended(self) -> Iterator[int]:
        for trip in range(MOST_TRIPS + 1):
            self._now()
            yield trip
        raise ValueError(f"it has not ended within the limit of {MOST_TRIPS:,} trips")

    def _counted(self, count: int) -> Iterator[int]:
        if (total := self._repeats) > MOST_TRIPS:
            around = " with the loops around it" * (total > count)
            raise ValueError(f"it has {total:,} trips{around}, which is past the limit of {MOST_TRIPS:,}")
        start = math.inf
        for trip in range(count):
            now = self._now()
            if trip == 1:  # the first may have compiled kernels
                start = now
            elif (
                now - start > _SAMPLE_SECONDS and (needs := (now - start) / (trip - 1) * total) > self._counted_seconds
            ):
                raise ValueError(f"its {total:,} trips would take {needs:,.0f} s. {_ADVICE}")
            yield trip
