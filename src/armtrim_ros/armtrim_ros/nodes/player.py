"""Plays a log to the other nodes in lockstep, in place of the arm and of the reference node.

It reads joint states and targets from the log and nothing else, so it has no command to publish.
"""

import signal
import time as wall
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from armtrim.control.monitors import StateMonitor
from armtrim.errors import ArmtrimError, error_at
from armtrim.files import expand_home
from armtrim.logs import SIMULATOR_FRAME
from armtrim.reference.generator import WindowRequest
from armtrim.replay.run import (
    RecordedReference,
    ReplaySegment,
    load_script,
    replay_segments,
    run_of,
)
from armtrim.timing import MODELS, PAUSE_S
from armtrim_ros import topics
from armtrim_ros.cdr import seconds, stamp_at
from armtrim_ros.nodes.base import OK, ArmNode

_MAX_CATCH_UP_S = 0.05


class PlayerNode(ArmNode):
    def __init__(self) -> None:
        super().__init__("player")
        path = expand_home(self.value("bag"))
        _, _, self._log = load_script(self.value("robot"), None, path)
        self._scenes = list(self._without_gaps(path))
        self._commands = np.empty_like(self._log.position)
        self._rows, self._row = self._play(), 0
        self._stamp, self._due, self._problem = None, wall.monotonic(), ""
        self._states = self.publisher(topics.states(self.robot))
        self._clocks = self.create_publisher(Clock, "/clock", 1)
        self._publish_window = self.window_publisher(topics.REFERENCE_WINDOW)
        self.listen(topics.CUE, self._on_cue)
        self.listen(topics.COMMAND, self._on_command)
        self.every(0.002, self._advance)
        for warning in self._log.warnings:
            self.get_logger().warning(warning)

    def wind_down(self) -> bool:
        if self._problem:
            raise ArmtrimError(self._problem)
        return True

    def _without_gaps(self, path: Path) -> Iterator[ReplaySegment]:
        """On the log's own stamps, but for a start near zero and for what follows a gap."""
        end_s = None
        for scene in replay_segments(self._log, self.robot):
            watch = StateMonitor(self.robot)
            for state in zip(scene.time.tolist(), scene.position, scene.velocity, strict=True):
                if problem := watch.problem(*state):  # the controller would leave it unanswered
                    raise error_at(
                        path, None, f"{state[0] - self._log.time[0]:.3f} s in, {problem}"
                    )
                watch.accept(*state)
            early_s = MODELS.period_s * np.ceil((topics.START_S - scene.time[0]) / MODELS.period_s)
            shift_s = max(early_s, 0.0) if end_s is None else end_s + PAUSE_S - scene.time[0]
            end_s = scene.time[-1] + shift_s
            yield scene.shifted(shift_s)

    def _play(self) -> Iterator[None]:
        """Publishes one state for each step."""
        speed, frame = self.value("speed"), SIMULATOR_FRAME
        for scene in self._scenes:
            self._reference = RecordedReference(self.robot, scene)
            for row, step_s in enumerate(np.diff(scene.time, append=scene.time[-1]).tolist()):
                self._stamp = stamp_at(float(scene.time[row]))
                fields = {k: getattr(scene, k)[row] for k in ("position", "velocity", "effort")}
                self._states.publish(self.joints.write(self._stamp, frame, **fields))
                self._clocks.publish(Clock(clock=self._stamp))
                due = self._due + (step_s / speed if speed > 0 else 0.0)
                self._due = max(due, wall.monotonic() - _MAX_CATCH_UP_S)
                yield
        self._finish()

    def _advance(self) -> None:
        if self._stamp is None and wall.monotonic() >= self._due:
            next(self._rows, None)

    def _on_cue(self, message: JointState) -> None:
        for window in self._reference.answer(WindowRequest(seconds(message.header.stamp), None)):
            self._publish_window(window.time, window.position, window.velocity, window.acceleration)

    def _on_command(self, message: JointState) -> None:
        if message.header.stamp == self._stamp:
            self._commands[self._row] = self.joints.read(message, self.drive.interface)
            self._stamp, self._row = None, self._row + 1
            self.report(OK, "playing", {"rows": f"{self._row} of {len(self._commands)}"}, False)
            self._advance()

    def _finish(self) -> None:
        try:
            if out := self.value("out"):
                run_of(self.robot, self._log, self._commands, []).write(expand_home(out))
            self.get_logger().info(f"played {self._row} states" + f" into {out}" * bool(out))
        except ArmtrimError as error:
            self._problem = str(error)
        signal.raise_signal(signal.SIGTERM)
