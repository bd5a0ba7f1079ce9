"""MoveIt's scenes and requests. Nothing here runs a kernel."""

import contextlib
import json

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.robot.load import with_joints
from armtrim_motion import read_scene
from armtrim_motion.geometry.shapes import encloses, triangles_of
from armtrim_motion.planning.moveit_request import read_request
from motion_scenes import box_at, stl_of, written

SCENE = """\
world:
  collision_objects:
    - id: shelf
      pose: {position: [1, 0, 0], orientation: [0, 0, 0.7071068, 0.7071068]}
      primitives:
        - type: box
          dimensions: [0.1, 0.2, 3e-1]
      primitive_poses:
        - {position: [0.5, 0, 0], orientation: [0, 0, 0, 1]}
"""
ECHOED = """\
robot_state:
  attached_collision_objects:
  - link_name: fore
    touch_links: [upper]
    weight: 1.5
    object:
      id: part
      primitives: [{type: 2, dimensions: [0.05]}]
      primitive_poses: [{position: {x: 0.3, y: 0.0, z: 0.0}}]
link_padding: [{link_name: fore, padding: 0.02}]
allowed_collision_matrix:
  entry_names: [fore, sheet, upper]
  entry_values:
  - enabled: [false, true, true]
  - enabled: [true, false, false]
  - enabled: [true, false, false]
world:
  collision_objects:
  - header: {stamp: {sec: 0, nanosec: 0}, frame_id: base}
    id: sheet
    operation: "\\0"
    meshes:
    - triangles: [{vertex_indices: [0, 2, 1]}]
      vertices: [{x: 0, y: 0, z: 0}, {x: 1, y: 0, z: 0}, {x: 0, y: 1, z: 0}]
    mesh_poses: [{position: {x: 0, y: 0, z: 2}, orientation: {x: 0, y: 0, z: 0, w: 1}}]
    planes: [{coef: [0, 0, 2, 1]}]
    plane_poses: [{}]
  octomap: {octomap: {data: []}}
---
"""
REQUEST = """\
start_state:
  joint_state:
    name: [finger, elbow, shoulder]
    position: [0.1, 0.2, 0.3]
goal_constraints:
  - joint_constraints:
      - {joint_name: elbow, position: -1}
max_velocity_scaling_factor: 0.5
max_acceleration_scaling_factor: 0
"""


def test_a_shapes_pose_follows_its_objects(arm, tmp_path):
    (box,) = read_scene(written(tmp_path, SCENE), arm).objects["shelf"]
    assert_allclose(box.size, [0.1, 0.2, 0.3])
    assert_allclose(box.pose[:3], [[0, -1, 0, 1], [1, 0, 0, 0.5], [0, 0, 1, 0]], atol=1e-7)


def test_a_scene_as_ros_prints_it(arm, tmp_path):
    scene = read_scene(written(tmp_path, ECHOED), arm)
    mesh, plane = scene.objects["sheet"]
    assert_allclose(triangles_of(mesh), [[[0, 0, 2], [0, 1, 2], [1, 0, 2]]])
    assert_allclose(triangles_of(plane)[..., 2], -0.5)
    (held,) = scene.held
    assert (held.link, held.may_touch, held.mass_kg, scene.padding_m) == (
        "fore",
        {"upper"},
        1.5,
        0.02,
    )
    assert_allclose(held.spheres, [[0.3, 0, 0, 0.05]])
    assert scene.allowed_contacts == {frozenset(("fore", "sheet"))}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("world", "wrld", ":1: 'wrld' is unknown; did you mean 'world'"),
        ("world:", "robot_state: {attached_collision_object: []}\nworld:", "is unknown"),
        ("world:", "robot_state: {multi_dof_joint_state: {transform: []}}\nworld:", "is unknown"),
        ("world:", "link_scale: [{link_name: fore, scale: 2}]\nworld:", "not supported"),
        ("id: shelf", "header: {frame: upper}", ":3: .*did you mean 'frame_id'"),
        ("id: shelf", "id: ghost\n    - id: shelf", ":3: .*an object with no shape"),
        ("  collision_objects", " # größer\n\tcollision_objects", r":3: .*'\\t' cannot stand here"),
        ("collision_objects", "colision_objects", ":2: .*did you mean 'collision_objects'"),
        ("primitives:", "primitive:", ":5: .*did you mean 'primitives'"),
        ("{position: [0.5", "{positon: [0.5", ":9: .*did you mean 'position'"),
        ("type: box", "type: cube", ":6: 'type' is 'cube'"),
        ("0.1, 0.2, ", "0.1, ", ":7: 'dimensions' of a box should be 3"),
        ("0.1, 0.2", "-0.1, 0.2", ":7: 'dimensions' of a box"),
        ("0.1, 0.2", ".nan, 0.2", ":7: 'dimensions' should be a number"),
        ("[0, 0, 0, 1]", "[0, 0, 90, 1]", ":9: 'orientation' is not a rotation"),
        ("[0, 0, 0, 1]", "[0, 0, 1.57]", ":9: 'orientation' has 3 values"),
        ("id: shelf", "header: {frame_id: fore}", ":3: .*not fixed to the robot's base"),
        ("id: shelf", "primitives: []", ":5: 'primitives' appears twice"),
        ("id: shelf", "operation: move", ":3: 'operation' should be add"),
        ("world:", "world:\n  octomap: {octomap: {data: [1]}}", "'octomap' is not supported"),
        ("id: shelf", "id: " + "[" * 100_000, "nested more than|nesting depth"),
        ("id: shelf", "id: 'shelf", "not valid YAML"),
        (SCENE, "", "one YAML document"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_scene_is_refused_with_its_line(arm, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_scene(written(tmp_path, SCENE.replace(old, new)), arm)


def test_aliases_are_read_but_count_towards_the_limit(arm, tmp_path):
    again = SCENE.replace("- id", "- &shelf\n      id") + "    - *shelf\n"
    assert len(read_scene(written(tmp_path, again), arm).objects["shelf"]) == 2
    heap = "".join(f"- &a{k + 1} [{f'*a{k}, ' * 9}]\n" for k in range(9))
    with pytest.raises(InputError, match="more than the limit of 2000000 values"):
        read_scene(written(tmp_path, f"{SCENE}object_colors:\n- &a0 [0]\n{heap}"), arm)


def test_a_mirrored_mesh_stays_solid(arm, tmp_path):
    written(tmp_path, stl_of(box_at((1, 1, 1), (1, 0, 0))), "crate.stl")
    mesh = "{resource: crate.stl, dimensions: [-1, 1, 1]}"
    text = f"world: {{collision_objects: [{{id: a, meshes: [{mesh}], mesh_poses: [{{}}]}}]}}"
    (crate,) = read_scene(written(tmp_path, text), arm).objects["a"]
    assert encloses(crate, np.array([[-1.0, 0, 0], [1, 0, 0]])).tolist() == [True, False]
    with pytest.raises(InputError, match="none should be 0"):
        read_scene(written(tmp_path, text.replace("-1", "0")), arm)


def test_a_request_is_read_by_name(arm, tmp_path):
    request = read_request(written(tmp_path, REQUEST), arm)
    assert (request.position.tolist(), request.goal) == ([0.3, 0.2], {"elbow": -1})
    assert (request.velocity_share, request.acceleration_share) == (0.5, 1)


def test_a_joint_that_is_not_controlled_is_where_the_request_has_it(profile, tmp_path):
    shoulder_only = with_joints(load_robot(profile.with_name("robot.urdf")), ("shoulder",))
    text = REQUEST.replace("name: elbow", "name: shoulder")
    fore = read_request(written(tmp_path, text), shoulder_only).robot.links[-1]
    assert_allclose(fore.placement[0, :3], [np.cos(0.2), 0, np.sin(0.2)])


def test_a_pose_goal_is_the_links_own_pose(arm, tmp_path):
    goal = """\
  - position_constraints:
      - link_name: fore
        target_point_offset: [0.1, 0, 0]
        constraint_region: {primitive_poses: [{position: [0.5, 0, 0.2]}]}
    orientation_constraints: [{link_name: fore, orientation: [0, 0, 1, 0], weight: 1}]
"""
    text = REQUEST.partition("  - joint_constraints")[0] + goal
    pose = read_request(written(tmp_path, text), arm).goal["fore"]
    assert_allclose(pose[:3], [[-1, 0, 0, 0.6], [0, -1, 0, 0], [0, 0, 1, 0.2]], atol=1e-12)
    for old, new in (("offset", "ofset"), ("weight: 1", "heder: {frame_id: base}")):
        with pytest.raises(InputError, match="is unknown; did you mean"):
            read_request(written(tmp_path, text.replace(old, new)), arm)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("shoulder]", "sholder]", ":3: 'name' lacks 'shoulder'; .* controlled .*sholder"),
        ("0.1, 0.2", "0.1", ":4: 'position' has 2 values for 3 names"),
        ("name: elbow", "name: elbo", ":7: .*did you mean 'elbow'"),
        ("velocity_scaling_factor", "velocity_scaling", ":8: .*is unknown"),
        ("max_vel", "max_cartesian_speed: 0.1\nmax_vel", "needs 'cartesian_speed_limited_link'"),
        ("factor: 0.5", "factor: 50", ":8: .*from 0.001 to 1"),
        ("max_vel", "path_constraints: {visibility_constraints: [a]}\nmax_vel", "not supported"),
    ],
)
def test_a_wrong_request_is_refused_with_its_line(arm, tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read_request(written(tmp_path, REQUEST.replace(old, new)), arm)


@given(st.data(), st.sampled_from([None, [], {}, "x", -1, 1e300, [[1]], {"x": []}, True]))
def test_no_value_anywhere_crashes_a_reader(arm, tmp_path_factory, data, value):
    text, read = data.draw(st.sampled_from([(ECHOED, read_scene), (REQUEST, read_request)]))
    owner = document = next(yaml.safe_load_all(text))
    while True:
        key = data.draw(
            st.sampled_from(list(owner if isinstance(owner, dict) else range(len(owner))))
        )
        if not (
            isinstance(owner[key], dict | list) and owner[key] and data.draw(st.integers(0, 5))
        ):
            break
        owner = owner[key]
    owner[key] = value
    path = written(tmp_path_factory.getbasetemp(), json.dumps(document))
    with contextlib.suppress(InputError):
        read(path, arm)
