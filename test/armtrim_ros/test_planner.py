"""A goal through the whole graph, to a simulated arm with a heavy payload."""

import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from geometry_msgs.msg import Pose, PoseArray, PoseStamped
from numpy.testing import assert_allclose
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from scipy.spatial.transform import Rotation
from sensor_msgs.msg import JointState
from std_msgs.msg import Header
from trajectory_msgs.msg import JointTrajectory

from armtrim import ArmtrimError
from armtrim.model.version import nominal_version
from armtrim_motion.planning.replanning import Replanner
from armtrim_ros import topics
from armtrim_ros.cdr import stamp_at
from armtrim_ros.conversions import EstimateMessages
from armtrim_ros.graph import Settings
from armtrim_ros.network import spare_domain
from armtrim_ros.nodes import planner
from armtrim_ros.nodes.load_topic import write_load
from graph_support import simulation_in_one_process
from motion_support import (
    LEFT,
    RIGHT,
    WALL,
    Judge,
    write_sphere_arm,
    write_wall,
    write_without_shapes,
)
from planner_support import ask
from support import ROOT, edit, read_topic
from unspun import capture, deliver, run_timers

PAYLOAD_KG = 5.0  # beyond the 1.5 kg that the shipped model holds


def loaded_arm(folder):
    """The reference arm, resting at LEFT. The payload is in its URDF, and in no node's model."""
    urdf, profile = folder / "robot.urdf", folder / "robot.yaml"
    urdf.write_text((ROOT / "urdf" / "ur5e.urdf").read_text())
    edit(urdf, '<mass value="0.365"/>', f'<mass value="{0.365 + PAYLOAD_KG}"/>')
    profile.write_text((ROOT / "config" / "ur5e_reference.yaml").read_text())
    edit(profile, "../urdf/ur5e.urdf", "robot.urdf")
    edit(profile, "[0.0, -1.5708, 1.5708, -1.5708, -1.5708, 0.0]", str(LEFT))
    return urdf, profile


def test_a_heavy_payload_goes_around_a_wall_without_saturating(tmp_path):
    urdf, profile = loaded_arm(tmp_path)
    judge, goal = Judge(urdf, boxes=[WALL]), PoseStamped()
    p, q, pose = goal.pose.position, goal.pose.orientation, judge.pose(RIGHT)
    p.x, p.y, p.z, q.x, q.y, q.z, q.w = *pose[:3, 3], *Rotation.from_matrix(pose[:3, :3]).as_quat()
    planning = {"planner": True, "scene": str(write_wall(tmp_path)), "tool": "tool0"}
    settings = Settings(str(profile), "ur5e", **planning)
    with simulation_in_one_process(settings, tmp_path) as running:
        client = running.client
        for name, value in {
            "carried_kg": PAYLOAD_KG,
            "acceleration": 15.0,
            "velocity_share": 1.0,
        }.items():
            client.set("planner", name, value)
        with pytest.raises(ArmtrimError, match=r"refused scene: .*cannot be read"):
            client.set("planner", "scene", str(tmp_path / "absent.yaml"))
        running.run_until(11.5)
        into_wall = JointState(name=["shoulder_pan_joint"], position=[-0.2])
        assert "goal in collision" in ask(client, "armtrim/goal", into_wall)["message"]
        status = ask(client, "armtrim/pose_goal", goal)
        client.wait(lambda: client.status("reference").get("received") == "1", "the trajectory")
        running.run_until(float(status["end_s"]) + 0.5)
    time, position = read_topic(tmp_path / "bag", "/joint_states", "position")
    _, reference = read_topic(tmp_path / "bag", "/armtrim/reference", "position")
    _, command = read_topic(tmp_path / "bag", "/armtrim/command", "effort")
    assert np.ptp(reference[time < float(status["start_s"])], axis=0).max() < 1e-9
    assert judge.clearance(np.linspace(LEFT, position[-1], 30)) < 0 < judge.clearance(position[::5])
    assert_allclose(judge.pose(reference[-1]), pose, atol=4e-4)
    assert_allclose(position[-1], reference[-1], atol=0.02)  # the controller is still settling
    assert 0.6 < np.abs(command / judge.model.effortLimit).max() < 0.95


@pytest.fixture
def node(request, monkeypatch, tmp_path):
    """A node that is never spun: the test calls it in an order of its own choosing."""
    monkeypatch.setattr(planner, "TIME_LIMIT_S", 60.0)
    profile = tmp_path / "robot.yaml"
    profile.write_text((ROOT / "config" / "ur5e_reference.yaml").read_text())
    edit(profile, "../urdf/ur5e.urdf", write_sphere_arm(tmp_path).name)  # nothing to fit
    with spare_domain() as domain:
        arguments = ["--ros-args", "-p", f"robot:={profile}", "-p", "clock:=lockstep"]
        arguments += ["-r", f"__ns:={getattr(request, 'param', '/')}"]
        rclpy.init(args=arguments, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
        made = planner.PlannerNode()
        made.sent = capture(made, topics.TRAJECTORY)
        yield made
        made.destroy_node()
        rclpy.shutdown()


def hear(node, stamp, mode="following"):
    state = {"position": np.array(LEFT), "velocity": np.zeros(6)}
    deliver(node, topics.REFERENCE, node.joints.write(stamp_at(stamp), mode, **state))
    run_timers(node)


def send_goal(node):
    deliver(node, planner.GOAL, JointState(name=node.joints.names, position=RIGHT))


def start_motion(node):
    send_goal(node)
    for stamp in (10.0, 500.0):
        hear(node, stamp)


def look_alike():
    """Another sender's trajectory, with the planner's name among the first of its bytes."""
    return JointTrajectory(header=Header(frame_id="armtrim_planner_2"))


@pytest.mark.parametrize(
    "interrupt",
    [
        lambda node: deliver(node, topics.TRAJECTORY, JointTrajectory()),
        lambda node: deliver(node, topics.TRAJECTORY, look_alike()),
        lambda node: hear(node, 10.01, "holding"),
        lambda node: hear(node, 10.01, "not_following"),
    ],
    ids=["stop", "look-alike stop", "disable", "look-alike mode"],
)
def test_no_goal_outlives_a_stop(node, interrupt, monkeypatch):
    monkeypatch.setattr(planner, "QUIET_S", 1e6)
    proposals = []
    propose = Replanner.propose

    def recording(*arguments):
        proposals.append(propose(*arguments))
        return proposals[-1]

    monkeypatch.setattr(Replanner, "propose", recording)
    send_goal(node)
    hear(node, 10.0)
    assert proposals
    interrupt(node)
    send_goal(node)  # it had waited behind the search
    for stamp in (500.0, 1000.0):
        hear(node, stamp)
    assert not node.sent


@pytest.mark.parametrize(
    ("node", "reference"),
    [("/", "/armtrim_reference"), ("/armtrim_planner_a", "/armtrim_planner_a/armtrim_reference")],
    indirect=["node"],
)
def test_a_refused_plan_does_not_leave_the_one_before_running_unwatched(node, reference):
    start_motion(node)
    deliver(node, topics.TRAJECTORY, node.sent[0])  # it hears its own trajectory too
    for name, sent in (("/other_arm/armtrim_reference", [True]), (reference, [True, False])):
        refusal = DiagnosticStatus(level=DiagnosticStatus.WARN, name=name)
        refusal.values = [KeyValue(key="received", value="1")]
        deliver(node, topics.DIAGNOSTICS, DiagnosticArray(status=[refusal]))
        assert [bool(trajectory.points) for trajectory in node.sent] == sent


def test_a_change_of_parameters_keeps_the_estimated_payload(node):
    start_motion(node)
    version = nominal_version(node.robot)
    loaded = replace(version.physics, payload=np.array([80.0, 0.0, 0.0, 0.0]))
    deliver(node, topics.ESTIMATES, EstimateMessages(node.robot, version).write(0.0, loaded))
    node.set_parameters([Parameter("clearance_m", value=0.011)])
    assert [bool(trajectory.points) for trajectory in node.sent] == [True, False]


@pytest.mark.parametrize(("put_down_s", "plans"), [(8.0, 1), (1000.0, 0)])
def test_a_stated_load_counts_until_it_is_put_down(node, put_down_s, plans):
    too_heavy = np.array([80.0, 0.0, 0.0, 0.0])
    deliver(node, topics.STATED_LOAD, write_load(5.0, too_heavy))
    deliver(node, topics.STATED_LOAD, write_load(put_down_s, np.zeros(4)))
    start_motion(node)
    assert len(node.sent) == plans


@pytest.mark.parametrize("contested", [False, True])
def test_a_new_scene_that_blocks_the_motion_stops_it(node, tmp_path, contested):
    start_motion(node)
    if contested:  # by a trajectory that the reference refuses
        deliver(node, topics.TRAJECTORY, JointTrajectory(joint_names=["unknown"]))
    node.set_parameters([Parameter("scene", value=str(write_wall(tmp_path)))])
    assert [bool(trajectory.points) for trajectory in node.sent] == [True, False]
    assert node.last_report.message.startswith("motion stopped: path blocked")


def pose_message(pose):
    message = Pose()
    message.position.x, message.position.y, message.position.z = pose[:3, 3]
    q = message.orientation
    q.x, q.y, q.z, q.w = Rotation.from_matrix(pose[:3, :3]).as_quat()
    return message


def answer(node, topic, goal):
    deliver(node, topic, goal)
    for stamp in (10.0, 500.0):
        hear(node, stamp)
    return node.last_report.message


def test_a_line_goal_is_followed_at_the_tool_speed_and_only_from_rest(node, tmp_path):
    judge = Judge(tmp_path / "spheres.urdf")
    start = judge.pose(LEFT)
    goal = start.copy()
    goal[1, 3] += 0.3
    node.set_parameters([Parameter("tool", value="tool0"), Parameter("tool_speed", value=0.1)])
    line = PoseArray(poses=[pose_message(goal)])
    assert answer(node, planner.LINE_GOAL, line) == "motion sent"
    points = np.array([judge.pose(point.positions)[:3, 3] for point in node.sent[0].points])
    assert np.abs(points - start[:3, 3])[:, [0, 2]].max() < 1e-4
    assert np.diff(points[:, 1]).max() / 0.005 == pytest.approx(0.1, rel=0.01)
    deliver(node, planner.LINE_GOAL, line)
    hear(node, 500.01)
    assert "starts at rest" in node.last_report.message
    assert len(node.sent) == 1


def test_the_tool_is_held_on_the_way_to_a_pose_and_approaches_it(node, tmp_path):
    judge = Judge(tmp_path / "spheres.urdf")
    goal = judge.pose(RIGHT)
    goal[:3, :3] = judge.pose(LEFT)[:3, :3]
    values = {"tool": "tool0", "hold": "orientation", "approach_m": 0.05}
    node.set_parameters([Parameter(name, value=value) for name, value in values.items()])
    assert answer(node, planner.POSE_GOAL, PoseStamped(pose=pose_message(goal))) == "motion sent"
    poses = np.array([judge.pose(point.positions) for point in node.sent[0].points])
    assert Rotation.from_matrix(goal[:3, :3].T @ poses[:, :3, :3]).magnitude().max() < 0.01
    assert np.abs(poses[-50:, :2, 3] - goal[:2, 3]).max() < 2e-4
    assert not node.set_parameters([Parameter("hold", value="level")])[0].successful


class Fields(SimpleNamespace):
    """Stands in for one of MoveIt's messages, which PyPI does not have."""

    def get_fields_and_field_types(self):
        return vars(self)


@pytest.fixture
def moveit_installed(monkeypatch):
    """Other types carry the subscriptions, and the tests hand their callbacks `Fields`."""
    kinds = dict.fromkeys(("AttachedCollisionObject", "CollisionObject", "PlanningScene"), Header)
    monkeypatch.setitem(sys.modules, "moveit_msgs", SimpleNamespace(__spec__=ModuleSpec("m", None)))
    monkeypatch.setitem(sys.modules, "moveit_msgs.msg", SimpleNamespace(**kinds))


def send_wall(node, frame="", operation=b"\0"):
    pose = np.eye(4)
    pose[:3, 3] = WALL["pose"]
    wall = Fields(
        header=Header(frame_id=frame),
        id="wall",
        primitives=[Fields(type=1, dimensions=np.array(WALL["sides_m"]))],
        primitive_poses=[pose_message(pose)],
        operation=operation,
    )
    deliver(node, SimpleNamespace(name="collision_object"), wall)


def test_a_live_object_stops_a_motion_and_the_next_goes_round_it(moveit_installed, node, tmp_path):
    start_motion(node)
    send_wall(node)
    assert node.last_report.message.startswith("motion stopped: path blocked")
    node.set_parameters([Parameter("clearance_m", value=0.03)])  # a new planner keeps the wall
    send_goal(node)
    for stamp in (1000.0, 1500.0):
        hear(node, stamp)
    position = [point.positions for point in node.sent[2].points]
    assert (
        Judge(tmp_path / "spheres.urdf", boxes=[WALL], own_links=False).clearance(position) > 0.029
    )


def test_an_arm_without_shapes_takes_no_goal_among_live_objects(
    moveit_installed, monkeypatch, request
):
    def write_bare_arm(folder):
        return write_without_shapes(folder, "ur5e")

    monkeypatch.setitem(globals(), "write_sphere_arm", write_bare_arm)
    node = request.getfixturevalue("node")
    send_wall(node)
    start_motion(node)
    assert "has no collision geometry" in node.last_report.message
    assert not node.sent


def test_an_object_in_an_unknown_frame_stops_the_arm_and_bars_goals(moveit_installed, node):
    start_motion(node)
    send_wall(node, frame="camera")
    assert node.last_report.message.startswith("motion stopped: an obstacle is unknown: 'wall'")
    start_motion(node)
    assert [bool(trajectory.points) for trajectory in node.sent] == [True, False]
    send_wall(node, operation=b"\1")
    send_goal(node)
    for stamp in (1000.0, 1500.0):
        hear(node, stamp)
    assert node.sent[-1].points
