"""Starts the graph's processes without `ros2 launch`, and leaves none of them behind."""

import contextlib
import ctypes
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from typing import IO

from armtrim.errors import ArmtrimError, InputError
from armtrim_ros.graph import Process

EXIT_WITHIN_S = 6.0
_PR_SET_PDEATHSIG = 1


class ProcessGroup:
    def __init__(
        self,
        processes: Sequence[Process],
        environment: Mapping[str, str] | None = None,
        output: IO[bytes] | None = None,
    ) -> None:
        """The nodes write to `output`, or to standard error."""
        self._processes, self._output = processes, output or sys.stderr
        self._environment = environment
        self._children: dict[str, subprocess.Popen] = {}
        self._mourned: set[str] = set()

    def __enter__(self) -> "ProcessGroup":
        try:
            self.start_missing()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for child in self._children.values():
            child.terminate()
            child.send_signal(signal.SIGCONT)
        deadline = time.monotonic() + EXIT_WITHIN_S
        for child in self._children.values():
            while child.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(KeyboardInterrupt):  # it must not cut the braking short
                    time.sleep(0.02)
            child.kill()
            child.wait()

    def start_missing(self) -> None:
        """Start every process that is not running."""
        prctl = ctypes.CDLL(None).prctl
        for process in self._processes:
            if process.name not in self.running:
                self._mourned.discard(process.name)
                self._children[process.name] = subprocess.Popen(
                    [sys.executable, *process.arguments, "--ros-args", *process.ros_arguments],
                    env=self._environment,
                    stdin=subprocess.DEVNULL,
                    stdout=self._output,
                    stderr=subprocess.STDOUT,
                    # The nodes wind down even if this process is killed outright.
                    preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
                )

    def send(self, name: str, number: signal.Signals) -> None:
        self._children[name].send_signal(number)

    @property
    def running(self) -> list[str]:
        return [name for name, child in self._children.items() if child.poll() is None]

    @property
    def pids(self) -> dict[str, int]:
        return {name: child.pid for name, child in self._children.items()}

    def check(self) -> list[str]:
        """Returns news of nodes that have exited. Raises if one was essential, or refused input."""
        news = []
        for process in self._processes:
            status = self._children[process.name].poll()
            if status is not None and process.name not in self._mourned:
                news.append(f"the {process.name} node exited with status {status}")
                if process.essential or status == InputError.exit_status:
                    raise ArmtrimError(news[-1])
                self._mourned.add(process.name)
        return news
