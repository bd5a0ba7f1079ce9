"""Joins the messages of two topics by their stamps."""

from collections import deque
from collections.abc import Callable
from typing import Any

from armtrim_ros._topics import BACKLOG


class Pairing:
    """Each joint state with what the controller published for it. Unmatched ones are dropped."""

    def __init__(self, take: Callable[[float, Any, Any], None]) -> None:
        self._take = take
        self._states: deque[tuple[float, Any]] = deque(maxlen=BACKLOG)
        self._answers: deque[tuple[float, Any]] = deque(maxlen=BACKLOG)

    def state(self, time: float, state: Any) -> None:
        self._add(self._states, time, state)

    def answer(self, time: float, answer: Any) -> None:
        self._add(self._answers, time, answer)

    def _add(self, queue: deque, time: float, value: Any) -> None:
        states, answers = self._states, self._answers
        if queue and time < queue[-1][0]:  # the driver's clock was reset
            queue.clear()
        queue.append((time, value))
        while states and answers:
            if states[0][0] == answers[0][0]:
                self._take(*states.popleft(), answers.popleft()[1])
            else:
                (states if states[0][0] < answers[0][0] else answers).popleft()
