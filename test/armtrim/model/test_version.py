"""The samples of `version.json` each hold every optional part of their format.

Release 0.1 wrote version_1.json, and gave the torques and the offsets that are expected of it.
"""

import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from armtrim import InputError, load_robot
from armtrim.estimation.parameters import values_of, with_values
from armtrim.logs.read import read_log
from armtrim.model.repeats_record import decode_repeats, encode_repeats
from armtrim.model.version import POLICY_FILE, RECORD_FILE, decode, encode
from armtrim.replay.run import predict_effort
from armtrim_learn.twin.simulate import simulate_positions
from support import ROOT

SAMPLES = ROOT / "test" / "formats"
ROBOT = load_robot(SAMPLES / "robot.yaml")
# A velocity, an acceleration, a torque and its limit.
STATE = np.array([[0.01, -0.5], [1.0, 2.0], [2.0, -30.0], [150.0, 150.0]])


def files(number):
    return {
        RECORD_FILE: (SAMPLES / f"version_{number}.json").read_bytes(),
        POLICY_FILE: (SAMPLES / "model/versions/0001/policy.onnx").read_bytes(),
    }


@pytest.mark.parametrize("number", [1, 2])
def test_a_sample_opens_whole_and_is_written_again_as_it_was(number):
    assert encode(decode(files(number), "it")) == files(number)


def test_a_model_of_the_first_release_gives_the_same_torques_and_offsets():
    version = decode(files(1), "it")
    effort = predict_effort(ROBOT, version, read_log(SAMPLES / "log.csv", ROBOT))
    expected = [
        [-26.793849091, -21.189343579],
        [-27.815896484, -18.234934321],
        [-29.425312615, -13.762197580],
    ]
    assert_allclose(effort[[5, 20, 35]], expected, rtol=1e-9)
    assert_allclose(version.physics.servos.lead(*STATE), [0.002915625787, -0.05], rtol=1e-9)
    assert (version.twin, version.repeats) == (None, None)


def test_the_second_format_keeps_its_meaning():
    version = decode(files(2), "it")
    # The elbow's offset, term by term: compliance, lag, its second order, deadband, backlash, bias.
    friction = (0.5 + 0.02 * 30) * np.tanh((-0.5 + 0.02 * 2) / (0.004 + 0.01 * 2))
    lag = 0.05 * (-0.5 - 1.5 * (-0.5 + 0.06 * 2) ** 2)
    expected = 8e-4 * -30 + lag + 1e-3 * 2 + 2e-3 * friction - 1e-3 / 2 - 5e-4
    assert version.physics.servos.lead(*STATE)[1] == pytest.approx(expected)
    log = read_log(SAMPLES / "log.csv", ROBOT)
    log = replace(log, command=log.position + 0.02)
    simulated = simulate_positions(ROBOT, version.physics, version.twin, log)
    assert_allclose(simulated[-1], [0.225205, -0.254893], atol=2e-5)
    (move,) = decode_repeats(encode_repeats(version.repeats), 2, "it").moves
    assert (move.number, move.payload_kg) == (3, (0.0, 1.5))
    assert_allclose(move.correction[-1], [0.003, -0.0015], rtol=1e-6)


def test_the_estimates_carry_a_servos_shape():
    plain, shaped = (decode(files(number), "it").physics for number in (1, 2))
    assert_allclose(with_values(plain, values_of(shaped)).servos.shape, shaped.servos.shape)
    assert with_values(shaped, values_of(plain)).servos.shape is None


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("format", 3, "has format 3; this release reads up to format 2"),
        ("twin.joints.elbow.delay_s", -0.1, "elbow.delay_s': should not be negative"),
        ("twin.joints.elbow.max_speed", 0, "elbow.max_speed': should be above zero"),
        ("twin.joints.elbow.rotor", None, "elbow.rotor': is missing"),
        ("twin.joints.elbow.hue", 1, "elbow.hue': is an unknown key"),
        ("twin.joints.elbow", None, "should name the same joints"),
        ("twin.takes", "torque", "does not suit a twin that takes torque"),
        ("twin.fitted_with", [[0]], "should hold 9 values for each joint"),
        ("twin.network.load_scale", [1, 0], "is not a network of 2 joints"),
        ("twin.network.phases.shape", [3, 2], "is not a network of 2 joints"),
        ("twin.network.phases.shape", [2, 10**8], "length does not match its shape"),
        ("twin.network.phases.float32", "é!", "'twin.network.phases'"),
        ("twin.network.phases.float32", "/" * 32, "should be within"),
        ("servos.elbow.shape", None, "either all of the 'servos'"),
        ("servos.elbow.shape.breakaway_rad_s", 0, "should be greater than 0"),
        ("repeats.moves.0.correction.shape", [2, 4], "tables of equal length"),
    ],
)
def test_a_part_that_cannot_be_right_is_refused_by_name(place, value, message):
    document = json.loads(files(2)[RECORD_FILE])
    *parents, key = place.split(".")
    part = document
    for name in parents:
        part = part[int(name) if name.isdecimal() else name]
    if value is None:
        del part[key]
    else:
        part[key] = value
    with pytest.raises(InputError, match=f"it/version.json: .*{message}"):
        decode({**files(2), RECORD_FILE: json.dumps(document).encode()}, "it")
