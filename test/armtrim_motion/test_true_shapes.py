"""Where only the spheres touch, the links' own shapes decide."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import load_robot
from armtrim_motion import Planner, PlanningError, Scene
from armtrim_motion.geometry.shapes import triangles_of
from armtrim_motion.geometry.spheres import spheres_around
from armtrim_motion.planning.scene import AttachedObject
from motion_scenes import box_at, stl_of, tree_with_spheres, written
from motion_support import LEFT, RIGHT, Judge
from support import ROOT

UR5E = ROOT / "urdf" / "ur5e.urdf"


def chain(folder, links, joints):
    """An arm of (name, geometry, xyz) links, joined in order by (axis, xyz, upper) joints."""
    parts = []
    for name, geometry, xyz in links:
        shape = f'<collision><origin xyz="{xyz}"/><geometry><{geometry}/></geometry></collision>'
        parts.append(f'<link name="{name}">{shape if geometry else ""}</link>')
    for parent, child, (axis, xyz, upper) in zip(links, links[1:], joints, strict=False):
        parts.append(
            f'<joint name="to_{child[0]}" type="revolute"><parent link="{parent[0]}"/>'
            f'<child link="{child[0]}"/><origin xyz="{xyz}"/><axis xyz="{axis}"/>'
            f'<limit lower="-0.1" upper="{upper}" effort="40" velocity="3"/></joint>'
        )
    return load_robot(written(folder, f'<robot name="r">{"".join(parts)}</robot>', "r.urdf"))


def folding_arm(folder, gap_m, upper='box size="0.6 0.35 0.3"'):
    """At zero, the forearm lies `gap_m` above the upper arm. Two bare links are between them."""
    links = [("base", "", ""), ("upper", upper, "0.1 0 -0.15"), ("knee", "", ""), ("cuff", "", "")]
    links.append(("fore", 'box size="0.3 0.08 0.06"', f"-0.2 0 {gap_m + 0.03}"))
    joints = [("0 1 0", "0 0 0", 2), ("0 1 0", "0.4 0 0", 4.5)]
    joints += [("1 0 0", "0 0 0", 0.1), ("0 0 1", "0 0 0", 0.1)]
    return chain(folder, links, joints)


@pytest.mark.parametrize("srdf", [None, "<robot/>"])
@pytest.mark.parametrize("upper", ['box size="0.6 0.35 0.3"', 'mesh filename="upper.stl"'])
def test_a_folded_arm_leaves_its_rest_pose_and_returns(tmp_path, srdf, upper):
    written(tmp_path, stl_of(box_at((0.6, 0.35, 0.3), (0, 0, 0))), "upper.stl")
    robot = folding_arm(tmp_path, 0.004, upper)
    planner = Planner(robot, srdf=srdf and written(tmp_path, srdf, "r.srdf"))
    rest = np.zeros(4)
    assert planner.collision_model.item_gaps(rest[None], 0.0).min() < -0.005
    opened = planner.plan(rest, {"to_knee": 1.5})
    assert opened.position[:, 1].min() >= 0
    assert opened.time[-1] < 0.9
    assert planner.plan(opened.position[-1], rest).position[:, 1].min() > -0.01
    with pytest.raises(PlanningError, match="goal in collision: upper touches fore"):
        planner.plan(rest, {"to_knee": -0.02})  # its end sinks by 7 mm


@pytest.mark.parametrize("srdf", [None, "<robot/>"])
def test_links_with_only_bare_links_between_them_are_checked(tmp_path, srdf):
    planner = Planner(folding_arm(tmp_path, 0.03), srdf=srdf and written(tmp_path, srdf, "r.srdf"))
    with pytest.raises(PlanningError, match="goal in collision: upper touches fore"):
        planner.plan([0, 1, 0, 0], {"to_knee": 4.5})


def test_such_links_stay_checked_even_if_they_touch_in_most_poses(tmp_path):
    links = [("a", 'box size="0.4 0.4 0.1"', "0 -0.1 0"), ("bare", "", "")]
    links.append(("b", 'box size="0.05 0.05 0.05"', "0.15 0 0"))
    robot = chain(tmp_path, links, [("0 0 1", "0 0 0", 6.2), ("1 0 0", "0 0 0", 0.1)])
    with pytest.raises(PlanningError, match="goal in collision: a touches b"):
        Planner(robot).plan([np.pi / 2, 0], [0, 0])


def test_with_an_srdf_a_link_is_checked_against_its_parent_unless_they_always_touch(tmp_path):
    srdf = written(tmp_path, "<robot/>", "r.srdf")

    def hinged(length_m):
        links = [("a", 'box size="0.3 0.05 0.05"', "-0.16 0 0")]
        links.append(("b", f'box size="{length_m} 0.05 0.05"', "0.2 0 0"))
        return Planner(chain(tmp_path, links, [("0 0 1", "0 0 0", 3)]), srdf=srdf)

    with pytest.raises(PlanningError, match="goal in collision: a touches b"):
        hinged(0.3).plan([0], [2.9])
    assert "Always overlapping, so not checked: a and b." in hinged(0.5).warnings


def test_an_srdf_may_be_xacro(tmp_path):
    row = '<disable_collisions link1="$(arg prefix)upper" link2="${other}"/>'
    macros = '<xacro:arg name="prefix" default=""/><xacro:property name="other" value="fore"/>'
    text = f'<robot xmlns:xacro="http://www.ros.org/wiki/xacro">{macros}{row}</robot>'
    planner = Planner(folding_arm(tmp_path, 0.03), srdf=written(tmp_path, text, "r.srdf.xacro"))
    assert planner.plan([0, 1, 0, 0], {"to_knee": 4.5}).position[-1, 1] == pytest.approx(4.5)


def test_a_held_part_is_lifted_off_its_table_and_set_down_again():
    judge = Judge(UR5E)
    part = box_at((0.06, 0.06, 0.04), (0, 0, 0.03))
    start = [-0.9, -1.0, 1.5, -np.pi / 2 - 0.5, -np.pi / 2, 0]
    top_m = judge.pose(start)[2, 3] - 0.05
    held = AttachedObject("part", "tool0", spheres_around([part]), frozenset(), 0.2, (part,))
    table = Scene().with_box("table", (0.6, 2, 0.1), (0.55, 0, top_m - 0.05 - 1e-5))
    planner = Planner(load_robot("ur5e"), replace(table, held=(held,)))
    position = planner.plan(start, [0.9, *start[1:]]).position
    corners = triangles_of(part).reshape(-1, 3)
    heights = [corners @ judge.pose(q)[2, :3] + judge.pose(q)[2, 3] for q in position]
    assert np.min(heights) > top_m - 2e-5


def test_the_arm_passes_a_gap_that_its_spheres_cannot(tmp_path):
    links = [("base", "", ""), ("blade", 'box size="0.5 0.2 0.02"', "0.4 0 0")]
    robot = chain(tmp_path, links, [("0 0 1", "0 0 0", 3)])

    def slot(half_m):
        scene = Scene().with_box("upper", (0.1, 1, 0.1), (0, 0.5, 0.05 + half_m))
        return Planner(robot, scene.with_box("lower", (0.1, 1, 0.1), (0, 0.5, -0.05 - half_m)))

    assert slot(0.011).collision_model.clearance(np.array([[np.pi / 2]]))[0] < 0
    assert slot(0.011).plan([0], [3]).position[-1] == pytest.approx(3)
    with pytest.raises(PlanningError, match="out of time: no free path"):
        slot(0.0095).plan([0], [3], time_limit_s=0.5)


def test_a_mesh_link_that_has_swallowed_an_obstacle_is_in_collision(tmp_path):
    written(tmp_path, stl_of(box_at((0.3, 0.1, 0.1), (0, 0, 0))), "link.stl")
    links = [("base", "", ""), ("link", 'mesh filename="link.stl"', "0.3 0 0")]
    robot = chain(tmp_path, links, [("0 0 1", "0 0 0", 3)])
    with pytest.raises(PlanningError, match="start in collision: link touches 'ball'"):
        Planner(robot, Scene().with_sphere("ball", 0.02, (0.3, 0, 0))).plan([0], [1])


def test_the_clearance_and_the_nearest_approach_are_those_of_the_true_shapes():
    wall = {"sides_m": (0.5, 0.04, 0.2), "pose": (0.65, 0.0, 0.0)}
    planner = Planner(load_robot("ur5e"), Scene().with_box("wall", **wall), clearance_m=0.02)
    judge = Judge(UR5E, boxes=[wall], own_links=False)
    position = planner.plan(LEFT, RIGHT).position
    nearest = planner.collision_model.nearest(position, 0.3)
    assert_allclose(nearest.distance_m, judge.clearance(position), atol=1e-4)
    assert nearest.distance_m >= 0.02


def test_no_pair_closes_faster_than_the_bound_that_sweeps_rely_on(tmp_path):
    _, robot, _ = tree_with_spheres(tmp_path, 2)
    arm = Planner(robot).collision_model
    poses = np.random.default_rng(0).uniform(-3, 3, (50, len(robot.joints)))
    for j, nudge in enumerate(1e-5 * np.eye(len(robot.joints))):
        rates = np.abs(arm.item_gaps(poses + nudge, 99.0) - arm.item_gaps(poses, 99.0)) / 1e-5
        for link, other in arm.tables.pairs:
            bound = arm.tree.closing_levers(arm.parts[link], arm.parts[other])[j]
            assert rates[:, link, other].max() <= bound + 1e-6


def test_random_motions_among_random_shapes_are_free_by_an_independent_library(tmp_path):
    """The built-in FR3, with its boxes as meshes. `armtrim bench meshes` is the long version."""
    pytest.importorskip("fcl")
    from lxml import etree

    from armtrim_bench.meshes import run_draws

    root = etree.parse(ROOT / "urdf" / "fr3.urdf")
    for index, box in enumerate(root.findall(".//box")):
        sides = np.array(box.attrib.pop("size").split(), float)
        box.tag = "mesh"
        box.set("filename", str(written(tmp_path, stl_of(box_at(sides, 0)), f"{index}.stl")))
    root.write(tmp_path / "fr3.urdf")
    counts = run_draws(tmp_path / "fr3.urdf", None, 0.85, draws=10)
    assert counts["accepted"] == 10
    assert counts["only_spheres_touch"] >= 3
    assert counts["solved"] == 10
    assert counts["colliding"] == 0
