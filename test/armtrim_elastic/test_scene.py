import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from armtrim import InputError
from armtrim_elastic import load_scene
from armtrim_elastic._mesh import generate
from armtrim_elastic._mesh_file import read_mesh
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
    assert len(mesh.skin) - len(mesh.edges) + len(mesh.triangles) == 2


@pytest.mark.parametrize(("shape", "share"), [("cylinder", np.pi / 4), ("ellipsoid", np.pi / 6)])
def test_it_has_its_shapes_volume(shape, share):
    mesh = generate(shape, [1, 2, 3], (10, 10, 10))
    assert mesh.volumes(mesh.nodes).sum() == pytest.approx(6 * share, rel=0.02)


@pytest.mark.parametrize("name", ["a.msh", "a.vtk", "a.vtu", "a.mesh", "a.node", "a.inp"])
def test_standard_files_load_and_are_scaled(tmp_path, name):
    nodes = np.vstack([[9.0, 9, 9], CUBE.nodes])  # the first is in no element
    form = "gmsh" if name.endswith("msh") else None
    meshio.write_points_cells(
        tmp_path / name, nodes, {"tetra": CUBE.elements + 1}, file_format=form
    )
    body = scene_of(tmp_path, {"mesh": name, "scale": 0.1})._world.body
    assert_allclose(body.mesh.nodes, 0.1 * CUBE.nodes)
    assert body.masses.sum() == pytest.approx(1.0)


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
    for name, content in [("b.vtk", whole[:300]), ("b.msh", b"no mesh"), ("b.what", whole)]:
        (tmp_path / name).write_bytes(content)
        with pytest.raises(InputError, match="cannot be read as a mesh"):
            read_mesh(tmp_path / name)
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
