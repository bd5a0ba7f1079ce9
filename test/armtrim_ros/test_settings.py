"""A parameter file means to armtrim what it means to ROS, but its mistakes are named."""

from typing import get_args

import pytest
import rclpy
import yaml
from hypothesis import given
from hypothesis import strategies as st
from rclpy.context import Context
from rclpy.node import Node

from armtrim import InputError
from armtrim_ros.graph import Process, processes
from armtrim_ros.network import spare_domain
from armtrim_ros.parameters import LISTS, PARAMETERS, BoolName, FloatName, TextName, parse_value
from armtrim_ros.settings import read_params_file, settings_from


def parameters(tmp_path, text, **arguments):
    (tmp_path / "p.yaml").write_text(text)
    settings = {"robot": "ur5e", "params_file": str(tmp_path / "p.yaml"), **arguments}
    return {p.name: p.parameters for p in processes(settings_from(settings, arguments))}


def as_ros_reads(arguments, name, namespace=None):
    with spare_domain() as domain:
        rclpy.init(
            args=["--ros-args", *arguments], context=(context := Context()), domain_id=domain
        )
        try:
            declare = {"automatically_declare_parameters_from_overrides": True}
            node = Node(name, namespace=namespace, context=context, **declare)
            found = {key: each.value for key, each in node.get_parameters_by_prefix("").items()}
            node.destroy_node()
        finally:
            context.shutdown()
    return {key: value for key, value in found.items() if key in PARAMETERS}


@pytest.mark.parametrize("namespace", ["/", "/cell/left"])
def test_names_and_wildcards_reach_the_nodes_that_they_do_in_ros(tmp_path, namespace):
    patterns = {
        "/**": "mode",
        "/*": "model",
        "/**/armtrim_planner": "scene",
        "/cell/*/armtrim_planner": "srdf",
        "/cell/**": "tool",
        "armtrim_planner": "cameras",
        "/cell/right/armtrim_planner": "robot",
    }
    content = {key: {"ros__parameters": {name: "live"}} for key, name in patterns.items()}
    content["cell"] = {"left": {"armtrim_planner": {"ros__parameters": {"carried_kg": 2.0}}}}
    (file := tmp_path / "p.yaml").write_text(yaml.safe_dump(content))
    theirs = as_ros_reads(["--params-file", str(file)], "armtrim_planner", namespace)
    assert read_params_file(file, namespace)["planner"] == theirs
    assert len(theirs) >= 4


def test_repeated_keys_mean_what_they_do_in_ros(tmp_path):
    file = tmp_path / "p.yaml"
    file.write_text(
        "/**: {ros__parameters: {tool: first, tool: second, scene: first}}\n"
        "armtrim_planner: {ros__parameters: {srdf: named, model: named}}\n"
        "/**: {ros__parameters: {scene: again, srdf: again}}\n"
        "armtrim_planner: {ros__parameters: {model: again}}\n"
    )
    theirs = as_ros_reads(["--params-file", str(file)], "armtrim_planner")
    assert read_params_file(file, "/")["planner"] == theirs
    assert len(theirs) == 4


def test_the_type_checker_knows_each_parameters_type():
    types = dict.fromkeys(get_args(TextName), str)
    types |= dict.fromkeys(get_args(BoolName), bool)
    types |= dict.fromkeys(get_args(FloatName), float)
    types["priority"] = int
    declared = {name: type(each.default) for name, each in PARAMETERS.items() if name not in LISTS}
    assert types == declared | {"use_sim_time": bool}


def test_values_reach_a_node_in_their_own_types():
    values = {"model": "2026", "tool": "on", "scene": 'a "b"\\é: c', "trim": False, "priority": 3}
    values |= {"clearance_m": 1e-05, "authority": (1.0, 1e-06)}
    found = as_ros_reads(Process("any", (), False, "/", values).ros_arguments, "any")
    found["authority"] = tuple(found["authority"])
    assert found == values


def test_each_node_gets_its_own_parameters_and_other_programs_keep_theirs(tmp_path):
    found = parameters(
        tmp_path,
        """
        /**: {ros__parameters: {update_rate: 500, train_every_s: 30}}
        armtrim_estimator: {ros__parameters: {adapt: true}}
        armtrim_reference: {ros__parameters: {goal_tolerance: [1, 1, 1, 1, 1, 0.01]}}
        move_group: {ros__parameters: {mode: 7}}
        """,
    )
    assert (found["estimator"]["adapt"], found["trainer"]["adapt"]) == (True, False)
    assert found["trainer"]["train_every_s"] == 30.0
    assert found["reference"]["goal_tolerance"] == (1, 1, 1, 1, 1, 0.01)


@pytest.mark.parametrize(
    ("text", "arguments", "cause"),
    [
        ("/**: {ros__parameters: {athority: 0.2}}", {}, "did you mean 'authority'"),
        ("armtrim_guard: {ros__parameters: {colour: red}}", {}, "unknown parameter 'colour'"),
        ("armtrim_controler: {ros__parameters: {authority: 0.2}}", {}, "'armtrim_controller'"),
        ("armtrim_controller: {ros_parameters: {authority: 0.2}}", {}, "then 'ros__parameters:'"),
        ("authority: 0.2", {}, "then 'ros__parameters:'"),
        ("/**: {ros__parameters: {authority: 2}}", {}, "from 0 to 1"),
        ("/**: {ros__parameters: {goal_tolerance: [1, 2]}}", {}, "goal_tolerance"),
        ("/**: {ros__parameters: {authority: {elbow: 0.2}}}", {}, "'authority.elbow'"),
        ("/**: {ros__parameters: {trim: 0.5}}", {}, "true or false"),
        ("/**: {ros__parameters: {simulated: true}}", {}, "for the launch file to set"),
        (
            "/**: {ros__parameters: {mode: shadow}}\n"
            "armtrim_guard: {ros__parameters: {mode: live}}",
            {},
            "'mode' differs between nodes",
        ),
        (
            "armtrim_controller: {ros__parameters: {authority: 0.2}}",
            {"namespace": "left"},
            r"write '/\*\*/armtrim_controller'",
        ),
        ("armtrim_policy: {ros__parameters: {trim: false}}", {"composed": True}, "share a process"),
    ],
)
def test_what_ros_would_ignore_or_find_too_late_is_refused(tmp_path, text, arguments, cause):
    with pytest.raises(InputError, match=cause):
        parameters(tmp_path, text, **arguments)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8)


@given(st.sampled_from(sorted(PARAMETERS)), SCALARS | st.lists(SCALARS, max_size=3))
def test_any_value_is_refused_or_parsed_once_and_for_all(name, value):
    try:
        parsed = parse_value(name, value)
    except InputError as error:
        message = str(error)
    else:
        assert parse_value(name, parsed) == parsed
        return
    assert name in message
