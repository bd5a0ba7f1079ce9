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
    """A context manager that runs the graph's processes, which write to `output` or to stderr.

    On leaving, it asks each process to exit, and kills those that take longer than EXIT_WITHIN_S.
    """

    def __init__(
        self,
        processes: Sequence[Process],
        environment: Mapping[str, str] | None = None,
        output: IO[bytes] | None = None,
    ) -> None:
        self._processes = processes
        self._environment = environment
        self._output = output or sys.stderr
        self._children: dict[str, subprocess.Popen] = {}
        self._exits_reported: set[str] = set()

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
            child.send_signal(signal.SIGCONT)  # a drill may have frozen it
        deadline = time.monotonic() + EXIT_WITHIN_S
        for child in self._children.values():
            while child.poll() is None and time.monotonic() < deadline:
                with contextlib.suppress(KeyboardInterrupt):  # it must not cut the braking short
                    time.sleep(0.02)
            child.kill()
            child.wait()

    @property
    def running(self) -> list[str]:
        """The names of the processes that have not exited."""
        return [name for name in self._children if self.exit_status(name) is None]

    @property
    def pids(self) -> dict[str, int]:
        """The id of each process that was started, by its name."""
        return {name: child.pid for name, child in self._children.items()}

    def exit_status(self, name: str) -> int | None:
        """Return a process's exit status, or None while it runs."""
        return self._children[name].poll()

    def start_missing(self) -> None:
        """Start every process that is not running."""
        prctl = ctypes.CDLL(None).prctl
        for process in self._processes:
            if process.name not in self.running:
                self._exits_reported.discard(process.name)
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
        """Send a signal to one process."""
        self._children[name].send_signal(number)

    def check(self) -> list[str]:
        """Return a sentence for each process that has exited since the last call.

        Raises:
            ArmtrimError: If that process is essential, or exited because it refused its input.
        """
        exits = []
        for process in self._processes:
            status = self.exit_status(process.name)
            if status is None or process.name in self._exits_reported:
                continue
            message = f"the {process.name} node exited with status {status}"
            if process.essential or status == InputError.exit_status:
                raise ArmtrimError(message)
            self._exits_reported.add(process.name)
            exits.append(message)
        return exits
