"""Every reader of descriptions and logs gives the right result, or an error that names the file."""

import numpy as np
import pytest

from armtrim import InputError, load_robot
from armtrim.logs.read import read_log
from support import TWO_LINK_PROFILE, TWO_LINK_URDF

ROWS = [[k / 100, k / 8, -k / 8] for k in range(4)]
XACRO = '<robot xmlns:xacro="http://www.ros.org/wiki/xacro" '
SAMPLES = {
    "robot.yaml": TWO_LINK_PROFILE,
    "robot.urdf": TWO_LINK_URDF,
    "robot.xacro": TWO_LINK_URDF.replace("<robot ", XACRO).replace('"4"', '"${2 * 2}"'),
    "log.csv": "time,shoulder.position,elbow.position,note\n"
    + "".join(f"{t},{a},{b},café\n" for t, a, b in ROWS),
    "map.yaml": "time: {columns: 1}\nposition: {columns: [2, 3]}\n",
}
LISTS = "".join(f"a{k + 1}: &a{k + 1} [*a{k}, *a{k}]\n" for k in range(50))
ENTITIES = "".join(f'<!ENTITY a{k + 1} "&a{k};&a{k};">' for k in range(50))
NONSENSE = [
    b"",
    bytes(5000),
    np.random.default_rng(0).bytes(5000),
    b"[" * 20_000,
    b"<robot>" * 20_000,
    f"a0: &a0 [1]\n{LISTS}time: {{columns: *a50}}\njoints: *a50".encode(),
    f'<!DOCTYPE robot [<!ENTITY a0 "x">{ENTITIES}]><robot name="&a50;"/>'.encode(),
]


@pytest.fixture
def read(tmp_path, arm):
    """Gives the numbers in a file, which may lean on intact samples of the others."""
    for name, text in SAMPLES.items():
        (tmp_path / name).write_text(text, "utf-8")

    def numbers(path):
        if path.name.startswith("robot"):
            return [body.inertia.tolist() for body in load_robot(path).bodies]
        files = (tmp_path / "log.csv", path) if path.name == "map.yaml" else (path, None)
        log = read_log(files[0], arm, columns=files[1])
        return np.c_[log.time, log.position].tolist()

    return numbers


@pytest.mark.parametrize("name", SAMPLES)
def test_unicode_and_line_ends_make_no_difference(tmp_path, read, name):
    expected = read(path := tmp_path / name)
    # xacro itself opens its files as UTF-8.
    for encoding in ("utf-8-sig", "latin-1", "utf-16")[: 2 if "xacro" in name else 3]:
        path.write_text(SAMPLES[name], encoding, newline="\r\n")
        assert read(path) == expected


@pytest.mark.parametrize("name", SAMPLES)
def test_a_cut_file_gives_its_start_or_is_refused(tmp_path, read, name):
    expected, content = read(path := tmp_path / name), SAMPLES[name].encode()
    for end in range(0, len(content), len(content) // 25):
        for filler in (b"", bytes(len(content) - end)):
            path.write_bytes(content[:end] + filler)
            try:
                found = read(path)
            except InputError as error:
                found = str(error)
            assert (
                found.startswith(str(path))
                if isinstance(found, str)
                else found == expected[: len(found)]
            )


@pytest.mark.parametrize("name", [*SAMPLES, "log.mcap", "log.db3", "log.bag", "metadata.yaml"])
def test_what_is_no_such_file_is_refused_by_name(tmp_path, read, name):
    path = tmp_path / name
    named = f"^{tmp_path}" if name == "metadata.yaml" else f"^{path}"
    (tmp_path / "empty.mcap").touch()
    for content in NONSENSE:
        path.write_bytes(content)
        with pytest.raises(InputError, match=named):
            read(path)
    path.unlink()
    for place in (path, tmp_path / ("x" * 300) / name, tmp_path / "empty.mcap" / name):
        with pytest.raises(InputError, match=f"^{tmp_path}"):
            read(place)
    path.mkdir()
    with pytest.raises(InputError, match=named):
        read(path)
