"""Mesh files as CAD programs save them, and as they are when something went wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError
from armtrim_motion import Planner, read_scene
from armtrim_motion.geometry.meshes import read_mesh
from armtrim_motion.geometry.shapes import triangles_of
from motion_scenes import box_at, stl_of, written
from motion_support import LEFT, RIGHT, WALL, Judge

TRIANGLES = triangles_of(box_at(WALL["sides_m"], WALL["pose"]))
INSTANCE = '<instance_geometry url="#g"/>'


def dae(unit_m=1.0, nodes=f"<node>{INSTANCE}</node>", libraries="", indices=None):
    numbers = " ".join(map(str, (TRIANGLES / unit_m).ravel()))
    indices = indices or " ".join(map(str, range(3 * len(TRIANGLES))))
    axes = "".join(f'<param name="{axis}" type="float"/>' for axis in "XYZ")
    return f"""<?xml version="1.0"?>
<COLLADA xmlns="http://www.collada.org/2005/11/COLLADASchema" version="1.4.1">
<asset><unit meter="{unit_m}"/><up_axis>Z_UP</up_axis></asset>{libraries}
<library_geometries><geometry id="g"><mesh><source id="p">
<float_array id="a" count="{TRIANGLES.size}">{numbers}</float_array><technique_common>
<accessor source="#a" count="{TRIANGLES.size // 3}" stride="3">{axes}</accessor>
</technique_common></source><vertices id="v"><input semantic="POSITION" source="#p"/></vertices>
<triangles count="{len(TRIANGLES)}"><input semantic="VERTEX" source="#v" offset="0"/>
<p>{indices}</p></triangles></mesh></geometry></library_geometries>
<library_visual_scenes><visual_scene id="s">{nodes}</visual_scene></library_visual_scenes>
<scene><instance_visual_scene url="#s"/></scene></COLLADA>"""


def obj():
    vertices = [f"v {x} {y} {z}\n" for x, y, z in TRIANGLES.reshape(-1, 3)]
    faces = [f"f {k + 1}//1 {k + 2}//1 {k + 3}//1\n" for k in range(0, len(vertices), 3)]
    return "".join(["mtllib missing.mtl\n", *vertices, "vn 0 0 1\n", *faces])


def read(folder, name, content):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_mesh(name, np.ones(3), path)


@pytest.mark.parametrize("unit_m", [1.0, 0.0254, 0.01])
def test_the_arm_goes_round_a_wall_whatever_its_unit(robot, urdf, tmp_path, unit_m):
    assert_allclose(read(tmp_path, "wall.dae", dae(unit_m)), TRIANGLES, atol=1e-6)
    entry = "{id: wall, meshes: [{resource: wall.dae}], mesh_poses: [{}]}"
    scene = read_scene(written(tmp_path, f"world: {{collision_objects: [{entry}]}}"), robot)
    Judge(urdf, boxes=[WALL]).approve(Planner(robot, scene).plan(LEFT, RIGHT).position)


def test_nested_transforms_are_in_the_files_unit_and_a_lost_texture_is_no_matter(tmp_path):
    turned = f"<node><rotate>0 0 1 90</rotate>{INSTANCE}</node>"
    nodes = f"<node><translate>0 0 50</translate>{turned}</node><node>{INSTANCE}</node>"
    material = '<material id="m"><instance_effect url="#lost"/></material>'
    broken = f"<library_materials>{material}</library_materials>"
    found = read(tmp_path, "two.dae", dae(0.01, nodes, broken))
    moved = TRIANGLES[..., [1, 0, 2]] * [-1, 1, 1] + [0, 0, 0.5]
    assert_allclose(found, np.concatenate([moved, TRIANGLES]), atol=1e-6)


def instances_of_instances():
    levels = [f'<node id="n0">{INSTANCE}</node>']
    for level in range(1, 40):
        below = f'<instance_node url="#n{level - 1}"/>'
        levels.append(f'<node id="n{level}">{below}{below}</node>')
    library = f"<library_nodes>{''.join(levels)}</library_nodes>"
    return dae(nodes='<node><instance_node url="#n39"/></node>', libraries=library)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (dae(indices="0.0 1.0 2.0 " * 16), "whole numbers"),
        (dae(indices="0 1 x " * 16), "whole numbers"),
        (dae(indices="0 1 -2 " * 16), "whole numbers"),
        (dae(indices="0 1 4000000000 " * 16), "cannot be read"),
        (dae(indices="0 1 2"), "has 3 of its faces' 48 corners"),
        (dae(nodes='<node><instance_geometry url="#lost"/></node>'), "not in the file"),
        (dae(nodes='<node id="a"><instance_node url="#a"/></node>'), "more than 10000 nodes"),
        (instances_of_instances(), "more than 10000 nodes"),
        (dae()[:-40], "not valid XML"),
    ],
    ids=lambda text: text[-20:],
)
def test_a_malformed_dae_is_refused_by_name(tmp_path, content, message):
    with pytest.raises(InputError, match=f"bad.dae.*{message}"):
        read(tmp_path, "bad.dae", content)


def test_an_obj_is_refused_wherever_it_is_cut_before_its_last_face(tmp_path):
    whole = obj()
    assert_allclose(read(tmp_path, "wall.obj", whole), TRIANGLES)
    for length in range(0, whole.rindex("f ") + 8, 7):
        with pytest.raises(InputError, match=r"cut\.obj"):
            read(tmp_path, "cut.obj", whole[:length])


def test_an_obj_may_have_polygons_and_count_from_its_end(tmp_path):
    square = "v 0 0 0\r\nv 1 0 0 0.5 0.5 0.5\r\nv 1 1 0\r\nv 0 1 0\r\nf -4 -3 -2 -1 # a quad\r\n"
    first, second = read(tmp_path, "square.obj", square)
    assert {*map(tuple, first), *map(tuple, second)} == {(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)}


def test_an_stl_is_whole_or_refused(tmp_path):
    rows = np.zeros(len(TRIANGLES), [("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("", "<u2")])
    rows["corners"] = TRIANGLES
    binary = b"solid".ljust(80) + len(rows).to_bytes(4, "little") + rows.tobytes()
    text = stl_of(box_at(WALL["sides_m"], WALL["pose"]))
    assert_allclose(read(tmp_path, "wall.stl", binary), TRIANGLES, atol=1e-6)
    assert len(read(tmp_path, "walls.stl", text + text)) == 2 * len(TRIANGLES)
    for cut in (binary[:-50], text + text[:300]):
        with pytest.raises(InputError, match=r"cut\.stl is cut short"):
            read(tmp_path, "cut.stl", cut)
