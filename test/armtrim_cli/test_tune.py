import json
from dataclasses import replace

import numpy as np
import pytest

from armtrim import InputError, Loop, load_robot
from armtrim.model.dynamics import Physics
from armtrim.model.version import new_version
from armtrim.reference.random_motions import random_trajectory
from armtrim.reference.trajectory import Trajectory
from armtrim.registry.store import ModelStore
from armtrim.robot.profile import Gains
from armtrim_cli.profile_text import MARK, with_gains
from armtrim_learn.tuning import tune
from armtrim_sim.arm import SimulatedArms
from armtrim_sim.parameters import reference_parameters
from armtrim_sim.rollout import Rollout, chatter, tracking_error
from support import armtrim, edit

GAINS = Gains(kp=(2000, 1e-5), kd=(30.5, 0), ki=(1e17, 6))
FLOW = "gains: {kp: [1300, 900], kd: [108, 75], ki: [5200, 3600]}\n"
BLOCK = (
    "gains:  # é\n  kp:\n    - 1300  # stiff\n    - 900\n  # damping\n  kd: [108, 75]\n  ki: [1, 2]"
)


def test_tuned_gains_track_better_on_the_mujoco_arm_and_bear_more_delay(ur5e, tmp_path):
    out = tmp_path / "tuned.yaml"
    arguments = ("--robot", "ur5e_reference", "--model", "ur5e", "--out", out, "--iterations", 15)
    result, tuned = json.loads(armtrim("tune", *arguments, "--json").stdout), load_robot(out)
    assert result["after"]["delay_margin_s"] >= 0.005
    assert list(tuned.profile.gains.kp) == result["after"]["gains"]["kp"]
    assert set(ur5e.source.read_text().splitlines()[:2]) < set(out.read_text().splitlines())

    def run(robot, extra_s):
        figures = reference_parameters(robot)
        arm = SimulatedArms(robot, replace(figures, delay_s=figures.delay_s + extra_s))
        rollout = Rollout(robot, Loop(robot, "ur5e"), arm)
        return rollout, rollout.run(random_trajectory(robot, np.random.default_rng(5), 6.0))

    (_, before), (_, after), (late, delayed) = run(ur5e, 0), run(tuned, 0), run(tuned, 0.005)
    assert tracking_error(after) < 0.7 * tracking_error(before)
    assert tracking_error(delayed) < tracking_error(before)
    assert chatter(delayed) < 1.1 * chatter(after)
    rest = late.run(Trajectory.resting(ur5e.home, 4.0))
    assert np.abs(rest.target - rest.position).max() < 0.003  # stick and slip, but no growth


def test_unstable_gains_come_back_stable_once_the_delay_is_known(profile):
    robot, model, out = (
        load_robot(profile),
        profile.with_name("model"),
        profile.with_name("new.yml"),
    )
    ModelStore(model).add(new_version(robot, Physics.nominal(robot), "recorded", "test"))
    arguments = ("tune", "--robot", profile, "--model", model, "--out", out, "--iterations", 2)
    assert "give --delay" in armtrim(*arguments, status=2).stderr
    out.write_text("mine")
    assert "pass --overwrite" in armtrim(*arguments, "--delay", 0.008, status=2).stderr
    assert "also an input" in armtrim(*arguments, "--out", profile, "--overwrite", status=2).stderr
    assert out.read_text() == "mine"
    result = json.loads(armtrim(*arguments, "--delay", 0.008, "--overwrite", "--json").stdout)
    assert result["before"]["delay_margin_s"] == 0
    assert result["after"]["delay_margin_s"] >= 0.005


def test_one_unstable_joint_does_not_soften_the_others(ur5e):
    gains = ur5e.profile.gains
    wild = gains.model_copy(update={"kd": (*gains.kd[:-1], 10 * gains.kd[-1])})
    robot = replace(ur5e, profile=ur5e.profile.model_copy(update={"gains": wild}))
    physics = ModelStore.for_reading("ur5e").active_for(robot).physics
    before, after = tune(robot, physics, 0.005, 1, 0, lambda _: None)
    assert before.delay_margin_s == 0
    assert after.delay_margin_s >= 0.005
    assert np.all(np.divide(after.gains.kp, gains.kp) > 0.8)


@pytest.mark.parametrize("kind", ["position", "velocity"])
def test_an_arm_that_takes_no_torque_is_refused_though_it_has_gains(profile, kind):
    edit(profile, "kind: effort", f"kind: {kind}")
    edit(profile, "allow_effort", "allow_velocity")
    out = profile.with_name("new.yaml")
    done = armtrim("tune", "--robot", profile, "--model", "ur5e", "--out", out, status=2)
    assert f"the arm takes {kind} commands" in done.stderr


def test_the_user_is_told_to_give_a_trajectory_controller_the_gains(profile):
    edit(profile, "kind: effort", "kind: trajectory, interface: effort")
    edit(profile, "/forward_effort_controller/commands", "stock/joint_trajectory")
    robot, model = load_robot(profile), profile.with_name("model")
    ModelStore(model).add(new_version(robot, Physics.nominal(robot), "recorded", "test"))
    arguments = ("--robot", profile, "--model", model, "--out", profile.with_name("new.yaml"))
    done = armtrim("tune", *arguments, "--delay", 0.008, "--iterations", 1)
    assert "stock closes the loop" in done.stdout


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", [FLOW, BLOCK])
def test_only_the_gains_and_the_way_to_the_urdf_change(profile, layout, newline):
    edit(profile, FLOW, layout)
    profile.write_text(profile.read_text(), newline=newline)
    out = profile.parent / "elsewhere" / "tuned.yaml"
    out.parent.mkdir()
    out.write_bytes(with_gains(profile, out, GAINS, "first").encode())
    expected = load_robot(profile).profile.model_copy(
        update={"gains": GAINS, "urdf": "../robot.urdf"}
    )
    assert load_robot(out).profile.model_dump() == expected.model_dump()
    again = with_gains(out, out.with_name("again.yaml"), GAINS, "second")
    assert again == out.read_bytes().decode().replace(f"{MARK}: first", f"{MARK}: second")
    assert again.count("#") == layout.count("#") + 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_profile_in_any_unicode_takes_new_gains(profile, encoding):
    profile.write_text(profile.read_text().replace(FLOW, BLOCK), encoding)
    (out := profile.with_name("new.yaml")).write_text(with_gains(profile, out, GAINS, ""))
    assert load_robot(out).profile.gains == GAINS


def test_a_comment_that_the_copy_would_spoil_is_refused(profile):
    profile.write_text("# Stäubli\n" + profile.read_text(), "latin-1")
    with pytest.raises(InputError, match=r"robot\.yaml:1: .*UTF-8"):
        with_gains(profile, profile.with_name("new.yaml"), GAINS, "")


def test_whatever_loads_takes_new_gains(profile):
    edit(profile, "rate_hz: 500", "rate_hz:\N{NO-BREAK SPACE}500\t# in Hz, ±1")
    profile.write_text(profile.read_text() + "\n---\n")
    (out := profile.with_name("new.yaml")).write_text(with_gains(profile, out, GAINS, ""))
    assert load_robot(out).profile.gains == GAINS


def test_gains_that_share_an_anchor_are_refused(profile):
    edit(profile, "kd: [108, 75], ki: [5200, 3600]", "kd: &both [108, 75], ki: *both")
    with pytest.raises(InputError, match="without YAML anchors"):
        with_gains(profile, profile.with_name("new.yaml"), GAINS, "")
