"""What the controller node and the guard node share: the arm's states, commands and switches.

The decisions are the core's `Controller`'s and its `Supervisor`'s. This carries them out.
"""

import math
import time as wall
from collections.abc import Callable, Mapping

from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64MultiArray, MultiArrayDimension
from trajectory_msgs.msg import JointTrajectory

from armtrim.arrays import Array
from armtrim.control.controller import Controller, CycleResult
from armtrim.control.driver_status import ROBOT_STOPPED
from armtrim.control.faults import Fault, FaultCode
from armtrim.control.monitors import Watchdog
from armtrim.control.supervisor import (
    Action,
    ArmStatus,
    Event,
    Mode,
    State,
    release_for,
    stops_itself,
)
from armtrim.errors import InputError
from armtrim.logs import SIMULATOR_FRAME
from armtrim_ros import cdr, topics
from armtrim_ros.conversions import EstimateMessages
from armtrim_ros.graph import can_switch, require_fit_for_hardware
from armtrim_ros.nodes.base import ERROR, OK, ArmNode
from armtrim_ros.nodes.controller_switch import (
    GUARD_SIGNATURE,
    ControllerSwitch,
    HeldArm,
    SwitchResult,
    signature,
    signed_stream,
)
from armtrim_ros.nodes.driver_watch import DriverWatch
from armtrim_ros.nodes.load_topic import listen_to_loads
from armtrim_ros.runtime import set_realtime

WATCH_PERIOD_S = 0.02
MAX_CLOCK_LAG_S = 1.0
INSIST_S = 0.1
# Best effort matches every publisher. The queue must outlast a stall, since it has our own too.
_OVERHEARING = QoSProfile(depth=100, reliability=ReliabilityPolicy.BEST_EFFORT)
_STATES_STOPPED = Fault(FaultCode.STATE_TIMEOUT, "the joint states stopped coming")
_CLOCK_BEHIND = Fault(
    FaultCode.CLOCK,
    "use_sim_time is set, but /clock does not keep up with the joint states' stamps",
)


class CommanderNode(ArmNode):
    """A node that can command the arm.

    Attributes:
        controller: Computes the commands, and says whether they may be sent.
        switch: Switches ros2_control's controllers, where that is this node's job.
        switch_error: Why the last switch failed, or an empty string.
        state_watchdog: Expires when no usable joint state comes.
        driver: Knows whether the robot runs, and which controllers are active.
        last_command_s: The stamp of the last joint state for which a trajectory was sent.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name)
        version = self.load_version()
        self.simulated: bool = self.value("simulated")
        self.live: bool = self.value("mode") == "live"
        if self.live and not self.simulated:
            require_fit_for_hardware(self.robot, version, self.value("model"))
        self.switch = ControllerSwitch(self) if self._makes_switches(name) else None
        self.switch_error = ""
        release = release_for(self.drive, can_switch=self.switch is not None)
        self.controller = Controller(self.robot, version, release)
        self.state_watchdog = Watchdog(self.drive.safety.state_timeout_s, WATCH_PERIOD_S)

        self.states_topic = topics.states(self.robot)
        states_name = self.resolve_topic_name(self.states_topic.name)
        self._silence = Fault(FaultCode.STATE_TIMEOUT, f"no joint state has come on {states_name}")
        self._reader = cdr.StateReader(self.robot.joints)
        self._frame = SIMULATOR_FRAME if self.simulated else None
        self.driver = DriverWatch(self, self._heed_controllers)
        self._was_deactivated = False

        self._estimates = EstimateMessages(self.robot, version, as_commanded=True)
        self.listen(topics.ESTIMATES, self._on_estimates)
        listen_to_loads(self, self.controller.stated.put)
        self.listen(topics.TRIM, lambda message: self.controller.set_model(trim=message.data))

        # In shadow mode no publisher of commands exists.
        self._hardware = self.publisher(topics.hardware_command(self.robot)) if self.live else None
        self._streams = self.drive.streams
        self._forward_message = Float64MultiArray()
        count = len(self.robot.joints)
        dimension = MultiArrayDimension(label=signature(self), size=count, stride=count)
        self._forward_message.layout.dim = [dimension]
        self._last_trajectory: JointTrajectory | None = None
        self._insist_until_s = -math.inf
        self.last_command_s = -math.inf
        self._last_command: Array | None = None
        self._answered_bad_state = False  # since the last call of `watch`
        self._shown: tuple[bytes, str] | None = None
        self.every(WATCH_PERIOD_S, self.watch)
        self._scheduling_errors = set_realtime(self.value("cpus"), self.value("priority"))
        for error in self._scheduling_errors:
            self.get_logger().warning(error)

    def subscribe_to_states(self, callback: Callable[[bytes], None]) -> None:
        """Pass the latest joint state to `callback`, still serialised."""
        topic = self.states_topic
        quality = topic.receiving(self.lockstep, latest_only=True)
        self.create_subscription(topic.kind, topic.name, callback, quality, raw=True)

    def overhear(self, topic: topics.Topic, callback: Callable[[bytes], None]) -> None:
        """Pass `callback` the messages on a command topic that are not ours or the guard's."""
        ours = signature(self).encode()
        guards = GUARD_SIGNATURE.encode()

        def sift(content: bytes) -> None:
            if ours not in content and guards not in content:
                callback(content)

        self.create_subscription(topic.kind, topic.name, sift, _OVERHEARING, raw=True)

    def read_state(self, content: bytes) -> tuple[float, cdr.State] | None:
        """Return a message's stamp and state. A gripper's own messages give None."""
        try:
            found = self._reader.read_serialised(content, self._frame)
        except InputError as error:
            self._silence = Fault(FaultCode.STATE_INVALID, f"{self.states_topic.name} {error}")
            return None
        if found is not None and found[0] == 0:
            text = f"a message on {self.states_topic.name} has no stamp"
            self._silence = Fault(FaultCode.STATE_INVALID, text)
            self.controller.states.note_error(self._silence)
            return None
        return found

    def command_arm(self, time: float, state: cdr.State) -> CycleResult | None:
        """Run one control cycle, and send its command. A state that is not trusted gets none."""
        controller = self.controller
        is_new = time != controller.states.time  # a hung driver may repeat its last message
        result = controller.compute_command(time, state.position, state.velocity, state.effort)
        if result is None:
            self._silence = controller.states.last_error or self._silence
            self._brake_on_bad_state(state)
            return None
        if not controller.supervisor.has_let_go:
            self._send(result.command)
        controller.post_update()
        if is_new:
            self.state_watchdog.feed()
        self._last_command = None if controller.mode is Mode.IDLE else result.command
        self._silence = _STATES_STOPPED
        return result

    def driver_problem(self) -> Fault | None:
        """Return why the driver cannot be commanded at present, if there is a reason."""
        if self.states_lost:
            return self._silence
        # Under use_sim_time, silence is measured on /clock, so that must be the states' clock.
        if self.on_sim_time and self.controller.states.time - self.now() >= MAX_CLOCK_LAG_S:
            return _CLOCK_BEHIND
        if not self.driver.status.robot_running:
            return ROBOT_STOPPED
        return None

    def watch(self) -> None:
        """Act on what no joint state announces: silence, a stopped robot, and timeouts."""
        controller = self.controller
        self.state_watchdog.poll(self.now())
        problem = self.driver_problem()
        if problem is _CLOCK_BEHIND:
            controller.hold(problem)
        elif problem is not None:  # the hold follows the arm, wherever it is put meanwhile
            controller.stop_at_measured_pose(problem, blocked=problem is ROBOT_STOPPED)
        self.driver.poll(keep_listing=controller.mode in (Mode.IDLE, Mode.HOLDING))
        self._heed_controllers()
        controller.paused = self.driver.status.speed_scaling == 0

        letting_go = controller.supervisor.state is State.LETTING_GO
        unanswered = self.states_lost and not self._answered_bad_state
        if letting_go or (unanswered and controller.mode is not Mode.IDLE):
            self._send(controller.open_loop_command(WATCH_PERIOD_S))
        self._answered_bad_state = False
        event = controller.supervisor.due_event(self._arm_status(), wall.monotonic())
        if event is not None:
            self.perform(controller.handle(event))

    def insist(self) -> None:
        """Send our command again now, and in every cycle for a while, as the controller lost it."""
        self._insist_until_s = self.controller.states.time + INSIST_S
        if not self.states_lost:
            self._resend()

    def perform(self, action: Action | None) -> None:
        """Begin the switch that the supervisor asks for, if any."""
        if action is None:
            return
        if self.switch is None:  # ending the stream is all that it takes
            self.on_switched(SwitchResult(Event.RELEASED))
        elif action is Action.ACQUIRE:
            self.driver.status.forget_controllers()
            self.switch.acquire(self._resend, self.on_switched)
        elif self._arm_status().needs_own_stop and stops_itself(self.drive):
            self.switch.leave_to_robot(self.on_switched)
        else:
            self.switch.release(self._held_arm, self.on_switched)

    def on_switched(self, result: SwitchResult) -> None:
        """Tell the supervisor how a switch ended."""
        self.switch_error = result.error
        fault = None
        if result.error and self.controller.supervisor.state is not State.RELEASING:
            fault = Fault(FaultCode.SWITCH_FAILED, "the arm was not taken over")
        event = result.event
        status = self.driver.status
        status.left_to_robot = self.switch is not None and self.switch.left_to_robot
        if result.error and not (status.controller_active or status.stock_active):
            event = Event.SWITCH_FAILED  # ours was deactivated meanwhile, and may come back
        self.controller.handle(event, fault)
        self._heed_controllers()

    def wind_down(self) -> bool:
        """Brake and release the arm. With nothing to release it to, leave it held."""
        event = self.controller.supervisor.request_exit(wall.monotonic())
        if event is not None:
            self.switch_error = ""
            self.controller.handle(event)
        return self.lockstep or self.controller.supervisor.may_exit

    def show(self, level: bytes, message: str, values: Mapping[str, object]) -> None:
        """Report a status with the fault's code, and log it when it changes."""
        fault = self.controller.fault
        values = {**values, "fault": "" if fault is None else fault.code.value}
        if self.switch_error:
            level = ERROR
            message = f"{message}; no hand-over: {self.switch_error}"
        if self._scheduling_errors:
            values["scheduling"] = "; ".join(self._scheduling_errors)
        changed = self._shown != (level, message)
        self._shown = (level, message)
        self.report(level, message, values, at_once=changed)
        if changed and level == OK:  # rclpy ties a severity to each line of code that logs
            self.get_logger().info(message)
        elif changed:
            self.get_logger().warning(message)

    @property
    def states_lost(self) -> bool:
        """Whether no usable joint state has come for too long."""
        return self.state_watchdog.expired and not self.lockstep

    def _arm_status(self) -> ArmStatus:
        return ArmStatus(
            at_rest=self.controller.states.at_rest,
            states_lost=self.states_lost,
            robot_running=self.driver.status.robot_running,
            controller_active=self.driver.status.controller_active,
            braking_open_loop=self.controller.braking_open_loop,
            in_doubt=self.controller.in_doubt,
        )

    def _heed_controllers(self) -> None:
        """Act on a deactivation of our controller that we did not ask for, and on its end."""
        controller = self.controller
        status = self.driver.status
        if controller.mode is Mode.IDLE or controller.supervisor.switching:
            self._was_deactivated = False
            return
        if not status.controller_active:
            # The hold follows the arm, so that the command makes no step when it counts again.
            controller.stop_at_measured_pose(status.deactivation(), blocked=True)
            if status.stock_active and self.switch is not None:
                self.switch.stand_down()
                self.switch_error = ""
                controller.handle(Event.STAND_DOWN)
        elif self._was_deactivated:
            self.insist()
            if controller.supervisor.state is State.STRANDED:  # the hand-back can succeed now
                self.switch_error = ""
                controller.hold()
        self._was_deactivated = not status.controller_active

    def _brake_on_bad_state(self, state: cdr.State) -> None:
        """Brake at once, rather than leave the last command on until the timeout.

        One false pose among good ones is only dropped, as it may be from a second publisher.
        """
        controller = self.controller
        persists = controller.states.has_dead_joint or controller.states.rejected > 1
        if persists and controller.mode is not Mode.IDLE and not controller.supervisor.has_let_go:
            self._send(controller.answer_bad_state(state.position, state.velocity))
            self._answered_bad_state = True

    def _send(self, command: Array) -> None:
        if self._hardware is None or self.controller.mode is Mode.IDLE:
            self._last_trajectory = None
            return
        if not self._streams:
            self._forward_message.data = cdr.doubles(command)
            self._hardware.publish(self._forward_message)
            return
        trajectory = self.controller.stream()
        time = self.controller.states.time
        if trajectory is not None:
            self._last_trajectory = signed_stream(self, trajectory)
        elif not 0 < self._insist_until_s - time <= 2 * INSIST_S:  # the stamps may have run back
            return
        if self._last_trajectory is not None:
            self.last_command_s = time
            self._hardware.publish(self._last_trajectory)

    def _resend(self) -> bool:
        if self._last_command is None:
            return False
        self._send(self._last_command)
        return True

    def _held_arm(self) -> HeldArm | None:
        states = self.controller.states
        if self.states_lost or self._last_command is None or states.position is None:
            return None
        return HeldArm(states.time, states.position, self._last_command)

    def _makes_switches(self, name: str) -> bool:
        if not self.live or self.lockstep:
            return False
        if not self.drive.streams:
            return bool(self.drive.stock_controllers)
        # A trajectory controller holds the arm by itself, so the guard leaves it active.
        if name == "guard":
            return False
        if self.simulated:
            return stops_itself(self.drive)
        if self.drive.command.replaces and not can_switch():
            cause = "controller_manager_msgs does not import, so armtrim cannot switch controllers"
            self.get_logger().warning(f"{cause}: activate {self.drive.controller} yourself")
        return can_switch()

    def _on_estimates(self, message: JointState) -> None:
        effective_s, physics = self._estimates.read(message)
        self.controller.set_model(physics=physics, effective_s=effective_s)
