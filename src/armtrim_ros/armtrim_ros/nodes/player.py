"""Plays a log to the other nodes in lockstep, in place of the arm and of the reference node.

It reads joint states and targets from the log and nothing else, so it has no command to publish.
"""

import signal
import time as wall
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from builtin_interfaces.msg import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import JointState

from armtrim.control.monitors import StateMonitor
from armtrim.errors import ArmtrimError, error_at
from armtrim.files import expand_home
from armtrim.logs import SIMULATOR_FRAME
from armtrim.reference.generator import WindowRequest
from armtrim.replay.run import Run, load_replay_inputs
from armtrim.replay.segments import RecordedReference, ReplaySegment, replay_segments
from armtrim.timing import MODELS, PAUSE_S
from armtrim_ros import topics
from armtrim_ros.cdr import seconds, stamp_at
from armtrim_ros.nodes.base import OK, ArmNode

_POLL_S = 0.002
_MAX_CATCH_UP_S = 0.05


class PlayerNode(ArmNode):
    """Publishes each state of a log once the controller has answered the one before."""

    def __init__(self) -> None:
        super().__init__("player")
        path = expand_home(self.value("bag"))
        # The controller leaves a bad state unanswered, so those that can be left out are.
        _, _, self._log = load_replay_inputs(self.value("robot"), None, path, keeps_faults=False)
        segments = list(replay_segments(self._log, self.robot))
        for segment in segments:
            self._require_plausible(segment, path)
        self._segments = _without_gaps(segments)
        self._playback = self._play()
        self._commands = np.empty_like(self._log.position)
        self._answered = 0
        self._awaited_stamp: Time | None = None  # of the state that has no answer yet
        self._next_due = wall.monotonic()
        self._failure: ArmtrimError | None = None

        self._states = self.publisher(topics.states(self.robot))
        self._clocks = self.create_publisher(Clock, "/clock", 1)
        self._publish_window = self.window_publisher(topics.REFERENCE_WINDOW)
        self.listen(topics.WINDOW_REQUEST, self._on_window_request)
        self.listen(topics.COMMAND, self._on_command)
        self.every(_POLL_S, self._advance)
        for warning in self._log.warnings:
            self.get_logger().warning(warning)

    def wind_down(self) -> bool:
        """Let the node exit, with an error if the commands could not be written."""
        if self._failure:
            raise ArmtrimError(str(self._failure))
        return True

    def _require_plausible(self, segment: ReplaySegment, path: Path) -> None:
        """Refuse a state that the controller would leave unanswered, which would stall the run."""
        monitor = StateMonitor(self.robot)
        rows = zip(segment.time.tolist(), segment.position, segment.velocity, strict=True)
        for time, position, velocity in rows:
            problem = monitor.problem(time, position, velocity)
            if problem:
                raise error_at(path, None, f"{time - self._log.time[0]:.3f} s in, {problem}")
            monitor.accept(time, position, velocity)

    def _play(self) -> Iterator[None]:
        """Publish the log's states, and yield after each."""
        speed = self.value("speed")
        for segment in self._segments:
            self._reference = RecordedReference(self.robot, segment)
            steps_s = np.diff(segment.time, append=segment.time[-1])
            for row, step_s in enumerate(steps_s.tolist()):
                self._publish_state(segment, row)
                pause_s = step_s / speed if speed > 0 else 0.0
                self._next_due = max(self._next_due + pause_s, wall.monotonic() - _MAX_CATCH_UP_S)
                yield
        self._finish()

    def _publish_state(self, segment: ReplaySegment, row: int) -> None:
        stamp = stamp_at(float(segment.time[row]))
        self._awaited_stamp = stamp
        message = self.joints.write(
            stamp,
            SIMULATOR_FRAME,
            position=segment.position[row],
            velocity=segment.velocity[row],
            effort=segment.effort[row],
        )
        self._states.publish(message)
        self._clocks.publish(Clock(clock=stamp))

    def _advance(self) -> None:
        if self._awaited_stamp is None and wall.monotonic() >= self._next_due:
            next(self._playback, None)

    def _on_window_request(self, message: JointState) -> None:
        request = WindowRequest(seconds(message.header.stamp), rest_at=None)
        for window in self._reference.answer(request):
            self._publish_window(window.time, window.position, window.velocity, window.acceleration)

    def _on_command(self, message: JointState) -> None:
        if message.header.stamp != self._awaited_stamp:
            return
        self._commands[self._answered] = self.joints.read(message, self.drive.interface)
        self._answered += 1
        self._awaited_stamp = None
        progress = {"rows": f"{self._answered} of {len(self._commands)}"}
        self.report(OK, "playing", progress, at_once=False)
        self._advance()

    def _finish(self) -> None:
        """Write the commands if a file was asked for, and end the process."""
        out = self.value("out")
        summary = f"played {self._answered} states"
        try:
            if out:
                run = Run.from_commands(self.robot, self._log, self._commands, faults=[])
                run.write(expand_home(out))
                summary += f" into {out}"
            self.get_logger().info(summary)
        except ArmtrimError as error:
            self._failure = error
        signal.raise_signal(signal.SIGTERM)


def _without_gaps(segments: list[ReplaySegment]) -> list[ReplaySegment]:
    """Shift segments in time, so that each follows the one before after a short pause.

    The first keeps the log's own stamps, unless it starts too near zero.
    """
    shifted: list[ReplaySegment] = []
    for segment in segments:
        start_s = segment.time[0]
        if shifted:
            shift_s = shifted[-1].time[-1] + PAUSE_S - start_s
        else:
            periods_early = np.ceil((topics.START_S - start_s) / MODELS.period_s)
            shift_s = max(MODELS.period_s * periods_early, 0.0)
        shifted.append(segment.shifted(shift_s))
    return shifted
