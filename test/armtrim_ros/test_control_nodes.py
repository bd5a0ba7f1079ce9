"""The nodes of the control path, wired together by hand, on an arm that follows perfectly."""

import sys
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rclpy.parameter import Parameter

from armtrim import load_robot
from armtrim.logs import SIMULATOR_FRAME
from armtrim.model.dynamics import Physics
from armtrim.model.friction import COULOMB, VISCOUS
from armtrim.model.servo import LAG, Servos
from armtrim.model.version import new_version
from armtrim.registry.store import ModelStore
from armtrim_ros import topics
from armtrim_ros.cdr import NameOrder, stamp_at
from armtrim_ros.conversions import CONTACT, write_trajectory
from armtrim_ros.nodes.controller import ControllerNode
from armtrim_ros.nodes.dynamics import DynamicsNode
from armtrim_ros.nodes.guard import GuardNode
from armtrim_ros.nodes.policy import PolicyNode
from armtrim_ros.nodes.reference import ReferenceNode
from armtrim_ros.sync import LockstepBarrier
from policies import proportional_policy
from support import TWO_LINK_PROFILE, edit, use_path
from unspun import wired

PERIOD_S = 0.002
JOINTS = NameOrder(("shoulder", "elbow"))
PID = TWO_LINK_PROFILE.splitlines()[-1]
COMMAND_MODES = {
    "effort": ("kind: effort, robot_adds_gravity: false", PID),
    "position": ("kind: position, stiffness: [900, 600]", ""),
    "velocity": ("kind: velocity", "gains: {kp: [10, 10], kd: [0, 0], ki: [0, 0]}"),
    "streamed position": ("kind: trajectory, interface: position, stiffness: [900, 600]", ""),
    "streamed effort": ("kind: trajectory, interface: effort, robot_adds_gravity: false", PID),
}


class Arm:
    """Reports that it is wherever the controller's reference last was. It is also the clock."""

    def __init__(self, wiring):
        self.wiring = wiring
        self.cycle = 5000
        self.position = np.array([0.3, -0.2])
        self.velocity = np.zeros(2)

    @property
    def time(self):
        return self.cycle * PERIOD_S

    def report(self):
        self.cycle += 1
        state = {"position": self.position, "velocity": self.velocity}
        message = JOINTS.write(stamp_at(self.time), SIMULATOR_FRAME, **state)
        self.wiring.publish("/joint_states", message)

    def run(self, duration_s):
        for _ in range(round(duration_s / PERIOD_S)):
            self.report()
            self.wiring.settle()
            if self.cycle % 10 == 0:
                self.wiring.run_timers()
            for reference in self.wiring.sent.pop("/armtrim/reference", []):
                self.position = np.array(reference.position)
                self.velocity = np.array(reference.velocity)

    def start_moving(self):
        points = np.array([self.position, self.position + 0.6])
        trajectory = write_trajectory(JOINTS, np.array([0.0, 1.0]), positions=points)
        self.wiring.publish("/armtrim/joint_trajectory", trajectory)

    def take_commands(self):
        """Return every number that the hardware was sent since the last call."""
        numbers = []
        for message in self.wiring.sent.pop("/arm/input", []):
            numbers += getattr(message, "data", [])
            for point in getattr(message, "points", [])[:18]:  # any more let the limiter settle
                numbers += [*point.positions, *point.velocities, *point.effort]
        return np.array(numbers)


@contextmanager
def running(monkeypatch, profile, nodes, **parameters):
    parameters = {"robot": profile, "simulated": True, "faults_dir": profile.parent, **parameters}
    with monkeypatch.context() as patch, wired(patch, nodes, **parameters) as wiring:
        arm = Arm(wiring)
        patch.setattr("time.monotonic", lambda: arm.time)
        yield arm


def commands_of(monkeypatch, profile, **parameters):
    """Return what the controller sends in a motion, and then the guard when the controller dies."""
    nodes = (ControllerNode, GuardNode, ReferenceNode, DynamicsNode, PolicyNode)
    with running(monkeypatch, profile, nodes, mode="live", **parameters) as arm:
        arm.run(0.5)
        arm.start_moving()
        arm.run(0.6)
        assert arm.velocity.min() > 0.3
        from_controller = arm.take_commands()
        del arm.wiring.nodes[0]
        arm.run(0.2)
        return from_controller, arm.take_commands()


def store_model(profile, with_payload):
    """Store a model that has every kind of compensation, and return its folder."""
    robot = load_robot(profile)
    physics = Physics.nominal(robot)
    physics.actuators.coefficients[:, [COULOMB, VISCOUS]] = 6.0
    physics.actuators.delay_s[:] = 0.02
    if with_payload:
        physics = replace(physics, payload=np.array([2.0, 0.6, 0.0, 0.0]))
    offset = 1.0 if robot.drive.interface == "effort" else 0.005
    if robot.drive.interface == "position":
        physics = replace(physics, servos=Servos.nominal(robot))
        physics.servos.coefficients[:, LAG] = 0.03
    version = new_version(robot, physics, "simulated", "test")
    version = replace(version, policy=proportional_policy(robot, 0.0, offset))
    folder = profile.parent / "model"
    ModelStore(folder).add(version)
    return folder


@pytest.mark.parametrize("mode", COMMAND_MODES)
def test_without_trim_the_commands_are_those_of_the_urdf_alone(monkeypatch, profile, mode):
    use_path(profile, *COMMAND_MODES[mode])
    model = store_model(profile, with_payload=True)
    bare = commands_of(monkeypatch, profile)
    untrimmed = commands_of(monkeypatch, profile, model=model, trim=False)
    trimmed = commands_of(monkeypatch, profile, model=model)
    assert_allclose(untrimmed[0], bare[0], atol=1e-9)
    assert_allclose(untrimmed[1], bare[1], atol=1e-9)
    assert np.abs(trimmed[0] - bare[0]).max() > 0.01
    assert bool(len(bare[1])) == (not mode.startswith("streamed"))


@pytest.mark.parametrize("mode", COMMAND_MODES)
def test_at_no_authority_a_model_only_holds_the_arm_up(monkeypatch, profile, mode):
    use_path(profile, *COMMAND_MODES[mode])
    model = store_model(profile, with_payload=False)
    bare = commands_of(monkeypatch, profile, authority=[0.0])
    with_model = commands_of(monkeypatch, profile, model=model, authority=[0.0])
    assert_allclose(with_model[0], bare[0], atol=1e-9)
    assert_allclose(with_model[1], bare[1], atol=1e-9)


def test_the_diagnostics_name_a_joint_whose_offset_is_clipped(monkeypatch, profile):
    use_path(profile, "kind: position, stiffness: [100, 600]", "")
    nodes = (ControllerNode, GuardNode, ReferenceNode, DynamicsNode, PolicyNode)
    with running(monkeypatch, profile, nodes, mode="live") as arm:
        arm.run(0.8)
        report = arm.wiring.nodes[0].last_report
    assert report.values["clipped"] == "shoulder"
    assert "clipped by 'limits.static_offset_rad'" in report.message


def test_the_dynamics_nodes_trim_turns_the_residual_off_too(monkeypatch, profile):
    nodes = (ControllerNode, GuardNode, ReferenceNode, DynamicsNode, PolicyNode)
    model = store_model(profile, with_payload=True)
    commands = []
    for parameters in ({}, {"model": model}):
        with running(monkeypatch, profile, nodes, mode="live", **parameters) as arm:
            arm.run(1.5)
            arm.wiring.nodes[3].set_parameters([Parameter("trim", value=False)])
            arm.run(0.6)
            commands.append(arm.wiring.sent["/forward_effort_controller/commands"][-1].data)
    assert_allclose(commands[1], commands[0], atol=1e-9)


def test_an_exit_ends_while_the_arm_slides_and_leaves_no_feedback_on(monkeypatch, profile):
    nodes = (ControllerNode, GuardNode, ReferenceNode, DynamicsNode, PolicyNode)
    with running(monkeypatch, profile, nodes, mode="live") as arm:
        controller, guard = arm.wiring.nodes[:2]
        arm.run(0.5)
        guard.wind_down()
        controller.wind_down()
        arm.run(0.4)
        assert controller.last_report.values["state"] == "letting go"
        arm.velocity = np.array([0.3, 0.0])
        for cycle in range(300):
            arm.position = arm.position + PERIOD_S * arm.velocity
            arm.report()
            arm.wiring.settle()
            if controller.wind_down():
                break
            if cycle % 10 == 0:
                arm.wiring.run_timers()
        assert controller.wind_down()
        arm.wiring.sent.clear()
        arm.report()
        arm.wiring.settle()
        assert "/forward_effort_controller/commands" not in arm.wiring.sent


def test_a_stray_message_on_the_heartbeat_topics_harms_no_node(monkeypatch, profile):
    nodes = (ControllerNode, GuardNode, ReferenceNode, DynamicsNode, PolicyNode)
    with running(monkeypatch, profile, nodes, mode="live") as arm:
        arm.run(0.5)
        arm.wiring.publish(f"/{topics.HEARTBEAT.name}", topics.HEARTBEAT.kind())
        arm.wiring.publish(f"/{topics.GUARD.name}", topics.GUARD.kind())
        arm.run(0.1)
        messages = [node.last_report.message for node in arm.wiring.nodes[:2]]
        assert messages == ["following", "watching"]


def test_a_motion_that_is_sent_after_a_fault_is_refused_with_that_fault(monkeypatch, profile):
    nodes = (ControllerNode, GuardNode, ReferenceNode, DynamicsNode, PolicyNode)
    with running(monkeypatch, profile, nodes, mode="live") as arm:
        arm.run(0.5)
        del arm.wiring.nodes[1]
        arm.run(0.5)
        arm.start_moving()
        arm.run(0.04)
        assert "after a fault: the guard stopped" in arm.wiring.nodes[1].last_report.message


def test_after_a_gap_in_a_replay_a_collision_still_stops_the_arm(monkeypatch, profile):
    edit(profile, "on_fault: hold", "on_fault: hold, on_collision: hold")
    nodes = (ControllerNode, ReferenceNode, DynamicsNode, PolicyNode)
    for stage in ("dynamics", "policy"):  # no learner runs here, so they must not wait for one
        monkeypatch.setattr(
            f"armtrim_ros.nodes.{stage}.LockstepBarrier",
            lambda cadence, _, run: LockstepBarrier(cadence, False, run),
        )
    with running(monkeypatch, profile, nodes, clock="lockstep", replay=True) as arm:
        controller = arm.wiring.nodes[0]
        arm.run(0.01)
        arm.cycle += 30_000
        arm.run(0.01)
        assert controller.last_report.values["mode"] == "following"
        contact = JOINTS.write(stamp_at(arm.time), CONTACT, effort=np.ones(2))
        arm.wiring.publish("/armtrim/external", contact)
        arm.run(0.04)
        assert "collided" in controller.last_report.message


def test_an_ordinary_control_cycle_crosses_at_most_ten_files(monkeypatch, profile):
    nodes = (ControllerNode, GuardNode, ReferenceNode, DynamicsNode, PolicyNode)
    files = set()

    def note_file(frame, event, _):
        if event == "call" and frame.f_globals["__name__"].startswith("armtrim"):
            files.add(Path(frame.f_code.co_filename))

    with running(monkeypatch, profile, nodes, mode="live") as arm:
        arm.run(1.5)
        arm.start_moving()
        arm.run(0.51)
        del arm.wiring.nodes[1:]
        arm.wiring.sent.clear()
        arm.report()
        sys.setprofile(note_file)
        try:
            arm.wiring.settle()
        finally:
            sys.setprofile(None)
        assert len(arm.wiring.sent["/forward_effort_controller/commands"]) == 1
    assert 5 < len(files) <= 10, sorted(file.name for file in files)
