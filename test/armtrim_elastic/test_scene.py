import contextlib
import re

import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from armtrim import InputError
from armtrim_elastic import load_scene
from armtrim_elastic.mesh import generate
from armtrim_elastic.mesh_file import read_mesh
from soft_support import FIBRES, GROUND, scene_of, write_scene

CUBE = generate("box", [1, 1, 1], (2, 2, 2))
BALL = {"shape": "sphere", "radius_m": 0.01, "position_m": [1, 1, 1]}
GOAL = {"kind": "base_area", "target": 1, "within": 1}


@given(st.sampled_from(["box", "cylinder", "ellipsoid"]), st.tuples(*[st.integers(1, 5)] * 3))
def test_a_generated_mesh_is_positive_and_its_surface_encloses_it(shape, cells):
    mesh = generate(shape, [1, 2, 3], cells)
    assert mesh.volumes(mesh.nodes).min() > 0
    assert np.linalg.det(mesh.nodes[mesh.triangles]).sum() / 6 == pytest.approx(
        mesh.volumes(mesh.nodes).sum()
    )
    assert len(mesh.surface_nodes) - len(mesh.edges) + len(mesh.triangles) == 2


@pytest.mark.parametrize(("shape", "share"), [("cylinder", np.pi / 4), ("ellipsoid", np.pi / 6)])
def test_it_has_its_shapes_volume(shape, share):
    mesh = generate(shape, [1, 2, 3], (10, 10, 10))
    assert mesh.volumes(mesh.nodes).sum() == pytest.approx(6 * share, rel=0.02)


@pytest.mark.parametrize(
    ("name", "form", "options"),
    [
        ("a.msh", "gmsh", {"binary": False}),
        ("a.msh", "gmsh22", {"binary": True}),
        ("a.vtk", "vtk", {"binary": False}),
        ("a.vtk", "vtk42", {"binary": False}),
        ("a.vtk", "vtk42", {"binary": True}),
        *((f"a.{end}", None, {}) for end in ("vtu", "mesh", "meshb", "node", "ele", "inp")),
    ],
)
def test_a_standard_file_loads_scaled_and_whole_or_not_at_all(tmp_path, name, form, options):
    path, nodes = tmp_path / name, np.vstack([[9.0, 9, 9], CUBE.nodes])  # one is in no element
    meshio.write_points_cells(
        path, nodes, {"tetra": CUBE.elements + 1}, file_format=form, **options
    )
    path.write_bytes(whole := path.read_bytes() + b"*END\n" * name.endswith("inp"))
    body = scene_of(tmp_path, {"mesh": name, "scale": 0.1}).world.body
    assert_allclose(body.mesh.nodes, 0.1 * CUBE.nodes)
    assert body.masses.sum() == pytest.approx(1.0)
    line_ends = [found.end() for found in re.finditer(b"\n", whole)]
    for length in (0, len(whole) // 2, *line_ends[-6:], *range(-9, 0)):
        path.write_bytes(whole[:length])
        with contextlib.suppress(InputError):
            mesh = read_mesh(path)
            assert_array_equal(mesh.nodes[mesh.elements], CUBE.nodes[CUBE.elements])


def test_an_abaqus_file_may_have_comments_but_must_show_its_end_and_hold_one_part(tmp_path):
    lines = written(path := tmp_path / "a.inp", tetra=CUBE.elements).read_text().splitlines()
    with pytest.raises(InputError, match=rf"a.inp:{len(lines)}: .*add a line \*END"):
        read_mesh(path)
    path.write_text("\r\n".join([*lines[:-9], "** µ", *lines[-9:], "*End Part"]), "utf-16")
    assert len(read_mesh(path).elements) == len(CUBE.elements)
    path.write_text("\n".join(2 * [*lines, "*End Part"]))
    with pytest.raises(InputError, match="one part"):
        read_mesh(path)


def written(path, nodes=CUBE.nodes, **cells):
    meshio.write_points_cells(path, nodes, cells)
    return path


def test_the_other_numbering_of_corners_is_accepted(tmp_path):
    mesh = read_mesh(written(tmp_path / "a.vtk", tetra=CUBE.elements[:, [0, 2, 1, 3]]))
    assert mesh.volumes(mesh.nodes).min() > 0


def test_bad_meshes_are_explained(tmp_path, capsys):
    path, flipped, flat = tmp_path / "a.vtk", CUBE.elements.copy(), CUBE.elements.copy()
    flipped[6], flat[2, 0] = flipped[6, [1, 0, 2, 3]], flat[2, 1]
    for content, cause in [
        ({"tetra": flipped}, "1 of 48 elements are inverted; the first is tetrahedron 7, at"),
        ({"tetra": flat}, "flat; the first is tetrahedron 3"),
        ({"triangle": CUBE.triangles}, "no tetrahedra, only: triangle"),
        ({"tetra": CUBE.elements + 1}, "names a node"),
        ({"tetra": CUBE.elements, "nodes": CUBE.nodes * np.nan}, "finite"),
    ]:
        with pytest.raises(InputError, match=f"a.vtk: .*{cause}"):
            read_mesh(written(path, **content))
    whole = written(path, tetra=CUBE.elements).read_bytes()
    for name, content in [("b.vtk", whole[:300]), ("b.msh", b"no mesh")]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match="cannot be read as a mesh"):
            read_mesh(tmp_path / name)
    with pytest.raises(InputError, match=r"should end in one of \.msh"):
        read_mesh(tmp_path / "b.stl")
    written(tmp_path / "c.node", tetra=CUBE.elements).with_suffix(".ele").write_text("# none\n")
    with pytest.raises(InputError, match=r"c\.ele: is empty"):
        read_mesh(tmp_path / "c.node")
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "obstacle",
    [
        GROUND | {"position_m": [0, 0, 0.001]},
        GROUND | {"position_m": [0, 0, 0.0009]},  # touching
        {"shape": "sphere", "radius_m": 1},  # around the body
        {"shape": "sphere", "radius_m": 0.001, "position_m": [0.005, 0.002, 0.01]},  # within it
        {"shape": "sphere", "radius_m": 0.002, "position_m": [0.01, 0.005, 0]},  # between nodes
        {"shape": "box", "size_m": [1e-4, 1, 1], "position_m": [0.007, 0, 0]},  # a blade
        {"shape": "capsule", "radius_m": 1e-4, "length_m": 5, "position_m": [0.012, 0.004, 0.3]},
    ],
)
def test_a_body_that_starts_inside_an_obstacle_is_refused(tmp_path, obstacle):
    with pytest.raises(InputError, match=r"scene.yaml:\d+: the body starts inside or against 'it'"):
        scene_of(tmp_path, obstacles=[obstacle | {"name": "it"}])


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"body": {"poison": 0.3}}, "did you mean 'poisson'"),
        ({"body": {"poisson": 0.5}}, "'body.poisson' should be less than"),
        ({"body": {"cells": [30, 30, 30]}}, "162000 elements; the limit"),
        ({"body": {"pinned_m": [[1, 1, 1], [2, 2, 2]]}}, "holds no node"),
        ({"duration_s": 1e6}, "too many to keep"),
        ({"obstacles": [{"shape": "sphere"}]}, "a sphere needs 'radius_m'"),
        ({"obstacles": [GROUND | {"fiction": 1}]}, "'obstacles.fiction'; did you mean 'friction'"),
        ({"obstacles": [GROUND | {"path": [[1, 0, 0, 0]] * 2}]}, "should increase"),
        ({"muscles": [FIBRES[1] | {"path_m": [[1, 1, 1], [2, 2, 2]]}]}, "'slant.1' is outside"),
        ({"muscles": [FIBRES[1] | {"reach_m": 1e-6}]}, "reaches no element"),
        ({"muscles": [FIBRES[0], dict(FIBRES[0])]}, "two muscles are called 'long'"),
        ({"obstacles": [GROUND, BALL | {"name": "ground"}]}, "two obstacles are called 'ground'"),
        ({"goals": [GOAL]}, "goals need 'muscles'"),
        ({"muscles": FIBRES, "goals": [GOAL | {"during_s": [0.025, 0.04]}]}, "never counts"),
        ({"muscles": FIBRES, "goals": [GOAL | {"target": [1, 1, 1]}]}, "is one number"),
        ({"muscles": FIBRES, "goals": [GOAL | {"kind": "point_velocity"}]}, "needs 'point_m'"),
        ({"muscles": FIBRES, "goals": [{"kind": "base_area"}]}, "'goals.target' is missing"),
    ],
)
def test_a_wrong_scene_gets_its_line_and_cause(tmp_path, keys, cause):
    with pytest.raises(InputError, match=rf"scene.yaml:\d+: .*{cause}"):
        load_scene(write_scene(tmp_path, **keys))


def test_the_built_in_scenes_load_by_name():
    assert all(load_scene(name).segments for name in ("finger", "jumper"))
    with pytest.raises(InputError, match="did you mean 'caterpillar'"):
        load_scene("caterpilar")
