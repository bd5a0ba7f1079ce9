"""What the controller and the guard share: commanding the arm, and letting go of it safely."""

import math
import time as wall
from collections.abc import Mapping

from diagnostic_msgs.msg import DiagnosticStatus
from rclpy.task import Future
from std_msgs.msg import Bool, Float64MultiArray

from armtrim.arrays import Array
from armtrim.control.controller import Controller, CycleResult, Mode
from armtrim.control.monitors import Watchdog
from armtrim.errors import InputError
from armtrim.logs import SIMULATOR_FRAME
from armtrim_ros import topics
from armtrim_ros.cdr import State, StateReader, doubles
from armtrim_ros.conversions import write_stream
from armtrim_ros.graph import can_switch, require_fit_for_hardware
from armtrim_ros.nodes.base import OK, ArmNode
from armtrim_ros.nodes.controller_switch import ControllerSwitch
from armtrim_ros.runtime import set_realtime

WATCH_PERIOD_S = 0.02
MAX_BRAKING_S = 2.0
LET_GO_S = 0.1
MAX_CLOCK_LAG_S = 1.0
STOPPED = "the robot is not running its program"


class CommanderNode(ArmNode):
    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.version = self.load_version()
        self.simulated, self.live = self.value("simulated"), self.value("mode") == "live"
        if self.live and not self.simulated:
            require_fit_for_hardware(self.robot, self.version, self.value("model"))
        self.core = Controller(self.robot, self.version)
        self.states = topics.states(self.robot)
        self.silence = f"no joint state has come on {self.resolve_topic_name(self.states.name)}"
        self.running, self.switch_problem = True, ""
        self.leaving = False  # the arm is to go to the stock controller once it rests
        self.exit_asked_at, self._let_go_at = math.inf, math.inf
        self._reader, self._message = StateReader(self.robot.joints), Float64MultiArray()
        self._frame = SIMULATOR_FRAME if self.simulated else None
        self.sight = Watchdog(self.drive.safety.state_timeout_s, WATCH_PERIOD_S)
        self._output: CycleResult | None = None
        self._pauses: list[tuple[float, Future]] = []
        self._shown: tuple[bytes, str] | None = None
        self._hardware = self.publisher(topics.hardware_command(self.robot)) if self.live else None
        self.handover = ControllerSwitch(self) if self._may_switch(name) else None
        if running := topics.running(self.robot):
            self.listen(running, self._on_running)
        self.every(WATCH_PERIOD_S, self.watch)
        self._refusals = set_realtime(self.value("cpus"), self.value("priority"))
        for refusal in self._refusals:
            self.get_logger().warning(refusal)

    @property
    def blind(self) -> bool:
        return self.sight.expired and not self.lockstep

    @property
    def clock_problem(self) -> str:
        """Silence is measured on /clock under use_sim_time, so that must be the states' clock."""
        states = self.core.states
        if not self.on_sim_time or states.time - self.now() < MAX_CLOCK_LAG_S:
            return ""
        return "use_sim_time is set, but /clock does not keep up with the joint states' stamps"

    def read_state(self, content: bytes) -> tuple[float, State] | None:
        """A gripper's own messages give None, and so do not feed the watchdog."""
        try:
            found = self._reader.read_serialised(content, self._frame)
        except InputError as error:
            self.silence = f"{self.states.name} {error}"
            return None
        if found and not found[0]:
            self.core.states.distrust(f"a message on {self.states.name} has no stamp")
            self.silence = self.core.states.doubt
            return None
        return found

    def answer(self, time: float, state: State) -> CycleResult | None:
        """Command the arm for one state. A state that cannot be trusted gets no answer."""
        core = self.core
        before = core.states.time
        if (output := core.respond(time, state.position, state.velocity)) is None:
            self.silence = core.states.doubt
            return None
        if self._let_go_at == math.inf:
            self.send(output.command)
        core.digest()
        if time != before:  # a hung driver may repeat its last message
            self.sight.feed()
        self._output = None if core.mode is Mode.IDLE else output  # a shadow is never resent
        self.silence = "the joint states stopped coming"
        return output

    def send(self, command: Array) -> None:
        if self._hardware is None or self.core.mode is Mode.IDLE:
            return
        if not self.drive.streams:
            self._message.data = doubles(command)
            self._hardware.publish(self._message)
        elif stream := self.core.stream():
            self._hardware.publish(write_stream(self.joints, stream))

    def resend(self) -> bool:
        if self._output is not None:
            self.send(self._output.command)
        return self._output is not None

    def pause(self, duration_s: float) -> Future:
        """For a service to await. The arm is commanded meanwhile."""
        self._pauses.append((self.now() + duration_s, Future(executor=self.executor)))
        return self._pauses[-1][1]

    def watch(self) -> None:
        core, now = self.core, self.now()
        self.sight.poll(now)
        while self._pauses and now > self._pauses[0][0]:
            self._pauses.pop(0)[1].set_result(None)
        if self.blind:
            core.abandon(self.silence)
        elif self.clock_problem:
            core.hold(self.clock_problem)
        elif not self.running:  # the hold follows the arm, wherever it is put meanwhile
            core.abandon(STOPPED, blocked=True)
        if core.mode is not Mode.IDLE and (self.blind or self._let_go_at < math.inf):
            self.send(core.blind_command(WATCH_PERIOD_S))
        # Only the stock controller, inside ros2_control, can hold an arm that we cannot see.
        due = self.blind or (core.states.at_rest and (self.leaving or self._fault_hands_back()))
        if core.mode is Mode.HOLDING and due and not self.switch_problem:
            self._leave()

    def wind_down(self) -> bool:
        """Brake and hand back. With nothing to hand back to, leave a command that holds it."""
        now, core = wall.monotonic(), self.core
        if now < self.exit_asked_at:
            self.exit_asked_at, self.leaving, self.switch_problem = now, True, ""
            core.hold()
        if self.handover and self.handover.busy:
            return False
        if self.lockstep or core.mode is Mode.IDLE:
            return True
        overdue = now > self.exit_asked_at + MAX_BRAKING_S
        switches = self._switches_back and not (self.drive.streams and self.blind)
        if overdue and switches and not self.switch_problem:
            self._leave()
        elif (
            overdue or self.switch_problem or (not switches and (core.states.at_rest or self.blind))
        ):
            self._let_go_at = min(self._let_go_at, now)
        return now > self._let_go_at + LET_GO_S and not core.braking_blind

    def show(self, level: bytes, message: str, values: Mapping[str, object]) -> None:
        """Log a status when it changes."""
        if self.switch_problem:
            level, message = (
                DiagnosticStatus.ERROR,
                f"{message}; no hand-over: {self.switch_problem}",
            )
        changed, self._shown = self._shown != (level, message), (level, message)
        if self._refusals:
            values = {**values, "scheduling": "; ".join(self._refusals)}
        self.report(level, message, values, at_once=changed)
        if changed and level == OK:  # rclpy ties a severity to each line of code that logs
            self.get_logger().info(message)
        elif changed:
            self.get_logger().warning(message)

    def _may_switch(self, name: str) -> bool:
        if not self.live or self.lockstep:
            return False
        if not self.drive.streams:
            return bool(self.drive.stock_controllers)
        # A trajectory controller holds the arm by itself, so the guard leaves it active.
        if self.simulated or name == "guard":
            return False
        if self.drive.command.replaces and not can_switch():
            cause = "controller_manager_msgs does not import, so armtrim cannot switch controllers"
            self.get_logger().warning(f"{cause}: activate {self.drive.controller} yourself")
        return can_switch()

    @property
    def _switches_back(self) -> bool:
        return self.handover is not None and self.handover.must_switch_back

    def _fault_hands_back(self) -> bool:
        return bool(self.core.fault) and self.drive.safety.on_fault == "hand_back"

    def _leave(self) -> None:
        # A stopped robot may yet be moved by hand, and must not be pulled back from there.
        if self.drive.streams and (self.blind or not (self.running or self.leaving)):
            return
        if self.handover and self.handover.busy:
            return
        if self.handover and self._switches_back:
            self.handover.give(self._held, self._on_given)
        elif self.drive.streams:
            self.core.release()

    def _held(self) -> tuple[float, Array, Array] | None:
        states, output = self.core.states, self._output
        if self.blind or output is None or states.position is None:
            return None
        return states.time, states.position, output.command

    def _on_given(self, problem: str) -> None:
        self.switch_problem = problem
        if self.drive.streams or not problem:  # a trajectory controller needs no more from us
            self.core.release()

    def _on_running(self, message: Bool) -> None:
        self.running = message.data
