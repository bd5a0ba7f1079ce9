import runpy

import pytest

from armtrim import InputError
from support import ROOT

launch = pytest.importorskip("launch", reason="launch comes only with a ROS 2 installation")
launch_ros = pytest.importorskip("launch_ros.actions")


def nodes_of(name, **arguments):
    """What a launch file would start."""
    description = runpy.run_path(str(ROOT / "launch" / name))["generate_launch_description"]()
    context = launch.LaunchContext()
    context.launch_configurations.update(arguments)
    actions = [action for entity in description.entities for action in entity.visit(context) or []]
    return [action for action in actions if isinstance(action, launch_ros.Node)]


def test_the_simulation_has_every_node_on_a_domain_of_its_own():
    nodes = nodes_of("sim.launch.py")
    assert len(nodes) == 7
    assert len(nodes_of("sim.launch.py", composed="true")) == 5
    for node in nodes:
        environment = {key[0].text: value[0].text for key, value in node.env}
        assert environment["ROS_DOMAIN_ID"] == "87"
        assert environment["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"


def test_the_arm_starts_in_shadow_and_refuses_to_go_live_on_a_simulations_profile():
    assert len(nodes_of("arm.launch.py", robot="ur5e_reference")) == 6
    with pytest.raises(InputError, match="simulation_only"):
        nodes_of("arm.launch.py", robot="ur5e_reference", mode="live")


@pytest.mark.parametrize(
    ("own", "whole"), [("", "/cell"), ("left", "/cell/left"), ("/left", "/left")]
)
def test_the_namespace_of_an_including_launch_file_counts(own, whole):
    nodes = nodes_of("arm.launch.py", robot="ur5e", namespace=own, ros_namespace="/cell")
    for node in nodes:
        words = [getattr(part, "text", "") for word in node.cmd for part in word]
        assert f"__ns:={whole}" in words
    assert nodes


def test_a_replay_runs_on_a_domain_of_its_own():
    nodes = nodes_of("replay.launch.py", robot="ur5e", bag=__file__)
    assert len(nodes) == 6
    for node in nodes:
        assert {key[0].text: value[0].text for key, value in node.env}["ROS_DOMAIN_ID"] == "88"
    with pytest.raises(InputError, match="is not a bag or a CSV file"):
        nodes_of("replay.launch.py", robot="ur5e", bag="absent")
