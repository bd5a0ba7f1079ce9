import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

from armtrim import InputError, Loop
from armtrim.model.bench_actuator import BenchActuator, read_actuator
from armtrim.reference.trajectory import Trajectory
from armtrim_learn.actuator.fit import fit_actuator
from armtrim_learn.actuator.logs import BenchLog, Rig, read_bench_log
from armtrim_learn.actuator.optimise import mean_error
from armtrim_learn.actuator.simulate import simulate
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import fitted_parameters
from armtrim_sim.rollout import Rollout
from support import armtrim

SERVO = BenchActuator(
    gain=3.0, torque_constant=1.2, resistance_ohm=4.0, rotor_inertia_kgm2=0.01, viscous_nms=0.02
)
RIG = Rig(mass=0.5, length=0.1)
TIME = np.arange(3000) / 500
SWEEP = 0.6 * np.sin(0.8 * TIME**2)
ENTRIES = [{"timestamp": t, "position": 0.0, "goal_position": t} for t in TIME[:4].tolist()]
BAM_LOG = json.dumps({"mass": 0.5, "length": 0.1, "entries": ENTRIES}, indent=1)


def bench(target, rig=RIG):
    return BenchLog(Path("bench"), rig, TIME, TIME, target, 0 * TIME, np.ones_like(TIME))


def test_the_replay_solves_the_equation_of_motion():
    def rates(time, state):
        goal, q, v = state
        volts = 12 * np.clip(3.0 * (goal - q), -1, 1)
        torque = np.clip(1.2 / 4.0 * (volts - 1.2 * v), -0.4, 0.4)
        wanted = np.interp(time - 0.02, TIME, SWEEP)
        return 10 * np.pi * (wanted - goal), v, (torque - 0.02 * v - 0.4903 * np.sin(q)) / 0.015

    exact = solve_ivp(rates, TIME[[0, -1]], [0, 0, 0], t_eval=TIME, rtol=1e-7, atol=1e-9).y[1]
    servo = SERVO.changed(delay_s=0.02, bandwidth_hz=5.0, torque_limit_nm=0.4)
    assert_allclose(simulate(servo, bench(SWEEP)), exact, atol=0.01)


@pytest.mark.parametrize(("encoder", "travel"), [("output", 0.03), ("motor", 0.0)])
def test_only_an_encoder_behind_the_gears_sees_the_link_fall_through_the_gap(encoder, travel):
    stuck = SERVO.changed(coulomb_nm=50.0, backlash_rad=0.06, zero_rad=1.0, encoder=encoder)
    assert simulate(stuck, bench(0 * TIME))[-1] == pytest.approx(-travel, abs=1e-9)


def test_a_fit_recovers_a_known_servo():
    truth = SERVO.changed(coulomb_nm=0.04, delay_s=0.012, backlash_rad=0.02)
    logs = [bench(SWEEP), bench(0.9 * np.sign(np.sin(3 * TIME)), Rig(mass=1.0, length=0.15))]
    found = fit_actuator([replace(log, position=simulate(truth, log)) for log in logs]).actuator
    for name in ("gain", "rotor_inertia_kgm2", "coulomb_nm", "delay_s", "backlash_rad"):
        assert getattr(found, name) == pytest.approx(getattr(truth, name), rel=0.2), name
    assert found.encoder == "output"


def test_the_fitted_sts3032_beats_the_published_one_on_an_unseen_gain(data, tmp_path):
    folder, params = data / "actuators" / "sts3032", tmp_path / "servo.json"
    armtrim("actuator", "fit", *sorted((folder / "train").iterdir()), "--out", params)
    errors = []
    for path in sorted((folder / "test").iterdir()):
        log = json.loads(path.read_text())
        errors.append([entry["position"] for entry in log["entries"]])
        for entry in log["entries"][1:]:
            entry["position"] = None
        (tmp_path / f"{len(errors)}.log.json").write_text(json.dumps(log))
    armtrim(
        "actuator", "simulate", "--params", params, *tmp_path.glob("*.log.json"), "--out", tmp_path
    )
    for index, measured in enumerate(errors):
        replay = np.genfromtxt(tmp_path / f"{index + 1}.log.csv", delimiter=",", names=True)
        errors[index] = np.abs(replay["position"] - measured).mean()
    assert np.mean(errors) < 0.024


def test_the_published_sts3032_replays_about_as_published(data):
    folder = data / "actuators" / "sts3032"
    logs = [read_bench_log(path, Rig()) for path in (folder / "test").iterdir()]
    published = read_actuator(folder / "published_m1.json")
    assert mean_error(published, logs) == pytest.approx(0.0334, rel=0.1)


def test_every_published_file_imports_and_follows_a_target(data):
    paths = sorted((data / "actuators" / "bam_params").glob("*/*.json"))
    assert len(paths) > 30
    for path in paths:
        log = bench(np.ones_like(TIME), Rig(mass=0.05, length=0.1))
        assert simulate(read_actuator(path), log)[-1] == pytest.approx(1, abs=0.2), path


def test_the_emps_axis_has_its_published_figures(data):
    a = fit_actuator([read_bench_log(data / "actuators" / "emps" / "train.csv", Rig())]).actuator
    found = [a.rotor_inertia_kgm2, a.viscous_nms, a.coulomb_nm, a.offset_nm]
    assert_allclose(found, [95.11, 203.50, 20.39, -3.16], rtol=0.02)


def test_the_sts3215s_play_is_measured_and_its_slow_log_is_named(data, tmp_path):
    counts = f"unit: rev, zero: 2048, scale: {1 / 4096}"
    (tmp_path / "map.yaml").write_text(
        f"time: {{columns: timestamp}}\nposition: {{columns: pos (5), {counts}}}\n"
        f"target: {{columns: target pos (5), {counts}}}"
    )
    log = data / "actuators" / "sts3215_backlash.csv"
    options = ("--columns", "map.yaml", "--out", "servo.json", "--json")
    result = json.loads(armtrim("actuator", "fit", log, *options, cwd=tmp_path).stdout)
    play = np.array([result["play"]["loaded_rad"], result["play"]["released_rad"]])
    assert_allclose(play * 4096 / (2 * np.pi), [14.78, 7.03], atol=1)
    assert "too slowly to show: delay_s, bandwidth_hz" in result["warnings"][0]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "t,target_pos,actual_pso\n0,0,0\n", "did you mean 'actual_pso'"),
        ("a.csv", "t,target_pos,actual_pos\n0,2047,2040\n0.01,2047,2041", "counts"),
        ("a.csv", "t,target_pos,actual_pos\n0,0,2040\n0.01,0.1,2041", "position reaches 2041"),
        ("a.json", '{"mass": 1, "length": 1e200, "entries": []}', "'length'"),
        ("a.csv", "t,target_pos,actual_pos\n0,0,0\n10,1,1\n", "should be in seconds"),
        ("a.json", '{"mass": 1,\n"length": ', "a.json:2: is not valid JSON"),
        ("a.json", '{"mass": 1, "length": 1, "entries": [{}, {}]}', "'entries.0.timestamp'"),
    ],
)
def test_a_wrong_bench_log_is_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_bench_log(tmp_path / name, Rig())


@pytest.mark.parametrize(
    ("text", "read"),
    [
        (BAM_LOG, lambda path: read_bench_log(path, Rig()).target.tolist()),
        (SERVO.model_dump_json(indent=1), read_actuator),
    ],
    ids=["log", "parameters"],
)
def test_json_reads_alike_however_it_is_saved_and_never_in_part(tmp_path, text, read):
    (path := tmp_path / "a.json").write_text(text)
    expected = read(path)
    for encoding in ("utf-8-sig", "utf-16"):
        path.write_text(text, encoding, newline="\r\n")
        assert read(path) == expected
    cuts = [text[:length] for length in range(0, len(text), 41)]
    for damaged in (*cuts, "[" * 100_000, f'{{"mass": {"1" * 5000}}}', "\0" * 99):
        path.write_text(damaged)
        with pytest.raises(InputError, match=r"a\.json"):
            read(path)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        ({"actuator": "mx65", "kt": 1}, "did you mean 'mx64'"),
        ({"actuator": "mx64", "kt": "1"}, "'kt' should be a number"),
        ({**SERVO.model_dump(), "coulomb": 1}, "did you mean 'coulomb_nm'"),
        ({**SERVO.model_dump(), "ranges": {"gain": [-1, 1]}}, "'ranges.gain'"),
        ({**SERVO.model_dump(), "format": 2}, "has format 2"),
    ],
)
def test_wrong_parameters_are_refused(tmp_path, document, message):
    (tmp_path / "p.json").write_text(json.dumps(document))
    with pytest.raises(InputError, match=message):
        read_actuator(tmp_path / "p.json")


def test_a_fitted_actuator_drives_the_simulated_arm_within_its_ranges(arm):
    joint = SERVO.changed(rotor_inertia_kgm2=1.5, coulomb_nm=20.0, ranges={"coulomb_nm": (18, 22)})
    drawn = [fitted_parameters(arm, {"elbow": joint}, np.random.default_rng(k)) for k in range(20)]
    coulomb = np.array([figures.coulomb for figures in drawn])
    assert_allclose(coulomb[:, 0], 8.0)
    assert 18 <= coulomb[:, 1].min() < 19 < 21 < coulomb[:, 1].max() <= 22
    figures = fitted_parameters(arm, {"elbow": joint})
    there_and_back = Trajectory.through(np.arange(3.0), np.array([[0, 0], [0, 0.3], [0, 0]]))
    log = Rollout(arm, Loop(arm), SimulatedArms(arm, figures)).run(there_and_back)
    out, back = (log.command[k - 50 : k + 50, 1].mean() for k in (250, 750))
    assert (out - back) / 2 == pytest.approx(20.0, rel=0.15)
