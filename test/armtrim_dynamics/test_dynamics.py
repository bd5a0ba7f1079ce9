import copy
import pickle
from dataclasses import replace

import numpy as np
import pinocchio as pin
import pytest
import torch

from armtrim import ArmtrimError, InputError, load_robot
from armtrim_dynamics import Dynamics, Parameters
from support import edit
from trees import Oracle, random_robot, random_state, random_urdf

BACKENDS = ("auto", "torch")


def close(actual, expected, tolerance=1e-9):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def assert_matches_pinocchio(urdf, floating=False, backends=BACKENDS):
    robot = load_robot(urdf)
    oracle = Oracle(urdf, robot.joints, floating)
    for backend in backends:
        dynamics = Dynamics(robot, floating=floating, backend=backend)
        (q, v, a), links = random_state(dynamics), dynamics.links[-3:] + dynamics.links[:1]
        rows = [oracle.at(*(x.numpy() for x in row), links) for row in zip(q, v, a, strict=True)]
        expected = {name: np.array([row[name] for row in rows]) for name in rows[0]}
        close(dynamics.inverse(q, v, a), expected["inverse"])
        close(dynamics.forward(q, v, torch.tensor(expected["inverse"] / 2)), expected["forward"])
        close(dynamics.gravity(q), expected["gravity"])
        close(dynamics.coriolis(q, v), expected["coriolis"])
        close(dynamics.mass_matrix(q), expected["mass_matrix"])
        close(dynamics.pose(q, links), expected["pose"])
        close(dynamics.jacobian(q, links), expected["jacobian"])
        order = [oracle.row_of(link) for link in dynamics.bodies]
        close(
            dynamics.regressor(q, v, a).unflatten(2, (-1, 10)), expected["regressor"][:, :, order]
        )


def test_every_vendor_urdf_matches_pinocchio(data):
    urdfs = sorted((data / "descriptions").rglob("*.urdf"))
    assert len(urdfs) >= 14
    for number, urdf in enumerate(urdfs):  # compiling takes three seconds for each
        assert_matches_pinocchio(urdf, backends=["torch"] if number % 5 else BACKENDS)


@pytest.mark.parametrize("floating", [False, True])
@pytest.mark.parametrize(("count", "mimic"), [(2, False), (5, False), (9, False), (8, True)])
def test_random_trees_match_pinocchio(tmp_path, count, mimic, floating):
    urdf = random_urdf(tmp_path / "tree.urdf", count + floating, count, mimic)
    assert_matches_pinocchio(urdf, floating)


@pytest.mark.parametrize("backend", BACKENDS)
def test_float32_is_near_float64_in_the_profiles_order_and_gravity(profile, backend):
    urdf = profile.with_name("robot.urdf")
    q, v, a = random_state(Dynamics(load_robot(urdf)), 19)
    edit(profile, "joints: [shoulder, elbow]", "joints: [elbow, shoulder]\ngravity: [0, 0, 0]")
    plain, swapped = Dynamics(load_robot(urdf)), Dynamics(load_robot(profile), backend=backend)
    state = [x.flip(1).float() for x in (q, v, a)]
    torque = swapped.inverse(*state)
    assert torque.dtype == torch.float32
    close(torque.flip(1), plain.inverse(q, v, a) - plain.gravity(q), 1e-5)
    close(swapped.forward(*state[:2], torque), state[2], 1e-4)


@pytest.mark.parametrize("backend", BACKENDS)
def test_parameters_and_forces_differ_for_each_sample(tmp_path, backend):
    robot = random_robot(tmp_path, 3, 5)
    dynamics = Dynamics(robot, floating=True, backend=backend)
    oracle, (q, v, a) = Oracle(robot.source, robot.joints, True), random_state(dynamics)
    random, count = np.random.default_rng(0), len(robot.joints)
    inertias = dynamics.parameters().inertias * torch.tensor(
        random.uniform(0.5, 2, (5, count + 1, 1))
    )
    rotor, coulomb, viscous = torch.tensor(random.uniform(0, 1, (3, 5, count)))
    parameters = Parameters(
        inertias, rotor_inertia=rotor, coulomb=coulomb, viscous=viscous, smoothing_rad_s=0.5
    )
    wrench = 3 * v[:, :6].flip(1)
    torque = dynamics.inverse(q, v, a, parameters, forces={"link5": wrench})
    for i in range(5):
        for link, row in zip(dynamics.bodies, inertias[i].numpy(), strict=True):
            oracle.model.inertias[oracle.row_of(link) + 1] = pin.Inertia.FromDynamicParameters(row)
        oracle.model.armature = oracle.spread[:, 6:] @ rotor[i].numpy()
        found = oracle.at(q[i].numpy(), v[i].numpy(), a[i].numpy(), ["link5"])
        expected = torch.tensor(found["inverse"] - wrench[i].numpy() @ found["jacobian"][0])
        expected[6:] += coulomb[i] * torch.tanh(2 * v[i, 6:]) + viscous[i] * v[i, 6:]
        close(torque[i], expected)
        close(dynamics.mass_matrix(q, parameters)[i], found["mass_matrix"])
    close(dynamics.forward(q, v, torque, parameters, forces={"link5": wrench}), a)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(("floating", "mimic"), [(False, True), (True, False)])
def test_gradcheck_passes_on_every_operation(tmp_path, backend, floating, mimic):
    robot = random_robot(tmp_path, 1, 4, mimic)
    dynamics, count = Dynamics(robot, floating=floating, backend=backend), len(robot.joints)
    q, v, a = (x.requires_grad_() for x in random_state(dynamics, 2))
    # The inertias are shared by the samples, and the joint terms are not.
    rest = [dynamics.parameters().inertias, v[:, -count:].abs().detach(), q.new_ones(6)]
    rest = [x.requires_grad_() for x in rest]

    def loaded(call):
        def function(q, v, x, inertias, joint, wrench):
            terms = dict.fromkeys(("rotor_inertia", "coulomb", "viscous"), joint)
            parameters = Parameters(inertias, smoothing_rad_s=1.0, **terms)
            return call(q, v, x, parameters, forces={"link4": wrench})

        return function

    for function, inputs in (
        (loaded(dynamics.inverse), (q, v, a, *rest)),
        (loaded(dynamics.forward), (q, v, a, *rest)),
        (lambda q, x, y: dynamics.mass_matrix(q, Parameters(x, rotor_inertia=y)), (q, *rest[:2])),
        (dynamics.coriolis, (q, v)),
        (dynamics.regressor, (q, v, a)),
        (lambda q: dynamics.pose(q, "link4"), (q,)),
        (lambda q: dynamics.jacobian(q, "link4"), (q,)),
    ):
        assert torch.autograd.gradcheck(function, inputs, fast_mode=backend == "torch")


def test_higher_derivatives_and_transforms_work_by_default(arm):
    dynamics = Dynamics(arm)
    q, v, a = (x.requires_grad_() for x in random_state(dynamics, 2))
    checks = {"check_forward_ad": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(dynamics.forward, (q, v, a), **checks)
    assert torch.autograd.gradgradcheck(lambda q: dynamics.inverse(q, q.square(), q), (q,))
    once, again = (
        torch.autograd.grad(dynamics.inverse(q, q.square(), q).sum(), q, create_graph=graph)[0]
        for graph in (False, True)
    )
    close(once, again.detach())
    slope = torch.func.vmap(
        torch.func.jacrev(lambda q, a: dynamics.inverse(q[None], q[None], a[None])[0], 1)
    )
    close(slope(q, a).detach(), dynamics.mass_matrix(q).detach())


def test_it_traces_as_one_graph_and_stays_on_its_device(arm):
    dynamics = Dynamics(arm, floating=False)
    state = random_state(dynamics)
    traced = torch.compile(dynamics.forward, fullgraph=True, backend="eager")
    close(traced(*state), dynamics.forward(*state))
    elsewhere, forces = [x.to("meta") for x in state], {"fore": torch.ones(6)}
    assert dynamics.forward(*elsewhere, dynamics.parameters(), forces=forces).is_meta
    assert dynamics.regressor(*elsewhere).is_meta


@pytest.mark.parametrize("backend", BACKENDS)
def test_autocast_changes_nothing(arm, backend):
    dynamics = Dynamics(arm, backend=backend)
    state = [x.float() for x in random_state(dynamics)]
    with torch.autocast("cpu"):
        found = dynamics.forward(*state)
    assert found.equal(dynamics.forward(*state))


def test_one_made_in_inference_mode_gives_gradients_later(arm):
    with torch.inference_mode():
        dynamics = Dynamics(arm, backend="torch")
    q = random_state(dynamics)[0].requires_grad_()
    assert torch.autograd.gradcheck(dynamics.gravity, (q,))


def test_it_can_be_copied_and_sent_to_another_process(arm):
    dynamics = Dynamics(arm)
    torque = dynamics.inverse(*(state := random_state(dynamics)))
    for twin in (copy.deepcopy(dynamics), pickle.loads(pickle.dumps(dynamics))):
        assert twin.inverse(*state).equal(torque)


GOOD = torch.zeros(3, 2, dtype=torch.float64)
MISTAKES = {
    r"q has shape \(3, 1\), not \(batch, 2\)": lambda d: d.inverse(GOOD[:, :1], GOOD, GOOD),
    r"pass q\[None\]": lambda d: d.gravity(GOOD[0]),
    r"tau has shape \(1, 2\), not \(3, 2\)": lambda d: d.forward(GOOD, GOOD, GOOD[:1]),
    "v is torch.float32, but q is torch.float64": lambda d: d.coriolis(GOOD, GOOD.float()),
    "q is torch.int64": lambda d: d.mass_matrix(GOOD.long()),
    "a should be a torch tensor, not ndarray": lambda d: d.inverse(GOOD, GOOD, GOOD.numpy()),
    "a should be a torch tensor, not NoneType": lambda d: d.regressor(GOOD, GOOD, None),
    "a should be a dense tensor": lambda d: d.inverse(GOOD, GOOD, GOOD.to_sparse()),
    "v is on meta": lambda d: d.inverse(GOOD, GOOD.to("meta"), GOOD),
    "did you mean 'elbow'": lambda d: d.jacobian(GOOD, "elbo"),
    "named by a string": lambda d: d.pose(GOOD, 1),
    "at least one link": lambda d: d.pose(GOOD, []),
    "did you mean 'fore'": lambda d: d.inverse(GOOD, GOOD, GOOD, forces={"for": torch.ones(6)}),
    r"forces\['fore'\] has shape": lambda d: d.forward(GOOD, GOOD, GOOD, forces={"fore": GOOD}),
    "forces should map": lambda d: d.forward(GOOD, GOOD, GOOD, forces=GOOD),
    "should be Parameters": lambda d: d.inverse(GOOD, GOOD, GOOD, GOOD),
    r"not \(2, 10\) or \(3, 2, 10\)": lambda d: d.gravity(GOOD, Parameters(torch.ones(2, 2, 10))),
    "coulomb has shape": lambda d: d.inverse(GOOD, GOOD, GOOD, Parameters(coulomb=GOOD[:, 0])),
    "smoothing_rad_s should be": lambda d: d.forward(
        GOOD, GOOD, GOOD, Parameters(coulomb=GOOD, smoothing_rad_s=torch.tensor(1j))
    ),
    "model should be a folder's path": lambda d: d.parameters(3),
    "unknown backend": lambda d: Dynamics(d.robot, backend="cuda"),
    "should come from load_robot": lambda d: Dynamics("ur5e"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_gets_a_message(arm, message):
    with pytest.raises(InputError, match=message):
        MISTAKES[message](Dynamics(arm))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_weak_mass_matrix_names_its_link(arm, backend):
    dynamics = Dynamics(arm, backend=backend)
    (q, v, tau), inertias = random_state(dynamics), dynamics.parameters().inertias.repeat(5, 1, 1)
    inertias[0, 1] *= 1e-12
    with pytest.warns(RuntimeWarning, match=r"badly conditioned .* link 'fore' \(joint 'elbow'\)"):
        dynamics.forward(q, v, tau, Parameters(inertias))
    spoilt = tau.index_fill(0, torch.tensor(0), torch.nan)
    assert dynamics.forward(q, v, spoilt, Parameters(inertias))[0].isnan().all()
    inertias[3, 1] = 0.0
    with pytest.raises(ArmtrimError, match="sample 3, the mass matrix is singular: link 'fore'"):
        dynamics.forward(q, v, tau, Parameters(inertias))
    cured = replace(Parameters(inertias), rotor_inertia=torch.ones(2))
    q[1, 1] = torch.nan
    assert dynamics.forward(q, v, tau, cured).isfinite().all(1).tolist() == [1, 0, 1, 1, 1]


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("floating", [False, True])
def test_a_urdf_without_masses_is_named_not_divided_by(profile, backend, floating):
    urdf = profile.with_name("robot.urdf")
    urdf.write_text(urdf.read_text().replace("inertial", "unknown"))
    dynamics = Dynamics(load_robot(urdf), floating=floating, backend=backend)
    with pytest.raises(ArmtrimError, match=r"singular: .*link '"):
        dynamics.forward(*random_state(dynamics))
