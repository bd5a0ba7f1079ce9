from dataclasses import replace

import numpy as np
import pinocchio as pin
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from armtrim import ArmtrimError, InputError, load_robot
from armtrim.model.dynamics import Physics
from armtrim.model.friction import COULOMB, ROTOR, VISCOUS
from armtrim.model.rigid_body import RigidBody
from armtrim.registry.store import load_version
from armtrim_dynamics import Dynamics, LearnableParameters, Parameters
from armtrim_dynamics.sources import identified
from support import edit
from trees import random_robot, random_state


def is_physical(row):
    body = pin.Inertia.FromDynamicParameters(row.detach().numpy())
    low, middle, high = np.linalg.eigvalsh(body.inertia)
    return body.mass > 0 and low > 0 and low + middle > high * (1 - 1e-6)


def test_learning_starts_from_the_given_parameters(tmp_path):
    dynamics = Dynamics(random_robot(tmp_path), floating=True)
    start = Parameters(dynamics.parameters().inertias, coulomb=torch.tensor([1.0, 0.0, 2.0]))
    found = LearnableParameters(start, dynamics.bodies)()
    torch.testing.assert_close(found.inertias, start.inertias, rtol=1e-12, atol=1e-12)
    assert found.coulomb.equal(start.coulomb)
    assert found.viscous is None


@given(seed=st.integers(0, 1000))
def test_any_step_leaves_an_arm_that_could_exist(ur5e, seed):
    dynamics, generator = Dynamics(ur5e), torch.Generator().manual_seed(seed)
    inertias = torch.randn(6, 10, generator=generator, dtype=torch.float64)
    inertias[:, 0] = inertias[:, 0].abs() + 0.5
    learnable = LearnableParameters(Parameters(inertias, viscous=torch.ones(6)), dynamics.bodies)
    for tensor in learnable.parameters():
        tensor.data += 2 * torch.randn(tensor.shape, generator=generator)
    assert all(map(is_physical, learnable().inertias))
    assert (learnable().viscous > 0).all()


def test_gradients_reach_mass_centre_inertia_and_friction(arm):
    dynamics, ones = Dynamics(arm), torch.ones(2, dtype=torch.float64)
    start = Parameters(
        dynamics.parameters().inertias, rotor_inertia=ones, coulomb=ones, viscous=ones
    )
    learnable, state = LearnableParameters(start, dynamics.bodies), random_state(dynamics)
    leaves = dict(learnable.named_parameters())
    assert len(leaves) == 7

    def acceleration(*values):
        named = dict(zip(leaves, values, strict=True))
        return dynamics.forward(*state, torch.func.functional_call(learnable, named, ()))

    assert torch.autograd.gradcheck(acceleration, tuple(leaves.values()))
    with pytest.raises(ArmtrimError, match="gradient is not finite for link 'fore'"):
        (0 * learnable().inertias[1]).sqrt().sum().backward()


def test_a_payload_weighs_what_the_same_link_in_the_urdf_would(profile):
    urdf = profile.with_name("robot.urdf")
    tool = """<link name="tool"/><joint name="flange" type="fixed"><parent link="fore"/>
      <child link="tool"/><origin xyz="0.3 0.1 0" rpy="0.3 1 -0.4"/></joint></robot>"""
    edit(urdf, "</robot>", tool)
    dynamics = Dynamics(load_robot(urdf))
    load = """<link name="tool"><inertial><origin xyz="0.1 0 0.2"/><mass value="1.5"/>
      <inertia ixx="0.25" ixy="0" ixz="0" iyy="0.5" iyz="0" izz="0.375"/></inertial></link>"""
    edit(urdf, '<link name="tool"/>', load)
    state, share = random_state(dynamics, 2), torch.tensor([1.0, 0.0])
    inertia = share[:, None, None] * torch.tensor([0.25, 0.5, 0.375]).diag()
    loaded = dynamics.with_payload("tool", 1.5 * share, centre=(0.1, 0, 0.2), inertia=inertia)
    expected = [Dynamics(load_robot(urdf)).inverse(*state)[0], dynamics.inverse(*state)[1]]
    torch.testing.assert_close(dynamics.inverse(*state, loaded), torch.stack(expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"link": "base"}, "fixed to the world"),
        ({"mass": "heavy"}, "mass should be numbers"),
        ({"centre": (0, 0)}, r"centre has shape \(2,\)"),
        ({"mass": torch.ones(2), "centre": torch.ones(5, 3)}, "differ in batch size"),
    ],
)
def test_a_wrong_payload_gets_a_message(arm, change, message):
    with pytest.raises(InputError, match=message):
        Dynamics(arm).with_payload(**{"link": "fore", "mass": 1.0} | change)


def test_whole_number_inertias_do_not_round_a_payload(arm):
    loaded = Dynamics(arm).with_payload("fore", 0.5, Parameters(torch.ones(2, 10, dtype=int)))
    assert loaded.inertias[1, 0] == 1.5


@pytest.mark.parametrize("start", [None, "ur5e", Parameters(torch.full((1, 10), torch.nan))])
def test_a_wrong_start_gets_a_message(start):
    with pytest.raises(InputError, match="should be"):
        LearnableParameters(start, ("link",))


def test_a_model_folder_gives_its_inertias_rotors_and_friction(ur5e):
    dynamics, physics = Dynamics(ur5e), load_version(ur5e, "ur5e").physics
    state, terms = random_state(dynamics), physics.actuators.coefficients.T
    q, v, a = (x.numpy() for x in state)
    expected = RigidBody(ur5e, physics.inertias).torque(q, v, a) + terms[ROTOR] * a
    expected += terms[COULOMB] * np.tanh(v / physics.actuators.smoothing_rad_s) + terms[VISCOUS] * v
    assert dynamics.inverse(*state, dynamics.parameters("ur5e")).numpy() == pytest.approx(expected)


def test_an_identified_arm_carries_its_estimated_payload(arm):
    dynamics, physics = Dynamics(arm), replace(Physics.nominal(arm), payload=np.array([2, 0, 0, 0]))
    found = identified(arm, dynamics.tree, physics)
    torch.testing.assert_close(found.inertias, dynamics.with_payload("fore", 2.0).inertias)
