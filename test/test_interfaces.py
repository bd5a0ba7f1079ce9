"""The test-only interface packages."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from interfaces_support import PACKAGES, SOURCES

# How the type hashes of control_msgs 5.8.0 and controller_manager_msgs 4.46.0 begin.
JAZZY = {
    "control_msgs/action/FollowJointTrajectory": "738ebcb7a2d7cfa4",
    "control_msgs/msg/JointTrajectoryControllerState": "51d8dd89cc624cbe",
    "controller_manager_msgs/srv/SwitchController": "d4ad10aa5da7808b",
}


@pytest.mark.parametrize(("name", "start"), JAZZY.items())
def test_each_type_has_the_hash_that_it_has_on_jazzy(interfaces, name, start):
    prefix = Path(find_spec(name.partition("/")[0]).origin).parents[2]
    if prefix.parent.name != "armtrim-interfaces":
        pytest.skip("the system's own package is in use")
    own = json.loads((prefix / "share" / f"{name}.json").read_text())["type_hashes"][0]
    assert own["hash_string"].startswith(f"RIHS01_{start}")


def test_a_child_process_reads_what_this_one_writes(interfaces):
    from controller_manager_msgs.srv import SwitchController
    from rclpy.serialization import serialize_message

    content = serialize_message(SwitchController.Request(activate_controllers=["arm"]))
    program = f"""
from controller_manager_msgs.srv import SwitchController
from rclpy.serialization import deserialize_message
print(*deserialize_message({content!r}, SwitchController.Request).activate_controllers)"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "arm\n"


def test_colcon_does_not_find_them(tmp_path):
    build = [sys.executable, "-m", "colcon", "build", "--base-paths", SOURCES.parent]
    command = [*build, "--packages-select", *PACKAGES]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    for package in PACKAGES:
        assert f"ignoring unknown package '{package}'" in done.stderr
