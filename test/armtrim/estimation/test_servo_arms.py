"""A simulated SO-101, which reports no effort."""

from dataclasses import replace

import numpy as np
import pytest

from armtrim import Loop, load_robot
from armtrim.distillation.from_log import adapt_to
from armtrim.model.version import encode, nominal_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.registry.validation import VersionValidator
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import plant_parameters_for
from armtrim_sim.rollout import Rollout, tracking_error


@pytest.fixture(scope="module")
def robot():
    return load_robot("so101")


def run(robot, loop, seed, duration_s):
    motion = random_trajectory(robot, np.random.default_rng(seed), duration_s)
    return Rollout(robot, loop, SimulatedArms(robot, plant_parameters_for(robot))).run(motion)


@pytest.fixture(scope="module")
def practice(robot):
    loop = Loop(robot, adapt=True)
    return loop, run(robot, loop, 0, 32.0)


def outcome(robot, log, version=None):
    return adapt_to(robot, version or nominal_version(robot), [log], "effort", servos=True).outcome


def test_what_it_learns_at_work_is_promoted_and_serves_after_a_restart(robot, practice):
    learning = practice[0].learning
    assert (learning.promotion.promotions, learning.promotion.rollbacks) == (1, 0)
    saved = VersionValidator(robot, nominal_version(robot), True).admit(
        encode(learning.version), "saved"
    )
    frozen, restarted = (run(robot, x, 1, 4.0) for x in (Loop(robot), Loop(robot, saved)))
    assert tracking_error(restarted) < 0.3 * tracking_error(frozen)
    late = practice[1].part(slice(len(practice[1].time) // 3, None))
    assert tracking_error(late) < 0.3 * tracking_error(frozen)


def test_a_log_gives_a_version_once_even_if_its_effort_is_all_zeros(robot, practice):
    log = replace(practice[1], effort=0 * practice[1].position)
    first = outcome(robot, log)
    assert first.evidence["held_out_lead_ratio"] < 0.3
    assert outcome(robot, log, first.candidate).candidate is None


def late(log):
    return (log.time[:, None] > 27) * np.eye(5)[1]


POISONS = {
    "a push": lambda log: {"command": log.command + 0.04 * late(log)},
    "a stuck encoder": lambda log: {"position": np.where(late(log), -0.3, log.position)},
    "degrees": lambda log: {"command": np.degrees(log.command)},
}


@pytest.mark.parametrize("poison", POISONS)
def test_poisoned_positions_are_never_promoted(robot, practice, poison):
    result = outcome(robot, replace(practice[1], **POISONS[poison](practice[1])))
    if result.candidate is None:
        assert "no model explains" in result.reason
    else:  # What was learned before the poison began may stand.
        assert poison != "degrees"
        assert result.effective_s < 27
