"""The operations that may see a perturbed tensor. Any other is refused by name."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from armtrim_dynamics.complex_step import rules
from armtrim_dynamics.complex_step.parts import refusal
from armtrim_dynamics.complex_step.rewrites import is_regular
from armtrim_dynamics.complex_step.rules import Call, Rule
from armtrim_dynamics.complex_step.spectra import is_symmetric, joined

# These read only an argument's shape, or are flat between their jumps.
CONSTANT = frozenset(
    """empty_like zeros_like ones_like full_like rand_like randn_like new_empty new_empty_strided
    new_zeros new_ones new_full zero sign sgn floor ceil round trunc floor_divide heaviside
    histc""".split()  # noqa: SIM905
)
# Fused kernels, which PyTorch can spell out in simpler operations.
SPELLED_OUT = frozenset(
    """native_layer_norm native_layer_norm_backward native_group_norm native_group_norm_backward
    native_batch_norm native_batch_norm_backward _weight_norm_interface addmm addmv addr baddbmm
    _softmax_backward_data _log_softmax_backward_data glu glu_backward nll_loss_forward
    nll_loss_backward binary_cross_entropy_backward soft_margin_loss_backward _prelu_kernel
    _prelu_kernel_backward mse_loss mse_loss_backward smooth_l1_loss_backward huber_loss_backward
    _safe_softmax""".split()  # noqa: SIM905
)
_KINDS: dict[Rule, str] = {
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
    rules.analytic_elements: "exp sin cos tan sinh cosh tanh",
    rules.branched_elements: "log log2 log10 sqrt",
    rules.analytic: "prod cumprod linalg_matrix_exp linalg_inv_ex",
    rules.continued_elements: """abs expm1 log1p exp2 rsqrt reciprocal pow sigmoid logit asin acos
        atan atan2 asinh acosh atanh hypot erf erfc erfinv special_erfcx special_ndtri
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
    rules.selected: "where",
    rules.copied: "clone _to_copy",
}


def _guarded(problem: Callable[[Call], str]) -> Rule:
    def rule(call: Call) -> list[Tensor]:
        if cause := problem(call):
            raise refusal(name_of(call.operation), cause)
        return rules.continued(call)

    return rule


def _repeats(values: Tensor, kind: str) -> str:
    repeated = values.numel() and joined(values).any()
    return f"two {kind} are equal, or nearly, so their vectors have no derivative" * bool(repeated)


def _singular_values(call: Call) -> str:
    values = call.result[1]
    with_zero = torch.nn.functional.pad(values, (0, 1))
    if cause := _repeats(values, "singular values"):
        return cause
    return "a singular value is zero, or nearly" * bool(_repeats(with_zero, ""))


def _unsymmetric(call: Call) -> str:
    """The kernel reads one triangle, while its adjoint takes both to move together."""
    if is_symmetric(call.args[0]) and is_symmetric(call.parts.of(call.args[0])):
        return ""
    return "the matrix is not symmetric, or would not stay so; pass (A + A.mT) / 2"


def _with_permutation(call: Call) -> list[Tensor]:
    """The first result only orders the rows."""
    return [torch.zeros(()), *rules.continued(call)[1:]]


def _singular(call: Call) -> str:
    return "the matrix is singular, or nearly" * (not is_regular(call.args[0]))


def _zero_norm(call: Call) -> str:
    given: list[Any] = [*call.args, *(2, None)[len(call.args) - 1 :]]
    order, axes = given[1:3]
    moving = call.parts.of(call.args[0]).ne(0).any(0).double().sum(axes).reshape(call.result.shape)
    at_tip = order != 1 and ((call.result == 0) & (moving > 0)).any()
    return "a norm has no derivative at zero; for its square, sum the squares" * bool(at_tip)


def _divided(call: Call) -> list[Tensor]:
    if call.kwargs.get("rounding_mode"):
        return [torch.zeros(call.parts.count, *call.result.shape)]
    result, divisor = call.result, call.args[1]
    return rules.steep(call, (_inverse(divisor, result), -result / divisor))


def _inverse(value: Any, like: Tensor) -> Tensor:
    return torch.as_tensor(value, dtype=like.dtype).reciprocal()


def _summed(call: Call) -> list[Tensor]:
    part, (axes, *_) = call.parts.of(call.args[0]), (*call.args[1:], None)
    rank = part.ndim - 1
    shifted = [axis % rank + 1 for axis in axes or range(rank)] if rank else []
    total = part.sum(shifted) if shifted else part.clone()
    return [total.reshape(len(part), *call.result.shape)]


# Most operations are these, and they need neither vmap nor autograd.
ARITHMETIC: dict[str, Rule] = {
    "sum": _summed,
    "add": rules.with_slopes(lambda _, a, b, alpha=1: (1, alpha)),
    "sub": rules.with_slopes(lambda _, a, b, alpha=1: (1, -alpha)),
    "rsub": rules.with_slopes(lambda _, a, b, alpha=1: (-alpha, 1)),
    "neg": rules.with_slopes(lambda *_: (-1,)),
    "mul": rules.with_slopes(lambda _, a, b: (b, a)),
    "div": _divided,
}
RULES: dict[str, Rule] = {
    **{name: rule for rule, names in _KINDS.items() for name in names.split()},
    **ARITHMETIC,
    "copy": lambda call: [call.part(1).clone()],
    "linalg_vector_norm": _guarded(_zero_norm),
    "_linalg_slogdet": _guarded(_singular),
    "_linalg_svd": _guarded(_singular_values),
    "_linalg_eigh": _guarded(lambda x: _unsymmetric(x) or _repeats(x.result[0], "eigenvalues")),
    "linalg_cholesky_ex": _guarded(_unsymmetric),
    "cholesky": _guarded(_unsymmetric),
    "norm": _guarded(_zero_norm),
    "linalg_lu": _with_permutation,
    "lu_unpack": _with_permutation,
}


def name_of(operation: Any) -> str:
    """As a user would know it."""
    name = operation.overloadpacket.__name__.strip("_").removesuffix("_ex")
    return f"'{name.replace('linalg_', 'linalg.')}'"
