import subprocess
import sys

import pytest

from armtrim_ros.network import avoid_shared_memory, simulation_environment, spare_domain

NODE = """
import pathlib, sys
from armtrim_ros.network import prepare_ros
if sys.argv[1] == "prepared":
    prepare_ros()
import rclpy
rclpy.init()
node = rclpy.create_node("probe")
print(pathlib.Path("/proc/self/maps").read_text().count("/dev/shm/fast"))
print(pathlib.Path("/proc/net/igmp").read_text().count("0100FFEF"))
"""


def use_of_the_network(environment, how):
    """Shared segments, and memberships of DDS's multicast group."""
    done = subprocess.run([sys.executable, "-c", NODE, how], env=environment, capture_output=True)
    assert not done.stderr
    return tuple(map(int, done.stdout.split()))


@pytest.mark.parametrize("sourced_workspace", [False, True])
def test_on_localhost_a_node_has_no_shared_memory_and_no_multicast(sourced_workspace):
    with spare_domain() as domain:
        environment = simulation_environment(domain)
        segments, groups = use_of_the_network(environment, "plain")
        if sourced_workspace:
            environment["FASTRTPS_DEFAULT_PROFILES_FILE"] = "/elsewhere/no_shared_memory.xml"
        assert segments > 0
        assert use_of_the_network(environment, "prepared") == (0, groups)


def test_a_simulation_started_by_such_a_process_is_on_localhost_again(monkeypatch):
    environment = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}
    avoid_shared_memory(environment)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert simulation_environment(60)["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


@pytest.mark.parametrize("peers", [{"ROS_STATIC_PEERS": "127.0.0.2"}, {"ROS_DISTRO": "humble"}])
def test_what_our_profile_cannot_express_is_left_to_ros(peers):
    environment = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", **peers}
    avoid_shared_memory(environment)
    assert environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


@pytest.mark.parametrize(
    ("distribution", "rclpy", "expected"),
    [("humble", "9.1.2", "1"), ("", "3.3.15", "1"), ("jazzy", "7.1.6", "0")],
)
def test_humble_is_kept_on_loopback_by_its_own_variable(distribution, rclpy, expected, monkeypatch):
    monkeypatch.setattr("armtrim_ros.network.version", lambda _: rclpy)
    monkeypatch.setenv("ROS_DISTRO", distribution)
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "0")
    assert simulation_environment(60)["ROS_LOCALHOST_ONLY"] == expected


@pytest.mark.parametrize("name", ["FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS"])
def test_a_user_s_own_transport_settings_stand(name):
    environment = {name: "mine"}
    avoid_shared_memory(environment)
    assert environment == {name: "mine"}
