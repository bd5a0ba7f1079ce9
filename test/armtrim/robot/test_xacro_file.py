import numpy as np
import pytest
import yaml

from armtrim import InputError, load_robot
from armtrim.model.rigid_body import RigidBody
from support import TWO_LINK_URDF

ROBOT = '<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">{}</robot>'
ARM = "\n".join(TWO_LINK_URDF.splitlines()[1:-1])
INCLUDE = ROBOT.format('<xacro:include filename="$(find parts)/arm.xacro"/>')
UR, XARM = "ur_description/urdf/", "xarm_description/urdf/"
FRANKA, KINOVA = "franka_description/robots/", "kortex_description/robots/"
GRIPPERS = {"add_gripper_1": True, "add_gripper_2": True}


def load_with(folder, xacro, arguments):
    (folder / "with.yaml").write_text(yaml.dump({"urdf": str(xacro), "xacro_args": arguments}))
    return load_robot(folder / "with.yaml")


@pytest.mark.parametrize(
    ("xacro", "arguments", "expanded"),
    [
        (UR + "ur.urdf.xacro", {"name": "ur", "ur_type": "ur5e"}, "ur5e"),
        (UR + "ur_mocked.urdf.xacro", {"name": "ur", "ur_type": "ur10e"}, "ur10e"),
        (FRANKA + "fr3/fr3.urdf.xacro", {}, "fr3"),
        (FRANKA + "fer/fer.urdf.xacro", {}, "fer"),
        (FRANKA + "fer/fer.urdf.xacro", {"hand": False}, "fer_nohand"),
        (KINOVA + "gen3.xacro", {"dof": 7}, "gen3_7dof"),
        (KINOVA + "kinova.urdf.xacro", {"name": "gen3", "arm": "gen3"}, "gen3_7dof"),
        (XARM + "xarm_device.urdf.xacro", {"dof": 7, "add_gripper": True}, "xarm7"),
        (XARM + "dual_xarm_device.urdf.xacro", GRIPPERS, "dual_xarm"),
        (
            "open_manipulator_description/urdf/open_manipulator_x/open_manipulator_x.urdf.xacro",
            {},
            "open_manipulator_x",
        ),
    ],
)
def test_a_vendor_xacro_is_the_arm_of_its_expansion(data, tmp_path, xacro, arguments, expanded):
    ours = load_with(tmp_path, data / "descriptions" / xacro, arguments)
    theirs = load_robot(data / "descriptions" / "expanded" / f"{expanded}.urdf")
    assert ours.joints == theirs.joints
    state = np.random.default_rng(0).normal(size=(3, 5, len(ours.joints)))
    assert RigidBody(ours).torque(*state) == pytest.approx(RigidBody(theirs).torque(*state))


@pytest.mark.parametrize(
    ("xacro", "arguments", "count"),
    [
        (FRANKA + "fp3/fp3.urdf.xacro", {}, 8),
        (FRANKA + "multi_arm/multi_arm.urdf.xacro", {}, 16),
        (XARM + "xarm_device.urdf.xacro", {"dof": 5}, 5),
        (XARM + "xarm_device.urdf.xacro", {"dof": 6}, 6),
        (XARM + "xarm_device.urdf.xacro", {"dof": 6, "robot_type": "lite"}, 6),
    ],
)
def test_the_other_vendor_arms_load(data, tmp_path, xacro, arguments, count):
    assert len(load_with(tmp_path, data / "descriptions" / xacro, arguments).joints) == count


def test_every_vendor_xacro_loads_or_says_what_to_do(data):
    paths, messages = sorted((data / "descriptions").rglob("*.xacro")), []
    for path in paths:
        try:
            load_robot(path)
        except InputError as error:
            messages.append(str(error))
    advice = ("the file that calls them", "'xacro_args'.", "the call.", "has no joint that moves")
    assert 0 < len(messages) < len(paths)
    assert [message for message in messages if not message.endswith(advice)] == []


@pytest.mark.parametrize(
    ("package", "xacro"),
    [
        ("src/parts", "src/cell/robot.xacro"),
        ("src/Parts_ROS2", "src/Parts_ROS2/urdf/robot.xacro"),
        ("install/share/parts", "elsewhere/robot.urdf"),
    ],
    ids=["beside", "around, under another name", "sourced"],
)
def test_a_package_is_found_without_ros(tmp_path, monkeypatch, package, xacro):
    files = {
        f"{package}/package.xml": "<package><name>parts</name></package>",
        f"{package}/arm.xacro": ROBOT.format(ARM),
        xacro: INCLUDE,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text, encoding="utf-8-sig")
    monkeypatch.setenv("AMENT_PREFIX_PATH", str(tmp_path / "install"))
    monkeypatch.chdir(tmp_path)
    assert load_robot(xacro).joints == ("shoulder", "elbow")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (INCLUDE, "package 'parts' is not found. Source its workspace"),
        (ROBOT.format('<link name="$(arg side)"/>'), "argument side.*xacro_args"),
        (ROBOT.format('<link name="${1 / 0}"/>'), "division by zero"),
        (ROBOT.format('<xacro:include filename="robot.xacro"/>'), "recursion"),
        (ROBOT.format('<xacro:macro name="arm"/>'), "only macros"),
        (ROBOT.format('<xacro:macro name="m"/><xacro:m sim="1"/>'), "sim.* a call of macro 'm'"),
        (ROBOT.format(ARM.replace('"4"', '"${-2 * 2}"')), "link 'upper': the mass is negative"),
    ],
    ids=["package", "argument", "expression", "includes itself", "macros", "call", "expanded"],
)
def test_a_xacro_that_fails_says_why(tmp_path, text, message):
    (tmp_path / "robot.xacro").write_text(text)
    with pytest.raises(InputError, match=f"robot.xacro: .*{message}"):
        load_robot(tmp_path / "robot.xacro")


def test_a_package_in_a_folder_of_another_name_is_found(tmp_path):
    for folder, name in (("description", "acme_description"), ("config", "acme_config")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "package.xml").write_text(f"<package><name>{name}</name></package>")
    (tmp_path / "description" / "arm.urdf").write_text(TWO_LINK_URDF)
    path = tmp_path / "config" / "arm.urdf.xacro"
    include = '<xacro:include filename="$(find acme_description)/arm.urdf"/>'
    path.write_text(f'<robot name="a" xmlns:xacro="http://ros.org/wiki/xacro">{include}</robot>')
    assert load_robot(path).joints == ("shoulder", "elbow")


@pytest.mark.parametrize(
    ("expression", "cause"), [("9**9**9", "does not end"), ("[0] * 10**9", "limit of 2 GB")]
)
def test_a_xacro_that_never_ends_is_stopped(tmp_path, monkeypatch, expression, cause):
    monkeypatch.setattr("armtrim.robot.xacro_file.MAX_PROCESSOR_S", 1)
    path = tmp_path / "arm.urdf.xacro"
    path.write_text(f'<robot name="${{{expression}}}" xmlns:xacro="http://ros.org/wiki/xacro"/>')
    with pytest.raises(InputError, match=cause):
        load_robot(path)
