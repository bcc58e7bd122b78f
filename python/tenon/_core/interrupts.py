"""Keeps Ctrl-C out of work that must not be left half done."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import CodeType, FrameType


def _is_within(code: CodeType, frame: FrameType | None) -> bool:
    while frame and frame.f_code is not code:
        frame = frame.f_back
    return frame is not None


@contextlib.contextmanager
def held_except_within(code: CodeType) -> Iterator[None]:
    """Ctrl-C waits for the end of the block, unless it comes while this code is running."""
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    is_due = False

    def hold(number: int, frame: FrameType | None) -> None:
        nonlocal is_due
        if _is_within(code, frame):
            handler(number, frame)
        else:
            is_due = True

    signal.signal(signal.SIGINT, hold)
    try:
        yield
    finally:
        if signal.getsignal(signal.SIGINT) is hold:
            signal.signal(signal.SIGINT, handler)
        if is_due:
            signal.raise_signal(signal.SIGINT)
