"""What signals do to a node's process."""

import signal
import subprocess
import sys

import pytest

from armtrim_ros.exit_signals import caught_exit_signals
from armtrim_ros.network import simulation_environment, spare_domain
from support import edit

PATIENCE_S = 120

# Each of these programs says when it has reached a step of its start that would never end.
IN_AN_IMPORT = """
import sys, time
class Slow:
    def find_spec(self, name, *_):
        while name == "armtrim_ros.nodes.controller":
            try:
                print("stuck", flush=True)
                time.sleep(3600)
            except BaseException:
                pass
sys.meta_path.insert(0, Slow())
"""
AWAITING_THE_URDF = """
import rclpy.executors
from armtrim_ros import robot_description
robot_description.PATIENCE_S = 3600
spin_once = rclpy.executors.SingleThreadedExecutor.spin_once
def announced(*arguments):
    print("stuck", flush=True)
    spin_once(*arguments)
rclpy.executors.SingleThreadedExecutor.spin_once = announced
"""
RUN = 'import runpy; runpy.run_module("armtrim_ros", run_name="__main__")'


@pytest.mark.parametrize(
    ("program", "number"),
    [(IN_AN_IMPORT, signal.SIGTERM), (AWAITING_THE_URDF, signal.SIGINT)],
    ids=["importing", "awaiting the URDF"],
)
def test_a_node_that_is_still_starting_exits_at_a_signal(profile, program, number):
    edit(profile, "rate_hz", "topics: {description: robot_description}\nrate_hz")
    command = [sys.executable, "-c", program + RUN, "controller", "--ros-args"]
    command += ["-p", f"robot:={profile}", "-p", "mode:=live"]
    with (
        spare_domain() as domain,
        subprocess.Popen(
            command, env=simulation_environment(domain), stdout=subprocess.PIPE, text=True
        ) as node,
    ):
        try:
            assert node.stdout.readline() == "stuck\n"
            node.send_signal(number)
            assert node.wait(PATIENCE_S) == 0
        finally:
            node.kill()


def test_signals_are_collected_but_a_hangup_under_nohup_stays_ignored():
    on_interrupt = signal.getsignal(signal.SIGINT)
    on_hangup = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with caught_exit_signals() as caught:
            for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
                signal.raise_signal(number)
    finally:
        signal.signal(signal.SIGHUP, on_hangup)
    assert caught == [signal.SIGINT, signal.SIGTERM]
    assert signal.getsignal(signal.SIGINT) is on_interrupt
