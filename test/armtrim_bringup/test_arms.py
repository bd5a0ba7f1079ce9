"""The built-in arms, against their makers' descriptions."""

from typing import get_args

import numpy as np
import pinocchio as pin
import pytest
import yaml
from numpy.testing import assert_allclose

from armtrim import load_robot
from armtrim.arrays import rms
from armtrim.commissioning.check_controllers import check_controllers
from armtrim.commissioning.check_files import check_files
from armtrim.commissioning.findings import LoadedController, Snapshot
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import nominal_version, require_fit
from armtrim.robot.load import with_description, with_joints
from armtrim.robot.profile import Profile
from support import ROOT

VENDORS = {
    "ur5e": "expanded/ur5e.urdf",
    "ur10e": "expanded/ur10e.urdf",
    "fr3": "expanded/fr3.urdf",
    "gen3": "expanded/gen3_7dof.urdf",
    "open_manipulator_x": "expanded/open_manipulator_x.urdf",
    "so101": "so_arm/SO101/so101_new_calib.urdf",
}
ARMS = [*VENDORS, "ur5e_torque", "ur5e_effort", "so101_so_arm100", "so101_physical_ai"]


def vendor_torque(path, joints, position, velocity, acceleration):
    """By Pinocchio's own URDF reader, with the grippers at zero."""
    model = pin.buildModelFromUrdf(str(path))
    spread = np.eye(model.nv)[[model.joints[model.getJointId(name)].idx_v for name in joints]]
    data, rest = model.createData(), pin.neutral(model)
    states = zip(position @ spread, velocity @ spread, acceleration @ spread, strict=True)
    return [
        spread @ pin.rnea(model, data, pin.integrate(model, rest, q), v, a) for q, v, a in states
    ]


@pytest.mark.parametrize("name", VENDORS)
def test_torques_and_ranges_are_the_makers(name, data):
    robot, path = load_robot(name), data / "descriptions" / VENDORS[name]
    motion = np.random.default_rng(0).uniform(-3, 3, (3, 200, len(robot.joints)))
    expected = np.array(vendor_torque(path, robot.joints, *motion))
    error = RigidBody(robot).torque(*motion) - expected
    assert (rms(error, axis=0) < 0.01 * rms(expected, axis=0)).all()
    ours, theirs = robot.limits, with_joints(load_robot(path), robot.joints).limits
    assert_allclose([ours.lower, ours.upper], [theirs.lower, theirs.upper], atol=1e-5)
    assert (ours.torque <= theirs.torque).all()
    assert (ours.velocity <= theirs.velocity + 1e-5).all()


@pytest.mark.parametrize("name", ARMS)
def test_a_profile_can_drive_under_any_namespace_from_a_pose_with_room(name):
    robot = load_robot(name)
    drive, limits = robot.drive, robot.limits
    names = [drive.command.topic, *drive.topics.model_dump().values()]
    if name != "so101_physical_ai":  # its stack always has a namespace
        assert not any(str(topic).startswith("/") for topic in names)
    assert np.minimum(robot.home - limits.lower, limits.upper - robot.home).min() > 1
    assert (np.abs(RigidBody(robot).gravity(robot.home[None])) < limits.torque / 2).all()


def test_every_profile_is_tested():
    assert {path.stem for path in ROOT.glob("config/*.yaml")} == {*ARMS, "ur5e_reference"}


@pytest.mark.parametrize("name", VENDORS)
def test_a_model_of_our_urdf_means_the_same_on_the_makers(name, data):
    """A model stores inertias by joint frame, and on hardware it meets the maker's frames."""
    robot = load_robot(name)
    urdf = (data / "descriptions" / VENDORS[name]).read_text()
    described = with_description(robot, urdf, "/robot_description")
    version = nominal_version(robot)
    require_fit(version, described, name)
    motion = np.random.default_rng(0).uniform(-3, 3, (3, 20, len(robot.joints)))
    moved = RigidBody(described, version.physics.inertias).torque(*motion)
    assert rms(moved - RigidBody(robot).torque(*motion)) < 1e-3 * rms(moved)


@pytest.mark.parametrize("name", ARMS)
def test_the_shipped_files_pass_the_check(name):
    robot = load_robot(name)
    drive = robot.drive
    nodes = yaml.safe_load((ROOT / "config" / "controllers" / f"{name}.yaml").read_text())
    settings = {node[4:]: flat(entry["ros__parameters"]) for node, entry in nodes.items()}
    manager = settings.pop("controller_manager")
    types = {key.removesuffix(".type"): kind for key, kind in manager.items() if ".type" in key}
    seen = Snapshot(
        (),
        {},
        controllers={name: LoadedController("active", kind) for name, kind in types.items()},
        settings=settings[drive.controller],
        stock_settings=settings[drive.stock_controllers[-1]] if drive.stock_controllers else None,
    )
    findings = check_files(robot, nominal_version(robot)) + check_controllers(robot, drive, seen)
    assert [finding for finding in findings if finding.level != "ok"] == []
    assert manager["update_rate"] == robot.profile.rate_hz


@pytest.mark.parametrize("name", ARMS)
def test_the_controller_files_suit_streaming_on_every_release(name):
    robot = load_robot(name)
    drive = robot.drive
    nodes = yaml.safe_load((ROOT / "config" / "controllers" / f"{name}.yaml").read_text())
    manager = flat(nodes["/**/controller_manager"]["ros__parameters"])
    assert {kind for key, kind in manager.items() if key.endswith(".type")} <= {
        "joint_trajectory_controller/JointTrajectoryController",
        "forward_command_controller/ForwardCommandController",
    }
    settings = flat(nodes[f"/**/{drive.controller}"]["ros__parameters"])
    assert tuple(settings["joints"]) == robot.joints
    if drive.streams:
        assert settings["allow_trajectory_replacement"] is False
    if name in ("ur5e", "ur10e"):
        assert settings["speed_scaling.state_interface"] == ""


def flat(parameters, prefix=""):
    found = {}
    for key, value in parameters.items():
        found |= (
            flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return found


def test_the_reference_names_every_profile_key():
    page = (ROOT / "docs/reference/profile.md").read_text()
    for name, field in Profile.model_fields.items():
        section = (get_args(field.annotation) or (field.annotation,))[0]
        keys = [f"{name}.{key}" for key in getattr(section, "model_fields", ())] or [name]
        assert [key for key in keys if f"`{key}`" not in page] == []
