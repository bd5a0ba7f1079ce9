"""Where and how urgently a process runs."""

import contextlib
import os
import re

from armtrim._errors import InputError


def parse_cpus(text: str) -> set[int]:
    """As taskset takes them: 2,3 or 2-3."""
    if not re.fullmatch(r"(\d{1,4}(-\d{1,4})?(,|$))*", text, re.ASCII):
        raise InputError(f"cpus '{text}' should be a list such as 2,3 or 2-3")
    spans = [[int(end) for end in part.split("-")] for part in text.split(",") if part]
    return {cpu for span in spans for cpu in range(span[0], span[-1] + 1)}


def favour(cpus: str, priority: int) -> list[str]:
    """Pin this process and raise its priority, DDS's threads too. Returns what was not allowed."""
    if not 0 <= priority <= 99:
        raise InputError(f"priority {priority} should be 0 (normal) or 1 to 99 (real time)")
    threads, refusals = [int(name) for name in os.listdir("/proc/self/task")], []  # noqa: PTH208
    try:
        for thread in threads if (chosen := parse_cpus(cpus)) else []:
            os.sched_setaffinity(thread, chosen)
    except OSError:
        allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))))
        refusals.append(f"cannot run on cpus {cpus}: this process may use only {allowed}")
    try:
        for thread in threads if priority else []:
            os.sched_setscheduler(thread, os.SCHED_FIFO, os.sched_param(priority))
    except PermissionError:
        refusals.append(
            f"real-time priority {priority} is not permitted, so it runs at normal priority: raise "
            "rtprio in /etc/security/limits.conf, or give the container CAP_SYS_NICE"
        )
    return refusals


def yield_to_everything() -> None:
    """From now on, this thread runs only on a core that nothing else wants."""
    with contextlib.suppress(OSError):  # some sandboxes have only the one policy
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
