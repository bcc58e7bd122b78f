"""Ending calls early, from another thread or at a deadline."""

import math
import time
from typing import Self

from tenon import _native


class Cancellation:
    """Within `with`, this thread's calls raise `CancelledError` once any thread has called
    `cancel`, or `seconds` after it was made. Several threads may be within one.

    A call stops between two kernels, and the model stays usable.
    """

    __module__ = "tenon"

    def __init__(self, seconds: float | None = None) -> None:
        if seconds is not None and math.isnan(seconds):
            raise ValueError("a Cancellation needs a number of seconds, not NaN")
        self._flag = bytearray(1)  # which a run reads without the GIL
        self._deadline = math.inf if seconds is None else time.monotonic() + seconds

    def cancel(self) -> None:
        self._flag[0] = True

    @property
    def cancelled(self) -> bool:
        return bool(self._flag[0]) or time.monotonic() >= self._deadline

    def __enter__(self) -> Self:
        _native.enter_cancellation(self, self._flag, self._deadline)
        return self

    def __exit__(self, *error: object) -> None:
        _native.leave_cancellation(self)
