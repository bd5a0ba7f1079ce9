import numpy as np
import pytest

from armtrim import InputError
from armtrim.arrays import as_floats


def test_an_argument_is_copied_as_floats():
    given = np.array([1.0, 2.0])
    as_floats("the goal", given, count=2, bound=10)[0] = 5
    assert given[0] == 1
    assert as_floats("the goal", [[1, 2]]).dtype == float


@pytest.mark.parametrize(
    "values", [[1], [[1, 2]], "ab", None, [1, [2]], [1, np.nan], [1, -np.inf], [1, 10**400]]
)
def test_a_bad_argument_is_refused_by_name(values):
    with pytest.raises(InputError, match="the goal should be 2 finite numbers"):
        as_floats("the goal", values, count=2, bound=1e6)


def test_infinity_is_allowed_without_a_bound():
    assert as_floats("the stiffness", [np.inf], count=1)[0] == np.inf
