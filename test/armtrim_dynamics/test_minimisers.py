import itertools

import pytest
import torch

from armtrim import InputError
from armtrim_dynamics import newton, newton_cg

both = pytest.mark.parametrize("solve", [newton, newton_cg])


def tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


@both
def test_it_finds_rosenbrocks_minimum_and_the_loss_never_rises(solve):
    found = solve(rosenbrock, tensor(-1.2, 1.0))
    assert found.converged
    torch.testing.assert_close(found.x, tensor(1.0, 1.0), rtol=0, atol=1e-9)
    assert all(after < before for before, after in itertools.pairwise(found.losses))


@both
def test_it_goes_downhill_where_the_hessian_is_negative(solve):
    found = solve(lambda x: x.cos().sum(), tensor(0.1, -0.2), warm_start=0, max_step=1.0)
    assert found.converged
    torch.testing.assert_close(found.x, tensor(torch.pi, -torch.pi))


@pytest.mark.parametrize("start", [(0.0, 0.0), (1.0, 0.0)])
def test_it_leaves_a_saddle(start):
    found = newton(lambda x: x[0] ** 2 + (x[1] ** 2 - 1) ** 2, tensor(*start))
    assert found.converged
    assert found.loss < 1e-20


@both
def test_it_steps_back_from_where_the_loss_is_undefined(solve):
    found = solve(lambda x: (x - x.log()).sum(), tensor(30.0, 1e-3), warm_start=0)
    torch.testing.assert_close(found.x, tensor(1.0, 1.0))


def test_units_do_not_matter_and_an_unused_unknown_stays():
    found = newton(lambda x: (1e3 * x[0] - 1) ** 2 + (1e-3 * x[1] - 1) ** 2, tensor(0, 0, 7))
    assert found.iterations <= 3
    torch.testing.assert_close(found.x, tensor(1e-3, 1e3, 7))


def test_newton_cg_takes_more_unknowns_than_a_hessian_could_hold():
    target = torch.linspace(-1, 1, 50_000, dtype=torch.float64)

    def loss(x):
        error = x - target
        return (error**2 + error**4).sum() + error.diff().square().sum()

    found = newton_cg(loss, -target)
    assert found.converged
    torch.testing.assert_close(found.x, target, rtol=0, atol=1e-6)


@both
def test_it_says_when_it_has_not_converged(solve):
    assert not solve(rosenbrock, tensor(-1.2, 1.0), iterations=2).converged
    assert not solve(torch.sum, tensor(0.0), iterations=5).converged
    with pytest.raises(InputError, match="finite loss"):
        solve(lambda x: x.log().sum(), tensor(-1.0))


def test_a_minimum_that_has_no_hessian_is_still_returned():
    assert newton(lambda x: (x - 1).norm() ** 2, tensor(3.0, -2.0)).loss < 1e-25
