import re
import subprocess
import sys

import pytest

from armtrim import InputError
from armtrim.model.dynamics import Physics
from armtrim.model.version import new_version
from armtrim.registry.store import ModelStore
from armtrim_ros.graph import Settings, processes
from armtrim_ros.network import simulation_environment, spare_domain
from armtrim_ros.parameters import NODE_PARAMETERS, PARAMETERS
from support import ROOT


def test_hardware_refuses_a_simulated_arms_model_but_only_when_live(arm, tmp_path):
    ModelStore(tmp_path).add(new_version(arm, Physics.nominal(arm), "simulated", "test"))
    assert len(processes(Settings(str(arm.source), str(tmp_path), "shadow"))) == 6
    with pytest.raises(InputError, match="learned on a simulated arm"):
        processes(Settings(str(arm.source), str(tmp_path), "live"))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (Settings("ur5e_reference", mode="live"), "simulation_only"),
        (Settings("ur5e", mode="lvie"), "did you mean 'live'"),
        (Settings("ur5e", authority=(1, 1)), "1 or 6 numbers"),
        (Settings("ur5e", log_level="verbose"), "unknown log_level"),
        (Settings("ur5e", simulated=True, use_sim_time=True), "there is no /clock"),
        (Settings("ur5e", planner=True, tool="tol0"), "did you mean 'tool0'"),
        (Settings("ur5e", cpus="2;3"), "such as 2,3"),
        (Settings("ur5e", namespace="left arm"), "not a valid ROS name"),
        (Settings("ur5e", namespace="the_left_arm_of_the_second_assembly_cell-1"), "not a valid"),
    ],
)
def test_bad_settings_start_nothing(settings, cause):
    with pytest.raises(InputError, match=cause):
        processes(settings)


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ([], "'robot' parameter is not set"),
        (["robot:=ur5e_reference", "mode:=live"], "simulation_only"),
        (["robot:=ur5e", "athority:=0.25"], "did you mean 'authority'"),
    ],
)
def test_a_node_started_alone_makes_the_same_checks(parameters, cause, monkeypatch):
    command = [sys.executable, "-m", "armtrim_ros", "controller", "--ros-args"]
    command += [word for parameter in parameters for word in ("-p", parameter)]
    with spare_domain() as domain:
        monkeypatch.setenv("ROS_DOMAIN_ID", str(domain))
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


def test_what_is_imported_before_the_middleware_is_set_up_does_not_load_it():
    modules = ("graph", "launch", "node_process", "processes", "settings")
    modules += ("tools.drills", "tools.status")
    program = "".join(f"import armtrim_ros.{module}\n" for module in modules)
    program += "import sys; assert 'rclpy' not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_simulations_share_no_domain_and_no_route_to_other_hosts(monkeypatch):
    monkeypatch.setenv("ROS_STATIC_PEERS", "127.0.0.2")
    with spare_domain() as first, spare_domain() as second:
        assert first != second
    environment = simulation_environment(first)
    assert "ROS_STATIC_PEERS" not in environment
    assert environment["ROS_DOMAIN_ID"] == str(first)


def test_the_manual_has_each_parameter_with_its_nodes_and_default():
    page = (ROOT / "docs/reference/ros.md").read_text().partition("## Parameters")[2]
    rows = {
        row[0]: row[1:] for row in re.findall(r"(?m)^\| `(\w+)` \| (.*?) \| (.*?) \|(.*?)\|", page)
    }
    del rows["stiffness"]  # its default is the profile's
    assert rows.keys() == PARAMETERS.keys()
    for name, (nodes, default, writable) in rows.items():
        users = {node for node, names in NODE_PARAMETERS.items() if name in names}
        assert users == (set(NODE_PARAMETERS) if nodes == "all" else set(nodes.split(", "))), name
        assert default.strip("`") == (str(PARAMETERS[name].default).lower() or "none"), name
        assert bool(writable.strip()) == PARAMETERS[name].writable, name
