import contextlib

from numpy.testing import assert_allclose
from trajectory_msgs.msg import JointTrajectory, JointTrajectoryPoint

from armtrim import load_robot
from armtrim_ros.client import connected
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.processes import ProcessGroup
from armtrim_ros.tools.simulation import Simulation
from graph_support import in_one_process
from support import read_topic


def test_two_servo_arms_share_a_domain_and_each_follows_its_own_motion(tmp_path):
    robot, moves, arms = load_robot("open_manipulator_x"), {"left": 0.4, "right": -0.3}, {}
    paused = {"clock": "lockstep", "speed": 0.0, "run_until_s": 11.0, "simulated": True}
    with spare_domain() as domain, contextlib.ExitStack() as stack:
        for side in moves:
            settings = Settings("open_manipulator_x", mode="live", namespace=side, **paused)
            graph = in_one_process(processes(settings))
            nodes = stack.enter_context(ProcessGroup(graph, simulation_environment(domain)))
            client = stack.enter_context(connected(nodes, domain, side))
            arms[side] = Simulation(robot, client, tmp_path / side, nodes.pids)
            stack.callback(arms[side].close)
        for side, arm in arms.items():
            arm.run_until(11.0)
            goal = JointTrajectoryPoint(positions=(robot.home + moves[side]).tolist())
            goal.time_from_start.sec = 2
            arm.client.follow(JointTrajectory(joint_names=robot.joints, points=[goal]))
        for arm in arms.values():
            arm.run_until(14.0)
    for side, move in moves.items():
        _, position = read_topic(tmp_path / side, f"/{side}/joint_states", "position")
        assert_allclose(position[-1], robot.home + move, atol=0.03)
