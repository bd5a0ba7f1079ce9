"""Compare identification with its baselines on real logs, and print the manual's tables.

FIGAROH is included if it is installed: pip install figaroh
"""

import argparse
import runpy
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pinocchio as pin

from armtrim import Robot, load_robot
from armtrim.arrays import Array
from armtrim.logs.log import Log, even_segments
from armtrim.logs.read import read_log, write_log
from armtrim.model.bench_actuator import read_actuator
from armtrim.model.rigid_body import RigidBody
from armtrim.model.version import new_version, nominal_version
from armtrim.replay.run import predict_effort
from armtrim.robot.load import with_joints
from armtrim.signals import Motion, low_pass
from armtrim_learn.actuator.fit import fit_actuator
from armtrim_learn.actuator.initial_guess import guess_from_rig
from armtrim_learn.actuator.logs import Rig, read_bench_log
from armtrim_learn.actuator.optimise import mean_error
from armtrim_learn.identification.identify import identify

SMOOTHING_S = 0.012
ROW_SPACING_S = 0.02  # Between the samples that a baseline fits.
EDGE_S = 0.05  # So much is left out at each end of a segment.

Predictor = Callable[[Log], Array]  # It gives the effort along a log's motion, (T, n).
Regressor = Callable[[Motion], Array]  # It gives Y, (T, n, parameters), in effort = Y p.


@dataclass(frozen=True)
class Case:
    """An arm's folder, the logs to fit and to score, and any more that its profile needs."""

    arm: str
    fitted: str
    scored: str
    profile_text: str = ""


CASES = (
    Case("ur10e", "train", "test"),
    Case("ur10e", "train", "test_other"),
    Case("kuka_lwr4", "fast", "slow"),
    Case("kuka_lwr4", "slow", "fast"),
    Case("panda", "train", "test"),
    Case("staubli_tx40", "train", "test", "coupling: {joint_6: {joint_5: 1.0}}"),
)


def main() -> None:
    """Print one table for the arms, and one for a hobby servo."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "data",
        type=Path,
        metavar="DATA",
        help="the folder that holds arms/ and actuators/, with tools/score_torque.py beside it",
    )
    data = parser.parse_args().data.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        print_arm_table(data, Path(scratch))
    print_servo_table(data / "actuators" / "sts3032")


def print_arm_table(data: Path, scratch: Path) -> None:
    """Print each method's score on each arm, with the CPU time of its fit."""
    score = runpy.run_path(str(data.parent / "tools" / "score_torque.py"))["score"]
    methods = {"URDF": use_urdf, "Least squares": fit_least_squares}
    if find_spec("figaroh"):
        import_module("figaroh.tools.regressor")  # Loading it must not be timed.
        methods["FIGAROH"] = fit_figaroh
    methods["armtrim"] = fit_armtrim

    print_heading(["Arm", "Fit, score", *methods])
    profile = scratch / "robot.yaml"
    prediction = scratch / "effort.csv"
    for case in CASES:
        folder = data / "arms" / case.arm
        profile.write_text(f"urdf: {folder / 'robot.urdf'}\n{case.profile_text}")
        robot = load_robot(profile)
        train = read_log(folder / f"{case.fitted}.csv", robot)
        test = read_log(folder / f"{case.scored}.csv", robot)
        robot = with_joints(robot, train.joints)

        cells = [case.arm, f"{case.fitted}, {case.scored}"]
        for fit in methods.values():
            started = time.process_time()
            predict = fit(robot, train)
            cpu_s = time.process_time() - started
            effort = predict(replace(test, effort=None))
            write_log(prediction, robot.joints, test.time, {"effort": effort}, simulated=False)
            cell = f"{score(test.source, prediction):.3f}"
            if fit is not use_urdf:
                cell += f" ({cpu_s:.1f} s)"
            cells.append(cell)
        print_row(cells)


def print_servo_table(folder: Path) -> None:
    """Print the errors of our fit, of the published model and of the first guess, on test logs."""
    train = [read_bench_log(path, Rig()) for path in sorted(folder.glob("train/*.json"))]
    test = [read_bench_log(path, Rig()) for path in sorted(folder.glob("test/*.json"))]
    started = time.process_time()
    fitted = fit_actuator(train).actuator
    cpu_s = time.process_time() - started
    actuators = {
        f"Fitted ({cpu_s:.0f} s)": fitted,
        "Published M1": read_actuator(folder / "published_m1.json"),
        "Guessed": guess_from_rig(train),
    }
    print()
    print_heading(["STS3032", "Mean absolute error, rad"])
    for name, actuator in actuators.items():
        print_row([name, f"{mean_error(actuator, test):.4f}"])


def print_heading(titles: list[str]) -> None:
    """Print the first two lines of a Markdown table."""
    print_row(titles)
    print("|" + "---|" * len(titles))


def print_row(cells: list[str]) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(cells)} |", flush=True)


def use_urdf(robot: Robot, _: Log) -> Predictor:
    """Fit nothing, and predict from the URDF alone."""
    return lambda log: predict_effort(robot, nominal_version(robot), log)


def fit_armtrim(robot: Robot, train: Log) -> Predictor:
    """Fit the model of `armtrim identify`."""
    version = new_version(robot, identify(robot, [train]).physics, "recorded", "benchmark")
    return lambda log: predict_effort(robot, version, log)


def fit_least_squares(robot: Robot, train: Log) -> Predictor:
    """Fit inertias, rotor inertia, viscous and Coulomb friction and an offset, with no prior."""

    def regressor(motion: Motion) -> Array:
        q = motion.position
        v = motion.velocity
        a = motion.acceleration
        samples, joints = v.shape
        terms = np.stack([v, np.sign(v), a, np.ones_like(v)], axis=-1)
        # Each joint's terms get columns of their own, which are zero in the other joints' rows.
        per_joint = np.einsum("tnk,nm->tnmk", terms, np.eye(joints)).reshape(samples, joints, -1)
        return np.concatenate([RigidBody(robot).regressor(q, v, a), per_joint], axis=-1)

    def every_column(matrix: Array) -> list[int]:
        return list(range(matrix.shape[1]))

    return fit_linear(robot, train, regressor, every_column)


def fit_figaroh(robot: Robot, train: Log) -> Predictor:
    """Fit FIGAROH's regressor with the same terms, and its QR choice of base parameters."""
    from figaroh.tools.qrdecomposition import get_baseIndex
    from figaroh.tools.regressor import build_regressor_basic

    # Joints that the logs lack, such as a gripper's, are locked.
    whole = pin.buildModelFromUrdf(str(robot.profile.urdf))
    locked = [whole.getJointId(name) for name in whole.names[1:] if name not in robot.joints]
    model = pin.buildReducedModel(whole, locked, pin.neutral(whole))
    figaroh_robot = SimpleNamespace(model=model, data=model.createData())
    joints = len(robot.joints)
    options = {
        "has_friction": True,
        "has_actuator_inertia": True,
        "has_joint_offset": True,
        "act_idxv": list(range(joints)),
    }

    def regressor(motion: Motion) -> Array:
        rows = build_regressor_basic(
            figaroh_robot, motion.position, motion.velocity, motion.acceleration, options
        )
        return rows.reshape(joints, len(motion.time), -1).swapaxes(0, 1)

    def base_columns(matrix: Array) -> list[int]:
        return list(get_baseIndex(matrix, list(range(matrix.shape[1]))))

    return fit_linear(robot, train, regressor, base_columns)


def fit_linear(
    robot: Robot, train: Log, regressor: Regressor, choose_columns: Callable[[Array], list[int]]
) -> Predictor:
    """Fit the chosen columns of a regressor by least squares.

    It uses armtrim's resampling and filters, so that only the fit differs from armtrim's.
    """
    blocks = []
    efforts = []
    for segment in even_segments(train, robot):
        step_s = segment.motion.step_s
        edge = round(EDGE_S / step_s)
        rows = slice(edge, -edge, round(ROW_SPACING_S / step_s))
        block = low_pass(regressor(segment.motion), step_s, SMOOTHING_S)[rows]
        blocks.append(block.reshape(-1, block.shape[-1]))
        effort = low_pass(segment.resampled(train.effort), step_s, SMOOTHING_S)[rows]
        efforts.append(effort.ravel())
    matrix = np.concatenate(blocks)
    columns = choose_columns(matrix)
    parameters = np.linalg.lstsq(matrix[:, columns], np.concatenate(efforts), rcond=1e-9)[0]

    def predict(log: Log) -> Array:
        predicted = np.empty_like(log.position)
        for segment in even_segments(log, robot):
            torque = regressor(segment.motion)[..., columns] @ parameters
            predicted[segment.rows] = segment.at_rows(torque)
        return predicted

    return predict


if __name__ == "__main__":
    main()
