from dataclasses import replace

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from armtrim import InputError, load_robot
from armtrim_learn.gym import TwinEnv, TwinVectorEnv
from support import use_path


@pytest.fixture(scope="module")
def twins():
    return TwinVectorEnv(load_robot("so101"), num_envs=4, kind="reactive", motions=2)


@pytest.mark.filterwarnings("ignore:.*infinity")
def test_it_passes_gymnasiums_own_checks(arm):
    check_env(TwinEnv(arm, motions=1), skip_render_check=True)


def test_every_twin_differs_and_the_clock_truncates(twins):
    first, _ = twins.reset(seed=3)
    assert len(np.unique(twins.environment.twins.joints.coulomb[:, 0])) == 4
    steps = [twins.step(np.zeros((4, 5))) for _ in range(round(4.0 / twins.step_s))]
    seen, _, terminated, truncated, info = steps[-1]
    assert truncated.all()
    assert not terminated.any()
    assert not any(step[3].any() for step in steps[:-1])
    assert not np.array_equal(info["final_obs"][0], seen[0])
    np.testing.assert_array_equal(twins.reset(seed=3)[0], first)


def test_a_broken_limit_ends_that_episode_alone_with_a_penalty():
    robot = load_robot("so101")
    safety = robot.profile.safety.model_copy(update={"max_error_rad": 0.2})
    robot = replace(robot, profile=robot.profile.model_copy(update={"safety": safety}))
    twins = TwinVectorEnv(robot, num_envs=4, kind="reactive", motions=2)
    twins.reset(seed=0)
    push = np.outer([1, 0, 0, 0], np.ones(5))
    for _ in range(20):
        _, reward, terminated, _, _ = twins.step(push)
        if terminated.any():
            break
    assert terminated.tolist() == [True, False, False, False]
    assert reward[0] < -10 < -1 < reward[1:].min()


def test_bad_arguments_are_named(twins, profile):
    with pytest.raises(InputError, match=r"shape \(4, 5\)"):
        twins.step(np.full((4, 5), np.nan))
    with pytest.raises(InputError, match="did you mean 'reactive'"):
        TwinEnv(load_robot(profile), kind="reactiv")
    with pytest.raises(InputError, match="num_envs"):
        TwinVectorEnv(load_robot(profile), num_envs=0)
    with pytest.raises(InputError, match="seed should be"):
        TwinEnv(load_robot(profile), seed=None)
    with pytest.raises(InputError, match="come from load_robot"):
        TwinEnv("so101")
    with pytest.raises(InputError, match="takes velocities"):
        TwinEnv(load_robot(use_path(profile, "kind: velocity")))
