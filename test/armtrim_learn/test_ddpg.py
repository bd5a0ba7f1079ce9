import numpy as np
import pytest
import torch

from armtrim import ArmtrimError, InputError
from armtrim.model.onnx_graph import INPUT_CLIP
from armtrim_learn.rl.checkpoint import Checkpoint
from armtrim_learn.rl.ddpg import Learner, ReplayBuffer, Transition

torch.set_num_threads(1)


class Echo:
    """The cost is how far the action before last was from what its observation asked for."""

    count = 64
    bound = np.array([4.0, 0.4])
    actor_columns = np.array([[0, 2], [1, 2]])

    def __init__(self, failing=False):
        self._random, self._failing = np.random.default_rng(0), failing
        self._seen, self._missed = self._random.normal(size=(64, 3)), np.zeros((64, 2))

    @staticmethod
    def wanted(seen):
        return np.column_stack([np.abs(seen[:, 0]) - seen[:, 2] / 2, 0.1 * np.tanh(3 * seen[:, 1])])

    def observe(self):
        return self._seen

    def privileged_state(self):
        return self._missed[..., None]

    def step(self, action):
        cost, self._missed = np.abs(self._missed), action - self.wanted(self._seen)
        self._seen = self._random.normal(size=(64, 3))
        ended = self._failing | (self._random.random(64) < 0.02)
        return cost, ended, ended & self._failing


SEEN = np.random.default_rng(1).normal(size=(200, 3))


@pytest.mark.parametrize("twin_critics", [False, True], ids=["DDPG", "TD3"])
def test_it_learns_an_action_whose_reward_comes_late(twin_critics):
    learner = Learner(Echo(), 0, twin_critics)
    for step in range(300):
        learner.step(step / 300)
    wanted = Echo.wanted(SEEN)
    left = learner.weights().residual(SEEN) - wanted
    # Seeds leave 0.15 to 0.25, and rounding acts as one. The best constant leaves 0.5 and 1.
    assert (np.square(left).mean(0) < 0.4 * np.square(wanted).mean(0)).all()


def test_the_exported_network_is_the_torch_actor():
    learner = Learner(Echo(), 0)
    for parameter in learner.targets.actor.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    mean, spread, unit = learner.scales
    normalised = np.clip((SEEN - mean) / spread, -INPUT_CLIP, INPUT_CLIP)
    state = torch.tensor(normalised[:, Echo.actor_columns]).transpose(0, 1).float()
    limit = torch.tensor(Echo.bound / unit).float()[:, None, None]
    actions = learner.targets.action(state, limit)[..., 0].T.numpy() * unit
    exported = learner.weights().residual(SEEN)
    np.testing.assert_allclose(exported, actions, atol=1e-4)
    assert np.abs(exported).mean() > 0.05


def test_a_return_stops_at_a_failure_and_never_crosses_a_restart():
    buffer = ReplayBuffer(joints=2, state_size=5)
    ended, failed = torch.zeros(3, 64), torch.zeros(3, 64)
    ended[1, 0] = failed[1, 0] = ended[1, 1] = 1.0
    state, action, reward = torch.zeros(2, 64, 5), torch.zeros(2, 64, 1), -torch.ones(2, 64, 1)
    for age in range(3):
        buffer.add(Transition(state, action, reward, ended[age], failed[age]), state)
    assert len(buffer) == 63
    stored = buffer.at(torch.arange(2))
    np.testing.assert_allclose(stored.reward[0, :, 0], [-1.7, -1.7 - 0.49], atol=1e-6)
    np.testing.assert_allclose(stored.discount[0, :, 0], [0.0, 0.343], atol=1e-6)


def test_an_environment_that_fails_by_itself_is_reported():
    with pytest.raises(ArmtrimError, match="even without a policy"):
        Learner(Echo(failing=True), 0)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    learner, path = Learner(Echo(), 0), tmp_path_factory.mktemp("checkpoint") / "run.npz"
    for _ in range(20):
        learner.step(0.0)
    Checkpoint(path).save(learner, np.ones((2, 4)))
    return learner, path


def test_a_checkpoint_brings_back_networks_and_optimisers(saved):
    learner, other = saved[0], Learner(Echo(), 1)
    assert Checkpoint(saved[1]).restore(other, 4).shape == (2, 4)
    assert other.updates == learner.updates > 0
    batch = learner.buffer.sample()
    for each in (learner, other):
        each.update(batch, 0.5)
    for name, tensor in learner.networks.state_dict().items():
        assert torch.equal(tensor, other.networks.state_dict()[name])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format": 2}, "not a checkpoint of format 1"),
        ({"unit": np.ones(3)}, r"no 'unit' of the shape \(2,\)"),
        ({"mean": np.full(3, np.nan)}, "not finite"),
        ({"curve": np.array([{"a": 1}])}, "is damaged: Object arrays"),
        (None, "is damaged"),
    ],
)
def test_a_bad_checkpoint_is_refused_and_never_unpickled(saved, tmp_path, change, cause):
    path = tmp_path / "run.npz"
    if change:
        np.savez(path, **{**np.load(saved[1]), **change})
    else:
        path.write_bytes(saved[1].read_bytes()[:5000])
    with pytest.raises(InputError, match=f"{cause}.*--no-resume"):
        Checkpoint(path).restore(Learner(Echo(), 0), 4)
