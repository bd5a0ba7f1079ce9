from xml.etree import ElementTree

import numpy as np
import pinocchio as pin
import pytest

from armtrim import load_robot
from armtrim.arrays import rms
from armtrim.model.dynamics import Physics
from armtrim.model.rigid_body import RigidBody
from support import edit

VENDOR_URDFS = [
    *(f"expanded/{name}" for name in ("ur5e", "ur10e", "fr3", "fer", "fer_nohand", "gen3_7dof")),
    *(f"expanded/{name}" for name in ("xarm7", "dual_xarm", "open_manipulator_x")),
    *(f"kortex_description/robots/{name}" for name in ("gen3_2f85", "gen3_lite")),
    *(f"so_arm/{name}" for name in ("SO100/so100", "SO101/so101_new_calib")),
    "so_arm/SO101/so101_old_calib",
]
TILT = """<link name="world"/><joint name="mount" type="fixed">
  <parent link="world"/><child link="base"/><origin xyz="1 2 3" rpy="0.4 -0.7 1.1"/></joint>"""
ELBOW = '<joint name="elbow" type="revolute">'
CHANGES = {
    "plain": ("", ""),
    "continuous": ("revolute", "continuous"),
    "prismatic": (ELBOW, ELBOW.replace("revolute", "prismatic")),
    "mimic": (ELBOW, ELBOW + '<mimic joint="shoulder" multiplier="-0.7" offset="0.3"/>'),
    "tilted base": ("</robot>", TILT + "</robot>"),
    "skew axis": ('xyz="0 1 0"', 'xyz="1 -2 0.5"'),
    "default axis": ('<axis xyz="0 1 0"/>', ""),
    "turned inertia": ('xyz="0.15 0 0"', 'xyz="0.15 0.1 0" rpy="0.3 0.5 -1"'),
    "inertia without mass": ('value="2"', 'value="0"'),
}


def states(robot, count=8):
    return np.random.default_rng(0).uniform(-2, 2, (3, count, len(robot.joints)))


def oracle(urdf, joints, state, locked=None):
    """Pinocchio's own parser moves every joint; virtual work folds the mimics into their driver."""
    model = pin.buildModelFromUrdf(str(urdf))
    spread, offset = np.zeros((model.nv, len(joints))), np.zeros(model.nv)
    for row, name in enumerate(model.names[1:]):
        tag = ElementTree.parse(urdf).find(f"joint[@name='{name}']/mimic")
        mimic = {} if tag is None else tag.attrib
        driver, ratio = mimic.get("joint", name), float(mimic.get("multiplier", 1))
        offset[row] = float(mimic.get("offset", 0))
        if driver in joints:
            spread[row, joints.index(driver)] = ratio
        else:
            offset[row] += ratio * locked[driver]
    rows = []
    for q, v, a in zip(*(state @ spread.T), strict=True):
        pose = pin.integrate(model, pin.neutral(model), q + offset)
        rows.append(pin.rnea(model, model.createData(), pose, v, a) @ spread)
    return np.array(rows)


def assert_matches_pinocchio(robot, urdf, locked=None):
    state, rigid = states(robot), RigidBody(robot)
    expected = pytest.approx(oracle(urdf, robot.joints, state, locked), rel=1e-9, abs=1e-9)
    assert rigid.torque(*state) == expected
    assert rigid.regressor(*state) @ Physics.nominal(robot).inertias.ravel() == expected


@pytest.mark.parametrize("name", VENDOR_URDFS)
def test_torque_and_regressor_match_pinocchio_on_vendor_arms(data, name):
    urdf = data / "descriptions" / f"{name}.urdf"
    assert_matches_pinocchio(load_robot(urdf), urdf)


@pytest.mark.parametrize("change", CHANGES)
def test_torque_and_regressor_match_pinocchio_on_each_kind_of_joint(profile, change):
    edit(urdf := profile.with_name("robot.urdf"), *CHANGES[change])
    assert_matches_pinocchio(load_robot(urdf), urdf)


@pytest.mark.parametrize("change", ["plain", "prismatic"])
@pytest.mark.parametrize("locked", [{"elbow": 0.8}, {"shoulder": -1.1}])
def test_a_locked_joint_keeps_its_mass_where_it_is_locked(profile, change, locked):
    edit(urdf := profile.with_name("robot.urdf"), *CHANGES[change])
    profile.write_text(f"urdf: robot.urdf\nlocked: {locked}")
    assert_matches_pinocchio(load_robot(profile), urdf, locked)


def test_one_of_two_arms_in_any_order_carries_its_locked_gripper(data, profile):
    urdf = data / "descriptions" / "expanded" / "dual_xarm.urdf"
    joints = [f"R_joint{number}" for number in (3, 1, 7, 2, 6, 4, 5)]
    profile.write_text(f"urdf: {urdf}\njoints: {joints}\nlocked: {{R_drive_joint: 0.5}}")
    locked = dict.fromkeys(load_robot(urdf).joints, 0.0) | {"R_drive_joint": 0.5}
    assert_matches_pinocchio(load_robot(profile), urdf, locked)


def test_a_level_arm_has_the_textbook_weight_and_inertia(arm):
    rigid, fore = RigidBody(arm), 0.02 + 2 * 0.15**2
    assert rigid.gravity(np.zeros((1, 2)))[0] == pytest.approx(-9.81 * np.array([1.9, 0.3]))
    whole = 0.06 + 4 * 0.2**2 + 0.02 + 2 * 0.55**2
    assert rigid.joint_inertia(np.zeros(2)) == pytest.approx([whole, fore])


def test_gravity_in_the_profile_hangs_the_arm_from_the_ceiling(profile, arm):
    edit(profile, "rate_hz", "gravity: [0, 0, 9.81]\nrate_hz")
    q = states(arm)[0]
    assert RigidBody(load_robot(profile)).gravity(q) == pytest.approx(-RigidBody(arm).gravity(q))


def test_other_inertias_replace_the_urdfs(ur5e):
    inertias = Physics.nominal(ur5e).inertias + np.random.default_rng(1).normal(0, 0.3, (6, 10))
    state = states(ur5e)
    expected = RigidBody(ur5e).regressor(*state) @ inertias.ravel()
    assert RigidBody(ur5e, inertias).torque(*state) == pytest.approx(expected)


def test_the_built_in_ur5e_gives_the_vendors_torques(data, ur5e):
    state = states(ur5e, 200)
    vendor = oracle(data / "descriptions" / "expanded" / "ur5e.urdf", ur5e.joints, state)
    error = rms(RigidBody(ur5e).torque(*state) - vendor, axis=0)
    assert (error < 0.01 * rms(vendor, axis=0)).all(), error / rms(vendor, axis=0)
