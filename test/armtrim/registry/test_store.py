import contextlib
import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from armtrim import ArmtrimError, InputError, load_robot
from armtrim.model.dynamics import Physics
from armtrim.model.friction import TERMS, Actuators
from armtrim.model.version import decode, encode, new_version
from armtrim.registry.store import ModelStore, load_version
from support import edit

INDEX, RECORD, POLICY = "model.json", "versions/0001/version.json", "versions/0001/policy.onnx"
ORIGIN = "versions/0001/origin.json"
FINGER = """<link name="tip"/><joint name="finger" type="continuous">
  <parent link="fore"/><child link="tip"/><mimic joint="elbow"/></joint></robot>"""


@pytest.fixture(scope="module")
def version(arm):
    random = np.random.default_rng(0)
    actuators = Actuators(random.normal(size=(2, len(TERMS))), *random.uniform(0, 0.03, (4, 2)))
    return new_version(arm, Physics(random.random((2, 10)), actuators), "recorded", "first")


@pytest.fixture
def folder(tmp_path, version):
    folder = ModelStore(tmp_path / "model")
    folder.add(version)
    return folder


def contents(folder):
    return {path: path.read_bytes() for path in folder.path.glob("versions/*/*")}


def test_a_version_reads_back_exactly_from_a_moved_folder(folder, version, arm):
    loaded = load_version(arm, folder.path.rename(folder.path.with_name("moved")))
    np.testing.assert_equal(asdict(loaded.physics), asdict(version.physics))
    assert loaded.policy.content == version.policy.content
    assert (loaded.joints, loaded.arm, loaded.made_by) == (arm.joints, "recorded", "first")


def test_adding_destroys_nothing_and_activates_only_when_asked(folder, version):
    before = contents(folder)
    assert folder.add(replace(version, made_by="declined"), activate=False) == 2
    assert folder.active().made_by == "first"
    assert folder.add(replace(version, made_by="third")) == 3
    assert folder.active().made_by == "third"
    assert before.items() < contents(folder).items()


def test_concurrent_writers_each_get_a_number_and_readers_a_whole_version(folder, version):
    def write(name):
        number = ModelStore(folder.path).add(replace(version, made_by=name))
        folder.active()
        return number

    names = [f"writer {i}" for i in range(12)]
    with ThreadPoolExecutor(6) as pool:
        written = dict(zip(pool.map(write, names), names, strict=True))
    assert sorted(written) == list(range(2, 14))
    for number, name in written.items():
        assert f'"{name}"' in (folder.path / f"versions/{number:04d}/version.json").read_text()
    assert folder.active().made_by == written[13]


def test_a_diverged_fit_is_not_stored(folder, version):
    before, physics = contents(folder), replace(version.physics, inertias=np.full((2, 10), np.nan))
    with pytest.raises(ArmtrimError, match=r"cannot be stored: 'bodies\.shoulder.*finite"):
        folder.add(replace(version, physics=physics))
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        (INDEX, '"format": 1', '"format": 2', "model.json: has format 2; this release reads"),
        (INDEX, '"active": 1', '"active": true', "model.json: 'active': .* valid integer"),
        (INDEX, '"active": 1', '"active": 7', "0007/version.json: cannot be read"),
        (INDEX, '"active": 1,', '"active": 1', "model.json:4: is not valid JSON"),
        (ORIGIN, '"version.json"', '"../../x"', "origin.json: 'sha256"),
        (RECORD, '"first"', '"other"', "version.json: is damaged or was edited"),
        (RECORD, '"format": 1', '"format": 3', "version.json: has format 3"),
        (RECORD, '"recorded",', '"recorded"', "version.json:4: is not valid JSON"),
        (RECORD, "coulomb_nm", "coulomb", "version.json: 'joints.shoulder.coulomb_nm'"),
        (RECORD, '"delay_s": 0', '"delay_s": 9', "version.json: 'joints.shoulder.delay_s'"),
        (RECORD, '"offset_nm": ', '"offset_nm": 1e308, "x": ', "offset_nm'.* within 1e.09"),
        (RECORD, '"coupling": {}', '"coupling": {"hip": 1}', "names 'hip', which is no joint"),
        (INDEX, '"format": 1', '"format": "has format 2"', "should state 'format': 1.*mends it"),
        (RECORD, "[", "[1,", "version.json: 'bodies.shoulder.inertia'"),
        (RECORD, '"shoulder"', '"hip"', "policy.onnx: is a policy for other joints"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_by_name(folder, name, old, new, message):
    edit(folder.path / name, old, new)
    with pytest.raises(InputError, match=message):
        folder.active()


def test_one_flipped_bit_in_the_policy_is_noticed(folder):
    content = bytearray((folder.path / POLICY).read_bytes())
    content[len(content) // 2] ^= 1
    (folder.path / POLICY).write_bytes(content)
    with pytest.raises(InputError, match=r"policy\.onnx: is damaged"):
        folder.active()


def test_a_folder_in_a_newer_format_is_not_written_to(folder, version):
    edit(folder.path / INDEX, '"format": 1', '"format": 2')
    with pytest.raises(InputError, match="has format 2"):
        folder.add(version)
    assert json.loads((folder.path / INDEX).read_text())["format"] == 2
    assert folder.versions.numbers() == [1]


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("robot.yaml", "shoulder, elbow", "elbow, shoulder", "robot.yaml has elbow, shoulder"),
        ("robot.urdf", "</robot>", FINGER, "robot.yaml has shoulder, elbow, finger"),
    ],
    ids=["other order", "other gripper"],
)
@pytest.mark.parametrize("use", [ModelStore.active_for, ModelStore.require_room_for])
def test_another_arms_model_is_refused(folder, profile, use, name, old, new, message):
    edit(profile.with_name(name), old, new)
    with pytest.raises(InputError, match=message):
        use(folder, load_robot(profile))


@pytest.mark.parametrize(("name", "message"), [(".", "other files"), ("robot.yaml", "is a file")])
def test_a_model_is_not_put_among_other_files(profile, arm, name, message):
    ModelStore(profile.parent / "new").require_room_for(arm)
    with pytest.raises(InputError, match=message):
        ModelStore(profile.parent / name).require_room_for(arm)


@pytest.mark.parametrize(("name", "cause"), [("absent", "does not exist"), (".", "has no model")])
def test_what_is_not_a_model_is_refused(tmp_path, arm, name, cause):
    with pytest.raises(InputError, match=f"is not a model folder: it {cause}"):
        load_version(arm, tmp_path / name)


def test_a_shipped_model_is_found_by_name_unless_a_folder_has_that_name(
    tmp_path, monkeypatch, ur5e
):
    monkeypatch.chdir(tmp_path)
    assert load_version(ur5e, "ur5e").joints == ur5e.joints
    ModelStore("ur5e").add(replace(load_version(ur5e, None), made_by="mine"))
    assert load_version(ur5e, "ur5e").made_by == "mine"


VALUES = ["", "null", "true", "NaN", "-1", "1e999", "9" * 400, '"x"', "[]", "{}", '"\\ud800"']


@settings(max_examples=100)
@given(choice=st.data())
def test_a_mutated_record_loads_or_is_refused(version, choice):
    files = encode(version)
    pieces = re.split(r'("\w+"|-?\d[\d.e-]*)', files["version.json"].decode())
    place = choice.draw(st.sampled_from(range(len(pieces))))
    pieces[place] = choice.draw(st.sampled_from(VALUES))
    with contextlib.suppress(InputError):
        physics = decode(files | {"version.json": "".join(pieces).encode()}, "model").physics
        assert np.isfinite(physics.inertias).all()
        assert np.isfinite(physics.actuators.coefficients).all()


def test_joint_names_alone_do_not_make_it_the_same_arm(folder, profile):
    edit(profile.with_suffix(".urdf"), 'xyz="0.4 0 0"', 'xyz="0.402 0 0"')
    assert folder.active_for(load_robot(profile)).joints == ("shoulder", "elbow")
    edit(profile.with_suffix(".urdf"), 'xyz="0.402 0 0"', 'xyz="0.6 0 0"')
    with pytest.raises(InputError, match=r"another arm: its elbow is 0\.400 m .* 0\.600 m"):
        folder.active_for(load_robot(profile))
