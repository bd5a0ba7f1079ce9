import pytest

from armtrim import InputError, load_robot
from support import edit


@pytest.mark.parametrize(
    ("stated", "acceleration", "jerk", "deceleration"),
    [
        ("", [40, 40], [4000, 4000], [10, 10]),
        ("acceleration: [4, 20], ", [4, 20], [400, 2000], [4, 10]),
        ("deceleration: [5, 60], jerk: [100, 200], ", [40, 60], [100, 200], [5, 60]),
    ],
)
def test_the_rates_of_a_profile_agree(profile, stated, acceleration, jerk, deceleration):
    edit(profile, "limits: {", "limits: {" + stated)
    limits = load_robot(profile).limits
    assert limits.acceleration.tolist() == acceleration
    assert limits.jerk.tolist() == jerk
    assert limits.deceleration.tolist() == deceleration


@pytest.mark.parametrize("key", ["acceleration", "jerk"])
def test_a_rate_needs_a_value_for_each_joint(profile, key):
    edit(profile, "limits: {", f"limits: {{{key}: [1], ")
    with pytest.raises(InputError, match=f"'limits.{key}' has 1 values for 2 joints"):
        load_robot(profile)
