"""Identification beside its rivals, on the same real logs: the tables in docs/.

    pip install figaroh
    python benchmarks/identification.py DATA

DATA holds arms/ and actuators/; the scorer is tools/score_torque.py beside it.
"""

import runpy
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from armtrim import Robot, load_robot
from armtrim.arrays import Array
from armtrim.logs.log import Log, even_segments
from armtrim.logs.read import read_log, write_log
from armtrim.model.bench_actuator import read_actuator
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import new_version, nominal_version
from armtrim.replay.run import predict_effort
from armtrim.robot.load import with_joints
from armtrim.signals import low_pass
from armtrim_learn.actuator.fit import fit_actuator
from armtrim_learn.actuator.initial_guess import guess_from_rig
from armtrim_learn.actuator.logs import Rig, read_bench_log
from armtrim_learn.actuator.optimise import mean_error
from armtrim_learn.identification.identify import identify

CASES = (
    ("ur10e", "train", "test"),
    ("ur10e", "train", "test_other"),
    ("kuka_lwr4", "fast", "slow"),
    ("kuka_lwr4", "slow", "fast"),
    ("panda", "train", "test"),
    ("staubli_tx40", "train", "test"),
)
PROFILE_LINES = {"staubli_tx40": "coupling: {joint_6: {joint_5: 1.0}}"}
SMOOTHING_S = 0.012
Predictor = Callable[[Log], Array]
Regressor = Callable[[Array, Array, Array], Array]


def urdf(robot: Robot, _: Log) -> Predictor:
    return lambda log: predict_effort(robot, nominal_version(robot), log)


def armtrim(robot: Robot, log: Log) -> Predictor:
    version = new_version(robot, identify(robot, [log]).physics, "recorded", "benchmark")
    return lambda log: predict_effort(robot, version, log)


def least_squares(robot: Robot, log: Log) -> Predictor:
    """Inertias, rotor inertia, viscous and Coulomb friction and an offset, with no prior."""

    def regressor(q: Array, v: Array, a: Array) -> Array:
        own = np.stack([v, np.sign(v), a, np.ones_like(v)], axis=-1)
        own = np.einsum("tnk,nm->tnmk", own, np.eye(v.shape[1])).reshape(*v.shape, -1)
        return np.concatenate([RigidBody(robot).regressor(q, v, a), own], axis=-1)

    return linear(robot, log, regressor, lambda rows: list(range(rows.shape[1])))


def figaroh(robot: Robot, log: Log) -> Predictor:
    """FIGAROH's regressor with the same terms, and its QR choice of base parameters."""
    from figaroh.tools.qrdecomposition import get_baseIndex
    from figaroh.tools.regressor import build_regressor_basic

    model, count = RigidBody(robot)._model, len(robot.joints)
    theirs = SimpleNamespace(model=model, data=model.createData())
    options = dict.fromkeys(("has_friction", "has_actuator_inertia", "has_joint_offset"), True)

    def regressor(q: Array, v: Array, a: Array) -> Array:
        rows = build_regressor_basic(theirs, q, v, a, {**options, "act_idxv": list(range(count))})
        return rows.reshape(count, len(q), -1).swapaxes(0, 1)

    return linear(robot, log, regressor, lambda x: list(get_baseIndex(x, [*range(x.shape[1])])))


def linear(robot: Robot, log: Log, regressor: Regressor, base: Callable) -> Predictor:
    """The rivals get armtrim's resampling and filters, so that only the fit differs."""
    rows, targets = [], []
    for part in even_segments(log, robot):
        m = part.motion
        every = slice(round(0.05 / m.step_s), -round(0.05 / m.step_s), round(0.02 / m.step_s))
        table = regressor(m.position, m.velocity, m.acceleration)
        rows.append(low_pass(table, m.step_s, SMOOTHING_S)[every].reshape(-1, table.shape[-1]))
        targets.append(low_pass(part.resampled(log.effort), m.step_s, SMOOTHING_S)[every].ravel())
    matrix = np.concatenate(rows)
    kept = base(matrix)
    values = np.linalg.lstsq(matrix[:, kept], np.concatenate(targets), rcond=1e-9)[0]

    def predict(log: Log) -> Array:
        effort = np.empty_like(log.position)
        for part in even_segments(log, robot):
            m = part.motion
            torque = regressor(m.position, m.velocity, m.acceleration)[..., kept] @ values
            effort[part.rows] = part.at_rows(torque)
        return effort

    return predict


def arms(data: Path, scratch: Path) -> None:
    score = runpy.run_path(str(data.parent / "tools" / "score_torque.py"))["score"]
    methods = {"URDF": urdf, "Least squares": least_squares, "FIGAROH": figaroh, "armtrim": armtrim}
    if find_spec("figaroh"):
        import_module("figaroh.tools.regressor")  # so that loading it is not timed
    else:
        del methods["FIGAROH"]
    print(f"| Arm | Fit, score | {' | '.join(methods)} |\n|{'---|' * (len(methods) + 2)}")
    for name, fitted, scored in CASES:
        folder, profile, cells = data / "arms" / name, scratch / "robot.yaml", []
        profile.write_text(f"urdf: {folder / 'robot.urdf'}\n{PROFILE_LINES.get(name, '')}")
        train, test = (read_log(folder / f"{k}.csv", load_robot(profile)) for k in (fitted, scored))
        robot = with_joints(load_robot(profile), train.joints)
        for method in methods.values():
            start = time.process_time()
            predict = method(robot, train)
            took = f" ({time.process_time() - start:.1f} s)" * (method is not urdf)
            effort = {"effort": predict(replace(test, effort=None))}
            write_log(scratch / "effort.csv", robot.joints, test.time, effort, simulated=False)
            cells.append(f"{score(test.source, scratch / 'effort.csv'):.3f}{took}")
        print(f"| {name} | {fitted}, {scored} | {' | '.join(cells)} |", flush=True)


def servo(folder: Path) -> None:
    train, test = (
        [read_bench_log(path, Rig()) for path in sorted((folder / part).glob("*.json"))]
        for part in ("train", "test")
    )
    start = time.process_time()
    fitted = fit_actuator(train).actuator
    rivals = {
        f"Fitted ({time.process_time() - start:.0f} s)": fitted,
        "Published M1": read_actuator(folder / "published_m1.json"),
        "Guessed": guess_from_rig(train),
    }
    print("\n| STS3032 | Mean absolute error, rad |\n|---|---|")
    for name, actuator in rivals.items():
        print(f"| {name} | {mean_error(actuator, test):.4f} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    recordings = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as temporary:
        arms(recordings, Path(temporary))
    servo(recordings / "actuators" / "sts3032")
