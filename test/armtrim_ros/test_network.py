import subprocess
import sys

import pytest

from armtrim_ros._network import avoid_shared_memory, simulation_environment, spare_domain

PORTS = """
import pathlib, rclpy
rclpy.init()
node = rclpy.create_node("probe")
print(pathlib.Path("/proc/self/maps").read_text().count("/dev/shm/fast"))
"""


def shared_segments(environment):
    """And what the node complained of."""
    done = subprocess.run([sys.executable, "-c", PORTS], env=environment, capture_output=True)
    return int(done.stdout.split()[-1]), done.stderr


def test_a_node_listens_on_no_shared_memory_port():
    with spare_domain() as domain:
        environment = simulation_environment(domain)
        before, _ = shared_segments(environment)
        avoid_shared_memory(environment)
        after, complaints = shared_segments(environment)
    assert after < before
    assert not complaints


@pytest.mark.parametrize(
    ("distribution", "rclpy", "expected"),
    [("humble", "9.1.2", "1"), ("", "3.3.15", "1"), ("jazzy", "7.1.6", "0")],
)
def test_humble_is_kept_on_loopback_by_its_own_variable(distribution, rclpy, expected, monkeypatch):
    monkeypatch.setattr("armtrim_ros._network.version", lambda _: rclpy)
    monkeypatch.setenv("ROS_DISTRO", distribution)
    monkeypatch.setenv("ROS_LOCALHOST_ONLY", "0")
    assert simulation_environment(60)["ROS_LOCALHOST_ONLY"] == expected


@pytest.mark.parametrize("name", ["FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS"])
def test_a_user_s_own_transport_settings_stand(name):
    environment = {name: "mine"}
    avoid_shared_memory(environment)
    assert environment == {name: "mine"}
