"""The distance map, against closed forms, SciPy and real frames."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from scipy.ndimage import distance_transform_edt
from scipy.spatial.transform import Rotation

from armtrim import InputError
from armtrim_motion import DistanceMap, Scene
from armtrim_motion.geometry.shapes import Shape, triangles_of
from armtrim_motion.mapping import blocks, esdf
from armtrim_motion.mapping.cameras import read_config
from armtrim_motion.mapping.esdf import unpack_field
from armtrim_motion.mapping.grid import make_grid
from armtrim_motion.mapping.kernels.layout import CODES, NO_SITE
from armtrim_motion.mapping.tsdf import checked_frame
from depth_support import INTRINSICS, Ball, Box, depth_of, distance_to, looking, write_cameras

CUBE, VOXEL_M = ([-0.5] * 3, [0.5] * 3), 0.02
TURN = Rotation.from_rotvec([0.3, 0.5, 0.2]).as_matrix()
ALL_ROUND = [*1.2 * np.eye(3), *-1.2 * np.eye(3), *1.5 * np.argwhere(np.ones((2, 2, 2))) - 0.75]
POINTS = np.random.default_rng(0).uniform(-0.45, 0.45, (20_000, 3))
EYE, BALL, BACKDROP = (0, -1.2, 0), Ball((0, 0, 0), 0.15), Box((0, 0.9, 0), (9, 1, 9))
NEAR_SIDE = (0, -0.15, 0)


def look(world, solids, eye=EYE, **options):
    world.add_depth(depth_of(solids, looking(eye)), INTRINSICS, looking(eye), **options)
    return world


def assert_within_a_cell(world, truth, points=POINTS):
    found = world.distance(points)
    assert np.abs(found - truth).max() < 1.1 * world.field_m - 0.1 * VOXEL_M
    assert (found * truth > 0)[np.abs(truth) > 0.7 * world.field_m].all()


@given(st.tuples(*[st.integers(1, 37)] * 3), st.integers(1, 60), st.integers(0, 99))
def test_propagation_is_exact(upper, count, seed):
    grid = make_grid((0, 0, 0), upper, 1.0, None)
    sites = np.full(grid.padded, NO_SITE, np.uint8)
    sites[tuple(np.random.default_rng(seed).integers(0, grid.cells, (count, 3)).T)] = CODES // 2
    found = esdf.distances(grid, sites, np.zeros(grid.padded, np.int8))
    exact = np.minimum(distance_transform_edt(sites == NO_SITE), np.linalg.norm(upper))
    assert_allclose(found, exact, atol=1e-5)


@pytest.mark.parametrize("field_m", [0.02, 0.04])
@pytest.mark.parametrize(
    "solid",
    [
        Ball((0.013, 0.004, 0), 0.25),
        Box((0, 0, 0), (0.4, 0.3, 0.36)),
        Box((0.007, 0, 0), (0.4, 0.3, 0.36), TURN),
        Box((0, 0.003, 0), (0.4, 0.012, 0.36)),
    ],
    ids=["ball", "box", "turned", "sheet"],
)
def test_a_solid_seen_from_all_round_is_right_inside_and_out(solid, field_m):
    world = DistanceMap(*CUBE, VOXEL_M, field_m=field_m, shadow_m=0)  # nothing is behind it
    for eye in ALL_ROUND:
        look(world, [solid], eye)
    assert_within_a_cell(world, solid.distance(POINTS))


def test_a_box_on_a_floor_is_solid_though_its_underside_is_never_seen():
    solids = [Box((0, 0, -1.2), (20, 20, 2)), Box((0, 0, 0), [0.4] * 3)]
    world = DistanceMap(*CUBE, VOXEL_M)
    for angle in np.arange(8) * np.pi / 4 + 0.1:
        look(world, solids, (1.3 * np.cos(angle), 1.3 * np.sin(angle), 0.8))
    above = POINTS[POINTS[:, 2] > 0]
    assert_within_a_cell(world, distance_to(solids, above), above)
    assert world.distance([0.35, 0, -0.25]) < 0


@pytest.mark.parametrize("degrees", [0, 60, 80])
def test_a_floor_has_its_signs_at_any_angle(degrees):
    floor, angle = Box((0, 0, -1.003), (20, 20, 2)), np.radians(degrees)
    eye = 1.2 * np.array([0.8 * np.sin(angle), 0.6 * np.sin(angle), np.cos(angle)])
    near = POINTS[(np.abs(POINTS[:, :2]).max(axis=1) < 0.2) & (POINTS[:, 2] > -0.05)]
    world = look(DistanceMap(*CUBE, VOXEL_M), [floor], eye)
    assert_within_a_cell(world, floor.distance(near), near)


@pytest.mark.parametrize("field_m", [0.02, 0.04, 0.08])
def test_no_measured_point_reads_further_than_the_planner_allows_for(field_m):
    lens, random = INTRINSICS * [[4], [4], [1]], np.random.default_rng(0)
    for _ in range(20):
        depth = np.zeros((480, 640))  # specks of two pixels, the least that count
        depth[60::120, 80::160] = depth[60::120, 81::160] = random.uniform(0.9, 1.1, (4, 4))
        world = DistanceMap(*CUBE, VOXEL_M, field_m=field_m)
        world.add_depth(depth, lens, pose := looking(EYE + random.uniform(-0.05, 0.05, 3)))
        points = checked_frame(depth, lens, pose).points()
        assert (
            world.distance(points[np.abs(points).max(axis=1) < 0.5]).max()
            < world.distance_field().error_m
        )


def test_a_rod_thinner_than_a_voxel_is_seen_and_a_lone_pixel_is_not():
    rod = Box((0.01, 0.01, 0), (0.009, 0.009, 0.6))  # between the voxels' centres
    depth = depth_of([rod, BACKDROP], looking(EYE))
    depth[60, 110] = 1.0
    world = DistanceMap(*CUBE, VOXEL_M)
    world.add_depth(depth, INTRINSICS, looking(EYE))
    assert world.distance([0.01, 0.01, 0.1]) < world.distance_field().error_m - 0.0045
    assert world.distance([0.2, -0.2, 0]) > 0.2


def test_known_shapes_join_what_is_seen():
    pose = np.vstack([np.c_[TURN, (0.2, 0.2, 0.2)], (0, 0, 0, 1)])
    mesh = triangles_of(Shape("box", np.array([0.3, 0.25, 0.2]), np.eye(4)))
    scene = Scene().with_mesh("crate", mesh, pose).with_sphere("ball", 0.12, (-0.3, 0.3, -0.3))
    scene = scene.with_box("slab", (3, 0.7, 3), (0, -0.6, 0))
    scene = scene.with_cylinder("post", 0.3, 0.05, (-0.3, 0.1, 0.3))
    world = DistanceMap(*CUBE, VOXEL_M, shadow_m=0)
    world.set_geometry(scene)
    for eye in ALL_ROUND:
        look(world, [seen := Ball((0.2, 0.1, -0.25), 0.1)], eye)
    local = np.abs(POINTS - (-0.3, 0.1, 0.3))
    beyond = np.c_[np.hypot(*local.T[:2]) - 0.05, local[:, 2] - 0.15]
    post = np.linalg.norm(np.maximum(beyond, 0), axis=1) + np.minimum(beyond.max(axis=1), 0)
    solids = [Box(pose[:3, 3], (0.3, 0.25, 0.2), TURN), Ball((-0.3, 0.3, -0.3), 0.12), seen]
    truth = distance_to([*solids, Box((0, -0.6, 0), (3, 0.7, 3))], POINTS)
    assert_within_a_cell(world, np.minimum(truth, post))
    for hollow in (mesh[:, ::-1], mesh[mesh[..., 2].min(axis=1) < 0]):  # inside out, and lidless
        world.set_geometry(Scene().with_mesh("crate", hollow, (0.2, 0.2, 0.2)))
        assert world.distance([0.2, 0.2, 0.2]) > 0.08


def test_the_gradient_is_that_of_the_distance_within_the_workspace_and_beyond():
    world, points = look(DistanceMap(*CUBE, VOXEL_M), [BALL]), 2 * POINTS[:2000]
    steps = 1e-8 * np.eye(3)[:, None]
    slopes = (world.distance(points + steps) - world.distance(points - steps)).T / 2e-8
    assert_allclose(world.gradient(points), slopes, atol=1e-5)
    assert world.gradient([0, -0.4, 0]) @ (0, -1, 0) > 0.95
    assert 0.6 < world.distance(EYE) < BALL.distance(np.array(EYE))
    assert DistanceMap(*CUBE, VOXEL_M).distance([[0, 0, 0]]) == pytest.approx(np.sqrt(3))


def test_view_decay_follows_what_it_sees_and_keeps_what_is_hidden():
    world = DistanceMap(*CUBE, VOXEL_M, view_decay=0.5)
    empty = len(look(world, [BACKDROP]).depth_channel.blocks)
    assert look(world, [BALL, BACKDROP]).distance(NEAR_SIDE) < VOXEL_M
    for _ in range(10):
        look(world, [Box((0, -0.8, 0), (0.3, 0.1, 0.3)), BALL, BACKDROP])
    assert world.distance(NEAR_SIDE) < VOXEL_M
    for _ in range(8):
        look(world, [BACKDROP])
    assert world.distance(NEAR_SIDE) == pytest.approx(0.55, abs=VOXEL_M)
    assert len(world.depth_channel.blocks) == empty


def test_infinity_clears_and_zero_does_not():
    world = look(DistanceMap(*CUBE, VOXEL_M, view_decay=1), [BALL])
    for reading, cleared in ((0.0, False), (65.535, False), (np.inf, True)):
        world.add_depth(np.full((120, 160), reading), INTRINSICS, looking(EYE))
        assert (world.distance(NEAR_SIDE) > 1) == cleared


def test_time_decay_forgets_and_blocks_are_used_again():
    world = DistanceMap([-0.5] * 3, [12, 0.5, 0.5], VOXEL_M, half_life_s=0.2, shadow_m=0)
    sizes = []
    for step in range(60):
        pose = looking(np.add(EYE, (0.2 * step, 0, 0)), (0.2 * step, 0, 0))
        world.add_depth(depth_of([BALL], looking(EYE)), INTRINSICS, pose, time_s=0.1 * step)
        sizes.append(world.nbytes)
    assert sizes[-1] < 1.1 * sizes[15]
    assert world.distance(NEAR_SIDE) > 5
    assert world.distance(np.add(NEAR_SIDE, (11.2, 0, 0))) < VOXEL_M


def test_at_the_shortest_half_life_a_camera_outlasts_the_oldest_map_that_is_planned_in(tmp_path):
    with pytest.raises(InputError, match="half_life_s"):
        read_config(write_cameras(tmp_path, {"depth": "a"}, half_life_s=0.24), None)
    config = read_config(write_cameras(tmp_path, {"depth": "a"}, half_life_s=0.25), None)
    world = look(DistanceMap(*CUBE, VOXEL_M, half_life_s=config.half_life_s), [BALL], time_s=0)
    for step in range(1, 11):  # for a second, only another camera is heard
        world.add_depth(np.zeros((120, 160)), INTRINSICS, looking(EYE), time_s=0.1 * step)
    points = checked_frame(depth_of([BALL], looking(EYE)), INTRINSICS, looking(EYE)).points()
    assert world.distance(points).max() < world.distance_field().error_m


def test_the_latest_frame_never_fades():
    world = DistanceMap(*CUBE, VOXEL_M, half_life_s=1e-3)
    for time_s in (0, 1e6, 0):
        assert look(world, [BALL], time_s=time_s).distance(NEAR_SIDE) < VOXEL_M


def test_a_shadow_is_solid_until_it_is_seen_free():
    world, behind = DistanceMap(*CUBE, VOXEL_M, shadow_m=0.45, view_decay=0.5), (0, 0.25, 0)
    assert look(world, [BALL, BACKDROP]).distance(behind) < 0
    assert world.distance((0, -0.3, 0)) == pytest.approx(0.15, abs=VOXEL_M)
    assert look(world, [BALL, Box((-2, 0, 0), (1, 9, 9))], (1.2, 0, 0)).distance(behind) > 0.05
    for _ in range(8):  # the second camera has stopped
        look(world, [BALL, BACKDROP])
    assert world.distance(behind) < 0


def test_half_the_real_frames_predict_the_others(data):
    intrinsics, frames = np.loadtxt(data / "depth" / "camera-intrinsics.txt"), []
    for path in sorted((data / "depth").glob("*.depth.png")):
        pose = np.loadtxt(str(path).replace("depth.png", "pose.txt"), np.float32)
        frames.append((np.asarray(Image.open(path), np.float32) / 1000, pose))
    world, found = DistanceMap((-2.8, -2, 0.2), (3.7, 1.1, 3.9), 0.02), []
    for depth, pose in frames[::2]:
        world.add_depth(depth, intrinsics, pose)
    for depth, pose in frames[1::2]:
        v, u = 5 * np.argwhere(((depth > 0) & (depth < 2.5))[::5, ::5]).T
        local = np.c_[u, v, np.ones(len(u))] @ np.linalg.inv(intrinsics).T * depth[v, u, None]
        found.append(world.distance(local @ pose[:3, :3].T + pose[:3, 3]))
    assert np.mean(np.abs(np.concatenate(found)) < 0.05) > 0.99
    assert world.distance([pose[:3, 3] for _, pose in frames]).min() > 0.3


DEPTH, POSE = depth_of([BALL], looking(EYE)), looking(EYE)


@pytest.mark.parametrize(
    ("depth", "intrinsics", "pose", "message"),
    [
        (1000 * DEPTH, INTRINSICS, POSE, "median is 1.*millimetres"),
        ((1000 * DEPTH).astype(np.uint16), INTRINSICS, POSE, "uint16.*millimetres"),
        (DEPTH / 1000, INTRINSICS, POSE, "twice"),
        (np.where(DEPTH, DEPTH, np.nan), INTRINSICS, POSE, "NaN pixel.*row 0"),
        (-DEPTH, INTRINSICS, POSE, "negative"),
        (np.dstack([DEPTH] * 3), INTRINSICS, POSE, "shape"),
        (DEPTH, INTRINSICS.T, POSE, "intrinsics should be"),
        (DEPTH, INTRINSICS * [[4], [4], [1]], POSE, "do not suit an image of 160 x 120"),
        (DEPTH, INTRINSICS, POSE.T, "not a rigid.*transposed"),
        (DEPTH, INTRINSICS, POSE * (1.01, 1, 1, 1), "not a rigid.*scales"),
        (DEPTH, INTRINSICS, POSE * (-1, 1, 1, 1), "not a rigid.*mirrors"),
        (DEPTH, INTRINSICS, POSE * np.nan, "not a rigid.*NaN"),
        (DEPTH, INTRINSICS, looking((0, -600, 0)), "pose in millimetres"),
    ],
)
def test_a_bad_frame_is_refused_and_changes_nothing(depth, intrinsics, pose, message):
    world = DistanceMap(*CUBE, VOXEL_M)
    with pytest.raises(InputError, match=message):
        world.add_depth(depth, intrinsics, pose)
    assert not len(world.depth_channel.blocks)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: DistanceMap([-50] * 3, [50] * 3, 0.001), "too large for memory.*GB"),
        (lambda: DistanceMap([0] * 3, [2000] * 3, 0.02), "millimetres"),
        (lambda: DistanceMap(*CUBE, 20), "voxel size, in metres"),
        (lambda: DistanceMap(*CUBE[::-1], 0.02), "should be below"),
        (lambda: DistanceMap(*CUBE, 0.02, field_m=0.03), "1, 2 or 4"),
        (lambda: DistanceMap(*CUBE, 0.02).distance([[0, 0, np.nan]]), "finite"),
        (lambda: look(DistanceMap(*CUBE, 0.02, half_life_s=1), [BALL]), "time_s"),
        (lambda: look(DistanceMap(*CUBE, 0.02), [BALL], position=[0]), "robot"),
        (lambda: look(DistanceMap(*CUBE, 0.02), [BACKDROP]), "too large for memory"),
    ],
)
def test_bad_arguments_are_refused(call, message, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCKS", 10)
    with pytest.raises(InputError, match=message):
        call()


def test_a_field_too_fine_for_memory_gets_larger_cells():
    assert DistanceMap((0, 0, 0), (4, 4, 2), 0.005).field_m == 0.01


def test_a_saved_map_is_the_same_and_a_damaged_one_is_refused(tmp_path):
    world, path = look(DistanceMap(*CUBE, 0.01, field_m=0.02, shadow_m=0.3), [BALL]), tmp_path / "m"
    world.set_geometry(Scene().with_box("slab", (3, 3, 0.5), (0, 0, -0.5)))
    world.save(path)
    assert_array_equal(DistanceMap.load(path).distance(POINTS), world.distance(POINTS))
    whole, arrays = path.read_bytes(), dict(np.load(path))
    changes = {
        "format 2": {"format": np.array(2)},
        "outside its workspace": {"depth_places": arrays["depth_places"] + 10**6},
        "'seen'": {"seen": arrays["seen"][1:]},
        "damaged": {"settings": np.array([print])},
    }
    for message, change in changes.items():
        np.savez(content := io.BytesIO(), **arrays | change)
        path.write_bytes(content.getvalue())
        with pytest.raises(InputError, match=f"m: .*{message}"):
            DistanceMap.load(path)
    path.write_bytes(whole[:-99])
    with pytest.raises(InputError, match="damaged"):
        DistanceMap.load(path)


def test_a_field_on_the_wire_never_grows():
    field = look(DistanceMap(*CUBE, VOXEL_M), [BALL]).distance_field()
    stamp, received = unpack_field(content := field.packed(12.5))
    loss = np.minimum(field.values, 31.75 * VOXEL_M) - received.values
    assert (stamp, loss.min() > -1e-6, loss.max() < VOXEL_M / 3.99) == (12.5, True, True)
    for broken in (content[:-50], content[:20], b"\2" + content[1:]):
        with pytest.raises(InputError):
            unpack_field(broken)
