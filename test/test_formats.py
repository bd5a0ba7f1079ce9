"""Every later release must open the samples in test/formats, and refuse a format after its own.

Release 0.1 wrote them, but for the YAML that only users write. Never change one: a new format gets
a new sample beside the old.
"""

import io
import os
import shutil
import zipfile
from dataclasses import fields
from pathlib import Path

import numpy as np
import onnx
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, Loop, load_robot
from armtrim.estimation.wear import History
from armtrim.force.policy import load_force_policy
from armtrim.logs.column_map import read_column_map
from armtrim.logs.read import read_log
from armtrim.model.bench_actuator import read_actuator
from armtrim.model.policy import Policy
from armtrim.model.version import decode
from armtrim.registry.bundle import unpack
from armtrim.registry.store import ModelStore
from armtrim.replay.compare import read_stored
from armtrim_elastic import Frame, load_scene
from armtrim_learn.rl.train import Settings, TrainingRun
from armtrim_motion import DistanceMap
from armtrim_motion.mapping.cameras import read_config
from armtrim_motion.mapping.esdf import unpack_field
from armtrim_motion.whole_body.keypoints import read_mapping
from policies import shrink_training

SAMPLES = Path(__file__).with_name("formats")
JOINTS = ("shoulder", "elbow")
VERSION = "model/versions/0001"


def check_profile(folder):
    robot = load_robot(folder / "robot.yaml")
    assert (robot.joints, robot.profile.rate_hz) == (JOINTS, 200)
    assert robot.profile.gains.kp == (544, 425)


def check_column_map(folder):
    found = read_column_map(folder / "columns.yaml")
    assert_allclose(found.position.convert("position", np.array([[180.0, 0]])), [[np.pi, 0]])
    assert (found.effort.columns, found.effort.scale) == (("4", "5"), (10, 8.5))


def check_model(folder):
    model, robot = ModelStore(folder / "model"), load_robot(folder / "robot.yaml")
    version = model.active_for(robot)
    assert (version.arm, model.versions.origin(1).sources[0].name) == ("simulated", "motion.csv")
    assert version.physics.actuators.coefficients[1, 0] == pytest.approx(8.465807)
    assert Loop(robot, folder / "model").step(0.0, np.zeros(2), np.zeros(2))[0] < -15


def check_policy(folder):
    policy = Policy((folder / VERSION / "policy.onnx").read_bytes(), JOINTS)
    assert (policy.purpose.kind, policy.purpose.fingerprint["elbow"]) == ("feedforward", 0.4)


def check_history(folder):
    history = History.load(folder / "model" / "history.csv")
    assert history.time.tolist() == [1.7e9, 1.7e9 + 86400]
    assert history.column("elbow.friction_nm").tolist() == [8.0, 8.5]


def check_checkpoint(folder):
    robot, model = load_robot(folder / "robot.yaml"), ModelStore(folder / "model")
    run = TrainingRun(robot, model.active(), Settings(steps=16), folder / "checkpoint.npz")
    assert (run.done, run.curve[-1].rms_rad) == pytest.approx((0.5, 0.00127342), rel=1e-5)


def check_force_policy(folder):
    network = load_force_policy(folder / "force.onnx", load_robot(folder / "force.yaml"))
    assert_allclose(network.residual(np.ones((1, 9))), [[-3.64906]], atol=1e-4)


def check_replay(folder):
    stored = read_stored(folder / "replay.csv")
    assert (stored.joints, len(stored.stamps)) == (JOINTS, 40)
    assert stored.signals["command"][0].tolist() == [-11.9612507, -20.4654869]


def check_actuator(folder):
    actuator = read_actuator(folder / "actuator.json")
    assert (actuator.torque_constant, actuator.ranges) == (1.2, {"coulomb_nm": (0.05, 0.07)})


def check_map(folder):
    assert_allclose(DistanceMap.load(folder / "map.npz").distance([[0, 0, 0.8]]), 0.2, atol=0.02)


def check_cameras(folder):
    config = read_config(folder / "cameras.yaml", load_robot(folder / "robot.urdf"))
    assert ([camera.link for camera in config.cameras], config.voxel_m) == ([None, "fore"], 0.04)


def check_mapping(folder):
    wrist = read_mapping(folder / "mapping.yaml")[0].keypoints["right_wrist"]
    assert (wrist.source, wrist.weight) == ("RWrist", 2)


def check_soft_scene(folder):
    scene = load_scene(folder / "soft_scene.yaml")
    assert (scene.steps, scene.segments) == (2, ("post.1", "post.2"))


def check_candidate(folder):
    bundle = unpack((folder / "candidate.zip").read_bytes())
    assert (bundle.manifest.effective_s, decode(bundle.files, "it").joints) == (12.5, JOINTS)


def check_field(folder):
    stamp_s, field = unpack_field((folder / "field.bin").read_bytes())
    assert stamp_s == 12.5
    assert_allclose(np.median(field.surface()[:, 2]), 1.0, atol=0.04)


def replacing(old, new):
    return lambda content: content.replace(old, new)


def later_onnx(content):
    model = onnx.load_from_string(content)
    for entry in model.metadata_props:
        entry.value = "3" if entry.key == "format" else entry.value
        entry.value = entry.value.replace('"format":1', '"format":2,"new":0')
    return model.SerializeToString()


def later_npz(content):
    np.savez(out := io.BytesIO(), **{**np.load(io.BytesIO(content)), "format": 2})
    return out.getvalue()


def later_zip(content):
    with (
        zipfile.ZipFile(io.BytesIO(content)) as old,
        zipfile.ZipFile(out := io.BytesIO(), "w") as z,
    ):
        for name in old.namelist():
            z.writestr(name, old.read(name).replace(b'"format":1', b'"format":2'))
    return out.getvalue()


# A later format is likely to have new keys, which must not be taken for the cause.
YAML = replacing(b"format: 1", b"new: 0\nformat: 2")
JSON = replacing(b'"format": 1', b'"new": 0, "format": 2')
FORMATS = [
    ("robot.yaml", check_profile, YAML),
    ("columns.yaml", check_column_map, YAML),
    ("model/model.json", check_model, JSON),
    (f"{VERSION}/version.json", check_model, replacing(b'"format": 1', b'"new": 0, "format": 3')),
    (f"{VERSION}/origin.json", check_model, JSON),
    (f"{VERSION}/policy.onnx", check_policy, later_onnx),
    ("model/history.csv", check_history, replacing(b".000,1,", b".000,2,")),
    ("checkpoint.npz", check_checkpoint, later_npz),
    ("force.onnx", check_force_policy, later_onnx),
    ("replay.csv", check_replay, lambda x: x.replace(b"\n", b",2\n").replace(b",2", b",format", 1)),
    ("actuator.json", check_actuator, JSON),
    ("map.npz", check_map, later_npz),
    ("cameras.yaml", check_cameras, YAML),
    ("mapping.yaml", check_mapping, YAML),
    ("soft_scene.yaml", check_soft_scene, YAML),
    ("candidate.zip", check_candidate, later_zip),
    ("field.bin", check_field, lambda content: b"\2" + content[1:]),
]


@pytest.mark.parametrize(("name", "check", "later"), FORMATS, ids=[row[0] for row in FORMATS])
def test_a_sample_opens_and_a_later_format_is_refused(name, check, later, tmp_path, monkeypatch):
    shrink_training(monkeypatch)
    check(folder := shutil.copytree(SAMPLES, tmp_path / "samples"))
    (folder / name).write_bytes(later((SAMPLES / name).read_bytes()))
    with pytest.raises(InputError, match=r"format [12]|a later release"):
        check(folder)


SPOILS = {
    "empty": lambda content: b"",
    **{f"cut to {n} %": lambda x, n=n: x[: len(x) * n // 100] for n in (1, 20, 45, 85)},
    "zeros": lambda content: bytes(len(content)),
    "zeros at the end": lambda content: content + bytes(500),
    "BOM": lambda content: b"\xef\xbb\xbf" + content,
    "UTF-16": lambda content: content.decode("latin-1").encode("utf-16"),
    "CRLF": replacing(b"\n", b"\r\n"),
    "deep": lambda content: b"[" * 100_000,
    "a long number": lambda content: b'{"format": ' + b"9" * 5000 + b"}",
    "half a character": replacing(b"{", b'{"\\ud800": 1, '),
}
OF_THE_CORE = ("model/", "force.onnx", "replay.csv", "actuator.json", "candidate.zip")
SPOILT = {name: check for name, check, _ in FORMATS if name.startswith(OF_THE_CORE)}


@pytest.mark.parametrize("name", SPOILT)
def test_a_spoilt_sample_gives_the_same_or_is_refused_by_name(name, tmp_path):
    path = (folder := shutil.copytree(SAMPLES, tmp_path / "samples")) / name
    check = check_model if name.startswith(VERSION) else SPOILT[name]
    source, refusals = "the message" if name.endswith("zip") else str(path), {}
    for how, spoil in SPOILS.items():
        path.write_bytes(spoil((SAMPLES / name).read_bytes()))
        try:
            check(folder)
        except InputError as error:
            refusals[how] = str(error)
    assert {"empty", "cut to 45 %", "zeros", "deep"} <= refusals.keys()
    assert all(text.startswith(source) and len(text) < 600 for text in refusals.values()), refusals
    os.truncate(path, 5 << 30 if name == "replay.csv" else 33 << 20)  # sparse
    with pytest.raises(InputError, match="than the limit of"):
        check(folder)


def test_the_log_opens():
    log = read_log(SAMPLES / "log.csv", load_robot(SAMPLES / "robot.yaml"))
    assert (len(log.time), log.simulated) == (40, True)
    assert (log.position[0, 1], log.command[0, 0]) == (-0.237191779, -10.2454032)


def test_a_soft_bodys_frames_keep_their_fields():
    """Only users read them, so what counts is that today's are written under the same names."""
    frames = np.load(SAMPLES / "frames.npz")
    assert (frames["format"], frames["positions"].shape) == (1, (3, 12, 3))
    assert set(frames) <= {"format", "elements", *(field.name for field in fields(Frame))}
