"""Catches the signals that ask a process to exit, so that it can first finish what it must."""

import contextlib
import signal
from collections.abc import Iterator
from typing import Any


def handle_exit_signals(handler: Any) -> dict[signal.Signals, Any]:
    """Give SIGINT, SIGTERM and SIGHUP a handler, and return those that they had before.

    A SIGHUP that is ignored, as it is under `nohup`, stays ignored.
    """
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return {number: signal.signal(number, handler) for number in numbers}


@contextlib.contextmanager
def caught_exit_signals() -> Iterator[list[int]]:
    """Yield a list to which those signals are appended, instead of interrupting the block."""
    caught: list[int] = []
    before = handle_exit_signals(lambda number, _: caught.append(number))
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
