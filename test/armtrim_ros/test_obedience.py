"""The controller node beside a stand-in for ros2_control, which other programs command too."""

import threading
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest
from action_msgs.msg import GoalStatus, GoalStatusArray
from lifecycle_msgs.msg import TransitionEvent
from numpy.testing import assert_allclose
from rcl_interfaces.srv import GetParameters, ListParameters
from rclpy.parameter import Parameter
from rclpy.task import Future
from std_msgs.msg import Float64, Float64MultiArray

from armtrim.estimation.estimator import Estimator
from armtrim.logs import SIMULATOR_FRAME
from armtrim_ros.cdr import stamp_at
from armtrim_ros.conversions import write_trajectory
from armtrim_ros.nodes import controller_switch, driver_watch
from armtrim_ros.nodes.controller import ControllerNode
from armtrim_ros.nodes.dynamics import DynamicsNode
from armtrim_ros.nodes.estimator import EstimatorNode
from armtrim_ros.nodes.guard import GuardNode
from armtrim_ros.nodes.policy import PolicyNode
from armtrim_ros.nodes.reference import ReferenceNode
from unspun import wired

PERIOD_S = 0.01
NAMES = ["shoulder", "elbow"]
PROFILE = """\
urdf: robot.urdf
joints: [shoulder, elbow]
rate_hz: 100
topics: {speed_scaling: scaling}
limits: {torque: [150, 150]}
"""
STREAMED = """\
command: {kind: trajectory, interface: position, topic: ours/joint_trajectory, replaces: [stock]}
safety: {on_fault: hand_back}
"""
EFFORT = """\
command: {kind: effort, topic: ours/commands, robot_adds_gravity: false}
gains: {kp: [100, 100], kd: [10, 10], ki: [0, 0]}
effort: {scale: 1.0, includes_gravity: true}
safety:
  {on_fault: hand_back, allow_effort: true, stock_controller: stock, stock_interface: position}
"""
STREAMED_EFFORT = """\
command:
  {kind: trajectory, interface: effort, topic: ours/joint_trajectory, robot_adds_gravity: true,
   robot_stops_itself: true}
gains: {kp: [100, 100], kd: [10, 10], ki: [0, 0]}
effort: {scale: 1.0, includes_gravity: true}
safety: {on_fault: hold}
"""
TRAJECTORY_PLUGIN = "joint_trajectory_controller/JointTrajectoryController"
FORWARD_PLUGIN = "forward_command_controller/ForwardCommandController"


class Request(SimpleNamespace):
    STRICT = 2


class Service:
    """A client whose server answers at once."""

    srv_name = "a service"

    def __init__(self, serve, kind=None):
        self.serve = serve
        self.srv_type = kind or SimpleNamespace(Request=Request)

    def service_is_ready(self):
        return True

    def remove_pending_request(self, _):
        pass

    def call_async(self, request):
        answer = Future()
        answer.set_result(self.serve(request))
        return answer


class Cell:
    """A controller manager, a clock, and an arm that follows while `ours` is active."""

    def __init__(self, streams):
        self.wiring = None
        self.cycle = 1000
        self.position = np.array([0.3, -0.2])
        self.velocity = np.zeros(2)
        self.states = {"ours": "inactive", "stock": "active"}
        self.plugin = TRAJECTORY_PLUGIN if streams else FORWARD_PLUGIN
        self.settings = {"joints": NAMES, "command_interfaces": ["position"]}
        self.topic = "/ours/joint_trajectory" if streams else "/ours/commands"
        self.refused_switches = 0
        self.open_goal = None
        self.cancelled_goals = 0

    def time(self):
        return self.cycle * PERIOD_S

    def client(self, kind, name):
        def serve(request):
            return getattr(self, name.rpartition("/")[2])(request)

        return Service(serve, kind if kind in (ListParameters, GetParameters) else None)

    def list_controllers(self, _):
        entries = [
            SimpleNamespace(name=name, state=state, type=self.plugin)
            for name, state in self.states.items()
        ]
        return SimpleNamespace(controller=entries)

    def list_parameters(self, _):
        return SimpleNamespace(result=SimpleNamespace(names=list(self.settings)))

    def get_parameters(self, request):
        parameters = [Parameter(name, value=self.settings[name]) for name in request.names]
        return SimpleNamespace(values=[each.get_parameter_value() for each in parameters])

    def switch_controller(self, request):
        changes = dict.fromkeys(request.deactivate_controllers, "inactive")
        changes.update(dict.fromkeys(request.activate_controllers, "active"))
        ok = all(self.states[name] != state for name, state in changes.items())
        if ok:
            for name, state in changes.items():
                self.set_state(name, state)
        else:
            self.refused_switches += 1
        return SimpleNamespace(ok=ok)

    def cancel_goal(self, _):
        if self.open_goal == "ours":
            self.cancelled_goals += 1
            self.set_goal("ours", GoalStatus.STATUS_CANCELED)

    def set_state(self, name, state):
        self.states[name] = state
        for label in ("activating" if state == "active" else "deactivating", state):
            event = TransitionEvent()
            event.goal_state.label = label
            self.wiring.publish(f"/{name}/transition_event", event)

    def set_goal(self, name, status, accepted_s=None):
        self.open_goal = name if status == GoalStatus.STATUS_EXECUTING else None
        goal = GoalStatus(status=status)
        goal.goal_info.stamp = stamp_at(accepted_s or self.time())
        topic = f"/{name}/follow_joint_trajectory/_action/status"
        self.wiring.publish(topic, GoalStatusArray(status_list=[goal]))

    @property
    def node(self):
        return self.wiring.nodes[0]

    @property
    def status(self):
        return {**self.node.last_report.values, "message": self.node.last_report.message}

    def run(self, duration_s):
        for _ in range(round(duration_s / PERIOD_S)):
            self.cycle += 1
            state = {"position": self.position, "velocity": self.velocity}
            message = self.node.joints.write(stamp_at(self.time()), SIMULATOR_FRAME, **state)
            self.wiring.publish("/joint_states", message)
            self.wiring.settle()
            if self.cycle % 2 == 0:
                self.wiring.run_timers()
            self.velocity = np.zeros(2)
            for reference in self.wiring.sent.pop("/armtrim/reference", []):
                if self.states["ours"] == "active":
                    self.position = np.array(reference.position)
                    self.velocity = np.array(reference.velocity)

    def call(self, name):
        (service,) = (each for each in self.node.services if each.srv_name.endswith(f"/{name}"))
        answer = service.callback(None, None)
        while hasattr(answer, "send"):
            try:
                answer.send(None)
            except StopIteration as end:
                return end.value
            self.run(PERIOD_S)
        return answer

    def trajectory(self, by, duration_s=1.0):
        points = np.array([self.position, self.position + by])
        return write_trajectory(self.node.joints, np.array([0.0, duration_s]), positions=points)

    def enable_and_move(self):
        answer = self.call("enable")
        assert answer.success, answer.message
        self.wiring.publish("/armtrim/joint_trajectory", self.trajectory(0.6, 1.5))
        self.run(0.7)
        assert self.velocity.min() > 0.3
        assert self.status["message"] == "following"


@contextmanager
def running(monkeypatch, profile, command, more_nodes=(), **parameters):
    profile.write_text(PROFILE + command)
    cell = Cell(streams=command is not EFFORT)
    if command is STREAMED_EFFORT:
        cell.states = {"ours": "active"}
        cell.settings.update(command_interfaces=["effort"], interpolate_from_desired_state=True)
    monkeypatch.setattr(
        "rclpy.node.Node.create_client", lambda _, kind, name: cell.client(kind, name)
    )
    monkeypatch.setattr(controller_switch, "BURST_S", 0.0)
    monkeypatch.setattr(controller_switch, "switch_service", lambda _: (None, "switch_controller"))
    for module in (controller_switch, driver_watch):
        monkeypatch.setattr(module, "list_client", lambda _: Service(cell.list_controllers))
    monkeypatch.setattr(
        "armtrim_ros.nodes.commander.CommanderNode._makes_switches",
        lambda node, name: name == "controller" or not node.drive.streams,
    )
    nodes = (ControllerNode, GuardNode, ReferenceNode, DynamicsNode, PolicyNode, *more_nodes)
    parameters.update(robot=profile, simulated=True, mode="live", faults_dir=profile.parent)
    with monkeypatch.context() as patch, wired(patch, nodes, **parameters) as wiring:
        cell.wiring = wiring
        patch.setattr("time.monotonic", cell.time)
        cell.run(0.6)
        yield cell


@pytest.fixture(params=[STREAMED, EFFORT], ids=["streamed", "effort"])
def cell(request, monkeypatch, profile):
    with running(monkeypatch, profile, request.param) as cell:
        yield cell


@pytest.fixture
def streamed(monkeypatch, profile):
    with running(monkeypatch, profile, STREAMED) as cell:
        yield cell


def assert_refused(cell, cause):
    answer = cell.call("enable")
    assert not answer.success
    assert cause in answer.message
    assert cell.status["state"] == "idle"
    assert cell.status["fault"] == ""
    sent = cell.wiring.sent.get(cell.topic, [])
    assert not [message for message in sent if "armtrim" in str(message)]


def test_enable_is_refused_until_the_robots_program_activates_a_controller(cell):
    cell.states["stock"] = "inactive"  # it was so from the start, and nothing announces that
    assert_refused(cell, "ours is inactive and stock is inactive")
    cell.set_state("stock", "active")
    cell.enable_and_move()


def test_enable_is_refused_while_the_speed_scaling_is_zero(cell):
    cell.wiring.publish("/scaling", Float64(data=0.0))
    assert_refused(cell, "speed scaling is 0")
    cell.wiring.publish("/scaling", Float64(data=0.1))
    assert cell.call("enable").success


@pytest.mark.parametrize(
    ("setting", "value", "cause"),
    [
        ("speed_scaling.state_interface", "speed_scaling/factor", "scales its speed"),
        ("allow_trajectory_replacement", True, "starts each streamed trajectory on arrival"),
        ("joints", ["wrist"], "rejects armtrim's trajectories"),
    ],
)
def test_enable_is_refused_if_the_controller_would_spoil_the_stream(
    streamed, setting, value, cause
):
    streamed.settings[setting] = value
    assert_refused(streamed, cause)


def test_enable_is_refused_on_a_scaled_controller(streamed):
    streamed.plugin = "ur_controllers/ScaledJointTrajectoryController"
    assert_refused(streamed, "scales its speed")


def test_a_disable_overtakes_an_enable_that_is_still_asking(streamed):
    list_parameters = streamed.list_parameters

    def disable_first(request):
        streamed.call("disable")
        return list_parameters(request)

    streamed.list_parameters = disable_first
    assert_refused(streamed, "disabled meanwhile")


@pytest.mark.parametrize("inactive_s", [0.0, 0.15])
def test_a_brief_deactivation_is_a_fault_and_makes_no_step(cell, inactive_s):
    cell.enable_and_move()
    cell.set_state("ours", "inactive")
    cell.run(inactive_s)
    cell.set_state("ours", "active")
    stopped_at = cell.position
    cell.run(PERIOD_S)
    assert_allclose(cell.position, stopped_at, atol=0.01)
    cell.run(1.2)
    assert cell.status["fault"] == "controller_inactive"
    assert_allclose(cell.position, stopped_at, atol=0.002 if inactive_s else 0.15)
    assert cell.states == {"ours": "inactive", "stock": "active"}


def test_a_stopped_program_is_waited_out_and_the_arm_is_then_handed_back(cell):
    cell.enable_and_move()
    cell.set_state("ours", "inactive")
    cell.run(0.2)
    cell.call("disable")
    for _ in range(25):  # a jog that is too small to count as dragging
        cell.position = cell.position + 0.002
        cell.run(0.02)
    cell.run(0.6)
    jogged_to = cell.position

    cell.wiring.sent.pop(cell.topic)
    cell.set_state("ours", "active")
    cell.wiring.settle()
    first, *_ = cell.wiring.sent[cell.topic]  # it does not wait for the next joint state
    if cell.node.drive.streams:
        assert_allclose(first.points[-1].positions, jogged_to, atol=1e-6)
    else:
        shoulder, elbow = jogged_to
        forearm_nm = 9.81 * 2 * 0.15 * np.cos(shoulder + elbow)
        upper_arm_nm = 9.81 * (4 * 0.2 + 2 * 0.4) * np.cos(shoulder)
        assert_allclose(first.data, [-upper_arm_nm - forearm_nm, -forearm_nm], atol=0.1)
    cell.run(0.8)
    assert_allclose(cell.position, jogged_to, atol=1e-6)
    assert cell.refused_switches == 0
    assert cell.states == {"ours": "inactive", "stock": "active"}
    assert cell.status["message"] == "handed back after a fault: ours was deactivated"


def test_a_hand_back_that_a_deactivation_spoils_is_made_again(cell):
    assert cell.call("enable").success
    cell.call("disable")
    while cell.status["state"] != "releasing":
        cell.run(PERIOD_S)
    cell.set_state("ours", "inactive")
    cell.run(0.3)
    assert cell.refused_switches == 1
    cell.set_state("ours", "active")
    cell.run(0.8)
    assert cell.states == {"ours": "inactive", "stock": "active"}
    assert "no hand-over" not in cell.status["message"]


def test_someone_elses_switch_to_the_stock_controller_counts_as_the_hand_back(cell):
    cell.enable_and_move()
    cell.set_state("ours", "inactive")
    cell.set_state("stock", "active")
    cell.run(0.6)
    assert cell.status["message"] == "handed back after a fault: ours was deactivated"
    assert cell.refused_switches == 0
    assert cell.call("enable").success


def test_enable_is_refused_while_the_stock_controller_has_a_goal(cell):
    cell.set_goal("stock", GoalStatus.STATUS_EXECUTING)
    assert_refused(cell, "stock is executing another program's goal")
    cell.set_goal("stock", GoalStatus.STATUS_SUCCEEDED)
    assert cell.call("enable").success


def test_enable_is_refused_until_another_programs_trajectory_has_ended(cell):
    cell.wiring.publish("/stock/joint_trajectory", cell.trajectory(0.0, duration_s=1.6))
    cell.run(1.2)
    assert_refused(cell, "stock is executing another program's trajectory")
    cell.run(0.4)
    assert cell.call("enable").success


def test_another_programs_command_is_a_fault_and_blocks_enable_while_it_lasts(cell):
    cell.enable_and_move()
    foreign = cell.trajectory(1.0) if cell.node.drive.streams else Float64MultiArray(data=[0, 0])
    cell.wiring.publish(cell.topic, foreign)
    cell.run(0.02)
    assert cell.status["fault"] == "second_commander"
    cell.run(1.2)
    cell.wiring.publish(cell.topic, foreign)
    assert "another program is sending commands to ours" in cell.call("enable").message
    cell.run(1.0)
    assert cell.call("enable").success


def test_a_program_that_keeps_sending_is_not_fought(cell):
    cell.enable_and_move()
    foreign = cell.trajectory(1.0) if cell.node.drive.streams else Float64MultiArray(data=[0, 0])
    for _ in range(3):
        cell.wiring.publish(cell.topic, foreign)
        cell.run(0.06)
    cell.wiring.sent.clear()
    cell.run(0.2)
    assert cell.topic not in cell.wiring.sent
    assert cell.status["fault"] == "second_commander"
    assert cell.states["ours"] == ("active" if cell.node.drive.streams else "inactive")


def test_a_torque_arm_that_is_misreported_is_left_to_the_robot_until_it_is_enabled(
    monkeypatch, profile
):
    with running(monkeypatch, profile, STREAMED_EFFORT) as cell:
        cell.run(0.4)
        cell.enable_and_move()
        true_position = cell.position
        for _ in range(12):
            cell.position = np.full(2, np.nan)
            cell.run(PERIOD_S)
        assert cell.states == {"ours": "inactive"}
        cell.position = true_position
        cell.run(2.5)
        assert cell.states == {"ours": "inactive"}
        assert cell.status["fault"] == "state_invalid"
        cell.enable_and_move()
        assert cell.call("disable").success
        cell.run(1.0)
        assert (cell.status["state"], cell.states) == ("idle", {"ours": "active"})


def test_commands_to_the_inactive_stock_controller_are_named_and_stop_nothing(cell):
    cell.enable_and_move()
    cell.wiring.publish("/stock/joint_trajectory", cell.trajectory(1.0))
    cell.run(0.02)
    assert cell.status["message"] == "following, while another program is sending commands to stock"


def test_a_goal_for_the_controller_that_we_stream_to_is_cancelled(streamed):
    streamed.enable_and_move()
    streamed.set_goal("ours", GoalStatus.STATUS_EXECUTING)
    streamed.wiring.settle()
    assert streamed.cancelled_goals == 1
    streamed.run(0.02)
    assert streamed.status["fault"] == "second_commander"


@pytest.mark.parametrize(("accepted_after_s", "cancelled"), [(0.0, 1), (0.1, 0)])
def test_once_idle_only_a_goal_that_our_last_command_replaced_is_cancelled(
    streamed, accepted_after_s, cancelled
):
    streamed.states = {"ours": "active", "stock": "inactive"}
    assert streamed.call("enable").success
    streamed.call("disable")
    while streamed.status["state"] != "idle":
        streamed.run(PERIOD_S)
    accepted_s = streamed.time() + accepted_after_s
    streamed.run(0.1)
    streamed.set_goal("ours", GoalStatus.STATUS_EXECUTING, accepted_s)
    streamed.run(0.1)
    assert streamed.cancelled_goals == cancelled


def test_collisions_are_watched_for_at_full_priority_while_a_fit_takes_its_time(
    monkeypatch, profile
):
    fitting = threading.Event()
    may_finish = threading.Event()
    estimated = threading.Event()
    niceness = []
    learn = Estimator.learn

    def slow_fit(*arguments):
        assert threading.current_thread() is not threading.main_thread()
        fitting.set()
        may_finish.wait()
        if "/armtrim/estimates" in cell.wiring.sent:
            estimated.set()
        return learn(*arguments)

    monkeypatch.setattr(Estimator, "learn", slow_fit)
    monkeypatch.setattr("os.nice", niceness.append)
    monkeypatch.setattr("sys.setswitchinterval", lambda _: None)
    command = EFFORT.replace("on_fault", "on_collision: hold, on_fault")
    with running(monkeypatch, profile, command, [EstimatorNode], adapt=True) as cell:
        try:
            assert cell.call("enable").success
            cell.run(1.5)
            assert fitting.wait(60)
            assert cell.status["message"] == "following"
            assert len(cell.wiring.sent["/armtrim/external"]) > 70
        finally:
            may_finish.set()
        assert estimated.wait(60)
    assert not niceness
