"""The profile's `prefix` and `suffix`."""

import re

import numpy as np
import pytest
from lxml import etree
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.force.tool import Tool
from armtrim.model.rigid_body import RigidBody
from armtrim.robot.load import elements_of, with_description, with_joints
from support import ROOT, TWO_LINK_URDF, edit

FULL_NAMES = ("left_shoulder_joint", "left_elbow_joint")


def renamed(prefix, suffix):
    text = re.sub(r'"(base|upper|fore)"', rf'"{prefix}\1"', TWO_LINK_URDF)
    return re.sub(r'"(shoulder|elbow)"', rf'"{prefix}\1{suffix}"', text)


@pytest.fixture
def prefixed(profile):
    edit(profile, "joints:", "prefix: left_\nsuffix: _joint\njoints:")
    return profile


@pytest.mark.parametrize("prefix", ["", "left_"])
@pytest.mark.parametrize("suffix", ["", "_joint"])
def test_a_file_may_have_either_affix_already(prefixed, arm, prefix, suffix):
    prefixed.with_name("robot.urdf").write_text(renamed(prefix, suffix))
    robot = load_robot(prefixed)
    assert robot.joints == FULL_NAMES
    assert [link.name for link in robot.links] == ["left_base", "left_upper", "left_fore"]
    motion = np.random.default_rng(0).normal(size=(3, 5, 2))
    assert_allclose(RigidBody(robot).torque(*motion), RigidBody(arm).torque(*motion))
    narrowed = with_joints(robot, FULL_NAMES)
    assert etree.tostring(elements_of(narrowed)[1]).decode() == renamed("left_", "_joint").strip()


def test_the_drivers_description_is_never_renamed(prefixed):
    robot = load_robot(prefixed)
    assert with_description(robot, renamed("left_", "_joint"), "/topic").joints == FULL_NAMES
    with pytest.raises(InputError, match="'left_shoulder_joint' is not in /topic"):
        with_description(robot, TWO_LINK_URDF, "/topic")


def test_every_key_that_names_a_joint_or_link_gets_the_prefix(tmp_path, ur5e):
    (profile := tmp_path / "arm.yaml").write_text(f"""
        urdf: {ROOT / "urdf" / "ur5e.urdf"}
        prefix: left_
        joints: [shoulder_pan_joint, elbow_joint, wrist_1_joint, wrist_2_joint, wrist_3_joint]
        locked: {{shoulder_lift_joint: -1.0}}
        coupling: {{wrist_3_joint: {{wrist_2_joint: 0.5}}}}
        force: {{tool: tool0, sensor_link: tool0, tip_m: [0, 0, 0.12]}}
    """)
    robot = load_robot(profile)
    assert robot.profile.coupling == {"left_wrist_3_joint": {"left_wrist_2_joint": 0.5}}
    jacobian = Tool(ur5e).at(np.array([0.0, -1.0, 0.0, 0.0, 0.0, 0.0]))[1]
    assert_allclose(Tool(robot).at(np.zeros(5))[1], np.delete(jacobian, 1, axis=1), atol=1e-12)


def test_a_prefix_needs_the_joints_to_be_named(profile):
    profile.write_text("urdf: robot.urdf\nprefix: left_\n")
    with pytest.raises(InputError, match="2: 'prefix' needs 'joints'"):
        load_robot(profile)
