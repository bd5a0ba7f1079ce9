"""Tells when something has gone silent."""

import math


class Watchdog:
    """Counts only time in which its own process was awake: after a stall of its own, the message
    that it misses may well be waiting in the queue."""

    def __init__(self, timeout_s: float, poll_s: float) -> None:
        self._timeout_s, self._longest_step_s = timeout_s, 2 * poll_s
        self._silent_s, self._polled_at = math.inf, -math.inf

    @property
    def expired(self) -> bool:
        """True until the first `feed`."""
        return self._silent_s > self._timeout_s

    def feed(self) -> None:
        self._silent_s = 0.0

    def poll(self, now_s: float) -> None:
        self._silent_s += min(max(now_s - self._polled_at, 0.0), self._longest_step_s)
        self._polled_at = now_s
