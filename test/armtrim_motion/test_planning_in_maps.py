"""The planner among obstacles that it knows only from depth images."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError
from armtrim_motion import DistanceMap, Follower, Planner, PlanningError, Scene, WholeBody
from armtrim_motion.kernels.batch import evaluate_batch
from armtrim_motion.mapping.esdf import unpack_field
from depth_support import INTRINSICS, SIZE, Box, arm_as_balls, depth_of, looking
from motion_support import LEFT, RIGHT, WALL, Judge

WORKSPACE = ((-0.5, -1, -0.1), (1.1, 1, 1.1))
FLOOR, SEEN_WALL = Box((0, 0, -0.5), (9, 9, 1)), Box(WALL["pose"], WALL["sides_m"])
ABOVE = looking((0.6, 0, 2.2), (0.6, 0, 0))  # from where the wall is only its upper edge


def mapped(robot, urdf, *solids, masked=True):
    world = DistanceMap(*WORKSPACE, 0.02, robot=robot if masked else None)
    depth = depth_of([FLOOR, *solids, *arm_as_balls(Judge(urdf), np.array(LEFT))], ABOVE)
    world.add_depth(depth, INTRINSICS, ABOVE, position=LEFT if masked else None)
    return world


def test_the_arm_goes_round_a_wall_whose_sides_no_camera_sees(robot, urdf):
    judge, planner = Judge(urdf, boxes=[WALL]), Planner(robot, clearance_m=0.01)
    assert judge.clearance(planner.plan(LEFT, RIGHT).position) < 0
    planner.scene = Scene().with_map(mapped(robot, urdf, SEEN_WALL))
    plan = planner.plan(LEFT, RIGHT)
    judge.approve(plan.position)
    assert judge.clearance(plan.position) > 0.01
    assert len(evaluate_batch.signatures) == 1


def test_the_inside_of_a_tall_cabinet_is_solid_by_default(robot, urdf):
    cabinet = {"sides_m": (0.3, 0.25, 1.0), "pose": (0.66, 0, 0.5)}
    world = mapped(robot, urdf, Box(cabinet["pose"], cabinet["sides_m"]))
    assert world.distance([0.66, 0, 0.2]) < -0.1
    plan = Planner(robot, Scene().with_map(world)).plan(LEFT, RIGHT)
    assert Judge(urdf, boxes=[cabinet]).clearance(plan.position) > 0


def test_hidden_space_is_free_where_the_arm_has_been_and_only_there(robot, urdf):
    canopy = Box((0.3, 0, 1.0), (3, 3, 0.02))
    world = DistanceMap(*WORKSPACE, 0.02, robot=robot, view_decay=0.5)
    way = np.linspace(LEFT, RIGHT, 40)
    for position in (*way[:21], *[way[20]] * 10):  # long enough for any other mark to fade
        world.add_depth(depth_of([canopy], ABOVE), INTRINSICS, ABOVE, position=position)
    planner = Planner(robot, Scene().with_map(world))
    assert_allclose(planner.plan(way[20], LEFT).position[-1], LEFT, atol=1e-9)
    with pytest.raises(PlanningError, match=r"goal in collision: .* 'mapped obstacle'"):
        planner.plan(way[20], RIGHT)


def test_a_motion_through_space_that_no_camera_has_seen_says_so(robot, urdf):
    def warnings(eye_height_m):
        camera = looking((0.3, -0.5, eye_height_m), (0.3, -0.5, 0))
        world = DistanceMap(*WORKSPACE, 0.04)
        world.add_depth(depth_of([FLOOR], camera), INTRINSICS, camera)
        _, received = unpack_field(world.distance_field().packed(0.0))
        lift = [[pan, -1.4, *LEFT[2:]] for pan in (-0.9, 0.9)]
        return Planner(robot, Scene().with_field(received)).plan(*lift).warnings

    (warning,) = warnings(2.0)
    assert warning.startswith("The motion passes through space that no camera has seen: ")
    assert warnings(6.0) == ()


def test_without_the_mask_the_arm_is_its_own_obstacle(robot, urdf):
    planner = Planner(robot, Scene().with_map(mapped(robot, urdf, masked=False)))
    with pytest.raises(PlanningError, match=r"start in collision: .* 'mapped obstacle' near"):
        planner.plan(LEFT, RIGHT)


def test_the_arm_keeps_within_the_map(robot, urdf):
    planner = Planner(robot, Scene().with_map(mapped(robot, urdf)))
    with pytest.raises(PlanningError, match=r"goal in collision: .* 'space outside the map'"):
        planner.plan(LEFT, {"shoulder_pan_joint": 3.0})


def test_an_empty_or_hollow_map_or_a_scene_in_millimetres_does_not_pass_in_silence(robot, tmp_path):
    world = DistanceMap(*WORKSPACE, 0.04, shadow_m=0.5)
    world.add_depth(np.zeros(SIZE), INTRINSICS, ABOVE)
    world.save(tmp_path / "map.npz")
    for empty in (world, DistanceMap.load(tmp_path / "map.npz")):
        with pytest.raises(InputError, match="no reading"):
            Scene().with_map(empty)
    world.add_depth(depth_of([FLOOR], ABOVE), INTRINSICS, ABOVE)
    planner = Planner(robot, Scene().with_map(world))
    assert "no shadows" in planner.warnings[-1]
    planner.scene = Scene().with_box("floor", (200, 200, 1), (0, 0, -1))
    for take in (partial(Planner, robot), partial(WholeBody, robot), world.set_geometry):
        with pytest.raises(InputError, match="'wall' is 400 m from the arm"):
            take(Scene().with_box("wall", (500, 40, 500), (650, 0, 200)))


def test_the_nearest_approach_is_the_judges(robot, urdf):
    planner = Planner(robot, Scene().with_box("wall", **WALL), clearance_m=0.02)
    position = planner.plan(LEFT, RIGHT).position
    _, gap_m, _, name = planner.collision_model.nearest(position, 0.1)
    assert (gap_m, name) == (
        pytest.approx(Judge(urdf, boxes=[WALL]).clearance(position), abs=1e-4),
        "wall",
    )


def test_the_kernels_read_the_field_as_the_map_does(robot, urdf):
    world, judge = mapped(robot, urdf, SEEN_WALL), Judge(urdf)
    arm = Planner(
        robot, Scene().with_box("far", [0.1] * 3, (9, 0, 0)).with_map(world)
    ).collision_model
    poses, step = np.linspace(LEFT, RIGHT, 23), 1e-6 * np.eye(6)[0]
    balls = [arm_as_balls(judge, pose)[1:] for pose in poses]
    gaps = [min(world.distance(it.centre) - it.radius for it in each) for each in balls]
    assert_allclose(arm.clearance(poses), np.minimum(np.subtract(gaps, 0.03), 0.02), atol=1e-6)
    costs = [arm.collision_cost(poses + shift, 0.01) for shift in (step, 0, -step)]
    assert costs[1][0].any()
    assert_allclose(costs[1][1][:, 0], (costs[0][0] - costs[2][0]) / 2e-6, atol=1e-4)


def test_the_follower_turns_off_for_a_wall_that_appears(robot, urdf):
    planner = Planner(robot, Scene().with_map(mapped(robot, urdf)), velocity_share=0.3)
    follower, judge = Follower(planner, LEFT), Judge(urdf, boxes=[WALL])
    assert judge.clearance(follower.update(0.0, RIGHT).position) < 0
    planner.scene = planner.scene.with_map(mapped(robot, urdf, SEEN_WALL))
    plan = follower.update(0.1, RIGHT, time_limit_s=10)
    assert plan.velocity[0].any()
    assert judge.clearance(plan.position) > 0
    assert_allclose(plan.position[-1], RIGHT, atol=1e-6)
