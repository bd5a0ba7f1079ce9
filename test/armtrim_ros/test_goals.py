"""FollowJointTrajectory goals, sent as MoveIt sends them, to the real node graph in lockstep."""

import os
import signal

import numpy as np
import pytest
from action_msgs.msg import GoalStatus
from builtin_interfaces.msg import Duration
from numpy.testing import assert_allclose
from rcl_interfaces.srv import ListParameters
from rclpy.action import ActionClient
from sensor_msgs.msg import JointState
from std_msgs.msg import Float64
from std_srvs.srv import Trigger
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from armtrim import ArmtrimError
from armtrim_ros import topics
from armtrim_ros.cdr import seconds, stamp_at
from armtrim_ros.client import connected
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup
from graph_support import simulation_in_one_process
from support import alive, edit, write_two_link

pytestmark = pytest.mark.usefixtures("interfaces")
ACTION = "armtrim/follow_joint_trajectory"
SUCCEEDED, CANCELED, ABORTED = (
    GoalStatus.STATUS_SUCCEEDED,
    GoalStatus.STATUS_CANCELED,
    GoalStatus.STATUS_ABORTED,
)


def move(shoulder, duration_s, names=("elbow", "shoulder")):
    point = JointTrajectoryPoint(positions=[0.2, shoulder])
    point.time_from_start = stamp_at(duration_s, Duration)
    return JointTrajectory(joint_names=names, points=[point])


class Planner:
    def __init__(self, client):
        from control_msgs.action import FollowJointTrajectory

        self.client, self.feedback, self._kind = client, [], FollowJointTrajectory
        self._action = ActionClient(client.node, self._kind, ACTION)
        # An action client keeps ten messages, and drops any that it takes after the result.
        client.node.create_subscription(
            self._kind.Impl.FeedbackMessage,
            f"{ACTION}/_action/feedback",
            lambda message: self.feedback.append(message.feedback),
            1000,
        )
        client.wait(self._action.server_is_ready, "the action server")

    def send(self, trajectory, **tolerances):
        self.feedback = []
        goal = self._kind.Goal(trajectory=trajectory, **tolerances)
        self.handle = self.answer(self._action.send_goal_async(goal))
        return self.handle.get_result_async()

    def start(self, trajectory, **tolerances):
        """Returns once the node has taken the goal up, which it shows by watching the states."""
        self.client.wait(lambda: not self._watching(), "the goal before to end")
        result = self.send(trajectory, **tolerances)
        self.client.wait(self._watching, "the goal to start")
        return result

    def answer(self, future):
        self.client.wait(future.done, "the action server's answer")
        return future.result()

    def outcome(self, result):
        answer = self.answer(result)
        return answer.status, answer.result.error_code, answer.result.error_string

    def await_feedback(self, is_final):
        self.client.wait(lambda: self.feedback and is_final(self.feedback[-1]), "the last feedback")
        return self.feedback[-1]

    def _watching(self):
        topic = self.client.node.resolve_topic_name("joint_states")
        listeners = self.client.node.get_subscriptions_info_by_topic(topic)
        return any(listener.node_name == "armtrim_reference" for listener in listeners)


class Cell:
    def __init__(self, running):
        self.running, self.client, self.references = running, running.client, []
        self.client.listen(topics.REFERENCE, self.references.append, lockstep=True)
        self.slider = self.client.node.create_publisher(Float64, "slider", 1)
        self.planner = Planner(self.client)
        self.run(1.0)

    def run(self, duration_s):
        end = round(self.running.time + duration_s, 3)
        self.running.run_until(end)
        self.client.wait(lambda: seconds(self.references[-1].header.stamp) > end - 1e-4, "data")

    def slide(self, percent):
        self.client.wait(self.slider.get_subscription_count, "the slider's listener")
        for _ in range(3):  # as a driver does, over and over
            self.slider.publish(Float64(data=percent))
            self.run(0.1)

    def shoulder(self, field):
        return np.array([getattr(message, field)[0] for message in self.references])


@pytest.fixture(scope="module")
def graph(interfaces, tmp_path_factory):
    folder = tmp_path_factory.mktemp("goals")
    profile = write_two_link(folder)
    edit(profile, "rate_hz", "topics: {speed_scaling: slider, full_speed: 100}\nrate_hz")
    with simulation_in_one_process(Settings(str(profile), namespace="/left"), folder) as running:
        yield Cell(running)


@pytest.fixture
def cell(graph):
    """With the slider up, and `here` where the shoulder's reference rests."""
    graph.slide(100.0)
    graph.here = graph.shoulder("position")[-1]
    graph.away = -1.0 if graph.here > 0 else 1.0
    graph.references.clear()
    return graph


def test_a_goal_gives_feedback_and_succeeds(cell):
    from control_msgs.msg import JointTolerance

    target, tolerance = cell.here + 0.6 * cell.away, [JointTolerance(name="elbow", position=0.04)]
    result = cell.planner.start(move(target, 1.0), path_tolerance=tolerance)
    cell.run(1.6)
    assert cell.planner.outcome(result) == (SUCCEEDED, 0, "reached the goal")
    last = cell.planner.await_feedback(lambda it: abs(it.actual.positions[0] - target) < 0.02)
    assert len(cell.planner.feedback) > 10
    assert last.joint_names == ["shoulder", "elbow"]
    assert_allclose(last.actual.positions, [target, 0.2], atol=0.02)
    assert_allclose(
        last.error.positions, np.subtract(last.desired.positions, last.actual.positions)
    )


def test_a_goal_cancelled_at_peak_speed_brakes_holds_and_reports_cancelled(cell):
    result = cell.planner.start(move(cell.here + 2.2 * cell.away, 1.5))
    cell.run(0.75)
    cancelled_s = cell.running.time
    assert cell.planner.answer(cell.planner.handle.cancel_goal_async()).goals_canceling
    cell.run(0.3)
    assert not result.done()
    cell.run(0.9)
    assert cell.planner.outcome(result)[:2] == (CANCELED, 0)
    speed = np.abs(cell.shoulder("velocity"))
    assert speed.max() > 2.7
    assert np.abs(np.diff(speed)).max() / 0.002 <= 10.0
    assert not speed[-200:].any()
    assert abs(cell.shoulder("position")[-1] - cell.here) < 2.0
    cell.planner.await_feedback(
        lambda it: abs(it.actual.velocities[0]) < 0.5 and seconds(it.header.stamp) > cancelled_s
    )


def test_the_slider_at_30_percent_slows_a_goal_without_failing_it(cell):
    cell.slide(30.0)
    goal_time = stamp_at(0.5, Duration)
    result = cell.planner.start(
        move(cell.here + 0.4 * cell.away, 0.6), goal_time_tolerance=goal_time
    )
    cell.run(2.6)
    assert cell.planner.outcome(result)[:2] == (SUCCEEDED, 0)
    speed = np.abs(cell.shoulder("velocity"))
    assert speed.max() == pytest.approx(0.3 * 15 / 8 * 0.4 / 0.6, rel=1e-3)
    assert np.count_nonzero(speed > 1e-9) * 0.002 == pytest.approx(0.6 / 0.3, abs=0.01)


def test_a_goal_is_preempted_by_a_goal_and_that_by_an_empty_trajectory(cell):
    first = cell.planner.start(move(cell.here + cell.away, 2.0))
    cell.run(0.4)
    second = cell.planner.send(move(cell.here + 1.5 * cell.away, 2.0))
    assert cell.planner.outcome(first) == (ABORTED, -1, "pre-empted by another goal")
    cell.run(0.4)
    cell.client.follow(JointTrajectory())
    assert cell.planner.outcome(second) == (ABORTED, -1, "pre-empted by a stop")
    cell.run(0.7)
    assert not cell.shoulder("velocity")[-50:].any()
    assert np.abs(np.diff(cell.shoulder("velocity"))).max() / 0.002 <= 10.0


def test_each_broken_tolerance_has_its_code(cell):
    from control_msgs.msg import JointTolerance

    strict, soon = [JointTolerance(name="shoulder", position=1e-9)], stamp_at(0.1, Duration)
    for code, tolerances in (
        (-4, {"path_tolerance": strict}),
        (-5, {"goal_tolerance": strict, "goal_time_tolerance": soon}),
    ):
        result = cell.planner.start(move(cell.here + 0.1 * cell.away, 0.5), **tolerances)
        cell.run(0.9)
        assert cell.planner.outcome(result)[:2] == (ABORTED, code)
        assert "the position of shoulder is off by" in cell.planner.outcome(result)[2]


def test_a_goal_for_one_joint_leaves_the_other_where_it_is(cell):
    trajectory = move(0.0, 0.5, ["elbow"])
    trajectory.points[0].positions = [0.3]
    result = cell.planner.start(trajectory)
    cell.run(1.0)
    assert cell.planner.outcome(result)[:2] == (SUCCEEDED, 0)
    assert_allclose(cell.shoulder("position"), cell.here)
    assert cell.references[-1].position[1] == pytest.approx(0.3)


def test_parameters_set_the_tolerances_of_a_goal_that_states_none(cell):
    with pytest.raises(ArmtrimError, match="path_tolerance should be positive"):
        cell.client.set("reference", "path_tolerance", -0.1)
    cell.client.set("reference", "path_tolerance", [1e-9, 0.0])
    result = cell.planner.start(move(cell.here + 0.1 * cell.away, 0.5))
    cell.run(0.9)
    cell.client.set("reference", "path_tolerance", 0.0)
    assert cell.planner.outcome(result)[:2] == (ABORTED, -4)


def test_the_goal_node_lists_its_parameters(cell):
    answer = cell.client.call(ListParameters, "armtrim_goals/list_parameters")
    assert "use_sim_time" in answer.result.names


def test_each_bad_goal_has_its_code_and_cause(cell):
    old = move(0.0, 2.0)
    old.header.stamp = stamp_at(1.0)
    for trajectory, code, cause in (
        (JointTrajectory(), -1, "has 0 points"),
        (move(4.0, 9.0), -1, "shoulder would pass its position limit"),
        (move(0.0, 2.0, ["elbow", "sholder"]), -2, "did you mean 'shoulder'?"),
        (move(0.0, 2.0, ["elbow", "elbow"]), -2, "names 'elbow' twice"),
        (move(0.0, 2.0, []), -2, "names no joint"),
        (old, -3, "by its stamp it ended"),
    ):
        outcome = cell.planner.outcome(cell.planner.send(trajectory))
        assert outcome[:2] == (ABORTED, code)
        assert cause in outcome[2]


def test_disabling_aborts_a_goal_and_refuses_the_next(cell):
    """It leaves the graph disabled, so it is the last to use it."""
    result = cell.planner.start(move(cell.here + 0.5 * cell.away, 3.0))
    cell.run(0.3)
    assert cell.client.call(Trigger, "armtrim/disable").success
    cell.run(0.8)
    assert cell.planner.outcome(result)[:2] == (ABORTED, -4)
    refused = cell.planner.outcome(cell.planner.send(move(0.0, 3.0)))
    assert refused == (ABORTED, -1, "the controller is not enabled")


def test_on_wall_time_silence_and_exit_each_abort_a_goal(profile):
    """The reference node runs alone. The test requests windows, at a fixed time."""
    edit(profile, "allow_effort: true", "allow_effort: true, state_timeout_s: 3")
    alone = [each for each in processes(Settings(str(profile))) if each.name == "reference"]
    with (
        spare_domain() as domain,
        ProcessGroup(alone, simulation_environment(domain)) as nodes,
        connected(nodes, domain) as client,
    ):
        window_request, windows = JointState(name=["shoulder", "elbow"], position=[0.0, 0.0]), []
        window_request.header.stamp = stamp_at(1.7e9)
        requests = client.node.create_publisher(JointState, topics.WINDOW_REQUEST.name, 1)
        client.node.create_timer(0.02, lambda: requests.publish(window_request))
        client.listen(topics.REFERENCE_WINDOW, windows.append, lockstep=False)
        planner = Planner(client)
        client.wait(
            lambda: requests.get_subscription_count() and client.status("reference"), "the node"
        )
        for position, time in (([0.0, 0.0], 1.7e9 + 1), ([], 1.7e9 + 2)):
            window_request.position, window_request.header.stamp = position, stamp_at(time)
            client.wait(lambda t=time: windows and seconds(windows[-1].header.stamp) > t, "windows")

        silence = planner.outcome(planner.send(move(1.0, 2.0)))
        assert silence[:2] == (ABORTED, -4)
        assert silence[2].endswith("the joint states stopped coming")
        result = planner.start(move(1.0, 2.0))
        os.kill(nodes.pids["reference"], signal.SIGTERM)
        assert planner.outcome(result) == (ABORTED, -1, "the reference node is exiting")
        client.wait(lambda: not alive(nodes.pids["reference"]), "the node to exit")
    assert nodes.exit_status("reference") == 0
