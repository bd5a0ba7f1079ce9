"""MoveIt's collision objects, applied one message after another."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim_motion import Scene
from armtrim_motion.planning.live_scene import LiveScene
from armtrim_motion.planning.yaml_value import read_yaml
from motion_scenes import WALLED, written
from motion_support import LEFT, RIGHT, Judge


@pytest.fixture
def live(robot):
    return LiveScene(robot)


@pytest.fixture
def message(tmp_path):
    return lambda **fields: read_yaml(written(tmp_path, json.dumps(fields)))


def ball(name, position, **fields):
    shape = {"type": 2, "dimensions": [0.03]}
    return {
        "id": name,
        "primitives": [shape],
        "primitive_poses": [{"position": position}],
        **fields,
    }


def centres(live):
    objects = live.added_to(Scene()).objects
    return {name: [it.pose[:3, 3].round(6).tolist() for it in objects[name]] for name in objects}


def test_add_replaces_append_extends_move_moves_and_remove_removes(live, message):
    for fields in (ball("a", [9, 9, 9]), ball("a", [1, 0, 0]), ball("a", [1, 1, 0], operation=2)):
        live.apply_object(message(**fields), None)
    assert centres(live) == {"a": [[1, 0, 0], [1, 1, 0]]}
    # The first shape's pose has become the object's, as it does in MoveIt.
    live.apply_object(message(id="a", operation=3, pose={"position": [0, 0, 2]}), None)
    live.apply_object(message(**ball("b", [0, 0, 1], header={"frame_id": "a"})), None)
    assert centres(live) == {"a": [[0, 0, 2], [0, 1, 2]], "b": [[0, 0, 3]]}
    live.apply_object(message(id="a", operation=1), None)
    assert list(centres(live)) == ["b"]
    live.apply_object(message(id="", operation=1), None)
    assert list(live.added_to(WALLED).objects) == ["wall"]
    assert live.fault is None


def test_a_part_is_picked_up_where_it_is_and_put_down_where_the_arm_took_it(live, message, urdf):
    before, after = (Judge(urdf).pose(q) @ (0, 0, 0.1, 1) for q in (LEFT, RIGHT))
    live.apply_object(message(**ball("part", before[:3].tolist())), None)
    pick = message(link_name="tool0", weight=2, touch_links=["wrist_2"], object={"id": "part"})
    live.apply_attached(pick, np.array(LEFT))
    (held,) = live.added_to(Scene()).held
    assert_allclose(held.spheres, [[0, 0, 0.1, 0.03]], atol=1e-9)
    assert (held.mass_kg, held.may_touch, centres(live)) == (2, {"wrist_2"}, {})
    live.apply_attached(message(object={"id": "part", "operation": 1}), np.array(RIGHT))
    assert not live.added_to(Scene()).held
    assert_allclose(centres(live)["part"], [after[:3]], atol=1e-6)


def test_a_whole_scene_replaces_everything_and_a_difference_does_not(live, message):
    def scene(name, is_diff):
        return message(is_diff=is_diff, world={"collision_objects": [ball(name, [1, 0, 0])]})

    for name, is_diff in (("a", True), ("b", False), ("c", True)):
        live.apply_scene(scene(name, is_diff), None)
    assert list(centres(live)) == ["b", "c"]
    revision = live.revision
    moved = {"is_diff": True, "joint_state": {"name": ["elbow_joint"], "position": [1]}}
    live.apply_scene(message(is_diff=True, robot_state=moved), None)
    assert live.revision == revision


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"header": {"frame_id": "camera"}}, "'camera', which is not a link"),
        ({"header": {"frame_id": "tool0"}}, "the controller is silent"),
        ({"primitives": [{"type": 5, "dimensions": [1]}]}, "'type' is '5'"),
        (
            {"primitives": [{"type": 2, "dimensions": [30]}], "pose": {"position": [650, 0, 0]}},
            "millim",
        ),
    ],
)
def test_an_object_that_cannot_be_read_is_a_fault_until_it_is_sent_again(
    live, message, fields, cause
):
    live.apply_object(message(**ball("a", [1, 0, 0])), None)
    live.apply_object(message(**ball("a", [2, 0, 0], **fields)), None)
    live.apply_object(message(**ball("b", [3, 0, 0])), None)
    assert cause in live.fault
    assert centres(live)["a"] == [[1, 0, 0]]
    live.apply_object(message(**ball("a", [2, 0, 0])), None)
    assert live.fault is None


def test_an_octomap_is_a_fault_until_a_scene_comes_without_one(live, message):
    live.apply_scene(message(is_diff=True, world={"octomap": {"octomap": {"data": [1]}}}), None)
    assert "'octomap' is not supported" in live.fault
    live.apply_scene(message(is_diff=False), None)
    assert live.fault is None


def test_a_held_object_that_cannot_be_read_stays_a_fault_when_it_leaves_the_world(live, message):
    part = ball("part", [0, 0, 0.1], header={"frame_id": "tool0"})
    unreadable = {**part, "primitives": [{"type": 5, "dimensions": [1]}]}
    state = {
        "is_diff": True,
        "attached_collision_objects": [{"link_name": "tool0", "object": unreadable}],
    }
    world = {"collision_objects": [{"id": "part", "operation": 1}]}
    live.apply_scene(message(is_diff=True, robot_state=state, world=world), None)
    assert "'part'" in live.fault
    live.apply_object(message(id="", operation=1), None)
    assert "'part'" in live.fault
    # Once it is put down, it is an obstacle of unknown shape.
    live.apply_attached(message(object={"id": "part", "operation": 1}), np.array(LEFT))
    assert "'part'" in live.fault
    live.apply_object(message(id="part", operation=1), None)
    assert live.fault is None

    live.apply_attached(message(link_name="tool0", object=unreadable), None)
    live.apply_attached(message(link_name="tool0", object=part), None)
    assert live.fault is None
