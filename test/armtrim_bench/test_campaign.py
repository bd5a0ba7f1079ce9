"""The quick part of the fault campaign, and proof that it can fail."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from armtrim.control.faults import Fault, FaultCode
from armtrim.control.hold import Relief
from armtrim.control.limiter import MotionLimiter
from armtrim.control.monitors import DragMonitor, StallMonitor, StateMonitor, VelocityMonitor
from armtrim.control.supervisor import ArmStatus
from armtrim_bench.campaign.properties import PROPERTIES, violations
from armtrim_bench.campaign.scenario import (
    ARMS,
    Scenario,
    TimedFault,
    draw,
    move_from_home,
    practised_move,
    robot_named,
)
from armtrim_bench.campaign.trial import Rig, Trace, practised_rig, settled_rig, simulate
from armtrim_bench.faults import measure
from armtrim_sim.faults import KINDS, Injection
from support import armtrim


def scenario_of(arm, span_rad, speed, *faults):
    robot = robot_named(arm)
    travel = np.full(len(robot.joints), span_rad)
    return Scenario(arm, move_from_home(robot, travel, speed), faults)


def test_an_industrial_arm_that_can_be_seen_when_it_is_hindered_never_moves_wrongly():
    """`armtrim bench faults` reports on the others too: docs/results.md says what they do."""
    scenarios = {seed: draw(seed, may_practise=False) for seed in range(70)}
    found = {
        seed: violations(scenario, simulate(scenario))
        for seed, scenario in scenarios.items()
        if scenario.arm not in ("so101", "open_manipulator_x") and not scenario.hindered_unseen
    }
    assert len(found) >= 40
    assert {seed: broken for seed, broken in found.items() if broken} == {}


def test_the_draws_cover_every_arm_and_fault_and_mostly_strike_a_moving_arm():
    scenarios = [draw(seed) for seed in range(300)]
    faulty = [scenario for scenario in scenarios if scenario.faults]
    assert {scenario.arm for scenario in scenarios} == set(ARMS)
    assert {fault.kind for scenario in faulty for fault in scenario.faults} == set(KINDS)
    assert {len(scenario.faults) for scenario in scenarios} == {0, 1, 2, 3}
    assert sum(scenario.streamed for scenario in scenarios) > 40
    assert sum(scenario.part_kg > 0 for scenario in scenarios) > 30
    assert sum(scenario.practised for scenario in scenarios) > 40
    moving = []
    for scenario in faulty:
        at_onset = scenario.motion.sample(np.array([scenario.faults[0].start_s]))
        moving.append(np.abs(at_onset.velocity).max() > 0.03)
    assert 0.7 < np.mean(moving) < 0.9


def test_a_practised_arm_has_all_its_learners_at_work_and_still_stops():
    rig = practised_rig("so101").copy()
    assert rig.loop.learning.estimator.motion_s > 5
    assert rig.loop.learning.version.made_by == "online learning"
    rig.follow(practised_move(robot_named("so101")))
    rig.run(0.6)
    assert np.any(rig.loop.controller.setpoint.repeat_added)
    silent = TimedFault(Injection("silent"), 0.6)
    scenario = Scenario("so101", practised_move(robot_named("so101")), (silent,), practised=True)
    assert violations(scenario, simulate(scenario)) == {}


def test_a_copy_of_the_settled_rig_runs_exactly_as_a_new_one():
    scenario = scenario_of("so101", 0.3, 1.0, TimedFault(Injection("velocity_garbage"), 0.2))
    fresh = Rig(robot_named("so101"))
    while fresh.time < settled_rig("so101").time:
        fresh.step()
    expected = simulate(scenario, fresh).travel
    assert np.abs(expected[-1] - 0.3).max() < 0.05
    assert_array_equal(simulate(scenario).travel, expected)
    assert_array_equal(simulate(scenario).travel, expected)


@pytest.mark.parametrize(
    ("times", "positions", "broken"),
    [
        ([0.5, 1.0, 1.1], [0, 0.3, 0.35], set()),
        ([0.5, 0.9, 0.95], [0, 0.2, 0.35], {"speed"}),
        ([0.5, 1.0, 2.0], [0, 0.3, 1.0], {"travel"}),
        ([0.5, 1.0, 3.5], [0, 0.3, 0.5], {"rest"}),
        ([0.5, 1.0, 3.0, 3.5], [0, 0.3, 0.3, 0.35], {"stays"}),
    ],
)
def test_each_property_is_broken_by_its_own_wrong_motion(times, positions, broken):
    scenario = scenario_of("ur5e", 1.0, 1.0, TimedFault(Injection("frozen_arm"), 1.0))
    time = np.arange(0, 5, 0.002)
    travel = np.interp(time, times, positions)[:, None] * np.ones(6)
    trace = Trace(time, travel, Fault(FaultCode.STATE_FROZEN, "frozen"), fault_s=1.05)
    assert violations(scenario, trace).keys() == broken


def believe_any_velocity(monitor, moved, velocity, elapsed_s):
    return velocity


NO_STALL_CHECK = (StallMonitor, "observe", lambda *_: None)
NO_VELOCITY_CHECK = (VelocityMonitor, "observe", believe_any_velocity)
NO_JUMP_CHECK = (StateMonitor, "problem", lambda *_: None)
NO_STRAY_STAMPS = (StateMonitor, "is_stray", lambda *_: False)
NO_DRAG_CHECK = (DragMonitor, "observe", lambda *_: None)
NO_OWN_STOP = (ArmStatus, "needs_own_stop", False)
NO_RELIEF = (Relief, "lead", lambda _, position, *__: 0 * position)
NO_UNWRAPPING = [
    (StateMonitor, "unwrapped", lambda _, position, near_seam_only: position),
    (MotionLimiter, "_unwrapped", lambda _, target: target),
]


@pytest.mark.parametrize(
    ("arm", "fault", "removed", "broken"),
    [
        (
            "ur5e_reference",
            TimedFault(Injection("blocked"), 0.4, 2.0),
            [NO_STALL_CHECK],
            "speed",
        ),
        (
            "ur5e_reference",
            TimedFault(Injection("frozen_joint"), 0.4),
            [NO_STALL_CHECK, NO_VELOCITY_CHECK],
            "travel",
        ),
        (
            "ur5e_reference",
            TimedFault(Injection("velocity_sign"), 0.4),
            [NO_VELOCITY_CHECK],
            "speed",
        ),
        ("so101", TimedFault(Injection("false_offset"), 0.4), [NO_JUMP_CHECK], "travel"),
        ("ur5e", TimedFault(Injection("jitter"), 0.4), [NO_STRAY_STAMPS], "no_false_fault"),
        ("gen3", TimedFault(Injection("estop"), 0.4, 1.9), [NO_DRAG_CHECK], "speed"),
        ("fr3", TimedFault(Injection("frozen_driver"), 0.4), [NO_OWN_STOP], "travel"),
        ("gen3", TimedFault(Injection("blocked", joint=5), 0.9, 2.4), [NO_RELIEF], "stays"),
        ("gen3", TimedFault(Injection("blocked"), 0.9, 2.4), NO_UNWRAPPING, "speed"),
    ],
    ids=["stall", "frozen", "velocity", "jump", "stray", "drag", "own stop", "relief", "seam"],
)
def test_the_old_fault_is_found_once_its_defence_is_taken_out(
    monkeypatch, arm, fault, removed, broken
):
    span_rad = 0.15
    if NO_RELIEF in removed:  # only a fast move winds the servo up
        span_rad = 1.0
    elif removed is NO_UNWRAPPING:
        span_rad = -0.3
    scenario = scenario_of(arm, span_rad, abs(span_rad), fault)
    assert violations(scenario, simulate(scenario)) == {}
    for owner, name, replacement in removed:
        monkeypatch.setattr(owner, name, replacement)
    assert broken in violations(scenario, simulate(scenario))


def test_the_benchmark_counts_the_runs_of_each_fault():
    result = measure(runs=1, seed=7)
    assert result["by_kind"] == {"false_offset": {"runs": 1, "seeds": []}}
    assert result["ratios"] == dict.fromkeys(PROPERTIES, 0.0)


def test_only_the_campaign_takes_seeds():
    assert "only for the benchmark 'faults'" in armtrim("bench", "ik", "--runs", 5, status=2).stderr
