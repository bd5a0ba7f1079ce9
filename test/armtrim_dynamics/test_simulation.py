from dataclasses import replace
from functools import partial

import numpy as np
import pinocchio as pin
import pytest
import torch
from scipy.integrate import solve_ivp
from scipy.optimize import lsq_linear

from armtrim import ArmtrimError, InputError, load_robot
from armtrim_dynamics import Dynamics, Ground, HardLimits, SoftLimits, rollout
from trees import Oracle, random_robot, random_state

tensor = partial(torch.tensor, dtype=torch.float64)
SLED = """<robot name="sled">
  <link name="hull"><inertial><mass value="3"/>
    <inertia ixx="0.1" ixy="0" ixz="0" iyy="0.1" iyz="0" izz="0.1"/></inertial></link>
  <link name="wheel"><inertial><mass value="1"/>
    <inertia ixx="0.01" ixy="0" ixz="0" iyy="0.01" iyz="0" izz="0.01"/></inertial></link>
  <joint name="spin" type="continuous"><parent link="hull"/><child link="wheel"/>
    <axis xyz="0 0 1"/></joint></robot>"""
FEET = {"hull": [(x, y, 0.0, 0.05) for x in (-0.2, 0.2) for y in (-0.2, 0.2)]}


def coast(dynamics, q, v, step_s, steps, **options):
    return rollout(dynamics, q, v, q.new_zeros(len(q), steps, dynamics.nv), step_s, **options)


@pytest.fixture
def sled(tmp_path):
    (tmp_path / "sled.urdf").write_text(SLED)
    return Dynamics(load_robot(tmp_path / "sled.urdf"), floating=True)


@pytest.mark.parametrize("floating", [False, True])
@pytest.mark.parametrize(("integrator", "order"), [("euler", 1), ("semi_implicit", 1), ("rk4", 4)])
def test_each_integrator_converges_at_its_order(tmp_path, integrator, order, floating):
    robot = random_robot(tmp_path)
    dynamics, oracle = (
        Dynamics(robot, floating=floating),
        Oracle(robot.source, robot.joints, floating),
    )
    q, v, _ = random_state(dynamics, 1)

    def slope(_, state):
        position, velocity = np.split(state, [dynamics.nq])
        rate = velocity
        if floating:
            turn = pin.Quaternion(position[3:7].copy())
            turning = (turn * pin.Quaternion(np.append(velocity[3:6], 0))).coeffs() / 2
            position = np.concatenate([position[:3], turn.normalized().coeffs(), position[7:]])
            rate = np.concatenate([turn.normalized() * velocity[:3], turning, velocity[6:]])
        found = oracle.at(position, velocity, 0 * velocity, [])
        return np.append(rate, -np.linalg.solve(found["mass_matrix"], found["inverse"]))

    exact = solve_ivp(slope, (0, 0.2), np.append(q, v), "DOP853", rtol=1e-13, atol=1e-13).y[:, -1]
    ends = [coast(dynamics, q, v, 0.2 / n, n, integrator=integrator) for n in (32, 64)]
    coarse, fine = (np.linalg.norm(torch.cat(end, 2)[0, -1].numpy() - exact) for end in ends)
    assert np.log2(coarse / fine) == pytest.approx(order, abs=0.1)


def test_semi_implicit_euler_keeps_a_swing_that_explicit_euler_feeds(profile):
    profile.write_text("urdf: robot.urdf\njoints: [shoulder]")
    pendulum, start = Dynamics(load_robot(profile)), tensor([[np.pi / 2 + 0.1]])
    swings = {
        name: (coast(pendulum, start, 0 * start, 0.01, 600, integrator=name)[0] - np.pi / 2).max()
        for name in ("euler", "semi_implicit")
    }
    assert swings["semi_implicit"] == pytest.approx(0.1, rel=0.01)
    assert swings["euler"] > 0.15


def test_a_sled_sinks_by_its_weight_and_brakes_by_its_friction(sled):
    friction, rest_m = tensor([[0.2], [0.4]]), 0.05 - 4 * 9.81 / (4 * 1e4)
    q = tensor([[0, 0, rest_m, 0, 0, 0, 1, 0]] * 2)
    v = tensor([[1.2, 1.6, 0, 0, 0, 0, 0]] * 2)
    positions, velocities = coast(sled, q, v, 1e-3, 300, ground=Ground(FEET, friction=friction))
    assert positions[:, -1, 2] == pytest.approx([rest_m] * 2, abs=2e-5)
    speeds = 2 - 9.81 * friction * 0.3
    assert velocities[:, -1, :2] == pytest.approx(speeds * tensor([0.6, 0.8]), rel=0.01)


def test_a_sliding_ball_rolls_on_with_its_angular_momentum(sled):
    q, v = tensor([[0, 0, 0.196, 0, 0, 0, 1, 0]]), tensor([[1, 0, 0, 0, 0, 0, 0]])
    _, velocities = coast(sled, q, v, 5e-4, 400, ground=Ground({"hull": [(0, 0, 0, 0.2)]}))
    assert velocities[0, -1, 4] == pytest.approx(4 * 0.2 / (4 * 0.2**2 + 0.11), rel=0.01)


def test_soft_limits_give_way_by_the_load_over_their_stiffness(arm):
    dynamics, q, push = Dynamics(arm), tensor([[3.0, -3.0]]), tensor([[20.0, -10.0]])
    control, limits = lambda _, q, v: push + dynamics.gravity(q), SoftLimits(dissipation_s_rad=3.0)
    positions, _ = rollout(dynamics, q, 0 * q, control, 2e-3, steps=400, limits=limits)
    assert positions[0, -1] == pytest.approx([3.02, -3.01], abs=1e-4)


def test_hard_limits_find_the_nearest_allowed_pose_in_kinetic_energy(ur5e):
    dynamics, lower, upper = Dynamics(ur5e), ur5e.limits.lower, ur5e.limits.upper
    random, parameters = np.random.default_rng(0), dynamics.parameters("ur5e")
    q = tensor(np.where(random.random((8, 6)) < 0.5, lower + 0.002, upper - 0.002))
    run = partial(coast, dynamics, q, random_state(dynamics, 8)[1], 0.01, 1, parameters=parameters)
    free, (positions, velocities) = run()[0][:, 1], run(limits=HardLimits(sweeps=60))
    masses = dynamics.mass_matrix(free, parameters)
    for mass, wanted, found in zip(masses, free.numpy(), positions[:, 1], strict=True):
        root = np.linalg.cholesky(mass.numpy()).T
        nearest = lsq_linear(root, root @ wanted, (lower, upper), "bvls").x
        assert found.numpy() == pytest.approx(nearest, abs=1e-8)
    assert (positions[:, 1] - free).abs().max() > 0.005
    torch.testing.assert_close(velocities[:, 1], (positions[:, 1] - q) / 0.01)


def test_a_start_beyond_a_hard_limit_is_moved_back_and_not_thrown(arm):
    q = tensor([[0.0, 3.1]])
    positions, velocities = coast(Dynamics(arm), q, 0 * q, 1e-3, 3, limits=HardLimits())
    assert positions[0, 1:, 1] == pytest.approx([3.0] * 3, abs=1e-3)
    assert velocities.abs().max() < 1


@pytest.mark.parametrize("limits", [SoftLimits(), HardLimits(sweeps=5)])
def test_gradcheck_passes_through_contact_and_limits(arm, limits):
    dynamics = Dynamics(arm)
    inputs = [tensor(x).requires_grad_() for x in ([[0.1, 2.999]], [[0.5, 1.0]], 0.5)]

    def ending(q, v, friction):
        ground = Ground({"fore": [(0, 0, 0, 0.05)]}, height_m=-0.088, friction=friction)
        return torch.cat(coast(dynamics, q, v, 1e-3, 4, ground=ground, limits=limits), 2)[:, -1]

    assert torch.autograd.gradcheck(ending, inputs)
    assert torch.autograd.grad(ending(*inputs).sum(), inputs[2])[0] != 0


def test_checkpoints_keep_less_and_give_the_same_gradient(arm):
    dynamics, gain = Dynamics(arm), tensor(30.0, requires_grad=True)
    q, v, _ = random_state(dynamics)

    def control(step, q, v, integral):
        return -gain * (q + 0.1 * v + integral), integral + 0.01 * q

    def gradient_and_saved(every):
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
            options = {"steps": 50, "memory": 0 * q, "checkpoint_every": every}
            positions, _ = rollout(dynamics, q, v, control, 0.002, **options)
        return torch.autograd.grad(positions.square().sum(), gain)[0].item(), len(saved)

    (whole, all_saved), (parts, few_saved) = gradient_and_saved(None), gradient_and_saved(12)
    assert parts == pytest.approx(whole, rel=1e-12)
    assert few_saved < all_saved / 10


def test_descent_through_rollouts_recovers_a_payload_and_friction(ur5e):
    """The hidden arm is Pinocchio's, integrated by SciPy and read through noisy encoders."""
    dynamics, random, step_s, steps = Dynamics(ur5e), np.random.default_rng(0), 0.005, 30
    rotor, coulomb, viscous = np.repeat([[1.9, 0.21], [8.0, 2.2], [12.0, 2.8]], 3, axis=1)
    model, tool = (
        pin.buildModelFromUrdf(str(ur5e.source.parents[1] / "urdf/ur5e.urdf")),
        dynamics.bodies[-1],
    )
    model.inertias[6] += pin.Inertia(1.5, np.array([0, 0, 0.1]), np.zeros((3, 3)))
    model.armature, data = rotor, model.createData()
    q, v, push = random_state(dynamics, 16)
    torque, times = dynamics.gravity(q) + push * tensor(coulomb), step_s * np.arange(steps + 1)

    def measured(start, tau):
        def slope(_, x):
            friction = coulomb * np.tanh(x[6:] / 0.1) + viscous * x[6:]
            return np.append(x[6:], pin.aba(model, data, x[:6], x[6:], tau - friction))

        path = solve_ivp(slope, times[[0, -1]], start, t_eval=times, rtol=1e-8, atol=1e-8).y[:6].T
        return path + random.normal(0, 1e-4, path.shape)

    log = tensor(np.array(list(map(measured, torch.cat([q, v], 1).numpy(), torque.numpy()))))
    truth = tensor([1.5, *coulomb, *viscous])
    exponent = (truth * tensor(random.choice([0.5, 1.6], 13))).log().requires_grad_()
    known = replace(dynamics.parameters(), rotor_inertia=tensor(rotor), smoothing_rad_s=0.1)
    optimiser = torch.optim.LBFGS([exponent], max_iter=90, line_search_fn="strong_wolfe")

    def loss():
        optimiser.zero_grad()
        mass, dry, wet = exponent.exp().split([1, 6, 6])
        guess = dynamics.with_payload(
            tool, mass, replace(known, coulomb=dry, viscous=wet), centre=(0, 0, 0.1)
        )
        held = torque[:, None].expand(-1, steps, -1)
        positions, _ = rollout(dynamics, q, v, held, step_s, integrator="rk4", parameters=guess)
        (error := (positions - log).square().mean().log()).backward()
        return error

    optimiser.step(loss)
    assert (exponent.detach().exp() / truth - 1).abs().max() < 0.02


@pytest.mark.parametrize("every", [None, 4])
def test_a_nan_gradient_names_its_step(arm, every):
    dynamics = Dynamics(arm)
    q, v, _ = (x.requires_grad_() for x in random_state(dynamics))

    def control(step, q, v):
        return (q * tensor([0.0, float(step != 6)])).square().add(tensor([1.0, 0.0])).sqrt()

    positions, _ = rollout(dynamics, q, v, control, 0.01, steps=10, checkpoint_every=every)
    with pytest.raises(ArmtrimError, match=r"not finite at step 6, in sample 0, for link 'fore'"):
        positions.sum().backward()


def test_a_ground_needs_a_number_for_its_height():
    with pytest.raises(InputError, match="height_m should be a number"):
        Ground(FEET, height_m="low")


def test_a_nan_state_names_its_step(arm):
    torque, rest = torch.zeros(3, 9, 2), torch.zeros(3, 2)
    torque[2, 4] = torch.nan
    with pytest.raises(ArmtrimError, match="state is not finite at step 5, in sample 2"):
        rollout(Dynamics(arm), rest, rest, torque, 0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"integrator": "rk5"}, "did you mean 'rk4'"),
        ({"step_s": float("nan")}, "step_s should be a positive number"),
        ({"torque": torch.zeros(1, 2)}, r"shape \(batch, steps, 2\)"),
        ({"torque": lambda *_: None}, "steps should be a whole number"),
        ({"torque": lambda *_: torch.zeros(2), "steps": 3}, "the torque at step 0 has shape"),
        ({"torque": lambda *x: x[1], "steps": 3, "memory": 0}, r"return \(torque, memory\)"),
        ({"step_s": torch.ones(2)}, "step_s has shape"),
        ({"checkpoint_every": 0}, "checkpoint_every should be"),
        ({"limits": "hard"}, "SoftLimits or HardLimits"),
        ({"ground": Ground({"fort": [(0, 0, 0, 1)]})}, "did you mean 'fore'"),
        (
            {"ground": Ground({"fore": [(0, 0, 0, 1)]}, friction=torch.ones(3))},
            "friction has shape",
        ),
        ({"limits": SoftLimits(stiffness=torch.ones(3))}, "stiffness has shape"),
    ],
)
def test_a_mistake_gets_a_message(arm, change, message):
    rest = torch.zeros(1, 2)
    with pytest.raises(InputError, match=message):
        rollout(Dynamics(arm), rest, rest, **{"torque": rest[None], "step_s": 0.01} | change)
