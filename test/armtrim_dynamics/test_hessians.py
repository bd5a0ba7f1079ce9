import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import linalg, nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from armtrim import ArmtrimError, InputError
from armtrim_dynamics import Dynamics, Ground, hessian, hessian_product, rollout

RANDOM = torch.Generator().manual_seed(0)
X = torch.randn(12, dtype=torch.float64, generator=RANDOM)
W = torch.randn(12, 12, dtype=torch.float64, generator=RANDOM)
EYE = torch.eye(3, dtype=torch.float64)
INDEX = torch.tensor([3, 0, 3, 7])


def square(x):
    return x[:9].reshape(3, 3)


def definite(x):
    return square(x) @ square(x).T + EYE


def filled(x):
    out = torch.zeros(3, 4, dtype=x.dtype)
    out[0, 1], out[1] = x[0] * x[1], x[4:8].sin()
    row = out[2]
    out[2] += x[8:]
    out[:, 0] *= 3
    out[out > 1] = 0.5
    out.T[3].zero_()
    return out * row


def branching(x):
    y = x * 2
    while y.norm() < 50:
        y = y * x.abs().max() if y[0] > 0 else y * (1 + x[1] ** 2)
    return y / 50


def weighted(x):
    with torch.no_grad():
        weights, first = 1 / (1 + x.abs()), x[0]
    return weights * x + x * x.detach() * first + x.data.sum() * x * float(x.detach()[0])


def inner_gradient(x):
    return torch.autograd.grad(x.sin().prod(), x, create_graph=True)[0]


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(x)
        return x.detach() ** 3

    @staticmethod
    def backward(context, gradient):
        return 3 * context.saved_tensors[0] ** 2 * gradient


class ThroughNumpy(Cube):
    @staticmethod
    def backward(context, gradient):
        return torch.tensor(3 * context.saved_tensors[0].detach().numpy() ** 2) * gradient


def module(make, *shape):
    torch.manual_seed(0)
    layer = make().double()
    return lambda x: layer(x.reshape(shape))


ANYWHERE = """abs neg exp expm1 exp2 sin cos tan sinh cosh tanh atan asinh sigmoid erf erfc sinc
    reciprocal square sign floor frac deg2rad nan_to_num i0 relu sum mean prod max min amax median
    var std norm"""
WITHIN_ONE = "log log2 log10 log1p sqrt rsqrt asin acos atanh logit erfinv lgamma digamma"
ACTIVATIONS = """softplus gelu silu mish elu selu celu leaky_relu hardtanh hardswish softsign
    logsigmoid tanhshrink softshrink relu6 glu"""
PAIRS = "atan2 hypot maximum minimum fmax logaddexp remainder fmod copysign div dot outer kron"
MATRICES = "det inv pinv svdvals matrix_exp matrix_norm cond"
LOSSES = "mse_loss l1_loss smooth_l1_loss huber_loss soft_margin_loss"
CASES = {
    **{name: getattr(torch, name) for name in ANYWHERE.split()},
    **{k: lambda x, k=k: getattr(torch, k)(x.sigmoid()) for k in WITHIN_ONE.split()},
    **{name: getattr(F, name) for name in ACTIVATIONS.split()},
    **{k: lambda x, k=k: getattr(torch, k)(x[:6], x[6:]) for k in PAIRS.split()},
    **{k: lambda x, k=k: getattr(linalg, k)(square(x)) for k in MATRICES.split()},
    **{k: lambda x, k=k: getattr(F, k)(x, W[0]) for k in LOSSES.split()},
    "arithmetic": lambda x: (2 - x) / (3 + x[0] ** 2) * x[:, None] - torch.sub(x, x[1], alpha=2),
    "powers": lambda x: x**3 + x**-2 + 2**x + x.abs() ** 2.5 + x.abs() ** x[0],
    "where": lambda x: torch.where(x > 0, x**3, torch.where(x < -1, 2.0, x.cos())) * (x[0] < x),
    "clamp": lambda x: x.clamp(-0.5, 0.7) + x.clamp(min=x[0]) + x.clamp_max(0.1),
    "branching": branching,
    "order": lambda x: x.sort().values * x.cummax(0).values + x.topk(3).values.prod(),
    "axes": lambda x: x.view(3, 4).max(1).values[:, None] * x.view(3, 4).var(0) * x[x.argmin()],
    "norms": lambda x: sum(linalg.norm(x.view(3, 4), p, dim=1) for p in (1, 2, 3, math.inf)),
    "normalize": lambda x: F.normalize(x.view(4, 3)) * F.cosine_similarity(x[:6], x[6:], 0),
    "nuclear": lambda x: linalg.norm(x.view(3, 4), "nuc") + linalg.norm(x.view(4, 3), 2),
    "softmax": lambda x: x.softmax(0) + x.log_softmax(0) * x.logsumexp(0) + x.logcumsumexp(0),
    "scans": lambda x: x.cumsum(0) * x.cumprod(0) + torch.trapezoid(x) + x.diff().sum(),
    "products": lambda x: (W @ x) * (x @ W) + torch.einsum("i,ij,j", x, W, x),
    "batched": lambda x: x.view(2, 2, 3) @ x.view(2, 3, 2) + linalg.cross(x[:3], x[3:6]).sum(),
    "indexing": lambda x: x[INDEX] * x.gather(0, INDEX) * x[x > 0].sum() * x.flip(0).roll(2)[::3],
    "scatter": lambda x: x.index_add(0, INDEX, x[:4] ** 2) * x.scatter(0, INDEX[1:], x[5:8]),
    "joining": lambda x: torch.cat([x, W[0], F.pad(x, (1, 1), value=2.0)]) * sum(x),
    "shapes": lambda x: square(x).tril() @ x[:3].diag() * square(x).trace() + x[:3].repeat(3, 1),
    "diagonals": lambda x: square(x).diag(1).prod(dtype=x.dtype) * square(x).addr(x[:3], x[9:]),
    "masked": lambda x: x.masked_scatter(W[0] > 0, x.square()),
    "in place": filled,
    "factories": lambda x: x * torch.ones_like(x) + x.new_full((12,), 2) * torch.arange(12) * x,
    "types": lambda x: x.to(torch.float64) * x.long() + torch.as_tensor(x) * torch.ones(12),
    "constants": weighted,
    "inner gradient": inner_gradient,
    "vmap": lambda x: torch.vmap(lambda row: row.sin() * row.sum())(x.view(3, 4)),
    "own function": Cube.apply,
    "det 2": lambda x: x.view(3, 2, 2).det(),
    "det 4": lambda x: torch.det(W[:4, :4] + torch.outer(x[:4], x[4:8])),
    "slogdet": lambda x: linalg.slogdet(square(x)).logabsdet + definite(x).logdet(),
    "solve": lambda x: linalg.solve(square(x), x[9:]) + linalg.solve(W[:3, :3], x[:3]),
    "solve right": lambda x: linalg.solve(square(x).T, x[6:].view(2, 3), left=False),
    "triangular": lambda x: linalg.solve_triangular(definite(x), x[9:, None], upper=True),
    "cholesky": lambda x: torch.cholesky_solve(x[9:, None], linalg.cholesky(definite(x))),
    "cholesky inverse": lambda x: torch.cholesky_inverse(definite(x).tril()),
    "old triangular": lambda x: x[9:, None].triangular_solve(definite(x), True, True, True)[0],
    "lu": lambda x: linalg.lu_solve(*linalg.lu_factor(square(x)), x[9:, None]),
    "plu": lambda x: linalg.multi_dot(linalg.lu(square(x))[:2]),
    "lstsq": lambda x: linalg.lstsq(x[:8].view(4, 2), x[8:]).solution,
    "far apart": lambda x: (20 * x).logcumsumexp(0) / 20,
    "distances": lambda x: torch.dist(x[:6], x[6:]) * F.pairwise_distance(*x.view(2, 2, 3)),
    "idle hinges": lambda x: torch.relu(x - 9).norm() + torch.relu(x) ** 1.5,
    "det 5": lambda x: linalg.det(A=W[:5, :5] / 2 + torch.outer(x[:5], x[5:10]) / 4),
    "resampling": lambda x: F.unfold(F.interpolate(x.view(1, 1, 3, 4).rot90(1, (2, 3)), 5), 4),
    "polar": lambda x: (lambda u, s, vh: u @ vh * s[0])(*linalg.svd(square(x))),
    "thin svd": lambda x: linalg.svd(x.view(4, 3), full_matrices=False).U.square(),
    "eigh": lambda x: linalg.eigh(definite(x)).eigenvectors.square() * linalg.eigvalsh(definite(x)),
    "qr": lambda x: linalg.qr(x.view(4, 3)).R,
    "matrix power": lambda x: linalg.matrix_power(definite(x), -2),
    "cross entropy": lambda x: F.cross_entropy(x.view(3, 4), torch.tensor([0, 3, 1])),
    "binary": lambda x: F.binary_cross_entropy_with_logits(x, W[0].sigmoid())
    + F.binary_cross_entropy(x.sigmoid(), W[0].sigmoid()),
    "gaussian": lambda x: torch.distributions.MultivariateNormal(x[9:], definite(x)).log_prob(EYE),
    "network": module(lambda: nn.Sequential(nn.Linear(4, 5), nn.LayerNorm(5), nn.PReLU()), 3, 4),
    "batch norm": module(lambda: nn.BatchNorm1d(3).eval(), 4, 3),
    "convolution": module(lambda: nn.Sequential(nn.Conv1d(2, 3, 3), nn.MaxPool1d(2)), 1, 2, 6),
    "recurrent": module(lambda: nn.GRUCell(4, 3), 3, 4),
}  # fmt: skip


def curved(function):
    """A loss in which every entry of the result matters, to first order and to second."""

    def loss(x):
        y = function(x).flatten()
        return (torch.sin(y / 4 + torch.arange(len(y)))).sum() + x.square().sum()

    return loss


def assert_exact(loss, x, tolerance=1e-10):
    expected = torch.autograd.functional.hessian(loss, x)
    torch.testing.assert_close(hessian(loss, x), expected, rtol=tolerance, atol=tolerance)


@pytest.mark.filterwarnings("ignore:torch.triangular_solve")
@pytest.mark.parametrize("name", CASES)
def test_it_matches_double_autograd(name):
    assert_exact(curved(CASES[name]), X)


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(["tanh", "abs", "softplus", "where", "scans", "clamp"]), max_size=4)
)
def test_so_do_compositions(names):
    def chain(x):
        for name in names:
            x = CASES[name](x).sin() + 0.1 * W[0]
        return x

    assert_exact(curved(chain), X)


def test_float32_stays_float32():
    torch.manual_seed(0)
    layer = nn.Linear(12, 3)
    assert_exact(lambda x: layer(x).tanh().prod() + x.exp().cumprod(0)[3], X.float(), 1e-5)


@pytest.mark.parametrize(
    ("loss", "x", "expected"),
    [
        (lambda x: abs(x).square().sum(), [0.0, -1.0], [[2, 0], [0, 2]]),
        (lambda x: F.logsigmoid(x).sum(), [0.0], [[-0.25]]),
        (lambda x: x.prod(), [0.0, 0.0, 2.0], [[0, 2, 0], [2, 0, 0], [0, 0, 0]]),
        (lambda x: torch.det(x.diag()), [0.0, 0.0, 2.0], [[0, 2, 0], [2, 0, 0], [0, 0, 0]]),
        (lambda x: torch.det(x.diag()), [1.0] * 4, 1 - np.eye(4)),
        (lambda x: x.log().sum() * 1e-80, [1e-40], [[-1]]),
        (lambda x: (x.sigmoid() + F.softplus(x) + x.tanh()).sum(), [-800.0, 800.0], 0),
        (lambda x: torch.det(x.diag()), [0.0, 0, 1, 2, 3], np.pad([[0, 6], [6, 0]], (0, 3))),
        (lambda x: x.sinc().sum(), [0.0], [[-math.pi**2 / 3]]),
        (lambda x: 1e60 * (1e-120 * x).sqrt().sum(), [1.0], [[-0.25]]),
        (lambda x: x.sum(), [1.0], [[0]]),
        (lambda x: torch.tensor(1.0), [1.0], [[0]]),
    ],
)  # fmt: skip
def test_awkward_points_have_their_true_values(loss, x, expected):
    np.testing.assert_allclose(hessian(loss, torch.tensor(x, dtype=X.dtype)), expected, atol=1e-12)


@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (3, 4)])
@pytest.mark.parametrize("values", [(1, 1, 1), (2, 1, 1), (2, 2, 0), (3, 0, 0), (1, 1 + 1e-12, 2)])
def test_repeated_singular_values_and_eigenvalues_have_the_hessian_of_their_invariants(
    shape, values
):
    left, right = (linalg.qr(W[:size, size : size + 3]).Q for size in shape)
    x = torch.cat([(left * torch.tensor(values, dtype=X.dtype) @ right.T).flatten(), X[:12]])

    def loss_of(powers):
        def loss(x):
            both = torch.stack([x[:-12], x[-12:][: len(x) - 12]]).view(2, *shape)
            second, fourth = powers(both)
            return (fourth.prod() / 100).sin() + second.log() @ x[-2:]

        return loss

    def traces(a):
        return a.square().sum((1, 2)), (a.mT @ a).square().sum((1, 2))

    expected = torch.autograd.functional.hessian(loss_of(traces), x)
    for powers in (
        lambda a: [(linalg.svdvals(a) ** k).sum(1) for k in (2, 4)],
        lambda a: [(linalg.eigvalsh(a.mT @ a) ** k).sum(1) for k in (1, 2)],
    ):
        torch.testing.assert_close(hessian(loss_of(powers), x), expected, rtol=1e-10, atol=1e-10)


@pytest.mark.parametrize("turn", [EYE, linalg.qr(W[:3, :3]).Q])
def test_an_as_rigid_as_possible_energy_at_rest_resists_only_strain(turn):
    def loss(x):
        return (linalg.svd(turn @ square(x)).S - 1).square().sum()

    swap = torch.eye(9).view(3, 3, 9).transpose(0, 1).reshape(9, 9)
    np.testing.assert_allclose(hessian(loss, EYE.flatten()), torch.eye(9) + swap, atol=1e-12)


@pytest.mark.parametrize("size", [4, 7])
@pytest.mark.parametrize("smallest", [(1, 1), (1, 1e-7), (1, 0), (0, 0)])
def test_a_determinant_is_exact_however_near_it_is_to_zero(size, smallest):
    left, _, right = linalg.svd(W[:size, :size])
    matrix = left * torch.tensor([*range(size - 1, 1, -1), *smallest], dtype=X.dtype) @ right

    def det(x):  # linear in each of the two rows, so a difference of any size is exact
        return linalg.det(matrix + F.pad(x.view(2, size), (0, 0, 0, size - 2)))

    steps = torch.eye(2 * size, dtype=X.dtype)
    expected = [[det(a + b) - det(a) - det(b) + det(0 * a) for a in steps] for b in steps]
    np.testing.assert_allclose(hessian(det, 0 * steps[0]), expected, atol=1e-10)


def unseen_write(x):
    y = x * 2
    y.data.clamp_(min=0)
    return y.square().sum()


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize(
    ("loss", "named"),
    [
        (lambda x: torch.fft.rfft(x).abs().sum(), "fft"),
        (lambda x: linalg.eigvals(square(x)).real.sum(), "linalg.eig"),
        (lambda x: torch.cdist(square(x), EYE).sum(), "cdist"),
        (lambda x: torch.as_strided_scatter(x * x, x[:2], (2,), (2,)).sum(), "as_strided_scatter"),
        (
            lambda x: torch.conv_transpose1d(*[x[None, None]] * 2, None, 2, 0, 1).sin().sum(),
            "convolution",
        ),
        (lambda x: x.sum() * math.exp(x[0]), "float"),
        (lambda x: x.sum() * x.tolist()[0], "tolist"),
        (lambda x: ThroughNumpy.apply(x).sum(), "numpy"),
        (lambda x: checkpoint(torch.sin, x, use_reentrant=False).sum(), "checkpoint"),
        (lambda x: linalg.svdvals(EYE + square(x - X))[0], "linalg.svd.*alike"),
        (lambda x: (linalg.svdvals(EYE + square(x - X))[0] - 1) ** 2, "linalg.svd.*alike"),
        (lambda x: linalg.svdvals(square(x - X) + EYE[0].diag()).sum(), "linalg.svd.*alike"),
        (lambda x: linalg.svd(EYE + square(x - X)).U.sum(), "linalg.svd.*vectors"),
        (lambda x: linalg.eigh(definite(x - X))[1].sum(), "linalg.eigh.*vectors"),
        (lambda x: linalg.matrix_norm(EYE + square(x - X), "nuc"), "linalg.svd.*equal"),
        (lambda x: linalg.lstsq(x[:3].repeat(2, 1).T, x[9:]).solution.sum(), "lstsq.*rank"),
        (lambda x: (x - X).norm() ** 2, "norm.*at zero"),
        (lambda x: torch.outer(x[:4], x[4:8]).logdet(), "slogdet.*singular"),
        (lambda x: linalg.eigvalsh(square(x)).prod(), "eigh.*not symmetric"),
        (lambda x: linalg.cholesky(EYE + square(x - X)).sum(), "cholesky.*not symmetric"),
        (lambda x: (W.to_sparse() @ x[:, None]).square().sum(), "dense"),
        (unseen_write, "clamp.*in place"),
        (lambda x: hessian(torch.prod, x).sum(), "nest"),
    ],
)
def test_what_would_be_wrong_is_refused_by_name(loss, named):
    with pytest.raises(InputError, match=named):
        hessian(loss, X)
    assert_exact(torch.prod, X)


def test_an_infinite_derivative_names_its_operation():
    with pytest.raises(ArmtrimError, match=r"no finite second derivative.*'pow'"):
        hessian(lambda x: (x**1.5).sum(), torch.zeros(2))


@pytest.mark.parametrize(
    ("loss", "x", "cause"),
    [
        (torch.sum, [1.0], "torch tensor"),
        (torch.sum, W, "flatten"),
        (torch.sum, INDEX, "int64"),
        (torch.sum, X / 0, "finite"),
        (torch.sum, torch.zeros(10_001), "newton_cg"),
        (torch.sin, X, "one real number"),
    ],
)
def test_bad_arguments_are_explained(loss, x, cause):
    with pytest.raises(InputError, match=cause):
        hessian(loss, x)


def test_batches_and_products_agree_even_through_dropout():
    def loss(x):
        return F.dropout(W @ x).sin().sum()

    results = []
    for compute in (
        lambda: torch.autograd.functional.hessian(loss, X) @ W[0],
        lambda: hessian(loss, X, batch=5) @ W[0],
        lambda: hessian_product(loss, X, W[0]),
        lambda: torch.no_grad()(hessian_product)(loss, X, W, batch=7)[0],
    ):
        torch.manual_seed(1)
        results.append(compute())
        torch.testing.assert_close(results[-1], results[0], rtol=1e-10, atol=1e-10)


def test_it_goes_through_the_dynamics_and_a_rollout_with_contact(arm):
    dynamics = Dynamics(arm)
    ground = Ground({dynamics.links[-1]: [(0, 0, 0, 5.0)]}, height_m=-4.0)

    def loss(x):
        q, v, tau = x.view(3, 1, 2)
        positions, _ = rollout(dynamics, q, v, tau.expand(1, 2, 2), 1e-3, ground=ground)
        return positions.square().sum() + dynamics.inverse(q, v, tau).square().sum()

    assert_exact(loss, X[:6])
