"""The launch files, under an interpreter that can import none of armtrim's dependencies."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest

from support import ROOT

ALWAYS = {"reference", "dynamics", "policy", "estimator", "trainer", "controller"}


def launch(name, place="alone", **arguments):
    words = [f"{key}:={value}" for key, value in arguments.items()]
    probe = [sys.executable, "-I", "-S", ROOT / "test/helpers/launch_probe.py"]
    printed = subprocess.check_output(
        [*probe, ROOT / "launch" / f"{name}.launch.py", place, *words]
    )
    return SimpleNamespace(**json.loads(printed))


def test_the_arm_starts_in_shadow_in_the_interpreter_that_has_the_dependencies():
    nodes = launch("arm", robot="ur5e", use_sim_time="True", log_level="WARN").nodes
    assert nodes.keys() == ALWAYS
    for node in nodes.values():
        assert node["parameters"][0]["mode"] == "shadow"
        assert node["parameters"][0]["use_sim_time"] is True
        assert node["ros_arguments"] == ["--log-level", "warn"]
        assert node["env"] is None
    subprocess.run([nodes["dynamics"]["executable"], "-c", "import pinocchio"], check=True)


@pytest.mark.parametrize(
    ("name", "arguments", "names", "domain"),
    [
        ("sim", {}, ALWAYS | {"sim"}, "87"),
        ("replay", {"robot": "ur5e", "bag": __file__}, ALWAYS - {"reference"} | {"player"}, "88"),
    ],
)
def test_what_stands_in_for_an_arm_stays_on_this_host(name, arguments, names, domain, monkeypatch):
    monkeypatch.setenv("ROS_STATIC_PEERS", "127.0.0.2")
    nodes = launch(name, **arguments).nodes
    assert nodes.keys() == names
    for node in nodes.values():
        assert node["env"]["ROS_DOMAIN_ID"] == domain
        assert node["env"]["ROS_AUTOMATIC_DISCOVERY_RANGE"] == "LOCALHOST"
        assert "ROS_STATIC_PEERS" not in node["env"]


@pytest.mark.parametrize(
    ("own", "whole"), [("", "/cell"), ("left", "/cell/left"), ("/left", "/left")]
)
def test_the_namespace_of_an_including_launch_file_counts(own, whole):
    nodes = launch("arm", "included", robot="ur5e", namespace=own, ros_namespace="/cell").nodes
    assert {node["namespace"] for node in nodes.values()} == {whole}


def test_a_given_argument_overrides_the_parameter_file_even_at_its_default(tmp_path):
    file = tmp_path / "armtrim.yaml"
    file.write_text("/**:\n  ros__parameters: {robot: ur5e, mode: live, authority: 0.25}\n")
    assert "guard" in launch("arm", params_file=file).nodes
    result = launch("arm", params_file=file, mode="shadow")
    (parameters,) = result.nodes["controller"]["parameters"]
    assert (parameters["mode"], parameters["authority"]) == ("shadow", [0.25])
    assert result.left.keys() == {"params_file", "mode"}  # a second arm gets no default of ours


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("arm", {}, "no robot is named"),
        ("arm", {"robot": "ur5e", "athority": 0.25}, "did you mean 'authority'?"),
        ("arm", {"robot": "ur5e_reference", "mode": "live"}, "simulation_only"),
        ("sim", {"adapt": "maybe"}, "adapt 'maybe' should be true or false"),
        ("sim", {"domain": 233}, "not a number from 0 to 232"),
        ("replay", {"robot": "ur5e", "bag": "absent"}, "is not a bag or a CSV file"),
    ],
)
def test_a_mistake_gets_one_message_and_starts_nothing(name, arguments, cause):
    result = launch(name, **arguments)
    assert cause in result.raised
    assert "\n" not in result.raised
    assert not (result.nodes)
    assert not (result.logged)


def test_a_simulation_refuses_a_middleware_that_cannot_be_kept_on_this_host(monkeypatch):
    monkeypatch.setenv("RMW_IMPLEMENTATION", "rmw_zenoh_cpp")
    assert "rmw_zenoh_cpp cannot be kept on this host" in launch("sim").raised


def test_a_mistake_leaves_an_including_launch_file_running():
    result = launch("arm", "included", robot="ur5e", mode="lvie")
    (message,) = result.logged
    assert "did you mean 'live'?" in message
    assert not (result.nodes)
    assert not (result.raised)


def test_a_node_that_refuses_its_input_stops_the_other_nodes_and_not_the_driver():
    result = launch("arm", "included", robot="ur5e", exit="dynamics")
    assert set(result.signalled) == ALWAYS
    assert not result.raised
