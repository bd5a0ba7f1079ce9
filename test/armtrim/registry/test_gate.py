from dataclasses import replace

import numpy as np
import pytest

from armtrim.model.dynamics import Physics
from armtrim.model.friction import COULOMB
from armtrim.registry.gate import HeldOutErrors, judge_version


def with_friction(robot, coulomb_nm):
    physics = Physics.nominal(robot)
    physics.actuators.coefficients[:, COULOMB] = coulomb_nm
    return physics


@pytest.mark.parametrize(
    ("candidate", "active", "urdf", "objection"),
    [
        ([1, 1], [1, 1], [9, 9], ""),
        ([1.3, 1.3], [1, 1], [9, 9], "against 1 with the active version"),
        ([1, 1], [9, 9], [0.5, 0.5], "against 0.5 with the URDF"),
        ([0.1, 1.5], [2, 0.2], [9, 9], "error on elbow"),
        ([1, 5], [9, 9], [9, 9], "does not explain the torque of elbow"),
        ([1, np.nan], [9, 9], [9, 9], "not finite"),
    ],
)
def test_held_out_errors_are_judged_in_absolute_terms_and_against_both_rivals(
    arm, candidate, active, urdf, objection
):
    arrays = np.array([candidate, active, urdf, [3, 3]], float)
    result = judge_version(
        arm, with_friction(arm, 5), None, [HeldOutErrors("torque", "N m", *arrays)]
    )
    assert result.passed == (not objection)
    assert objection in result.reason


def test_an_implausible_model_is_refused_unless_a_person_has_accepted_its_like(arm):
    nominal = Physics.nominal(arm)
    heavy = replace(nominal, inertias=20 * nominal.inertias)
    weightless = replace(nominal, inertias=1e-3 * nominal.inertias)
    assert "20 times as heavy" in judge_version(arm, heavy, nominal).reason
    assert "0.001 times as heavy" in judge_version(arm, weightless, nominal).reason
    assert "friction" in judge_version(arm, with_friction(arm, 140), nominal).reason
    assert judge_version(arm, heavy, heavy).passed
    assert judge_version(arm, replace(nominal, payload=np.array([3.0, 0.9, 0, 0])), nominal).passed
