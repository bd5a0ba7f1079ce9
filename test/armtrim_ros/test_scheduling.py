import os

import pytest

from armtrim import InputError
from armtrim_ros.parameters import parse_cpus
from armtrim_ros.runtime import set_realtime, yield_to_everything


def test_cpu_lists():
    assert [parse_cpus(text) for text in ("", "2", "0,2-4")] == [set(), {2}, {0, 2, 3, 4}]
    with pytest.raises(InputError, match="such as"):
        parse_cpus("two")


def test_what_is_not_permitted_gets_a_message_and_no_error(monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(os, "sched_setscheduler", refuse)
    yield_to_everything()
    pinning, priority = set_realtime("1023", 50)
    assert "may use only" in pinning
    assert "rtprio" in priority
