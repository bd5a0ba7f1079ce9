"""The force policy's file, its place in the loop, its reward and its verdict."""

from dataclasses import replace

import numpy as np
import pytest

from armtrim import InputError, Loop, load_robot
from armtrim.force.control import require_force
from armtrim.force.policy import BOUND_N, LAYOUT, encode
from armtrim.model.onnx_graph import Weights
from armtrim.registry.store import load_version
from armtrim_learn.rl.force import Score, rejection_reason
from armtrim_learn.rl.force_environment import Episode, ForceEnvironment, cost
from support import ROOT, edit


@pytest.fixture
def with_policy(ur5e, tmp_path):
    """A profile whose policy always asks for all that it may."""
    inputs, hidden = len(LAYOUT), (np.zeros((4, 4)), np.zeros(4))
    layers = (np.zeros((inputs, 4)), np.zeros(4), *hidden, np.zeros((4, 1)), np.array([9.0]))
    weights = Weights(np.zeros(inputs), np.ones(inputs), *layers, np.array([BOUND_N]))
    (tmp_path / "force.onnx").write_bytes(encode(weights, ur5e))
    (profile := tmp_path / "robot.yaml").write_text(ur5e.source.read_text())
    edit(profile, "../urdf", str(ROOT / "urdf"))
    edit(profile, "  tool: tool0", "  tool: tool0\n  policy: force.onnx")
    return profile


def test_a_policy_fades_in_along_the_pressing_direction(ur5e, with_policy):
    commands = []
    for loop in (Loop(ur5e), Loop(load_robot(with_policy))):
        commands.append([loop.step(0.0, ur5e.home, np.zeros(6))])
        loop.force.start()
        loop.force.press([0, 0, -1])
        for time in 0.002 * np.arange(1, 320):
            loop.force.sense(time, np.zeros(6))
            commands[-1].append(loop.step(time, ur5e.home, np.zeros(6)))
    added = np.linalg.solve(loop.force.tool.at(ur5e.home)[1].T, np.diff(commands, axis=0)[0].T)
    assert added[:, -1] == pytest.approx([0, 0, -BOUND_N, 0, 0, 0], abs=1e-3)
    assert np.abs(np.diff(added)).max() < 0.1


def test_a_policy_that_does_not_fit_is_refused(with_policy):
    with pytest.raises(InputError, match="cannot drive hardware"):
        require_force(load_robot(with_policy), on_hardware=True)
    edit(with_policy, "kd: [104.9", "kd: [50")
    with pytest.raises(
        InputError, match=r"force\.onnx: was trained with other values for the gains"
    ):
        Loop(load_robot(with_policy)).force.start()
    file = with_policy.with_name("force.onnx")
    for content, cause in (
        (file.read_bytes()[:200], "is not an ONNX policy"),
        (load_version(load_robot(with_policy), "ur5e").policy.content, "is not a force policy"),
    ):
        file.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            require_force(load_robot(with_policy))


def test_the_reward_shifts_to_force_on_contact():
    assert cost(10.0, 0.0, in_contact=False) == 0 < cost(0.0, 1.0, in_contact=False)
    assert cost(1.0, 0.0, in_contact=True) == pytest.approx(4 * cost(0.0, 1.0, in_contact=True))


def test_the_environment_shows_what_the_policy_will_see_and_a_fault_ends_an_episode(
    ur5e, monkeypatch
):
    seen = []
    act = Episode.act

    def recording_act(episode, observation):
        seen.append(observation)
        return act(episode, observation)

    monkeypatch.setattr(Episode, "act", recording_act)
    environment = ForceEnvironment(ur5e, load_version(ur5e, "ur5e"), 1, seed=0)
    episode = environment.episodes[0]
    for _ in range(4):
        shown = environment.observe()
        environment.step(np.array([[2.0]]))
        assert (seen.pop() == shown).all()
    assert shown[0, LAYOUT.index("action")] == pytest.approx(2.0, abs=0.01)
    episode.testbed.loop.force.sense(1e3, [np.nan] * 6)
    _, ended, failed = environment.step(np.zeros((1, 1)))
    assert ended.all()
    assert failed.all()
    assert environment.episodes[0] is not episode


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({}, ""),
        ({"rms_n": 0.95}, "it does not cut the force error by 10%"),
        ({"rms_n": np.inf}, "it does not cut the force error by 10%"),
        ({"chatter_nm": 1.4}, "it makes the command chatter"),
        ({"delayed_rms_n": 1.2}, "it does harm with more delay"),
        ({"hard_rms_n": np.inf}, "it does harm on a hard surface"),
    ],
)
def test_a_policy_must_help_and_do_no_harm(change, cause):
    assert rejection_reason(Score(1, 1, 1, 1), replace(Score(0.7, 1, 1, 1), **change)) == cause
    assert "nothing to compare" in rejection_reason(Score(1, 1, np.inf, 1), Score(0.7, 1, 1, 1))
