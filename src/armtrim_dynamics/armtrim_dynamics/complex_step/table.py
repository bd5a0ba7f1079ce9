"""The operations that may see a perturbed tensor, and their rules. Any other is refused."""

from typing import Any

import torch
from torch import Tensor

from armtrim_dynamics.complex_step import rules
from armtrim_dynamics.complex_step.parts import unsupported
from armtrim_dynamics.complex_step.rewrites import is_well_conditioned
from armtrim_dynamics.complex_step.rules import Call, Rule
from armtrim_dynamics.complex_step.spectra import equal_neighbours, is_symmetric

# These read only an argument's shape, or are flat between their jumps.
CONSTANT = frozenset(
    """empty_like zeros_like ones_like full_like rand_like randn_like new_empty new_empty_strided
    new_zeros new_ones new_full zero sign sgn floor ceil round trunc floor_divide heaviside
    histc""".split()  # noqa: SIM905
)
# These are fused kernels, which PyTorch can decompose into simpler operations.
DECOMPOSED = frozenset(
    """native_layer_norm native_layer_norm_backward native_group_norm native_group_norm_backward
    native_batch_norm native_batch_norm_backward _weight_norm_interface addmm addmv addr baddbmm
    _softmax_backward_data _log_softmax_backward_data glu glu_backward nll_loss_forward
    nll_loss_backward binary_cross_entropy_backward soft_margin_loss_backward _prelu_kernel
    _prelu_kernel_backward mse_loss mse_loss_backward smooth_l1_loss_backward huber_loss_backward
    _safe_softmax""".split()  # noqa: SIM905
)
_OPERATIONS_BY_RULE: dict[Rule, str] = {
    rules.linear: """mean cumsum cat stack flip roll repeat tril triu trace diag_embed diagonal_copy
        index index_select gather take masked_select index_put _index_put_impl _unsafe_index
        _unsafe_index_put index_add index_copy scatter_add masked_scatter put embedding
        embedding_dense_backward select_backward slice_backward diagonal_backward unfold_backward
        select_scatter slice_scatter diagonal_scatter block_diag
        avg_pool2d avg_pool2d_backward _adaptive_avg_pool2d _adaptive_avg_pool2d_backward
        reflection_pad1d reflection_pad1d_backward reflection_pad2d reflection_pad2d_backward
        replication_pad1d replication_pad1d_backward replication_pad2d replication_pad2d_backward
        upsample_linear1d upsample_linear1d_backward upsample_bilinear2d
        upsample_bilinear2d_backward upsample_nearest1d upsample_nearest1d_backward
        upsample_nearest2d upsample_nearest2d_backward im2col col2im rot90
        max_pool2d_with_indices_backward masked_scatter_backward""",
    rules.bilinear: "mm bmm mv dot vdot outer linalg_cross",
    rules.analytic_elementwise: "exp sin cos tan sinh cosh tanh",
    rules.analytic_with_branch_point: "log log2 log10 sqrt",
    rules.analytic: "prod cumprod linalg_matrix_exp linalg_inv_ex",
    rules.continued_elementwise: """abs expm1 log1p exp2 rsqrt reciprocal pow sigmoid logit
        asin acos atan atan2 asinh acosh atanh hypot erf erfc erfinv special_erfcx special_ndtri
        special_log_ndtr special_entr special_xlog1py xlogy lgamma digamma polygamma i0 special_i0e
        special_i1 special_i1e logaddexp logaddexp2 maximum minimum fmax fmin clamp clamp_min
        clamp_max remainder fmod frac copysign lerp addcmul addcdiv nan_to_num deg2rad rad2deg
        masked_fill relu threshold leaky_relu elu celu gelu silu mish softplus hardtanh hardsigmoid
        hardswish softshrink hardshrink sigmoid_backward tanh_backward threshold_backward
        leaky_relu_backward elu_backward gelu_backward softplus_backward hardtanh_backward
        hardswish_backward softshrink_backward hardshrink_backward""",
    rules.continued: """max min amax amin aminmax median nanmedian kthvalue sort topk cummax cummin
        nansum var std var_mean std_mean logsumexp logcumsumexp _softmax _log_softmax
        fill index_fill scatter scatter_reduce constant_pad_nd convolution convolution_backward
        max_pool2d_with_indices smooth_l1_loss huber_loss soft_margin_loss binary_cross_entropy
        binary_cross_entropy_with_logits _trilinear
        _linalg_solve_ex linalg_solve_triangular triangular_solve cholesky_solve
        cholesky_inverse linalg_lu_factor_ex linalg_lu_solve linalg_qr linalg_pinv addbmm""",
}


def name_of(operation: Any) -> str:
    """Return an operation's name as a user would know it, in quotes."""
    name = operation.overloadpacket.__name__.strip("_").removesuffix("_ex")
    return f"'{name.replace('linalg_', 'linalg.')}'"


def _sum(call: Call) -> list[Tensor]:
    part = call.parts.of(call.args[0])
    ndim = call.args[0].ndim
    if ndim == 0:
        total = part.clone()
    else:
        axes = _argument(call, 1, None) or range(ndim)
        total = part.sum([axis % ndim + 1 for axis in axes])
    return [total.reshape(len(part), *call.result.shape)]


def _divide(call: Call) -> list[Tensor]:
    if call.kwargs.get("rounding_mode"):
        return [torch.zeros(call.parts.count, *call.result.shape)]
    divisor = call.args[1]
    by_dividend = torch.as_tensor(divisor, dtype=call.result.dtype).reciprocal()
    by_divisor = -call.result / divisor
    return rules.chain_rule(call, (by_dividend, by_divisor))


def _where(call: Call) -> list[Tensor]:
    """Select between the parts, since the branch that is not taken may hold anything."""

    def branch(index: int) -> Tensor | float:
        value = call.args[index]
        return call.part(index) if isinstance(value, Tensor) and value.is_floating_point() else 0.0

    return [torch.where(call.args[0], branch(1), branch(2))]


def _clone(call: Call) -> list[Tensor]:
    return [call.part(0).clone()]


def _copy(call: Call) -> list[Tensor]:
    return [call.part(1).clone()]


def _lu(call: Call) -> list[Tensor]:
    """Give the first result no imaginary part, since it only orders the rows."""
    return [torch.zeros(()), *rules.continued(call)[1:]]


def _norm(call: Call) -> list[Tensor]:
    order = _argument(call, 1, 2)
    axes = _argument(call, 2, None)
    perturbed_entries = call.parts.of(call.args[0]).ne(0).any(0).double().sum(axes)
    perturbed = perturbed_entries.reshape(call.result.shape) > 0
    if order != 1 and (perturbed & (call.result == 0)).any():
        cause = "a norm has no derivative at zero; for its square, sum the squares"
        raise unsupported(name_of(call.operation), cause)
    return rules.continued(call)


def _slogdet(call: Call) -> list[Tensor]:
    if not is_well_conditioned(call.args[0]):
        raise unsupported(name_of(call.operation), "the matrix is singular, or nearly")
    return rules.continued(call)


def _svd(call: Call) -> list[Tensor]:
    values = call.result[1]
    _require_distinct(call, values, "singular values")
    if _has_repeats(torch.nn.functional.pad(values, (0, 1))):
        raise unsupported(name_of(call.operation), "a singular value is zero, or nearly")
    return rules.continued(call)


def _eigh(call: Call) -> list[Tensor]:
    _require_symmetric(call)
    _require_distinct(call, call.result[0], "eigenvalues")
    return rules.continued(call)


def _cholesky(call: Call) -> list[Tensor]:
    _require_symmetric(call)
    return rules.continued(call)


def _require_symmetric(call: Call) -> None:
    # The kernel reads one triangle, while its adjoint takes both to move together.
    matrix = call.args[0]
    if not (is_symmetric(matrix) and is_symmetric(call.parts.of(matrix))):
        cause = "the matrix is not symmetric, or would not stay so; pass (A + A.mT) / 2"
        raise unsupported(name_of(call.operation), cause)


def _require_distinct(call: Call, values: Tensor, kind: str) -> None:
    if _has_repeats(values):
        cause = f"two {kind} are equal, or nearly, so their vectors have no derivative"
        raise unsupported(name_of(call.operation), cause)


def _has_repeats(values: Tensor) -> bool:
    return values.numel() > 0 and bool(equal_neighbours(values).any())


def _argument(call: Call, index: int, default: Any) -> Any:
    return call.args[index] if index < len(call.args) else default


# Most operations are these, and they need neither vmap nor autograd.
ARITHMETIC: dict[str, Rule] = {
    "sum": _sum,
    "add": rules.with_slopes(lambda a, b, alpha=1: (1, alpha)),
    "sub": rules.with_slopes(lambda a, b, alpha=1: (1, -alpha)),
    "rsub": rules.with_slopes(lambda a, b, alpha=1: (-alpha, 1)),
    "neg": rules.with_slopes(lambda a: (-1,)),
    "mul": rules.with_slopes(lambda a, b: (b, a)),
    "div": _divide,
}
RULES: dict[str, Rule] = {
    **{name: rule for rule, names in _OPERATIONS_BY_RULE.items() for name in names.split()},
    **ARITHMETIC,
    "where": _where,
    "clone": _clone,
    "_to_copy": _clone,
    "copy": _copy,
    "norm": _norm,
    "linalg_vector_norm": _norm,
    "_linalg_slogdet": _slogdet,
    "_linalg_svd": _svd,
    "_linalg_eigh": _eigh,
    "cholesky": _cholesky,
    "linalg_cholesky_ex": _cholesky,
    "linalg_lu": _lu,
    "lu_unpack": _lu,
}
