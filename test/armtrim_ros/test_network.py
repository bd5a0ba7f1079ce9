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
    done = subprocess.run([sys.executable, "-c", PORTS], env=environment, capture_output=True)
    assert not done.stderr
    return int(done.stdout)


def test_a_node_listens_on_no_shared_memory_port():
    with spare_domain() as domain:
        environment = simulation_environment(domain)
        before = shared_segments(environment)
        avoid_shared_memory(environment)
        assert shared_segments(environment) < before


@pytest.mark.parametrize("name", ["FASTRTPS_DEFAULT_PROFILES_FILE", "FASTDDS_BUILTIN_TRANSPORTS"])
def test_a_user_s_own_transport_settings_stand(name):
    environment = {name: "mine"}
    avoid_shared_memory(environment)
    assert environment == {name: "mine"}
