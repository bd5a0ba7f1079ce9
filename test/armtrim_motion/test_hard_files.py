"""Every reader, on files that are empty, cut, damaged, huge or oddly encoded."""

import os
import re

import numpy as np
import pytest
from PIL import Image

from armtrim import InputError
from armtrim_motion import DistanceMap, read_scene
from armtrim_motion.geometry.meshes import read_mesh
from armtrim_motion.geometry.shapes import Shape
from armtrim_motion.geometry.urdf import read_srdf
from armtrim_motion.mapping.cameras import read_config
from armtrim_motion.mapping.datasets import folder_frames
from armtrim_motion.planning.moveit_request import read_request
from armtrim_motion.whole_body.keypoints import read_mapping
from armtrim_motion.whole_body.retargeting import read_clip
from body_support import write_keypoints, write_person
from depth_support import INTRINSICS, write_cameras
from motion_scenes import stl_of
from motion_support import write_wall

TEXTS = {
    "robot.srdf": '<robot>\n<disable_collisions link1="base" link2="fore"/>\n</robot>',
    "request.yaml": "start_state:\n  joint_state: {name: [shoulder, elbow], position: [0, 1]}\n"
    "goal_constraints: [{joint_constraints: [{joint_name: elbow, position: -1}]}]",
    "mapping.yaml": "{up: z,\n keypoints: {left_wrist: {weight: 2}}}",
    "crate.stl": stl_of(Shape("box", np.ones(3), np.eye(4))),
}


def frames(path, _):
    return [list(vars(shot).values())[:3] for _, shot in folder_frames(path.parent, 1, 1e-3, [])]


READERS = {
    "robot.srdf": read_srdf,
    "scene.yaml": lambda path, arm: read_scene(path, arm).obstacle_table.tobytes(),
    "request.yaml": lambda path, arm: read_request(path, arm).goal,
    "cameras.yaml": lambda path, arm: read_config(path, arm).cameras,
    "mapping.yaml": lambda path, _: read_mapping(path)[0],
    "person.bvh": lambda path, _: read_clip(path).points,
    "keypoints.csv": lambda path, _: read_clip(path).points,
    "camera-intrinsics.txt": frames,
    "0.pose.txt": frames,
    "0.depth.png": frames,
    "1.depth.npy": frames,
    "map.npz": lambda path, _: DistanceMap.load(path).field_m,
    "crate.stl": lambda path, _: read_mesh(path.name, np.ones(3), path),
}
NOT_TEXT = (".png", ".npy", ".npz", ".stl")
MAY_END_AT_A_LINE = ("scene.yaml", "cameras.yaml", "keypoints.csv")  # and be a shorter one


@pytest.fixture(params=READERS)
def path(request, tmp_path):
    for name, text in TEXTS.items():
        (tmp_path / name).write_text(text)
    write_wall(tmp_path)
    write_cameras(tmp_path, {"depth": "top/depth"})
    clip = read_clip(write_person(tmp_path, 0.05))
    write_keypoints(tmp_path / "keypoints.csv", clip.time, clip.names, clip.points)
    np.savetxt(tmp_path / "camera-intrinsics.txt", INTRINSICS, "%g")
    for number in range(2):
        np.savetxt(tmp_path / f"{number}.pose.txt", np.eye(4), "%g")
    Image.fromarray(np.arange(900, 964, dtype="u2").reshape(8, 8)).save(tmp_path / "0.depth.png")
    np.save(tmp_path / "1.depth.npy", np.ones((2, 2), "f4"))
    DistanceMap((0, 0, 0), (1, 1, 1), 0.5).save(tmp_path / "map.npz")
    return tmp_path / request.param


def test_a_file_is_read_as_it_was_meant_or_refused_by_name(path, arm):
    whole, random = path.read_bytes(), np.random.default_rng(0)

    def read(content=None):
        """None if it is refused."""
        if content is not None:
            path.write_bytes(content)
        try:
            return READERS[path.name](path, arm)
        except InputError as error:
            message = str(error)
        assert path.name in message
        return None

    meant = read()
    assert meant is not None
    if path.suffix not in NOT_TEXT:
        for encoding in ("utf-8-sig", "utf-16"):
            np.testing.assert_equal(
                read(whole.decode().replace("\n", "\r\n").encode(encoding)), meant
            )
    for content in (b"", bytes(999), b"\r" * 9999, b"[" * 999, b"<a>" * 999, random.bytes(999)):
        assert read(content) is None
    for tenths in range(1, 10):
        found = read(whole[: len(whole) * tenths // 10])
        if found is not None and path.name not in MAY_END_AT_A_LINE:
            np.testing.assert_equal(found, meant)
    for place in random.integers(min(len(whole), 128), size=12):
        read(whole[:place] + bytes([random.choice(list(b"(\0\xe9"))]) + whole[place + 1 :])
    os.truncate(path, 3 << 30)
    with pytest.raises(InputError, match=f"{re.escape(path.name)}.*limit"):
        READERS[path.name](path, arm)
    path.unlink()
    path.mkdir()
    assert read() is None
