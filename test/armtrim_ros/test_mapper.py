"""Depth images through the nodes, and what the planner does when they stop or change."""

import time
from array import array

import numpy as np
import pytest
import rclpy
from rclpy.serialization import serialize_message
from rclpy.signals import SignalHandlerOptions
from scipy.interpolate import CubicHermiteSpline
from sensor_msgs.msg import CameraInfo, Image, JointState
from std_msgs.msg import Header

from armtrim_motion.mapping.esdf import unpack_field
from armtrim_ros.cdr import seconds, stamp_at
from armtrim_ros.graph import Settings
from armtrim_ros.network import spare_domain
from armtrim_ros.nodes.mapper import SURFACE, MapperNode
from armtrim_ros.nodes.planner import GOAL, PlannerNode
from armtrim_ros.topics import MAP, REFERENCE, STATES, TRAJECTORY
from depth_support import INTRINSICS, Box, depth_of, looking, mounted, write_cameras
from graph_support import simulation_in_one_process
from motion_support import LEFT, RIGHT, WALL, Judge, write_sphere_arm, write_wall
from planner_support import ask
from support import ROOT, edit, read_topic
from unspun import capture, deliver, publisher_on, run_timers

ABOVE, ASIDE = looking((0.6, 0, 1.8), (0.6, 0, 0)), looking((1.2, 1.2, 1.2), (0.6, 0, 0))
FLOOR, SEEN_WALL = Box((0, 0, -0.5), (9, 9, 1)), Box(WALL["pose"], WALL["sides_m"])


def write_profile(folder, urdf):
    """The reference arm, resting at LEFT."""
    (profile := folder / "robot.yaml").write_text((ROOT / "config/ur5e_reference.yaml").read_text())
    edit(profile, "../urdf/ur5e.urdf", str(urdf))
    edit(profile, "[0.0, -1.5708, 1.5708, -1.5708, -1.5708, 0.0]", str(LEFT))
    return profile


def test_the_arm_avoids_a_wall_that_it_knows_only_from_depth_images(tmp_path):
    urdf = write_sphere_arm(tmp_path)
    judge, on_wrist = Judge(urdf, boxes=[WALL]), np.eye(4)
    on_wrist[:3, 3] = 0.06, 0, 0.02
    listed = mounted("top/depth", ABOVE), mounted("wrist/depth", on_wrist, link="tool0")
    seeing = {"cameras": str(write_cameras(tmp_path, *listed, rate_hz=4))}
    seeing["obstacles"] = str(write_wall(tmp_path))
    profile = write_profile(tmp_path, urdf)
    settings = Settings(str(profile), "ur5e", planner=True, **seeing)
    with simulation_in_one_process(settings, tmp_path) as running:
        client = running.client

        def advance(until_s):
            """The clock waits for no mapper, so on a busy computer the test must."""
            while running.time < until_s:
                running.run_until(min(running.time + 0.5, until_s + 0.05))
                client.wait(lambda: mapped and mapped[-1] > running.time - 0.3, "the map")

        mapped = []
        client.listen(
            MAP, lambda message: mapped.append(unpack_field(message.data.tobytes())[0]), True
        )
        client.set("planner", "acceleration", 10.0)
        client.wait(lambda: client.node.count_subscribers("wrist/camera_info"), "the mapper")
        advance(10.5)
        goal = JointState(name=list(judge.model.names)[1:], position=RIGHT)
        status = ask(client, GOAL.name, goal)
        assert status["message"] == "motion sent"
        client.wait(lambda: client.status("reference").get("received") == "1", "the trajectory")
        advance(float(status["end_s"]))
        assert client.status("planner")["message"] == "motion sent"
    _, position = read_topic(tmp_path / "bag", "/joint_states", "position")
    assert judge.clearance(np.linspace(LEFT, RIGHT, 30)) < 0
    assert judge.clearance(position[::5]) > 0
    assert np.abs(position[-1] - RIGHT).max() < 0.02


class Pair:
    """A mapper and a planner that are never spun: the test hands their messages over."""

    def __init__(self):
        self.mapper = MapperNode()
        self.planner = PlannerNode()
        self.maps = capture(self.mapper, MAP)
        self.trajectories = capture(self.planner, TRAJECTORY)

    @property
    def sent(self):
        """For each trajectory, whether it was a motion and not a stop."""
        return [bool(trajectory.points) for trajectory in self.trajectories]

    def hear(self, stamp, *depths, position=LEFT):
        state = {"position": np.array(position), "velocity": np.zeros(6)}
        content = serialize_message(self.mapper.joints.write(stamp_at(stamp), "following", **state))
        deliver(self.mapper, STATES, content)
        deliver(self.planner, REFERENCE, content)
        size = {"header": Header(stamp=stamp_at(stamp)), "width": 160, "height": 120}
        for feed, depth in zip(self.mapper.mapper.rig.feeds, depths, strict=False):
            counts = depth.dtype == np.uint16
            pixels = depth if counts else np.where(depth, depth, np.nan).astype("<f4")
            layout = {"encoding": "16UC1" if counts else "32FC1", "step": pixels.strides[0]}
            feed.on_info(CameraInfo(k=INTRINSICS.ravel(), **size))
            feed.images.append(Image(data=array("B", pixels.tobytes()), **layout, **size))
        self.mapper.update()
        while self.maps:
            deliver(self.planner, MAP, self.maps.pop(0))
        run_timers(self.planner)

    def ask(self):
        before = self.planner.last_report
        goal = JointState(name=self.planner.joints.names, position=RIGHT)
        deliver(self.planner, GOAL, goal)
        for _ in range(200):  # The planner goes on once it sees that the clock has paused.
            run_timers(self.planner)
            if self.planner.last_report is not before:
                return self.planner.last_report.message
            time.sleep(0.02)
        pytest.fail("the goal was not answered")

    def on_the_way(self, stamp):
        motion = [trajectory for trajectory in self.trajectories if trajectory.points][-1]
        start_s = seconds(motion.header.stamp)
        times = [start_s + seconds(point.time_from_start) for point in motion.points]
        positions = [point.positions for point in motion.points]
        velocities = [point.velocities for point in motion.points]
        return CubicHermiteSpline(times, positions, velocities)(np.clip(stamp, times[0], times[-1]))


@pytest.fixture
def pair(tmp_path, monkeypatch):
    monkeypatch.setattr("armtrim_ros.nodes.planner.TIME_LIMIT_S", 60.0)
    cameras = write_cameras(tmp_path, mounted("top/depth", ABOVE), mounted("side/depth", ASIDE))
    profile = write_profile(tmp_path, write_sphere_arm(tmp_path))
    with spare_domain() as domain:
        values = (f"robot:={profile}", "clock:=lockstep", f"cameras:={cameras}")
        arguments = ["--ros-args", *(word for value in values for word in ("-p", value))]
        rclpy.init(args=arguments, domain_id=domain, signal_handler_options=SignalHandlerOptions.NO)
        made = Pair()
        yield made
        made.mapper.destroy_node()
        made.planner.destroy_node()
        rclpy.shutdown()


def views(*solids):
    return [depth_of([FLOOR, *solids], pose) for pose in (ABOVE, ASIDE)]


def test_no_goal_is_taken_until_every_camera_is_in_the_map(pair):
    pair.hear(10.0, views()[0])
    assert "no map has come" in pair.ask()
    assert pair.mapper.last_report.message == "side/depth: no image has come"
    pair.hear(10.1, *views())
    assert (pair.ask(), pair.mapper.last_report.message) == ("motion sent", "mapping")


@pytest.mark.parametrize(
    "pixel", [None, 0.0, np.inf, np.uint16(65535)], ids=["silent", "covered", "far", "saturated"]
)
def test_one_dead_camera_stops_the_motion(pair, pixel):
    blind = [] if pixel is None else [np.full((120, 160), pixel)]
    pair.hear(10.0, *views())
    pair.ask()
    for stamp, sent in ((10.9, [True]), (11.1, [True, False])):
        pair.hear(stamp, views()[0], *blind, position=pair.on_the_way(stamp))
        assert pair.sent == sent
    assert pair.planner.last_report.message.startswith("motion stopped: the map is 1.1 s old")
    assert pair.mapper.last_report.message.startswith("side/depth: ")
    assert ("next to no readings" in pair.mapper.last_report.message) == bool(blind)


def test_a_wall_beyond_a_cameras_range_is_not_cleared_by_it(pair):
    pair.hear(10.0, *views(SEEN_WALL))
    for step in range(1, 8):
        pair.hear(10 + 0.1 * step, *(np.where(z < 1.1, z, np.inf) for z in views(SEEN_WALL)))
    assert pair.mapper.mapper.world.distance((0.65, 0, 0.44)) < 0.02


def test_an_obstacle_that_appears_stops_the_motion_and_the_next_goal_goes_round(pair):
    pair.hear(10.0, *views())
    pair.ask()
    pair.hear(10.1, *views())
    assert pair.sent == [True]
    pair.hear(10.2, *views(SEEN_WALL))
    assert pair.sent == [True, False]
    assert pair.planner.last_report.message.startswith("motion stopped: path blocked")
    assert pair.ask() == "motion sent"
    clouds = capture(pair.mapper, SURFACE)
    publisher_on(pair.mapper, SURFACE).get_subscription_count = lambda: 1
    pair.hear(10.3, *views(SEEN_WALL))
    (cloud,) = clouds
    points = np.frombuffer(cloud.data, "<f4").reshape(-1, 3)
    assert np.abs(SEEN_WALL.distance(points)[points[:, 2] > 0.4]).min() < 0.02
